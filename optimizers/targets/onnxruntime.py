"""onnxruntime's own providers, with its `com.microsoft` ops."""

from progopt.optimizers.targets.fewest_ops import FEWEST_OPS
from progopt.optimizers.targets.quantized import Reads

ONNXRUNTIME = FEWEST_OPS._replace(
    name="onnxruntime",
    summary="what is measured fastest on its CPU provider",
    quantized=Reads.STANDARD | Reads.FUSED_OPS,
    runtime="onnxruntime",
)
ONNXRUNTIME_GPU = FEWEST_OPS._replace(
    name="onnxruntime-gpu",
    summary="the fused attention, norm and GELU ops that its GPU providers have kernels for",
    quantized=Reads.FUSED_OPS,
    runtime="onnxruntime",
    device="the GPU provider",
)
