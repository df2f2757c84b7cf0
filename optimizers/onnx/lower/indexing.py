"""Ops that select or move elements, as those that older opsets and small devices have."""

from __future__ import annotations

import itertools
import math

import numpy as np

from progopt.optimizers.ir import Op, Value
from progopt.optimizers.ir.dims import static
from progopt.optimizers.onnx.emit import build, views
from progopt.optimizers.onnx.lower.words import (
    assume,
    calc,
    cast,
    concat,
    cut,
    dtype_of,
    lowers,
    positions,
    rank_of,
    reshape,
    shape_of,
    size_of,
    swap_with_last,
)
from progopt.optimizers.onnx.model.operands import axis_of, ints, pads_of, scalar
from progopt.optimizers.onnx.model.types import BOOL, FLOAT32, INT64, is_float
from progopt.optimizers.rewriter import Rewriter
from progopt.optimizers.targets.spellings import Spelling

_MOST_PLACES = 1 << 22


def from_the_front(rw: Rewriter, indices: Value, size: Value) -> Value:
    """Indices with `size` added to the negative ones."""
    indices = cast(rw, indices, INT64)
    return rw.op("Add", indices, rw.op("Mul", cast(rw, calc(rw, "Less", indices, 0), INT64), size))


@lowers("Flatten", "Squeeze", "Unsqueeze")
def lower_view(op: Op, rw: Rewriter) -> Value | None:
    """Flatten, Squeeze, Unsqueeze -> Reshape"""
    return views.reshape(rw, op.inputs[0], op.output.dims)


@lowers("Split")
def lower_split(op: Op, rw: Rewriter) -> list[Value] | None:
    """Split -> Slices"""
    axis = axis_of(op, rank_of(op.inputs[0]))
    sizes = None if axis is None else static(value.dims[axis] if value.dims else -1 for value in op.outputs)
    if axis is None or sizes is None or -1 in sizes:
        return None
    ends = list(itertools.accumulate(sizes))
    return [cut(rw, op.inputs[0], axis, end - size, end) for size, end in zip(sizes, ends, strict=True)]


@lowers("Expand")
def lower_expand(op: Op, rw: Rewriter) -> Value | None:
    """Expand(x, shape) -> x * ones, with fixed sizes"""
    x, shape = op.inputs[0], shape_of(op.output)
    own = (1,) * (len(shape) - rank_of(x)) + shape_of(x)
    ones = np.ones([size if size != given else 1 for size, given in zip(shape, own, strict=True)])
    return calc(rw, "And" if dtype_of(x) == BOOL else "Mul", x, ones)


@lowers("Tile")
def lower_tile(op: Op, rw: Rewriter) -> Value | None:
    """Tile(x, repeats) -> Expand, or Concats"""
    x, repeats = op.inputs[0], ints(op.inputs[1])
    if repeats is None or min(repeats, default=1) < 1:
        return None
    if rw.can_make("Expand", x.dtype) and x.dims and all(1 in pair for pair in zip(x.dims, repeats, strict=True)):
        return rw.op("Expand", x, rw.ints(static(op.output.dims) or repeats))
    for axis, count in enumerate(repeats):
        x = concat(rw, [x] * count, axis)
    return x


@lowers("Pad")
def lower_pad(op: Op, rw: Rewriter) -> Value | None:
    """Pad -> Concat with constants, or Gather of the places that it reflects or repeats, with fixed sizes"""
    x, pairs, mode = op.inputs[0], pads_of(op), op.attrs.get("mode", "constant")
    fill = scalar(op.inputs[2]) if op.optional(2) else op.attrs.get("value", 0)
    amounts = [static(pair) or (-1,) for pair in pairs or ()]
    if not pairs or fill is None or min(map(min, amounts)) < 0 or 0 in shape_of(x):
        return None
    for axis, (before, after) in enumerate(amounts):
        shape = shape_of(x)
        if mode == "constant":
            sides = [
                rw.constant(np.full((*shape[:axis], size, *shape[axis + 1 :]), fill), dtype_of(x))
                for size in (before, after)
            ]
            x = concat(rw, [part for part in (sides[0], x, sides[1]) if 0 not in shape_of(part)], axis)
        elif before or after:
            x = rw.op("Gather", x, rw.constant(np.pad(np.arange(shape[axis]), (before, after), mode), INT64), axis=axis)
    return x


@lowers("Pad", form=Spelling.MIRRORED_SEQUENCE)
def lower_mirrored_sequence(op: Op, rw: Rewriter) -> Value | None:
    """A Pad that reflects or repeats -> Gather, unless it pads an image"""
    return lower_pad(op, rw) if op.attrs.get("mode", "constant") != "constant" and rank_of(op.output) != 4 else None


@lowers("Trilu")
def lower_trilu(op: Op, rw: Rewriter) -> Value:
    """Trilu(x, k) -> Where(column - row >= k, x, 0)"""
    x = op.inputs[0]
    is_upper, sizes, diagonal = (
        bool(op.attrs.get("upper", 1)),
        static(x.dims and x.dims[-2:]),
        op.optional(1) or rw.ints(0),
    )
    if sizes and (number := scalar(diagonal)) is not None:
        below = np.tri(sizes[0], sizes[1], number - is_upper) > 0
        is_outside = rw.constant(below if is_upper else ~below)
    else:
        offsets = rw.op("Sub", positions(rw, x, -1), build.unsqueeze(rw, positions(rw, x, -2), [1]))
        is_outside = rw.op("Less" if is_upper else "Greater", offsets, diagonal)
    if dtype_of(x) == BOOL:
        return rw.op("And", x, rw.op("Not", is_outside))
    if Spelling.INTEGER_ARITHMETIC in rw.target.lacks:  # Its Where is lowered in turn.
        return rw.add(Op("Where", [is_outside, rw.constant(0, x.dtype), x]), 1)[0]
    return calc(rw, "Where", is_outside, 0, x)


@lowers("CumSum", exact=False)
def lower_cumsum(op: Op, rw: Rewriter) -> None:
    """CumSum(x) -> MatMul(x, a triangle of ones), with fixed sizes"""
    x = op.inputs[0]
    if summed := running_sum(rw, op, x):
        assume(rw, op, summed, *(["what CumSum adds up is finite"] if is_float(x.dtype) else []))


def running_sum(rw: Rewriter, op: Op, x: Value) -> Value | None:
    """What a CumSum makes of `x`, which must be finite."""
    if (axis := scalar(op.inputs[1])) is None:
        return None
    perm = swap_with_last(axis, rank_of(x))
    counts = np.tri(shape_of(x)[axis], k=-op.attrs.get("exclusive", 0))
    summed = calc(rw, "MatMul", build.transpose(rw, x, perm), counts if op.attrs.get("reverse") else counts.T)
    return build.transpose(rw, summed, perm)


@lowers("Range")
def lower_range(op: Op, rw: Rewriter) -> Value | None:
    """Range(a, b, step) -> NonZero(ones) * step + a, for whole numbers"""
    start, limit, step = op.inputs
    stride, first = scalar(step), scalar(start)
    if not stride or (is_float(start.dtype) and (first is None or first % 1 or stride % 1)):
        return None
    if is_float(start.dtype):
        count = rw.op("Ceil", rw.op("Div", rw.op("Sub", limit, start), step))
    else:
        count = calc(rw, "Div", calc(rw, "Add", rw.op("Sub", limit, start), stride - np.sign(stride)), stride)
    count = cast(rw, rw.op("Mul", count, cast(rw, calc(rw, "Greater", count, 0), dtype_of(count))), INT64)
    ones = rw.op("Expand", rw.constant(1, FLOAT32), rw.op("Reshape", count, rw.ints([1])))
    steps = cast(rw, build.squeeze(rw, rw.op("NonZero", ones), [0]), dtype_of(start))
    return rw.op("Add", rw.op("Mul", steps, step), start)


@lowers("GatherElements")
def lower_gather_elements(op: Op, rw: Rewriter) -> Value | None:
    """GatherElements(x, i) -> Gather(x flattened, i * stride + offsets), with fixed sizes"""
    x, indices = op.inputs
    shape, axis = shape_of(x), axis_of(op, rank_of(x))
    if axis is None:
        return None
    grid = list(np.ix_(*map(np.arange, shape_of(indices))))
    flat = calc(rw, "Mul", from_the_front(rw, indices, rw.ints(shape[axis])), math.prod(shape[axis + 1 :]))
    for other, places in enumerate(grid):
        if other != axis and places.size > 1:
            flat = calc(rw, "Add", flat, places * math.prod(shape[other + 1 :]))
    return rw.op("Gather", reshape(rw, x, [math.prod(shape)]), flat)


@lowers("GatherND")
def lower_gather_nd(op: Op, rw: Rewriter) -> Value | None:
    """GatherND(x, i) -> Gather(x with its leading axes merged, the flat indices)"""
    x, indices = op.inputs
    depth = indices.dims[-1] if indices.dims else None
    if op.attrs.get("batch_dims") or not isinstance(depth, int) or not depth or x.dims is None:
        return None
    last, flat = rank_of(indices) - 1, None
    for axis in range(depth):
        size = size_of(rw, x, axis)
        part = build.squeeze(rw, cut(rw, indices, last, axis, axis + 1), [last])
        if depth == 1:
            return rw.op("Gather", x, part)
        part = from_the_front(rw, part, size)
        flat = part if flat is None else rw.op("Add", rw.op("Mul", flat, size), part)
    rest = static(x.dims[depth:])
    return None if flat is None or rest is None else rw.op("Gather", reshape(rw, x, [-1, *rest]), flat)


@lowers("ScatterND")
def lower_scatter_nd(op: Op, rw: Rewriter) -> Value | None:
    """ScatterND(x, constant indices, updates) -> Gather(Concat(x, updates), constant indices), with fixed sizes"""
    x, indices, updates = op.inputs
    if indices.constant is None or op.attrs.get("reduction", "none") != "none":
        return None
    shape, places = shape_of(x), indices.constant.array()
    if (
        not 0 < math.prod(shape) <= _MOST_PLACES
        or not ((-np.array(shape)[: places.shape[-1]] <= places) & (places < shape[: places.shape[-1]])).all()
    ):
        return None
    old = np.arange(math.prod(shape)).reshape(shape)
    new = old.size + np.arange(math.prod(shape_of(updates))).reshape(shape_of(updates))
    sources = old.copy()
    sources[tuple(np.moveaxis(places, -1, 0))] = new
    for axis in range(len(shape)):  # Whole slices, as in x[..., :2] = y, need few indices.
        if new.size % (old.size // shape[axis]) == 0:
            slices = new.reshape(*shape[:axis], -1, *shape[axis + 1 :])
            joined, line = (
                np.concatenate([old, slices], axis),
                tuple(slice(None) if each == axis else 0 for each in range(len(shape))),
            )
            order = np.searchsorted(joined[line], sources[line]) % joined.shape[axis]
            if np.array_equal(joined.take(order, axis), sources):
                both = rw.op("Concat", x, reshape(rw, updates, slices.shape), axis=axis)
                return rw.op("Gather", both, rw.constant(order, INT64), axis=axis)
    both = rw.op("Concat", reshape(rw, x, [old.size]), reshape(rw, updates, [new.size]), axis=0)
    return rw.op("Gather", both, rw.constant(sources, INT64))


@lowers("DepthToSpace", form=Spelling.BLOCKS_BEFORE_CHANNELS)
def lower_depth_first_shuffle(op: Op, rw: Rewriter) -> Value | None:
    """DepthToSpace in the mode DCR -> Reshape, Transpose, Reshape"""
    return None if op.attrs.get("mode") == "CRD" else lower_space_and_depth(op, rw)


@lowers("DepthToSpace", "SpaceToDepth")
def lower_space_and_depth(op: Op, rw: Rewriter) -> Value | None:
    """DepthToSpace, SpaceToDepth -> Reshape, Transpose, Reshape, with a fixed image size"""
    x, block = op.inputs[0], op.attrs["blocksize"]
    if not x.dims or not op.output.dims or not (sizes := static((*x.dims[1:], *op.output.dims[1:]))):
        return None
    channels, height, width = sizes[:3]
    is_crd = op.attrs.get("mode") == "CRD"
    if op.kind == "SpaceToDepth":
        parts = [channels, height // block, block, width // block, block]
        perm = (0, 1, 3, 5, 2, 4) if is_crd else (0, 3, 5, 1, 2, 4)
    else:
        parts = [sizes[3], block, block, height, width] if is_crd else [block, block, sizes[3], height, width]
        perm = (0, 1, 4, 2, 5, 3) if is_crd else (0, 3, 4, 1, 5, 2)
    return reshape(rw, rw.op("Transpose", reshape(rw, x, [-1, *parts]), perm=perm), [-1, *sizes[3:]])
