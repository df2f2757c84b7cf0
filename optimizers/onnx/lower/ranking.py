"""TopK without sorting: an element's rank is the number of those that come before it."""

from __future__ import annotations

import math

import numpy as np

from progopt.optimizers.ir import Array, ArrayTensor, Op, Value, lazy
from progopt.optimizers.onnx.emit import build
from progopt.optimizers.onnx.lower.arithmetic import clip
from progopt.optimizers.onnx.lower.words import (
    assume,
    calc,
    cast,
    dtype_of,
    lowers,
    rank_of,
    reshape,
    shape_of,
    swap_with_last,
)
from progopt.optimizers.onnx.model.operands import axis_of
from progopt.optimizers.onnx.model.types import FLOAT32, INT64
from progopt.optimizers.rewriter import Rewriter

_MOST_PAIRS = 1 << 27


@lowers("TopK")
def lower_top_k(op: Op, rw: Rewriter) -> None:
    """TopK(x) -> the elements and the places whose rank is below k, with fixed sizes"""
    x = op.inputs[0]
    axis, shape = axis_of(op, rank_of(x), -1), shape_of(x)
    if axis is None or dtype_of(x) != FLOAT32 or not 0 < math.prod(shape) * shape[axis] <= _MOST_PAIRS:
        return
    perm = swap_with_last(axis, len(shape))
    size, count, moved = shape[axis], shape_of(op.output)[axis], build.transpose(rw, x, perm)
    column = reshape(rw, moved, [math.prod(shape) // size, size, 1])
    ranks = _ranks(rw, column if op.attrs.get("largest", 1) else calc(rw, "Mul", column, -1))
    chosen = rw.op("Relu", calc(rw, "Sub", 1, rw.op("Abs", calc(rw, "Sub", ranks, np.arange(count)[None, :, None]))))
    found = rw.op("MatMul", chosen, column), calc(rw, "MatMul", chosen, np.arange(size)[:, None])
    values, indices = (build.transpose(rw, reshape(rw, each, [*shape_of(moved)[:-1], count]), perm) for each in found)
    assume(rw, op, [values, cast(rw, indices, INT64)], "the values that TopK reads are finite")


def _ranks(rw: Rewriter, column: Value) -> Value:
    """As a row: each place, plus the later elements that are larger, less the earlier ones that are smaller."""
    rows, size, _ = shape_of(column)
    places = np.arange(size)
    signs = rw.constant(
        lazy.elementwise(_sign_of_later, FLOAT32, ArrayTensor(places[None, None]), ArrayTensor(places[None, :, None]))
    )
    gaps = rw.op("Mul", rw.op("Sub", reshape(rw, column, [rows, 1, size]), column), signs)
    moves = calc(rw, "MatMul", rw.op("Mul", clip(rw, rw.op("Ceil", gaps), 0, 1), signs), np.ones((size, 1)))
    return calc(rw, "Add", reshape(rw, moves, [rows, 1, size]), places[None, None])


def _sign_of_later(place: Array, other: Array) -> Array:
    return np.where(place >= other, 1, -1)
