"""Ops that change nothing, and chains of casts and clips."""

import math

from progopt.optimizers.ir import ABSENT, Op, Value
from progopt.optimizers.onnx.emit import build
from progopt.optimizers.onnx.facts.elements import KEEP_UNIFORM, keeps_every_value, uniform
from progopt.optimizers.onnx.facts.shapes.inference import broadcasts_into
from progopt.optimizers.onnx.match.no_ops import passed_through
from progopt.optimizers.onnx.match.ops import (
    Cast,
    Not,
    Where,
    X,
    Y,
)
from progopt.optimizers.onnx.model.operands import clip_bounds, made_by
from progopt.optimizers.onnx.model.semantics import onnx_dialect
from progopt.optimizers.onnx.model.types import BOOL, FLOAT32, FLOAT64, code_of, is_float, is_integer, same_dtype
from progopt.optimizers.pattern import CONSTANT, Ops, Var
from progopt.optimizers.registry import Family
from progopt.optimizers.rewriter import Rewriter

family = Family("no-ops", "onnx")

_MAY_BE_UNIFORM = (CONSTANT, "ConstantOfShape", *KEEP_UNIFORM)


@family.rule("Identity")
def drop_identity(op: Op, rw: Rewriter) -> Value | None:
    """Identity(x) -> x"""
    return op.inputs[0]


@family.rule("Dropout")
def drop_dropout(op: Op, rw: Rewriter) -> Value | None:
    """Dropout(x) -> x, outside training and if its mask is not read"""
    return op.inputs[0] if onnx_dialect(rw).is_deterministic(op) else None


@family.rule("Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Max", "Min", reading=_MAY_BE_UNIFORM)
def drop_neutral_operand(op: Op, rw: Rewriter) -> Value | None:
    """x + 0, x - 0, x * 1, x / 1, x ** 1, x and true, x or false, Max(x, -inf) -> x"""
    return passed_through(op) if op.kind not in ("Add", "Sub") or rw.may_flip_zero(op) else None


@family.rule("Concat", "Sum", "Mean", "Min", "Max", "Split")
def drop_single_operand(op: Op, rw: Rewriter) -> Value | None:
    """Concat(x), Sum(x), Mean(x), Min(x), Max(x), a Split into one part -> x"""
    return op.inputs[0] if len(op.outputs if op.kind == "Split" else op.inputs) == 1 else None


@family.rule("Cast", "CastLike")
def drop_same_type_cast(op: Op, rw: Rewriter) -> Value | None:
    """Cast(x, type of x) -> x"""
    return passed_through(op)


@family.rule("CastLike")
def name_cast_type(op: Op, rw: Rewriter) -> Value | None:
    """CastLike(x, y) -> Cast(x, type of y)"""
    dtype = op.inputs[1].dtype
    return None if dtype is None else rw.op("Cast", op.inputs[0], to=code_of(dtype), **op.attrs)


@family.rewrite(Cast(Cast(X).shared))
def merge_casts(rw: Rewriter, op: Op, x: Value) -> Value | None:
    """Cast(Cast(x)) -> Cast(x), if the first loses nothing"""
    dtype, middle = op.output.dtype, op.inputs[0].dtype
    if dtype is None or not keeps_every_value(x, middle):
        return None
    if same_dtype(x.dtype, dtype):
        return x
    if not is_integer(dtype) and dtype not in (BOOL, FLOAT32, FLOAT64):  # Text and short floats depend on the source.
        return None
    # Out of range, an integer wraps around and a float does not.
    if is_float(middle) != is_float(x.dtype) and not keeps_every_value(x, dtype):
        return None
    return rw.rebuild(op, x)


@family.rewrite(-(-X).shared | Not(Not(X).shared))
def drop_double_negation(rw: Rewriter, x: Value) -> Value:
    """-(-x), not not x -> x"""
    return x


@family.rewrite(X + -Y | X - -Y)
def absorb_negation(rw: Rewriter, op: Op, x: Value, y: Value) -> Value:
    """x + (-y) -> x - y, and x - (-y) -> x + y"""
    return rw.op("Sub" if op.kind == "Add" else "Add", x, y)


@family.rule("Abs", "Floor", "Ceil", "Round", "Sign", "Relu", reading=lambda kind, operands: kind in operands)
def drop_repeated_op(op: Op, rw: Rewriter) -> Value | None:
    """f(f(x)) -> f(x), for Abs, Floor, Ceil, Round, Sign and Relu"""
    return op.inputs[0]


@family.rewrite((X * Y).shared.named("product") * Y)
def drop_repeated_mask(rw: Rewriter, product: Op, y: Value) -> Value | None:
    """(x * m) * m -> x * m, if m is a cast bool"""
    return product.output if _is_zero_or_one(y) else None


def _is_zero_or_one(mask: Value) -> bool:
    while view := made_by(mask, "Unsqueeze", "Squeeze", "Reshape", "Transpose"):
        mask = view.inputs[0]
    cast = made_by(mask, "Cast")
    return cast is not None and same_dtype(cast.inputs[0].dtype, BOOL)


@family.rule("Where")
def drop_decided_where(op: Op, rw: Rewriter) -> Value | None:
    """Where(true, a, b) -> a; Where(false, a, b) -> b; Where(c, a, a) -> a"""
    condition, a, b = op.inputs
    choice = True if a is b else uniform(condition)
    if choice is None:
        return None
    chosen = a if choice else b
    keeps_shape = all(value is chosen or broadcasts_into(value.dims, chosen.dims) for value in op.inputs)
    return chosen if keeps_shape else None


@family.rewrite(Where(Not(Var("condition")).shared, X, Y))
def swap_where_branches(rw: Rewriter, op: Op, condition: Value, x: Value, y: Value) -> Value:
    """Where(not c, a, b) -> Where(c, b, a)"""
    return rw.rebuild(op, condition, y, x)


Clip = Ops("Clip", "Relu")


@family.rewrite(Clip(Clip(X, ...).named("inner"), ...))
def merge_clips(rw: Rewriter, op: Op, inner: Op, x: Value) -> Value | None:
    """Clip(Clip(x, a, b), c, d) -> Clip(x, max(a, c), min(b, d)), Relu included, if the ranges overlap"""
    first, second = clip_bounds(inner), clip_bounds(op)
    clips = [each for each in (op, inner) if each.kind == "Clip"]
    if not (first and second and clips and is_float(x.dtype) and rw.may_flip_zero(op)):
        return None
    low, high = max(first[0], second[0]), min(first[1], second[1])
    if low > high or math.isinf(low):
        return None
    if math.isinf(high):  # A bound that is left out is the largest finite number, so it must stay left out.
        is_left_out = not any(each.optional(2) for each in clips)
        return rw.rebuild(clips[0], x, rw.constant(low, x.dtype)) if is_left_out else None
    if build.opset(rw) < 11:
        return rw.rebuild(clips[0], x, min=float(low), max=float(high))
    return rw.rebuild(clips[0], x, rw.constant(low, x.dtype), rw.constant(high, x.dtype))


# Not MaxPool: without its indices, onnxruntime takes another kernel, which treats NaN differently.
@family.rule("Dropout", "LayerNormalization")
def drop_unread_results(op: Op, rw: Rewriter) -> None:
    """An optional result that nothing reads is not computed."""
    extras = op.outputs[1:]
    if any(value is not ABSENT for value in extras) and not any(value.uses for value in extras):
        rw.keep_results(op, [0])
