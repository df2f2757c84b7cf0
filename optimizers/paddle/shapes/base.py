"""The table of shape rules, which give the dims of the main result of each kind of op."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from progopt.optimizers.ir import Op
from progopt.optimizers.ir.dims import Dim, Dims

ShapeRule: TypeAlias = Callable[[Op, Dims], "Dims | None"]  # Takes the op and the dims of its first operand.
SHAPES: dict[str, ShapeRule] = {}
PartsRule: TypeAlias = Callable[[Op, Dims, int], "list[Dims] | None"]  # Also takes the number of results.
PARTS: dict[str, PartsRule] = {}  # For ops with several results, which PIR may pack into a list.


class Conflict(Exception):
    """The op cannot take its operands."""


def shape_of(*kinds: str) -> Callable[[ShapeRule], ShapeRule]:
    def register(rule: ShapeRule) -> ShapeRule:
        SHAPES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


def parts_of(*kinds: str) -> Callable[[PartsRule], PartsRule]:
    def register(rule: PartsRule) -> PartsRule:
        PARTS.update(dict.fromkeys(kinds, rule))
        return rule

    return register


def show(dims: Sequence[Dim]) -> str:
    return f"[{','.join(str(size) if isinstance(size, int) else '?' for size in dims)}]"


def require_equal(first: Dim, second: Dim, what: str) -> None:
    if isinstance(first, int) and isinstance(second, int) and first != second:
        raise Conflict(f"{what} are {first} and {second}, but must be equal")


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Conflict(f"it works on axis {axis}, but its operand has rank {rank}")
    return axis % rank
