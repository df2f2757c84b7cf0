"""An op's parameters, whether its opset gives them as attributes or as inputs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from progopt.optimizers.ir import Array, Op, Tensor, Value
from progopt.optimizers.ir.dims import Dim, Dims, static, unknown_number
from progopt.optimizers.rewriter import Declined

MOST_CONTENT = 64  # Elements of a tensor that is followed symbolically.
INT64_MAX = (1 << 63) - 1


def content(value: Value) -> Array | None:
    """The elements of a small integer or bool tensor, as an object array of dims."""
    if value.content is None and value.dtype is not None and value.dtype.char in "lqi?":
        shape = static(value.dims)
        if shape is None or math.prod(shape) > MOST_CONTENT or max(shape, default=0) > MOST_CONTENT:
            return None
        if (tensor := value.constant) is not None:
            value.content = tensor.array().astype(np.int64).astype(object)
        else:
            value.content = as_content([unknown_number() for _ in range(math.prod(shape))]).reshape(shape)
    return value.content


def as_content(dims: Sequence[Dim]) -> Array:
    array = np.empty(len(dims), object)
    array[:] = dims
    return array


def elements(value: Value | None) -> list[Dim] | None:
    known = None if value is None else content(value)
    return None if known is None else known.ravel().tolist()


def ints(value: Value | None) -> tuple[int, ...] | None:
    """The elements of an integer tensor, if all are known numbers."""
    return static(elements(value))


def scalar(value: Value | None) -> Any:
    """The one element of a constant, or None."""
    return data.item() if value is not None and (data := value.constant) is not None else None


def rank(value: Value) -> int | None:
    return None if value.dims is None else len(value.dims)


def have_ranks(*values: Value) -> bool:
    return all(value.dims is not None for value in values)


def known_dims(value: Value) -> Dims:
    """For a value whose rank follows from an earlier guard. An edit since the analysis may have hidden it again."""
    if value.dims is None:
        raise Declined("a rank is unknown")
    return value.dims


def known_data(value: Value) -> Tensor:
    """For a value that an earlier guard has proved constant."""
    assert value.constant is not None
    return value.constant


def made_by(value: Value, *kinds: str) -> Op | None:
    """The op of one of these kinds whose first result is `value`."""
    op = value.producer
    return op if op is not None and op.kind in kinds and op.outputs[0] is value else None


def only_read_here(value: Value, *kinds: str) -> Op | None:
    """As `made_by`, for a value with one reader: its op dies with that reader."""
    return made_by(value, *kinds) if len(value.uses) == 1 else None


def other_input(op: Op, value: Value) -> Value:
    return op.inputs[1] if op.inputs[0] is value else op.inputs[0]


def int_list(op: Op, name: str, index: int) -> tuple[int, ...] | None:
    """A list that is the attribute `name` or input `index`: empty if absent, None if unknown."""
    if name in op.attrs:
        return tuple(op.attrs[name])
    return () if (value := op.optional(index)) is None else ints(value)


def axes_of(op: Op) -> tuple[int, ...] | None:
    return int_list(op, "axes", 1)


def positive_axes(axes: Sequence[int] | None, count: int | None) -> tuple[int, ...] | None:
    """Axes counted from the front. None if they are unknown, repeated or out of range."""
    if axes is None:
        return None
    if count is None:
        found = tuple(axes) if min(axes, default=0) >= 0 else None
    else:
        found = tuple([axis % count for axis in axes if -count <= axis < count])
    return found if found is not None and len(set(found)) == len(axes) else None


def axis_of(op: Op, count: int | None, default: int = 0) -> int | None:
    found = positive_axes([op.attrs.get("axis", default)], count)
    return found[0] if found else None


def perm_of(op: Op) -> tuple[int, ...] | None:
    if "perm" in op.attrs:
        return tuple(op.attrs["perm"])
    count = rank(op.inputs[0])
    return None if count is None else tuple(reversed(range(count)))


def reduced_axes(op: Op) -> tuple[int, ...] | None:
    """The axes that a Reduce op reduces, in order."""
    axes, count = axes_of(op), rank(op.inputs[0])
    if axes == () and not op.attrs.get("noop_with_empty_axes"):
        return None if count is None else tuple(range(count))
    found = positive_axes(axes, count)
    return None if found is None else tuple(sorted(found))


class Window(NamedTuple):
    """What a Slice takes of one axis."""

    start: Dim
    end: Dim
    step: int


def windows_of(op: Op) -> dict[int, Window] | None:
    """A Slice's windows by axis."""
    starts: Sequence[Dim] | None = op.attrs["starts"] if "starts" in op.attrs else elements(op.inputs[1])
    ends: Sequence[Dim] | None = op.attrs["ends"] if "starts" in op.attrs else elements(op.inputs[2])
    axes, steps = int_list(op, "axes", 3), int_list(op, "steps", 4)
    if starts is None or ends is None or axes is None or steps is None or 0 in steps:
        return None
    axes, steps = positive_axes(axes or range(len(starts)), rank(op.inputs[0])), steps or (1,) * len(starts)
    if axes is None or not len(starts) == len(ends) == len(axes) == len(steps):
        return None
    return dict(zip(axes, map(Window, starts, ends, steps), strict=True))


def static_slice(window: Window, size: int) -> range | None:
    """The indices that a window of known numbers takes, clamped as ONNX does."""
    start, end, step = window
    if not (isinstance(start, int) and isinstance(end, int)):
        return None
    if step < 0 and end >= (1 << 31) - 1:  # onnxruntime reads this as "to the front"; the standard does not.
        return None
    start, end = (index + size if index < 0 else index for index in (start, end))
    if step > 0:
        return range(min(max(start, 0), size), min(max(end, 0), size), step)
    return range(min(max(start, 0), size - 1), min(max(end, -1), size - 1), step)


def pads_of(op: Op) -> list[tuple[Dim, Dim]] | None:
    """What a Pad adds before and after each axis."""
    amounts: Sequence[Dim] | None = op.attrs["pads"] if "pads" in op.attrs else elements(op.inputs[1])
    axes, count = int_list(op, "axes", 3), rank(op.inputs[0])
    if amounts is None or axes is None or (axes and count is None):
        return None
    count = len(amounts) // 2 if count is None else count
    axes = positive_axes(axes or range(count), count)
    if axes is None or len(amounts) != 2 * len(axes):
        return None
    by_axis = {axis: (amounts[index], amounts[index + len(axes)]) for index, axis in enumerate(axes)}
    return [by_axis.get(axis, (0, 0)) for axis in range(count)]


def pads_with_zeros(op: Op) -> bool:
    fill = op.optional(2)
    is_zero = op.attrs.get("value", 0) == 0 if fill is None else scalar(fill) == 0
    return bool(op.attrs.get("mode", "constant") == "constant" and is_zero)


def clip_bounds(op: Op) -> tuple[float, float] | None:
    """The limits of a Clip or Relu, infinite where there is none."""
    if op.kind == "Relu":
        return 0, math.inf
    low = op.attrs.get("min", -math.inf) if op.optional(1) is None else scalar(op.inputs[1])
    high = op.attrs.get("max", math.inf) if op.optional(2) is None else scalar(op.inputs[2])
    return None if low is None or high is None or math.isnan(low) or math.isnan(high) else (low, high)
