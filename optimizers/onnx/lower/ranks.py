"""Ops on tensors of many axes, done on fewer. Each stands between Reshapes, which then meet and merge."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Sequence

from progopt.optimizers.ir import ABSENT, Op, Value
from progopt.optimizers.onnx.emit import build, views
from progopt.optimizers.onnx.lower.words import cut, lowers, rank_of, reshape, shape_of
from progopt.optimizers.onnx.model.op_sets import ARITHMETIC, POINTWISE, REDUCTIONS, VIEWS
from progopt.optimizers.onnx.model.operands import axis_of, made_by, perm_of, reduced_axes, static_slice, windows_of
from progopt.optimizers.rewriter import Rewriter
from progopt.optimizers.targets.spellings import Spelling

_MOST_AXES = 4


def _is_high(op: Op) -> bool:
    return any(len(value.dims or ()) > _MOST_AXES for value in (*op.inputs, *op.outputs))


def _runs(keys: Sequence[Hashable]) -> list[list[int]]:
    """The axes, with neighbours of equal keys in one group."""
    return [list(axes) for _, axes in itertools.groupby(range(len(keys)), keys.__getitem__)]


def _merged(shape: Sequence[int], groups: list[list[int]]) -> list[int]:
    return [math.prod(shape[axis] for axis in group) for group in groups]


def _around(rw: Rewriter, x: Value, axis: int) -> Value:
    """With that axis as the middle one of three."""
    shape = shape_of(x)
    return reshape(rw, x, [math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])])


@lowers(*VIEWS, form=Spelling.HIGH_RANK)
def merge_fixed_views(op: Op, rw: Rewriter) -> Value | None:
    """Reshape(Reshape(x, a), b) -> Reshape(x, b), but for what joins the directions of a recurrent layer"""
    if (inner := made_by(op.inputs[0], *VIEWS)) is None:
        return None
    source = inner.inputs[0]
    moved = made_by(source, "Transpose")
    if made_by(moved.inputs[0] if moved else source, "GRU", "LSTM", "RNN"):
        return None
    return reshape(rw, source, shape_of(op.output))


@lowers("Reshape", form=Spelling.RESHAPED_BATCH)
def squeeze_behind_the_batch(op: Op, rw: Rewriter) -> Value | None:
    """Reshape([1, 1, n] to [1, n]) -> Squeeze of the second axis, which says which of the two is the batch"""
    old, new = shape_of(op.inputs[0]), shape_of(op.output)
    axes = views.extra_ones(old[1:], new[1:]) if old[:2] == (1, 1) and new[:1] == (1,) and len(new) > 1 else None
    return build.squeeze(rw, op.inputs[0], [axis + 1 for axis in axes]) if axes else None


@lowers("Transpose", form=Spelling.HIGH_RANK)
def transpose_on_fewer_axes(op: Op, rw: Rewriter) -> Value | None:
    """A Transpose of many axes -> one with neighbours merged, or several that each swap two blocks of axes"""
    if not _is_high(op):
        return None
    x, shape = op.inputs[0], shape_of(op.inputs[0])
    wanted = [axis for axis in perm_of(op) or () if shape[axis] != 1]
    order = sorted(wanted)
    while order != wanted:
        blocks = _blocks(order, wanted)
        if len(blocks) <= _MOST_AXES:
            perm = sorted(range(len(blocks)), key=lambda index: wanted.index(blocks[index][0]))
        else:  # The next block that is out of place moves forward.
            start = next(index for index, axis in enumerate(order) if axis != wanted[index])
            block = next(each for each in blocks if each[0] == wanted[start])
            first = order.index(block[0])
            blocks, perm = [order[:start], order[start:first], block, order[first + len(block) :]], [0, 2, 1, 3]
        x = build.transpose(rw, reshape(rw, x, _merged(shape, blocks)), perm)
        order = [axis for index in perm for axis in blocks[index]]
    return reshape(rw, x, shape_of(op.output))


def _blocks(order: list[int], wanted: list[int]) -> list[list[int]]:
    """The runs of axes that stay together."""
    shifts = {axis: wanted.index(axis) - place for place, axis in enumerate(order)}
    return [list(axes) for _, axes in itertools.groupby(order, shifts.get)]


@lowers(*ARITHMETIC, *POINTWISE, "Expand", form=Spelling.HIGH_RANK)
def broadcast_on_fewer_axes(op: Op, rw: Rewriter) -> Value | None:
    """f(x, y) of many axes -> the same with neighbours merged that broadcast alike"""
    if not _is_high(op):
        return None
    full = shape_of(op.output)
    count = len(op.inputs) if op.kind in ARITHMETIC else 1
    long_axes = [axis for axis, size in enumerate(full) if size != 1]
    padded = [(1,) * (len(full) - rank_of(x)) + shape_of(x) for x in op.inputs[:count]]
    shapes = [[shape[axis] for axis in long_axes] for shape in (*padded, full)]
    groups = _runs([tuple(size == 1 for size in sizes) for sizes in zip(*shapes, strict=True)]) or [[]]
    if len(groups) > _MOST_AXES:
        whole = [_filled(rw, x, shape, full) for x, shape in zip(op.inputs, padded, strict=False)]
        return reshape(rw, whole[0] if op.kind == "Expand" else rw.rebuild(op, *whole), full)
    if full[0] == 1 and len(groups) < _MOST_AXES:  # It may be taken for the batch, which is not broadcast.
        groups.insert(0, [])
    operands = [
        reshape(rw, x, _merged(shape, groups)) if rank_of(x) else x
        for x, shape in zip(op.inputs[:count], shapes, strict=False)
    ]
    rest = [rw.ints(_merged(shapes[-1], groups))] if op.kind == "Expand" else op.inputs[count:]
    return reshape(rw, rw.rebuild(op, *operands, *rest), full)


def _filled(rw: Rewriter, x: Value, shape: Sequence[int], full: Sequence[int]) -> Value:
    """`x` broadcast one axis at a time, as one row."""
    for axis in (axis for axis, size in enumerate(shape) if size != full[axis]):
        outer, inner = math.prod(full[:axis]), math.prod(shape[axis + 1 :])
        x = rw.op("Expand", reshape(rw, x, [1, outer, 1, inner]), rw.ints([1, outer, full[axis], inner]))
    return reshape(rw, x, [1, math.prod(full)])


@lowers(*ARITHMETIC, "Expand", form=Spelling.BROADCAST_BATCH)
def broadcast_behind_a_batch(op: Op, rw: Rewriter) -> Value | None:
    """f(x, y) -> the same with a leading axis of 1, where x is computed and broadcast along its first axis"""
    full, count = shape_of(op.output), 1 if op.kind == "Expand" else len(op.inputs)
    is_broadcast = any(not x.constant and rank_of(x) > 1 and shape_of(x)[0] == 1 for x in op.inputs[:count])
    if not is_broadcast or full[0] == 1 or len(full) >= _MOST_AXES:
        return None
    operands = [
        reshape(rw, x, (1,) * (len(full) + 1 - rank_of(x)) + shape_of(x)) if rank_of(x) else x
        for x in op.inputs[:count]
    ]
    return reshape(rw, rw.rebuild(op, *operands, *([rw.ints([1, *full])] if op.kind == "Expand" else [])), full)


@lowers("Concat", "Split", "Slice", "Softmax", "LogSoftmax", form=Spelling.HIGH_RANK)
def work_along_one_of_three_axes(op: Op, rw: Rewriter) -> Value | list[Value] | None:
    """A Concat, Split, Slice or Softmax of many axes -> the same on [before, axis, after]"""
    if not _is_high(op) or ABSENT in op.outputs:
        return None
    x = op.inputs[0]
    if op.kind == "Slice":
        return _sliced(rw, op)
    axis = axis_of(op, rank_of(x), -1 if op.kind.endswith("Softmax") else 0)
    if axis is None or (op.kind.endswith("Softmax") and build.opset(rw) < 13):
        return None
    if op.kind == "Split":
        parts = build.split(rw, _around(rw, x, axis), [shape_of(value)[axis] for value in op.outputs], 1)
    else:
        parts = [rw.rebuild(op, *(_around(rw, value, axis) for value in op.inputs), axis=1)]
    return [reshape(rw, part, shape_of(value)) for part, value in zip(parts, op.outputs, strict=True)]


def _sliced(rw: Rewriter, op: Op) -> Value | None:
    x, windows = op.inputs[0], windows_of(op)
    for axis, window in (windows or {}).items():
        shape = shape_of(x)
        if not (places := static_slice(window, shape[axis])) or places.step != 1:
            return None
        part = cut(rw, _around(rw, x, axis), 1, places.start, places.stop)
        x = reshape(rw, part, [*shape[:axis], len(places), *shape[axis + 1 :]])
    return x if windows else None


@lowers(*REDUCTIONS, form=Spelling.HIGH_RANK, exact=False)
def reduce_on_fewer_axes(op: Op, rw: Rewriter) -> Value | None:
    """A reduction of many axes -> the same with neighbours merged"""
    if not _is_high(op) or not (axes := reduced_axes(op)):
        return None
    shape = shape_of(op.inputs[0])
    groups = _runs([axis in axes for axis in range(len(shape))])
    if len(groups) > _MOST_AXES:
        return None
    x = reshape(rw, op.inputs[0], _merged(shape, groups))
    reduced = build.with_axes(rw, op.kind, x, [place for place, group in enumerate(groups) if group[0] in axes])
    return reshape(rw, reduced, shape_of(op.output))
