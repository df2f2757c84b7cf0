"""Ops that turn a change in the last place of their input into a visible one. Upstream, only exact rules fire."""

from collections import defaultdict

from progopt.optimizers.ir import ABSENT, Op, Program, Value
from progopt.optimizers.onnx.model.operands import made_by
from progopt.optimizers.onnx.model.types import is_float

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


_STEPS = frozenset(
    ["Floor", "Ceil", "Round", "Sign", "Mod", "Range", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"]
)
_PRODUCTS = ("Conv", "ConvTranspose", "MatMul", "Gemm")
# Their results do not sit exactly on a step, as those of arithmetic on counts and sizes do.
_LAYERS = frozenset([*_PRODUCTS, "LSTM", "GRU", "RNN", "Softmax", "Sigmoid", "Shape"])


def before_steps(program: Program) -> set[Op]:
    """The ops between the last layer and an op that rounds, truncates or compares, as in position buckets."""
    ops = list(program.walk())
    pending = [value for op in ops for value in _stepped_operands(op)]
    handovers = _handovers(program, ops) if pending else {}
    found: set[Op] = set()
    while pending:
        value = pending.pop()
        pending += handovers.pop(value, ())
        op = value.producer
        if op and op not in found and not _ends_layer(op) and not value.data:
            found.add(op)
            pending += [*op.inputs, *(result for block in op.blocks for result in block.outputs)]
    return found


def _ends_layer(op: Op) -> bool:
    if op.kind in ("Add", "BatchNormalization"):
        return any(made_by(value, *_PRODUCTS) for value in op.inputs)
    return op.kind in _LAYERS


def _stepped_operands(op: Op) -> list[Value]:
    if op.kind in ("Resize", "Upsample"):
        return op.inputs[1:3]
    if op.kind in _STEPS or (op.kind in ("Cast", "CastLike") and _is_whole(op.output)):
        return [value for value in op.inputs if not _is_whole(value)]
    return []


def _is_whole(value: Value) -> bool:
    return value.dtype is not None and value.dtype.kind in "iub"


def _handovers(program: Program, ops: list[Op]) -> dict[Value, list[Value]]:
    """Where the inputs of loop bodies and functions, and the results of calls, come from."""
    functions = defaultdict(list)
    for body in program.roots[1:]:
        functions[body.name].append(body)
    sources: dict[Value, list[Value]] = defaultdict(list)
    for op in ops:
        for body in op.blocks:
            for value in body.inputs:
                sources[value] += [*op.inputs, *body.outputs]
        for body in functions.get(op.type, ()):
            for parameter, argument in zip(body.inputs, op.inputs, strict=False):
                sources[parameter].append(argument)
            for result, returned in zip(op.outputs, body.outputs, strict=False):
                sources[result].append(returned)
    sources.pop(ABSENT, None)
    return sources
