"""Constant scales and shifts, folded into the layer before or after them."""

from __future__ import annotations

import numpy as np

from progopt.optimizers.ir import Array, Op, Tensor, Value, lazy
from progopt.optimizers.onnx.affine_forms import (
    AFFINE_OPS,
    Affine,
    affine_of,
    along,
    can_afford,
    is_layer_norm_tail,
    is_moderate,
    narrowed,
    on_filter,
    weighted_sums,
    wide,
)
from progopt.optimizers.onnx.operands import axis_of, rank, sole
from progopt.optimizers.onnx.types import FLOAT16
from progopt.optimizers.registry import Family, Phase
from progopt.optimizers.rewriter import Rewriter

family = Family("affine", "onnx", Phase.FOLD)

_NORMS = ("BatchNormalization", "InstanceNormalization", "LayerNormalization")
_LARGEST_INPUT_SHIFT = 256  # Folded, a larger one would cancel against the data only after both were rounded.
Edit = tuple[Op, int, Tensor]  # A new constant for an operand, which may be one past the last.


@family.rule("BatchNormalization", exact=False)
def fold_batch_norm(op: Op, rw: Rewriter) -> Value | None:
    """BatchNormalization(Conv(x, W, b)) -> Conv(x, W', b'), also after ConvTranspose, Gemm and norms"""
    return _fold_into_producer(op, rw)


@family.rule("Mul", "Div", "Add", "Sub", "Neg", exact=False)
def fold_into_layer_before(op: Op, rw: Rewriter) -> Value | None:
    """Conv(x, W, b) * s + t -> Conv(x, W * s, b * s + t), also after ConvTranspose, Gemm and norms"""
    return _fold_into_producer(op, rw)


def _fold_into_producer(op: Op, rw: Rewriter) -> Value | None:
    layer = next(filter(None, (sole(x, "Conv", "ConvTranspose", "Gemm", *_NORMS) for x in op.inputs[:2])), None)
    if layer is None or len(layer.outputs) > 1 or layer.block is not op.block or not (found := affine_of(op)):
        return None
    weight, bias = layer.inputs[1], layer.optional(2)
    if found.x is not layer.output or (bias and not bias.constant) or (found.scales and not weight.constant):
        return None
    axis = -1 if layer.kind == "LayerNormalization" else 1
    scale, shift = along(found.scale, axis, found.x), along(found.shift, axis, found.x)
    old_bias = wide(bias) if bias else np.zeros(())
    if scale is None or shift is None or old_bias is None or old_bias.shape[-1:] not in ((), (1,), scale.shape):
        return None
    new_bias = narrowed(old_bias * layer.attrs.get("beta", 1) * scale + shift, (bias or weight).dtype)
    new_weight = _scaled_outputs(layer, scale) if found.scales else None
    if new_bias is None or (found.scales and new_weight is None) or (axis == -1 and not _norms_last_axis(layer)):
        return None
    if layer.kind == "BatchNormalization" and layer.attrs.get("training_mode"):
        return None
    needs_bias = bias is not None or found.shifts
    replaced = [(weight, new_weight)] if new_weight else []
    if not can_afford(rw, [*replaced, *[(bias, new_bias)] * needs_bias], op):
        return None
    operands = [rw.constant(new_weight) if new_weight else weight, *([rw.constant(new_bias)] if needs_bias else [])]
    return rw.rebuild(layer, layer.inputs[0], *operands, *layer.inputs[3:], beta=None)


def _norms_last_axis(norm: Op) -> bool:
    count = rank(norm.output)
    return count is not None and axis_of(norm, count, -1) == count - 1 and rank(norm.inputs[1]) == 1


def _scaled_outputs(layer: Op, scale: Array) -> Tensor | None:
    weight = layer.inputs[1].constant
    if weight is None or (len(layer.inputs[1].uses) > 1 and weight.nbytes > 1 << 13):
        return None
    if layer.kind in _NORMS:
        return lazy.scaled(weight, scale) if weight.shape == scale.shape else None
    if layer.kind == "ConvTranspose":
        factors = on_filter(scale, weight, 1, layer.attrs.get("group", 1))
    else:
        factors = on_filter(scale, weight, int(layer.kind == "Gemm" and not layer.attrs.get("transB")))
    return None if factors is None else lazy.scaled(weight, factors)


@family.rule("Mul", "Div", "Add", "Sub", "Neg", exact=False)
def merge_affine_ops(op: Op, rw: Rewriter) -> Value | None:
    """(x * a + b) * c + d -> x * (a * c) + (b * c + d), where that takes fewer ops and nothing cancels"""
    if not any(
        len(value.uses) == 1 and value.producer and value.producer.kind in AFFINE_OPS[:-1] for value in op.inputs
    ):
        return None
    merged, dtype = affine_of(op), op.output.dtype
    for count in (2, 3):
        inner = merged and sole(merged.x, *AFFINE_OPS[:-1])
        if not merged or not inner or is_layer_norm_tail(inner) or not (merged := _composed(affine_of(inner), merged)):
            return None
        if merged.scales + merged.shifts < count:
            scale, shift = narrowed(merged.scale, dtype), narrowed(merged.shift, dtype)
            if scale is None or shift is None or np.count_nonzero(scale.array()) < np.count_nonzero(merged.scale):
                return None
            result = rw.op("Mul", merged.x, rw.constant(scale)) if merged.scales else merged.x
            return rw.op("Add", result, rw.constant(shift)) if merged.shifts else result
    return None


def _composed(first: Affine | None, second: Affine) -> Affine | None:
    if first is None:
        return None
    parts = (first.scale, first.shift, second.scale, second.shift)
    if not all(is_moderate(scale, first.x.dtype) for scale in parts[::2]):
        return None
    if np.prod(np.broadcast_shapes(*(part.shape for part in parts))) > max(part.size for part in parts):
        return None
    moved = first.shift * second.scale
    shift = moved + second.shift
    # Adding a number and taking it away again is a way to round, and must stay.
    if np.abs(shift).max() * 16 < max(np.abs(moved).max(), np.abs(second.shift).max()):
        return None
    return Affine(first.x, np.asarray(first.scale * second.scale), np.asarray(shift))


@family.rule(*AFFINE_OPS, exact=False)
def fold_into_layer_after(op: Op, rw: Rewriter) -> Value | None:
    """Conv(x * s + t, W, b) -> Conv(x, W * s, b + sum(W * t)), also for MatMul and Gemm; t only without padding"""
    if not _feeds_only_layers(op.output) or is_layer_norm_tail(op) or not (found := affine_of(op)):
        return None
    edits = _edits_of_readers(op, found, rw)
    if edits is None:
        return None
    _apply(edits, rw)
    return found.x


@family.rule("Add", "Sub", exact=False)
def fold_scale_past_shift(op: Op, rw: Rewriter) -> Value | None:
    """Conv(x * s + t, W) -> Conv(x + t / s, W * s), where padding keeps t out of the bias"""
    if not _feeds_only_layers(op.output) or is_layer_norm_tail(op) or not (outer := affine_of(op)):
        return None
    inner = affine_of(sole(outer.x, "Mul", "Div"))
    if inner is None or not inner.scale.all() or not (merged := _composed(inner, outer)):
        return None
    shift = narrowed(merged.shift / merged.scale, op.output.dtype)
    edits = shift and _edits_of_readers(op, Affine(op.output, merged.scale, np.zeros(())), rw)
    if not shift or not edits:
        return None
    _apply(edits, rw)
    return rw.op("Add", inner.x, rw.constant(shift))


def _feeds_only_layers(value: Value) -> bool:
    return 0 < len(value.uses) <= 32 and all(
        index == 0 and user.kind in ("Conv", "MatMul", "Gemm") and user.inputs[1].constant for user, index in value.uses
    )


def _edits_of_readers(op: Op, found: Affine, rw: Rewriter) -> list[Edit] | None:
    dtype = op.output.dtype
    if not is_moderate(found.scale, dtype) or not rw.dialect.can_replace(op.output, found.x):
        return None
    if found.shifts and (dtype == FLOAT16 or np.abs(found.shift).max() > _LARGEST_INPUT_SHIFT):
        return None
    edits: list[Edit] = []
    for layer in op.output.users:
        if layer in rw.exact_ops or (own := _edits_of_layer(layer, found)) is None:
            return None
        edits += own
    return edits if can_afford(rw, [(each.optional(index), new) for each, index, new in edits], op) else None


def _edits_of_layer(layer: Op, found: Affine) -> list[Edit] | None:
    weight = layer.inputs[1].constant
    is_conv = layer.kind == "Conv"
    if weight is None or layer.attrs.get("transA") or (not is_conv and len(weight.shape) != 2):
        return None
    if found.scales and len(layer.inputs[1].uses) > 1:
        return None
    axis = int(is_conv or bool(layer.attrs.get("transB")))  # Of the weight's input channels.
    channels = (along(numbers, 1 if is_conv else -1, layer.inputs[0]) for numbers in found[1:])
    scale, shift = (None if c is None else on_filter(c, weight, axis, layer.attrs.get("group", 1)) for c in channels)
    if scale is None or shift is None:
        return None
    edits = []
    if found.shifts:
        if (place := _bias_of(layer)) is None:
            return None
        bias = place[0].optional(place[1])
        old = wide(bias) if bias else np.zeros(())
        if old is None or old.shape[-1:] not in ((), (1,), (weight.shape[1 - axis],)):
            return None
        added = weighted_sums(weight, shift, 1 - axis) * layer.attrs.get("alpha", 1)
        if (new_bias := narrowed(old + added, weight.dtype)) is None:
            return None
        edits.append((*place, new_bias))
    if found.scales:
        if (new_weight := lazy.scaled(weight, scale)) is None:
            return None
        edits.append((layer, 1, new_weight))
    return edits


def _bias_of(layer: Op) -> tuple[Op, int] | None:
    """The operand that holds, or can hold, what is added to every result of the layer."""
    if layer.kind == "MatMul":
        add = layer.output.only_user
        return (add, int(add.inputs[0] is layer.output)) if add and add.kind == "Add" else None
    is_padded = any(layer.attrs.get("pads", ())) or layer.attrs.get("auto_pad", "NOTSET") not in ("NOTSET", "VALID")
    return None if is_padded or layer.attrs.get("beta", 1) != 1 else (layer, 2)


def _apply(edits: list[Edit], rw: Rewriter) -> None:
    for op, index, tensor in edits:
        if index < len(op.inputs):
            rw.set_input(op, index, rw.constant(tensor))
        else:
            op.set_inputs([*op.inputs, rw.constant(tensor)])
