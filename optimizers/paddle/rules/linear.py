"""Affine ops folded into the weight of a convolution or matmul. Its bias stays an op: conv2d ignores a `Bias` input."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from progopt.optimizers.common.affine import MOST_ELEMENTS, Affine, response, with_scaled_results
from progopt.optimizers.ir import Array, Op, Tensor, Value, lazy
from progopt.optimizers.ir.dims import static
from progopt.optimizers.paddle import predictor
from progopt.optimizers.paddle.family import PaddleFamily
from progopt.optimizers.paddle.rules.affine import (
    AFFINE_KINDS,
    affine,
    emit,
    inner_affine,
    is_one_op,
    pay_for,
)
from progopt.optimizers.paddle.rules.layout import RESHAPES
from progopt.optimizers.paddle.rules.weights import private_data
from progopt.optimizers.paddle.shapes.images import is_channels_last
from progopt.optimizers.paddle.shapes.tensors import permutation
from progopt.optimizers.paddle.signatures import (
    CONVOLUTIONS,
    SIGNATURES,
    TRANSPOSED_CONVOLUTIONS,
    attribute,
    operand,
    position,
)
from progopt.optimizers.registry import Phase
from progopt.optimizers.rewriter import Rewriter

family = PaddleFamily("affine", Phase.FUSE)
_LINEAR_KINDS = (*CONVOLUTIONS, *TRANSPOSED_CONVOLUTIONS, "matmul")
_SCALING_KINDS = [kind for kind in AFFINE_KINDS if kind != "add"]
_MOST_STEPS_BACK = 6


class Linear(NamedTuple):
    """An op that multiplies by a weight which nothing else reads."""

    op: Op
    weight: Value
    data: Tensor
    output_axis: int  # Of the weight.
    trailing: int  # How many axes follow the channels, in the operand and in the result.

    def per_channel(self, array: Array) -> Array | None:
        """The array as a vector, if it only varies along the channels."""
        is_along_channels = array.ndim > self.trailing and array.shape[-1 - self.trailing] == array.size
        return array.reshape(-1) if array.size == 1 or is_along_channels else None

    def on_weight_axis(self, vector: Array, axis: int) -> Array:
        return vector.reshape([-1 if each == axis else 1 for each in range(len(self.data.shape))])

    def scaled_outputs(self, factor: Array) -> Tensor | None:
        vector = self.per_channel(factor)
        if vector is None or vector.size not in (1, self.data.shape[self.output_axis]):  # As in grouped transposes.
            return None
        return with_scaled_results(self.data, self.on_weight_axis(vector, self.output_axis))

    def response(self, shift: Array) -> Array | None:
        """What a constant added to the operand adds to the result, if it adds the same everywhere."""
        if shift.size != 1 or self.op.kind in TRANSPOSED_CONVOLUTIONS or (self.op.kind != "matmul" and self._pads()):
            return None
        sums = response(self.data, shift.reshape(()), self.output_axis)
        return None if sums is None else sums.reshape(-1, *[1] * self.trailing)

    def _pads(self) -> bool:
        algorithm = attribute(self.op, "padding_algorithm")
        if algorithm == "SAME":
            return self.data.shape[2:] != (1, 1)
        return algorithm != "VALID" and any(attribute(self.op, "paddings"))


def _linear(op: Op | None, rw: Rewriter) -> Linear | None:
    if op is None or op.kind not in _LINEAR_KINDS or op.output.dims is None:
        return None
    if not rw.may_round(op):
        return None
    weight = operand(op, SIGNATURES[op.type].roles[1])
    data = private_data(weight)
    if data is None or data.dtype != np.float32 or not data.size:
        return None
    if op.kind == "matmul":  # With a bias right after it, Paddle's predictor would ignore a transpose flag.
        is_plain = len(data.shape) == 2 and not (attribute(op, "transpose_x") or attribute(op, "transpose_y"))
        return Linear(op, weight, data, 1, 0) if is_plain else None
    is_depthwise = data.shape[:2] == (attribute(op, "groups"), 1)
    output_axis = 0 if op.kind in CONVOLUTIONS or is_depthwise else 1
    return Linear(op, weight, data, output_axis, 0 if is_channels_last(op) else 2) if len(data.shape) == 4 else None


def _linear_for(value: Value, reader: Op, rw: Rewriter) -> Linear | None:
    """The linear op that makes `value` for `reader` alone."""
    return _linear(value.producer, rw) if value.only_user is reader and value.block is reader.block else None


@family.rule(*_SCALING_KINDS, reading=(*_LINEAR_KINDS, *AFFINE_KINDS), exact=False)
def fold_affine_into_producer(op: Op, rw: Rewriter) -> Value | None:
    """s * (conv(x, W) + b) + t -> conv(x, s * W) + (s * b + t), batch_norm and matmul included"""
    outer = affine(op, rw)
    if outer is None or not outer.scales:
        return None
    inner = inner_affine(outer.x, op, rw)
    replaced = [op, *outer.x.writers] if inner else [op]
    both = inner.then(outer) if inner else outer
    if both is None or (linear := _linear_for(both.x, replaced[-1], rw)) is None:
        return None
    if not inner and op.kind == "scale" and outer.shifts:  # The op would stay.
        return None
    weight = linear.scaled_outputs(both.scale)
    if weight and _replace_with(Affine(both.x, shift=both.shift), op, rw, *replaced[1:]):
        rw.store(linear.weight, weight)
    return None


@family.rule(*_LINEAR_KINDS, reading=AFFINE_KINDS, exact=False, phase=Phase.FOLD)
def fold_affine_into_consumer(op: Op, rw: Rewriter) -> Value | None:
    """conv(s * x + t, W) + b -> conv(x, s * W) + (b + t * sum(W)), where nothing is padded or t is 0"""
    linear = _linear(op, rw)
    if linear is None or (inner := inner_affine(operand(op), op, rw)) is None:
        return None
    if inner.scale.size != 1 or (weight := lazy.scaled(linear.data, inner.scale)) is None:
        return None
    if predictor.trips(operand(op), inner.x, [op]) or (inner.shifts and not _move_shift(inner.shift, linear, rw)):
        return None
    rw.store(linear.weight, weight)
    rw.set_input(op, position(op, SIGNATURES[op.type].roles[0]) or 0, inner.x)
    return None


def _move_shift(shift: Array, linear: Linear, rw: Rewriter) -> bool:
    """Have the op after the linear one make up for a shift that its operand loses."""
    result = linear.op.output
    adder = result.only_user
    if adder is None or adder.block is not result.block or (outer := affine(adder, rw)) is None:
        return False
    carried = linear.response(shift)
    bias = None if carried is None else Affine(result, shift=carried).then(outer)
    return bias is not None and _replace_with(bias, adder, rw)


def _replace_with(bias: Affine, op: Op, rw: Rewriter, *dying: Op) -> bool:
    """It may be refused, so it comes before any change to a weight."""
    return is_one_op(bias, op, rw) and pay_for(bias, [op, *dying], rw) and rw.replace(op.output, emit(bias, rw))


@family.rule("scale", "multiply", "divide", exact=False, phase=Phase.FOLD)
def move_factor_into_weight(op: Op, rw: Rewriter) -> Value | None:
    """s * transpose(reshape(matmul(x, W) + b))[i] -> the same without s, with those columns of W and b scaled"""
    outer = affine(op, rw)
    if outer is None or outer.shifts or outer.scale.size != 1 or not rw.dialect.can_replace(op.output, outer.x):
        return None
    value, reader, factor = outer.x, op, outer.scale
    for _ in range(_MOST_STEPS_BACK):
        if (step := _step_back(value, reader, factor)) is None:
            break
        value, reader, factor = step
    inner = inner_affine(value, reader, rw)
    linear = _linear_for(inner.x, value.writers[0], rw) if inner else _linear_for(value, reader, rw)
    if reader is op or linear is None:
        return None
    bias = inner.then(Affine(value, factor)) if inner else Affine(value, factor)
    if bias is None or (weight := linear.scaled_outputs(bias.scale)) is None:
        return None
    if inner and not _replace_with(Affine(inner.x, shift=bias.shift), value.writers[0], rw):
        return None
    rw.store(linear.weight, weight)
    return outer.x


def _step_back(value: Value, reader: Op, factor: Array) -> tuple[Value, Op, Array] | None:
    """Over an op that only moves elements: its operand, the op, and the factor that has the same effect there."""
    op = value.producer
    if op is None or value.only_user is not reader or op.block is not reader.block or value.dims is None:
        return None
    parts = op.outputs
    if op.type == "0.split" and op.inputs[0].only_user and op.inputs[0].producer:
        op = op.inputs[0].producer
    if op.kind not in ("transpose", "unstack", *RESHAPES) or (dims := operand(op).dims) is None:
        return None
    factor = factor.reshape((1,) * (len(value.dims) - factor.ndim) + factor.shape)
    if op.kind == "unstack":
        layers = [factor if part is value else np.ones_like(factor) for part in parts]
        return operand(op), op, np.stack(layers, attribute(op, "axis"))
    if value is not op.output:
        return None
    if op.kind == "transpose":
        perm = permutation(op) or []
        return (operand(op), op, factor.transpose(np.argsort(perm))) if len(perm) == factor.ndim else None
    if factor.size == 1:
        return operand(op), op, factor.reshape(())
    first = next(axis for axis, size in enumerate(factor.shape) if size > 1)
    tail = static(value.dims[first:])  # Which must be the operand's last axis, split up.
    if tail is None or dims[-1:] != (math.prod(tail),) or math.prod(tail) > MOST_ELEMENTS:
        return None
    return operand(op), op, np.broadcast_to(factor.reshape(factor.shape[first:]), tail).reshape(-1)
