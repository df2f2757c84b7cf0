"""Where a change in the last place of a float can change a result by a whole step."""

from progopt.optimizers.ir import Op, Program
from progopt.optimizers.onnx.types import DTYPES

_STEPS = frozenset(
    ["Floor", "Ceil", "Round", "Sign", "Mod", "Range", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"]
)
# Their results do not sit exactly on a step, as those of arithmetic on counts and sizes do.
_LAYERS = frozenset(["Conv", "ConvTranspose", "MatMul", "Gemm", "LSTM", "GRU", "RNN", "Softmax", "Sigmoid", "Shape"])


def before_steps(program: Program) -> set[Op]:
    """The ops between the last layer and an op that rounds, truncates or compares, as in position buckets."""
    pending = []
    for op in program.walk():
        if op.kind in _STEPS or (op.kind == "Cast" and _truncates(op)):
            pending += [value for value in op.inputs if value.dtype is None or value.dtype.kind not in "iub"]
        elif op.kind in ("Resize", "Upsample"):
            pending += op.inputs[1:3]
    found: set[Op] = set()
    while pending:
        value = pending.pop()
        op = value.producer
        if op and op not in found and op.kind not in _LAYERS and not value.data:
            found.add(op)
            pending += [*op.inputs, *(result for block in op.blocks for result in block.outputs)]
    return found


def _truncates(cast: Op) -> bool:
    dtype = DTYPES.get(cast.attrs["to"])
    return dtype is not None and dtype.kind in "iub"
