"""Proved shapes. They follow from the inputs and the weights; a declared shape may be stale, and gives only a rank."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from progopt.optimizers import limits
from progopt.optimizers.ir import ABSENT, Op, Program, Value
from progopt.optimizers.ir.dims import Dims, unknown_size
from progopt.optimizers.paddle.shapes import images, tensors  # noqa: F401 (they fill the table)
from progopt.optimizers.paddle.shapes.base import SHAPES, Conflict
from progopt.optimizers.paddle.shapes.contents import CONTENTS
from progopt.optimizers.paddle.signatures import CONVOLUTIONS, SIGNATURES, TRANSPOSED_CONVOLUTIONS, operand

_MOST_CONTENT = 16


def infer_all(program: Program, inputs: Iterable[tuple[str, Value]]) -> dict[Op, str]:
    """Set `dims` and `content` everywhere. Returns the ops that cannot take their operands, each with the reason."""
    for block in program.blocks:
        for value in block.vars.values():
            value.dims = value.content = None
            if value.constant:
                describe_weight(value)
    fed = {value for _, value in inputs}
    for value in fed:
        if value.shape is not None and not value.is_mutable:
            value.dims = tuple(size if isinstance(size, int) and size >= 0 else unknown_size() for size in value.shape)
    ops = [op for op in program.walk() if op.outputs and op.output not in fed and not op.output.data]
    return {op: reason for op in ops if (reason := infer(op))}


def describe_weight(value: Value) -> None:
    assert value.data is not None
    value.dims = value.data.shape
    if value.data.dtype.kind == "i" and value.data.size <= _MOST_CONTENT and len(value.dims) <= 1:
        value.content = np.array(value.data.array().reshape(-1).tolist(), object)


def infer(op: Op) -> str:
    """Work out the facts of the op's results. Returns why it cannot run, if that is proved."""
    reason = ""
    try:
        dims = _result_dims(op)
    except Conflict as conflict:
        dims, reason = None, str(conflict)
    has_parts = op.type in ("unstack", "0.split")
    for index, value in enumerate(op.outputs):
        if value is ABSENT or value.is_mutable:
            continue
        if dims is not None and _is_plausible(dims) and (has_parts or not index):
            value.dims = dims
        elif value.shape and len(value.shape) > 1:  # Releases differ on whether a scalar has rank 0 or 1.
            value.dims = tuple(unknown_size() for _ in value.shape)
    if op.kind in CONTENTS and not op.output.is_mutable:
        content = CONTENTS[op.kind](op)
        op.output.content = None if content is None or len(content) > _MOST_CONTENT else np.array(content, object)
    return reason


def _is_plausible(dims: Dims) -> bool:
    """A few ops can square a size, so a short program could make numbers without bound."""
    return len(dims) <= limits.RANK and all(0 <= size <= limits.TENSOR_BYTES for size in dims if isinstance(size, int))


def _result_dims(op: Op) -> Dims | None:
    if op.type == "0.split":  # The list that unstack makes carries the dims of its elements.
        source = op.inputs[0].producer if op.inputs else None
        return source.output.dims if source and source.kind == "unstack" else None
    if op.type == "1.fetch" and op.inputs:
        return op.inputs[0].dims
    if op.kind not in SHAPES:
        return None
    if not SIGNATURES[op.type].roles or op.kind in ("concat", "stack"):
        return SHAPES[op.kind](op, ())
    x = operand(op).dims
    if x is None and op.kind in (*CONVOLUTIONS, *TRANSPOSED_CONVOLUTIONS):  # The filter still gives the channels.
        x = tuple(unknown_size() for _ in range(4))
    return None if x is None else SHAPES[op.kind](op, x)


def declared(dims: Dims) -> tuple[int, ...]:
    return tuple(size if isinstance(size, int) else -1 for size in dims)


def contradiction(op: Op) -> str:
    """How the proved shape of the op's result differs from the declared one, if it does."""
    result = op.outputs[0] if op.outputs else ABSENT
    if result.dims and result.shape:
        proved = declared(result.dims)
        pairs = zip(proved, result.shape, strict=False)
        if len(proved) != len(result.shape) or any(a != b and -1 not in (a, b) for a, b in pairs):
            return f"it would yield {list(proved)} in place of {list(result.shape)}"
    return ""
