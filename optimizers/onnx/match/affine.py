"""Ops that compute `x * scale + shift` with constants, and those constants as a layer's weights want them."""

from __future__ import annotations

import math

import numpy as np

from progopt.optimizers.common.affine import MOST_ELEMENTS, ONE, ZERO, Affine, normalizing
from progopt.optimizers.ir import Array, ArrayTensor, DType, Op, Tensor, Value
from progopt.optimizers.ir.tensor import peak_of
from progopt.optimizers.onnx.facts.shapes.inference import broadcasts_into
from progopt.optimizers.onnx.match.runtime_fusions import is_gelu_half
from progopt.optimizers.onnx.model.operands import rank
from progopt.optimizers.onnx.model.types import is_float

ARITHMETIC = ("Mul", "Div", "Add", "Sub", "Neg")
AFFINE_OPS = (*ARITHMETIC, "BatchNormalization")


def constant_as_float64(value: Value) -> Array | None:
    """A constant of moderate size, as float64."""
    tensor = value.constant
    return tensor.array().astype(np.float64) if tensor and 0 < tensor.size <= MOST_ELEMENTS else None


def affine_of(op: Op | None) -> Affine | None:
    if op is None or op.kind not in AFFINE_OPS or not is_float(op.output.dtype):
        return None
    found = _of_batch_norm(op) if op.kind == "BatchNormalization" else _of_arithmetic(op)
    if found is None or not found.is_finite:
        return None
    return None if is_gelu_half(op) else found


def _of_arithmetic(op: Op) -> Affine | None:
    if op.kind == "Neg":
        return Affine(op.inputs[0], -ONE, ZERO)
    x, constant = op.inputs
    is_reversed = constant.constant is None
    if is_reversed:
        x, constant = constant, x
    if x.constant or not broadcasts_into(constant.dims, x.dims):
        return None
    if (numbers := constant_as_float64(constant)) is None or not math.isfinite(peak_of(numbers)):
        return None
    match op.kind:
        case "Mul":
            return Affine(x, numbers)
        case "Add":
            return Affine(x, ONE, numbers)
        case "Sub":
            return Affine(x, -ONE, numbers) if is_reversed else Affine(x, ONE, -numbers)
    return None if is_reversed else Affine(x, np.asarray(1 / numbers), ZERO)


def is_plain_batch_norm(op: Op) -> bool:
    """Whether it uses its stored statistics, and has one of each for a channel."""
    return len(op.outputs) == 1 and not op.attrs.get("training_mode") and bool(op.attrs.get("spatial", 1))


def _of_batch_norm(op: Op) -> Affine | None:
    x = op.inputs[0]
    count = rank(x)
    if count is None or count < 2 or not is_plain_batch_norm(op):
        return None
    parameters = [
        numbers for value in op.inputs[1:] if (numbers := constant_as_float64(value)) is not None and numbers.ndim == 1
    ]
    if len(parameters) < 4 or len({numbers.size for numbers in parameters}) > 1:
        return None
    gain, bias, mean, variance = (numbers.reshape(-1, *[1] * (count - 2)) for numbers in parameters)
    return normalizing(x, mean, variance, op.attrs.get("epsilon", 1e-5), gain, bias)


def vector_along_axis(numbers: Array, axis: int, x: Value) -> Array | None:
    """One number for each index of an axis of `x`, if the numbers vary along no other."""
    if not x.dims or not isinstance(size := x.dims[axis], int) or not 0 < size <= MOST_ELEMENTS:
        return None
    place = axis % len(x.dims) - len(x.dims)
    fits = numbers.size == 1 or (numbers.ndim >= -place and numbers.shape[place] == numbers.size == size)
    return numbers.reshape(-1).repeat(size // numbers.size) if fits else None


def on_filter(channels: Array, filter_: Tensor, axis: int, groups: int = 1) -> Array | None:
    """Numbers for each channel, shaped to multiply a filter. On axis 1, a filter holds the channels of one group."""
    rows, ones = filter_.shape[0], (1,) * (len(filter_.shape) - 2)
    if groups < 1 or rows % groups or channels.size != (rows if axis == 0 else filter_.shape[1] * groups):
        return None
    if not np.count_nonzero(channels != channels[0]):
        return np.asarray(channels[0])
    if axis == 0:
        return channels.reshape(-1, 1, *ones)
    by_group = channels.reshape(groups, -1, *ones)
    if groups == 1:
        return by_group
    return by_group.repeat(rows // groups, 0) if rows * filter_.shape[1] <= MOST_ELEMENTS else None


def bias_numbers(bias: Value | None, channels: int) -> Array | None:
    """A constant bias to which numbers for each channel can be added. One that is left out is 0."""
    numbers = ZERO if bias is None else constant_as_float64(bias)
    return numbers if numbers is not None and (numbers.size == 1 or numbers.shape[-1] == channels) else None


def narrowed(numbers: Array, dtype: DType | None) -> Tensor | None:
    """The numbers in a model's own type, if they fit it."""
    stored = np.asarray(numbers).astype(dtype)
    return ArrayTensor(stored) if np.count_nonzero(np.isfinite(stored)) == stored.size else None
