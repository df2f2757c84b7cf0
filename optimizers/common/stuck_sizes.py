"""Sizes that a model declares open, though an op admits only one value for them."""

from __future__ import annotations

from progopt.optimizers.ir import Op, Program, Value
from progopt.optimizers.ir.dims import Dim, atoms_of, divide_exactly


def stuck_sizes(program: Program) -> dict[tuple[Value, int], tuple[int, Op]]:
    """By input and axis, the one size and the op that demands it. It reads the last analysis and runs none."""
    dialect = program.dialect
    open_sizes: dict[Dim, tuple[Value, int]] = {}
    for _, value in dialect.inputs(program):
        for axis, dim in enumerate(value.dims or ()):
            if not isinstance(dim, int):
                open_sizes.setdefault(dim, (value, axis))
    found: dict[tuple[Value, int], tuple[int, Op]] = {}
    for op in program.main.ops if open_sizes else ():
        for first, second in dialect.equal_sizes(op):
            for side, other in ((first, second), (second, first)) if first != second else ():
                for dim in (atom.dim for atom in atoms_of(side) if atom.dim in open_sizes):
                    factor = divide_exactly(side, dim)
                    if factor is not None and isinstance(size := divide_exactly(other, factor), int) and size > 0:
                        found.setdefault(open_sizes[dim], (size, op))
    return found


def warn_of_stuck_sizes(program: Program) -> None:
    for (value, axis), (size, op) in stuck_sizes(program).items():
        fix = "To declare that, use --input-shape." if axis else "If it is the batch, --batch NAME makes it open."
        program.warnings.append(
            f"axis {axis} of the input '{value.name}' is declared open, but {op.label} runs only if it is {size}. {fix}"
        )
