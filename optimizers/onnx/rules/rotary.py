"""Rotary position embeddings as one op, from opset 23."""

from typing import NamedTuple

import numpy as np

from progopt.optimizers.ir import Op, Value
from progopt.optimizers.ir.dims import Dims
from progopt.optimizers.onnx.emit import build, heads, views
from progopt.optimizers.onnx.facts.shapes.inference import broadcasts_into
from progopt.optimizers.onnx.match.formulas import with_number
from progopt.optimizers.onnx.match.ops import Concat, X
from progopt.optimizers.onnx.match.parts import fixed_sizes
from progopt.optimizers.onnx.model.op_sets import VIEWS
from progopt.optimizers.onnx.model.operands import (
    Window,
    axis_of,
    known_dims,
    made_by,
    only_read_here,
    rank,
    windows_of,
)
from progopt.optimizers.onnx.rules.attention import family
from progopt.optimizers.onnx.rules.slices import taken_range
from progopt.optimizers.pattern import Var
from progopt.optimizers.rewriter import Rewriter

_DEPTH = 8


FIRST, SECOND, COS, SIN = Var("first"), Var("second"), Var("cos"), Var("sin")
OF_WHOLE = X * COS + Concat(-SECOND, FIRST).shared.where(lambda value: _joined(value)) * SIN
OF_HALVES = Concat(FIRST * COS - SECOND * SIN, SECOND * COS + FIRST * SIN).where(lambda value: _joined(value))
ROTATION = OF_WHOLE | OF_HALVES


class Rotation(NamedTuple):
    x: Value
    tables: list[Value]  # Cosines and sines, as [batch or 1, length or 1, half a head].
    token_axis: int  # The other of the axes 1 and 2 holds the heads.


@family.rewrite(ROTATION, makes="RotaryEmbedding", exact=False)
def fuse_rotary_embedding(
    rw: Rewriter, first: Value, second: Value, cos: Value, sin: Value, x: Value | None = None
) -> Value | None:
    """x * cos + Concat(-x2, x1) * sin, Concat(x1 * cos - x2 * sin, x2 * cos + x1 * sin) -> RotaryEmbedding"""
    if (found := spelled_rotation(rw, first, second, cos, sin, x)) is None:
        return None
    dims = found.x.dims or ()
    # onnxruntime does not broadcast the tables.
    sizes = dims[0], dims[found.token_axis], (first.dims or ())[-1]
    caches = [heads.expanded(rw, table, sizes, found.x) for table in found.tables]
    return rotated(rw, "RotaryEmbedding", found, caches)


def spelled_rotation(
    rw: Rewriter, first: Value, second: Value, cos: Value, sin: Value, x: Value | None
) -> Rotation | None:
    """The operands of a match of `ROTATION`."""
    whole = _halved(first, second)
    if whole is None or x not in (None, whole) or len(dims := whole.dims or ()) != 4:
        return None
    if any((rank(table) or 5) > 4 for table in (cos, sin)):
        return None
    halves = [half for table in (cos, sin) if (half := _repeated_half(rw, table) if x else table)]
    shapes = {(1,) * (4 - len(own)) + own for own in map(known_dims, halves)}
    if len(halves) < 2 or len(shapes) > 1 or (shape := shapes.pop())[3] * 2 != dims[3]:
        return None
    if not broadcasts_into(shape[:3], dims[:3]) or 1 not in shape[1:3]:
        return None
    token_axis = 2 if shape[1] == 1 else 1
    tables = [_as_cache(rw, half, (shape[0], shape[token_axis], shape[3])) for half in halves]
    return Rotation(whole, tables, token_axis)


def rotated(rw: Rewriter, op_type: str, found: Rotation, operands: list[Value]) -> Value | None:
    """The op, which takes heads that stand before the tokens, or that are merged."""
    if found.token_axis == 2:
        return rw.op(op_type, found.x, *operands)
    dims = found.x.dims or ()
    merged = views.reshape(rw, found.x, (*dims[:2], dims[2] * dims[3])) if isinstance(dims[2], int) else None
    return merged and views.reshape(rw, rw.op(op_type, merged, *operands, num_heads=dims[2]), dims)


def _as_cache(rw: Rewriter, table: Value, dims: Dims) -> Value:
    view = made_by(table, *VIEWS)
    return view.inputs[0] if view and view.inputs[0].dims == dims else views.needed(views.view(rw, table, dims))


def _joined(value: Value) -> list[Value] | None:
    """The two operands of a Concat on the last axis."""
    op, count = made_by(value, "Concat"), rank(value)
    return op.inputs if op and count and len(op.inputs) == 2 and axis_of(op, count) == count - 1 else None


def _part(value: Value) -> tuple[Value, range] | None:
    """The tensor of which a Slice or Split takes `value`, and its place on the last axis."""
    op, count = value.producer, rank(value) or 0
    if op is None:
        return None
    if op.kind == "Slice":
        taken = taken_range(op)
        return (op.inputs[0], taken[1]) if taken and taken[0] == count - 1 else None
    if op.kind != "Split" or axis_of(op, count) != count - 1:
        return None
    sizes = fixed_sizes(op.outputs[: op.outputs.index(value) + 1], -1)
    return (op.inputs[0], range(sum(sizes[:-1]), sum(sizes))) if sizes else None


def _parted(first: Value, second: Value) -> Value | None:
    """The tensor whose last axis is just these two parts."""
    head, tail = _part(first), _part(second)
    if not (head and tail and head[0] is tail[0]):
        return None
    size = known_dims(head[0])[-1]
    return head[0] if (head[1].start, head[1].stop, tail[1].stop) == (0, tail[1].start, size) else None


def _halved(first: Value, second: Value) -> Value | None:
    x = _parted(first, second)
    return x if x and known_dims(first)[-1] * 2 == known_dims(x)[-1] != 0 else None


def _repeated_half(rw: Rewriter, table: Value, depth: int = _DEPTH) -> Value | None:
    """One half of a table whose last axis holds the same half twice."""
    dims = known_dims(table)
    if not isinstance(size := dims[-1], int) or not depth:
        return None
    if table.constant:
        pairs = ((piece[..., : size // 2], piece[..., size // 2 :]) for piece in table.constant.pieces())
        is_doubled = all(np.array_equal(first, second) for first, second in pairs)
        return build.static_slice(rw, table, {len(dims) - 1: Window(0, size // 2, 1)}) if is_doubled else None
    if parts := _joined(table):
        return parts[0] if parts[0] is parts[1] else None
    op = table.producer
    scaled = with_number(op) if op and op.kind == "Mul" else None
    if op is None or not (scaled or _keeps_last_axis(op)):
        return None
    source = scaled[0] if scaled else op.inputs[0]
    half = _repeated_half(rw, source, depth - 1) if source.dims and source.dims[-1] == size else None
    if half and op.kind in VIEWS:
        return views.view(rw, half, (*dims[:-1], size // 2))
    return half and rw.rebuild(op, *(half if value is source else value for value in op.inputs))


def _keeps_last_axis(op: Op) -> bool:
    if op.kind not in ("Gather", "Slice"):
        return op.kind in ("Cos", "Sin", "Cast", *VIEWS)
    last = (rank(op.inputs[0]) or 0) - 1
    return last not in ((windows_of(op) or [last]) if op.kind == "Slice" else [axis_of(op, last + 1)])


@family.rule("Concat", reading=heads.ROTATIONS)
def absorb_unrotated_part(op: Op, rw: Rewriter) -> Value | None:
    """Concat(RotaryEmbedding(x[..., :n]), x[..., n:]) -> RotaryEmbedding(x, rotary_embedding_dim=n)"""
    if (parts := _joined(op.output)) is None:
        return None
    rotary = only_read_here(parts[0], *heads.ROTATIONS)
    if rotary is None or rank(rotary.inputs[0]) != 4 or rotary.attrs.get("rotary_embedding_dim"):
        return None
    x, dims = _parted(rotary.inputs[0], parts[1]), known_dims(rotary.inputs[0])
    if x is None:
        return None
    turned, width = fixed_sizes([rotary.inputs[0], x], 3) or (0, 0)
    if not turned or width % 2:
        return None
    count = None if rotary.kind == "RotaryEmbedding" else dims[1]  # onnxruntime's own op needs it here.
    if not isinstance(count, int | None):
        return None
    return rw.rebuild(rotary, x, *rotary.inputs[1:], rotary_embedding_dim=turned, num_heads=count)
