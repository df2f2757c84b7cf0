"""What TensorRT's ONNX parser imports, by docs/operators.md of onnx-tensorrt."""

from progopt.optimizers.targets.portable import PORTABLE
from progopt.optimizers.targets.quantized import Reads

_OPS = """
Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh Attention AveragePool BatchNormalization BlackmanWindow Cast
CastLike Ceil Celu Clip Concat Constant ConstantOfShape Conv ConvTranspose Cos Cosh CumSum DeformConv DepthToSpace
DequantizeLinear Div Dropout Einsum Elu Equal Erf Exp Expand EyeLike Flatten Floor Gather GatherElements GatherND Gelu
Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool Greater GreaterOrEqual GridSample GroupNormalization GRU HammingWindow
HannWindow HardSigmoid HardSwish Hardmax Identity If ImageScaler InstanceNormalization IsInf IsNaN LayerNormalization
LeakyRelu Less LessOrEqual Log LogSoftmax Loop LRN LSTM LpNormalization LpPool MatMul Max MaxPool Mean
MeanVarianceNormalization Min Mish Mod Mul Neg NonMaxSuppression NonZero Not OneHot Or Pad ParametricSoftplus Pow PRelu
QuantizeLinear RandomNormal RandomNormalLike RandomUniform RandomUniformLike Range Reciprocal ReduceL1 ReduceL2
ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize
ReverseSequence RMSNormalization RNN RoiAlign RotaryEmbedding Round STFT ScaledTanh Scan Scatter ScatterElements
ScatterND Selu Shape Shrink Sigmoid Sign Sin Sinh Size Slice Softmax Softplus Softsign SpaceToDepth Split Sqrt Squeeze
Sub Sum Tan Tanh TensorScatter ThresholdedRelu Tile TopK Transpose Trilu Unsqueeze Upsample Where Xor
"""
_DTYPES = "float64 float32 float16 bfloat16 float8_e4m3fn float4_e2m1fn int64 int32 int8 int4 uint8 bool"

TENSORRT = PORTABLE._replace(
    name="tensorrt",
    summary="lowers what TensorRT's ONNX parser lacks",
    avoids=PORTABLE.avoids | {"Attention"},  # It takes only some of that op's forms.
    ops=frozenset(_OPS.split()),
    dtypes=frozenset(_DTYPES.split()),
    opsets=range(9, 25),
    quantized=Reads.PAIRS | Reads.BLOCKS | Reads.SYMMETRIC_ONLY,
    device="TensorRT",
    table="the operator table of onnx-tensorrt 10.15",
)
