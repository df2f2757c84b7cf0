"""Ops that change nothing, and chains of casts and clips."""

import math

from progopt.optimizers.ir import ABSENT, Op, Value
from progopt.optimizers.onnx.emit import build
from progopt.optimizers.onnx.facts.elements import keeps_every_value, uniform
from progopt.optimizers.onnx.facts.shapes.inference import broadcasts_into
from progopt.optimizers.onnx.match.no_ops import operand_orders, passed_through
from progopt.optimizers.onnx.model.operands import clip_bounds, made_by, only_read_here
from progopt.optimizers.onnx.model.semantics import onnx_dialect
from progopt.optimizers.onnx.model.types import BOOL, FLOAT32, FLOAT64, code_of, is_float, is_integer, same_dtype
from progopt.optimizers.registry import Family
from progopt.optimizers.rewriter import Rewriter

family = Family("no-ops", "onnx")


@family.rule("Identity")
def drop_identity(op: Op, rw: Rewriter) -> Value | None:
    """Identity(x) -> x"""
    return op.inputs[0]


@family.rule("Dropout")
def drop_dropout(op: Op, rw: Rewriter) -> Value | None:
    """Dropout(x) -> x, outside training and if its mask is not read"""
    return op.inputs[0] if onnx_dialect(rw).is_deterministic(op) else None


@family.rule("Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Max", "Min")
def drop_neutral_operand(op: Op, rw: Rewriter) -> Value | None:
    """x + 0, x - 0, x * 1, x / 1, x ** 1, x and true, x or false, Max(x, -inf) -> x"""
    return passed_through(op)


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


@family.rule("Cast")
def merge_casts(op: Op, rw: Rewriter) -> Value | None:
    """Cast(Cast(x)) -> Cast(x), if the first loses nothing"""
    inner = made_by(op.inputs[0], "Cast")
    dtype, middle = op.output.dtype, op.inputs[0].dtype
    if inner is None or dtype is None or not keeps_every_value(inner.inputs[0], middle):
        return None
    x = inner.inputs[0]
    if same_dtype(x.dtype, dtype):
        return x
    if not is_integer(dtype) and dtype not in (BOOL, FLOAT32, FLOAT64):  # Text and short floats depend on the source.
        return None
    # Out of range, an integer wraps around and a float does not.
    if is_float(middle) != is_float(x.dtype) and not keeps_every_value(x, dtype):
        return None
    return rw.rebuild(op, x)


@family.rule("Neg", "Not")
def drop_double_negation(op: Op, rw: Rewriter) -> Value | None:
    """-(-x), not not x -> x"""
    inner = made_by(op.inputs[0], op.kind)
    return inner.inputs[0] if inner else None


@family.rule("Add", "Sub")
def absorb_negation(op: Op, rw: Rewriter) -> Value | None:
    """x + (-y) -> x - y, and x - (-y) -> x + y"""
    for x, negated in operand_orders(op):
        if inner := only_read_here(negated, "Neg"):
            return rw.op("Sub" if op.kind == "Add" else "Add", x, inner.inputs[0])
    return None


@family.rule("Abs", "Floor", "Ceil", "Round", "Sign", "Relu")
def drop_repeated_op(op: Op, rw: Rewriter) -> Value | None:
    """f(f(x)) -> f(x), for Abs, Floor, Ceil, Round, Sign and Relu"""
    return op.inputs[0] if made_by(op.inputs[0], op.kind) else None


@family.rule("Mul")
def drop_repeated_mask(op: Op, rw: Rewriter) -> Value | None:
    """(x * m) * m -> x * m, if m is a cast bool"""
    for product, mask in operand_orders(op):
        inner = made_by(product, "Mul")
        if inner and mask in inner.inputs and _is_zero_or_one(mask):
            return product
    return None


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


@family.rule("Where")
def swap_where_branches(op: Op, rw: Rewriter) -> Value | None:
    """Where(not c, a, b) -> Where(c, b, a)"""
    negation = made_by(op.inputs[0], "Not")
    return rw.rebuild(op, negation.inputs[0], op.inputs[2], op.inputs[1]) if negation else None


@family.rule("Clip", "Relu")
def merge_clips(op: Op, rw: Rewriter) -> Value | None:
    """Clip(Clip(x, a, b), c, d) -> Clip(x, max(a, c), min(b, d)), Relu included, if the ranges overlap"""
    inner, dtype = only_read_here(op.inputs[0], "Clip", "Relu"), op.output.dtype
    if inner is None or not is_float(dtype):
        return None
    first, second = clip_bounds(inner), clip_bounds(op)
    if first is None or second is None:
        return None
    low, high = max(first[0], second[0]), min(first[1], second[1])
    if low > high or math.isinf(low):
        return None
    if math.isinf(high):  # A bound that is left out is the largest finite number, so it must stay left out.
        clips = [each for each in (inner, op) if each.kind == "Clip"]
        is_left_out = clips and not any(each.optional(2) for each in clips) and build.opset(rw) >= 11
        return rw.op("Clip", inner.inputs[0], rw.constant(low, dtype)) if is_left_out else None
    if build.opset(rw) < 11:
        return rw.op("Clip", inner.inputs[0], min=float(low), max=float(high))
    return rw.op("Clip", inner.inputs[0], rw.constant(low, dtype), rw.constant(high, dtype))


# Not MaxPool: without its indices, onnxruntime takes another kernel, which treats NaN differently.
@family.rule("Dropout", "LayerNormalization")
def drop_unread_results(op: Op, rw: Rewriter) -> Value | None:
    """An optional result that nothing reads is not computed."""
    extras = op.outputs[1:]
    if all(value is ABSENT for value in extras) or any(value.uses for value in extras):
        return None
    for index in range(1, len(op.outputs)):
        op.set_output(index, ABSENT)
    del op.outputs[1:]
    rw.release(extras)
    return op.output
