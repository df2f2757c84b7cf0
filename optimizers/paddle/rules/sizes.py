"""Sizes that a program computes at run time, though they are known."""

import numpy as np

from progopt.optimizers.ir import Op, Value
from progopt.optimizers.ir.dims import MAX_SIZE, static
from progopt.optimizers.paddle import constants
from progopt.optimizers.paddle.family import PaddleFamily
from progopt.optimizers.paddle.semantics import paddle_dialect
from progopt.optimizers.paddle.shapes.tensors import reshape_target
from progopt.optimizers.paddle.signatures import operand
from progopt.optimizers.registry import Phase
from progopt.optimizers.rewriter import Rewriter

family = PaddleFamily("sizes")


@family.rule("reshape")
def make_reshape_target_constant(op: Op, rw: Rewriter) -> Value | None:
    """reshape(x, [shape(x)[0], 3, 8]) -> reshape(x, [0, 3, 8])"""
    x, target = operand(op), reshape_target(op)
    if not target or all(size is x or _is_literal(size) for size in op.inputs):
        return None
    dims = x.dims or ()
    sizes = [0 if axis < len(dims) and size == dims[axis] and not isinstance(size, int) else size
             for axis, size in enumerate(target)]  # fmt: skip
    computed = [axis for axis, size in enumerate(sizes) if not isinstance(size, int)]
    if len(computed) == 1 and op.output.dims is not None:
        others = static(size for axis, size in enumerate(op.output.dims) if axis != computed[0])
        if others is not None and min(others, default=1) > 0 and -1 not in sizes:  # Else -1 is ambiguous.
            sizes[computed[0]] = -1
    numbers = static(sizes)
    if numbers is None or max(map(abs, numbers)) > MAX_SIZE:
        return None
    return paddle_dialect(rw).build_reshape(rw, x, numbers)


def _is_literal(value: Value) -> bool:
    return bool(value.producer and value.producer.kind == "full_int_array")


@family.rule("shape", "slice", phase=Phase.FOLD)
def fold_known_size(op: Op, rw: Rewriter) -> Value | None:
    """shape(x)[i] -> a constant, where that size is fixed"""
    result, dialect = op.output, paddle_dialect(rw)
    numbers = static(constants.elements(result))
    if not numbers or str(result.dtype) not in ("int32", "int64"):
        return None
    if result.shape not in ((), (len(numbers),)) or max(map(abs, numbers)) > constants.EXACT_INTEGERS:
        return None
    if len(numbers) == 1:
        return dialect.build_full(rw, result, (1,) * len(result.shape), numbers[0])
    # By now the slices of it are gone, unless other ops read it whole.
    if dialect.can_add_weights(op) and not all(user.kind == "slice" for user in result.users):
        return rw.constant(np.array(numbers, result.dtype))
    return None
