"""Masks with which onnxruntime's Attention answers as Softmax does.

It gives zeros for a row whose mask is all minus infinity or the lowest float. Softmax gives NaN for the first, and
attends evenly for the second, which is what left padding relies on.
"""

from __future__ import annotations

import functools

import numpy as np

from progopt.optimizers.common.affine import may_carry
from progopt.optimizers.ir import Array, Value
from progopt.optimizers.onnx.emit import build
from progopt.optimizers.onnx.facts.elements import uniform
from progopt.optimizers.onnx.model.op_sets import VIEWS
from progopt.optimizers.onnx.model.operands import known_data, made_by, scalar
from progopt.optimizers.onnx.model.types import BOOL, FLOAT16, FLOAT32, code_of, same_dtype
from progopt.optimizers.rewriter import Rewriter

_LOWEST = np.finfo(FLOAT32).min
_STEP_TO_ZERO = np.nextafter(np.float32(1), np.float32(0))  # A float times it is its neighbour towards zero.
_SELECTIONS = (*VIEWS, "Expand", "Tile", "Transpose", "Slice", "Gather")
_ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply}
_DEPTH = 8
_LAST_WHOLE = 2.0**24  # Beside a larger float32, a score loses even its whole part.
_HALF_FILL = -1e4  # Far below any score, and far enough from float16's end to take one.
SWAMPING_FILL = -1e30  # Adding a score to it changes nothing.


def extremes(mask: Value, depth: int = _DEPTH) -> Array | None:
    """The least, the least finite and the greatest value that a mask can hold. None if NaN or +inf is possible."""
    if mask.constant is not None:
        return _condensed([_condensed([piece]) for piece in mask.constant.pieces()])
    if (number := uniform(mask)) is not None:
        return _condensed([np.array(number, FLOAT32)])
    op = made_by(mask, *_SELECTIONS, *_ARITHMETIC, "Where", "Trilu", "Cast")
    if op is None or not depth:
        return None
    if op.kind == "Cast":
        return np.array([0, 1], FLOAT32) if same_dtype(op.inputs[0].dtype, BOOL) else None
    operands = op.inputs[1:] if op.kind == "Where" else op.inputs if op.kind in _ARITHMETIC else op.inputs[:1]
    parts = [part for value in operands if (part := extremes(value, depth - 1)) is not None]
    if len(parts) < len(operands):
        return None
    if op.kind not in _ARITHMETIC:
        return _condensed([*parts, np.zeros(1 if op.kind == "Trilu" else 0, FLOAT32)])
    with np.errstate(all="ignore"):
        corners = _ARITHMETIC[op.kind].outer(*parts)
    # Between a finite corner and an infinite one lies the lowest float.
    return _condensed([corners, np.maximum(corners, _LOWEST)])


def rounds_scores(mask: Value) -> bool:
    """Whether it closes with a number, such as -1e4, that takes some of a score's digits and leaves the others."""
    known = extremes(mask)
    return known is not None and known[1] > SWAMPING_FILL and not may_carry(known[1], FLOAT32)


def _condensed(parts: list[Array | None]) -> Array | None:
    known = [part.ravel() for part in parts if part is not None]
    if len(known) < len(parts):
        return None
    numbers = np.concatenate(known)
    if not numbers.size or not (numbers < np.inf).all():
        return None
    greatest = numbers.max()
    return np.array([numbers.min(), numbers.min(where=numbers > -np.inf, initial=greatest), greatest], FLOAT32)


def total(rw: Rewriter, terms: list[Value]) -> Value | None:
    return functools.reduce(functools.partial(rw.op, "Add"), terms) if terms else None


def lifted(rw: Rewriter, terms: list[Value]) -> list[Value]:
    """The terms of a mask, all lifted or none: what one of them closes must stay level with what another closes."""
    higher = [_lifted_constants(rw, term) for term in terms]
    return higher if all((known := extremes(term)) is not None and _LOWEST not in known for term in higher) else terms


def _lifted_constants(rw: Rewriter, mask: Value) -> Value:
    """Where(c, 0, lowest) with the next float in place of the lowest, which costs no op."""
    choice = made_by(mask, "Where")
    if choice is None or {scalar(value) for value in choice.inputs[1:]} != {0, float(_LOWEST)}:
        return mask
    branches = [known_data(value).array() * _STEP_TO_ZERO for value in choice.inputs[1:]]
    return rw.op("Where", choice.inputs[0], *map(rw.constant, branches))


def repaired(rw: Rewriter, mask: Value, *, wants_zeros: bool) -> Value:
    """The mask without the lowest float and, unless the source turns them into zeros, with NaN in rows of -inf."""
    known = extremes(mask)
    if known is None or _LOWEST in known:
        mask = rw.op("Mul", mask, rw.constant(_STEP_TO_ZERO))
    if wants_zeros or (known is not None and known[0] > -np.inf) or _has_no_closed_row(mask):
        return mask
    peak = build.with_axes(rw, "ReduceMax", mask, [-1]) if mask.dims else mask
    return rw.op("Add", mask, rw.op("Sub", peak, peak))


def may_exceed_half(mask: Value) -> bool:
    return (known := extremes(mask)) is None or bool(np.abs(known[1:]).max() > np.finfo(FLOAT16).max)


def narrowed(rw: Rewriter, mask: Value) -> tuple[Value, Value]:
    """The mask within float16's range, and for each row a factor for its query.

    No float16 swamps the scores of a row that is all masked. A query of zeros makes them level instead.
    """
    peak = build.with_axes(rw, "ReduceMax", mask, [3])
    is_open = rw.op("Less", rw.op("Abs", peak), rw.constant(_LAST_WHOLE, FLOAT32))
    shifted = rw.op("Sub", mask, peak)
    if build.opset(rw) < 11:
        clipped = rw.op("Clip", shifted, min=_HALF_FILL, max=0.0)
    else:
        clipped = rw.op("Clip", shifted, rw.constant(_HALF_FILL, FLOAT32), rw.constant(0, FLOAT32))
    return clipped, rw.op("Cast", is_open, to=code_of(FLOAT32))


def _has_no_closed_row(mask: Value) -> bool:
    tensor = mask.constant
    return tensor is not None and all(np.atleast_1d(piece > -np.inf).any(-1).all() for piece in tensor.pieces())
