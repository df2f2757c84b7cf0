"""The default, for an unknown next tool: no op or form that a common one handles worse than the source's."""

from progopt.optimizers.targets.fewest_ops import FEWEST_OPS
from progopt.optimizers.targets.forms import ON_REQUEST, Form

# Core ML lacks all of these, in one of its two formats or both, and has the ops that they would replace.
RECENT_OPS = frozenset(
    ["HardSwish", "Mish", "Swish", "RMSNormalization", "RotaryEmbedding"]
)  # `--opset` asks for them.
_RARE_OPS = (
    "HardSigmoid",
    "ReduceSumSquare",
    "ReduceL1",
    "ReduceL2",
    "ReduceLogSum",
    "GroupNormalization",
)  # OpenCV and ncnn misread some.

PORTABLE = FEWEST_OPS._replace(
    name="portable",
    summary="no op or form that a common runtime, converter or quantizer handles worse than the source's",
    avoids=RECENT_OPS.union(_RARE_OPS, set(Form) - ON_REQUEST),
)
