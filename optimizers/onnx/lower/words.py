"""What lowerings are written with."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from progopt.optimizers.ir import DType, Op, Value
from progopt.optimizers.ir.dims import static
from progopt.optimizers.onnx.emit import build
from progopt.optimizers.onnx.lower.gaps import lacks_op
from progopt.optimizers.onnx.model.conditions import record_condition
from progopt.optimizers.onnx.model.operands import Window
from progopt.optimizers.onnx.model.types import code_of, is_float, same_dtype
from progopt.optimizers.registry import Family, Phase, Replacement
from progopt.optimizers.rewriter import Declined, Rewriter
from progopt.optimizers.targets.spellings import Spelling

family = Family("lower", "onnx", Phase.LOWER)

Lowering = TypeVar("Lowering", bound=Callable[[Op, Rewriter], Replacement])


def lowers(*kinds: str, form: Spelling | None = None, exact: bool = True) -> Callable[[Lowering], Lowering]:
    """A rule for ops of these kinds. It is tried where the target lacks the `form`, or else the op's type."""

    def decorate(function: Lowering) -> Lowering:
        @functools.wraps(function)
        def where_lacking(op: Op, rw: Rewriter) -> Replacement:
            is_lacking = form in rw.target.lacks if form else lacks_op(rw.target, op.type)
            return function(op, rw) if is_lacking else None

        family.rule(*kinds, exact=exact)(where_lacking)
        return function

    return decorate


def assume(rw: Rewriter, op: Op, results: Value | Sequence[Value], *conditions: str) -> None:
    """Replace the op with what holds only under these conditions. That takes a named runtime or device, and is said."""
    if conditions and not (rw.target.runtime or rw.target.table):
        raise Declined("no target asks for it")
    if rw.replace_op(op, [results] if isinstance(results, Value) else results):
        for condition in conditions:
            rw.warn(f"as written for {rw.target.name}, the model is right only if {condition}")
            record_condition(rw.program, condition)


def shape_of(value: Value) -> tuple[int, ...]:
    """Its sizes. The rule is declined if one is free."""
    if (shape := static(value.dims)) is None:
        raise Declined("a size is free")
    return shape


def rank_of(value: Value) -> int:
    if value.dims is None:
        raise Declined("the rank is not known")
    return len(value.dims)


def dtype_of(value: Value) -> DType:
    if value.dtype is None:
        raise Declined("the type is not known")
    return value.dtype


def calc(rw: Rewriter, op_type: str, *operands: Any, **attrs: Any) -> Value:
    """An op whose operands may be numbers or arrays, which take the type of the last value among them."""
    dtype = dtype_of([each for each in operands if isinstance(each, Value)][-1])
    values = [each if isinstance(each, Value) else rw.constant(each, dtype) for each in operands]
    return rw.op(op_type, *values, **attrs)


def cast(rw: Rewriter, x: Value, dtype: DType) -> Value:
    return x if same_dtype(x.dtype, dtype) else rw.op("Cast", x, to=code_of(dtype))


def reshape(rw: Rewriter, x: Value, shape: Sequence[int]) -> Value:
    if 0 in shape:
        raise Declined("a 0 would copy a size")
    return x if x.dims == tuple(shape) else rw.op("Reshape", x, rw.ints(shape))


def cut(rw: Rewriter, x: Value, axis: int, start: int, end: int) -> Value:
    if x.dims and (start, end) == (0, x.dims[axis]):
        return x
    part = build.static_slice(rw, x, {axis: Window(start, end, 1)})
    assert part
    return part


def swap_with_last(axis: int, count: int) -> list[int]:
    """A permutation that undoes itself."""
    perm = list(range(count))
    perm[axis], perm[-1] = perm[-1], perm[axis]
    return perm


def concat(rw: Rewriter, parts: Sequence[Value], axis: int) -> Value:
    return parts[0] if len(parts) == 1 else rw.op("Concat", *parts, axis=axis)


def size_of(rw: Rewriter, x: Value, axis: int) -> Value:
    """The size of an axis, as a scalar."""
    if x.dims and isinstance(size := x.dims[axis], int):
        return rw.ints(size)
    return rw.op("Gather", rw.op("Shape", x), rw.ints(axis % rank_of(x)))


def positions(rw: Rewriter, x: Value, axis: int) -> Value:
    """0, 1, ... along an axis of `x`, as a vector."""
    if x.dims and isinstance(size := x.dims[axis], int):
        return rw.constant(np.arange(size, dtype=np.int64))
    return rw.op("Range", rw.ints(0), size_of(rw, x, axis), rw.ints(1))


def total(rw: Rewriter, x: Value, axes: Sequence[int], keepdims: int = 1) -> Value:
    if rw.can_make("ReduceSum", x.dtype) or not is_float(x.dtype):
        return build.with_axes(rw, "ReduceSum", x, axes, keepdims=keepdims)
    count = math.prod(shape_of(x)[axis] for axis in axes)
    return calc(rw, "Mul", build.with_axes(rw, "ReduceMean", x, axes, keepdims=keepdims), count)


def mean(rw: Rewriter, x: Value, axes: Sequence[int], keepdims: int = 1) -> Value:
    if rw.can_make("ReduceMean", x.dtype):
        return build.with_axes(rw, "ReduceMean", x, axes, keepdims=keepdims)
    sizes = static(x.dims[axis] for axis in axes) if x.dims else None
    if sizes is None:
        raise Declined("a size is free")
    return calc(rw, "Div", total(rw, x, axes, keepdims), math.prod(sizes))
