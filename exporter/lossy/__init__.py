"""Exports that give up exactness: what they learn from, what they choose, and what that costs."""
