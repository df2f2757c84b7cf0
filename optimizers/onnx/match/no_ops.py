"""Small questions that rules of several families ask about a graph."""

from __future__ import annotations

import numpy as np

from progopt.optimizers.ir import DType, Op, Value
from progopt.optimizers.onnx.facts.elements import uniform
from progopt.optimizers.onnx.facts.shapes.inference import broadcasts_into
from progopt.optimizers.onnx.match.ops import (
    X,
    Y,
)
from progopt.optimizers.onnx.model.op_sets import VIEWS
from progopt.optimizers.onnx.model.operands import perm_of
from progopt.optimizers.onnx.model.types import is_float, same_dtype
from progopt.optimizers.pattern import Ops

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
_BINARY = Ops(*_NEUTRAL)(X, Y)


def passed_through(op: Op) -> Value | None:
    """The operand that an op returns unchanged, but for the sign of a zero."""
    x = op.inputs[0] if op.inputs else None
    if op.kind == "Identity":
        return x
    if op.kind in ("Cast", "CastLike"):
        return x if x and same_dtype(x.dtype, op.output.dtype) and _is_plain(x.dtype) else None
    for found in _BINARY.bind(op.output, None, {}) if op.outputs else ():
        operand: Value = found["x"]
        if uniform(found["y"]) != _NEUTRAL[op.kind]:
            continue
        # An integer Pow goes through floats, and ones can still make the result larger.
        if (op.kind != "Pow" or is_float(operand.dtype)) and broadcasts_into(found["y"].dims, operand.dims):
            return operand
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
