"""Symbolic shapes, and symbolic values of small integer tensors."""
