"""Ops that compute `x * scale + shift` with constants, and the arithmetic of moving those into weights."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from progopt.optimizers.ir import Array, ArrayTensor, DType, Op, Tensor, Value
from progopt.optimizers.onnx.facts.shapes.inference import broadcasts_into
from progopt.optimizers.onnx.match.runtime_fusions import is_gelu_half
from progopt.optimizers.onnx.model.operands import rank
from progopt.optimizers.onnx.model.types import FLOAT16, is_float, same_dtype

ARITHMETIC = ("Mul", "Div", "Add", "Sub", "Neg")
AFFINE_OPS = (*ARITHMETIC, "BatchNormalization")
MOST_ELEMENTS = 1 << 18
_ONE, _ZERO = np.ones(()), np.zeros(())


class Affine(NamedTuple):
    """`scale` and `shift` are finite float64 arrays that broadcast into `x`."""

    x: Value
    scale: Array
    shift: Array

    @property
    def scales(self) -> bool:
        return bool((self.scale != 1).any())

    @property
    def shifts(self) -> bool:
        return bool(self.shift.any())


def constant_as_float64(value: Value | None) -> Array | None:
    """A constant of moderate size, as float64."""
    tensor = value and value.constant
    return tensor.array().astype(np.float64) if tensor and 0 < tensor.size <= MOST_ELEMENTS else None


def affine_of(op: Op | None) -> Affine | None:
    if op is None or op.kind not in AFFINE_OPS or not is_float(op.output.dtype):
        return None
    with np.errstate(all="ignore"):
        found = _of_batch_norm(op) if op.kind == "BatchNormalization" else _of_arithmetic(op)
    if found is None or not (np.isfinite(found.scale).all() and np.isfinite(found.shift).all()):
        return None
    return None if is_gelu_half(op) else found


def _of_arithmetic(op: Op) -> Affine | None:
    if op.kind == "Neg":
        return Affine(op.inputs[0], -_ONE, _ZERO)
    x, constant = op.inputs
    is_reversed = constant.constant is None
    if is_reversed:
        x, constant = constant, x
    if constant.constant is None or x.constant or not broadcasts_into(constant.dims, x.dims):
        return None
    if (numbers := constant_as_float64(constant)) is None or not np.isfinite(numbers).all():
        return None
    match op.kind:
        case "Mul":
            return Affine(x, numbers, _ZERO)
        case "Add":
            return Affine(x, _ONE, numbers)
        case "Sub":
            return Affine(x, -_ONE, numbers) if is_reversed else Affine(x, _ONE, -numbers)
    return None if is_reversed else Affine(x, np.asarray(1 / numbers), _ZERO)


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
    scale = gain / np.sqrt(variance + op.attrs.get("epsilon", 1e-5))
    return Affine(x, scale, bias - mean * scale)


def composed(first: Affine | None, second: Affine) -> Affine | None:
    """`first` and then `second` as one, unless that takes larger constants or changes more than rounding."""
    if first is None:
        return None
    dtype = first.x.dtype
    if not (is_moderate(first.scale, dtype) and is_moderate(second.scale, dtype) and is_near(first.shift, dtype)):
        return None
    parts = (first.scale, first.shift, second.scale, second.shift)
    if np.broadcast(*parts).size > max(part.size for part in parts):
        return None
    moved = first.shift * second.scale
    shift = moved + second.shift
    # Adding a number and taking it away again is a way to round, and must stay.
    if np.abs(shift).max() * 16 < max(np.abs(moved).max(), np.abs(second.shift).max()):
        return None
    return Affine(first.x, np.asarray(first.scale * second.scale), np.asarray(shift))


def vector_along_axis(numbers: Array, axis: int, x: Value) -> Array | None:
    """One number for each index of an axis of `x`, if the numbers vary along no other."""
    if not x.dims or not isinstance(size := x.dims[axis], int) or not 0 < size <= MOST_ELEMENTS:
        return None
    place = axis % len(x.dims) - len(x.dims)
    fits = numbers.size == 1 or (numbers.ndim >= -place and numbers.shape[place] == numbers.size == size)
    return np.broadcast_to(numbers.reshape(-1), size) if fits else None


def on_filter(channels: Array, filter_: Tensor, axis: int, groups: int = 1) -> Array | None:
    """Numbers for each channel, shaped to multiply a filter. On axis 1, a filter holds the channels of one group."""
    rows, ones = filter_.shape[0], (1,) * (len(filter_.shape) - 2)
    if groups < 1 or rows % groups or channels.size != (rows if axis == 0 else filter_.shape[1] * groups):
        return None
    if (channels == channels[0]).all():
        return np.asarray(channels[0])
    if axis == 0:
        return channels.reshape(-1, 1, *ones)
    by_group = channels.reshape(groups, -1, *ones)
    if groups == 1:
        return by_group
    return by_group.repeat(rows // groups, 0) if rows * filter_.shape[1] <= MOST_ELEMENTS else None


def bias_numbers(bias: Value | None, channels: int) -> Array | None:
    """A constant bias to which numbers for each channel can be added. One that is left out is 0."""
    numbers = _ZERO if bias is None else constant_as_float64(bias)
    return numbers if numbers is not None and (numbers.size == 1 or numbers.shape[-1] == channels) else None


def weighted_sums(weight: Tensor, factors: Array, axis: int) -> Array:
    """The sums of `weight * factors` over all axes but one, piece by piece."""
    sums, spread = np.zeros(weight.shape[axis]), np.broadcast_to(factors, weight.shape)
    others = tuple(each for each in range(len(weight.shape)) if each != axis)
    with np.errstate(all="ignore"):
        for box in weight.boxes():
            sums[box[axis]] += (weight.read(box) * spread[box]).sum(others)
    return sums


def narrowed(numbers: Array, dtype: DType | None) -> Tensor | None:
    """The numbers in a model's own type, if they fit it."""
    with np.errstate(all="ignore"):
        stored = np.asarray(numbers).astype(dtype)
    return ArrayTensor(stored) if np.isfinite(stored).all() else None


def is_moderate(scale: Array, dtype: DType | None) -> bool:
    """Whether scaling earlier or later than the source does leaves values far from overflow and underflow."""
    limit = 2.0**6 if same_dtype(dtype, FLOAT16) else 2.0**24
    sizes = np.abs(scale[scale != 0])
    return bool(sizes.size and 1 / limit <= sizes.min() and sizes.max() <= limit)


def is_near(shift: Array, dtype: DType | None) -> bool:
    """Whether a shift may come later. A large one would cancel against the data only after both were rounded."""
    return bool(np.abs(shift).max() <= (1 if same_dtype(dtype, FLOAT16) else 256))
