"""Lowering: what a target lacks is written with what it has."""

_MODULES = "constants quantization in_floats free_sizes layers layout ranks norms arithmetic einsum indexing ranking resize standard"
LOWERINGS = tuple(f"lower.{name}" for name in _MODULES.split())  # In the order in which they are tried.
