"""Spellings that runtimes fuse by themselves, but only when they are whole."""

from __future__ import annotations

from progopt.optimizers.ir import Op
from progopt.optimizers.onnx.match.formulas import constant_operand
from progopt.optimizers.onnx.model.operands import made_by, scalar


def is_gelu_half(op: Op) -> bool:
    """Whether this is the `* 0.5` of a spelled-out GELU. Runtimes fuse that pattern, so it must stay whole."""
    if op.kind != "Mul" or not any(scalar(value) == 0.5 for value in op.inputs):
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
