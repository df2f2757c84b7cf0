"""Chains of ops that change a shape and keep the elements in order, and Expands that nothing needs."""

from __future__ import annotations

from progopt.optimizers.ir import Op, Value, lazy
from progopt.optimizers.ir.dims import Dims
from progopt.optimizers.onnx.emit import build, views
from progopt.optimizers.onnx.facts.elements import uniform
from progopt.optimizers.onnx.facts.shapes.inference import broadcast, broadcasts_into
from progopt.optimizers.onnx.facts.shapes.reshape import reshaped_dims
from progopt.optimizers.onnx.match.no_ops import keeps_order, operand_orders
from progopt.optimizers.onnx.model.op_sets import BROADCASTING, POINTWISE, REDUCTIONS, VIEWS
from progopt.optimizers.onnx.model.operands import (
    elements,
    ints,
    made_by,
    only_read_here,
    pads_of,
    reduced_axes,
    windows_of,
)
from progopt.optimizers.registry import Family, Phase
from progopt.optimizers.rewriter import Rewriter

family = Family("layout", "onnx")

_MOST_OPERANDS = 8


@family.rule(*VIEWS, "Expand", "Tile", "Slice", "Pad")
def drop_same_shape(op: Op, rw: Rewriter) -> Value | None:
    """A Reshape, Flatten, Expand, Tile, forward Slice or Pad by nothing that keeps the shape -> x"""
    x = op.inputs[0]
    if op.kind == "Pad":
        return x if (pads := pads_of(op)) is not None and all(pair == (0, 0) for pair in pads) else None
    if x.dims is None or x.dims != op.output.dims:
        return None
    if op.kind == "Slice":
        windows = windows_of(op)
        return x if windows is not None and all(window.step > 0 for window in windows.values()) else None
    return x


@family.rule(*VIEWS, "Transpose")
def merge_reshapes(op: Op, rw: Rewriter) -> Value | None:
    """Reshape(Reshape(x)) -> Reshape(x), with Flatten, Squeeze, Unsqueeze and Transposes of size-1 axes too"""
    middle, dims = op.inputs[0], op.output.dims
    inner = middle.producer
    if inner is None or not keeps_order(inner) or not keeps_order(op):
        return None
    x = inner.inputs[0]
    if dims is not None and x.dims == dims:
        return x
    if len(middle.uses) > 4 or not all(user.kind in VIEWS or user is op for user in middle.users):
        return None
    return views.view(rw, x, dims) or (rw.rebuild(op, x, op.inputs[1]) if _has_portable_target(op, x) else None)


def _has_portable_target(op: Op, x: Value) -> bool:
    """Whether the op is a Reshape whose target means the same for `x`."""
    if op.kind != "Reshape":
        return False
    if op.attrs.get("allowzero") or 0 not in (ints(op.inputs[1]) or (0,)):
        return True
    target = elements(op.inputs[1])
    if target is None or x.dims is None or any(size == 0 for size in target[len(x.dims) :]):
        return False
    return 0 not in target and reshaped_dims(x.dims, target, False) == op.output.dims


@family.rule(*VIEWS, phase=Phase.FOLD)
def merge_reshapes_around_pointwise(op: Op, rw: Rewriter) -> Value | None:
    """Reshape(f(Reshape(x))) -> f(Reshape(x)), for an f that works on each element alone"""
    middle = only_read_here(op.inputs[0], *POINTWISE, "Cast")
    inner = middle and only_read_here(middle.inputs[0], *VIEWS)
    if not middle or not inner or op.output.content is not None:
        return None
    x = views.view(rw, inner.inputs[0], op.output.dims)
    return rw.rebuild(middle, x, *middle.inputs[1:]) if x else None


@family.rule("Add", "Sub", "Mul", "Div", phase=Phase.FOLD)
def squeeze_after_channel_op(op: Op, rw: Rewriter) -> Value | None:
    """Squeeze(Conv(x)) + b -> Squeeze(Conv(x) + b), so that the Conv can take b"""
    for x, other in operand_orders(op):
        view = only_read_here(x, *VIEWS)
        conv = view and only_read_here(view.inputs[0], "Conv", "ConvTranspose")
        if not view or not conv or not other.constant or not (dims := conv.output.dims) or not x.dims:
            continue
        shape = (1,) * (len(x.dims) - len(other.constant.shape)) + other.constant.shape
        is_by_channel = len(x.dims) > 1 and shape == (1, dims[1], *(1,) * (len(x.dims) - 2))
        if is_by_channel and x.dims[:2] == dims[:2] and len(other.uses) == 1:
            channels = rw.constant(lazy.reshaped(other.constant, (shape[1], *(1,) * (len(dims) - 2))))
            return rw.rebuild(view, rw.rebuild(op, conv.output, channels), *view.inputs[1:])
    return None


@family.rule("Expand")
def merge_expands(op: Op, rw: Rewriter) -> Value | None:
    """Expand(Expand(x)) -> Expand(x), and an Expand that only adds axes of size 1 -> Unsqueeze"""
    x, dims = op.inputs[0], op.output.dims
    if x.dims is None or dims is None:
        return None
    if dims == (1,) * (len(dims) - len(x.dims)) + x.dims:
        return build.unsqueeze(rw, x, range(len(dims) - len(x.dims)))
    inner, target = made_by(x, "Expand"), elements(op.inputs[1])
    if inner and target is not None and broadcast(inner.inputs[0].dims, tuple(target)) == dims:
        return rw.rebuild(op, inner.inputs[0], op.inputs[1])
    return None


@family.rule(*BROADCASTING)
def drop_broadcast_operand_expand(op: Op, rw: Rewriter) -> Value | None:
    """Expand(x) + y -> x + y, where broadcasting gives the same shape; also for Unsqueeze and ConstantOfShape"""
    for index, value in enumerate(op.inputs[:_MOST_OPERANDS]):
        inner = made_by(value, "Expand", "ConstantOfShape", *VIEWS)
        if inner is None or value.dims is None or op.output.dims is None:
            continue
        if (number := uniform(value)) is not None and _can_expand(value) and _keeps_shape(op, index, ()):
            rw.set_input(op, index, rw.constant(number, value.dtype))
            return op.output
        small = inner.inputs[0]
        if inner.kind == "ConstantOfShape" or small.dims is None:
            continue
        only_adds_axes = value.dims == (1,) * (len(value.dims) - len(small.dims)) + small.dims
        if (inner.kind == "Expand" or only_adds_axes) and _keeps_shape(op, index, small.dims):
            rw.set_input(op, index, small)
            return op.output
    return None


def _keeps_shape(op: Op, index: int, dims: Dims) -> bool:
    """Whether the result keeps its shape if one operand gets these dims."""
    return broadcast(dims, *(value.dims for place, value in enumerate(op.inputs) if place != index)) == op.output.dims


@family.rule(*POINTWISE, *BROADCASTING, "Cast")
def expand_last(op: Op, rw: Rewriter) -> Value | None:
    """f(Expand(x), scalars) -> Expand(f(x, scalars))"""
    if op.output.content is not None:
        return None
    for index, value in enumerate(op.inputs if op.kind in BROADCASTING else op.inputs[:1]):
        if inner := only_read_here(value, "Expand"):
            x = inner.inputs[0]
            others = [each for place, each in enumerate(op.inputs) if place != index and each.name]
            if all(each.constant and broadcasts_into(each.dims, x.dims) for each in others):
                small = rw.rebuild(op, *op.inputs[:index], x, *op.inputs[index + 1 :])
                return rw.rebuild(inner, small, inner.inputs[1]) if _can_expand(small) else None
    return None


def _can_expand(value: Value) -> bool:
    return value.dtype is not None and value.dtype.char in "?bBhHiIlLqQefd"


@family.rule("ReduceSum", "ReduceMean", "ReduceProd")
def drop_reduction_of_one(op: Op, rw: Rewriter) -> Value | None:
    """A sum, mean or product over axes of size 1 -> x, or Squeeze(x)"""
    x, axes = op.inputs[0], reduced_axes(op)
    if x.dims is None or axes is None or any(x.dims[axis] != 1 for axis in axes):
        return None
    if x.dtype is None or x.dtype.kind != "f":  # onnxruntime sums integers as doubles.
        return None
    return x if op.attrs.get("keepdims", 1) else build.squeeze(rw, x, axes)


@family.rule(*VIEWS)
def merge_reshape_into_reduction(op: Op, rw: Rewriter) -> Value | None:
    """Unsqueeze(Reduce(x, keepdims=0)) -> Reduce(x, keepdims=1), and the reverse with Squeeze"""
    inner = only_read_here(op.inputs[0], *REDUCTIONS)
    axes = inner and reduced_axes(inner)
    if not inner or not axes or (dims := inner.inputs[0].dims) is None:
        return None
    kept = tuple(1 if axis in axes else dim for axis, dim in enumerate(dims))
    dropped = tuple(dim for axis, dim in enumerate(dims) if axis not in axes)
    if op.output.dims not in (kept, dropped):
        return None
    return rw.rebuild(inner, *inner.inputs, keepdims=int(op.output.dims == kept))
