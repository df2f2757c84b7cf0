"""What onnxruntime's Core ML provider takes, by its tools/mobile_helpers/coreml_supported_mlprogram_ops.md."""

from progopt.optimizers.targets.portable import PORTABLE
from progopt.optimizers.targets.quantized import Reads

# The table does not list Constant, which onnxruntime makes an initializer before any provider sees it.
_OPS = """
Add And ArgMax AveragePool Cast Ceil Clip Concat Constant Conv ConvTranspose Cos DepthToSpace Div Elu Erf Exp GatherND
Gelu Gemm GlobalAveragePool GlobalMaxPool GridSample GroupNormalization HardSigmoid Identity InstanceNormalization
LayerNormalization LeakyRelu MatMul Max MaxPool Mul Pow PRelu Reciprocal ReduceMax ReduceMean ReduceSum Relu Reshape
Resize Round Shape Sigmoid Sin Slice Softmax Softplus Split Sqrt Squeeze Sub Tanh Tile Transpose Unsqueeze Where
com.microsoft::FusedConv com.microsoft::QuickGelu
"""

COREML = PORTABLE._replace(
    name="coreml",
    summary="keeps to the ops of onnxruntime's Core ML provider where it can",
    ops=frozenset(_OPS.split()),
    falls_back=True,
    quantized=Reads.NOTHING,
    device="Core ML",
    table="the ML Program table of onnxruntime 1.32",
)
