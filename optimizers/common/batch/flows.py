"""How a dialect says what an op does to the axes of its operands.

Axes have labels, as in an einsum. A label promises that each entry along it is computed from the same entry of the
operands alone, so the batch may lie there. An axis that the op works along has None.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

from progopt.optimizers.ir import ABSENT, Op, Value
from progopt.optimizers.ir.dims import Dims

Labels: TypeAlias = tuple[int | None, ...]
UNKNOWN_OP = "is not known to keep the rows of a batch apart"
UNKNOWN_SIZES = "has sizes that are not known before it runs, so the batch cannot be told from another axis"


class Obstacle(Exception):
    """The rest of a sentence that starts with the op."""


class Operand(NamedTuple):
    reader: Op
    position: int
    labels: Labels

    @property
    def value(self) -> Value:
        return self.reader.inputs[self.position]


class Flow(NamedTuple):
    operands: Sequence[Operand]
    results: Sequence[tuple[Value, Labels]]
    broadcasts: bool = False
    mixes: bool = False  # It could have been meant to work along the batch, so no guess about that may excuse it.
    adjust: Callable[[int], None] | None = None  # Edits the op's own sizes, given the label that has the batch.
    # A result that has the batch first, where `adjust` writes the whole op anew and the operands are its concern.
    rewritten: Value | None = None


class View(NamedTuple):
    """The op keeps the elements in their order."""

    operand: Operand
    squeezed: Sequence[int] = ()
    carry: Callable[[int], int | None] | None = None  # Where it takes an axis, if it says so and names no size.


def dims_of(value: Value) -> Dims:
    if value.dims is None:
        raise Obstacle(UNKNOWN_SIZES)
    return value.dims


def but(rank: int, closed: Iterable[int] | None = ()) -> Labels:
    """Each axis labelled with its number, except those that are closed, which may count from the back."""
    if closed is None:
        raise Obstacle("works along axes that are not known before it runs")
    axes = {axis % max(rank, 1) for axis in closed}
    return tuple(None if axis in axes else axis for axis in range(rank))


def only(rank: int, axis: int) -> Labels:
    return tuple(0 if each == axis else None for each in range(rank))


def right_aligned(value: Value, labels: Labels) -> Labels:
    if (rank := len(dims_of(value))) > len(labels):
        raise Obstacle(UNKNOWN_SIZES)
    return labels[len(labels) - rank :]


def kept(labels: Labels) -> Labels:
    return tuple(label for label in labels if label is not None)


def matrix_labels(a: Value, b: Value, turns_a: bool = False, turns_b: bool = False) -> tuple[Labels, Labels, Labels]:
    """Those of both factors of a matrix product, and of the result."""
    ranks = len(dims_of(a)), len(dims_of(b))
    stack = but(max(*ranks, 2) - 2)
    row, column = len(stack), len(stack) + 1
    left = (None,) if ranks[0] == 1 else right_aligned(a, stack + ((None, row) if turns_a else (row, None)))
    right = (None,) if ranks[1] == 1 else right_aligned(b, stack + ((column, None) if turns_b else (None, column)))
    return left, right, stack + (row,) * (ranks[0] > 1) + (column,) * (ranks[1] > 1)


def einsum_labels(equation: str, operands: Sequence[Value]) -> tuple[list[Labels], Labels]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if not arrow or len(terms) != len(operands):
        raise Obstacle(UNKNOWN_OP)
    spans = [len(dims_of(value)) - len(term.replace("...", "")) for term, value in zip(terms, operands, strict=True)]

    def letters(term: str, span: int) -> list[int]:
        before, dots, after = term.partition("...")
        return [*map(ord, before), *range(-span if dots else 0, 0), *map(ord, after)]

    result, spelled = letters(right, max(spans)), list(map(letters, terms, spans))
    free = {letter for letter in result if all(term.count(letter) < 2 for term in spelled)}
    return [tuple(letter if letter in free else None for letter in term) for term in spelled], tuple(result)


def operands_of(op: Op, *labels: Labels | None) -> list[Operand]:
    """The op's first operands, as far as they are present and have labels."""
    pairs = enumerate(zip(op.inputs, labels, strict=False))
    return [Operand(op, index, each) for index, (value, each) in pairs if each is not None and value is not ABSENT]
