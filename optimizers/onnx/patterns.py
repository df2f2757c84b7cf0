"""Small questions that rules of several families ask about a graph."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from progopt.optimizers.ir import DType, Op, Tensor, Value
from progopt.optimizers.onnx.operands import made_by, perm_of, scalar
from progopt.optimizers.onnx.shapes.facts import broadcasts_into
from progopt.optimizers.onnx.types import is_float, same_dtype

VIEWS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")  # They keep the elements in their order.
_MOVES = (*VIEWS, "Identity", "Expand", "Tile", "Transpose", "Slice", "Gather")
_NEUTRAL = {
    "Add": 0,
    "Sub": 0,
    "Or": 0,
    "Xor": 0,
    "Mul": 1,
    "Div": 1,
    "Pow": 1,
    "And": 1,
    "Max": -np.inf,
    "Min": np.inf,
}
_COMMUTATIVE = frozenset(["Add", "Mul", "And", "Or", "Xor", "Min", "Max", "Equal", "Sum"])
_LOOK_BACK = 8


def operand_orders(op: Op) -> Iterator[tuple[Value, Value]]:
    """The two operands, and the other way round too if their order does not matter."""
    if len(op.inputs) == 2:
        yield op.inputs[0], op.inputs[1]
        if op.kind in _COMMUTATIVE:
            yield op.inputs[1], op.inputs[0]


def constant_operand(op: Op) -> tuple[Value, Tensor] | None:
    """The operands of `x op constant`."""
    return next(((x, other.constant) for x, other in operand_orders(op) if other.constant), None)


def uniform(value: Value, reach: int = _LOOK_BACK) -> Any:
    """The number that every element has, or None. Its shape need not be known."""
    if value.constant is not None:
        return value.constant.uniform()
    if not reach or (op := value.producer) is None:
        return None
    if op.kind == "ConstantOfShape":
        fill = op.attrs.get("value")
        return 0.0 if fill is None else fill.item() if same_dtype(fill.dtype, value.dtype) else None
    if op.kind not in (*_MOVES, "Neg", "Exp", "Cast", "Not") or (number := uniform(op.inputs[0], reach - 1)) is None:
        return None
    if op.kind in _MOVES:
        return number
    if number not in (0, 1) or value.dtype is None or value.dtype.kind not in "fib":
        return None
    return {"Neg": -1 * number, "Exp": None if number else 1.0, "Cast": number, "Not": not number}[op.kind]


def passed_through(op: Op) -> Value | None:
    """The operand that an op returns unchanged, but for the sign of a zero."""
    x = op.inputs[0] if op.inputs else None
    if op.kind == "Identity":
        return x
    if op.kind in ("Cast", "CastLike"):
        return x if x and same_dtype(x.dtype, op.output.dtype) and _is_plain(x.dtype) else None
    for x, other in operand_orders(op) if op.kind in _NEUTRAL else ():
        if uniform(other) != _NEUTRAL[op.kind]:
            continue
        # An integer Pow goes through floats, and ones can still make the result larger.
        if (op.kind != "Pow" or is_float(x.dtype)) and broadcasts_into(other.dims, x.dims):
            return x
    return None


def _is_plain(dtype: DType | None) -> bool:
    """A Cast to a float8 type saturates, even from that type."""
    return dtype is not None and not dtype.name.startswith("float8")


def keeps_every_value(source: Value, dtype: DType | None) -> bool:
    """Whether casting `source` to `dtype` loses nothing."""
    own = source.dtype
    if own is None or dtype is None or not all(each.char in "?bBhHiIlLqQefd" for each in (own, dtype)):
        return False
    if own.kind not in "iu":
        return bool(np.can_cast(own, dtype))
    if dtype.kind == "b":
        return False
    low, high = integer_range(source)
    if dtype.kind == "f":
        return bool(max(-low, high) <= 2 ** (np.finfo(dtype).nmant + 1))
    return bool(np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max)


def integer_range(value: Value) -> tuple[float, float]:
    """Limits of an integer tensor's elements."""
    assert value.dtype is not None
    limits = np.iinfo(value.dtype)
    for _ in range(_LOOK_BACK):
        if (op := made_by(value, *_MOVES)) is None:
            break
        value = op.inputs[0]
    op = value.producer
    if op and (op.kind in ("ArgMax", "ArgMin") or (op.kind == "TopK" and value is op.outputs[1])) and op.inputs[0].dims:
        dims = op.inputs[0].dims
        axis = op.attrs.get("axis", -1 if op.kind == "TopK" else 0)
        if -len(dims) <= axis < len(dims) and isinstance(size := dims[axis], int):
            return 0, size - 1
    if op and op.kind == "Cast" and op.inputs[0].dtype is not None and op.inputs[0].dtype.kind == "b":
        return 0, 1
    return limits.min, limits.max


def keeps_order(op: Op) -> bool:
    """Whether the result holds the first operand's elements in their order."""
    if op.kind != "Transpose":
        return op.kind in VIEWS
    dims, perm = op.inputs[0].dims, perm_of(op)
    moved = [axis for axis in perm or () if dims is None or dims[axis] != 1]
    return perm is not None and moved == sorted(moved)


def is_gelu_half(op: Op) -> bool:
    """Whether this is the `* 0.5` of a spelled-out GELU. Runtimes fuse that pattern, so it must stay whole."""
    if op.kind != "Mul" or not any(scalar(value) == 0.5 for value in op.inputs):
        return False
    nearby = [op, *(user for user in op.output.users if user.kind == "Mul")]
    for _ in range(3):
        nearby = [value.producer for each in nearby for value in each.inputs[:2] if value.producer]
        if any(each.kind in ("Erf", "Tanh") for each in nearby):
            return True
        nearby = [each for each in nearby if each.kind in ("Mul", "Add")]
    return False
