"""Common ops on constants, in numpy. A kernel gives None wherever numpy and onnxruntime could disagree."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from progopt.optimizers import limits
from progopt.optimizers.ir import Array, ArrayTensor, Op, Tensor, lazy
from progopt.optimizers.ir.dims import static
from progopt.optimizers.ir.files import FileTensor
from progopt.optimizers.ir.spill import spilled
from progopt.optimizers.onnx.folding.resize import resized
from progopt.optimizers.onnx.model import operands
from progopt.optimizers.onnx.model.types import FLOAT16, FLOAT64, is_float, is_integer

# From the op, its operands' data and its first result's shape.
Kernel: TypeAlias = Callable[[Op, Sequence[Tensor], tuple[int, ...]], Tensor | list[Tensor] | None]

_EXACT: dict[str, Callable[..., Array]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Abs": np.abs,
    "Sqrt": np.sqrt,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Reciprocal": np.reciprocal,
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Not": np.logical_not,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Xor": np.logical_xor,
    "Where": np.where,
    "Min": lambda *arrays: functools.reduce(np.minimum, arrays),
    "Max": lambda *arrays: functools.reduce(np.maximum, arrays),
}
# Libraries round these differently in the last place.
_TRANSCENDENTAL: dict[str, Callable[..., Array]] = {
    "Pow": np.power,
    "Exp": np.exp,
    "Log": np.log,
    "Sin": np.sin,
    "Cos": np.cos,
    "Tanh": np.tanh,
}


def may_differ_in_last_place(op: Op, data: Sequence[Tensor]) -> bool:
    """Whether the kernel and a runtime may round the op differently. All agree on the root of a square number."""
    if op.kind == "Pow" and data[0].size == 1 and data[1].item() == 0.5 and 1 <= data[0].item() < 1 << 24:
        return bool(math.isqrt(int(data[0].item())) ** 2 != data[0].item())
    return op.kind in _TRANSCENDENTAL or op.kind == "Resize"


def _elementwise(op: Op, data: Sequence[Tensor], shape: tuple[int, ...]) -> Tensor | None:
    dtype = op.output.dtype
    if dtype is None or not all(tensor.dtype.char in "?bBhHiIlLqQefd" for tensor in data):
        return None
    if op.kind in _TRANSCENDENTAL and not all(is_float(tensor.dtype) for tensor in data):
        return None
    return lazy.elementwise(_EXACT.get(op.kind) or _TRANSCENDENTAL[op.kind], dtype, *data)


def _divide(op: Op, data: Sequence[Tensor], shape: tuple[int, ...]) -> Tensor | None:
    def toward_zero(a: Array, b: Array) -> Array:
        return np.asarray((a - np.fmod(a, b)) // b)

    dtype = data[0].dtype
    if is_float(dtype):
        return lazy.elementwise(np.divide, dtype, *data)
    if not is_integer(dtype) or not _all(data[1], np.asarray):
        return None
    return lazy.elementwise(toward_zero, dtype, *data)


def _cast(op: Op, data: Sequence[Tensor], shape: tuple[int, ...]) -> Tensor | None:
    [x], dtype = data, op.output.dtype
    if dtype is None or not all(each.char in "?bBhHiIlLqQefd" for each in (x.dtype, dtype)):
        return None
    if dtype == FLOAT16 and x.dtype == FLOAT64:  # onnxruntime may round twice.
        return None
    if is_float(x.dtype) and is_integer(dtype):  # Out of range, the result is not defined.
        limit = np.iinfo(dtype)
        if not _all(x, lambda piece: (piece >= np.float64(limit.min)) & (piece < np.float64(limit.max))):
            return None
    return lazy.elementwise(np.asarray, dtype, x)


def _transpose(op: Op, data: Sequence[Tensor], shape: tuple[int, ...]) -> Tensor:
    return lazy.transposed(data[0], operands.perm_of(op) or ())


def _slice(op: Op, data: Sequence[Tensor], shape: tuple[int, ...]) -> Tensor | None:
    x, windows = data[0], operands.windows_of(op)
    if windows is None:
        return None
    ranges = [
        operands.static_slice(windows[i], size) if i in windows else range(size) for i, size in enumerate(x.shape)
    ]
    taken = [indices for indices in ranges if indices is not None]
    if len(taken) < len(ranges):
        return None
    if all(indices.step == 1 for indices in taken):
        return lazy.sliced(x, tuple(slice(indices.start, indices.start + len(indices)) for indices in taken))
    if max(map(len, taken)) * 8 > limits.FOLD_BYTES:
        return None
    for axis, indices in enumerate(taken):
        if indices != range(x.shape[axis]):
            x = lazy.gathered(x, spilled(ArrayTensor(np.arange(indices.start, indices.stop, indices.step))), axis)
    return x


def _split(op: Op, data: Sequence[Tensor], shape: tuple[int, ...]) -> list[Tensor] | None:
    x = data[0]
    axis = op.attrs.get("axis", 0) % len(x.shape)
    sizes = static(value.dims[axis] for value in op.outputs if value.dims)
    if sizes is None or len(sizes) < len(op.outputs):
        return None
    whole = [slice(0, size) for size in x.shape]
    ends = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [lazy.sliced(x, (*whole[:axis], slice(*end), *whole[axis + 1 :])) for end in ends]


def _gather(op: Op, data: Sequence[Tensor], shape: tuple[int, ...]) -> Tensor | None:
    x, indices = data
    axis = op.attrs.get("axis", 0) % len(x.shape)
    size = np.int64(x.shape[axis])
    if not indices.size or not _all(indices, lambda piece: (piece >= -size) & (piece < size)):
        return None
    return lazy.gathered(x, indices, axis)


def _expand(op: Op, data: Sequence[Tensor], shape: tuple[int, ...]) -> Tensor | None:
    return lazy.broadcast(data[0], shape)


def _constant_of_shape(op: Op, data: Sequence[Tensor], shape: tuple[int, ...]) -> Tensor | None:
    fill = op.attrs.get("value") or ArrayTensor(np.float32(0))
    if fill.size != 1 or fill.dtype != op.output.dtype:
        return None
    return ArrayTensor(np.broadcast_to(fill.array().reshape(()), shape))


def _range(op: Op, data: Sequence[Tensor], shape: tuple[int, ...]) -> Tensor | None:
    start, _, step = data
    if not is_integer(start.dtype) or shape[0] * 8 > limits.FOLD_BYTES:
        return None
    return spilled(ArrayTensor((start.item() + step.item() * np.arange(shape[0])).astype(start.dtype)))


def _shape(op: Op, data: Sequence[Tensor], shape: tuple[int, ...]) -> Tensor:
    return ArrayTensor(np.array(data[0].shape[op.attrs.get("start") : op.attrs.get("end")], np.int64))


def _all(tensor: Tensor, holds: Callable[[Array], Array]) -> bool:
    """Whether it is known to hold for every element. A recipe can be of any size, so a large one is not searched."""
    if tensor.nbytes > limits.FOLD_BYTES and not isinstance(tensor, FileTensor):
        return False
    return all(holds(piece).all() for piece in tensor.pieces())


KERNELS: dict[str, Kernel] = {
    **dict.fromkeys([*_EXACT, *_TRANSCENDENTAL], _elementwise),
    **dict.fromkeys(
        ["Reshape", "Flatten", "Squeeze", "Unsqueeze"], lambda op, data, shape: lazy.reshaped(data[0], shape)
    ),
    "Concat": lambda op, data, shape: lazy.concatenated(data, op.attrs["axis"]),
    "Cast": _cast,
    "ConstantOfShape": _constant_of_shape,
    "Div": _divide,
    "Expand": _expand,
    "Gather": _gather,
    "Range": _range,
    "Resize": resized,
    "Shape": _shape,
    "Slice": _slice,
    "Split": _split,
    "Transpose": _transpose,
}
