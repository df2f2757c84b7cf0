"""Shorter spellings of what decoders repeat in every layer: grouped heads and rotary embeddings."""

from __future__ import annotations

import numpy as np

from progopt.optimizers.ir import Op, Value
from progopt.optimizers.onnx.match.ops import (
    Concat,
    Expand,
    Reshape,
    View,
    X,
)
from progopt.optimizers.onnx.match.parts import fixed_sizes
from progopt.optimizers.onnx.model.operands import axis_of, only_read_here, other_input, rank
from progopt.optimizers.onnx.model.types import is_float
from progopt.optimizers.pattern import Var
from progopt.optimizers.registry import Family, Phase
from progopt.optimizers.rewriter import Rewriter
from progopt.optimizers.targets import Form

family = Family("restructure", "onnx", Phase.RESTRUCTURE)

_MOST_HEADS = 256
_MOST_WIDTH = 1024
_MOST_READERS = 1024


@family.rewrite(Reshape(Expand(View(X, ...).named("view"), ...), ...), makes=Form.GATHERED_HEADS)
def gather_repeated_heads(rw: Rewriter, op: Op, x: Value, view: Op) -> Value | None:
    """Reshape(Expand(Unsqueeze(kv))), which repeats each head -> Gather(kv, [0, 0, 1, 1])"""
    if (dims := x.dims) is None or not (repeated := op.inputs[0].dims):
        return None
    for axis, heads in enumerate(dims[:-1]):  # On the last axis, Gather would copy one element at a time.
        before, after = dims[:axis], dims[axis + 1 :]
        if view.output.dims != (*before, heads, 1, *after):
            continue
        times = repeated[axis + 1]
        if not isinstance(heads, int) or not isinstance(times, int) or not 0 < heads * times <= _MOST_HEADS:
            continue
        if (repeated, op.output.dims) == ((*before, heads, times, *after), (*before, heads * times, *after)):
            return rw.op("Gather", x, rw.constant(np.arange(heads).repeat(times)), axis=axis)
    return None


@family.rewrite(Concat(...).named("rotated") * Var("factor"), makes=Form.RESPELLED_ROTATION)
def negate_shared_factor_once(rw: Rewriter, op: Op, rotated: Op, factor: Value) -> None:
    """Concat(-b, a) * sin -> Concat(b, a) * (sin * signs), where several products share sin"""
    signs = _signs(rotated.output, factor)
    if signs is None or factor.constant or len(factor.uses) > _MOST_READERS:
        return
    products = [user for user in factor.users if user.kind == "Mul" and user.block is op.block]
    products = [user for user in products if _signs(other_input(user, factor), factor) == signs]
    if len(products) > 1:
        signed = rw.op("Mul", factor, rw.constant(signs, factor.dtype))
        joins = [_without_negations(other_input(product, factor).writers[0], rw) for product in products]
        rw.replace_all([(old.output, rw.rebuild(old, join, signed)) for old, join in zip(products, joins, strict=True)])


def _without_negations(concat: Op, rw: Rewriter) -> Value:
    parts = (negation.inputs[0] if (negation := only_read_here(part, "Neg")) else part for part in concat.inputs)
    return rw.rebuild(concat, *parts)


def _signs(rotated: Value, factor: Value) -> list[int] | None:
    """For a Concat on the last axis of which some parts are negated, -1 or 1 for each column."""
    concat, count = only_read_here(rotated, "Concat"), rank(rotated)
    if concat is None or not count or axis_of(concat, count) != count - 1 or not is_float(factor.dtype):
        return None
    widths = fixed_sizes(concat.inputs, -1)
    if widths is None or sum(widths) > _MOST_WIDTH:
        return None
    if not factor.dims or factor.dims[-1] != sum(widths):
        return None
    signs = [
        -1 if only_read_here(part, "Neg") else 1
        for part, width in zip(concat.inputs, widths, strict=True)
        for _ in range(width)
    ]
    return signs if -1 in signs else None
