"""What new constants cost of the growth budget."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from progopt.optimizers.ir import Op, Tensor, Value
from progopt.optimizers.rewriter import Rewriter

OP_BYTES = 64  # About what an op takes in the file, so a rewrite that saves one can add this much data for nothing.


def can_afford(rw: Rewriter, new: Iterable[Tensor], old: Iterable[Value | None], most: float = math.inf) -> bool:
    """Pay for `new` constants in place of `old` ones, which stay if others read them. At most `most` bytes."""
    freed = sum(value.data.nbytes for value in set(old) if value and value.data and len(value.uses) == 1)
    growth = sum(tensor.nbytes for tensor in new) - freed
    return growth <= OP_BYTES or (growth <= most and rw.spend(growth))


MOST_GROWTH_BYTES = 1 << 13  # What one saved op is worth, as when a shared weight is copied.


class Edit(NamedTuple):
    """A new constant for an operand, which may be one past the last."""

    op: Op
    position: int
    tensor: Tensor


def replace_by_edits(dropped: Op, result: Value, edits: list[Edit], rw: Rewriter) -> None:
    """Put `result` in the op's place and give other ops new constants for it, if the growth budget allows them."""
    old = [*(op.optional(position) for op, position, _ in edits), *dropped.inputs]
    if can_afford(rw, [edit.tensor for edit in edits], old, MOST_GROWTH_BYTES):
        constants = [(op, position, rw.constant(tensor)) for op, position, tensor in edits]
        rw.replace_and_set_inputs(dropped.output, result, constants)
