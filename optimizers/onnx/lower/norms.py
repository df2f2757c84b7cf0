"""Normalizations, spelled out. The standard's own bodies subtract two large means, which loses digits."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from progopt.optimizers.ir import Op, Value
from progopt.optimizers.onnx.emit import build
from progopt.optimizers.onnx.lower.words import calc, cast, dtype_of, lowers, mean, rank_of, total
from progopt.optimizers.onnx.model.types import DTYPES, FLOAT32
from progopt.optimizers.rewriter import Rewriter


def _widened(rw: Rewriter, op: Op, x: Value) -> Value:
    """Squares overflow in a short float."""
    return cast(rw, x, DTYPES[op.attrs.get("stash_type", TensorProto.FLOAT)]) if dtype_of(x).itemsize < 4 else x


def _spread(rw: Rewriter, op: Op, x: Value, axes: Sequence[int]) -> Value:
    squares = calc(rw, "Pow", x, 2) if rw.can_make("Pow", FLOAT32) else rw.op("Mul", x, x)  # As exporters write it.
    return rw.op("Sqrt", calc(rw, "Add", mean(rw, squares, axes), op.attrs.get("epsilon", 1e-5)))


def _standardized(rw: Rewriter, op: Op, x: Value, axes: Sequence[int]) -> tuple[Value, Value, Value]:
    """With the mean and the spread."""
    wide = _widened(rw, op, x)
    centre = mean(rw, wide, axes)
    centred = rw.op("Sub", wide, centre)
    spread = _spread(rw, op, centred, axes)
    return cast(rw, rw.op("Div", centred, spread), dtype_of(x)), centre, spread


def _trailing_axes(op: Op) -> range:
    count = rank_of(op.inputs[0])
    return range(op.attrs.get("axis", -1) % count, count)


def _by_channel(rw: Rewriter, x: Value, scale: Value, bias: Value, count: int) -> Value:
    scale, bias = (build.unsqueeze(rw, each, range(1, count - 1)) for each in (scale, bias))
    return rw.op("Add", rw.op("Mul", x, scale), bias)


@lowers("LayerNormalization", exact=False)
def lower_layer_norm(op: Op, rw: Rewriter) -> list[Value]:
    """LayerNormalization(x, s, b) -> (x - mean) / Sqrt(variance + epsilon) * s + b"""
    x, scale = op.inputs[:2]
    axes = [-1] if op.attrs.get("axis", -1) == -1 else _trailing_axes(op)
    standardized, centre, spread = _standardized(rw, op, x, axes)
    y = rw.op("Mul", standardized, scale)
    results = [rw.op("Add", y, bias) if (bias := op.optional(2)) else y]
    if any(value.uses for value in op.outputs[1:]):
        stash = DTYPES[op.attrs.get("stash_type", TensorProto.FLOAT)]
        results += [cast(rw, centre, stash), cast(rw, calc(rw, "Div", 1, spread), stash)]
    return results


@lowers("RMSNormalization", exact=False)
def lower_rms_norm(op: Op, rw: Rewriter) -> Value:
    """RMSNormalization(x, s) -> x / Sqrt(mean(x^2) + epsilon) * s"""
    x, scale = op.inputs
    wide = _widened(rw, op, x)
    spread = _spread(rw, op, wide, [-1] if op.attrs.get("axis", -1) == -1 else _trailing_axes(op))
    return rw.op("Mul", cast(rw, rw.op("Div", wide, spread), dtype_of(scale)), scale)


@lowers("InstanceNormalization", exact=False)
def lower_instance_norm(op: Op, rw: Rewriter) -> Value:
    """InstanceNormalization(x, s, b) -> (x - mean) / Sqrt(variance + epsilon) * s + b, for each channel"""
    x, scale, bias = op.inputs
    return _by_channel(rw, _standardized(rw, op, x, range(2, rank_of(x)))[0], scale, bias, rank_of(x))


@lowers("GroupNormalization", exact=False)
def lower_group_norm(op: Op, rw: Rewriter) -> Value:
    """GroupNormalization(x, s, b) -> the same formula on Reshape(x, [0, groups, -1])"""
    x, scale, bias = op.inputs
    groups = _standardized(rw, op, rw.op("Reshape", x, rw.ints([0, op.attrs["num_groups"], -1])), [2])[0]
    if build.opset(rw) < 21:  # Its scale and bias are then for each group.
        return rw.op("Reshape", _by_channel(rw, groups, scale, bias, 3), rw.op("Shape", x))
    return _by_channel(rw, rw.op("Reshape", groups, rw.op("Shape", x)), scale, bias, rank_of(x))


@lowers("BatchNormalization", exact=False)
def lower_batch_norm(op: Op, rw: Rewriter) -> Value | None:
    """BatchNormalization(x, s, b, mean, variance) -> x * k + (b - mean * k), for k = s / Sqrt(variance + epsilon)"""
    if len(op.outputs) > 1 or op.attrs.get("training_mode") or not op.attrs.get("spatial", 1):
        return None
    x = op.inputs[0]
    scale, bias, centre, variance = (cast(rw, each, dtype_of(x)) for each in op.inputs[1:])
    factor = rw.op("Div", scale, rw.op("Sqrt", calc(rw, "Add", variance, op.attrs.get("epsilon", 1e-5))))
    return _by_channel(rw, x, factor, rw.op("Sub", bias, rw.op("Mul", centre, factor)), rank_of(x))


@lowers("LpNormalization", exact=False)
def lower_lp_norm(op: Op, rw: Rewriter) -> Value:
    """LpNormalization(x) -> x / norm(x), and 0 where that is 0"""
    x, axes = op.inputs[0], [op.attrs.get("axis", -1)]
    norm = (
        rw.op("Sqrt", total(rw, rw.op("Mul", x, x), axes))
        if op.attrs.get("p", 2) == 2
        else total(rw, rw.op("Abs", x), axes)
    )
    return rw.op("Div", x, calc(rw, "Max", norm, np.finfo(dtype_of(x)).tiny))
