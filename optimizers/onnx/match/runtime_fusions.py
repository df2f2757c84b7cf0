"""Spellings that runtimes fuse by themselves, but only when they are whole."""

from __future__ import annotations

from progopt.optimizers.ir import Op
from progopt.optimizers.onnx.match.formulas import constant_operand
from progopt.optimizers.onnx.match.ops import X, Y
from progopt.optimizers.onnx.model.operands import made_by, scalar
from progopt.optimizers.pattern import Number, Ops
from progopt.optimizers.targets import Form, Target


def is_gelu_half(op: Op) -> bool:
    """Whether this is the `* 0.5` of a spelled-out GELU. Runtimes fuse that pattern, so it must stay whole."""
    if op.kind != "Mul" or 0.5 not in map(scalar, op.inputs):
        return False
    nearby = [op, *(user for user in op.output.users if user.kind == "Mul")]
    for _ in range(3):
        nearby = [value.producer for each in nearby for value in each.inputs[:2] if value.producer]
        if any(each.kind in ("Erf", "Tanh") for each in nearby):
            return True
        nearby = [each for each in nearby if each.kind in ("Mul", "Add")]
    return False


def is_layer_norm_tail(op: Op) -> bool:
    """Whether it is the gain or bias of a spelled-out layer norm. Runtimes fuse that pattern, so it must stay whole."""
    found = constant_operand(op)
    if found and op.kind == "Add" and (gain := made_by(found[0], "Mul")):
        found = constant_operand(gain)
    quotient = found and made_by(found[0], "Div")
    return bool(quotient and made_by(quotient.inputs[0], "Sub") and made_by(quotient.inputs[1], "Sqrt"))


_ROOT = Ops("Sqrt")(Ops("ReduceMean")(Ops("Pow", "Mul")(X, ...), ...) + Y)
_RMS_NORM = X * (Ops("Reciprocal")(_ROOT) | 1 / _ROOT) | X / _ROOT
_SCORES = Ops("Div", "Mul")(Ops("MatMul")(...).named("product"), Number("scale")).named("scaling")
_BERT_WEIGHTS = Ops("Softmax")(_SCORES | _SCORES + Y)
_HEAD_STEPS = ("Add", "Reshape", "Transpose", "Transpose")


def must_stay_whole(op: Op, target: Target) -> bool:
    """Whether this product or quotient is part of a spelling that the target's optimizer looks for."""
    if not target.allows(Form.RESPELLED_RMS_NORM) and _is_in_rms_norm(op):
        return True
    return not target.allows(Form.RESPELLED_BERT) and _is_bert_scale(op)


def _is_in_rms_norm(op: Op) -> bool:
    """Whether it is the quotient or the gain of a spelled-out RMS norm."""
    gained = constant_operand(op) if op.kind == "Mul" else None
    return _RMS_NORM.match(gained[0] if gained else op.output) is not None


def is_in_rotation(op: Op) -> bool:
    """Whether it cuts one of the halves that `Concat(-second, first)` or products with two tables then turn."""
    readers = op.output.users
    if len(readers) == 2 and all(reader.kind == "Mul" for reader in readers):
        return True
    return any(
        reader.kind == "Neg" and (join := reader.output.only_user) and join.kind == "Concat" for reader in readers
    )


def _is_bert_scale(op: Op) -> bool:
    """Whether it scales the scores of an attention after their product, as BERT and its kin do."""
    reader = op.output.only_user if op.kind in ("Mul", "Div") else None
    softmax = reader.output.only_user if reader and reader.kind == "Add" else reader
    found = _BERT_WEIGHTS.match(softmax.output) if softmax and softmax.kind == "Softmax" else None
    return found is not None and found["scaling"] is op


def is_bert_projection(op: Op) -> bool:
    """Whether this MatMul and its bias give the queries, keys or values of such an attention."""
    reader = op.output.only_user
    if reader is None or reader.kind != "Add":
        return False
    for kind in _HEAD_STEPS:
        reader = reader.output.only_user if reader and reader.kind == kind else reader
    if reader is None or reader.kind != "MatMul":
        return False
    scaling = reader.output.only_user
    return _BERT_WEIGHTS.match(reader.inputs[0]) is not None or (scaling is not None and _is_bert_scale(scaling))
