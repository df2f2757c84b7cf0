"""What is known of the elements of a tensor that need not be a constant."""

from __future__ import annotations

from typing import Any

import numpy as np

from progopt.optimizers.ir import DType, Value
from progopt.optimizers.onnx.model.op_sets import MOVES
from progopt.optimizers.onnx.model.operands import made_by
from progopt.optimizers.onnx.model.types import same_dtype

_LOOK_BACK = 8
KEEP_UNIFORM = frozenset([*MOVES, "Split", "Neg", "Exp", "Cast", "Not"])


def uniform(value: Value, reach: int = _LOOK_BACK) -> Any:
    """The number that every element has, or None. Its shape need not be known."""
    if (data := value.constant) is not None:
        return data.uniform()
    if not reach or (op := value.producer) is None:
        return None
    if op.kind == "ConstantOfShape":
        fill = op.attrs.get("value")
        return 0.0 if fill is None else fill.item() if same_dtype(fill.dtype, value.dtype) else None
    if op.kind not in KEEP_UNIFORM or (number := uniform(op.inputs[0], reach - 1)) is None:
        return None
    if op.kind in (*MOVES, "Split"):
        return number
    if number not in (0, 1) or value.dtype is None or value.dtype.kind not in "fib":
        return None
    return {"Neg": -1 * number, "Exp": None if number else 1.0, "Cast": number, "Not": not number}[op.kind]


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
        if (op := made_by(value, *MOVES)) is None:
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
