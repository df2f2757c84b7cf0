"""Scaled dot-product attention as one op, from opset 23."""

from __future__ import annotations

import math
from typing import NamedTuple

from progopt.optimizers.ir import ABSENT, Op, Value
from progopt.optimizers.ir.dims import Dims, static
from progopt.optimizers.onnx.emit import build, heads, masks
from progopt.optimizers.onnx.facts.shapes.inference import broadcasts_into
from progopt.optimizers.onnx.match import finiteness
from progopt.optimizers.onnx.match.formulas import fits_attribute, unscaled
from progopt.optimizers.onnx.match.norms import is_normalized
from progopt.optimizers.onnx.match.ops import (
    IsNaN,
    MatMul,
    Softmax,
    Where,
    X,
    Y,
)
from progopt.optimizers.onnx.match.parts import fixed_sizes
from progopt.optimizers.onnx.model.operands import axis_of, known_dims, made_by, only_read_here, perm_of, rank, scalar
from progopt.optimizers.onnx.model.types import FLOAT32, same_dtype
from progopt.optimizers.registry import Family, Phase
from progopt.optimizers.rewriter import Rewriter
from progopt.optimizers.targets import Form

family = Family("attention", "onnx", Phase.FUSE)

EMPTY_INPUTS_WARNING = (
    "onnxruntime's Attention refuses an empty batch or sequence; if you need those, add: --skip fuse-attention"
)
_MOST_MASKS = 3


class _Masking(NamedTuple):
    kind: str  # Add or Where.
    operands: list[Value]  # ABSENT stands for the scores.
    rank: int | None  # Of the scores.


class _Scores(NamedTuple):
    product: Op
    scale: float
    cap: float = 0
    masking: tuple[_Masking, ...] = ()
    views: tuple[Op, ...] = ()  # Reshapes on the way.


class Spelled(NamedTuple):
    """The scores are `scale * queries @ keys'`. With a cap, they become `cap * Tanh(scores / cap)` before masking."""

    queries: Value
    keys: Value
    values: Value
    dims: Dims  # Of the scores.
    scale: float
    cap: float
    masking: tuple[_Masking, ...]

    @property
    def may_hide_nan(self) -> bool:
        """Whether a Where may overwrite a NaN among the scores, which an added mask would pass on."""
        if all(step.kind != "Where" for step in self.masking):
            return False
        source = finiteness.common_source(self.queries, self.keys, self.values)
        return source is None or not is_normalized(source)


def _is_on_last_axis(weights: Value) -> bool:
    count, default = rank(weights), -1 if weights.block.program.dialect.opset >= 13 else 1
    return bool(count and axis_of(weights.writers[0], count, default) == count - 1)


SOFTMAX = Softmax(X).where(_is_on_last_axis).named("softmax")
_TESTED = SOFTMAX.shared.where(lambda weights: len(weights.uses) == 2)
WEIGHTS = SOFTMAX | Where(IsNaN(_TESTED).named("nan_test"), 0, _TESTED)  # PyTorch's SDPA turns NaN into 0.
MIXED_VALUES = MatMul(WEIGHTS, Y)


@family.rewrite(MIXED_VALUES, makes=("Attention", Form.FUSED_ATTENTION), exact=False)
def fuse_attention(rw: Rewriter, op: Op, softmax: Op, nan_test: Op | None = None) -> Value | None:
    """Softmax(s * Q @ K' + mask) @ V -> Attention(Q, K, V, mask), with grouped heads and soft cap; only with --opset"""
    found = spelled_attention(rw, op, softmax) if same_dtype(op.output.dtype, FLOAT32) else None
    if found is None:
        return None
    queries, keys, values = inputs = [found.queries, *_grouped(rw, found)]
    dims, zeroes_nan = found.dims, nan_test is not None
    if found._replace(keys=keys, values=values).may_hide_nan:
        return None
    mask = masks.total(rw, masks.lifted(rw, mask_terms(rw, found)))
    needs_patch = zeroes_nan and (not finiteness.common_source(*inputs) or (mask and masks.extremes(mask) is None))
    if mask:
        mask = heads.expanded(rw, masks.repaired(rw, mask, wants_zeros=zeroes_nan), dims[-2:], queries, keys)
        inputs.append(build.unsqueeze(rw, mask, [1]) if rank(mask) == len(dims) == 3 else mask)
    attrs = {"q_num_heads": 1, "kv_num_heads": 1} if len(dims) == 3 else {}
    result = rw.op("Attention", *inputs, scale=found.scale, **attrs, **({"softcap": found.cap} if found.cap else {}))
    rw.warn(EMPTY_INPUTS_WARNING)
    if not needs_patch:
        return result
    blank = with_zero_weights(rw, values)
    counts = static((dims[1], known_dims(values)[1])) if len(dims) == 4 else None
    if counts and counts[1] not in (1, counts[0]):
        blank = rw.op("Gather", blank, rw.ints([head * counts[1] // counts[0] for head in range(counts[0])]), axis=1)
    return rw.op("Where", rw.op("IsNaN", result), blank, result)


def spelled_attention(rw: Rewriter, op: Op, softmax: Op, lead: Dims | None = None) -> Spelled | None:
    """The operands of a match of `MIXED_VALUES`, if no broadcast makes the scores or the result larger.

    `lead` is the batch size and the number of heads, if the products have these two on one axis.
    """
    if (scores := _scores(softmax.inputs[0], may_regroup=bool(lead))) is None:
        return None
    queries, (transposed, factor), values = scores.product.inputs[0], unscaled(scores.product.inputs[1]), op.inputs[1]
    if not rank(queries) == rank(transposed) == rank(values) in (3, 4):
        return None
    operands, masking = [queries, heads.untransposed(rw, transposed), values], scores.masking
    if lead:
        operands = [heads.unbatched(rw, each, lead) for each in operands]
        masking = tuple(_unbatched(rw, step, lead) for step in masking)
    queries, keys, values = operands
    of_queries, of_keys, of_values = known_dims(queries), keys.dims or (), known_dims(values)
    if 0 in (*of_queries, *of_values) or of_keys[:-1] != of_values[:-1] or of_keys[0] != of_queries[0]:
        return None
    if len(of_keys) == 4 and of_keys[1] not in (1, of_queries[1]):
        return None
    scale, dims = scores.scale * factor, (*of_queries[:-1], of_keys[-2])
    if scale < 0 or not fits_attribute(scale) or not all(_fits(step, dims) for step in masking):
        return None
    regrouped = [op.inputs[0], softmax.output, *(view.output for view in scores.views)] if lead else []
    if not all(heads.holds_heads(value, dims) for value in regrouped):
        return None
    return Spelled(queries, keys, values, dims, scale, scores.cap, masking)


def _unbatched(rw: Rewriter, step: _Masking, lead: Dims) -> _Masking:
    if step.rank == 4:
        return step
    is_shared = [each is ABSENT or rank(each) in (0, 1, 2) or (each.dims or ())[:-2] == (1,) for each in step.operands]
    pairs = zip(step.operands, is_shared, strict=True)
    return step._replace(operands=[each if stays else heads.unbatched(rw, each, lead) for each, stays in pairs])


def _scores(value: Value, masks_left: int = _MOST_MASKS, *, may_regroup: bool) -> _Scores | None:
    base, scale = unscaled(value)
    if product := only_read_here(base, "MatMul"):
        return _Scores(product, scale)
    if curve := only_read_here(base, "Tanh"):
        inner, slope = unscaled(curve.inputs[0])
        product = only_read_here(inner, "MatMul")
        return _Scores(product, scale * slope, cap=abs(scale)) if product and fits_attribute(scale) else None
    if may_regroup and (view := only_read_here(value, "Reshape")) and not made_by(view.inputs[0], "Reshape"):
        found = _scores(view.inputs[0], masks_left, may_regroup=True)
        return found and found._replace(views=(*found.views, view))
    if not masks_left or (op := only_read_here(value, "Add", "Where")) is None:
        return None
    for operand in op.inputs[-2:]:
        if found := _scores(operand, masks_left - 1, may_regroup=may_regroup):
            step = _Masking(op.kind, [ABSENT if each is operand else each for each in op.inputs], rank(operand))
            return found._replace(masking=(*found.masking, step))
    return None


def _grouped(rw: Rewriter, found: Spelled) -> tuple[Value, Value]:
    """Keys and values, without the copies of their heads."""
    keys, values = heads.unrepeated(rw, found.keys), heads.unrepeated(rw, found.values)
    if keys is None or values is None:
        return found[1:3]
    groups = fixed_sizes((found.queries, keys, values), 1)
    return (keys, values) if groups and groups[1] == groups[2] else found[1:3]


def _fits(step: _Masking, dims: Dims) -> bool:
    """Whether the op masks the scores without making them larger. The product with V vouches for the last axis."""
    others = [value for value in step.operands if value is not ABSENT]
    if step.kind == "Where" and ((fill := scalar(others[1])) is None or not fill <= masks.SWAMPING_FILL):
        return False
    return all(value.dims is not None and broadcasts_into(value.dims[:-1], dims[:-1]) for value in others)


def mask_terms(rw: Rewriter, found: Spelled) -> list[Value]:
    """Float masks whose sum does what all the masking ops do. Equal ops are shared between layers later."""
    terms: list[Value] = []
    for step in found.masking:
        if step.kind == "Where":
            kept = masks.total(rw, terms) or rw.constant(0, FLOAT32)
            terms = [rw.op("Where", *(kept if value is ABSENT else value for value in step.operands))]
        else:
            terms += [value for value in step.operands if value is not ABSENT]
    return terms


def with_zero_weights(rw: Rewriter, values: Value, reduction: str = "ReduceSum") -> Value:
    """What weights of 0 give, for all queries at once: 0, or NaN for values that are not finite."""
    total = build.with_axes(rw, reduction, values, [-2])
    return rw.op("Sub", total, total)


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
    if _has_cache(op) or op.attrs.keys() - {"scale", "softcap"} or rank(op.inputs[0]) != 4:  # A cache shifts is_causal.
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
    merged = [found for value in op.inputs[:3] if (found := heads.merged_heads(rw, value))]
    if len(merged) < 3:
        return None
    of_queries, of_keys, of_values = map(known_dims, op.inputs[:3])
    attrs = op.attrs | {"q_num_heads": of_queries[1], "kv_num_heads": of_keys[1]}
    result, *others = rw.ops("Attention", [*merged, *op.inputs[3:]], len(op.outputs), attrs)
    return [heads.parted(rw, result, (*of_queries[:3], of_values[3])), *others]
