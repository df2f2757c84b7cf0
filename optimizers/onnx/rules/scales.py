"""A constant factor travels back through linear ops until weights can take it."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from progopt.optimizers.common.affine import MOST_ELEMENTS, is_moderate, may_scale_shift, with_scaled_results
from progopt.optimizers.ir import Array, Op, Value, lazy
from progopt.optimizers.onnx.emit.growth import MOST_GROWTH_BYTES, Edit, replace_by_edits
from progopt.optimizers.onnx.facts.shapes.inference import broadcasts_into
from progopt.optimizers.onnx.match.affine import affine_of, vector_along_axis
from progopt.optimizers.onnx.match.ops import (
    Reciprocal,
    Sqrt,
    X,
    Y,
)
from progopt.optimizers.onnx.match.parts import fixed_sizes
from progopt.optimizers.onnx.match.runtime_fusions import (
    is_gelu_half,
    must_stay_whole,
)
from progopt.optimizers.onnx.model.op_sets import VIEWS
from progopt.optimizers.onnx.model.operands import axis_of, known_data, other_input, rank
from progopt.optimizers.onnx.model.types import is_float
from progopt.optimizers.registry import Family, Phase
from progopt.optimizers.rewriter import Rewriter

family = Family("affine", "onnx", Phase.FOLD)

_REACH = 10  # How many ops a factor may pass.
_REACH_PAST_MATMUL = 7  # The search goes on along both operands.


class _Scaling(NamedTuple):
    """A constant operand, and what to multiply it by."""

    op: Op
    position: int
    factor: Array

    def edit(self) -> Edit | None:
        scaled = with_scaled_results(known_data(self.op.inputs[self.position]), self.factor)
        return Edit(self.op, self.position, scaled) if scaled else None


_Plan = list[_Scaling] | None


@family.rule("Mul", "Div", "Neg", exact=False)
def fold_scale_into_weights(op: Op, rw: Rewriter) -> Value | None:
    """Transpose(Reshape(x @ W + b)) @ k * s -> the same with W * s and b * s, along any chain of linear ops"""
    has_own_operand = any(len(value.uses) == 1 and value.producer for value in op.inputs)
    if not op.output.uses or not (has_own_operand or _only_product(op.output)):
        return None
    found = None if must_stay_whole(op, rw.target) else affine_of(op)
    if found is None or not is_moderate(found.scale, op.output.dtype):
        return None
    scale = found.scale.reshape(()) if found.scale.size == 1 else found.scale
    plan = _through(found.x, scale, _REACH) or _through_partner(op.output, scale)
    if plan is None:
        return None
    edits = [edit for scaling in plan if (edit := scaling.edit())]
    if len(edits) == len(plan):
        replace_by_edits(op, found.x, edits, rw)
    return None


def _only_product(value: Value) -> Op | None:
    reader = value.only_user
    return reader if reader and reader.kind == "MatMul" else None


def _through_partner(value: Value, factor: Array) -> _Plan:
    """(a * s) @ b is also a @ (b * s)."""
    product = _only_product(value)
    if factor.ndim or product is None:
        return None
    return _through(other_input(product, value), factor, _REACH)


def _operand(op: Op, position: int, factor: Array, reach: int) -> _Plan:
    value = op.inputs[position]
    tensor = value.constant
    if tensor is None:
        return _through(value, factor, reach - 1)
    if not is_float(tensor.dtype) or (len(value.uses) > 1 and tensor.nbytes > MOST_GROWTH_BYTES):
        return None
    if (op.kind in ("Add", "Sub") or position == 2) and not may_scale_shift(tensor, factor):
        return None
    grows = math.prod(lazy.broadcast_shape(tensor.shape, factor.shape)) > max(tensor.size, factor.size)
    return None if grows else [_Scaling(op, position, factor)]


def _all_operands(op: Op, factors: dict[int, Array], reach: int) -> _Plan:
    plan = []
    for position, factor in factors.items():
        if (part := _operand(op, position, factor, reach)) is None:
            return None
        plan += part
    return plan


def _through(value: Value, factor: Array, reach: int) -> _Plan:
    """How to make `value` come out multiplied by `factor`, in the shape that it has."""
    op = value.producer
    if op is None or len(value.uses) > 1 or reach < 0 or not broadcasts_into(factor.shape, value.dims):
        return None
    if op.kind == "Split":
        return _through_split(op, value, factor, reach)
    if len(op.outputs) > 1:
        return None
    constants = [position for position, operand in enumerate(op.inputs) if operand.constant]
    match op.kind:
        case "Add" | "Sub" if constants:
            return _all_operands(op, {0: factor, 1: factor}, reach)
        case "Mul" if constants and not is_gelu_half(op):
            return _operand(op, constants[-1], factor, reach)
        case "Relu" | "LeakyRelu" if (factor > 0).all():
            return _operand(op, 0, factor, reach)
    if not factor.ndim:
        return _scalar_through(op, factor, reach)
    columns = vector_along_axis(factor, -1, value)
    return None if columns is None else _columns_through(op, columns, reach)


def _scalar_through(op: Op, factor: Array, reach: int) -> _Plan:
    if op.kind in (*VIEWS, "Transpose", "Slice", "Gather"):
        return _operand(op, 0, factor, reach)
    if op.kind == "MatMul":
        reach = min(reach - 1, _REACH_PAST_MATMUL)
        left = None if op.inputs[1].constant else _operand(op, 0, factor, reach)
        return left or _operand(op, 1, factor, reach)
    if op.kind in ("Gemm", "LayerNormalization", "RMSNormalization", "Conv", "ConvTranspose"):
        return _of_layer(op, factor)
    return None


def _columns_through(op: Op, columns: Array, reach: int) -> _Plan:
    """For one factor for each index of the last axis."""
    if op.kind in VIEWS and (dims := op.inputs[0].dims) and dims[-1] == columns.size:
        return _operand(op, 0, columns, reach)
    if op.kind == "MatMul" and op.inputs[1].constant and rank(op.inputs[1]) == 2:
        return _operand(op, 1, columns, reach)
    if op.kind in ("Gemm", "LayerNormalization", "RMSNormalization"):
        return _of_layer(op, columns)
    return None


def _of_layer(op: Op, columns: Array) -> _Plan:
    factors = {1: columns[:, None] if columns.ndim and op.attrs.get("transB") else columns}
    if op.optional(2):
        factors[2] = columns
    return _all_operands(op, factors, 0)  # With no reach left, only constants will do.


def _through_split(op: Op, value: Value, factor: Array, reach: int) -> _Plan:
    count = rank(op.inputs[0])
    if factor.ndim or not count or axis_of(op, count) != count - 1:
        return None
    sizes = fixed_sizes(op.outputs, -1)
    if sizes is None or not 0 < sum(sizes) <= MOST_ELEMENTS:
        return None
    columns = np.repeat([float(factor) if part is value else 1.0 for part in op.outputs], sizes)
    return _operand(op, 0, columns, reach)


ROOT = Sqrt(Y).shared.named("root")  # A root is never so small that its reciprocal overflows.


@family.rewrite(X * (Reciprocal(ROOT) | 1 / ROOT), exact=False)
def divide_instead_of_reciprocal(rw: Rewriter, op: Op, x: Value, root: Op) -> Value | None:
    """x * (1 / Sqrt(y)) -> x / Sqrt(y)"""
    return None if must_stay_whole(op, rw.target) else rw.op("Div", x, root.output)
