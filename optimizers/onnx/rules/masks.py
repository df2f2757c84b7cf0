"""Masks and positions that exporters spell out with Ranges."""

from __future__ import annotations

import numpy as np

from progopt.optimizers.ir import Op, Value
from progopt.optimizers.ir.dims import Dim, Dims, at_least, product
from progopt.optimizers.onnx.emit import build, views
from progopt.optimizers.onnx.facts.indices import Linear, broadcast_linear, linear
from progopt.optimizers.onnx.facts.shapes.inference import broadcast, broadcasts_into
from progopt.optimizers.onnx.match.ops import (
    And,
    Where,
    X,
    Y,
)
from progopt.optimizers.onnx.model.op_sets import VIEWS
from progopt.optimizers.onnx.model.operands import (
    Window,
    axis_of,
    elements,
    known_dims,
    made_by,
    only_read_here,
    rank,
    scalar,
    windows_of,
)
from progopt.optimizers.onnx.model.types import INT64
from progopt.optimizers.pattern import Ops
from progopt.optimizers.registry import Family
from progopt.optimizers.rewriter import Rewriter
from progopt.optimizers.targets import Form

family = Family("masks", "onnx")


def _counts_up(formula: Linear, dims: Dims) -> bool:
    """Whether the elements count up by 1 in row-major order."""
    return all(size == 1 or formula.strides[axis] == product(dims[axis + 1 :]) for axis, size in enumerate(dims))


@family.rule("Gather")
def drop_gather_of_everything(op: Op, rw: Rewriter) -> Value | None:
    """Gather(Flatten(m), b * S + j) -> m, reshaped, where the indices visit every element in order"""
    x, indices = op.inputs
    axis = axis_of(op, rank(x))
    if x.dims is None or indices.dims is None or axis is None or product(indices.dims) != x.dims[axis]:
        return None
    formula = linear(indices)
    if formula is None or formula.offset != 0 or not _counts_up(formula, indices.dims):
        return None
    inner = made_by(x, *VIEWS)
    dims = (*x.dims[:axis], *indices.dims, *x.dims[axis + 1 :])
    return (inner and views.views_to(rw, inner.inputs[0], dims)) or views.views_to(rw, x, dims)


@family.rule("GatherND")
def drop_gather_nd_of_everything(op: Op, rw: Rewriter) -> Value | None:
    """GatherND(m, Concat(b, j)) -> m, reshaped, where the indices visit every element in order"""
    x, indices = op.inputs
    if op.attrs.get("batch_dims") or x.dims is None or (parts := coordinates(indices)) is None:
        return None
    outer = known_dims(indices)[:-1]
    long_axes = iter(axis for axis, size in enumerate(outer) if size != 1)
    for size, part in zip(x.dims, parts, strict=False):
        axis = None if size == 1 else next(long_axes, -1)
        if axis is not None and (axis < 0 or outer[axis] != size):
            return None
        if part != Linear(0, tuple(int(place == axis) for place in range(len(outer)))):
            return None
    return views.views_to(rw, x, (*outer, *x.dims[len(parts) :])) if next(long_axes, None) is None else None


def coordinates(indices: Value) -> list[Linear] | None:
    """For indices whose last axis holds coordinates, each coordinate as a function of the position."""
    stack = made_by(indices, "Concat")
    if indices.dims is None or (stack and axis_of(stack, len(indices.dims)) != len(indices.dims) - 1):
        return None
    parts = []
    for value in stack.inputs if stack else [indices]:
        if value.dims != (*indices.dims[:-1], 1) or (formula := linear(value)) is None:
            return None
        parts.append(Linear(formula.offset, formula.strides[:-1]))
    return parts


@family.rule("Gather", reading=(*VIEWS, "Range", "Slice"))
def slice_instead_of_gather(op: Op, rw: Rewriter) -> Value | None:
    """Gather(W, Range(0, n)) -> W[:n], also where the indices are cut from a stored range"""
    table, indices = op.inputs
    if table.constant is None or axis_of(op, rank(table)) != 0:
        return None
    if (formula := linear(indices)) is None or not at_least(formula.offset, 0):
        return None
    dims = known_dims(indices)
    lead = len(dims) - 1
    if lead < 0 or set(dims[:lead]) - {1} or not _counts_up(formula, dims):
        return None
    source = indices
    while view := only_read_here(source, *VIEWS):
        source = view.inputs[0]
    end = _end_of(source, formula.offset, table.constant.shape[0], rw)
    if end is None or not isinstance(formula.offset, int):
        return None
    rows = rw.op("Slice", table, rw.ints([formula.offset]), end, rw.ints([0]))
    return build.unsqueeze(rw, rows, range(lead))


def _end_of(indices: Value, start: Dim, rows: int, rw: Rewriter) -> Value | None:
    """Where a run of indices ends, as a vector that costs no more than the ops that made the run."""
    if (run := only_read_here(indices, "Range")) and run.inputs[1].dtype == INT64 and scalar(run.inputs[2]) == 1:
        limit = elements(run.inputs[1])
        return (
            build.unsqueeze(rw, run.inputs[1], [0])
            if limit and at_least(limit[0], 0) and not rank(run.inputs[1])
            else None
        )
    cut = only_read_here(indices, "Slice") if rw.target.allows(Form.RESPELLED_BERT) else None
    if cut is None or len(cut.inputs) < 3 or cut.inputs[2].dtype != INT64:
        return None
    windows, stored = windows_of(cut) or {}, cut.inputs[0].constant
    if len(windows) != 1 or stored is None or stored.size != rows:
        return None
    [(axis, window)] = windows.items()
    is_same_cut = stored.shape[axis] == rows and window == Window(start, window.end, 1)
    return cut.inputs[2] if is_same_cut else None


COMPARISON = Ops("GreaterOrEqual", "Greater", "LessOrEqual", "Less")(...).shared.named("test")


@family.rewrite(And(COMPARISON, X))
def drop_true_comparison(rw: Rewriter, test: Op, x: Value) -> Value | None:
    """(Range(0, n) >= 0) and m -> m, expanded if the comparison made it larger"""
    return _in_place_of_true(test, x, rw)


@family.rewrite(Where(COMPARISON, X, Y))
def drop_true_condition(rw: Rewriter, test: Op, x: Value, y: Value) -> Value | None:
    """Where(Range(0, n) >= 0, a, b) -> a, expanded"""
    return (
        _in_place_of_true(test, x, rw) if test.output.only_user and broadcasts_into(y.dims, test.output.dims) else None
    )


def _in_place_of_true(test: Op, result: Value, rw: Rewriter) -> Value | None:
    """`result`, broadcast with a condition that is always true."""
    condition = test.output
    if not _is_always_true(test):
        return None
    if broadcasts_into(condition.dims, result.dims):
        return result
    compared = next((value for value in test.inputs if value.dims == condition.dims), None)
    if compared is None or len(condition.uses) > 1:
        return None
    return rw.op("Expand", result, rw.op("Shape", compared))


def _is_always_true(op: Op) -> bool:
    if (dims := op.output.dims) is None:
        return False
    a, b = (broadcast_linear(value, dims) for value in op.inputs)
    if a is None or b is None:
        return False
    gap = a.minus(b) if op.kind.startswith("Greater") else b.minus(a)
    return gap.is_at_least(0 if op.kind.endswith("Equal") else 1, dims)


@family.rule("Where", reading=["Where"])
def merge_wheres(op: Op, rw: Rewriter) -> Value | None:
    """Where(m, a, Where(m, b, x)) -> Where(m, a, x)"""
    for index in (1, 2):
        inner = made_by(op.inputs[index], "Where")
        if inner and inner.inputs[0] is op.inputs[0] and op.output.dims is not None:
            operands = [*op.inputs[:index], inner.inputs[index], *op.inputs[index + 1 :]]
            if broadcast(*(value.dims for value in operands)) == op.output.dims:
                return rw.rebuild(op, *operands)
    return None


@family.rule("ScatterND")
def where_instead_of_scatter(op: Op, rw: Rewriter) -> Value | None:
    """ScatterND that sets x[..., i] -> Where(constant mask, v, x)"""
    x, indices, updates = op.inputs
    if op.attrs.get("reduction", "none") != "none" or not x.dims or x.dtype != np.float32:
        return None
    parts, width = coordinates(indices), x.dims[-1]
    if parts is None or len(parts) != len(x.dims) or not isinstance(width, int) or width > 256:
        return None
    outer, column = known_dims(indices)[:-1], parts[-1].offset
    if outer != (*x.dims[:-1], 1) or updates.dims != outer or not isinstance(column, int) or any(parts[-1].strides):
        return None
    for axis, part in enumerate(parts[:-1]):
        if part != Linear(0, tuple(int(place == axis and outer[axis] != 1) for place in range(len(outer)))):
            return None
    if not -width <= column < width:
        return None
    is_set = np.arange(width) == column % width
    if rw.target.allows(Form.BOOL_TABLE):
        return rw.op("Where", rw.constant(is_set), updates, x)
    return rw.op("Where", rw.op("Greater", rw.constant(is_set, x.dtype), rw.constant(0, x.dtype)), updates, x)
