"""The Transposes that a channels-last model keeps around its padding and in front of its pooling."""

from __future__ import annotations

from progopt.optimizers.ir import Op, Value
from progopt.optimizers.onnx.emit import build
from progopt.optimizers.onnx.match.ops import Reduce, Transpose, X
from progopt.optimizers.onnx.model.op_sets import POINTWISE
from progopt.optimizers.onnx.model.operands import perm_of, reduced_axes
from progopt.optimizers.onnx.rules.padding import zero_padding
from progopt.optimizers.pattern import Ops
from progopt.optimizers.registry import Family, Phase
from progopt.optimizers.rewriter import Rewriter

family = Family("layout", "onnx", Phase.FUSE)

TURN = Transpose(X).named("turn")


@family.rewrite(Transpose(Ops("Pad")(X, ...).named("pad")))
def pad_after_transpose(rw: Rewriter, op: Op, pad: Op, x: Value) -> Value | None:
    """Conv(Transpose(Pad(x, zeros))) -> Conv(Pad(Transpose(x), zeros)), so that the Conv can take the padding"""
    perm = perm_of(op)
    if perm is None or zero_padding(pad) is None or any(user.kind != "Conv" for user in op.output.users):
        return None
    return build.pad_transposed(rw, pad, rw.rebuild(op, x), perm)


@family.rewrite(Reduce(TURN | Ops(*POINTWISE)(TURN, ...).named("between"), ...), exact=False)
def reduce_before_transpose(rw: Rewriter, op: Op, turn: Op, x: Value, between: Op | None = None) -> Value | None:
    """Reduce(f(Transpose(x))) -> Reduce(f(x)) on other axes, where those that are left keep their order"""
    perm, axes = perm_of(turn), reduced_axes(op)
    if perm is None or not axes or op.attrs.get("keepdims", 1):
        return None
    left = [source for axis, source in enumerate(perm) if axis not in axes]
    if left != sorted(left):
        return None
    operand = rw.rebuild(between, x, *between.inputs[1:]) if between else x
    return build.with_axes(rw, op.kind, operand, sorted(perm[axis] for axis in axes), keepdims=0)
