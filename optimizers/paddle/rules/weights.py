"""Ops whose result may as well be stored."""

import math

from progopt.optimizers import limits
from progopt.optimizers.ir import Op, Tensor, Value, lazy
from progopt.optimizers.ir.dims import static
from progopt.optimizers.paddle import constants, shapes
from progopt.optimizers.paddle.family import PaddleFamily
from progopt.optimizers.paddle.semantics import paddle_dialect
from progopt.optimizers.paddle.shapes.tensors import permutation
from progopt.optimizers.paddle.signatures import operand
from progopt.optimizers.registry import Family, Phase
from progopt.optimizers.rewriter import Rewriter

family = PaddleFamily("weights")
_MOST_STORED_ELEMENTS = 16


def private_data(value: Value) -> Tensor | None:
    """The data of a weight with one reader, which may then change it in place and keep its name."""
    return value.constant if len(value.uses) == 1 else None


@family.rule("reshape", "unsqueeze", "squeeze", "flatten", "transpose")
def store_rearranged_weight(op: Op, rw: Rewriter) -> Value | None:
    """reshape(W) or transpose(W) -> W, stored in that form"""
    weight, shape = operand(op), static(op.output.dims)
    data = private_data(weight)
    if data is None or not shape or any(result.uses for result in op.outputs[1:]):
        return None
    if (
        not rw.dialect.can_replace(op.output, weight)
        or math.prod(shape) != data.size
        or data.depth >= limits.RECIPE_DEPTH
    ):
        return None
    perm = permutation(op) if op.kind == "transpose" else None
    rw.store(weight, lazy.reshaped(data, shape) if perm is None else lazy.transposed(data, perm))
    shapes.describe_weight(weight)
    return weight


@Family("weights", "programdesc").rule("full", phase=Phase.RESTRUCTURE)
def store_filled_constant(op: Op, rw: Rewriter) -> Value | None:
    """fill_constant -> a weight"""
    tensor = constants.constant(op.output)
    if tensor is None or not tensor.shape or tensor.size > _MOST_STORED_ELEMENTS:
        return None
    if not paddle_dialect(rw).can_add_weights(op) or not all(user.kind for user in op.output.users):
        return None
    return rw.constant(tensor) if rw.spend(tensor.nbytes) else None
