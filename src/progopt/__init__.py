"""Normalize, optimize and verify saved inference models."""

__version__ = "0.1.0"
