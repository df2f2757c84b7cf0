"""The ops that hold the batch in a size or an index, with the edit that takes it out."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from progopt.optimizers.common.batch.flows import (
    UNKNOWN_OP,
    UNKNOWN_SIZES,
    Flow,
    Obstacle,
    but,
    dims_of,
    only,
    operands_of,
    right_aligned,
)
from progopt.optimizers.ir import Op, Value
from progopt.optimizers.ir.dims import at_least, static
from progopt.optimizers.onnx.convert.batch.ops import along, rank, results
from progopt.optimizers.onnx.convert.batch.writer import Writer
from progopt.optimizers.onnx.emit import build
from progopt.optimizers.onnx.model.operands import INT64_MAX, elements, positive_axes, windows_of

_BATCH_DIMS_OPSET = 12


def _shape(op: Op, writer: Writer) -> Flow:
    """It goes on giving the source's sizes, so all that is computed from them stays as it is."""
    x, rw = op.inputs[0], writer.rw
    dims = dims_of(x)

    def adjust(axis: int) -> None:
        listed = range(len(dims))[op.attrs.get("start", 0) : op.attrs.get("end")]
        if axis not in listed:
            return
        shape = rw.op("Shape", x)
        sizes: list[int | Value] = [
            size if isinstance(size, int) else writer.entry(shape, i) for i, size in enumerate(dims)
        ]
        if isinstance(size := sizes[axis], Value):
            share = rw.op("Div", size, writer.vector([writer.new_size(writer.old_size)]))
            sizes[axis] = rw.op("Mul", share, rw.ints([writer.old_size]))
        rw.replace(op.output, writer.vector([sizes[index] for index in listed]))

    return Flow(operands_of(op, but(len(dims))), [], adjust=adjust)


def _expand(op: Op, writer: Writer) -> Flow:
    source, dims, target = writer.exact(dims_of(op.inputs[0])), writer.exact(dims_of(op.output)), elements(op.inputs[1])
    if target is None:
        raise Obstacle(UNKNOWN_SIZES)
    added = len(dims) - len(source)
    labels = but(len(dims), [axis for axis, size in enumerate(dims) if axis < added or source[axis - added] != size])

    def adjust(axis: int) -> None:
        if (index := axis - len(dims) + len(target)) >= 0 and target[index] != 1:
            writer.set_entries(op, 1, {index: 1})

    return Flow(operands_of(op, right_aligned(op.inputs[0], labels)), results(op, labels), adjust=adjust)


def _slice(op: Op, writer: Writer) -> Flow:
    dims = dims_of(op.inputs[0])
    if (windows := windows_of(op)) is None:
        return along(op, None)
    whole = {
        axis for axis, each in windows.items() if each.start == 0 and each.step == 1 and at_least(each.end, dims[axis])
    }

    def adjust(axis: int) -> None:
        if axis not in whole:
            return
        index = list(windows).index(axis)
        if "ends" in op.attrs:
            writer.rw.set_attrs(
                op, ends=tuple(INT64_MAX if i == index else end for i, end in enumerate(op.attrs["ends"]))
            )
        elif op.inputs[2].dtype == np.int64:
            writer.set_entries(op, 2, {index: INT64_MAX})
        elif (ends := op.inputs[2].constant) is not None:
            changed = np.where(np.arange(ends.size) == index, np.iinfo(ends.dtype).max, ends.array())
            writer.rw.set_input(op, 2, writer.rw.constant(changed, ends.dtype))
        else:
            raise Obstacle(UNKNOWN_SIZES)

    return along(op, windows.keys() - whole)._replace(adjust=adjust)


def _resize(op: Op, writer: Writer) -> Flow:
    source, dims = dims_of(op.inputs[0]), dims_of(op.output)
    axes = positive_axes(op.attrs.get("axes", range(len(dims))), len(dims))
    is_cropped = op.attrs.get("coordinate_transformation_mode") in ("tf_crop_and_resize", "tf_half_pixel_for_nn")
    if axes is None or is_cropped or op.attrs.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise Obstacle(UNKNOWN_OP)
    sizes = op.optional(3)
    if sizes and sizes.dims != (0,):
        is_kept = [source[axis] == dims[axis] for axis in axes]
    else:
        scales = op.inputs[min(2, len(op.inputs) - 1)].constant
        factors = op.attrs.get("scales") or (scales.array().tolist() if scales else None)
        if factors is None:
            raise Obstacle(UNKNOWN_SIZES)
        sizes, is_kept = None, [factor == 1 for factor in factors]

    def adjust(axis: int) -> None:
        if sizes and axis in axes:
            writer.set_entries(op, 3, {axes.index(axis): writer.new_size(writer.entries(sizes)[axes.index(axis)])})

    closed = [axis for axis, keeps in zip(axes, is_kept, strict=False) if not keeps]
    return along(op, closed)._replace(adjust=adjust)


def _gather(op: Op, writer: Writer) -> Flow:
    x, indices = op.inputs
    axis, count = op.attrs.get("axis", 0) % max(rank(x), 1), rank(indices)
    if (rows := writer.rows.get(x)) and rows.place == (axis, 1) == (0, 1) and (flow := _gather_flattened(op, writer)):
        return flow
    labels = but(rank(x) + count - 1)
    data = (*labels[:axis], None, *labels[axis + count :])
    return Flow(operands_of(op, data, labels[axis : axis + count]), results(op, labels), mixes=True)


def _gather_flattened(op: Op, writer: Writer) -> Flow | None:
    """x[row, i] is exported as flat[row * length + i], where one row leaves only i to be seen."""
    (x, indices), rw, size = op.inputs, writer.rw, writer.old_size
    source, picks = writer.exact(dims_of(x)), dims_of(indices)
    is_per_row = indices in writer.rows
    # A lone index into the only row could as well mean the first row of the batch.
    if (
        picks[:1] != (size,)
        or (not is_per_row and len(picks) < 2)
        or (source[0] == size and not writer.rows[x].is_guess)
    ):
        return None
    if size > 1 and not _is_offset_by_row(indices, source[0], size):
        return None

    def adjust(_: int) -> None:
        if static(source[1:]) is None:
            raise Obstacle(UNKNOWN_SIZES)
        length = source[0] // size if isinstance(source[0], int) else -1
        batch = -1 if length > 0 and isinstance(writer.batch, str) else writer.new_size(size)
        table = rw.op("Reshape", x, writer.vector([batch, length, *(static(source[1:]) or ())]))
        if is_per_row:
            if build.opset(rw) < _BATCH_DIMS_OPSET:
                raise Obstacle(f"needs opset {_BATCH_DIMS_OPSET} to pick from each row")
            wide = indices if indices.dtype == np.int64 else rw.op("Cast", indices, to=7)
            picked = rw.op("GatherND", table, build.unsqueeze(rw, wide, [len(picks)]), batch_dims=1)
        else:
            picked = rw.op("Gather", table, build.squeeze(rw, writer.first_entry(indices, 0), [0]), axis=1)
        rw.replace(op.output, picked)

    if is_per_row and writer.rows[indices].axis:
        return None
    return Flow([], [], adjust=adjust, rewritten=op.output)


def _is_offset_by_row(indices: Value, total: object, size: int) -> bool:
    if indices.constant is None or not isinstance(total, int):
        return False
    rows = indices.constant.array().reshape(size, -1) - np.arange(size)[:, None] * (total // size)
    return bool((rows == rows[0]).all() and (rows >= 0).all() and (rows < total // size).all())


def _names_own_row(op: Op, writer: Writer) -> bool:
    """Whether the first coordinate of each index is its own row, and the others are the same in every row."""
    x, indices, size = *op.inputs[:2], writer.old_size
    picks = dims_of(indices)
    if len(picks) < 2 or not picks[0] == dims_of(x)[0] == size or not isinstance(picks[-1], int) or picks[-1] < 2:
        return False
    if any(writer.rows[value].axis for value in op.inputs if value in writer.rows):
        return False
    if size == 1 or indices.constant is None:  # The only row is the only one that can be named.
        return size == 1
    rows = indices.constant.array().reshape(size, -1, picks[-1])
    return bool((rows[..., 0] == np.arange(size)[:, None]).all() and (rows[..., 1:] == rows[0, :, 1:]).all())


def _other_coordinates(indices: Value, writer: Writer) -> Value:
    return writer.take(indices, rank(indices) - 1, 1, INT64_MAX)


def _gather_nd(op: Op, writer: Writer) -> Flow:
    (x, indices), rw, shared = op.inputs, writer.rw, op.attrs.get("batch_dims", 0)
    depth, count = dims_of(indices)[-1], rank(indices) - 1
    if x in writer.rows and not shared and build.opset(rw) >= _BATCH_DIMS_OPSET and _names_own_row(op, writer):

        def adjust(_: int) -> None:
            rest = _other_coordinates(indices, writer)
            if indices not in writer.rows:
                rest = writer.repeat(writer.first_entry(rest, 0), count + 1, 0, writer.batch)
            rw.replace(op.output, rw.op("GatherND", x, rest, batch_dims=1))

        return Flow([], [], adjust=adjust, rewritten=op.output)
    if not isinstance(depth, int):
        raise Obstacle(UNKNOWN_SIZES)
    labels = but(rank(op.output))
    data = (*labels[:shared], *[None] * depth, *labels[count:])
    return Flow(operands_of(op, data, (*labels[:count], None)), results(op, labels))


def _scatter_nd(op: Op, writer: Writer) -> Flow:
    """An assignment to a slice. With the batch as the last axis, one set of indices serves all rows."""
    indices, rw = op.inputs[1], writer.rw
    if indices in writer.rows or not _names_own_row(op, writer):
        raise Obstacle(UNKNOWN_OP)
    ranks = rank(op.inputs[0]), rank(op.inputs[2])

    def adjust(_: int) -> None:
        x, updates = (writer.transpose(op.inputs[i], [*range(1, n), 0]) for i, n in zip((0, 2), ranks, strict=True))
        rest = build.squeeze(rw, writer.first_entry(_other_coordinates(indices, writer), 0), [0])
        scattered = rw.op("ScatterND", x, rest, updates, **op.attrs)
        rw.replace(op.output, writer.transpose(scattered, [ranks[0] - 1, *range(ranks[0] - 1)]))

    labels = only(ranks[0], 0)
    return Flow(operands_of(op, labels, None, only(ranks[1], 0)), results(op, labels), adjust=adjust)


SIZED: dict[str, Callable[[Op, Writer], Flow]] = {
    "Shape": _shape,
    "Expand": _expand,
    "Slice": _slice,
    "Resize": _resize,
    "Upsample": _resize,
    "Gather": _gather,
    "GatherND": _gather_nd,
    "ScatterND": _scatter_nd,
}
