"""Norms and reductions that are spelled out, as the one op that the model's opset has.

Only float32 arithmetic is fused: the one op computes in float32, so it would not overflow where float16 does.
"""

import math
from typing import NamedTuple

import numpy as np

from progopt.optimizers.ir import Array, Op, Value
from progopt.optimizers.ir.dims import static
from progopt.optimizers.onnx.emit import build
from progopt.optimizers.onnx.facts.shapes.inference import broadcasts_into
from progopt.optimizers.onnx.match.formulas import argument, base_of, number_beside, with_number
from progopt.optimizers.onnx.match.no_ops import operand_orders
from progopt.optimizers.onnx.model.op_sets import NORMS
from progopt.optimizers.onnx.model.operands import made_by, only_read_here, perm_of, rank, reduced_axes
from progopt.optimizers.onnx.model.types import FLOAT16, FLOAT32, same_dtype
from progopt.optimizers.registry import Family, Phase
from progopt.optimizers.rewriter import Rewriter

family = Family("norms", "onnx", Phase.FUSE)


class _Spread(NamedTuple):
    """`Sqrt(ReduceMean(x * x, axes) + epsilon)`"""

    x: Value
    axes: tuple[int, ...]
    epsilon: float


def _mean(value: Value) -> tuple[Value, tuple[int, ...]] | None:
    """The operand and axes of a mean that keeps the rank."""
    op = made_by(value, "ReduceMean", "GlobalAveragePool")
    if op is None or not op.attrs.get("keepdims", 1):
        return None
    axes = reduced_axes(op) if op.kind == "ReduceMean" else tuple(range(2, rank(value) or 0))
    return (op.inputs[0], axes) if axes else None


def _spread_under(radicand: Value | None) -> _Spread | None:
    if radicand is None or not same_dtype(radicand.dtype, FLOAT32):
        return None
    variance, epsilon = with_number(only_read_here(radicand, "Add")) or (radicand, 0.0)
    mean = _mean(variance) if epsilon >= 0 and len(variance.uses) == 1 else None
    x = base_of(made_by(mean[0], "Mul", "Pow"), 2) if mean else None
    return _Spread(x, mean[1], epsilon) if mean and x else None


def _inverse_spread(value: Value) -> tuple[_Spread, Value | None] | None:
    """`value` as `1 / spread`, or as that times a constant gain."""
    gain = None
    if product := made_by(value, "Mul"):
        value, gain = next(((a, b) for a, b in operand_orders(product) if b.constant), (value, None))
    op = made_by(value, "Reciprocal", "Div", "Pow")
    if op is None or (op.kind == "Div" and number_beside(*op.inputs) != 1):
        return None
    spread = _spread_under(base_of(op, -0.5) if op.kind == "Pow" else argument(op.inputs[-1], "Sqrt"))
    return (spread, gain) if spread else None


def _divided_by_spread(op: Op) -> tuple[_Spread, Value | None] | None:
    """The spread and the gain, if the op divides a tensor by its own spread."""
    if op.kind == "Div":
        spread = _spread_under(argument(op.inputs[1], "Sqrt"))
        return (spread, None) if spread and spread.x is op.inputs[0] else None
    for x, factor in operand_orders(op):
        if len(factor.uses) == 1 and (found := _inverse_spread(factor)) and found[0].x is x:
            return found
    return None


def _centering(spread: _Spread) -> Op | None:
    """The op `x - mean(x)`, if the spread is that of its result."""
    op = made_by(spread.x, "Sub")
    return op if op and _mean(op.inputs[1]) == (op.inputs[0], spread.axes) else None


def _normalize(rw: Rewriter, op_type: str, x: Value, spread: _Spread, gain: Value | None) -> Value | None:
    """The norm, with a gain of ones for `absorb_norm_gain` to fill, and its axes moved last if they are not."""
    shape = static(x.dims[axis] for axis in spread.axes) if x.dims and build.has_op(rw, op_type) else None
    if not x.dims or not shape or 0 in shape:
        return None
    size = math.prod(shape)
    gains = [gain, *(value for user in rw.anchor.output.users if user.kind == "Mul" for value in user.inputs)]
    is_paid_for = any(value and value.constant and value.constant.size == size for value in gains)
    if not is_paid_for and not rw.spend(size * FLOAT32.itemsize):
        return None
    perm = [*(axis for axis in range(len(x.dims)) if axis not in spread.axes), *spread.axes]
    ones = rw.constant(np.ones(shape, FLOAT32))
    result = rw.op(op_type, build.transpose(rw, x, perm), ones, axis=-len(shape), epsilon=spread.epsilon)
    result = build.transpose(rw, result, np.argsort(perm).tolist())
    return rw.op("Mul", result, gain) if gain else result


@family.rule("Div", "Mul", exact=False)
def fuse_layer_norm(op: Op, rw: Rewriter) -> Value | None:
    """d / Sqrt(ReduceMean(d * d) + epsilon), with d = x - ReduceMean(x) -> LayerNormalization(x)"""
    found = _divided_by_spread(op)
    centering = _centering(found[0]) if found else None
    return _normalize(rw, "LayerNormalization", centering.inputs[0], *found) if found and centering else None


@family.rule("Add", exact=False)
def fuse_distributed_layer_norm(op: Op, rw: Rewriter) -> Value | None:
    """x * k + (b - ReduceMean(x) * k), with k = g / Sqrt(variance + epsilon) -> LayerNormalization(x) * g + b"""
    for first, second in operand_orders(op):
        scaled, shift = only_read_here(first, "Mul"), only_read_here(second, "Sub")
        correction = only_read_here(shift.inputs[1], "Mul") if shift else None
        if not (scaled and shift and correction):
            continue
        for x, factor in operand_orders(scaled):
            found = _inverse_spread(factor) if len(factor.uses) == 2 else None
            centering = _centering(found[0]) if found else None
            if (
                found
                and centering
                and centering.inputs[0] is x
                and {*correction.inputs} == {factor, centering.inputs[1]}
            ):
                result = _normalize(rw, "LayerNormalization", x, *found)
                return result and rw.op("Add", result, shift.inputs[0])
    return None


@family.rule("Div", "Mul", exact=False)
def fuse_rms_norm(op: Op, rw: Rewriter) -> Value | None:
    """x / Sqrt(ReduceMean(x * x) + epsilon) -> RMSNormalization(x)"""
    found = _divided_by_spread(op)
    return _normalize(rw, "RMSNormalization", found[0].x, *found) if found else None


@family.rule("Mul", "Add", exact=False)
def absorb_norm_gain(op: Op, rw: Rewriter) -> Value | None:
    """Norm(x, ones) * g -> Norm(x, g), and LayerNormalization(x, g) + b -> LayerNormalization(x, g, b)"""
    for result, other in operand_orders(op):
        turn = only_read_here(result, "Transpose")
        norm = only_read_here(turn.inputs[0] if turn else result, *NORMS)
        if not (norm and other.constant and result.dims and len(norm.outputs) == 1) or norm.optional(2):
            continue
        if not (_has_unit_gain(norm) if op.kind == "Mul" else norm.kind == "LayerNormalization"):
            continue
        perm = (perm_of(turn) if turn else None) or range(len(result.dims))
        if not broadcasts_into(other.dims, result.dims) or (weights := _as_weights(other, norm, [*perm])) is None:
            continue
        kept = norm.inputs[: 1 if op.kind == "Mul" else 2]
        return build.transpose(rw, rw.rebuild(norm, *kept, rw.constant(weights)), perm)
    return None


def _has_unit_gain(norm: Op) -> bool:
    gain = norm.inputs[1].constant
    return gain is not None and gain.is_all(1)


def _as_weights(value: Value, norm: Op, perm: list[int]) -> Array | None:
    """A constant that meets the norm's transposed result, in the shape of its gain. None if other axes vary it."""
    assert value.constant
    axis, dims = norm.attrs.get("axis", -1), norm.output.dims
    padded = (1,) * (len(perm) - len(value.constant.shape)) + value.constant.shape
    back = np.argsort(perm)
    shape = static(dims[axis:]) if dims else None
    if shape is None or shape != norm.inputs[1].dims or any(padded[each] != 1 for each in back[:axis]):
        return None
    array = value.constant.array().reshape(padded).transpose(back)
    return np.ascontiguousarray(np.broadcast_to(array.reshape(array.shape[axis:]), shape))


@family.rule("Cast", exact=False)
def absorb_norm_casts(op: Op, rw: Rewriter) -> Value | None:
    """Cast(Norm(Cast(x, float32), ones), float16) -> Norm(x, ones), which computes in float32 anyway"""
    norm = only_read_here(op.inputs[0], *NORMS)
    if not (norm and same_dtype(op.output.dtype, FLOAT16) and same_dtype(norm.inputs[0].dtype, FLOAT32)):
        return None
    widening, gain = made_by(norm.inputs[0], "Cast"), norm.inputs[1].constant
    if not (widening and gain and same_dtype(widening.inputs[0].dtype, FLOAT16) and len(norm.outputs) == 1):
        return None
    if norm.optional(2) or norm.attrs.get("stash_type", 1) != 1 or not gain.is_all(1):
        return None
    return rw.rebuild(norm, widening.inputs[0], rw.constant(np.ones(gain.shape, FLOAT16)))


def _reduce_like(rw: Rewriter, op_type: str, x: Value | None, like: Op | None) -> Value | None:
    axes = reduced_axes(like) if like else None
    if not (like and axes and x and same_dtype(x.dtype, FLOAT32)):
        return None
    return build.with_axes(rw, op_type, x, axes, keepdims=like.attrs.get("keepdims", 1))


@family.rule("ReduceSum", exact=False)
def fuse_summed_terms(op: Op, rw: Rewriter) -> Value | None:
    """ReduceSum(x * x) -> ReduceSumSquare(x), and ReduceSum(Abs(x)) -> ReduceL1(x)"""
    if x := argument(op.inputs[0], "Abs"):
        return _reduce_like(rw, "ReduceL1", x, op)
    return _reduce_like(rw, "ReduceSumSquare", base_of(only_read_here(op.inputs[0], "Mul", "Pow"), 2), op)


@family.rule("Sqrt", "Log", "Div", exact=False)
def fuse_finished_sum(op: Op, rw: Rewriter) -> Value | None:
    """Sqrt(ReduceSumSquare(x)), Log(ReduceSum(x)), ReduceSum(x) / n -> ReduceL2(x), ReduceLogSum(x), ReduceMean(x)"""
    total = only_read_here(op.inputs[0], "ReduceSumSquare" if op.kind == "Sqrt" else "ReduceSum")
    if total is None:
        return None
    x = total.inputs[0]
    if op.kind != "Div":
        return _reduce_like(rw, "ReduceL2" if op.kind == "Sqrt" else "ReduceLogSum", x, total)
    sizes = static(x.dims[axis] for axis in reduced_axes(total) or ()) if x.dims else None
    is_mean = sizes and 0 not in sizes and with_number(op) == (total.output, math.prod(sizes))
    return _reduce_like(rw, "ReduceMean", x, total) if is_mean else None
