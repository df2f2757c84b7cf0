"""Norms and reductions that are spelled out, as the one op that the model's opset has.

Only float32 arithmetic is fused: the one op computes in float32, so it would not overflow where float16 does.
"""

import math

import numpy as np

from progopt.optimizers.ir import Array, Op, Value
from progopt.optimizers.ir.dims import static
from progopt.optimizers.onnx.emit import build
from progopt.optimizers.onnx.facts.shapes.inference import broadcasts_into
from progopt.optimizers.onnx.match.norms import (
    DISTRIBUTED_LAYER_NORM,
    GAIN,
    LAYER_NORM,
    RMS_NORM,
    averaged_axes,
    square,
)
from progopt.optimizers.onnx.match.ops import (
    Abs,
    Cast,
    Log,
    Norm,
    Pow,
    ReduceSum,
    Sqrt,
    Transpose,
    X,
)
from progopt.optimizers.onnx.model.operands import known_dims, perm_of, reduced_axes
from progopt.optimizers.onnx.model.types import FLOAT16, FLOAT32, same_dtype
from progopt.optimizers.pattern import Constant, Number, Ops
from progopt.optimizers.registry import Family, Phase
from progopt.optimizers.rewriter import Rewriter

family = Family("norms", "onnx", Phase.FUSE)


def _norm(rw: Rewriter, x: Value, mean: Op | None, variance: Op, epsilon: float, gain: Value | None) -> Value | None:
    """The norm, with a gain of ones for `absorb_norm_gain` to fill, and its axes moved last if they are not."""
    axes = averaged_axes(variance)
    if not axes or (mean and averaged_axes(mean) != axes) or epsilon < 0 or not same_dtype(x.dtype, FLOAT32):
        return None
    shape = static(x.dims[axis] for axis in axes) if x.dims else None
    if not shape or 0 in shape:
        return None
    assert rw.root
    size, readers = math.prod(shape), rw.root.output.users
    gains = [gain, *(value for user in readers if user.kind == "Mul" for value in user.inputs)]
    is_paid_for = any(value and value.constant and value.constant.size == size for value in gains)
    if not is_paid_for and not rw.spend(size * FLOAT32.itemsize):
        return None
    perm = [*(axis for axis in range(len(known_dims(x))) if axis not in axes), *axes]
    op_type, ones = "LayerNormalization" if mean else "RMSNormalization", rw.constant(np.ones(shape, FLOAT32))
    result = rw.op(op_type, build.transpose(rw, x, perm), ones, axis=-len(shape), epsilon=epsilon)
    result = build.transpose(rw, result, np.argsort(perm).tolist())
    return rw.op("Mul", result, gain) if gain else result


@family.rewrite(LAYER_NORM, makes="LayerNormalization", exact=False)
def fuse_layer_norm(
    rw: Rewriter, x: Value, mean: Op, variance: Op, epsilon: float = 0.0, gain: Value | None = None
) -> Value | None:
    """d / Sqrt(ReduceMean(d * d) + epsilon), with d = x - ReduceMean(x) -> LayerNormalization(x)"""
    return _norm(rw, x, mean, variance, epsilon, gain)


@family.rewrite(DISTRIBUTED_LAYER_NORM, makes="LayerNormalization", exact=False)
def fuse_distributed_layer_norm(
    rw: Rewriter, x: Value, y: Value, mean: Op, variance: Op, epsilon: float = 0.0, gain: Value | None = None
) -> Value | None:
    """x * k + (b - ReduceMean(x) * k), with k = g / Sqrt(variance + epsilon) -> LayerNormalization(x) * g + b"""
    result = _norm(rw, x, mean, variance, epsilon, gain)
    return result and rw.op("Add", result, y)


@family.rewrite(RMS_NORM, makes="RMSNormalization", exact=False)
def fuse_rms_norm(
    rw: Rewriter, x: Value, variance: Op, epsilon: float = 0.0, gain: Value | None = None
) -> Value | None:
    """x / Sqrt(ReduceMean(x * x) + epsilon) -> RMSNormalization(x)"""
    return _norm(rw, x, None, variance, epsilon, gain)


NORM = Norm(X, ...).named("norm")


@family.rewrite(Ops("Mul", "Add")(NORM | Transpose(NORM).named("turn"), Constant("c")), exact=False)
def absorb_norm_gain(rw: Rewriter, op: Op, norm: Op, c: Value, turn: Op | None = None) -> Value | None:
    """Norm(x, ones) * g -> Norm(x, g), and LayerNormalization(x, g) + b -> LayerNormalization(x, g, b)"""
    dims = (turn or norm).output.dims
    if not dims or len(norm.outputs) > 1 or norm.optional(2):
        return None
    if not (_has_unit_gain(norm) if op.kind == "Mul" else norm.kind == "LayerNormalization"):
        return None
    perm = (perm_of(turn) if turn else None) or range(len(dims))
    if not broadcasts_into(c.dims, dims) or (weights := _as_weights(c, norm, [*perm])) is None:
        return None
    kept = norm.inputs[: 1 if op.kind == "Mul" else 2]
    return build.transpose(rw, rw.rebuild(norm, *kept, rw.constant(weights)), perm)


def _has_unit_gain(norm: Op) -> bool:
    gain = norm.inputs[1].constant
    return gain is not None and gain.is_all(1)


def _as_weights(value: Value, norm: Op, perm: list[int]) -> Array | None:
    """A constant that meets the norm's transposed result, in the shape of its gain. None if other axes vary it."""
    assert value.constant
    axis, dims = norm.attrs.get("axis", -1), norm.output.dims
    padded = (1,) * (len(perm) - len(value.constant.shape)) + value.constant.shape
    back = np.argsort(perm)
    shape = static(norm.inputs[1].dims)
    if shape is None or (dims or ())[axis:] != shape or any(padded[each] != 1 for each in back[:axis]):
        return None
    array = value.constant.array().reshape(padded).transpose(back)
    return np.ascontiguousarray(np.broadcast_to(array.reshape(array.shape[axis:]), shape))


@family.rewrite(Cast(Norm(Cast(X).shared, GAIN).named("norm")), exact=False)
def absorb_norm_casts(rw: Rewriter, op: Op, norm: Op, x: Value, gain: Value) -> Value | None:
    """Cast(Norm(Cast(x, float32), ones), float16) -> Norm(x, ones), which computes in float32 anyway"""
    if (x.dtype, norm.inputs[0].dtype, op.output.dtype) != (FLOAT16, FLOAT32, FLOAT16):
        return None
    if len(norm.outputs) > 1 or norm.attrs.get("stash_type", 1) != 1 or not _has_unit_gain(norm):
        return None
    return rw.rebuild(norm, x, rw.constant(np.ones(static(gain.dims) or (), FLOAT16)))


def _reduce_like(rw: Rewriter, op_type: str, x: Value, like: Op) -> Value | None:
    axes = reduced_axes(like)
    if not axes or not same_dtype(x.dtype, FLOAT32):
        return None
    return build.with_axes(rw, op_type, x, axes, keepdims=like.attrs.get("keepdims", 1))


@family.rewrite(ReduceSum((Abs(X) | square(X)).named("term"), ...), exact=False)
def fuse_summed_terms(rw: Rewriter, op: Op, term: Op, x: Value) -> Value | None:
    """ReduceSum(x * x) -> ReduceSumSquare(x), and ReduceSum(Abs(x)) -> ReduceL1(x)"""
    return _reduce_like(rw, "ReduceL1" if term.kind == "Abs" else "ReduceSumSquare", x, op)


TOTAL = ReduceSum(X, ...).named("total")
SQUARES = Ops("ReduceSumSquare")(X, ...).named("total")


@family.rewrite(Sqrt(SQUARES) | Pow(SQUARES, 0.5) | Log(TOTAL) | TOTAL / Number("count"), exact=False)
def fuse_finished_sum(rw: Rewriter, op: Op, total: Op, x: Value, count: float = 0) -> Value | None:
    """Sqrt(ReduceSumSquare(x)), Log(ReduceSum(x)), ReduceSum(x) / n -> ReduceL2(x), ReduceLogSum(x), ReduceMean(x)"""
    if op.kind != "Div":
        return _reduce_like(rw, "ReduceLogSum" if op.kind == "Log" else "ReduceL2", x, total)
    sizes = static(x.dims[axis] for axis in reduced_axes(total) or ()) if x.dims else None
    return _reduce_like(rw, "ReduceMean", x, total) if sizes and count == math.prod(sizes) != 0 else None
