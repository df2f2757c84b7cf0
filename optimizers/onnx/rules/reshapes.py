"""Chains of ops that change a shape and keep the elements in order, and Expands that nothing needs."""

from __future__ import annotations

from progopt.optimizers.ir import Op, Value, lazy
from progopt.optimizers.ir.dims import Dims, differ
from progopt.optimizers.onnx.emit import build, views
from progopt.optimizers.onnx.facts.elements import uniform
from progopt.optimizers.onnx.facts.shapes.inference import broadcast, broadcasts_into
from progopt.optimizers.onnx.facts.shapes.reshape import reshaped_dims
from progopt.optimizers.onnx.match.no_ops import keeps_order
from progopt.optimizers.onnx.match.ops import (
    Reduce,
    View,
    X,
)
from progopt.optimizers.onnx.model.op_sets import BROADCASTING, POINTWISE, VIEWS
from progopt.optimizers.onnx.model.operands import (
    elements,
    have_ranks,
    known_data,
    known_dims,
    made_by,
    only_read_here,
    pads_of,
    reduced_axes,
    windows_of,
)
from progopt.optimizers.onnx.model.types import is_float, is_plain_number
from progopt.optimizers.pattern import Constant, Ops
from progopt.optimizers.registry import Family, Phase
from progopt.optimizers.rewriter import Rewriter
from progopt.optimizers.targets import Form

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


@family.rule(*VIEWS, "Transpose", reading=(*VIEWS, "Transpose"))
def merge_reshapes(op: Op, rw: Rewriter) -> Value | None:
    """Reshape(Reshape(x)) -> Reshape(x), with Flatten, Squeeze, Unsqueeze and Transposes of size-1 axes too"""
    middle, dims = op.inputs[0], op.output.dims
    inner = middle.producer
    if inner is None or not keeps_order(inner) or not keeps_order(op):
        return None
    x = inner.inputs[0]
    if dims is not None and x.dims == dims:
        return x
    if op.kind == inner.kind == "Unsqueeze" and not rw.target.allows(Form.SWAPPED_VIEW):
        return None
    if len(middle.uses) > 4 or not all(user.kind in VIEWS or user is op for user in middle.users):
        return None
    return views.view(rw, x, dims) or (rw.rebuild(op, x, op.inputs[1]) if _has_portable_target(op, x) else None)


def _has_portable_target(op: Op, x: Value) -> bool:
    """Whether the op is a Reshape whose target means the same for `x`."""
    if op.kind != "Reshape":
        return False
    if op.attrs.get("allowzero"):
        return True
    target = elements(op.inputs[1])
    if target is None or x.dims is None or 0 in target:
        return False
    return reshaped_dims(x.dims, target, False) == op.output.dims


@family.rewrite(View(Ops(*POINTWISE, "Cast")(View(X, ...), ...).named("middle"), ...), phase=Phase.FOLD)
def merge_reshapes_around_pointwise(rw: Rewriter, op: Op, middle: Op, x: Value) -> Value | None:
    """Reshape(f(Reshape(x))) -> f(Reshape(x)), for an f that works on each element alone"""
    shaped = views.view(rw, x, op.output.dims) if op.output.content is None else None
    return shaped and rw.rebuild(middle, shaped, *middle.inputs[1:])


VIEW_OF_CONV = View(Ops("Conv", "ConvTranspose")(...).named("conv"), ...).named("view")


@family.rewrite(Ops("Add", "Sub", "Mul", "Div")(VIEW_OF_CONV, Constant("c")), phase=Phase.FOLD)
def squeeze_after_channel_op(rw: Rewriter, op: Op, view: Op, conv: Op, c: Value) -> Value | None:
    """Squeeze(Conv(x)) + b -> Squeeze(Conv(x) + b), so that the Conv can take b"""
    dims, viewed, data = conv.output.dims or (), view.output.dims or (), known_data(c)
    if not c.only_user or len(viewed) < 2 or viewed[:2] != dims[:2]:
        return None
    shape = (1,) * (len(viewed) - len(data.shape)) + data.shape
    if shape != (1, dims[1], *(1,) * (len(viewed) - 2)):
        return None
    channels = rw.constant(lazy.reshaped(data, (shape[1], *(1,) * (len(dims) - 2))))
    return rw.rebuild(view, rw.rebuild(op, conv.output, channels), *view.inputs[1:])


@family.rule("Expand")
def merge_expands(op: Op, rw: Rewriter) -> Value | None:
    """Expand(Expand(x)) -> Expand(x), and an Expand that only adds axes of size 1 -> Unsqueeze"""
    if not have_ranks(x := op.inputs[0], op.output):
        return None
    own, dims = known_dims(x), known_dims(op.output)
    if dims == (1,) * (len(dims) - len(own)) + own:
        return build.unsqueeze(rw, x, range(len(dims) - len(own)))
    inner, target = made_by(x, "Expand"), elements(op.inputs[1]) or ()
    if inner and broadcast(inner.inputs[0].dims, tuple(target)) == dims:
        return rw.rebuild(op, inner.inputs[0], op.inputs[1])
    return None


@family.rule(*BROADCASTING, reading=("Expand", "ConstantOfShape", *VIEWS))
def drop_broadcast_operand_expand(op: Op, rw: Rewriter) -> Value | None:
    """Expand(x) + y -> x + y, where broadcasting gives the same shape; also for Unsqueeze and ConstantOfShape"""
    if _may_fail_on_unused_data(op):
        return None
    for index, value in enumerate(op.inputs[:_MOST_OPERANDS]):
        inner = made_by(value, "Expand", "ConstantOfShape", *VIEWS)
        if inner is None or not have_ranks(value, op.output):
            continue
        if (number := uniform(value)) is not None and is_plain_number(value.dtype) and _keeps_shape(op, index, ()):
            return _with_operand(op, index, rw.constant(number, value.dtype), rw)
        small = inner.inputs[0]
        if inner.kind == "ConstantOfShape" or small.dims is None:
            continue
        only_adds_axes = value.dims == (1,) * (len(known_dims(value)) - len(small.dims)) + small.dims
        if (inner.kind == "Expand" or only_adds_axes) and _keeps_shape(op, index, small.dims):
            return _with_operand(op, index, small, rw)
    return None


def _with_operand(op: Op, index: int, value: Value, rw: Rewriter) -> Value:
    return rw.rebuild(op, *op.inputs[:index], value, *op.inputs[index + 1 :])


def _may_fail_on_unused_data(op: Op) -> bool:
    """Whether the op refuses some numbers or texts, which an Expand to nothing would keep from it."""
    operand = op.inputs[-1]
    if op.kind in ("Div", "Mod"):
        is_total = is_float(operand.dtype) or uniform(operand) not in (None, 0)
    else:
        is_total = op.kind != "Cast" or (operand.dtype is not None and not operand.dtype.hasobject)
    return not is_total and (op.output.dims is None or not all(differ(size, 0) for size in op.output.dims))


def _keeps_shape(op: Op, index: int, dims: Dims) -> bool:
    """Whether the result keeps its shape if one operand gets these dims."""
    return broadcast(dims, *(value.dims for place, value in enumerate(op.inputs) if place != index)) == op.output.dims


@family.rule(*POINTWISE, *BROADCASTING, "Cast", reading=["Expand"])
def expand_last(op: Op, rw: Rewriter) -> Value | None:
    """f(Expand(x), scalars) -> Expand(f(x, scalars))"""
    if op.output.content is not None or _may_fail_on_unused_data(op):
        return None
    for index, value in enumerate(op.inputs if op.kind in BROADCASTING else op.inputs[:1]):
        if inner := only_read_here(value, "Expand"):
            x = inner.inputs[0]
            others = [each for place, each in enumerate(op.inputs) if place != index and each.name]
            if all(each.constant and broadcasts_into(each.dims, x.dims) for each in others):
                small = _with_operand(op, index, x, rw)
                return rw.rebuild(inner, small, inner.inputs[1]) if rw.can_make("Expand", small.dtype) else None
    return None


@family.rule("ReduceSum", "ReduceMean", "ReduceProd")
def drop_reduction_of_one(op: Op, rw: Rewriter) -> Value | None:
    """A sum, mean or product over axes of size 1 -> x, or Squeeze(x)"""
    x, axes = op.inputs[0], reduced_axes(op)
    if x.dims is None or axes is None or any(x.dims[axis] != 1 for axis in axes):
        return None
    if x.dtype is None or x.dtype.kind != "f" or not rw.may_flip_zero(op):  # Integers are summed as doubles.
        return None
    return x if op.attrs.get("keepdims", 1) else build.squeeze(rw, x, axes)


@family.rewrite(View(Reduce(X, ...).named("inner"), ...))
def merge_reshape_into_reduction(rw: Rewriter, op: Op, inner: Op, x: Value) -> Value | None:
    """Unsqueeze(Reduce(x, keepdims=0)) -> Reduce(x, keepdims=1), and the reverse with Squeeze"""
    if not (axes := reduced_axes(inner)) or (dims := x.dims) is None:
        return None
    kept = tuple(1 if axis in axes else dim for axis, dim in enumerate(dims))
    dropped = tuple(dim for axis, dim in enumerate(dims) if axis not in axes)
    if op.output.dims not in (kept, dropped):
        return None
    return rw.rebuild(inner, *inner.inputs, keepdims=int(op.output.dims == kept))
