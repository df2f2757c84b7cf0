"""Ops that only copy their operand."""

from progopt.optimizers.ir import Op, Value
from progopt.optimizers.paddle import constants
from progopt.optimizers.paddle.family import PaddleFamily
from progopt.optimizers.paddle.semantics import paddle_dialect
from progopt.optimizers.paddle.signatures import attribute, operand
from progopt.optimizers.rewriter import Rewriter

family = PaddleFamily("no-ops")


def is_identity_scale(op: Op) -> bool:
    return op.kind == "scale" and attribute(op, "bias") == 0 and constants.number(op, "ScaleTensor", "scale") == 1


def is_shim(op: Op, rw: Rewriter) -> bool:
    """Normalization decides about those, so that it can be told to keep them."""
    return is_identity_scale(op) and paddle_dialect(rw).is_fetched(op.output)


def dropout_factor(op: Op) -> float | None:
    """What dropout multiplies by at inference."""
    if attribute(op, "mode") == "upscale_in_train":
        return 1.0
    probability = constants.number(op, "Probability", "dropout_prob")
    return None if probability is None or attribute(op, "mode") != "downgrade_in_infer" else 1 - probability


@family.rule("scale")
def drop_identity_scale(op: Op, rw: Rewriter) -> Value | None:
    """scale(x, 1, bias=0) -> x"""
    return operand(op) if is_identity_scale(op) and not is_shim(op, rw) and rw.may_flip_zero(op) else None


@family.rule("assign")
def drop_assign(op: Op, rw: Rewriter) -> Value | None:
    """assign(x) -> x"""
    return operand(op) if operand(op).dtype is not None else None  # It also copies arrays of tensors.


@family.rule("dropout")
def drop_identity_dropout(op: Op, rw: Rewriter) -> Value | None:
    """dropout(x, is_test, upscale_in_train) -> x"""
    return operand(op) if dropout_factor(op) == 1 else None


@family.rule("cast")
def drop_cast_to_same_float(op: Op, rw: Rewriter) -> Value | None:
    """cast(x, the float type of x) -> x"""
    x, dtype = operand(op), str(op.output.dtype)
    if str(x.dtype) != dtype or dtype not in ("float16", "float32", "float64"):
        return None
    return x if x.producer and x.producer.kind else None  # Other ops can yield another type than they declare.


@family.rule("reshape", "flatten", "squeeze")
def drop_reshape_to_same_shape(op: Op, rw: Rewriter) -> Value | None:
    """reshape(x, the shape of x) -> x"""
    x = operand(op)
    return x if x.dims is not None and x.dims == op.output.dims else None
