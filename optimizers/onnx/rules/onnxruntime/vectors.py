"""Gains and biases. These ops take them only as vectors, with a number for each column."""

from __future__ import annotations

from progopt.optimizers.ir import Op, Value, lazy
from progopt.optimizers.onnx.match.formulas import constant_operand
from progopt.optimizers.onnx.model.operands import other_input
from progopt.optimizers.rewriter import Rewriter


def is_row_of(row: Value, x: Value) -> bool:
    if not (row.constant and row.dims and x.dims) or len(row.dims) > len(x.dims) or row.dtype != x.dtype:
        return False
    return row.dims[-1] == x.dims[-1] == row.constant.size > 0


def with_row(op: Op | None) -> tuple[Value, Value] | None:
    """The operands of `x + row` or `x * row`."""
    if op is None or (found := constant_operand(op)) is None:
        return None
    return (found[0], row) if is_row_of(row := other_input(op, found[0]), found[0]) else None


def as_vector(rw: Rewriter, row: Value) -> Value:
    """A Constant op may stand after the fused op, so its data is stored anew."""
    assert row.constant
    is_ready = len(row.constant.shape) == 1 and not row.writers
    return row if is_ready else rw.constant(lazy.reshaped(row.constant, (row.constant.size,)))
