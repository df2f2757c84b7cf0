"""RotaryEmbedding. The standard's own body makes empty tensors, which several runtimes refuse."""

from __future__ import annotations

from progopt.optimizers.ir import Op, Value
from progopt.optimizers.onnx.emit import build
from progopt.optimizers.onnx.lower.words import concat, cut, lowers, rank_of
from progopt.optimizers.onnx.model.operands import Window
from progopt.optimizers.rewriter import Rewriter


@lowers("RotaryEmbedding", exact=False)
def lower_rotary_embedding(op: Op, rw: Rewriter) -> Value | None:
    """RotaryEmbedding(x, cos, sin) -> a * cos - b * sin and a * sin + b * cos, for the two halves a and b of a head"""
    x, is_flat = op.inputs[0], rank_of(op.inputs[0]) == 3
    width, heads = (x.dims or ())[-1], op.attrs.get("num_heads") if is_flat else 1
    if not isinstance(width, int) or not heads:
        return None
    size = width // heads
    turned = op.attrs.get("rotary_embedding_dim") or size
    x = rw.op("Reshape", x, rw.ints([0, 0, heads, size])) if is_flat else x
    tables = (rw.op("Gather", each, ids) if (ids := op.optional(3)) else each for each in op.inputs[1:3])
    cos, sin = (build.unsqueeze(rw, each, [2 if is_flat else 1]) for each in tables)
    is_interleaved, half = op.attrs.get("interleaved"), turned // 2
    windows = (
        (Window(0, turned, 2), Window(1, turned, 2))
        if is_interleaved
        else (Window(0, half, 1), Window(half, turned, 1))
    )
    a, b = (build.static_slice(rw, x, {3: window}) for window in windows)
    if a is None or b is None:
        return None
    parts = [
        rw.op("Sub", rw.op("Mul", a, cos), rw.op("Mul", b, sin)),
        rw.op("Add", rw.op("Mul", a, sin), rw.op("Mul", b, cos)),
    ]
    if is_interleaved:
        pairs = concat(rw, [build.unsqueeze(rw, part, [4]) for part in parts], 4)
        parts = [rw.op("Reshape", pairs, rw.ints([0, 0, 0, turned]))]
    y = concat(rw, parts + ([cut(rw, x, 3, turned, size)] if turned < size else []), 3)
    return rw.op("Reshape", y, rw.ints([0, 0, width])) if is_flat else y
