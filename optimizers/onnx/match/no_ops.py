"""Small questions that rules of several families ask about a graph."""

from __future__ import annotations

import numpy as np

from progopt.optimizers.ir import DType, Op, Value
from progopt.optimizers.ir.declared import dtype_name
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
_ORDERED = ("Sub", "Div", "Pow")


def passed_through(op: Op) -> Value | None:
    """The operand that an op returns unchanged, but for the sign of a zero."""
    if op.kind == "Identity":
        return op.inputs[0]
    if op.kind in ("Cast", "CastLike"):
        x = op.inputs[0]
        return x if same_dtype(x.dtype, op.output.dtype) and _is_plain(x.dtype) else None
    if op.kind not in _NEUTRAL or len(op.inputs) != 2:
        return None
    first, second = op.inputs
    return _beside_neutral(op, first, second) or (None if op.kind in _ORDERED else _beside_neutral(op, second, first))


def _beside_neutral(op: Op, x: Value, other: Value) -> Value | None:
    # An integer Pow goes through floats, and ones can still make the result larger.
    is_neutral = uniform(other) == _NEUTRAL[op.kind] and (op.kind != "Pow" or is_float(x.dtype))
    return x if is_neutral and broadcasts_into(other.dims, x.dims) else None


def _is_plain(dtype: DType | None) -> bool:
    """A Cast to a float8 type saturates, even from that type."""
    return not (dtype_name(dtype) or "").startswith("float8")


def keeps_order(op: Op) -> bool:
    """Whether the result holds the first operand's elements in their order."""
    if op.kind != "Transpose":
        return op.kind in VIEWS
    dims, perm = op.inputs[0].dims, perm_of(op)
    moved = [axis for axis in perm or () if dims is None or dims[axis] != 1]
    return perm is not None and moved == sorted(moved)
