"""The parts that a Split makes or a Concat joins."""

from __future__ import annotations

from collections.abc import Sequence

from progopt.optimizers.ir import Value
from progopt.optimizers.ir.dims import static


def fixed_sizes(parts: Sequence[Value], axis: int) -> tuple[int, ...] | None:
    """The size of each part on the axis, if all are known numbers."""
    sizes = [part.dims[axis] for part in parts if part.dims]
    return static(sizes) if len(sizes) == len(parts) else None
