"""onnxruntime's own providers, with its `com.microsoft` ops."""

from progopt.optimizers.targets.fewest_ops import FEWEST_OPS
from progopt.optimizers.targets.forms import Form
from progopt.optimizers.targets.quantized import Reads
from progopt.optimizers.targets.target import Kernel


def _own(names: str) -> frozenset[str]:
    return frozenset(f"com.microsoft::{name}" for name in names.split())


_ATTENTION = _own("MultiHeadAttention RotaryEmbedding")
_FUSED = _ATTENTION | _own("SkipLayerNormalization SkipSimplifiedLayerNormalization Gelu BiasGelu FastGelu QuickGelu")

ONNXRUNTIME = FEWEST_OPS._replace(
    name="onnxruntime",
    summary="what is measured fastest on its CPU provider",
    kernels={**FEWEST_OPS.kernels, **dict.fromkeys(_ATTENTION, Kernel(("float32",)))},
    # It fuses norms and GELUs by itself. Its skip norm takes three times as long as a Sum and a LayerNormalization.
    wants=_ATTENTION | {Form.SUM_BEFORE_NORM},
    # A Gemm is no faster than a MatMul and its Add, and it holds the bias that BiasGelu would add in passing.
    avoids=frozenset(["Gemm", Form.RESPELLED_RMS_NORM]),
    quantized=Reads.STANDARD | Reads.FUSED_OPS,
    runtime="onnxruntime",
)
ONNXRUNTIME_GPU = FEWEST_OPS._replace(
    name="onnxruntime-gpu",
    summary="the fused attention, norm and GELU ops that its GPU providers have kernels for",
    kernels={**FEWEST_OPS.kernels, **dict.fromkeys(_FUSED, Kernel(("float32", "float16")))},
    wants=_FUSED,
    # A Gemm would hold the bias that the fused ops take, and Swish and RotaryEmbedding have rivals among them.
    avoids=frozenset(["Gemm", "Swish", "RotaryEmbedding", Form.RESPELLED_RMS_NORM]),
    quantized=Reads.FUSED_OPS,
    runtime="onnxruntime",
    device="the GPU provider",
)
