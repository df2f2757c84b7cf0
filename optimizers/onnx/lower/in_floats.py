"""Masks, positions and indices, computed in floats."""

from __future__ import annotations

import math

import numpy as np

from progopt.optimizers.ir import Op, Value
from progopt.optimizers.onnx.emit import build
from progopt.optimizers.onnx.emit.masks import extremes
from progopt.optimizers.onnx.lower.floats import LEAST_ROWS, SMALL_INTEGERS, Floats
from progopt.optimizers.onnx.lower.words import (
    assume,
    calc,
    cast,
    cut,
    dtype_of,
    family,
    lowers,
    rank_of,
    reshape,
    shape_of,
    swap_with_last,
)
from progopt.optimizers.onnx.match.ops import IsNaN, Softmax, Where, X
from progopt.optimizers.onnx.model.op_sets import VIEWS
from progopt.optimizers.onnx.model.operands import axis_of, made_by, other_input, scalar
from progopt.optimizers.onnx.model.types import FLOAT32, INT64, is_float
from progopt.optimizers.rewriter import Declined, Rewriter
from progopt.optimizers.targets.spellings import Spelling

_PROBABILITIES = Softmax(X).shared.named("softmax")
_GUARDED = Where(IsNaN(_PROBABILITIES), 0, _PROBABILITIES)
_FINITE_SCORES = "its attention scores are finite before they are masked"
_FINITE_DATA = "the tensors that it gathers from at computed places are finite"


@family.whole_pass()
def lower_nan_guards(rw: Rewriter) -> int:
    """Where(IsNaN(p), 0, p) for p = Softmax(x) -> Softmax(Max(x, lowest)), times 0 where x is -inf"""
    for op in rw.program.main.ops if Spelling.NAN_GUARD in rw.target.lacks else ():
        if op.is_alive and op.kind == "Where" and (found := _GUARDED.match(op.output)):
            with rw.attempt():
                assume(rw, op, _without_nan(rw, found["softmax"]), _FINITE_SCORES)
    return rw.edit_count


def _without_nan(rw: Rewriter, softmax: Op) -> Value:
    x = softmax.inputs[0]
    terms = summed.inputs if (summed := made_by(x, "Add")) else [x]
    masks = [each for each in terms if not _are_scores(each)]
    if all((known := extremes(mask)) is not None and known[0] > -np.inf for mask in masks):
        return softmax.output
    lowest, mask = np.finfo(dtype_of(x)).min, masks[0] if len(masks) == 1 else x
    choice = made_by(mask, "Where")
    if (
        choice and [scalar(each) for each in choice.inputs[1:]] == [0, -np.inf] and mask is not x
    ):  # No infinity is left.
        is_open = cast(rw, choice.inputs[0], dtype_of(x))
        x = rw.op("Add", other_input(x.writers[0], mask), calc(rw, "Mul", calc(rw, "Sub", 1, is_open), lowest))
    else:
        closure = calc(rw, "Max", calc(rw, "Sub", calc(rw, "Min", mask, lowest), lowest), -1)  # -1 for -inf, else 0.
        is_open, floor = calc(rw, "Add", closure, 1), np.nextafter(lowest, -lowest)
        # What was -inf must stay below what was the lowest float, for a row may hold both.
        x = rw.op("Add", calc(rw, "Max", x, floor), calc(rw, "Mul", closure, floor - lowest))
    return rw.op("Mul", rw.op("Softmax", x, **softmax.attrs), is_open)


def _are_scores(value: Value) -> bool:
    scaling = made_by(value, "Mul", "Div", "Tanh", *VIEWS)
    return _are_scores(scaling.inputs[0]) if scaling else made_by(value, "MatMul") is not None


@lowers("Where", form=Spelling.INTEGER_ARITHMETIC)
def select_in_floats(op: Op, rw: Rewriter) -> None:
    """Where(c, a, b) -> Max(Min(a, s), Min(b, -s)), with s = inf where c holds and -inf elsewhere"""
    floats = Floats(rw)
    if is_float(op.output.dtype) and not (floats.is_plain(op.inputs[0]) and rw.can_make("Where", FLOAT32)):
        floats.replace(op, floats.select(*op.inputs))


@lowers("Cast", form=Spelling.INTEGER_ARITHMETIC)
def compute_in_floats(op: Op, rw: Rewriter) -> None:
    """Cast(f(integers or bools)) -> f(floats)"""
    x, floats = op.inputs[0], Floats(rw)
    if is_float(op.output.dtype) and dtype_of(x).kind in "ib" and not _is_cast_of(twin := floats.of(x), x):
        floats.replace(op, cast(rw, twin, dtype_of(op.output)))


def _is_cast_of(twin: Value, value: Value) -> bool:
    return (op := made_by(twin, "Cast")) is not None and op.inputs[0] is value


def _is_fed(indices: Value) -> bool:
    """Whether they are an input's own, at most moved."""
    while mover := made_by(indices, *VIEWS, "Slice", "Identity", "Cast"):
        indices = mover.inputs[0]
    return indices.is_input and not is_float(indices.dtype)


@lowers("Gather", "GatherElements", "GatherND", form=Spelling.INTEGER_ARITHMETIC)
def compute_indices_in_floats(op: Op, rw: Rewriter) -> None:
    """Gather(x, f(integers)) -> Gather(x, Cast(f(floats))), or MatMul(one-hot rows, x) where it takes no such index"""
    (x, indices), floats = op.inputs, Floats(rw)
    is_lookup = x.constant and not op.attrs.get("axis") and shape_of(x)[0] >= LEAST_ROWS and _is_fed(indices)
    if not is_float(x.dtype) or (op.kind == "Gather" and (indices.constant or is_lookup)):
        return
    if op.kind == "GatherND":
        flat = _flat_indices(op, floats)
        shape = shape_of(x)[shape_of(indices)[-1] :]
        rows = reshape(rw, x, [math.prod(shape_of(x)) // math.prod(shape), math.prod(shape)])
        floats.replace(op, reshape(rw, _gathered(floats, rows, flat, 0), shape_of(op.output)))
    elif (axis := axis_of(op, rank_of(x))) is None:
        return
    elif op.kind == "GatherElements":
        floats.replace(op, _gathered_elements(floats, x, indices, axis))
    elif Spelling.COMPUTED_INDICES in rw.target.lacks or not (_is_fed(indices) or _is_cast_float(indices)):
        floats.replace(op, reshape(rw, _gathered(floats, x, floats.of(indices), axis), shape_of(op.output)))


def _is_cast_float(indices: Value) -> bool:
    op = made_by(indices, "Cast")
    return op is not None and made_by(op.inputs[0], "Floor") is not None


def _flat_indices(op: Op, floats: Floats) -> Value:
    rw, (x, indices) = floats.rw, op.inputs
    *outer, depth = shape_of(indices)
    if op.attrs.get("batch_dims"):
        raise Declined("it has batch axes")
    stack = made_by(indices, "Concat")
    if stack and axis_of(stack, len(outer) + 1) == len(outer) and len(stack.inputs) == depth:
        parts = [floats.of(part) for part in stack.inputs]
    else:
        parts = [cut(rw, floats.of(indices), len(outer), axis, axis + 1) for axis in range(depth)]
    flat = None
    for part, size in zip(parts, shape_of(x), strict=False):
        place = floats.from_the_front(reshape(rw, part, [math.prod(outer), 1]), size)
        flat = place if flat is None else rw.op("Add", place, calc(rw, "Mul", flat, size))
    assert flat
    return flat


def _gathered(floats: Floats, x: Value, indices: Value, axis: int) -> Value:
    """The elements of a Gather in their order, in any shape. Its indices are floats."""
    rw = floats.rw
    if indices.constant:
        return rw.op("Gather", x, rw.constant(indices.constant.array().ravel(), INT64), axis=axis)
    if Spelling.COMPUTED_INDICES not in rw.target.lacks:
        x = reshape(rw, x, [*shape_of(x), 1]) if rank_of(x) == 1 else x  # Such a runtime has no vectors.
        flat = reshape(rw, indices, [1, math.prod(shape_of(indices))])
        return rw.op("Gather", x, cast(rw, rw.op("Floor", flat), INT64), axis=axis)  # Floor marks them as whole.
    return picked(floats, x, floats.one_hot(indices, shape_of(x)[axis]), axis)


def picked(floats: Floats, x: Value, rows: Value, axis: int) -> Value:
    """The entries along an axis that one-hot `rows` name."""
    rw, shape = floats.rw, shape_of(x)
    outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    if not (x.constant and all(np.isfinite(piece).all() for piece in x.constant.pieces())):
        floats.conditions[_FINITE_DATA] = None
    rows = cast(rw, rows, dtype_of(x))
    if outer == 1:  # With a leading 1, which may be taken for the batch.
        table = reshape(rw, x, [shape[axis], inner] if x.constant else [1, shape[axis], inner])
        return rw.op("MatMul", reshape(rw, rows, [1, *shape_of(rows)]), table)
    columns = build.transpose(rw, reshape(rw, x, [outer, shape[axis], inner]), [0, 2, 1])
    return build.transpose(rw, rw.op("MatMul", columns, build.transpose(rw, rows, [1, 0])), [0, 2, 1])


def _gathered_elements(floats: Floats, x: Value, indices: Value, axis: int) -> Value:
    rw, shape, size = floats.rw, shape_of(indices), shape_of(x)[axis]
    for other, length in enumerate(shape):
        x = x if other == axis else cut(rw, x, other, 0, length)
    perm = swap_with_last(axis, len(shape))
    count, twin = math.prod(shape) // max(shape[axis], 1), build.transpose(rw, floats.of(indices), perm)
    x, twin = reshape(rw, build.transpose(rw, x, perm), [count, size]), reshape(rw, twin, [count, shape[axis]])
    if Spelling.COMPUTED_INDICES in rw.target.lacks:
        floats.conditions[_FINITE_DATA] = None
        rows = cast(rw, reshape(rw, floats.one_hot(twin, size), [count, shape[axis], size]), dtype_of(x))
        found = rw.op("MatMul", rows, reshape(rw, x, [count, size, 1]))
    else:
        flat = calc(rw, "Add", floats.from_the_front(twin, size), np.arange(count)[:, None] * size)
        floats.conditions[SMALL_INTEGERS] = None
        found = _gathered(floats, reshape(rw, x, [1, count * size]), flat, 1)
    return build.transpose(rw, reshape(rw, found, [shape[each] for each in perm]), perm)
