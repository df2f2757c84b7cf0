"""Conversions that a user asks for: another opset, pinned sizes, a cut, and float16."""
