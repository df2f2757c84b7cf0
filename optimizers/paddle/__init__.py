"""Paddle's two dialects, ProgramDesc and PIR. They spell ops differently, and share every rule."""

FAMILIES = ("normalize", "rules.weights", "rules.no_ops", "rules.sizes", "rules.layout", "rules.affine", "rules.linear")
