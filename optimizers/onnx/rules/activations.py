"""Activations that are spelled out, as the one op that the model's opset has.

Log(1 + Exp(x)), Log(Softmax(x)) and Exp(x) / ReduceSum(Exp(x)) stay: they overflow where the one op does not.
"""

import math
from collections.abc import Iterator

import numpy as np

from progopt.optimizers.ir import Op, Value
from progopt.optimizers.onnx.emit import build
from progopt.optimizers.onnx.facts.shapes.inference import broadcasts_into
from progopt.optimizers.onnx.match import formulas
from progopt.optimizers.onnx.match.formulas import argument, is_rounded, number_beside, with_number
from progopt.optimizers.onnx.match.no_ops import operand_orders
from progopt.optimizers.onnx.model.operands import clip_bounds, made_by, only_read_here, rank, reduced_axes
from progopt.optimizers.onnx.model.types import FLOAT16, FLOAT32, same_dtype
from progopt.optimizers.registry import Family, Phase
from progopt.optimizers.rewriter import Rewriter

family = Family("activations", "onnx", Phase.FUSE)

_GELU_ARGUMENTS = {
    "Erf": {1: math.sqrt(0.5)},
    "Tanh": {1: math.sqrt(2 / math.pi), 3: math.sqrt(2 / math.pi) * 0.044715},
}
_SWISH_OPSET = 24  # onnxruntime runs Swish at no later opset.
_SOFTPLUS_THRESHOLDS = (15, 88)  # From the first on, Softplus(x) rounds to x. Past the second, Exp overflows.


def _can_make(rw: Rewriter, op_type: str, op: Op) -> bool:
    """onnxruntime has few activations for float64."""
    return any(same_dtype(op.output.dtype, dtype) for dtype in (FLOAT32, FLOAT16)) and build.has_op(rw, op_type)


def _gates(op: Op) -> Iterator[tuple[Value, Value, float]]:
    """Each way to read the op as `x * gate * number`."""
    factors, scale = formulas.product_of(op)
    if len(factors) == 2:
        yield factors[0], factors[1], scale
        yield factors[1], factors[0], scale


@family.rule("Max", "Min")
def fuse_clip(op: Op, rw: Rewriter) -> Value | None:
    """Min(Max(x, a), b), Max(Min(x, b), a) -> Clip(x, a, b), Relu included; Max(x, 0) -> Relu(x)"""
    if not _can_make(rw, "Clip", op) or not (outer := with_number(op)):
        return None
    middle, bound = outer
    inner = with_number(only_read_here(middle, "Min" if op.kind == "Max" else "Max"))
    if op.kind == "Min" and (rectified := argument(middle, "Relu")):
        inner = rectified, 0.0
    if inner is None:
        return rw.op("Relu", middle) if op.kind == "Max" and bound == 0 else None
    low, high = (bound, inner[1]) if op.kind == "Max" else (inner[1], bound)
    if low > high:
        return None
    if build.opset(rw) < 11:
        return rw.op("Clip", inner[0], min=low, max=high)
    return rw.op("Clip", inner[0], rw.constant(low, middle.dtype), rw.constant(high, middle.dtype))


@family.rule("Where", "Max", "Add")
def fuse_rectifier(op: Op, rw: Rewriter) -> Value | None:
    """Where(x < 0, a * x, x), Max(x, a * x), Relu(x) + a * Min(x, 0) -> LeakyRelu, PRelu or, if a is 0, Relu"""
    if not _can_make(rw, "Relu", op):
        return None
    if op.kind == "Max":
        for x, other in operand_orders(op):
            if (found := with_number(only_read_here(other, "Mul"))) and found[0] is x and 0 < found[1] < 1:
                return rw.op("LeakyRelu", x, alpha=found[1])
        return None
    if op.kind == "Add":
        return _sum_of_rectifiers(op, rw)
    if not (choice := _choice(op)) or choice[1] != 0:
        return None
    x, _, above, below = choice
    if above is x and below is op.inputs[1] and number_beside(below, x) == 0:  # NaN takes the last branch.
        return rw.op("Relu", x)
    product = only_read_here(below, "Mul") if above is x else None
    slope = next((other for each, other in operand_orders(product) if each is x), None) if product else None
    return _leaky(rw, x, slope, 1) if slope else None


def _choice(where: Op) -> tuple[Value, float, Value, Value] | None:
    """For a Where on `x` against a number: x, the number, and the results above and below it."""
    test = made_by(where.inputs[0], "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
    for index in (0, 1) if test else ():
        assert test
        x = test.inputs[index]
        if (threshold := number_beside(test.inputs[1 - index], x)) is not None:
            is_true_above = test.kind.startswith("Greater") == (index == 0)
            above, below = where.inputs[1:] if is_true_above else where.inputs[:0:-1]
            return x, threshold, above, below
    return None


def _sum_of_rectifiers(op: Op, rw: Rewriter) -> Value | None:
    for positive, negative in operand_orders(op):
        x, product = argument(positive, "Relu"), only_read_here(negative, "Mul")
        for part, slope in operand_orders(product) if x and product else ():
            assert x
            if with_number(only_read_here(part, "Min")) == (x, 0):
                return _leaky(rw, x, slope, 1)
            if argument(argument(part, "Relu"), "Neg") is x:
                return _leaky(rw, x, slope, -1)
    return None


def _leaky(rw: Rewriter, x: Value, slope: Value, sign: int) -> Value | None:
    if slope.constant is None or not broadcasts_into(slope.dims, x.dims):
        return None
    slopes = slope.constant.array() * sign
    if not (np.isfinite(slopes).all() and slopes.all()):
        return None
    if slopes.size == 1:
        return rw.op("LeakyRelu", x, alpha=slopes.item())
    return rw.op("PRelu", x, slope if sign == 1 else rw.constant(slopes))


@family.rule("Mul", "Div", "Clip", exact=False)
def fuse_hard_sigmoid(op: Op, rw: Rewriter) -> Value | None:
    """Clip(a * x + b, 0, c) / c -> HardSigmoid(x, a / c, b / c), also with another factor in between"""
    if not _can_make(rw, "HardSigmoid", op):
        return None
    factors, scale = formulas.product_of(op)
    for gate in factors if len(factors) <= 2 else ():
        clip = op if gate is op.output else only_read_here(gate, "Clip")
        bounds = clip_bounds(clip) if clip and clip.kind == "Clip" else None
        if not clip or not bounds or bounds[0] != 0 or scale < 0 or not is_rounded(scale * bounds[1], 1, gate):
            continue
        x, slope, shift = formulas.line_of(clip.inputs[0])
        alpha, beta = slope / bounds[1], shift / bounds[1]
        if formulas.fits_attribute(alpha) and 0 < beta < 1:
            result = rw.op("HardSigmoid", x, alpha=alpha, beta=beta)
            return next((rw.op("Mul", other, result) for other in factors if other is not gate), result)
    return None


@family.rule("Mul", exact=False)
def fuse_hard_swish(op: Op, rw: Rewriter) -> Value | None:
    """x * HardSigmoid(x, 1/6, 1/2) -> HardSwish(x)"""
    for x, gate in operand_orders(op):
        inner = only_read_here(gate, "HardSigmoid")
        if not (inner and inner.inputs[0] is x and _can_make(rw, "HardSwish", op)):
            continue
        if is_rounded(inner.attrs.get("alpha", 0.2), 1 / 6, x) and inner.attrs.get("beta", 0.5) == 0.5:
            return rw.op("HardSwish", x)
    return None


@family.rule("Mul", "Div", exact=False)
def fuse_gelu(op: Op, rw: Rewriter) -> Value | None:
    """x * (1 + Erf(x / sqrt(2))) / 2, and its approximation with Tanh -> Gelu(x)"""
    for x, gate, scale in _gates(op) if _can_make(rw, "Gelu", op) else ():
        curve, slope, shift = formulas.line_of(gate)
        inner = only_read_here(curve, *_GELU_ARGUMENTS)
        if inner is None or not abs(slope * scale) == shift * scale == 0.5:
            continue
        found, wanted = formulas.polynomial_in(x, inner.inputs[0]) or {}, _GELU_ARGUMENTS[inner.kind]
        sign = slope / shift  # Both curves are odd, and TensorFlow writes 1 - Erf(-z).
        if found.keys() == wanted.keys() and all(is_rounded(sign * found[power], wanted[power], x) for power in wanted):
            return rw.op("Gelu", x) if inner.kind == "Erf" else rw.op("Gelu", x, approximate="tanh")
    return None


@family.rule("Mul", exact=False)
def fuse_swish(op: Op, rw: Rewriter) -> Value | None:
    """x * Sigmoid(a * x) -> Swish(x, a)"""
    for x, gate in operand_orders(op) if build.opset(rw) == _SWISH_OPSET and _can_make(rw, "Swish", op) else ():
        if inner := argument(gate, "Sigmoid"):
            base, alpha = formulas.unscaled(inner)
            if base is x and formulas.fits_attribute(alpha):
                return rw.op("Swish", x, alpha=alpha)
    return None


@family.rule("Mul", exact=False)
def fuse_mish(op: Op, rw: Rewriter) -> Value | None:
    """x * Tanh(Softplus(x)), x * Tanh(Log(1 + Exp(x))) -> Mish(x)"""
    for x, gate in operand_orders(op):
        if (inner := argument(gate, "Tanh")) and _softplus_argument(inner) is x and _can_make(rw, "Mish", op):
            return rw.op("Mish", x)
    return None


def _softplus_argument(value: Value) -> Value | None:
    total = argument(value, "Log")
    if total and (found := with_number(only_read_here(total, "Add"))) and found[1] == 1:
        return argument(found[0], "Exp")
    return argument(value, "Softplus")


@family.rule("Where", "Add", exact=False)
def fuse_softplus(op: Op, rw: Rewriter) -> Value | None:
    """Where(x > 20, x, Log(1 + Exp(x))), Relu(x) + Log(1 + Exp(-Abs(x))) -> Softplus(x)"""
    if not same_dtype(op.output.dtype, FLOAT32):
        return None
    if op.kind == "Where" and (choice := _choice(op)):
        x, threshold, above, below = choice
        if above is x and _softplus_argument(below) is x:
            return rw.op("Softplus", x) if _SOFTPLUS_THRESHOLDS[0] <= threshold <= _SOFTPLUS_THRESHOLDS[1] else None
    for ramp, rest in operand_orders(op):
        if (source := argument(ramp, "Relu")) and argument(argument(_softplus_argument(rest), "Neg"), "Abs") is source:
            return rw.op("Softplus", source)
    return None


@family.rule("Div", exact=False)
def fuse_softmax(op: Op, rw: Rewriter) -> Value | None:
    """e / ReduceSum(e), with e = Exp(x - ReduceMax(x)) -> Softmax(x)"""
    powers, total = made_by(op.inputs[0], "Exp"), only_read_here(op.inputs[1], "ReduceSum")
    if not (powers and total and total.inputs[0] is powers.output and len(powers.output.uses) == 2):
        return None
    shifted = only_read_here(powers.inputs[0], "Sub")
    peak = made_by(shifted.inputs[1], "ReduceMax") if shifted else None
    if not (shifted and peak and _can_make(rw, "Softmax", op)) or (x := shifted.inputs[0]) is not peak.inputs[0]:
        return None
    axes = reduced_axes(total)
    if not axes or len(axes) > 1 or axes != reduced_axes(peak):
        return None
    if not all(each.attrs.get("keepdims", 1) for each in (total, peak)):
        return None
    # Before opset 13, Softmax takes all axes from `axis` on.
    return rw.op("Softmax", x, axis=axes[0]) if build.opset(rw) >= 13 or axes[0] + 1 == rank(x) else None
