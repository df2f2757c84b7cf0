"""Sets of ops that share a property."""

from __future__ import annotations

# One input of data, and a result of its type and shape. Each element depends on the one in its place alone.
POINTWISE = frozenset([
    "Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "BitwiseNot", "Ceil", "Celu", "Clip", "Cos", "Cosh",
    "Elu", "Erf", "Exp", "Floor", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Log", "Mish", "Neg", "Not",
    "Reciprocal", "Relu", "Round", "Selu", "Shrink", "Sigmoid", "Sign", "Sin", "Sinh", "Softplus", "Softsign",
    "Sqrt", "Swish", "Tan", "Tanh", "ThresholdedRelu",
])  # fmt: skip
ARITHMETIC = frozenset(
    [
        "Add",
        "Sub",
        "Mul",
        "Div",
        "Pow",
        "Mod",
        "Min",
        "Max",
        "Sum",
        "Mean",
        "BitShift",
        "BitwiseAnd",
        "BitwiseOr",
        "BitwiseXor",
    ]
)
PREDICATES = frozenset(["Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "And", "Or", "Xor"])
BROADCASTING = ARITHMETIC | PREDICATES | {"Where"}

REDUCTIONS = frozenset(
    f"Reduce{name}" for name in ["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "LogSum", "LogSumExp", "SumSquare"]
)

VIEWS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")  # They keep the elements in their order.
MOVES = (*VIEWS, "Identity", "Expand", "Tile", "Transpose", "Slice", "Gather")

CALL = "call"  # The kind of an op that calls a local function.
RANDOM_OPS = frozenset(
    ["RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial"]
)
QUANTIZATION_PAIR = frozenset(["QuantizeLinear", "DequantizeLinear"])

NORMS = ("LayerNormalization", "RMSNormalization")
