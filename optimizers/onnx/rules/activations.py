"""Activations that are spelled out, as the one op that the model's opset has.

Log(1 + Exp(x)), Log(Softmax(x)) and Exp(x) / ReduceSum(Exp(x)) stay: they overflow where the one op does not.
"""

import itertools
import math

import numpy as np

from progopt.optimizers.ir import Op, Value
from progopt.optimizers.onnx.emit import build
from progopt.optimizers.onnx.facts.shapes.inference import broadcasts_into
from progopt.optimizers.onnx.match import formulas
from progopt.optimizers.onnx.match.formulas import is_rounded
from progopt.optimizers.onnx.match.ops import (
    Abs,
    Exp,
    HardSigmoid,
    Log,
    Max,
    Min,
    ReduceMax,
    ReduceSum,
    Relu,
    Sigmoid,
    Softplus,
    Tanh,
    Where,
    X,
    Y,
)  # fmt: skip
from progopt.optimizers.onnx.model.operands import clip_bounds, made_by, only_read_here, rank, reduced_axes, scalar
from progopt.optimizers.onnx.model.types import FLOAT32, same_dtype
from progopt.optimizers.pattern import Constant, Number, Operand, Ops, Pattern
from progopt.optimizers.registry import Family, Phase
from progopt.optimizers.rewriter import Rewriter

family = Family("activations", "onnx", Phase.FUSE)

LOW, HIGH, SLOPE = Number("low"), Number("high"), Constant("slope")
SOFTPLUS = Softplus(X) | Log(Exp(X) + 1)
Greater, Less = Ops("Greater", "GreaterOrEqual"), Ops("Less", "LessOrEqual")

_GELU_ARGUMENTS = {
    "Erf": {1: math.sqrt(0.5)},
    "Tanh": {1: math.sqrt(2 / math.pi), 3: math.sqrt(2 / math.pi) * 0.044715},
}
_SOFTPLUS_THRESHOLDS = (15, 88)  # From the first on, Softplus(x) rounds to x. Past the second, Exp overflows.


def _x_below(threshold: Operand) -> Pattern:
    return (Less(X, threshold) | Greater(threshold, X)).shared


def _x_above_else(threshold: Operand, otherwise: Pattern) -> Pattern:
    x_above = (Greater(X, threshold) | Less(threshold, X)).shared
    return Where(x_above, X, otherwise) | Where(_x_below(threshold), otherwise, X)


@family.rewrite(Min(Max(X, LOW), HIGH) | Max(Min(X, HIGH), LOW) | Min(Relu(X), HIGH) | Max(X, 0))
def fuse_clip(rw: Rewriter, op: Op, x: Value, low: float = 0.0, high: float | None = None) -> Value | None:
    """Min(Max(x, a), b), Max(Min(x, b), a) -> Clip(x, a, b), Relu included; Max(x, 0) -> Relu(x)"""
    if not rw.may_flip_zero(op):
        return None
    if high is None:
        return rw.op("Relu", x)
    if low > high:
        return None
    if build.opset(rw) < 11:
        return rw.op("Clip", x, min=low, max=high)
    return rw.op("Clip", x, rw.constant(low, x.dtype), rw.constant(high, x.dtype))


@family.rewrite(
    Where(_x_below(0), 0, X)  # NaN takes the last branch.
    | _x_above_else(0, X * SLOPE)
    | Max(X, X * SLOPE.where(lambda slope: 0 < (scalar(slope) or 0) < 1))
    | Relu(X) + Min(X, 0) * SLOPE
    | Relu(X) + Relu((-X).named("negation")) * SLOPE
)
def fuse_rectifier(
    rw: Rewriter, op: Op, x: Value, slope: Value | None = None, negation: Op | None = None
) -> Value | None:
    """Where(x < 0, a * x, x), Max(x, a * x), Relu(x) + a * Min(x, 0) -> LeakyRelu, PRelu or, if a is 0, Relu"""
    if not rw.may_flip_zero(op):
        return None
    if slope is None:
        return rw.op("Relu", x)
    assert slope.constant
    slopes = -slope.constant.array() if negation else slope.constant.array()
    if not (broadcasts_into(slope.dims, x.dims) and np.isfinite(slopes).all() and slopes.all()):
        return None
    if slopes.size == 1:
        return rw.op("LeakyRelu", x, alpha=slopes.item())
    return rw.op("PRelu", x, rw.constant(slopes) if negation else slope)


@family.rule("Mul", "Div", "Clip", reading=("Clip", "Mul", "Div", "Add", "Sub"), makes="HardSigmoid", exact=False)
def fuse_hard_sigmoid(op: Op, rw: Rewriter) -> Value | None:
    """Clip(a * x + b, 0, c) / c -> HardSigmoid(x, a / c, b / c), also with another factor in between"""
    factors, scale = formulas.product_of(op)
    for gate in factors if len(factors) <= 2 else ():
        if (clip := (made_by if gate is op.output else only_read_here)(gate, "Clip")) is None:
            continue
        if not (bounds := clip_bounds(clip)) or bounds[0] != 0 or not is_rounded(scale * bounds[1], 1, gate):
            continue
        x, slope, shift = formulas.line_of(clip.inputs[0])
        alpha, beta = slope / bounds[1], shift / bounds[1]
        if scale > 0 and formulas.fits_attribute(alpha) and 0 < beta < 1:
            result = rw.op("HardSigmoid", x, alpha=alpha, beta=beta)
            return next((rw.op("Mul", other, result) for other in factors if other is not gate), result)
    return None


@family.rewrite(X * HardSigmoid(X).named("gate"), makes="HardSwish", exact=False)
def fuse_hard_swish(rw: Rewriter, x: Value, gate: Op) -> Value | None:
    """x * HardSigmoid(x, 1/6, 1/2) -> HardSwish(x)"""
    is_standard = is_rounded(gate.attrs.get("alpha", 0.2), 1 / 6, x) and gate.attrs.get("beta", 0.5) == 0.5
    return rw.op("HardSwish", x) if is_standard else None


@family.rule("Mul", "Div", reading=("Mul", "Div", "Add", "Sub"), makes="Gelu", exact=False)
def fuse_gelu(op: Op, rw: Rewriter) -> Value | None:
    """x * (1 + Erf(x / sqrt(2))) / 2, and its approximation with Tanh -> Gelu(x)"""
    found = spelled_gelu(op)
    return found and (rw.op("Gelu", found[0], approximate="tanh") if found[1] == "Tanh" else rw.op("Gelu", found[0]))


def spelled_gelu(op: Op) -> tuple[Value, str] | None:
    """The argument of the GELU that the op completes, and its curve: Erf or Tanh."""
    factors, scale = formulas.product_of(op)
    for x, gate in itertools.permutations(factors) if len(factors) == 2 else ():
        curve, slope, shift = formulas.line_of(gate)
        inner = only_read_here(curve, *_GELU_ARGUMENTS)
        if inner is None or not abs(slope * scale) == shift * scale == 0.5:
            continue
        found, wanted = formulas.polynomial_in(x, inner.inputs[0]) or {}, _GELU_ARGUMENTS[inner.kind]
        sign = slope / shift  # Both curves are odd, and TensorFlow writes 1 - Erf(-z).
        if found.keys() == wanted.keys() and all(is_rounded(sign * found[power], wanted[power], x) for power in wanted):
            return x, inner.kind
    return None


@family.rewrite(X * Sigmoid(Y), makes="Swish", exact=False)
def fuse_swish(rw: Rewriter, x: Value, y: Value) -> Value | None:
    """x * Sigmoid(a * x) -> Swish(x, a)"""
    base, alpha = formulas.unscaled(y)
    return rw.op("Swish", x, alpha=alpha) if base is x and formulas.fits_attribute(alpha) else None


@family.rewrite(X * Tanh(SOFTPLUS), makes="Mish", exact=False)
def fuse_mish(rw: Rewriter, x: Value) -> Value:
    """x * Tanh(Softplus(x)), x * Tanh(Log(1 + Exp(x))) -> Mish(x)"""
    return rw.op("Mish", x)


@family.rewrite(
    _x_above_else(Number("threshold"), SOFTPLUS) | Relu(X) + (Softplus(-Abs(X)) | Log(Exp(-Abs(X)) + 1)),
    makes="Softplus",
    exact=False,
)
def fuse_softplus(rw: Rewriter, x: Value, threshold: float = _SOFTPLUS_THRESHOLDS[0]) -> Value | None:
    """Where(x > 20, x, Log(1 + Exp(x))), Relu(x) + Log(1 + Exp(-Abs(x))) -> Softplus(x)"""
    is_seamless = same_dtype(x.dtype, FLOAT32) and _SOFTPLUS_THRESHOLDS[0] <= threshold <= _SOFTPLUS_THRESHOLDS[1]
    return rw.op("Softplus", x) if is_seamless else None


POWERS = Exp(X - ReduceMax(X, ...).shared.named("peak")).shared.named("powers")


@family.rewrite(POWERS / ReduceSum(POWERS, ...).named("total"), makes="Softmax", exact=False)
def fuse_softmax(rw: Rewriter, x: Value, peak: Op, powers: Op, total: Op) -> Value | None:
    """e / ReduceSum(e), with e = Exp(x - ReduceMax(x)) -> Softmax(x)"""
    axes = reduced_axes(total)
    if len(powers.output.uses) > 2 or not axes or len(axes) > 1 or axes != reduced_axes(peak):
        return None
    if not all(each.attrs.get("keepdims", 1) for each in (total, peak)):
        return None
    # Before opset 13, Softmax takes all axes from `axis` on.
    return rw.op("Softmax", x, axis=axes[0]) if build.opset(rw) >= 13 or axes[0] + 1 == rank(x) else None
