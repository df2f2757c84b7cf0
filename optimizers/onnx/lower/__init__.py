"""Lowering: what a target lacks is written with what it has."""

# In the order in which they are tried.
LOWERINGS = tuple(f"lower.{name}" for name in [
    "constants", "quantization", "in_floats", "free_sizes", "layers", "windows", "layout", "ranks", "norms",
    "arithmetic", "einsum", "indexing", "ranking", "resize", "rotary", "standard",
])  # fmt: skip
