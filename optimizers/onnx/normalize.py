"""Normalization of ONNX models."""
