"""Constant scales and shifts, folded into the layers that read them."""

from __future__ import annotations

from progopt.optimizers.common.affine import Affine, is_moderate, joined_shift, may_carry, response
from progopt.optimizers.ir import Array, Op, Tensor, lazy
from progopt.optimizers.onnx.emit.growth import Edit, replace_by_edits
from progopt.optimizers.onnx.match.affine import (
    AFFINE_OPS,
    affine_of,
    bias_numbers,
    narrowed,
    on_filter,
    vector_along_axis,
)
from progopt.optimizers.onnx.match.runtime_fusions import (
    is_layer_norm_tail,
    must_stay_whole,
)
from progopt.optimizers.onnx.model.operands import known_data, only_read_here
from progopt.optimizers.registry import Family, Phase
from progopt.optimizers.rewriter import Rewriter

family = Family("affine", "onnx", Phase.FOLD)

_MOST_READERS = 32


@family.rule(*AFFINE_OPS, exact=False)
def fold_into_layer_after(op: Op, rw: Rewriter) -> None:
    """Conv(x * s + t, W, b) -> Conv(x, W * s, b + sum(W * t)), also for MatMul and Gemm; t only without padding"""
    if (found := _before_layers(op, rw)) and (edits := _edits_of_readers(op, found)) is not None:
        replace_by_edits(op, found.x, edits, rw)


@family.rule("Add", "Sub", reading=("Mul", "Div"), exact=False)
def fold_scale_past_shift(op: Op, rw: Rewriter) -> None:
    """Conv(x * s + t, W) -> Conv(x + t / s, W * s), where padding keeps t out of the bias"""
    if (outer := _before_layers(op, rw)) is None:
        return
    inner = affine_of(only_read_here(outer.x, "Mul", "Div"))
    merged = inner and inner.then(outer)
    if not merged or not merged.scale.all():
        return
    shift = narrowed(merged.shift / merged.scale, op.output.dtype)
    if shift and (edits := _edits_of_readers(op, Affine(merged.x, merged.scale))) is not None:
        replace_by_edits(op, rw.op("Add", merged.x, rw.constant(shift)), edits, rw)


def _before_layers(op: Op, rw: Rewriter) -> Affine | None:
    """What the op computes, if only layers whose weights may change read its result."""
    if not 0 < len(op.output.uses) <= _MOST_READERS:
        return None
    for layer, index in op.output.uses:
        if index != 0 or layer.kind not in ("Conv", "MatMul", "Gemm"):
            return None
        weight = layer.inputs[1].constant
        if weight is None or layer.attrs.get("transA"):
            return None
        if len(weight.shape) < 2 or (len(weight.shape) > 2 and layer.kind != "Conv"):
            return None
    return None if is_layer_norm_tail(op) or must_stay_whole(op, rw.target) else affine_of(op)


def _edits_of_readers(op: Op, found: Affine) -> list[Edit] | None:
    layers = op.output.users
    if not is_moderate(found.scale, op.output.dtype) or not may_carry(found.shift, op.output.dtype):
        return None
    if found.scales and any(len(layer.inputs[1].uses) > 1 for layer in layers):
        return None
    edits = []
    for make, numbers in [(_shifted_bias, found.shift)] * found.shifts + [(_scaled_weight, found.scale)] * found.scales:
        for layer in layers:
            if (edit := make(layer, numbers)) is None:
                return None
            edits.append(edit)
    return edits


def _input_axis(layer: Op) -> int:
    """The axis of the weight that runs over the input's channels."""
    return 1 if layer.kind == "Conv" or layer.attrs.get("transB") else 0


def _on_weight(numbers: Array, layer: Op, weight: Tensor) -> Array | None:
    """Numbers that broadcast into the layer's input, shaped to multiply its weight."""
    if numbers.size == 1:
        return numbers.reshape(())
    channels = vector_along_axis(numbers, 1 if layer.kind == "Conv" else -1, layer.inputs[0])
    return None if channels is None else on_filter(channels, weight, _input_axis(layer), layer.attrs.get("group", 1))


def _scaled_weight(layer: Op, scale: Array) -> Edit | None:
    weight = known_data(layer.inputs[1])
    if (factors := _on_weight(scale, layer, weight)) is None:
        return None
    scaled = lazy.scaled(weight, factors)
    return Edit(layer, 1, scaled) if scaled else None


def _shifted_bias(layer: Op, shift: Array) -> Edit | None:
    weight, place = known_data(layer.inputs[1]), _bias_place(layer)
    if place is None or (factors := _on_weight(shift, layer, weight)) is None:
        return None
    owner, position = place
    axis = 1 - _input_axis(layer)
    numbers = bias_numbers(owner.optional(position), weight.shape[axis])
    if numbers is None or (carried := response(weight, factors * layer.attrs.get("alpha", 1), axis)) is None:
        return None
    joined = joined_shift(carried, numbers, weight.dtype, by_layer=True)
    bias = None if joined is None else narrowed(joined, weight.dtype)
    return Edit(owner, position, bias) if bias else None


def _bias_place(layer: Op) -> tuple[Op, int] | None:
    """The operand that holds, or can hold, what is added to every result of the layer."""
    if layer.kind == "MatMul":
        add = layer.output.only_user
        if add is None or add.kind != "Add":
            return None
        return add, 1 if add.inputs[0] is layer.output else 0
    is_padded = any(layer.attrs.get("pads", ())) or layer.attrs.get("auto_pad", "NOTSET") not in ("NOTSET", "VALID")
    return None if is_padded or layer.attrs.get("beta", 1) != 1 else (layer, 2)
