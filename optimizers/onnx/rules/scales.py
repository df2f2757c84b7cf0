"""A constant factor travels back through linear ops until weights can take it."""

from __future__ import annotations

import numpy as np

from progopt.optimizers.ir import Array, Op, Tensor, Value, lazy
from progopt.optimizers.ir.dims import static
from progopt.optimizers.onnx.affine_forms import affine_of, along, can_afford, is_moderate
from progopt.optimizers.onnx.operands import axis_of, made_by, other_input, rank, scalar, sole
from progopt.optimizers.onnx.patterns import VIEWS, operand_orders
from progopt.optimizers.onnx.types import is_float
from progopt.optimizers.registry import Family, Phase
from progopt.optimizers.rewriter import Rewriter

family = Family("affine", "onnx", Phase.FOLD)

_REACH = 10
_SMALL_BYTES = 1 << 13
Scaling = tuple[Op, int, Array]  # A constant operand, and what to multiply it by.


@family.rule("Mul", "Div", "Neg", exact=False)
def fold_scale_into_weights(op: Op, rw: Rewriter) -> Value | None:
    """Transpose(Reshape(x @ W + b)) @ k * s -> the same with W * s and b * s, along any chain of linear ops"""
    if not any(len(value.uses) == 1 and value.producer for value in op.inputs) or not (found := affine_of(op)):
        return None
    if not is_moderate(found.scale, op.output.dtype) or not rw.dialect.can_replace(op.output, found.x):
        return None
    scale = found.scale.reshape(()) if found.scale.size == 1 else found.scale
    plan = _through(found.x, scale, _REACH)
    if plan is None and not scale.ndim and (user := op.output.only_user) and user.kind == "MatMul":
        other = other_input(user, op.output)
        plan = None if other.constant else _through(other, scale, _REACH)
    if plan is None or any(each in rw.exact_ops for each, _, _ in plan):
        return None
    edits = [(each, index, new) for each, index, factor in plan if (new := _scaled(each.inputs[index], factor))]
    if len(edits) < len(plan) or not can_afford(rw, [(each.inputs[index], new) for each, index, new in edits], op):
        return None
    for each, index, new in edits:
        rw.anchor = each
        rw.set_input(each, index, rw.constant(new))
    return found.x


def _scaled(value: Value, factor: Array) -> Tensor | None:
    return value.constant and lazy.scaled(value.constant, factor)


def _operand(op: Op, index: int, factor: Array, reach: int) -> list[Scaling] | None:
    value = op.inputs[index]
    if (tensor := value.constant) is None:
        return _through(value, factor, reach - 1)
    is_own = len(value.uses) == 1 or tensor.nbytes <= _SMALL_BYTES
    grows = np.prod(np.broadcast_shapes(tensor.shape, factor.shape)) > max(tensor.size, factor.size)
    return [(op, index, factor)] if is_own and not grows and is_float(tensor.dtype) else None


def _through(value: Value, factor: Array, reach: int) -> list[Scaling] | None:
    """How to make `value` come out multiplied by `factor`, which broadcasts into it."""
    op = value.producer
    if op is None or len(value.uses) > 1 or reach < 0:
        return None
    if op.kind == "Split":
        return _through_split(op, value, factor, reach)
    if len(op.outputs) > 1:
        return None
    is_scalar = not factor.ndim
    if op.kind in ("Add", "Sub"):  # Only beside a constant: both sides must take the factor.
        sides = [_operand(op, index, factor, reach) for index in (0, 1) if any(x.constant for x in op.inputs)]
        return sides[0] + sides[1] if sides and sides[0] and sides[1] else None
    if op.kind == "Mul":
        return next((_operand(op, index, factor, reach) for index in (1, 0) if op.inputs[index].constant), None)
    if op.kind in ("Relu", "LeakyRelu"):
        return _operand(op, 0, factor, reach) if (factor > 0).all() else None
    if is_scalar and op.kind in (*VIEWS, "Transpose", "Slice", "Gather"):
        return _operand(op, 0, factor, reach)
    columns = factor if is_scalar else along(factor, -1, value)
    if columns is None:
        return None
    if op.kind in VIEWS:
        return _operand(op, 0, columns, reach) if (op.inputs[0].dims or (None,))[-1] == columns.size else None
    if op.kind == "MatMul" and (is_scalar or (op.inputs[1].constant and rank(op.inputs[1]) == 2)):
        order = (1,) if op.inputs[1].constant else (0, 1)
        return next(filter(None, (_operand(op, index, columns, min(reach - 1, 7)) for index in order)), None)
    if op.kind in ("Gemm", "LayerNormalization", "RMSNormalization") or (
        is_scalar and op.kind in ("Conv", "ConvTranspose")
    ):
        return _of_layer(op, columns)
    return None


def _of_layer(op: Op, columns: Array) -> list[Scaling] | None:
    indices = [index for index in (1, 2) if op.optional(index)]
    if not all(op.inputs[index].constant for index in indices):
        return None
    for_weight = columns[:, None] if columns.ndim and op.attrs.get("transB") else columns
    parts = [_operand(op, index, for_weight if index == 1 else columns, 0) for index in indices]
    return [scaling for part in parts for scaling in part or ()] if all(parts) else None


def _through_split(op: Op, value: Value, factor: Array, reach: int) -> list[Scaling] | None:
    count = rank(op.inputs[0])
    sizes = static(part.dims[-1] for part in op.outputs if part.dims)
    if factor.ndim or not count or axis_of(op, count) != count - 1 or sizes is None or sum(sizes) > 1 << 18:
        return None
    columns = np.repeat([float(factor) if part is value else 1.0 for part in op.outputs], sizes)
    return _operand(op, 0, columns, reach)


@family.rule("Mul", exact=False)
def divide_instead_of_reciprocal(op: Op, rw: Rewriter) -> Value | None:
    """x * (1 / Sqrt(y)) -> x / Sqrt(y)"""
    for x, factor in operand_orders(op):
        inverse = sole(factor, "Reciprocal", "Div")
        if inverse is None or (inverse.kind == "Div" and scalar(inverse.inputs[0]) != 1):
            continue
        divisor = inverse.inputs[-1]  # A root is never so small that its reciprocal overflows.
        if made_by(divisor, "Sqrt") and divisor.dims is not None and divisor.dims == factor.dims:
            return rw.op("Div", x, divisor)
    return None
