"""Proves that a score can be NaN or infinite only where the result is NaN in any case, as in self-attention."""

from __future__ import annotations

import numpy as np

from progopt.optimizers.ir import ABSENT, Op, Value
from progopt.optimizers.onnx.match.formulas import constant_operand, scaling
from progopt.optimizers.onnx.model.contrib import acts_as
from progopt.optimizers.onnx.model.op_sets import NORMS, VIEWS
from progopt.optimizers.onnx.model.operands import known_dims, perm_of, windows_of
from progopt.optimizers.onnx.model.types import is_float

_LAYOUT = (*VIEWS, "Slice", "Gather", "Transpose", "Expand", "Concat", "Split", "Pad")
_KEEP_FINITE = (*_LAYOUT, *NORMS, "MatMul", "Add", "Sub", "Mul", "Neg", "Cos", "Sin", "Cast", "RotaryEmbedding")
_MOST_STEPS = 100


def common_source(queries: Value, keys: Value, values: Value) -> Value | None:
    """The tokens that all three project. One that is not finite spoils all of its value, and so all of its batch."""
    source = _projected_tokens(values)
    return source if source and _are_finite_with(source, [queries, keys]) else None


def _projected_tokens(value: Value) -> Value | None:
    """`x`, if each row of `value` comes from the same row of `x @ W`."""
    token_axis = len(value.dims or ()) - 2
    for _ in range(_MOST_STEPS):
        op = value.producer
        if op is None or not op.inputs:
            return None
        source = found[0] if (found := constant_operand(op)) else op.inputs[0]
        if not _keeps_batch(op, source, value):
            return None
        dims = known_dims(value)
        if op.kind == "Transpose":
            token_axis = (perm_of(op) or ())[token_axis]
        elif known_dims(source)[: token_axis + 1] != dims[: token_axis + 1]:
            return None
        elif op.kind == "MatMul":
            return source if token_axis == 1 and len(dims) == 3 else None
        elif op.kind not in ("Reshape", "Split", "Slice", "Add", "Mul"):
            return None
        value = source
    return None


def _are_finite_with(source: Value, values: list[Value]) -> bool:
    """Whether each batch of the values is finite, overflow apart, if that batch of `source` is."""
    pending = [(value, True) for value in values]
    seen = set()
    while pending:
        value, is_same_batch = entry = pending.pop()
        if entry in seen or (value is source and is_same_batch) or _is_finite_data(value):
            continue
        seen.add(entry)
        op = value.producer
        if op is None or not _keeps_finite(op) or len(seen) > _MOST_STEPS:
            return False
        pending += [(each, is_same_batch and _keeps_batch(op, each, value)) for each in op.inputs if each is not ABSENT]
    return True


def _keeps_finite(op: Op) -> bool:
    return (op.kind != "" and acts_as(op) in _KEEP_FINITE and op.attrs.get("epsilon", 1) > 0) or scaling(op) is not None


def _is_finite_data(value: Value) -> bool:
    if value.constant and is_float(value.dtype):
        return all(np.isfinite(piece).all() for piece in value.constant.pieces())
    return value.dtype is not None and value.dtype.kind in "iub"


def _keeps_batch(op: Op, operand: Value, result: Value) -> bool:
    if not operand.dims or operand.dims[:1] != (result.dims or ())[:1] or op.kind in ("Gather", "Pad"):
        return False
    if op.kind == "Slice":
        return 0 not in (windows_of(op) or [0])
    if op.kind == "Transpose":
        return (perm_of(op) or (1,))[0] == 0
    return op.kind in VIEWS or len(operand.dims) == len(known_dims(result))
