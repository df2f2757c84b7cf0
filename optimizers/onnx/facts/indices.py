"""Integer tensors whose elements are a linear function of their position, as Ranges and sums of Ranges are."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from progopt.optimizers.ir import Op, Value
from progopt.optimizers.ir.dims import Dim, Dims, at_least
from progopt.optimizers.onnx.facts.shapes.elementwise import is_bounded
from progopt.optimizers.onnx.facts.shapes.layout import clamped
from progopt.optimizers.onnx.model.op_sets import VIEWS
from progopt.optimizers.onnx.model.operands import elements, perm_of, windows_of
from progopt.optimizers.onnx.model.types import INT32, INT64

_LOOK_BACK = 7
_MOST_TABLE_ELEMENTS = 1 << 16


class Linear(NamedTuple):
    """The element at a position is `offset + sum(position * strides)`. An axis of size 1 has stride 0."""

    offset: Dim
    strides: Dims

    def minus(self, other: Linear) -> Linear:
        return Linear(
            self.offset - other.offset, tuple(a - b for a, b in zip(self.strides, other.strides, strict=True))
        )

    def times(self, factor: Dim) -> Linear:
        return Linear(self.offset * factor, tuple(stride * factor for stride in self.strides))

    def is_at_least(self, bound: int, dims: Dims) -> bool:
        lowest = self.offset
        for stride, size in zip(self.strides, dims, strict=True):
            if not at_least(stride, 0):
                if not at_least(0, stride):
                    return False
                lowest += stride * (size - 1)
        return at_least(lowest, bound)


def linear(value: Value, reach: int = _LOOK_BACK) -> Linear | None:
    if value.dims is None or value.dtype is None or value.dtype not in (INT32, INT64):
        return None
    found = None
    if set(value.dims) <= {1}:
        known = elements(value)
        found = Linear(known[0], (0,) * len(value.dims)) if known else None
    elif value.constant is not None:
        found = _of_table(value)
    elif reach and value.producer and value.producer.kind:
        found = _of_result(value.producer, value.dims, reach - 1)
    if found is None or not all(map(is_bounded, (found.offset, *found.strides))):
        return None
    return Linear(found.offset, tuple(0 if size == 1 else s for s, size in zip(found.strides, value.dims, strict=True)))


def broadcast_linear(value: Value, dims: Dims, reach: int = _LOOK_BACK) -> Linear | None:
    """The function of an operand, by the positions of the result that it is broadcast to."""
    found = linear(value, reach)
    if found is None or value.dims is None:
        return None
    # A size that is not the result's may be 1 at run time, and then the operand stands still.
    if any(
        s != 0 and own != size for s, own, size in zip(found.strides[::-1], value.dims[::-1], dims[::-1], strict=False)
    ):
        return None
    return Linear(found.offset, (0,) * (len(dims) - len(value.dims)) + found.strides)


def _of_table(value: Value) -> Linear | None:
    tensor = value.constant
    if tensor is None or not 0 < tensor.size <= _MOST_TABLE_ELEMENTS:
        return None
    table = tensor.array().astype(np.int64)
    if not -(1 << 31) < table.min() <= table.max() < 1 << 31:
        return None
    steps = [np.diff(table, axis=axis) for axis in range(table.ndim)]
    strides = tuple(int(step.flat[0]) if step.size else 0 for step in steps)
    is_linear = all((step == stride).all() for step, stride in zip(steps, strides, strict=True))
    return Linear(int(table.flat[0]), strides) if is_linear else None


def _of_result(op: Op, dims: Dims, reach: int) -> Linear | None:
    if op.kind == "Range":
        start, step = elements(op.inputs[0]), elements(op.inputs[2])
        return Linear(start[0], (step[0],)) if start and step else None
    if op.kind in ("Add", "Sub", "Mul"):
        a, b = (broadcast_linear(value, dims, reach) for value in op.inputs)
        if a is None or b is None:
            return None
        if op.kind != "Mul":
            return a.minus(b if op.kind == "Sub" else b.times(-1))
        return a.times(b.offset) if not any(b.strides) else b.times(a.offset) if not any(a.strides) else None
    if op.kind == "Expand" or (op.kind == "Cast" and op.output.dtype == INT64):
        return broadcast_linear(op.inputs[0], dims, reach)
    if op.kind not in (*VIEWS, "Transpose", "Slice"):
        return None
    source, inner = op.inputs[0].dims, linear(op.inputs[0], reach)
    if source is None or inner is None:
        return None
    if op.kind == "Transpose":
        return Linear(inner.offset, tuple(inner.strides[axis] for axis in perm_of(op) or ()))
    if op.kind == "Slice":
        return _of_slice(op, inner, source)
    long_axes = [(size, stride) for size, stride in zip(source, inner.strides, strict=True) if size != 1]
    if [size for size, _ in long_axes] != [size for size in dims if size != 1]:
        return None
    strides = (stride for _, stride in long_axes)
    return Linear(inner.offset, tuple(0 if size == 1 else next(strides) for size in dims))


def _of_slice(op: Op, inner: Linear, source: Dims) -> Linear | None:
    windows = windows_of(op)
    if windows is None:
        return None
    offset, strides = inner.offset, list(inner.strides)
    for axis, window in windows.items():
        if window.step < 0 or (start := clamped(window.start, source[axis])) is None:
            return None
        offset += start * strides[axis]
        strides[axis] *= window.step
    return Linear(offset, tuple(strides))
