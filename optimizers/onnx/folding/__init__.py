"""Constant folding: a numpy table for common ops, and onnxruntime for the rest."""
