"""Chains of `x * factor + shift` with constant factors and shifts."""

from __future__ import annotations

import numpy as np

from progopt.optimizers.common.affine import MOST_ELEMENTS, ONE, ZERO, Affine, is_moderate, normalizing
from progopt.optimizers.ir import Array, Op, Value
from progopt.optimizers.ir.dims import static
from progopt.optimizers.paddle import constants
from progopt.optimizers.paddle.family import PaddleFamily
from progopt.optimizers.paddle.rules.no_ops import dropout_factor, is_shim
from progopt.optimizers.paddle.semantics import paddle_dialect
from progopt.optimizers.paddle.shapes.images import is_channels_last
from progopt.optimizers.paddle.shapes.tensors import aligned
from progopt.optimizers.paddle.signatures import (
    attribute,
    operand,
    optional_operand,
)
from progopt.optimizers.rewriter import Rewriter

family = PaddleFamily("affine")
ELEMENTWISE = ("add", "subtract", "multiply", "divide")
AFFINE_KINDS = (*ELEMENTWISE, "scale", "dropout", "batch_norm", "affine_channel")
_FLOAT32 = np.dtype(np.float32)


def affine(op: Op, rw: Rewriter) -> Affine | None:
    """What a float32 op computes, if it is affine and a rule may replace it."""
    if op.kind not in AFFINE_KINDS or op.outputs[0].dtype != _FLOAT32:
        return None
    if not paddle_dialect(rw).is_editable(op) or any(result.uses for result in op.outputs[1:]) or is_shim(op, rw):
        return None
    found = _elementwise(op) if op.kind in ELEMENTWISE else _scalar(op) or _per_channel(op)
    if found is None or found.x.is_mutable or found.x.dtype != op.output.dtype:
        return None
    is_invertible = found.scale is ONE or (
        np.count_nonzero(found.scale) == found.scale.size and is_moderate(found.scale, found.x.dtype)
    )
    return found if is_invertible and found.is_finite else None


def inner_affine(value: Value, reader: Op, rw: Rewriter) -> Affine | None:
    """The affine op that makes `value` for `reader` alone."""
    op = value.producer
    return affine(op, rw) if op and op.block is reader.block and value.only_user is reader else None


def _floats(value: Value) -> Array | None:
    tensor = constants.constant(value)
    if tensor is None or tensor.dtype != _FLOAT32 or not 0 < tensor.size <= MOST_ELEMENTS:
        return None
    return tensor.array().astype(np.float64)


def _fitted(array: Array, shape: tuple[int, ...] | None, x: Value) -> Array | None:
    """`array` in `shape`, if that broadcasts into `x` without making it larger. One number becomes a scalar."""
    dims = x.dims or ()
    if shape is None or len(shape) > len(dims):
        return None
    for axis in range(-len(shape), 0):
        if shape[axis] not in (1, dims[axis]):
            return None
    return array.reshape(shape if array.size > 1 else ())


def _elementwise(op: Op) -> Affine | None:
    x, y = operand(op, "X"), operand(op, "Y")
    is_swapped = constants.constant(y) is None
    x, y = (y, x) if is_swapped else (x, y)
    if (array := _floats(y)) is None:
        return None
    array = _fitted(array, static(aligned(op, array.shape, len(x.dims or ()))), x)
    if array is None or (is_swapped and op.kind == "divide"):
        return None
    if op.kind == "subtract":
        return Affine(x, -ONE, array) if is_swapped else Affine(x, shift=-array)
    return Affine(x, shift=array) if op.kind == "add" else Affine(x, array if op.kind == "multiply" else 1 / array)


def _scalar(op: Op) -> Affine | None:
    if op.kind == "dropout" and (factor := dropout_factor(op)) is not None:
        return Affine(operand(op), np.array(factor))
    if op.kind == "scale" and (factor := constants.number(op, "ScaleTensor", "scale")) is not None:
        x, scale, shift = operand(op), np.array(factor, np.float64), np.array(attribute(op, "bias"), np.float64)
        if attribute(op, "bias_after_scale"):
            return Affine(x, scale, shift)
        return Affine(x, shift=shift).then(Affine(x, scale))
    return None


def _per_channel(op: Op) -> Affine | None:
    x = operand(op)
    if op.kind not in ("batch_norm", "affine_channel") or (count := len(x.dims or ())) < 2:
        return None
    trailing = () if is_channels_last(op) else (1,) * (count - 2)

    def read(role: str, default: Array) -> Array | None:
        if (value := optional_operand(op, role)) is None:
            return default
        array = _floats(value)
        return None if array is None else _fitted(array, (array.size, *trailing), x)

    roles = {"Scale": ONE, "Bias": ZERO} | ({"Mean": ZERO, "Variance": ONE} if op.kind == "batch_norm" else {})
    arrays = [array for role, default in roles.items() if (array := read(role, default)) is not None]
    if len(arrays) < len(roles):
        return None
    if op.kind == "affine_channel":
        return Affine(x, *arrays)
    factor, shift, mean, variance = arrays
    return normalizing(x, mean, variance, attribute(op, "epsilon"), factor, shift)


def is_one_op(wanted: Affine, op: Op, rw: Rewriter) -> bool:
    if wanted.scale.size == wanted.shift.size == 1:
        return True
    if wanted.shifts and wanted.scales:
        return False
    return paddle_dialect(rw).can_add_weights(op)


def emit(wanted: Affine, rw: Rewriter) -> Value:
    """Make the op for an affine that `is_one_op`."""
    dialect = paddle_dialect(rw)
    wanted = Affine(wanted.x, wanted.scale.astype(np.float32), wanted.shift.astype(np.float32))
    if not (wanted.scales or wanted.shifts):
        return wanted.x
    if wanted.scale.size == wanted.shift.size == 1:
        return dialect.build_scale(rw, wanted.x, wanted.scale.item(), wanted.shift.item())
    kind, array = ("multiply", wanted.scale) if wanted.scales else ("add", wanted.shift)
    return dialect.build_elementwise(rw, kind, wanted.x, array)


def pay_for(wanted: Affine, replaced: list[Op], rw: Rewriter) -> bool:
    """Whether the files may grow by the new constant. Those of the replaced ops stay if other ops read them."""
    freed = sum(value.data.nbytes for op in replaced for value in op.inputs if value.data and len(value.uses) == 1)
    return rw.spend(max(0, 4 * max(wanted.scale.size, wanted.shift.size) - freed - 4))


@family.rule(*ELEMENTWISE)
def drop_neutral_operand(op: Op, rw: Rewriter) -> Value | None:
    """x * 1 -> x, x + 0 -> x"""
    if any(value.persistable for value in op.inputs):  # A trained bias stays a weight, even if it is still zero.
        return None
    found = affine(op, rw) if op.kind in ("multiply", "divide") or rw.may_flip_zero(op) else None
    return found.x if found and not (found.scales or found.shifts) else None


@family.rule(*AFFINE_KINDS, reading=AFFINE_KINDS, exact=False)
def merge_affine_ops(op: Op, rw: Rewriter) -> Value | None:
    """(x * s) + t -> scale(x, s, t), and any two affine ops that one op can do"""
    if (outer := affine(op, rw)) is None or (inner := inner_affine(outer.x, op, rw)) is None:
        return None
    if (
        inner.scale is ONE
        and outer.shift is ZERO
        and not is_one_op(Affine(op.output, outer.scale, inner.shift), op, rw)
    ):
        return None  # A bias and then a gain, as most are, stay two ops.
    both = inner.then(outer)
    if both is None or not is_one_op(both, op, rw) or not pay_for(both, [op, *outer.x.writers], rw):
        return None
    return emit(both, rw)
