"""Every standard rewrite whose result onnxruntime's CPU provider runs."""

from progopt.optimizers.targets.target import Kernel, Target

_SHORT_FLOATS = ("float32", "float16")
_ACTIVATIONS = ("Relu", "Clip", "Softmax", "LeakyRelu", "PRelu", "HardSigmoid", "HardSwish", "Gelu", "Mish", "Softplus")

FEWEST_OPS = Target(
    "fewest-ops",
    "every standard rewrite",
    kernels={
        **dict.fromkeys([*_ACTIVATIONS, "RotaryEmbedding"], Kernel(_SHORT_FLOATS)),
        "Gemm": Kernel((*_SHORT_FLOATS, "float64")),
        "Swish": Kernel(_SHORT_FLOATS, range(24, 25)),
        "Expand": Kernel(
            (*_SHORT_FLOATS, "float64", "bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)))
        ),
    },
)
