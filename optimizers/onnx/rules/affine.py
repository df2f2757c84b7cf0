"""Constant scales and shifts, folded into the layer before them or into each other."""

from __future__ import annotations

from progopt.optimizers.common.affine import Affine, joined_shift, with_scaled_results
from progopt.optimizers.ir import Array, ArrayTensor, Op, Tensor, Value, lazy
from progopt.optimizers.onnx.emit.growth import MOST_GROWTH_BYTES, can_afford
from progopt.optimizers.onnx.match.affine import (
    ARITHMETIC,
    affine_of,
    bias_numbers,
    is_plain_batch_norm,
    narrowed,
    on_filter,
    vector_along_axis,
)
from progopt.optimizers.onnx.match.runtime_fusions import is_layer_norm_tail
from progopt.optimizers.onnx.model.operands import axis_of, only_read_here, rank
from progopt.optimizers.onnx.model.types import is_float
from progopt.optimizers.registry import Family, Phase
from progopt.optimizers.rewriter import Rewriter

family = Family("affine", "onnx", Phase.FOLD)

_NORMS = ("BatchNormalization", "InstanceNormalization", "GroupNormalization", "LayerNormalization")
_LAYERS = ("Conv", "ConvTranspose", "Gemm", *_NORMS)


@family.rule("BatchNormalization", reading=_LAYERS, exact=False)
def fold_batch_norm(op: Op, rw: Rewriter) -> Value | None:
    """BatchNormalization(Conv(x, W, b)) -> Conv(x, W', b'), also after ConvTranspose, Gemm and norms"""
    return _fold_into_producer(op, rw)


@family.rule(*ARITHMETIC, reading=_LAYERS, exact=False)
def fold_into_layer_before(op: Op, rw: Rewriter) -> Value | None:
    """Conv(x, W, b) * s + t -> Conv(x, W * s, b * s + t), also after ConvTranspose, Gemm and norms"""
    return _fold_into_producer(op, rw)


def _fold_into_producer(op: Op, rw: Rewriter) -> Value | None:
    layer = next(filter(None, (only_read_here(x, *_LAYERS) for x in op.inputs[:2])), None)
    if layer is None or layer.block is not op.block or (axis := _channel_axis(layer)) is None:
        return None
    if (found := affine_of(op)) is None:
        return None
    scale, shift = vector_along_axis(found.scale, axis, found.x), vector_along_axis(found.shift, axis, found.x)
    if scale is None or shift is None:
        return None
    tensors: dict[int, Tensor] = {}
    if found.shifts or layer.optional(2):
        if (bias := _new_bias(layer, scale, shift)) is None:
            return None
        tensors[2] = bias
    if found.scales:
        if (weight := _new_weight(layer, scale)) is None:
            return None
        tensors[1] = weight
    if not can_afford(rw, tensors.values(), [*map(layer.optional, tensors), *op.inputs], MOST_GROWTH_BYTES):
        return None
    operands = dict(enumerate(layer.inputs)) | {index: rw.constant(tensor) for index, tensor in tensors.items()}
    return rw.rebuild(layer, *operands.values(), beta=None)


def _channel_axis(layer: Op) -> int | None:
    """The axis of the result that its weight and bias have one entry for."""
    if len(layer.outputs) > 1 or (layer.kind == "BatchNormalization" and not is_plain_batch_norm(layer)):
        return None
    dims = layer.output.dims
    if layer.kind == "GroupNormalization" and layer.inputs[1].dims != (dims or ())[1:2]:  # One gain for each group.
        return None
    if layer.kind != "LayerNormalization":
        return 1 if dims and len(dims) > 1 else None
    if not dims or axis_of(layer, len(dims), -1) != len(dims) - 1:
        return None
    return -1 if layer.inputs[1].dims == dims[-1:] else None


def _new_bias(layer: Op, scale: Array, shift: Array) -> Tensor | None:
    bias = layer.optional(2)
    numbers = bias_numbers(bias, scale.size)
    if numbers is None:
        return None
    dtype = (bias or layer.output).dtype
    joined = joined_shift(numbers * layer.attrs.get("beta", 1) * scale, shift, dtype, by_layer=True)
    return None if joined is None else narrowed(joined, dtype)


def _new_weight(layer: Op, scale: Array) -> Tensor | None:
    weight = layer.inputs[1].constant
    if weight is None or not is_float(weight.dtype):
        return None
    if len(layer.inputs[1].uses) > 1 and weight.nbytes > MOST_GROWTH_BYTES:
        return None
    if layer.kind in _NORMS:
        return lazy.scaled(weight, scale) if weight.shape == scale.shape else None
    if rank(layer.inputs[1]) != rank(layer.output):
        return None
    if layer.kind == "ConvTranspose":
        factors = on_filter(scale, weight, 1, layer.attrs.get("group", 1))
    elif layer.kind == "Gemm" and not layer.attrs.get("transB"):
        factors = on_filter(scale, weight, 1)
    else:
        factors = on_filter(scale, weight, 0)
    return None if factors is None else with_scaled_results(weight, factors)


@family.rule(*ARITHMETIC, reading=ARITHMETIC, exact=False)
def merge_affine_ops(op: Op, rw: Rewriter) -> Value | None:
    """(x * a + b) * c + d -> x * (a * c) + (b * c + d), where that takes fewer ops and nothing cancels"""
    merged, chain = affine_of(op), [op]
    while merged:  # Three ops always become fewer.
        inner = only_read_here(merged.x, *ARITHMETIC)
        if inner is None or is_layer_norm_tail(inner) or not rw.may_round(inner):
            return None
        chain.append(inner)
        merged = first.then(merged) if (first := affine_of(inner)) else None
        if merged and merged.scales + merged.shifts < len(chain):
            return _in_place_of(chain, merged, rw)
    return None


def _in_place_of(chain: list[Op], merged: Affine, rw: Rewriter) -> Value | None:
    dtype = chain[0].output.dtype
    steps = {"Mul": ArrayTensor(merged.scale.astype(dtype))} if merged.scales else {}  # `then` has bounded both.
    if merged.shifts:
        steps["Add"] = ArrayTensor(merged.shift.astype(dtype))
    if not can_afford(rw, steps.values(), [value for op in chain for value in op.inputs], MOST_GROWTH_BYTES):
        return None
    result = merged.x
    for op_type, tensor in steps.items():
        result = rw.op(op_type, result, rw.constant(tensor))
    return result
