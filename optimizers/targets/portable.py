"""The default, for an unknown next tool: no op or form that a common one handles worse than the source's."""

from progopt.optimizers.targets.fewest_ops import FEWEST_OPS
from progopt.optimizers.targets.forms import ON_REQUEST, Form

# Core ML lacks these, in one of its two formats or both, and has the ops that they would replace.
_SPLIT_CORE_ML = ("HardSigmoid", "HardSwish", "Mish", "Swish", "RMSNormalization", "RotaryEmbedding")
_RARE_REDUCTIONS = ("ReduceSumSquare", "ReduceL1", "ReduceL2", "ReduceLogSum")  # The same, and ncnn lacks some.

PORTABLE = FEWEST_OPS._replace(
    name="portable",
    summary="no op or form that a common runtime, converter or quantizer handles worse than the source's",
    # onnxruntime's int4 quantizer skips a Gemm, and ncnn misreads one whose rows were a batch of sequences.
    avoids=frozenset(["Gemm", *_SPLIT_CORE_ML, *_RARE_REDUCTIONS, *set(Form) - ON_REQUEST]),
)
