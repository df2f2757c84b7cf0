"""Reads a few elementwise ops as a formula, whatever order the exporter wrote them in."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from progopt.optimizers.ir import Op, Tensor, Value
from progopt.optimizers.onnx.facts.shapes.inference import broadcasts_into
from progopt.optimizers.onnx.match.ops import X
from progopt.optimizers.onnx.model.operands import made_by, only_read_here, scalar
from progopt.optimizers.onnx.model.types import is_float
from progopt.optimizers.pattern import Constant, Number, Ops

_DEPTH = 5  # No formula that we look for is deeper, and the limit keeps long chains linear.
_ROUNDINGS = 2
_Binary = Ops("Add", "Sub", "Mul", "Div", "Min", "Max")
_WITH_CONSTANT, _WITH_NUMBER = _Binary(X, Constant("c")), _Binary(X, Number("number"))


def number_beside(value: Value, x: Value) -> float | None:
    """The finite float that `value` holds, if combining it with `x` leaves the shape of `x`."""
    number = scalar(value) if is_float(value.dtype) else None
    return number if number is not None and math.isfinite(number) and broadcasts_into(value.dims, x.dims) else None


def with_number(op: Op) -> tuple[Value, float] | None:
    """The operands of `x op number`."""
    found = _WITH_NUMBER.match(op.output)
    return (found["x"], found["number"]) if found else None


def is_rounded(number: float, exact: float, like: Value) -> bool:
    """Whether `number` is `exact`, but for rounding to the type of `like`."""
    return (
        like.dtype is not None
        and is_float(like.dtype)
        and math.isclose(number, exact, rel_tol=_ROUNDINGS * float(np.finfo(like.dtype).eps))
    )


def fits_attribute(number: float) -> bool:
    """Whether a float attribute holds `number` at full precision. Zero does not count."""
    limits = np.finfo(np.float32)
    return float(limits.tiny) <= abs(number) <= float(limits.max)


def scaling(op: Op | None) -> tuple[Value, float] | None:
    """`x` and `s`, if the op computes `s * x` for a number `s` that is not 0."""
    if op and op.kind == "Neg":
        return op.inputs[0], -1.0
    if op and op.kind in ("Mul", "Div") and (found := with_number(op)) and found[1]:
        return found[0], found[1] if op.kind == "Mul" else 1 / found[1]
    return None


def unscaled(value: Value) -> tuple[Value, float]:
    """`value` as `s * x`, through ops that nothing else reads."""
    scale = 1.0
    for _ in range(_DEPTH):
        if not (found := scaling(only_read_here(value, "Mul", "Div", "Neg"))):
            break
        value, scale = found[0], scale * found[1]
    return value, scale


class Line(NamedTuple):
    """`slope * x + shift`"""

    x: Value
    slope: float
    shift: float


def line_of(value: Value) -> Line:
    """`value` as a line with at most one addition, through ops that nothing else reads."""
    value, outer = unscaled(value)
    op = only_read_here(value, "Add", "Sub")
    if op and (found := with_number(op)):
        term, sign, shift = found[0], 1, found[1] if op.kind == "Add" else -found[1]
    elif op and (number := number_beside(op.inputs[0], op.inputs[1])) is not None:
        term, sign, shift = op.inputs[1], -1, number
    else:
        return Line(value, outer, 0.0)
    x, inner = unscaled(term)
    return Line(x, outer * sign * inner, outer * shift)


def product_of(op: Op, depth: int = _DEPTH) -> tuple[list[Value], float]:
    """The op's result as factors and a number, through ops that nothing else reads."""
    if found := scaling(op):
        operands, scale = [found[0]], found[1]
    elif op.kind == "Mul":
        operands, scale = op.inputs, 1.0
    else:
        return [op.output], 1.0
    factors = []
    for value in operands:
        inner = only_read_here(value, "Mul", "Div") if depth else None
        more, number = product_of(inner, depth - 1) if inner else ([value], 1.0)
        factors += more
        scale *= number
    return factors, scale


def polynomial_in(x: Value, value: Value, depth: int = _DEPTH) -> dict[int, float] | None:
    """The coefficients of `value` by power of `x`. None if terms meet, since they might cancel."""
    if value is x:
        return {1: 1.0}
    if (number := number_beside(value, x)) is not None:
        return {0: number}
    op = made_by(value, "Add", "Mul", "Div", "Neg", "Pow")
    if op is None or not depth:
        return None
    if op.kind == "Pow":
        base, exponent = op.inputs
        is_plain = base is x and scalar(exponent) in (2, 3) and broadcasts_into(exponent.dims, x.dims)
        return {int(scalar(exponent)): 1.0} if is_plain else None
    if found := scaling(op):
        first, second = polynomial_in(x, found[0], depth - 1), {0: found[1]}
        return first and _multiplied(first, second)
    parts = [part for each in op.inputs if (part := polynomial_in(x, each, depth - 1))]
    if len(parts) != 2 or op.kind == "Div":
        return None
    if op.kind == "Mul":
        return _multiplied(*parts)
    return None if parts[0].keys() & parts[1].keys() else parts[0] | parts[1]


def _multiplied(first: dict[int, float], second: dict[int, float]) -> dict[int, float] | None:
    if min(len(first), len(second)) > 1:
        return None
    return {p + q: a * b for p, a in first.items() for q, b in second.items()}


def constant_operand(op: Op) -> tuple[Value, Tensor] | None:
    """The operands of `x op constant`."""
    found = _WITH_CONSTANT.match(op.output)
    return (found["x"], found["c"].constant) if found else None
