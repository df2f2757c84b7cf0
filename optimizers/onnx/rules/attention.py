"""Scaled dot-product attention as one op, from opset 23."""

import functools
import math
from typing import NamedTuple

from progopt.optimizers.ir import ABSENT, Op, Value
from progopt.optimizers.ir.dims import Dims, static
from progopt.optimizers.onnx.emit import build, heads, masks, views
from progopt.optimizers.onnx.facts.shapes.inference import broadcasts_into
from progopt.optimizers.onnx.match import finiteness
from progopt.optimizers.onnx.match.formulas import fits_attribute, unscaled
from progopt.optimizers.onnx.match.ops import (
    IsNaN,
    MatMul,
    Softmax,
    Where,
    X,
    Y,
)
from progopt.optimizers.onnx.model.op_sets import NORMS
from progopt.optimizers.onnx.model.operands import axis_of, made_by, only_read_here, other_input, perm_of, rank, scalar
from progopt.optimizers.onnx.model.types import FLOAT32, same_dtype
from progopt.optimizers.registry import Family, Phase
from progopt.optimizers.rewriter import Rewriter
from progopt.optimizers.targets import Form

family = Family("attention", "onnx", Phase.FUSE)

EMPTY_INPUTS_WARNING = (
    "onnxruntime's Attention refuses an empty batch or sequence; if you need those, add: --skip fuse-attention"
)
_MOST_MASKS = 3


class _Scores(NamedTuple):
    """`scale * product`, and the Add and Where ops that then mask it, each with the operand that holds the scores."""

    product: Op
    scale: float
    masking: tuple[tuple[Op, Value], ...]


def _is_on_last_axis(weights: Value) -> bool:
    count = rank(weights)
    return bool(count and axis_of(weights.writers[0], count, -1) == count - 1)


SOFTMAX = Softmax(X).where(_is_on_last_axis).named("softmax")
_TESTED = SOFTMAX.shared.where(lambda weights: len(weights.uses) == 2)
WEIGHTS = SOFTMAX | Where(IsNaN(_TESTED).named("nan_test"), 0, _TESTED)  # PyTorch's SDPA turns NaN into 0.


@family.rewrite(MatMul(WEIGHTS, Y), makes=("Attention", Form.FUSED_ATTENTION), exact=False)
def fuse_attention(rw: Rewriter, op: Op, softmax: Op, nan_test: Op | None = None) -> Value | None:
    """Softmax(s * Q @ K' + mask) @ V -> Attention(Q, K, V, mask), with grouped heads; only with --opset"""
    scores = _scores(softmax.inputs[0]) if same_dtype(op.output.dtype, FLOAT32) else None
    zeroes_nan = nan_test is not None
    if scores is None or (operands := _operands(rw, scores.product, op.inputs[1])) is None:
        return None
    queries, keys, values, scale = *operands[:3], scores.scale * operands[3]
    dims = (*(queries.dims or ())[:-1], (keys.dims or ())[-2])
    if scale < 0 or not fits_attribute(scale) or not all(_fits(*step, dims) for step in scores.masking):
        return None
    # These two spellings hide a NaN among the scores, which Attention would pass on.
    overwrites = any(step.kind == "Where" for step, _ in scores.masking)
    source = finiteness.common_source(queries, keys, values) if zeroes_nan or overwrites else None
    if overwrites and not (source and made_by(source, *NORMS)):
        return None
    mask = _joint_mask(rw, scores)
    needs_patch = zeroes_nan and (source is None or (mask is not None and masks.extremes(mask) is None))
    inputs = [queries, keys, values]
    if mask:
        mask = heads.expanded(rw, masks.repaired(rw, mask, wants_zeros=zeroes_nan), dims[-2:], queries, keys)
        inputs.append(build.unsqueeze(rw, mask, [1]) if rank(mask) == len(dims) == 3 else mask)
    counts = {"q_num_heads": 1, "kv_num_heads": 1} if len(dims) == 3 else {}
    result = rw.op("Attention", *inputs, scale=scale, **counts)
    rw.warn(EMPTY_INPUTS_WARNING)
    return _with_zero_weights_for_nan(rw, result, values, dims) if needs_patch else result


def _scores(value: Value, masks_left: int = _MOST_MASKS) -> _Scores | None:
    base, scale = unscaled(value)
    if product := only_read_here(base, "MatMul"):
        return _Scores(product, scale, ())
    op = only_read_here(value, "Add", "Where") if masks_left else None
    for operand in op.inputs[-2:] if op else ():
        if op and (found := _scores(operand, masks_left - 1)):
            return found._replace(masking=(*found.masking, (op, operand)))
    return None


def _operands(rw: Rewriter, product: Op, values: Value) -> tuple[Value, Value, Value, float] | None:
    """Queries, keys and values in shapes that Attention takes, and the factor of the transposed keys."""
    queries, (transposed, scale) = product.inputs[0], unscaled(product.inputs[1])
    if not (queries.dims and values.dims) or not rank(queries) == rank(transposed) == rank(values) in (3, 4):
        return None
    keys = heads.untransposed(rw, transposed)
    if not keys.dims or keys.dims[:-1] != values.dims[:-1] or keys.dims[0] != queries.dims[0]:
        return None
    if 0 in (*queries.dims, *values.dims) or (len(keys.dims) == 4 and keys.dims[1] not in (1, queries.dims[1])):
        return None
    few_keys, few_values = heads.unrepeated(rw, keys), heads.unrepeated(rw, values)
    groups = static(each.dims[1] for each in (queries, few_keys, few_values) if each and each.dims)
    if few_keys and few_values and groups and groups[1:] == (groups[1],) * 2:
        return queries, few_keys, few_values, scale
    return queries, keys, values, scale


def _fits(step: Op, scores: Value, dims: Dims) -> bool:
    """Whether the op masks the scores without making them larger. The product with V vouches for the last axis."""
    others = [value for value in step.inputs if value is not scores]
    if step.kind == "Where" and ((fill := scalar(others[1])) is None or not fill <= masks.SWAMPING_FILL):
        return False
    return all(value.dims is not None and broadcasts_into(value.dims[:-1], dims[:-1]) for value in others)


def _joint_mask(rw: Rewriter, scores: _Scores) -> Value | None:
    """The one float mask that does what all the masking ops do. Equal ops are shared between layers later."""
    terms: list[Value] = []
    for step, operand in scores.masking:
        if step.kind == "Where":
            kept = _sum(rw, terms) or rw.constant(0, FLOAT32)
            terms = [rw.op("Where", *(kept if value is operand else value for value in step.inputs))]
        else:
            terms.append(other_input(step, operand))
    return _sum(rw, masks.lifted(rw, terms))


def _sum(rw: Rewriter, terms: list[Value]) -> Value | None:
    return functools.reduce(functools.partial(rw.op, "Add"), terms) if terms else None


def _with_zero_weights_for_nan(rw: Rewriter, result: Value, values: Value, dims: Dims) -> Value:
    """Where the result is NaN, what weights of 0 give: 0, or NaN again for values that are not finite."""
    total = build.with_axes(rw, "ReduceSum", values, [-2])
    blank = rw.op("Sub", total, total)
    counts = static((dims[1], values.dims[1])) if values.dims and len(dims) == 4 else None
    if counts and counts[1] not in (1, counts[0]):
        blank = rw.op("Gather", blank, rw.ints([head * counts[1] // counts[0] for head in range(counts[0])]), axis=1)
    return rw.op("Where", rw.op("IsNaN", result), blank, result)


@family.rule("Attention", exact=False)
def absorb_attention_scale(op: Op, rw: Rewriter) -> Value | None:
    """Attention(a * Q, b * K, V, scale=s) -> Attention(Q, K, V, scale=a * b * s)"""
    if _has_cache(op) or "scale" not in op.attrs or not same_dtype(op.output.dtype, FLOAT32):
        return None
    operands, factors = zip(*map(unscaled, op.inputs[:2]), strict=True)
    scale = op.attrs["scale"] * math.prod(factors)
    if list(operands) == op.inputs[:2] or scale < 0 or not fits_attribute(scale):
        return None
    return rw.rebuild(op, *operands, *op.inputs[2:], scale=scale)


@family.rule("Attention")
def absorb_key_value_cache(op: Op, rw: Rewriter) -> Value | None:
    """Attention(Q, Concat(past K, K), Concat(past V, V)) -> Attention that takes and returns the cache"""
    if _has_cache(op) or op.attrs.keys() - {"scale"} or rank(op.inputs[0]) != 4:  # A cache shifts is_causal.
        return None
    joins = [join for value in op.inputs[1:3] if (join := _appended(value, op))]
    if len(joins) < 2:
        return None
    (past_keys, keys), (past_values, values) = (join.inputs for join in joins)
    if not (keys.dims and values.dims) or keys.dims[2] != values.dims[2]:
        return None
    if keys.dims[2] != (op.inputs[0].dims or ())[2]:  # Where there are queries, there are then new keys too.
        return None
    inputs = [op.inputs[0], keys, values, op.optional(3) or ABSENT, past_keys, past_values]
    result, *caches = rw.ops("Attention", inputs, 3, dict(op.attrs))
    if rw.replace_op(op, [result]):  # First, so that the new op stands where this one did.
        for join, cache in zip(joins, caches, strict=True):
            if join.is_alive:
                rw.replace(join.output, cache)
    return None


def _has_cache(attention: Op) -> bool:
    return len(attention.inputs) > 4 or len(attention.outputs) > 1


def _appended(value: Value, attention: Op) -> Op | None:
    """The Concat along the length that gives `value`, if only the Attention and the outputs read that."""
    op = made_by(value, "Concat")
    if not (op and len(op.inputs) == 2 and axis_of(op, 4) == 2 and op.block is attention.block):
        return None
    return op if len(value.uses) == 1 + value.is_output else None


@family.rule("Attention", exact=False)
def absorb_head_split(op: Op, rw: Rewriter) -> list[Value] | None:
    """Transpose(Attention(Transpose(Q), Transpose(K), Transpose(V))) -> Attention on [batch, length, heads * size]"""
    turn = op.output.only_user
    if not (turn and turn.kind == "Transpose" and perm_of(turn) == heads.HEADS_FIRST) or ABSENT in op.outputs:
        return None
    queries, keys, values = op.inputs[:3]
    merged = [found for value in op.inputs[:3] if (found := heads.merged_heads(rw, value))]
    if len(merged) < 3 or not (queries.dims and keys.dims and values.dims):
        return None
    batch, count, length, _ = queries.dims
    attrs = op.attrs | {"q_num_heads": count, "kv_num_heads": keys.dims[1]}
    result, *others = rw.ops("Attention", [*merged, *op.inputs[3:]], len(op.outputs), attrs)
    split = views.reshape(rw, result, (batch, length, count, values.dims[3]))
    return [build.transpose(rw, split, heads.HEADS_FIRST), *others] if split else None
