"""Resampling, as Gathers. The places are worked out in float32 as runtimes do."""

from __future__ import annotations

import functools
import itertools
import math

import numpy as np

from progopt.optimizers.ir import Op, Value
from progopt.optimizers.onnx.emit import build
from progopt.optimizers.onnx.lower.arithmetic import clip
from progopt.optimizers.onnx.lower.words import (
    assume,
    calc,
    cast,
    cut,
    dtype_of,
    lowers,
    rank_of,
    reshape,
    shape_of,
    size_of,
)
from progopt.optimizers.onnx.model.types import FLOAT32, INT64, is_float
from progopt.optimizers.rewriter import Declined, Rewriter

_PLAIN = {"antialias": 0, "axes": None, "keep_aspect_ratio_policy": "stretch"}


@lowers("Resize", exact=False)
def lower_resize(op: Op, rw: Rewriter) -> Value | None:
    """A nearest or linear Resize -> for each axis, a Gather or a weighted sum of two"""
    x, mode = op.inputs[0], op.attrs.get("mode", "nearest")
    if build.opset(rw) < 11 or any(op.attrs.get(name, plain) != plain for name, plain in _PLAIN.items()):
        return None
    if mode != "nearest" and not (mode == "linear" and is_float(x.dtype)):
        return None
    for axis in range(rank_of(x)):
        if (places := _places(op, axis, rw)) is None:
            continue
        last = calc(rw, "Sub", cast(rw, size_of(rw, op.inputs[0], axis), FLOAT32), 1)
        places = rw.op("Min", calc(rw, "Max", places, 0), last)
        if mode == "nearest":
            x = rw.op("Gather", x, cast(rw, _nearest(op, places, rw), INT64), axis=axis)
            continue
        below = rw.op("Floor", places)
        low, high = (rw.op("Gather", x, cast(rw, each, INT64), axis=axis) for each in (below, rw.op("Ceil", places)))
        share = build.unsqueeze(rw, cast(rw, rw.op("Sub", places, below), dtype_of(x)), range(1, rank_of(x) - axis))
        x = rw.op("Add", rw.op("Mul", low, calc(rw, "Sub", 1, share)), rw.op("Mul", high, share))
    return x


def _places(op: Op, axis: int, rw: Rewriter) -> Value | None:
    """Where each element of the result lies in the input. None if the axis stays as it is."""
    x, sizes = op.inputs[0], op.optional(3)
    old = cast(rw, size_of(rw, x, axis), FLOAT32)
    if sizes:
        if x.dims and op.output.dims and x.dims[axis] == op.output.dims[axis]:
            return None
        count = rw.op("Gather", sizes, rw.ints(axis))
        scale = rw.op("Div", cast(rw, count, FLOAT32), old)
    elif scales := op.inputs[2].constant:
        if scales.array()[axis] == 1:
            return None
        scale = rw.constant(scales.array()[axis])
        count = cast(rw, rw.op("Mul", old, scale), INT64)
    else:
        raise Declined("its scales are computed")
    steps = cast(rw, rw.op("Range", rw.ints(0), count, rw.ints(1)), FLOAT32)
    gaps = calc(rw, "Sub", cast(rw, count, FLOAT32), 1)
    centred = calc(rw, "Sub", rw.op("Div", calc(rw, "Add", steps, 0.5), scale), 0.5)
    match op.attrs.get("coordinate_transformation_mode", "half_pixel"):
        case "asymmetric":
            return rw.op("Div", steps, scale)
        case "half_pixel":
            return centred
        case "pytorch_half_pixel":
            return rw.op("Mul", centred, calc(rw, "Min", gaps, 1))
        case "align_corners":
            return rw.op("Div", rw.op("Mul", steps, calc(rw, "Sub", old, 1)), calc(rw, "Max", gaps, 1))
    raise Declined("it places its samples in another way")


def _nearest(op: Op, places: Value, rw: Rewriter) -> Value:
    match op.attrs.get("nearest_mode", "round_prefer_floor"):
        case "floor":
            return rw.op("Floor", places)
        case "ceil":
            return rw.op("Ceil", places)
        case "round_prefer_ceil":
            return rw.op("Floor", calc(rw, "Add", places, 0.5))
    return rw.op("Ceil", calc(rw, "Sub", places, 0.5))


@lowers("GridSample", exact=False)
def lower_grid_sample(op: Op, rw: Rewriter) -> None:
    """A linear GridSample of an image -> a weighted sum of four Gathers, with fixed sizes"""
    (x, grid), padding = op.inputs, op.attrs.get("padding_mode", "zeros")
    if rank_of(x) != 4 or not op.attrs.get("mode", "linear").endswith("linear") or padding == "reflection":
        return
    (batch, channels, height, width), points = shape_of(x), math.prod(shape_of(grid)[1:3])
    if x.dtype != FLOAT32 or grid.dtype != FLOAT32 or batch * height * width > 1 << 24:  # Its indices are floats.
        return
    pixels = reshape(rw, build.transpose(rw, x, [0, 2, 3, 1]), [batch * height * width, channels])
    pairs = reshape(rw, grid, [batch, points, 2])
    columns, rows = (
        _neighbours(op, cut(rw, pairs, 2, axis, axis + 1), size, rw) for axis, size in enumerate((width, height))
    )
    starts = np.arange(batch).reshape(-1, 1, 1) * height * width
    terms = []
    for (row, row_share), (column, column_share) in itertools.product(rows, columns):
        places = calc(rw, "Add", rw.op("Add", calc(rw, "Mul", row, width), column), starts)
        indices = cast(rw, rw.op("Floor", reshape(rw, places, [batch, points])), INT64)
        terms.append(rw.op("Mul", rw.op("Gather", pixels, indices), rw.op("Mul", row_share, column_share)))
    summed = functools.reduce(lambda a, b: rw.op("Add", a, b), terms)
    result = reshape(rw, build.transpose(rw, summed, [0, 2, 1]), shape_of(op.output))
    assume(rw, op, result, "what GridSample reads is finite")


def _neighbours(op: Op, coordinate: Value, size: int, rw: Rewriter) -> list[tuple[Value, Value]]:
    """The pixel on each side of a coordinate in [-1, 1], with its share, which is 0 outside the image."""
    scale = (size - 1) / 2 if op.attrs.get("align_corners") else size / 2
    place = calc(rw, "Add", calc(rw, "Mul", coordinate, scale), (size - 1) / 2)
    place = clip(rw, place, 0, size - 1) if op.attrs.get("padding_mode") == "border" else place
    below = clip(rw, rw.op("Floor", place), 0, max(size - 2, 0))
    pixels = [below, calc(rw, "Add", below, 1)][:size]
    return [(each, rw.op("Relu", calc(rw, "Sub", 1, rw.op("Abs", rw.op("Sub", place, each))))) for each in pixels]
