"""A statically quantized model, in floats that round where it does."""

from __future__ import annotations

import numpy as np

from progopt.optimizers.ir import Array, ArrayTensor, Op, Value, lazy
from progopt.optimizers.onnx.lower.arithmetic import clip
from progopt.optimizers.onnx.lower.words import calc, dtype_of, lowers, rank_of
from progopt.optimizers.onnx.model.operands import made_by
from progopt.optimizers.rewriter import Declined, Rewriter
from progopt.optimizers.targets.spellings import Spelling


def _grid(op: Op) -> tuple[Array, Array]:
    """The scale and the zero point, shaped to broadcast against the data."""
    given = [value.constant for value in (op.inputs[1], op.optional(2)) if value]
    arrays = [tensor.array() for tensor in given if tensor]
    if len(arrays) < len(given) or op.attrs.get("block_size") or op.attrs.get("precision"):
        raise Declined("its grid is computed, or in blocks")
    scale, zero = arrays[0], arrays[1].astype(np.int64) if arrays[1:] else np.zeros(arrays[0].shape, np.int64)
    count = 0 if scale.size == 1 else rank_of(op.inputs[0])
    shape = [-1 if axis == op.attrs.get("axis", 1) % count else 1 for axis in range(count)]
    return scale.reshape(shape), zero.reshape(shape)


def _tell(rw: Rewriter) -> None:
    rw.warn(f"as written for {rw.target.name}, the quantized layers compute in floats, and round as they did")


@lowers("DequantizeLinear", form=Spelling.QUANTIZED_ACTIVATION)
def lower_quantized_activation(op: Op, rw: Rewriter) -> Value | None:
    """DequantizeLinear(QuantizeLinear(x)) -> Clip(Round(x / scale), low, high) * scale"""
    source = made_by(op.inputs[0], "QuantizeLinear")
    if source is None or dtype_of(source.output).kind not in "iu" or dtype_of(source.inputs[0]) != dtype_of(op.output):
        return None
    (step, zero), (scale, offset), limits = _grid(source), _grid(op), np.iinfo(dtype_of(source.output))
    levels = rw.op("Round", calc(rw, "Div", source.inputs[0], step))
    if zero.size == 1:
        levels = clip(rw, levels, limits.min - zero.item(), limits.max - zero.item())
    else:
        levels = calc(rw, "Min", calc(rw, "Max", levels, limits.min - zero), limits.max - zero)
    _tell(rw)
    return calc(rw, "Mul", calc(rw, "Add", levels, zero - offset) if (zero != offset).any() else levels, scale)


@lowers("DequantizeLinear", form=Spelling.QUANTIZED_WEIGHT)
def lower_quantized_weight(op: Op, rw: Rewriter) -> Value | None:
    """DequantizeLinear(constant) -> float constant, though the file grows"""
    weight = op.inputs[0].constant
    if weight is None or weight.dtype.kind not in "iu":
        return None
    scale, zero = map(ArrayTensor, _grid(op))
    _tell(rw)
    return rw.constant(lazy.elementwise(_dequantized, dtype_of(op.output), weight, scale, zero))


def _dequantized(levels: Array, scale: Array, zero: Array) -> Array:
    return np.asarray((levels - zero).astype(np.float32) * scale)
