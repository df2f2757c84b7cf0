"""What the verifier needs to know of ONNX's and Paddle's ops. Their names never clash, so one table serves both."""

from __future__ import annotations

import numpy as np

from progopt.optimizers.ir import ABSENT, Array, Op, Value

SMALL_ELEMENTS = 1024


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


CASTS = _names("Cast CastLike cast")
# These keep every element of their first operand once. The others of LAYOUT pick or repeat some.
REORDERING = _names(
    "Identity Reshape Flatten Squeeze Unsqueeze Transpose assign fetch reshape reshape2 flatten flatten2 "
    "flatten_contiguous_range squeeze squeeze2 unsqueeze unsqueeze2 transpose transpose2"
)
LAYOUT = REORDERING | CASTS | _names("Slice Split Expand Tile Gather GatherND Pad slice expand expand_v2 tile")
JOINS = _names("Concat Where Min Max concat stack combine where")
ARITHMETIC = _names(
    "Add Sub Mul Div scale add subtract multiply divide elementwise_add elementwise_sub elementwise_mul elementwise_div"
)
SUMS = _names("Add Sub add subtract elementwise_add elementwise_sub")
KINKS = _names("Abs Relu LeakyRelu Clip abs relu leaky_relu clip")
COMPARISONS = _names(
    "Equal Less LessOrEqual Greater GreaterOrEqual equal not_equal less_than less_equal greater_than greater_equal"
)
SIZES = _names("Shape Size shape shape64 numel size")
FILLS = _names("fill_constant full")
CONVOLUTIONS = _names("Conv ConvInteger conv2d conv3d depthwise_conv2d")
PRODUCTS = _names("MatMul matmul matmul_v2 mul")
LAYERS = CONVOLUTIONS | PRODUCTS | _names("Gemm ConvTranspose conv2d_transpose")
FUSED_ATTENTION = _names("Attention MultiHeadAttention GroupQueryAttention")
ATTENTION = FUSED_ATTENTION | _names("Softmax softmax")
RECURRENT = _names("LSTM GRU RNN DynamicQuantizeLSTM rnn")
# What these make of a NaN depends on where it lies.
RANKING = _names(
    "ReduceMax ReduceMin MaxPool GlobalMaxPool ArgMax ArgMin TopK Hardmax NonMaxSuppression reduce_max reduce_min max "
    "min pool2d pool3d arg_max arg_min argmax argmin top_k top_k_v2 topk argsort"
)
LOOPS = _names("Loop while")
# The values of their operands set the size of their result: of any operand, or of any but the first.
SIZED_BY_ANY = _names("Range ConstantOfShape range arange linspace fill_constant full_with_tensor sequence_mask")
SIZED_BY_OTHERS = _names(
    "Expand Tile Pad Resize Upsample OneHot CenterCropPad Col2Im DFT STFT AffineGrid MaxUnpool expand expand_v2 tile "
    "pad pad3d one_hot one_hot_v2 repeat_interleave nearest_interp nearest_interp_v2 bilinear_interp bilinear_interp_v2"
)

# By op: the operand that is a table and the one that indexes it, each as a position and a ProgramDesc slot.
LOOKUPS = {
    **dict.fromkeys(_names("Gather GatherElements GatherND gather gather_nd index_select"), ((0, "X"), (1, "Index"))),
    **dict.fromkeys(_names("GatherBlockQuantized ScatterElements ScatterND scatter"), ((0, "X"), (1, "Ids"))),
    **dict.fromkeys(_names("embedding lookup_table lookup_table_v2"), ((1, "W"), (0, "Ids"))),
}
# By op: the operand that holds the lengths of sequences.
LENGTHS = {
    **dict.fromkeys(_names("LSTM GRU RNN"), (4, "")),
    "ReverseSequence": (1, ""),
    "sequence_mask": (0, "X"),
    "rnn": (3, "SequenceLength"),
}

BOUNDED = _names("Sigmoid Tanh Softmax sigmoid tanh softmax")  # They flatten differences, but keep them apart.
SATURATING = BOUNDED | _names(
    "HardSigmoid Clip Relu Sign ArgMax ArgMin hard_sigmoid hardsigmoid clip relu arg_max argmax"
)
# Inside a model, these hide all but large changes of what they read.
ROUNDING = _names("Ceil Floor Round ceil floor round")
SELECTING = _names("NonMaxSuppression multiclass_nms multiclass_nms2 multiclass_nms3 matrix_nms")

# These pass a relative error on as it is, however large the value, or are steps, before which no rule may round.
TAME = (LAYOUT | JOINS | KINKS | COMPARISONS | ROUNDING | LAYERS | (ARITHMETIC - SUMS)) | _names(
    "Neg Sign Not And Or Xor IsNaN IsInf Log Sqrt Reciprocal Mod NonZero OneHot ArgMax ArgMin TopK ReduceMax ReduceMin "
    "MaxPool BatchNormalization If Scaler Binarizer TreeEnsemble TreeEnsembleRegressor TreeEnsembleClassifier log sqrt"
)


def name_of(op: Op) -> str:
    """The op's type without its domain or dialect."""
    return op.type.rpartition("::")[2].rpartition(".")[2]


def operand(op: Op, position: int = 0, slot: str = "X") -> Value:
    """An operand, by its slot if the op has slots. ABSENT if it is left out."""
    if not op.input_slots:
        return op.optional(position) or ABSENT
    return next(iter(op.slot(slot) or (op.slot("Input") if slot == "X" else [])), ABSENT)


def origin(value: Value) -> Value:
    """The value before any copies and casts."""
    for _ in range(8):  # Bounded, because a ProgramDesc variable may be a copy of itself.
        op = value.producer
        if not op or name_of(op) not in CASTS | {"Identity", "assign", "DequantizeLinear"}:
            break
        value = operand(op)
    return value


def small_array(value: Value) -> Array | None:
    """The elements of a small constant, as float64."""
    if (number := number_of(value)) is not None:
        return np.asarray(number, np.float64)
    tensor = origin(value).constant
    is_small = tensor is not None and tensor.dtype.kind in "fiu" and 0 < tensor.size <= SMALL_ELEMENTS
    return tensor.array().astype(np.float64) if tensor and is_small else None


def number_of(value: Value) -> float | None:
    """The only element of a constant."""
    value = origin(value)
    op = value.producer
    number = op.attrs.get("value") if op and name_of(op) in FILLS else None
    if value.constant:
        number = value.constant.item()
    return number if isinstance(number, int | float) else None
