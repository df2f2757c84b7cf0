"""What every dialect shares: passes, the algebra of affine maps, and the search for where rounding matters."""

FAMILIES = ("dead_code", "duplicates")
