"""Ops that turn a change in the last place of their input into a visible one. Upstream, only exact rules fire."""

from progopt.optimizers.ir import Op
from progopt.optimizers.onnx.operands import made_by
from progopt.optimizers.onnx.types import is_float

QUANTIZERS = frozenset(
    [
        "QuantizeLinear",
        "DynamicQuantizeLinear",
        "com.microsoft::QuantizeLinear",
        "com.microsoft::DynamicQuantizeMatMul",
        "com.microsoft::DynamicQuantizeLSTM",
        "com.microsoft::MatMulNBits",
    ]
)
_CARRY_A_PHASE = ("Mul", "Add", "Transpose", "Reshape", "Unsqueeze", "Squeeze", "Resize", "Cast")
_LOOK_BACK = 8


def magnifies_rounding(op: Op) -> bool:
    """A quantizer; the sine of a running sum, as in a vocoder; or the angle of a point, which wraps around."""
    if op.type in QUANTIZERS:
        return True
    if op.kind == "Atan":
        return made_by(op.inputs[0], "Div") is not None
    return op.kind in ("Sin", "Cos") and _is_running_sum(op)


def _is_running_sum(op: Op) -> bool:
    for _ in range(_LOOK_BACK):
        phase = next((value for value in op.inputs if not value.constant), op.inputs[0])
        if made_by(phase, "CumSum"):
            return is_float(phase.dtype)
        if (earlier := made_by(phase, *_CARRY_A_PHASE)) is None:
            return False
        op = earlier
    return False
