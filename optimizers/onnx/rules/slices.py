"""Chains of Slice, Gather, Split and Concat."""

from __future__ import annotations

import itertools

import numpy as np

from progopt.optimizers.ir import Op, Value
from progopt.optimizers.ir.dims import MAX_SIZE, Dim, static
from progopt.optimizers.onnx.emit import build, views
from progopt.optimizers.onnx.match.ops import (
    Concat,
)
from progopt.optimizers.onnx.match.parts import fixed_sizes
from progopt.optimizers.onnx.match.runtime_fusions import (
    is_in_rotation,
)
from progopt.optimizers.onnx.model.op_sets import VIEWS
from progopt.optimizers.onnx.model.operands import (
    INT64_MAX,
    Window,
    axis_of,
    have_ranks,
    ints,
    known_dims,
    made_by,
    only_read_here,
    rank,
    static_slice,
    windows_of,
)
from progopt.optimizers.pattern import Ops
from progopt.optimizers.registry import Family, Phase
from progopt.optimizers.rewriter import Rewriter
from progopt.optimizers.targets import Form

family = Family("layout", "onnx")

_MOST_SIBLINGS = 64


def taken_range(op: Op) -> tuple[int, range] | None:
    """The one axis, of a fixed size, that a Slice or a Gather of a run of indices narrows, and what it keeps."""
    dims = op.inputs[0].dims
    if dims is None:
        return None
    if op.kind == "Gather":
        axis, indices = axis_of(op, len(dims)), ints(op.inputs[1])
        if axis is None or not indices or rank(op.inputs[1]) != 1 or not isinstance(size := dims[axis], int):
            return None
        run = range(indices[0] % size, indices[0] % size + len(indices))
        return (axis, run) if [index % size for index in indices] == list(run) else None
    windows = windows_of(op) if op.kind == "Slice" else None
    narrowed = [(axis, window) for axis, window in (windows or {}).items() if not _is_whole(window, dims[axis])]
    if len(narrowed) != 1:
        return None
    [(axis, window)] = narrowed
    taken = static_slice(window, size) if isinstance(size := dims[axis], int) and window.step == 1 else None
    return (axis, taken) if taken else None


def _is_whole(window: Window, size: Dim) -> bool:
    end = window.end
    return window.start == 0 and window.step == 1 and (end == size or (isinstance(end, int) and end >= MAX_SIZE))


@family.rule("Slice", reading=["Slice"])
def merge_slices(op: Op, rw: Rewriter) -> Value | None:
    """x[a:b][c:d] -> one Slice"""
    inner = made_by(op.inputs[0], "Slice")
    if inner is None or len(inner.output.uses) > _MOST_SIBLINGS or any(u.kind != "Slice" for u in inner.output.users):
        return None
    x, first, second = inner.inputs[0], windows_of(inner), windows_of(op)
    if first is None or second is None:
        return None
    merged = first | second
    for axis in first.keys() & second.keys():
        window = _composed(first[axis], second[axis], x.dims[axis] if x.dims else None)
        if window is None:
            return None
        merged[axis] = window
    return build.static_slice(rw, x, merged)


def _composed(first: Window, second: Window, size: Dim | None) -> Window | None:
    if isinstance(size, int):
        if (outer := static_slice(first, size)) is None or not (inner := static_slice(second, len(outer))):
            return None
        start, last, step = outer[inner[0]], outer[inner[-1]], outer.step * inner.step
        if len(inner) == 1 or step > 0:
            return Window(start, last + 1, step if len(inner) > 1 else 1)
        return Window(start, last - 1 if last else -INT64_MAX, step)
    bounds = static([first.start, first.end, second.start, second.end])
    if bounds is None or min(bounds) < 0 or first.step != 1 or second.step < 1 or max(bounds[::2]) >= MAX_SIZE:
        return None
    return Window(bounds[0] + bounds[2], min(bounds[1], bounds[0] + bounds[3]), second.step)


@family.rule(*VIEWS, reading=("Slice", "Gather"))
def merge_reshape_into_pick(op: Op, rw: Rewriter) -> Value | None:
    """Squeeze(x[i:i+1]) -> Gather(x, i), and Unsqueeze(Gather(x, i)) -> Gather(x, [i])"""
    inner, dims = only_read_here(op.inputs[0], "Slice", "Gather"), op.output.dims
    if inner is None or dims is None or (source := (x := inner.inputs[0]).dims) is None:
        return None
    if inner.kind == "Slice" and op.output.content is None and not rw.target.allows(Form.GATHER_FOR_SLICE):
        return None
    if inner.kind == "Gather":
        axis, indices = axis_of(inner, len(source)), ints(inner.inputs[1])
    else:
        axis, indices = (found[0], tuple(found[1][:2])) if (found := taken_range(inner)) else (None, None)
    if axis is None or indices is None or len(indices) != 1:
        return None
    before, after = source[:axis], source[axis + 1 :]
    extra = len(dims) - len(before) - len(after)
    if dims != before + (1,) * extra + after:
        return None
    return rw.op("Gather", x, rw.constant(np.full((1,) * extra, indices[0], np.int64)), axis=axis)


@family.rule("Slice", "Gather", phase=Phase.FOLD)
def split_instead_of_slices(op: Op, rw: Rewriter) -> Value | None:
    """Slices that tile one axis -> one Split"""
    x = op.inputs[0]
    if not 1 < len(x.uses) <= _MOST_SIBLINGS or x.constant or not (own := taken_range(op)):
        return None
    axis = own[0]
    parts: dict[int, tuple[range, Op]] = {}
    for user in x.users:
        found = taken_range(user) if user.block is op.block and user.inputs[0] is x else None
        if found and found[0] == axis and user.output.uses:
            parts.setdefault(found[1].start, (found[1], user))
    tiling, end = [], 0
    while end in parts:
        tiling.append(parts[end])
        end = parts[end][0].stop
    members = [user for _, user in tiling]
    if end != known_dims(x)[axis] or len(members) < 2:
        return None
    if not rw.target.allows(Form.RESPELLED_ROTATION) and len(members) == 2 and any(map(is_in_rotation, members)):
        return None
    pieces = build.split(rw, x, [len(taken) for taken, _ in tiling], axis)
    rw.replace_all([(member.output, piece) for member, piece in zip(members, pieces, strict=True)])
    return None


@family.rule("Slice", "Gather", reading=["Concat"])
def pick_from_concat(op: Op, rw: Rewriter) -> Value | None:
    """Concat(a, b)[the part that is a] -> a"""
    inner = made_by(op.inputs[0], "Concat")
    if inner is None or len(inner.inputs) > _MOST_SIBLINGS or (found := _picked(op)) is None:
        return None
    axis, taken = found
    sizes = fixed_sizes(inner.inputs, axis)
    if axis_of(inner, rank(inner.output)) != axis or sizes is None:
        return None
    for value, start, size in zip(inner.inputs, itertools.accumulate(sizes, initial=0), sizes, strict=False):
        if taken == range(start, start + size):
            return value if rank(op.output) == rank(value) else views.view(rw, value, op.output.dims)
    return None


def _picked(op: Op) -> tuple[int, range] | None:
    dims = op.inputs[0].dims
    if op.kind == "Gather" and rank(op.inputs[1]) == 0 and dims and (index := ints(op.inputs[1])):
        axis = axis_of(op, len(dims))
        if axis is not None and isinstance(size := dims[axis], int):
            return axis, range(index[0] % size, index[0] % size + 1)
    return taken_range(op)


@family.rewrite(Ops("Split")(Concat(...).shared.named("inner"), ...))
def undo_concat(rw: Rewriter, op: Op, inner: Op) -> list[Value] | None:
    """Split(Concat(a, b)) -> a, b"""
    if not have_ranks(*op.outputs):
        return None
    # Equal shapes leave no choice of axis.
    is_same = [value.dims for value in inner.inputs] == [value.dims for value in op.outputs]
    return inner.inputs if is_same else None


@family.rewrite(Concat(Ops("Split")(...).shared.named("inner"), ...))
def undo_split(rw: Rewriter, op: Op, inner: Op) -> Value | None:
    """Concat(Split(x)) -> x"""
    count = rank(op.output)
    if count is None or inner.outputs != op.inputs:
        return None
    return inner.inputs[0] if axis_of(inner, count) == axis_of(op, count) else None


@family.rule("Concat")
def merge_concats(op: Op, rw: Rewriter) -> Value | None:
    """Concat(Concat(a, b), c) -> Concat(a, b, c), and operands that are empty on the axis are dropped"""
    count = rank(op.output)
    axis = axis_of(op, count)
    if axis is None or _is_inlined(op.output, axis, count):
        return None
    parts, pending = [], op.inputs[::-1]
    while pending:
        value = pending.pop()
        inner = only_read_here(value, "Concat")
        if inner and inner.block is op.block and axis_of(inner, count) == axis:
            pending += inner.inputs[::-1]
        elif not (value.dims and value.dims[axis] == 0):
            parts.append(value)
    return rw.rebuild(op, *parts) if parts != op.inputs else None


def _is_inlined(value: Value, axis: int, count: int | None) -> bool:
    """Whether an outer Concat will take in this one. Leaving it to that keeps a long chain linear."""
    user = value.only_user
    return bool(user and user.kind == "Concat" and user.block is value.block and axis_of(user, count) == axis)
