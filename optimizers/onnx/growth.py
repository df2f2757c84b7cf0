"""What new constants cost of the growth budget."""

import math
from collections.abc import Iterable

from progopt.optimizers.ir import Tensor, Value
from progopt.optimizers.rewriter import Rewriter

OP_BYTES = 64  # About what an op takes in the file, so a rewrite that saves one can add this much data for nothing.


def can_afford(rw: Rewriter, new: Iterable[Tensor], old: Iterable[Value | None], most: float = math.inf) -> bool:
    """Pay for `new` constants in place of `old` ones, which stay if others read them. At most `most` bytes."""
    freed = sum(value.data.nbytes for value in set(old) if value and value.data and len(value.uses) == 1)
    growth = sum(tensor.nbytes for tensor in new) - freed
    return growth <= OP_BYTES or (growth <= most and rw.spend(growth))
