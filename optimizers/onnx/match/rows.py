"""Ops that work on each row of a tensor by itself, a row being a run along the last axis."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

from progopt.optimizers.ir import ABSENT, Op, Value
from progopt.optimizers.ir.dims import Dim, Dims, product, terms_of
from progopt.optimizers.onnx.model.op_sets import BROADCASTING, POINTWISE, REDUCTIONS
from progopt.optimizers.onnx.model.operands import rank, reduced_axes
from progopt.optimizers.onnx.model.types import FLOAT32, is_float

ON_AN_AXIS = ("LayerNormalization", "RMSNormalization", "Softmax", "LogSoftmax", "Concat", "Split")
_CACHE_BYTES = 2 << 20  # What one core keeps close.
_FLOPS_PER_COPIED_ELEMENT = 80  # What a core computes while four bytes go to memory and come back.
_TOLERATED_SLOWDOWN = 0.05


def leading_dims(value: Value) -> Dims | None:
    """All dims but the last, if there are several and the rows have a fixed length."""
    dims = value.dims
    return dims[:-1] if dims and len(dims) > 2 and isinstance(dims[-1], int) and dims[-1] else None


def row_operands(op: Op) -> list[Value]:
    """The operands that have a row for each row of the result."""
    if op.kind == "Concat":
        return op.inputs
    if op.kind in BROADCASTING:
        return [value for value in op.inputs if not _is_one_row(value)]
    return op.inputs[:1]


def _is_one_row(value: Value) -> bool:
    if value is ABSENT or rank(value) in (0, 1):
        return True
    return value.constant is not None and set(value.constant.shape[:-1]) <= {1}


def works_on_rows(op: Op) -> bool:
    """Whether each row of its results depends on the same row of its operands alone."""
    lead = leading_dims(op.output) if op.kind else None
    if lead is None or not (rows := row_operands(op)):
        return False
    if any(leading_dims(value) != lead for value in rows + op.outputs):
        return False
    if op.kind == "MatMul":
        return rank(op.inputs[1]) == 2 and is_float(op.output.dtype)
    if op.kind in REDUCTIONS:
        return reduced_axes(op) == (len(lead),)
    if op.kind not in ON_AN_AXIS:
        return op.kind in POINTWISE or op.kind in BROADCASTING or op.kind == "Cast"
    if (len(op.outputs) > 1 and op.kind != "Split") or not all(map(_is_one_row, op.inputs[len(rows) :])):
        return False
    default = -1 if op.kind.endswith("Normalization") else None
    return op.attrs.get("axis", default) in (-1, len(lead))


def connected_groups(ops: Collection[Op]) -> list[list[Op]]:
    """The ops, in their order, grouped by the rows that they read and write."""
    touching = defaultdict(list)
    for op in ops:
        for value in (*row_operands(op), *op.outputs):
            touching[value].append(op)
    leaders: dict[Op, Op] = {}
    groups = defaultdict(list)
    for seed in ops:
        pending = [seed]
        while pending:
            op = pending.pop()
            if op not in leaders:
                leaders[op] = seed
                pending += [other for value in (*row_operands(op), *op.outputs) for other in touching.pop(value, ())]
        groups[leaders[seed]].append(seed)
    return list(groups.values())


def copies_are_costly(rows: Dims, depth: Dim) -> bool:
    """Whether one more copy of a product's result, as a Split or a Gemm makes, would show in the product's time.

    It is free while the rows stay in the cache, judged by the fixed part of their sizes. Otherwise each element costs a
    trip to memory, beside the `2 * depth` operations that computed it.
    """
    if not isinstance(depth, int):
        return False
    is_cached = max(terms_of(product(rows)).values(), default=0) * depth * FLOAT32.itemsize <= _CACHE_BYTES
    return not is_cached and 2 * depth * _TOLERATED_SLOWDOWN < _FLOPS_PER_COPIED_ELEMENT
