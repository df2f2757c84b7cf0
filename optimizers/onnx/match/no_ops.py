"""Small questions that rules of several families ask about a graph."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from progopt.optimizers.ir import DType, Op, Tensor, Value
from progopt.optimizers.onnx.facts.elements import uniform
from progopt.optimizers.onnx.facts.shapes.inference import broadcasts_into
from progopt.optimizers.onnx.model.op_sets import VIEWS
from progopt.optimizers.onnx.model.operands import perm_of
from progopt.optimizers.onnx.model.types import is_float, same_dtype

_NEUTRAL = {
    "Add": 0,
    "Sub": 0,
    "Or": 0,
    "Xor": 0,
    "Mul": 1,
    "Div": 1,
    "Pow": 1,
    "And": 1,
    "Max": -np.inf,
    "Min": np.inf,
}
_COMMUTATIVE = frozenset(["Add", "Mul", "And", "Or", "Xor", "Min", "Max", "Equal", "Sum"])


def operand_orders(op: Op) -> Iterator[tuple[Value, Value]]:
    """The two operands, and the other way round too if their order does not matter."""
    if len(op.inputs) == 2:
        yield op.inputs[0], op.inputs[1]
        if op.kind in _COMMUTATIVE:
            yield op.inputs[1], op.inputs[0]


def constant_operand(op: Op) -> tuple[Value, Tensor] | None:
    """The operands of `x op constant`."""
    return next(((x, other.constant) for x, other in operand_orders(op) if other.constant), None)


def passed_through(op: Op) -> Value | None:
    """The operand that an op returns unchanged, but for the sign of a zero."""
    x = op.inputs[0] if op.inputs else None
    if op.kind == "Identity":
        return x
    if op.kind in ("Cast", "CastLike"):
        return x if x and same_dtype(x.dtype, op.output.dtype) and _is_plain(x.dtype) else None
    for x, other in operand_orders(op) if op.kind in _NEUTRAL else ():
        if uniform(other) != _NEUTRAL[op.kind]:
            continue
        # An integer Pow goes through floats, and ones can still make the result larger.
        if (op.kind != "Pow" or is_float(x.dtype)) and broadcasts_into(other.dims, x.dims):
            return x
    return None


def _is_plain(dtype: DType | None) -> bool:
    """A Cast to a float8 type saturates, even from that type."""
    return dtype is not None and not dtype.name.startswith("float8")


def keeps_order(op: Op) -> bool:
    """Whether the result holds the first operand's elements in their order."""
    if op.kind != "Transpose":
        return op.kind in VIEWS
    dims, perm = op.inputs[0].dims, perm_of(op)
    moved = [axis for axis in perm or () if dims is None or dims[axis] != 1]
    return perm is not None and moved == sorted(moved)
