"""Rotary position embeddings as one op, from opset 23."""

from typing import NamedTuple

import numpy as np

from progopt.optimizers.ir import Op, Value
from progopt.optimizers.ir.dims import Dims
from progopt.optimizers.onnx import build, views
from progopt.optimizers.onnx.attention import heads
from progopt.optimizers.onnx.formulas import argument, with_number
from progopt.optimizers.onnx.operands import axis_of, made_by, rank, sole, windows_of
from progopt.optimizers.onnx.patterns import VIEWS, operand_orders
from progopt.optimizers.onnx.rules.attention import family
from progopt.optimizers.onnx.shapes.facts import broadcasts_into
from progopt.optimizers.onnx.types import FLOAT16, FLOAT32, same_dtype
from progopt.optimizers.rewriter import Rewriter

_DEPTH = 8
_MOST_TABLE_BYTES = 1 << 26  # A stored table is read whole to compare its halves.


class _Rotation(NamedTuple):
    """The tables are as wide as half a head."""

    x: Value
    cos: Value
    sin: Value


@family.rule("Add", "Concat", exact=False)
def fuse_rotary_embedding(op: Op, rw: Rewriter) -> Value | None:
    """x * cos + Concat(-x2, x1) * sin, Concat(x1 * cos - x2 * sin, x2 * cos + x1 * sin) -> RotaryEmbedding"""
    is_supported = any(same_dtype(op.output.dtype, dtype) for dtype in (FLOAT32, FLOAT16))
    if not (is_supported and rank(op.output) == 4 and build.has_op(rw, "RotaryEmbedding")):
        return None
    found = _rotation_of_whole(op, rw) if op.kind == "Add" else _rotation_of_halves(op)
    if found is None or not (dims := found.x.dims):
        return None
    shapes = {(1,) * (4 - len(table.dims)) + table.dims if table.dims else None for table in found[1:]}
    if len(shapes) > 1 or not (shape := shapes.pop()) or shape[3] * 2 != dims[3]:
        return None
    if not broadcasts_into(shape[:3], dims[:3]) or 1 not in shape[1:3]:
        return None
    token_axis = 2 if shape[1] == 1 else 1
    tables = [_as_cache(rw, table, (shape[0], shape[token_axis], shape[3])) for table in found[1:]]
    # onnxruntime does not broadcast the tables.
    caches = [heads.expanded(rw, table, (dims[0], dims[token_axis], shape[3]), found.x) for table in tables if table]
    if len(caches) < 2:
        return None
    if token_axis == 2:
        return rw.op("RotaryEmbedding", found.x, *caches)
    merged = views.reshape(rw, found.x, (*dims[:2], dims[2] * dims[3])) if isinstance(dims[2], int) else None
    return merged and views.reshape(rw, rw.op("RotaryEmbedding", merged, *caches, num_heads=dims[2]), dims)


def _as_cache(rw: Rewriter, table: Value, dims: Dims) -> Value | None:
    view = made_by(table, *VIEWS)
    return view.inputs[0] if view and view.inputs[0].dims == dims else views.view(rw, table, dims)


def _joined(value: Value) -> list[Value] | None:
    """The two operands of a Concat on the last axis."""
    op, count = made_by(value, "Concat"), rank(value)
    return op.inputs if op and count and len(op.inputs) == 2 and axis_of(op, count) == count - 1 else None


def _parted(first: Value, second: Value | None) -> Value | None:
    """The tensor whose last axis a Split cuts into just these two parts."""
    op, count = made_by(first, "Split"), rank(first)
    return op.inputs[0] if op and count and op.outputs == [first, second] and axis_of(op, count) == count - 1 else None


def _halved(first: Value, second: Value | None) -> Value | None:
    x = _parted(first, second)
    size = x.dims[-1] if x and x.dims else None
    return x if first.dims and isinstance(size, int) and size > 0 and first.dims[-1] * 2 == size else None


def _cofactor(value: Value, factor: Value | None) -> Value | None:
    product = sole(value, "Mul")
    return next((b for a, b in operand_orders(product) if a is factor), None) if product else None


def _rotation_of_whole(op: Op, rw: Rewriter) -> _Rotation | None:
    for straight, crossed in operand_orders(op):
        product = sole(crossed, "Mul")
        for rotated, sin in operand_orders(product) if product else ():
            parts = _joined(rotated)
            x = _halved(parts[1], argument(parts[0], "Neg")) if parts else None
            if x and (cos := _cofactor(straight, x)):
                half_cos, half_sin = _repeated_half(rw, cos), _repeated_half(rw, sin)
                return _Rotation(x, half_cos, half_sin) if half_cos and half_sin else None
    return None


def _rotation_of_halves(op: Op) -> _Rotation | None:
    parts = _joined(op.output)
    real, imaginary = (sole(parts[0], "Sub"), sole(parts[1], "Add")) if parts else (None, None)
    product = sole(real.inputs[0], "Mul") if real else None
    if not (real and imaginary and product):
        return None
    for first, cos in operand_orders(product):
        second = split.outputs[-1] if (split := made_by(first, "Split")) else None
        x, sin = _halved(first, second), _cofactor(real.inputs[1], second)
        terms = [(_cofactor(a, second), _cofactor(b, first)) for a, b in operand_orders(imaginary)]
        if x and sin and (cos, sin) in terms:
            return _Rotation(x, cos, sin)
    return None


def _repeated_half(rw: Rewriter, table: Value, depth: int = _DEPTH) -> Value | None:
    """One half of a table whose last axis holds the same half twice."""
    if not table.dims or not isinstance(size := table.dims[-1], int) or size % 2 or not depth:
        return None
    if table.constant:
        halves = np.split(table.constant.array(), 2, -1) if table.constant.nbytes <= _MOST_TABLE_BYTES else None
        return rw.constant(halves[0].copy()) if halves and np.array_equal(*halves) else None
    if parts := _joined(table):
        return parts[0] if parts[0] is parts[1] else None
    op = table.producer
    scaled = with_number(op) if op and op.kind == "Mul" else None
    if op is None or not (scaled or _keeps_last_axis(op)):
        return None
    source = scaled[0] if scaled else op.inputs[0]
    half = _repeated_half(rw, source, depth - 1) if source.dims and source.dims[-1] == size else None
    if half and op.kind in VIEWS:
        return views.view(rw, half, (*table.dims[:-1], size // 2))
    return half and rw.rebuild(op, *(half if value is source else value for value in op.inputs))


def _keeps_last_axis(op: Op) -> bool:
    if op.kind not in ("Gather", "Slice"):
        return op.kind in ("Cos", "Sin", "Cast", *VIEWS)
    last = (rank(op.inputs[0]) or 0) - 1
    axes = windows_of(op) if op.kind == "Slice" else [axis_of(op, last + 1)]
    return axes is not None and last not in axes


@family.rule("Concat")
def absorb_unrotated_part(op: Op, rw: Rewriter) -> Value | None:
    """Concat(RotaryEmbedding(x[..., :n]), x[..., n:]) -> RotaryEmbedding(x, rotary_embedding_dim=n)"""
    parts = _joined(op.output)
    rotary = sole(parts[0], "RotaryEmbedding") if parts and rank(op.output) == 4 else None
    if not (parts and rotary) or rotary.attrs.get("rotary_embedding_dim"):
        return None
    x, dims = _parted(rotary.inputs[0], parts[1]), rotary.inputs[0].dims
    if not (x and x.dims and dims and isinstance(dims[3], int) and isinstance(x.dims[3], int)) or x.dims[3] % 2:
        return None
    return rw.rebuild(rotary, x, *rotary.inputs[1:], rotary_embedding_dim=dims[3])
