"""Moves of elements at fixed sizes, as plain Slices, Concats and Reshapes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from progopt.optimizers.ir import Op, Value
from progopt.optimizers.onnx.emit import views
from progopt.optimizers.onnx.lower.floats import Floats
from progopt.optimizers.onnx.lower.in_floats import picked
from progopt.optimizers.onnx.lower.words import concat, cut, lowers, rank_of, reshape, shape_of
from progopt.optimizers.onnx.model.operands import axis_of, static_slice, windows_of
from progopt.optimizers.onnx.model.types import is_float
from progopt.optimizers.rewriter import Rewriter
from progopt.optimizers.targets.spellings import Spelling

_MOST_SLICES = 64  # Past this many layers, one MatMul is cheaper.


@lowers("Unsqueeze", form=Spelling.SEVERAL_NEW_AXES)
def reshape_instead_of_unsqueeze(op: Op, rw: Rewriter) -> Value | None:
    """Unsqueeze(x, several axes) -> Reshape"""
    is_several = rank_of(op.output) > rank_of(op.inputs[0]) + 1
    return views.reshape(rw, op.inputs[0], op.output.dims) if is_several else None


@lowers("Gather", form=Spelling.INDEX_LIST)
def lower_index_list(op: Op, rw: Rewriter) -> None:
    """Gather(x, constant indices) -> Concat of Slices, or for many a MatMul with one-hot rows"""
    x, indices = op.inputs
    if indices.constant is None or not indices.constant.size or (axis := axis_of(op, rank_of(x))) is None:
        return
    floats, places = Floats(rw), indices.constant.array().ravel()
    if -(size := shape_of(x)[axis]) <= places.min() and places.max() < size:
        floats.replace(op, reshape(rw, _taken(floats, x, axis, (places % size).tolist()), shape_of(op.output)))


def _taken(floats: Floats, x: Value, axis: int, places: Sequence[int]) -> Value:
    rw, shape = floats.rw, shape_of(x)
    runs = np.split(np.array(places), np.flatnonzero(np.diff(places) != 1) + 1)
    if len(runs) <= _MOST_SLICES or not is_float(x.dtype):
        return concat(rw, [cut(rw, x, axis, int(run[0]), int(run[-1]) + 1) for run in runs], axis)
    rows = floats.one_hot(rw.constant(np.array(places, np.float32)), shape[axis])
    return reshape(rw, picked(floats, x, rows, axis), [*shape[:axis], len(places), *shape[axis + 1 :]])


@lowers("Slice", form=Spelling.STRIDED_SLICE)
def lower_strided_slice(op: Op, rw: Rewriter) -> None:
    """x[a::n] -> Reshape(x, [-1, n])[:, a]"""
    x, windows, floats = op.inputs[0], windows_of(op), Floats(rw)
    if not windows or all(window.step == 1 for window in windows.values()):
        return
    for axis, window in windows.items():
        shape = shape_of(x)
        if not (places := static_slice(window, shape[axis])):
            return
        span = len(places) * places.step
        if places.step == 1 or len(places) == 1:
            x = cut(rw, x, axis, places[0], places[-1] + 1)
        elif places.step < 0:
            x = _taken(floats, x, axis, places)
        else:
            if span > shape[axis]:  # What fills the last group is not taken.
                x = concat(rw, [x, cut(rw, x, axis, 0, span - shape[axis] + places[0])], axis)
            first = min(places[0], shape_of(x)[axis] - span)
            groups = [math.prod(shape[:axis]) * len(places), places.step, math.prod(shape[axis + 1 :])]
            grouped = reshape(rw, cut(rw, x, axis, first, first + span), groups)
            taken = cut(rw, grouped, 1, places[0] - first, places[0] - first + 1)
            x = reshape(rw, taken, [*shape[:axis], len(places), *shape[axis + 1 :]])
    floats.replace(op, x)
