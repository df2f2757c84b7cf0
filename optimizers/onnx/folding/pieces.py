"""Folds a large op in the runtime a piece at a time, where a piece of the result needs only a piece of each operand."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

from progopt.optimizers.ir import Op, Tensor, Value, lazy, spill
from progopt.optimizers.ir.dims import static
from progopt.optimizers.ir.tensor import Array, Box
from progopt.optimizers.onnx.model.op_sets import BROADCASTING, POINTWISE

PIECE_BYTES = 2 << 20
_ELEMENTWISE = POINTWISE | BROADCASTING | {"Cast", "IsInf", "IsNaN", "PRelu"}
_PRODUCTS = ("MatMul", "Gemm")


class _DeclinedError(Exception):
    """The runtime gave no result for a piece."""


def is_worth_cutting(op: Op, data: Mapping[Value, Tensor]) -> bool:
    shape, dtype = static(op.output.dims), op.output.dtype
    if shape is None or dtype is None or dtype.hasobject or any(tensor.dtype.hasobject for tensor in data.values()):
        return False
    if op.kind in _PRODUCTS:  # A matrix that is both factors would need two pieces of itself.
        if len(data) < len(op.inputs) or any(len(data[factor].shape) < 2 for factor in op.inputs[:2]):
            return False
    elif op.kind not in _ELEMENTWISE:
        return False
    return math.prod(shape) * _widest(op, data) > PIECE_BYTES


def in_pieces(
    op: Op, data: Mapping[Value, Tensor], run: Callable[[Op, Mapping[Value, Tensor]], list[Tensor | None] | None]
) -> Tensor | None:
    """The result of an op that `is_worth_cutting`, or None if `run` fails on a piece."""
    shape, dtype = static(op.output.dims), op.output.dtype
    assert shape is not None
    assert dtype is not None

    def read(box: Box) -> Array:
        operands = {value: lazy.sliced(tensor, _needed(op, value, tensor, box)) for value, tensor in data.items()}
        [piece] = run(op, operands) or [None]
        if piece is None or piece.dtype != dtype or piece.shape != tuple(part.stop - part.start for part in box):
            raise _DeclinedError
        return piece.array()

    recipe = lazy.Recipe(dtype, shape, [*data.values()], read)
    recipe.piece_bytes = PIECE_BYTES * dtype.itemsize // _widest(op, data)
    try:
        return spill.spilled(recipe)
    except _DeclinedError:
        return None


def _widest(op: Op, data: Mapping[Value, Tensor]) -> int:
    return max(dtype.itemsize for dtype in (op.output.dtype, *(t.dtype for t in data.values())) if dtype is not None)


def _needed(op: Op, operand: Value, tensor: Tensor, box: Box) -> Box:
    """The part of an operand that `box` of the result depends on."""
    if op.kind not in _PRODUCTS or operand not in op.inputs[:2]:
        return lazy.within(box, tensor.shape)
    is_left = operand is op.inputs[0]
    kept, batch = box[-2 if is_left else -1], lazy.within(box[:-2], tensor.shape[:-2])
    if is_left != bool(op.attrs.get("transA" if is_left else "transB")):
        return (*batch, kept, slice(0, tensor.shape[-1]))
    return (*batch, slice(0, tensor.shape[-2]), kept)
