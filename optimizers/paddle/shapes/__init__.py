"""Proved shapes. They follow from the inputs and the weights; a declared shape may be stale, and gives only a rank."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from progopt.optimizers import limits
from progopt.optimizers.ir import ABSENT, Op, Program, Value
from progopt.optimizers.ir.dims import Dims, unknown_size
from progopt.optimizers.paddle.shapes import images, indexing, tensors  # noqa: F401 (they fill the table)
from progopt.optimizers.paddle.shapes.base import PARTS, SHAPES, Conflict
from progopt.optimizers.paddle.shapes.contents import CONTENTS
from progopt.optimizers.paddle.signatures import (
    CONVOLUTIONS,
    QUANTIZERS,
    SIGNATURES,
    TRANSPOSED_CONVOLUTIONS,
    operand,
    plain_name,
    shape_kind,
)

_MOST_CONTENT = 16
# Ops without a signature whose main result has the shape of their first operand.
_KEEP_SHAPE = frozenset([
    *QUANTIZERS, "dequantize_linear", "fake_dequantize_max_abs", "fake_channel_wise_dequantize_max_abs", "acos", "asin",
    "atan", "bitwise_not", "brelu", "celu", "channel_shuffle", "cosh", "fill_any_like", "fill_zeros_like", "flip",
    "full_like", "hard_shrink", "hardshrink", "hardtanh", "isfinite", "isfinite_v2", "isinf", "isinf_v2", "isnan",
    "isnan_v2", "log10", "log1p", "log2", "logsigmoid", "lrn", "norm", "put_along_axis", "roll", "scatter",
    "scatter_nd_add", "selu", "set_value", "shuffle_channel", "sinh", "softshrink", "softsign", "tan", "tanh_shrink",
    "temporal_shift", "thresholded_relu", "tril", "tril_triu", "triu",
])  # fmt: skip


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
    ops = [op for op in program.walk() if op.outputs and not (result := op.outputs[0]).data and result not in fed]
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
        found = _result_dims(op)
    except Conflict as conflict:
        found, reason = {}, str(conflict)
    for value in op.outputs:
        if value is ABSENT or value.is_mutable:
            continue
        if (dims := found.get(value)) is not None and _is_plausible(dims):
            value.dims = dims
        # Releases differ on whether a scalar has rank 0 or 1, and squeeze keeps an axis that turns out not to be 1.
        elif value.shape and len(value.shape) > 1 and plain_name(op) != "squeeze":
            value.dims = tuple(unknown_size() for _ in value.shape)
    if op.kind in CONTENTS and not op.output.is_mutable:
        content = CONTENTS[op.kind](op)
        op.output.content = None if content is None or len(content) > _MOST_CONTENT else np.array(content, object)
    return reason


def _is_plausible(dims: Dims) -> bool:
    """A few ops can square a size, so a short program could make numbers without bound."""
    for size in dims:
        if isinstance(size, int) and not 0 <= size <= limits.TENSOR_BYTES:
            return False
    return len(dims) <= limits.RANK


def _result_dims(op: Op) -> dict[Value, Dims | None]:
    if op.type == "0.split" and op.inputs and (source := op.inputs[0].producer):
        return _part_dims(source, op.outputs)
    kind = op.kind or shape_kind(op)
    if kind in PARTS:
        is_list = SIGNATURES[op.type].is_pir and op.output.dtype is None
        return {} if is_list else _part_dims(op, op.outputs)
    if kind in SHAPES:
        x = _first_dims(op, kind)
        return {op.outputs[0]: None if x is None else SHAPES[kind](op, x)}
    if plain_name(op) in _KEEP_SHAPE or op.type == "1.fetch":
        operands, results = op.inputs, op.outputs
        if op.input_slots:
            operands, results = op.slot("X") or op.slot("Input"), _results_in(op, "Out") or _results_in(op, "Y")
        return {results[0]: operands[0].dims} if operands and results else {}
    return {}


def _results_in(op: Op, slot: str) -> list[Value]:
    slots = [name for name, count in op.output_slots for _ in range(count)]
    return [value for name, value in zip(slots, op.outputs, strict=False) if name == slot]


def _part_dims(op: Op, results: list[Value]) -> dict[Value, Dims | None]:
    kind = op.kind or shape_kind(op)
    x = _first_dims(op, kind) if kind in PARTS else None
    parts = None if x is None else PARTS[kind](op, x, len(results))
    return dict(zip(results, parts, strict=True)) if parts and len(parts) == len(results) else {}


def _first_dims(op: Op, kind: str) -> Dims | None:
    if not SIGNATURES[op.type].required or kind in ("concat", "stack", "add_n", "meshgrid", "einsum", "arange"):
        return ()
    x = operand(op).dims
    if x is None and kind in (*CONVOLUTIONS, *TRANSPOSED_CONVOLUTIONS):  # The filter still gives the channels.
        return tuple(unknown_size() for _ in range(4))
    return x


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
