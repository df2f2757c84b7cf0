"""Ops that move elements about, or that make tensors from sizes."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from progopt.optimizers import limits
from progopt.optimizers.ir import Array, Op, Value
from progopt.optimizers.ir import dims as algebra
from progopt.optimizers.ir.dims import MAX_SIZE, Dim, Dims, at_least, product, static, unknown_size
from progopt.optimizers.onnx.facts.shapes.elementwise import is_bounded
from progopt.optimizers.onnx.facts.shapes.inference import (
    Fact,
    Impossible,
    agreed,
    broadcast,
    checked_axes,
    checked_axis,
    infers,
    show,
    unknown_dims,
)
from progopt.optimizers.onnx.facts.shapes.reshape import reshaped_dims
from progopt.optimizers.onnx.model import operands
from progopt.optimizers.onnx.model.operands import (
    MOST_CONTENT,
    Window,
    as_content,
    content,
    elements,
    made_by,
    rank,
    scalar,
)
from progopt.optimizers.onnx.model.records import constant_data
from progopt.optimizers.onnx.model.types import FLOAT32, INT64, is_float, same_dtype

if TYPE_CHECKING:
    from progopt.optimizers.onnx.facts.shapes.analysis import Analysis


def _moved(x: Value, dims: Dims | None, move: Callable[[Array, tuple[int, ...]], Array] = np.reshape) -> Fact:
    """The result holds elements of `x`, placed by `move`."""
    if dims is not None and (known := content(x)) is not None:
        shape = static(dims)
        if shape is not None and max(shape, default=0) <= MOST_CONTENT and at_least(MOST_CONTENT, product(shape)):
            return Fact(x.dtype, dims, np.asarray(move(known, shape), object))
    return Fact(x.dtype, dims)


def _sizes(value: Value) -> Dims | None:
    """A tensor of sizes, which the op that reads it requires not to be negative."""
    sizes = elements(value)
    if sizes is None or len(sizes) > limits.RANK:
        return None
    if any(isinstance(size, int) and size < 0 for size in sizes):
        raise Impossible(f"{show(sizes)} is not a valid shape")
    return tuple(size if is_bounded(size) else algebra.derived("as_size", size) for size in sizes)


_HALF_EXACT_IN_FLOAT32 = 1 << 23


@infers("Shape")
def shape(op: Op, analysis: Analysis) -> Fact:
    dims = op.inputs[0].dims
    if dims is None:
        return Fact(INT64, unknown_dims(1))
    analysis.measured[dims] = None
    taken = dims[op.attrs.get("start", 0) : op.attrs.get("end")]
    return Fact(INT64, (len(taken),), as_content(taken))


@infers("Size")
def size(op: Op, analysis: Analysis) -> Fact:
    dims = op.inputs[0].dims
    if dims is None:
        return Fact(INT64, ())
    analysis.measured[dims] = None
    return Fact(INT64, (), as_content([product(dims)]).reshape(()))


@infers("Reshape")
def reshape(op: Op, analysis: Analysis) -> Fact:
    x, target = op.inputs[0], elements(op.inputs[1])
    if target is None or len(target) > limits.RANK:
        return Fact(x.dtype)
    allow_zero = bool(op.attrs.get("allowzero"))
    dims = reshaped_dims(x.dims, target, allow_zero)
    if -1 in target and not allow_zero:  # Beside an empty dim, -1 is refused.
        for given, dim in zip(target, dims, strict=True):
            if given != -1:
                analysis.assume(dim, 1)
    return _moved(x, dims)


@infers("Flatten")
def flatten(op: Op, analysis: Analysis) -> Fact:
    x, axis = op.inputs[0], op.attrs.get("axis", 1)
    if x.dims is None:
        return Fact(x.dtype, unknown_dims(2))
    if abs(axis) > len(x.dims):
        raise Impossible(f"the axis {axis} does not fit a tensor of rank {len(x.dims)}")
    return _moved(x, (product(x.dims[:axis]), product(x.dims[axis:])))


@infers("Squeeze")
def squeeze(op: Op, analysis: Analysis) -> Fact:
    x, axes = op.inputs[0], operands.axes_of(op)
    if x.dims is None or axes is None:
        return Fact(x.dtype)
    if not axes:
        is_explicit = "axes" in op.attrs or op.optional(1)  # Runtimes disagree on an empty list.
        is_decided = not is_explicit and all(dim == 1 or algebra.differ(dim, 1) for dim in x.dims)
        return _moved(x, tuple(dim for dim in x.dims if dim != 1) if is_decided else None)
    axes = checked_axes(axes, len(x.dims))
    if any(algebra.differ(x.dims[axis], 1) for axis in axes):
        raise Impossible(f"the axes {list(axes)} of {show(x.dims)} do not have size 1")
    return _moved(x, tuple(dim for axis, dim in enumerate(x.dims) if axis not in axes))


@infers("Unsqueeze")
def unsqueeze(op: Op, analysis: Analysis) -> Fact:
    x, axes = op.inputs[0], operands.axes_of(op)
    if x.dims is None or axes is None:
        return Fact(x.dtype)
    dims = list(x.dims)
    for axis in sorted(checked_axes(axes, len(dims) + len(axes))):
        dims.insert(axis, 1)
    return _moved(x, tuple(dims))


@infers("Transpose")
def transpose(op: Op, analysis: Analysis) -> Fact:
    x, perm = op.inputs[0], operands.perm_of(op)
    if perm is None:
        return Fact(x.dtype)
    dims = unknown_dims(len(perm)) if x.dims is None else x.dims
    if dims is None or sorted(perm) != list(range(len(dims))):
        raise Impossible(f"{list(perm)} is not an order of the axes of {show(dims or ())}")
    return _moved(x, tuple(dims[axis] for axis in perm), lambda known, _: known.transpose(perm))


@infers("Expand")
def expand(op: Op, analysis: Analysis) -> Fact:
    return _moved(op.inputs[0], broadcast(op.inputs[0].dims, _sizes(op.inputs[1])), np.broadcast_to)


@infers("Tile")
def tile(op: Op, analysis: Analysis) -> Fact:
    x, repeats = op.inputs[0], _sizes(op.inputs[1])
    if x.dims is None or repeats is None:
        return Fact(x.dtype, unknown_dims(rank(x)))
    agreed(len(x.dims), len(repeats), "its rank and its number of repeats")
    return Fact(x.dtype, tuple(dim * count for dim, count in zip(x.dims, repeats, strict=True)))


@infers("Constant")
def constant(op: Op, analysis: Analysis) -> Fact:
    """One in a function, whose data comes from the call."""
    tensor = constant_data(op.attrs)
    if tensor is None or (holder := analysis.holder_of(tensor)).constant is None:
        return Fact()
    return _moved(holder, tensor.shape)


@infers("ConstantOfShape")
def constant_of_shape(op: Op, analysis: Analysis) -> Fact:
    fill, dims = op.attrs.get("value"), _sizes(op.inputs[0])
    if fill is None:
        return Fact(FLOAT32, dims)
    if (holder := analysis.holder_of(fill)).constant is None or fill.size != 1:
        return Fact(holder.dtype, dims)
    return _moved(holder, dims, lambda known, shape: np.broadcast_to(known.reshape(()), shape))


@infers("Range")
def range_(op: Op, analysis: Analysis) -> Fact:
    dtype = op.inputs[0].dtype
    start, limit, step = (_whole_number(value, analysis) for value in op.inputs)
    if start is None or limit is None or not isinstance(step, int) or not step:
        return Fact(dtype, unknown_dims(1))
    if not (is_bounded(start) and is_bounded(limit)):
        return Fact(dtype, (algebra.derived("range", start, limit, step),))
    length = _steps(limit - start if step > 0 else start - limit, abs(step))
    if isinstance(length, int) and length <= MOST_CONTENT and not is_float(dtype):
        return Fact(dtype, (length,), as_content([start + index * step for index in range(length)]))
    return Fact(dtype, (length,))


def _whole_number(value: Value, analysis: Analysis) -> Dim | None:
    """An integer, or a float32 that holds a whole number so small that sums of two are exact, as in an anchor grid."""
    if not same_dtype(value.dtype, FLOAT32):
        return known[0] if (known := elements(value)) else None
    if (number := scalar(value)) is not None:
        return int(number) if number.is_integer() and abs(number) <= _HALF_EXACT_IN_FLOAT32 else None
    sizes = elements(cast.inputs[0]) if (cast := made_by(value, "Cast")) else None
    is_small = sizes and is_bounded(sizes[0]) and algebra.largest(sizes[0], analysis.measured) <= _HALF_EXACT_IN_FLOAT32
    return sizes[0] if sizes and is_small else None


def _steps(distance: Dim, step: int) -> Dim:
    return algebra.floor_divide(algebra.maximum(distance, 0) + (step - 1), step)


@infers("Split")
def split(op: Op, analysis: Analysis) -> list[Fact]:
    x, count = op.inputs[0], len(op.outputs)
    if x.dims is None:
        return [Fact(x.dtype)] * count
    axis = checked_axis(op, len(x.dims))
    whole = x.dims[axis]
    sizes: Dims | None
    if "split" in op.attrs or op.optional(1):
        sizes = op.attrs["split"] if "split" in op.attrs else _sizes(op.inputs[1])
    else:
        part = _steps(whole, count) if "num_outputs" in op.attrs else algebra.floor_divide(whole, count)
        sizes = (part,) * (count - 1) + (whole - part * (count - 1) if "num_outputs" in op.attrs else part,)
    if sizes is None:
        sizes = tuple(unknown_size() for _ in op.outputs)
    if len(sizes) != count or algebra.differ(sum(sizes), whole) or not all(algebra.bounds(n)[1] >= 0 for n in sizes):
        raise Impossible(f"a size of {whole} cannot be split into {count} parts of {show(sizes)}")
    facts = [Fact(x.dtype, (*x.dims[:axis], size, *x.dims[axis + 1 :])) for size in sizes]
    if (known := content(x)) is not None and (numbers := static(sizes)) is not None:
        parts = np.split(known, np.cumsum(numbers[:-1], dtype=int), axis)
        return [fact._replace(content=part) for fact, part in zip(facts, parts, strict=True)]
    return facts


def clamped(index: Dim, size: Dim) -> Dim | None:
    """Where an end of a forward window lies."""
    if isinstance(index, int) and not isinstance(size, int) and abs(index) >= MAX_SIZE:
        return size if index > 0 else 0
    if index == size:
        return size
    if not is_bounded(index):
        return None
    if at_least(index, 0):
        return 0 if index == 0 else algebra.minimum(index, size)
    return algebra.maximum(index + size, 0) if at_least(-1, index) else None


def window_length(window: Window, size: Dim) -> Dim:
    if isinstance(size, int) and (taken := operands.static_slice(window, size)) is not None:
        return len(taken)
    if window.step > 0:
        start, end = clamped(window.start, size), clamped(window.end, size)
        if start is not None and end is not None:
            return end if start == 0 and window.step == 1 else _steps(end - start, window.step)
    elif window.start == -1 and at_least(-MAX_SIZE, window.end):
        return _steps(size, -window.step)
    return algebra.derived("slice", size, *window)


@infers("Slice")
def slice_(op: Op, analysis: Analysis) -> Fact:
    x, windows = op.inputs[0], operands.windows_of(op)
    if x.dims is None or windows is None:
        return Fact(x.dtype, unknown_dims(rank(x)))
    dims = tuple(window_length(windows[axis], dim) if axis in windows else dim for axis, dim in enumerate(x.dims))
    if (known := content(x)) is not None:
        for axis, window in windows.items():
            if (taken := operands.static_slice(window, known.shape[axis])) is None:
                return Fact(x.dtype, dims)
            known = known.take(np.array(taken, int), axis)
    return Fact(x.dtype, dims, known)


@infers("Gather")
def gather(op: Op, analysis: Analysis) -> Fact:
    x, indices = op.inputs
    if x.dims is None or indices.dims is None:
        return Fact(x.dtype)
    axis = checked_axis(op, len(x.dims))
    size, dims = x.dims[axis], (*x.dims[:axis], *indices.dims, *x.dims[axis + 1 :])
    if not isinstance(size, int) or (positions := operands.ints(indices)) is None:
        return Fact(x.dtype, dims)
    if not all(-size <= position < size for position in positions):
        raise Impossible(f"the indices {list(positions)} do not fit a size of {size}")
    return _moved(x, dims, lambda known, shape: known.take(np.array(positions, int), axis).reshape(shape))


@infers("GatherElements")
def gather_elements(op: Op, analysis: Analysis) -> Fact:
    return Fact(op.inputs[0].dtype, op.inputs[1].dims)


@infers("GatherND")
def gather_nd(op: Op, analysis: Analysis) -> Fact:
    x, indices = op.inputs
    if x.dims is None or not indices.dims or not isinstance(depth := indices.dims[-1], int):
        return Fact(x.dtype)
    return Fact(x.dtype, indices.dims[:-1] + x.dims[op.attrs.get("batch_dims", 0) + depth :])


@infers("Pad")
def pad(op: Op, analysis: Analysis) -> Fact:
    x, pads = op.inputs[0], operands.pads_of(op)
    if x.dims is None or pads is None:
        return Fact(x.dtype, unknown_dims(rank(x)))
    dims = [dim + before + after for dim, (before, after) in zip(x.dims, pads, strict=True)]
    if any(isinstance(dim, int) and dim < 0 for dim in dims):
        raise Impossible(f"it crops {show(x.dims)} to {show(dims)}")
    return Fact(x.dtype, tuple(dim if is_bounded(dim) else algebra.derived("as_size", dim) for dim in dims))


@infers("NonZero")
def non_zero(op: Op, analysis: Analysis) -> Fact:
    return Fact(INT64, (rank(op.inputs[0]) or unknown_size(), unknown_size()))
