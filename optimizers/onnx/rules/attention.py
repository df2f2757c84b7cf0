"""Scaled dot-product attention as one op, from opset 23."""

import math
from typing import NamedTuple

from progopt.optimizers.ir import ABSENT, Op, Value
from progopt.optimizers.ir.dims import Dims, static
from progopt.optimizers.onnx.emit import build, heads, masks, views
from progopt.optimizers.onnx.facts.shapes.inference import broadcasts_into
from progopt.optimizers.onnx.match import finiteness
from progopt.optimizers.onnx.match.formulas import argument, fits_attribute, number_beside, unscaled
from progopt.optimizers.onnx.match.no_ops import operand_orders
from progopt.optimizers.onnx.model.op_sets import NORMS
from progopt.optimizers.onnx.model.operands import axis_of, made_by, only_read_here, perm_of, rank, scalar
from progopt.optimizers.onnx.model.types import FLOAT32, same_dtype
from progopt.optimizers.registry import Family, Phase
from progopt.optimizers.rewriter import Rewriter

family = Family("attention", "onnx", Phase.FUSE)

EMPTY_INPUTS_WARNING = (
    "onnxruntime's Attention refuses an empty batch or sequence; if you need those, add: --skip fuse-attention"
)
_MOST_MASKS = 3
_SWAMPING_FILL = -1e30  # Adding a score to it changes nothing.


class _Scores(NamedTuple):
    """`scale * product`, and the Add and Where ops that then mask it, each with the operand that holds the scores."""

    product: Op
    scale: float
    masking: tuple[tuple[Op, Value], ...]


@family.rule("MatMul", exact=False)
def fuse_attention(op: Op, rw: Rewriter) -> Value | None:
    """Softmax(s * Q @ K' + mask) @ V -> Attention(Q, K, V, mask), with grouped heads; only with --opset"""
    if not (rw.settings.opset_was_raised and build.has_op(rw, "Attention") and same_dtype(op.output.dtype, FLOAT32)):
        return None
    softmax, zeroes_nan = _softmax(op.inputs[0])
    scores = _scores(softmax.inputs[0]) if softmax else None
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
    if EMPTY_INPUTS_WARNING not in rw.program.warnings:
        rw.program.warnings.append(EMPTY_INPUTS_WARNING)
    return _with_zero_weights_for_nan(rw, result, values, dims) if needs_patch else result


def _softmax(weights: Value) -> tuple[Op | None, bool]:
    """The Softmax over the last axis that gives the weights, and whether its NaNs become 0, as in PyTorch's SDPA."""
    softmax, guard = only_read_here(weights, "Softmax"), only_read_here(weights, "Where")
    if guard:
        test, zero, raw = guard.inputs
        if argument(test, "IsNaN") is raw and number_beside(zero, raw) == 0 and len(raw.uses) == 2:
            softmax = made_by(raw, "Softmax")
    count = rank(weights)
    is_last = softmax and count and axis_of(softmax, count, -1) == count - 1
    return softmax if is_last else None, guard is not None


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
    if step.kind == "Where" and ((fill := scalar(others[1])) is None or not fill <= _SWAMPING_FILL):
        return False
    return all(value.dims is not None and broadcasts_into(value.dims[:-1], dims[:-1]) for value in others)


def _joint_mask(rw: Rewriter, scores: _Scores) -> Value | None:
    """The one float mask that does what all the masking ops do. Equal ops are shared between layers later."""
    mask = None
    for step, operand in scores.masking:
        if step.kind == "Where":
            kept = mask or rw.constant(0, FLOAT32)
            chosen = rw.op("Where", *(kept if value is operand else value for value in step.inputs))
            mask = masks.lifted_constants(rw, chosen)
        else:
            term = masks.lifted_constants(rw, next(b for a, b in operand_orders(step) if a is operand))
            mask = rw.op("Add", mask, term) if mask else term
    return mask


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
    for join, cache in zip(joins, caches, strict=True):
        rw.replace(join.output, cache)
    return result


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
