"""Norms that are spelled out."""

from __future__ import annotations

from progopt.optimizers.ir import Op, Value
from progopt.optimizers.onnx.match.formulas import constant_operand
from progopt.optimizers.onnx.match.ops import Pow, Reciprocal, Sqrt, X, Y
from progopt.optimizers.onnx.model.contrib import acts_as
from progopt.optimizers.onnx.model.op_sets import NORMS
from progopt.optimizers.onnx.model.operands import made_by, rank, reduced_axes
from progopt.optimizers.pattern import Constant, Number, Ops, Pattern

Mean = Ops("ReduceMean", "GlobalAveragePool")
MEAN = Mean(X, ...).shared.named("mean")
CENTERED = (X - MEAN).shared.named("centering")
GAIN = Constant("gain")


def square(x: Pattern) -> Pattern:
    return x * x | Pow(x, 2)


def _radicand(x: Pattern) -> Pattern:
    variance = Mean(square(x).shared, ...).named("variance")
    return variance + Number("epsilon") | variance


def _inverse_spread(x: Pattern) -> Pattern:
    inverse = Reciprocal(Sqrt(_radicand(x))) | 1 / Sqrt(_radicand(x)) | Pow(_radicand(x), -0.5)
    return inverse | inverse.shared * GAIN


def _normalized(x: Pattern) -> Pattern:
    return x / Sqrt(_radicand(x)) | x * _inverse_spread(x)


LAYER_NORM, RMS_NORM = _normalized(CENTERED), _normalized(X)
_FACTOR = _inverse_spread(CENTERED).shared.where(lambda factor: len(factor.uses) == 2).named("factor")
DISTRIBUTED_LAYER_NORM = X * _FACTOR + (Y - MEAN * _FACTOR)  # TensorFlow's spelling. Y is the bias.


def averaged_axes(mean: Op) -> tuple[int, ...] | None:
    """The axes of a mean that keeps the rank."""
    if not mean.attrs.get("keepdims", 1):
        return None
    return reduced_axes(mean) if mean.kind == "ReduceMean" else tuple(range(2, rank(mean.output) or 0))


def is_normalized(value: Value) -> bool:
    """Whether it is the result of a norm, one op or spelled out, with or without gain and bias."""
    for kind in ("Add", "Mul"):
        if (op := made_by(value, kind)) and (found := constant_operand(op)):
            value = found[0]
    if (op := value.producer) and op.kind and acts_as(op) in NORMS:
        return value is op.output
    return RMS_NORM.match(value) is not None  # A layer norm is that of the centered value.
