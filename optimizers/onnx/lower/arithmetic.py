"""Arithmetic that a target lacks, where the standard has no body for it, or one that needs more than this."""

from __future__ import annotations

import functools

import numpy as np

from progopt.optimizers.ir import Op, Value
from progopt.optimizers.onnx.emit import build, views
from progopt.optimizers.onnx.lower.gaps import lacks_op
from progopt.optimizers.onnx.lower.words import calc, cast, dtype_of, lowers, mean, rank_of, reshape, shape_of, total
from progopt.optimizers.onnx.model.operands import reduced_axes, scalar
from progopt.optimizers.onnx.model.types import is_float
from progopt.optimizers.rewriter import Rewriter

_HIGHEST_POWER = 16


def clip(rw: Rewriter, x: Value, low: float, high: float) -> Value:
    if not rw.can_make("Clip", x.dtype):
        return calc(rw, "Min", calc(rw, "Max", x, low), high)
    return rw.op("Clip", x, min=float(low), max=float(high)) if build.opset(rw) < 11 else calc(rw, "Clip", x, low, high)


@lowers("Neg", "Reciprocal", "Abs")
def lower_unary_arithmetic(op: Op, rw: Rewriter) -> Value:
    """Neg(x) -> x * -1; Reciprocal(x) -> 1 / x; Abs(x) -> Max(x, x * -1)"""
    x = op.inputs[0]
    if op.kind == "Reciprocal":
        return calc(rw, "Div", 1, x)
    if dtype_of(x).kind == "u":
        return x
    negative = calc(rw, "Mul", x, -1)
    return negative if op.kind == "Neg" else rw.op("Max", x, negative)


@lowers("Sub", "Div", exact=False)
def lower_inverse_arithmetic(op: Op, rw: Rewriter) -> Value | None:
    """a - b -> a + b * -1; a / b -> a * Reciprocal(b), for floats"""
    a, b = op.inputs
    if not is_float(a.dtype):
        return None
    if op.kind == "Sub":
        return rw.op("Add", a, calc(rw, "Mul", b, -1))
    number = scalar(b)
    if number is None:
        return rw.op("Mul", a, rw.op("Reciprocal", b))
    is_normal = np.finfo(dtype_of(a)).tiny < abs(number) < 1 / float(np.finfo(dtype_of(a)).tiny)
    return calc(rw, "Mul", a, np.full(shape_of(b), 1 / number)) if is_normal else None


@lowers("Pow", exact=False)
def lower_pow(op: Op, rw: Rewriter) -> Value | None:
    """x^n -> x * x * ..., for a small whole n"""
    x, exponent = op.inputs[0], scalar(op.inputs[1])
    if exponent is None or exponent % 1 or not 1 < exponent <= _HIGHEST_POWER or op.output.dims != x.dims:
        return None
    return functools.reduce(lambda a, b: rw.op("Mul", a, b), [x] * int(exponent))


@lowers("Relu", "LeakyRelu", "PRelu", exact=False)
def lower_rectifier(op: Op, rw: Rewriter) -> Value:
    """Relu(x) -> Max(x, 0); LeakyRelu(x), PRelu(x) -> Relu(x) - slope * Relu(-x)"""
    x = op.inputs[0]
    if op.kind == "Relu":
        return calc(rw, "Max", x, 0) if rw.can_make("Max", x.dtype) else clip(rw, x, 0, np.inf)
    slope = calc(rw, "Mul", op.inputs[1], -1) if op.kind == "PRelu" else -op.attrs.get("alpha", 0.01)
    return rw.op("Add", rw.op("Relu", x), calc(rw, "Mul", rw.op("Relu", calc(rw, "Mul", x, -1)), slope))


@lowers("Sigmoid", "Tanh", exact=False)
def lower_sigmoid(op: Op, rw: Rewriter) -> Value:
    """Sigmoid(x) -> 1 / (1 + Exp(-x)); Tanh(x) -> 2 * Sigmoid(2 * x) - 1"""
    x = op.inputs[0]
    if op.kind == "Sigmoid":
        return calc(rw, "Div", 1, calc(rw, "Add", rw.op("Exp", calc(rw, "Mul", x, -1)), 1))
    return calc(rw, "Add", calc(rw, "Mul", rw.op("Sigmoid", calc(rw, "Mul", x, 2)), 2), -1)


@lowers("Min")
def lower_min(op: Op, rw: Rewriter) -> Value | None:
    """Min(a, b) -> -Max(-a, -b), for floats"""
    if not is_float(op.output.dtype):
        return None
    return calc(rw, "Mul", rw.op("Max", *(calc(rw, "Mul", x, -1) for x in op.inputs)), -1)


@lowers("Sum", "Mean", exact=False)
def lower_sum(op: Op, rw: Rewriter) -> Value:
    """Sum(a, b, c) -> a + b + c; Mean(a, b, c) -> (a + b + c) / 3"""
    summed = functools.reduce(lambda a, b: rw.op("Add", a, b), op.inputs)
    return summed if op.kind == "Sum" else calc(rw, "Div", summed, len(op.inputs))


@lowers("Softplus", exact=False)
def lower_softplus(op: Op, rw: Rewriter) -> Value:
    """Softplus(x) -> Relu(x) + Log(1 + Exp(-Abs(x))), which does not overflow"""
    x = op.inputs[0]
    small = rw.op("Exp", calc(rw, "Mul", rw.op("Abs", x), -1))
    return rw.op("Add", rw.op("Relu", x), rw.op("Log", calc(rw, "Add", small, 1)))


@lowers("HardSigmoid", "HardSwish", exact=False)
def lower_hard_sigmoid(op: Op, rw: Rewriter) -> Value:
    """HardSigmoid(x) -> Clip(x * alpha + beta, 0, 1); HardSwish(x) -> x * HardSigmoid(x)"""
    x = op.inputs[0]
    alpha, beta = op.attrs.get("alpha", 0.2 if op.kind == "HardSigmoid" else 1 / 6), op.attrs.get("beta", 0.5)
    if rw.can_make("HardSigmoid", x.dtype):
        gate = rw.op("HardSigmoid", x, alpha=alpha, beta=beta)
    else:
        gate = clip(rw, calc(rw, "Add", calc(rw, "Mul", x, alpha), beta), 0, 1)
    return gate if op.kind == "HardSigmoid" else rw.op("Mul", x, gate)


@lowers("Clip")
def lower_clip(op: Op, rw: Rewriter) -> Value:
    """Clip(x, a, b) -> Min(Max(x, a), b)"""
    x = op.inputs[0]
    limits = np.finfo(dtype_of(x)) if is_float(x.dtype) else np.iinfo(dtype_of(x))  # What a missing bound stands for.
    low, high = op.optional(1) or op.attrs.get("min", limits.min), op.optional(2) or op.attrs.get("max", limits.max)
    return calc(rw, "Min", calc(rw, "Max", x, low), high)


@lowers("GreaterOrEqual", "LessOrEqual")
def lower_or_equal(op: Op, rw: Rewriter) -> Value:
    """a >= b -> Not(a < b) for integers, and Or(a > b, a == b) for floats"""
    strict, opposite = ("Greater", "Less") if op.kind == "GreaterOrEqual" else ("Less", "Greater")
    if dtype_of(op.inputs[0]).kind in "iu":
        return rw.op("Not", rw.op(opposite, *op.inputs))
    return rw.op("Or", rw.op(strict, *op.inputs), rw.op("Equal", *op.inputs))


@lowers("IsNaN", "IsInf")
def lower_float_tests(op: Op, rw: Rewriter) -> Value | None:
    """IsNaN(x) -> Not(x == x); IsInf(x) -> Abs(x) > the largest float"""
    x = op.inputs[0]
    if op.kind == "IsNaN":
        return rw.op("Not", rw.op("Equal", x, x))
    if not is_float(x.dtype):
        return None
    largest = np.finfo(dtype_of(x)).max
    match op.attrs.get("detect_negative", 1), op.attrs.get("detect_positive", 1):
        case 0, 0:
            return calc(rw, "Greater", x, np.inf)
        case _, 0:
            return calc(rw, "Less", x, -largest)
        case 0, _:
            return calc(rw, "Greater", x, largest)
    return calc(rw, "Greater", rw.op("Abs", x), largest)


@lowers("Round")
def lower_round(op: Op, rw: Rewriter) -> Value:
    """Round(x) -> Floor(x), plus 1 past the half, and at the half if that is odd"""
    x = op.inputs[0]
    below = rw.op("Floor", x)
    rest, half = rw.op("Sub", x, below), calc(rw, "Mul", below, 0.5)
    is_odd = rw.op("Greater", half, rw.op("Floor", half))
    is_odd_tie = rw.op("And", is_odd, rw.op("Not", calc(rw, "Less", rest, 0.5)))
    return rw.op("Add", below, cast(rw, rw.op("Or", calc(rw, "Greater", rest, 0.5), is_odd_tie), dtype_of(x)))


@lowers("Mod")
def lower_mod(op: Op, rw: Rewriter) -> Value | None:
    """Mod(a, b) -> a - a / b * b, moved to the sign of b where the op asks for that; for integers"""
    a, b = op.inputs
    if dtype_of(a).kind not in "iu":
        return None
    rest = rw.op("Sub", a, rw.op("Mul", rw.op("Div", a, b), b))
    if op.attrs.get("fmod") or dtype_of(a).kind == "u":
        return rest
    wraps = calc(rw, "Less", rest if (scalar(b) or 0) > 0 else rw.op("Mul", rest, rw.op("Sign", b)), 0)
    return rw.op("Add", rest, rw.op("Mul", cast(rw, wraps, dtype_of(a)), b))


@lowers("ReduceMean", "ReduceSum", "ReduceMin", "ReduceSumSquare", "ReduceL1", "ReduceL2", exact=False)
def lower_reduction(op: Op, rw: Rewriter) -> Value | None:
    """A reduction -> ReduceSum, ReduceMean or ReduceMax, with arithmetic around it"""
    x, axes, keepdims = op.inputs[0], reduced_axes(op), op.attrs.get("keepdims", 1)
    if not axes or not is_float(x.dtype):
        return None
    if op.kind == "ReduceMean" and axes == tuple(range(2, rank_of(x))) and rw.can_make("GlobalAveragePool", x.dtype):
        pooled = rw.op("GlobalAveragePool", x)
        return pooled if keepdims else rw.op("Reshape", pooled, rw.ints([0, 0]))
    if op.kind == "ReduceMean":
        return mean(rw, x, axes, keepdims)
    if op.kind == "ReduceMin":
        return calc(rw, "Mul", build.with_axes(rw, "ReduceMax", calc(rw, "Mul", x, -1), axes, keepdims=keepdims), -1)
    if op.kind != "ReduceSum":
        x = rw.op("Abs", x) if op.kind == "ReduceL1" else rw.op("Mul", x, x)
    summed = total(rw, x, axes, keepdims)
    return rw.op("Sqrt", summed) if op.kind == "ReduceL2" else summed


@lowers("GlobalAveragePool", "GlobalMaxPool", exact=False)
def lower_global_pool(op: Op, rw: Rewriter) -> Value:
    """GlobalAveragePool, GlobalMaxPool -> ReduceMean, ReduceMax"""
    x = op.inputs[0]
    axes = range(2, rank_of(x))
    return mean(rw, x, axes) if op.kind == "GlobalAveragePool" else build.with_axes(rw, "ReduceMax", x, axes)


@lowers("Gemm", exact=False)
def lower_gemm(op: Op, rw: Rewriter) -> Value:
    """Gemm(a, b, c) -> alpha * MatMul(a, b) + beta * c"""
    a, b = (
        rw.op("Transpose", x, perm=(1, 0)) if op.attrs.get(flag) else x
        for x, flag in zip(op.inputs, ("transA", "transB"), strict=False)
    )
    y, alpha, beta = rw.op("MatMul", a, b), op.attrs.get("alpha", 1), op.attrs.get("beta", 1)
    y = y if alpha == 1 else calc(rw, "Mul", y, alpha)
    if (c := op.optional(2)) is None or not beta:
        return y
    return rw.op("Add", y, c if beta == 1 else calc(rw, "Mul", c, beta))


@lowers("MatMul", exact=False)
def lower_matmul(op: Op, rw: Rewriter) -> Value | None:
    """MatMul(x, matrix) -> Gemm, on the rows of x"""
    x, matrix = op.inputs
    if rank_of(matrix) != 2 or rank_of(x) < 2 or not is_float(x.dtype) or lacks_op(rw.target, "Gemm"):
        return None
    rows = x if rank_of(x) == 2 else reshape(rw, x, [-1, shape_of(matrix)[0]])
    # Past `rw.op`, since a target may have Gemm and avoid it.
    [product] = rw.add(Op("Gemm", [rows, matrix, rw.constant([0], dtype_of(x))]), 1)
    return product if rows is x else views.reshape(rw, product, op.output.dims)
