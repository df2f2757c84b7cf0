"""Attention and rotary embeddings, at any opset.

MultiHeadAttention adds its mask to the scores as the source does, so a row that is all masked comes out the same.
GroupQueryAttention is not made: it is causal in such a row too, where the source attends to every token.
"""

from __future__ import annotations

import numpy as np

from progopt.optimizers.ir import ABSENT, Op, Value
from progopt.optimizers.ir.dims import static
from progopt.optimizers.onnx.emit import build, heads, masks, views
from progopt.optimizers.onnx.facts.shapes.reshape import when_not_empty
from progopt.optimizers.onnx.match import finiteness
from progopt.optimizers.onnx.match.formulas import fits_attribute, unscaled
from progopt.optimizers.onnx.match.ops import MatMul, Reshape, Y
from progopt.optimizers.onnx.model.operands import known_dims, made_by, rank
from progopt.optimizers.onnx.model.types import FLOAT32, same_dtype
from progopt.optimizers.onnx.rules.attention import (
    MIXED_VALUES,
    WEIGHTS,
    Spelled,
    family,
    mask_terms,
    spelled_attention,
    with_zero_weights,
)
from progopt.optimizers.onnx.rules.rotary import ROTATION, rotated, spelled_rotation
from progopt.optimizers.rewriter import Rewriter
from progopt.optimizers.targets import Form

ATTENTION, ROTARY = "com.microsoft::MultiHeadAttention", "com.microsoft::RotaryEmbedding"
EMPTY_INPUTS_WARNING = (
    "with MultiHeadAttention, the model may refuse an empty batch or sequence; if you need those, add: --skip attention"
)


@family.rewrite(MatMul(WEIGHTS | Reshape(WEIGHTS, ...), Y), makes=ATTENTION, exact=False)
def fuse_batched_head_attention(rw: Rewriter, op: Op, softmax: Op, nan_test: Op | None = None) -> None:
    """Attention on [batch * heads, length, size], and the Reshape that parts the two -> MultiHeadAttention"""
    view = op.output.only_user
    if not (view and view.kind == "Reshape" and view.block is op.block):
        return
    if (rank(op.output), rank(view.output)) != (3, 4):
        return
    dims = tuple(map(when_not_empty, view.output.dims or ()))
    found = spelled_attention(rw, op, softmax, dims[:2]) if heads.holds_heads(op.output, dims) else None
    if found and (result := _fused(rw, found, zeroes_nan=nan_test is not None)):
        rw.replace(view.output, result)


@family.rewrite(MIXED_VALUES, makes=ATTENTION, exact=False)
def fuse_multi_head_attention(rw: Rewriter, op: Op, softmax: Op, nan_test: Op | None = None) -> Value | None:
    """Softmax(s * Q @ K' + mask) @ V -> MultiHeadAttention(Q, K, V, mask)"""
    found = spelled_attention(rw, op, softmax)
    return found and _fused(rw, found, zeroes_nan=nan_test is not None)


def _fused(rw: Rewriter, found: Spelled, *, zeroes_nan: bool) -> Value | None:
    if found.cap or found.may_hide_nan:
        return None
    if found.masking and not same_dtype(found.queries.dtype, FLOAT32):
        return None  # In float16, adding the mask rounds the scores of a row that is all masked. The op would not.
    queries, factor = unscaled(found.queries) if len(found.queries.uses) == 1 else (found.queries, 1.0)
    if factor > 0 and fits_attribute(found.scale * factor):
        found = found._replace(queries=queries, scale=found.scale * factor)
    count = found.dims[1] if len(found.dims) == 4 else 1
    if not isinstance(count, int) or (operands := _operands(rw, found)) is None:
        return None
    mask = masks.total(rw, mask_terms(rw, found))
    if mask:
        operands[0], bias = _with_bias(rw, operands[0], mask, found)
        operands += [ABSENT, ABSENT, bias]
    result = rw.op(ATTENTION, *operands, num_heads=count, scale=found.scale)
    if zeroes_nan and not (_keeps_rows_open(mask) and finiteness.common_source(*found[:3])):
        blank = with_zero_weights(rw, operands[2], "ReduceMean")  # A sum may overflow float16.
        if len(dims := blank.dims or ()) == 4:
            blank = views.needed(views.reshape(rw, blank, (dims[0], 1, count * dims[3])))
        result = rw.op("Where", rw.op("IsNaN", result), blank, result)
    if len(found.dims) == 4:
        result = heads.parted(rw, result, (*found.dims[:3], known_dims(found.values)[3]))
    rw.warn(EMPTY_INPUTS_WARNING)
    return result


def _operands(rw: Rewriter, found: Spelled) -> list[Value] | None:
    """Queries with merged heads. Keys and values too, unless they come with split heads, as from a cache."""
    queries, keys, values = found[:3]
    if static((each.dims or ())[-1] for each in (queries, keys, values)) is None:
        return None
    if rank(queries) == 3:
        return [queries, keys, values]
    stay_split = keys.dims == values.dims and not made_by(values, "Transpose")
    keys, values = (heads.expanded(rw, each, (found.dims[1], 1, 1)) for each in (keys, values))
    others = (each if stay_split else heads.joined(rw, each) for each in (keys, values))
    return [heads.joined(rw, queries), *others]


def _with_bias(rw: Rewriter, queries: Value, mask: Value, found: Spelled) -> tuple[Value, Value]:
    """The merged queries, and the mask as [batch or 1, heads or 1, queries, keys]."""
    must_narrow = rw.target.allows(Form.HALF_MASK) and masks.may_exceed_half(mask)
    mask = build.unsqueeze(rw, mask, [1] if rank(mask) == len(found.dims) == 3 else range(4 - (rank(mask) or 0)))
    if must_narrow:
        mask, gate = masks.narrowed(rw, mask)
        queries = _gated(rw, queries, gate, found)
    return queries, heads.expanded(rw, mask, found.dims[-2:], found.queries, found.keys)


def _gated(rw: Rewriter, queries: Value, gate: Value, found: Spelled) -> Value:
    if (gate.dims or ())[1] == 1:
        return rw.op("Mul", queries, build.squeeze(rw, gate, [1]))
    batch, count, length, size = found.queries.dims or ()
    split = views.needed(views.reshape(rw, queries, (batch, length, count, size)))
    return views.needed(
        views.reshape(rw, rw.op("Mul", split, build.transpose(rw, gate, heads.HEADS_FIRST)), queries.dims)
    )


def _keeps_rows_open(mask: Value | None) -> bool:
    return mask is None or ((known := masks.extremes(mask)) is not None and known[0] > -np.inf)


@family.rewrite(ROTATION, makes=ROTARY, exact=False)
def fuse_indexed_rotary_embedding(
    rw: Rewriter, first: Value, second: Value, cos: Value, sin: Value, x: Value | None = None
) -> Value | None:
    """x * cos + Concat(-x2, x1) * sin -> com.microsoft's RotaryEmbedding, which looks up the rows of its tables"""
    if (found := spelled_rotation(rw, first, second, cos, sin, x)) is None:
        return None
    length = (found.x.dims or ())[found.token_axis]
    tables = [heads.expanded(rw, table, (length, (first.dims or ())[-1]), found.x) for table in found.tables]
    if (tables[0].dims or ())[0] == 1:  # One position stands for those from it on.
        return rotated(rw, ROTARY, found, [rw.ints([0]), *(build.squeeze(rw, table, [0]) for table in tables)])
    # The op refuses tables with fewer rows than the sequence has, as those of an empty batch would be.
    padded = [rw.op("Pad", table, rw.ints([0, 0, 0, 1, 0, 0])) for table in tables]
    return rotated(rw, ROTARY, found, [_row_numbers(rw, tables[0]), *(rw.op("Flatten", x, axis=2) for x in padded)])


def _row_numbers(rw: Rewriter, table: Value) -> Value:
    """0, 1, 2 and so on, in the shape of its first two axes."""
    sizes = [rw.op("Gather", rw.op("Shape", table), rw.ints(axis)) for axis in (0, 1)]
    batches, tokens = (rw.op("Range", rw.ints(0), size, rw.ints(1)) for size in sizes)
    return rw.op("Add", build.unsqueeze(rw, rw.op("Mul", batches, sizes[1]), [1]), tokens)
