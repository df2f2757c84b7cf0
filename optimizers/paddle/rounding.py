"""Where a change in the last place of a float can become a visible one. Only exact rules fire there.

An operand is safe if its op is known not to magnify a small change. Any other has a step, which reaches upstream as far
as the result of a learned layer. What magnifies without a tie reaches through layers too.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from progopt.optimizers.common.affine import MOST_ELEMENTS, may_carry
from progopt.optimizers.common.rounding import is_whole, looks_learned, ops_upstream
from progopt.optimizers.ir import ABSENT, Op, Program, Tensor, Value
from progopt.optimizers.ir.dialect import Sensitivity
from progopt.optimizers.paddle import constants, effects
from progopt.optimizers.paddle.signatures import (
    CONVOLUTIONS,
    QUANTIZERS,
    RESIZES,
    TRANSPOSED_CONVOLUTIONS,
    attribute,
    operand,
    plain_name,
)

_PRODUCTS = ("matmul", "old_matmul", "mul", "bmm")
_LAYERS = frozenset([*CONVOLUTIONS, *TRANSPOSED_CONVOLUTIONS, *_PRODUCTS, "conv3d", "conv3d_transpose"])
_MOVES = frozenset([
    "assign", "reshape", "flatten", "flatten2", "squeeze", "unsqueeze", "transpose", "slice", "strided_slice", "split",
    "split_with_num", "unstack", "unbind", "expand", "tile", "flip", "roll", "gather", "gather_nd", "index_select",
    "pixel_shuffle", "pixel_unshuffle", "channel_shuffle", "dropout", "0.split", "0.slice",
])  # fmt: skip
# They map different values to different ones, so they make no ties.
_KEEP_APART = frozenset([
    *_MOVES, "batch_norm", "layer_norm", "instance_norm", "group_norm", "affine_channel", "softmax", "log_softmax",
    "sigmoid", "tanh", "erf", "exp", "softplus", "softsign", "gelu", "mish", "swish", "silu", "elu", "selu", "celu",
    "leaky_relu", "prelu", "mean", "sum",
])  # fmt: skip
# A small change of any operand is a small change of the results.
_CONTINUOUS = frozenset([
    *_LAYERS, *_KEEP_APART, "multiply", "maximum", "minimum", "abs", "square", "relu", "relu6", "clip", "hardsigmoid",
    "hardswish", "hardtanh", "sin", "cos", "atan", "sinh", "cosh", "where", "concat", "stack", "pad", "pad2d", "pad3d",
    "tril", "triu", "tril_triu", "cumsum", "max", "min", "prod", "logsumexp", "p_norm", "pool2d", "pool3d", "add_n",
    "einsum", "dot", "rnn", "embedding", "lookup_table", "expand_as", "take_along_axis", "unfold", "meshgrid", "shape",
    "numel", "size", "full_like", "fill_any_like", "fill_zeros_like", "full_batch_size_like", "fetch", "feed",
    "0.shadow_output", "if", "while", "conditional_block", "select_input", "0.combine", "2.yield",
])  # fmt: skip
_ARITHMETIC = ("add", "subtract", "multiply", "divide", "scale")
_POLES = ("divide", "reciprocal", "rsqrt", "pow", "elementwise_pow", "atan2", "copysign")
_LOOK_BACK = 12
_FLOAT32 = np.dtype(np.float32)


def sensitivity(program: Program) -> Sensitivity:
    ops = [op for op in program.walk() if op.inputs or op.blocks]  # In PIR, each weight has an op.
    steps = [value for op in ops for value in _stepped_operands(op)]
    magnified = [value for op in ops if _magnifies_without_a_tie(op) for value in op.inputs]
    divisors = [value for op in ops if plain_name(op) in _POLES for value in _stepped_operands(op)]
    handovers, ties = _handovers(ops), _Ties()
    return Sensitivity(
        ops_upstream(steps, ties.are_implausible, handovers) | ops_upstream(magnified, lambda _: False, handovers),
        ops_upstream(divisors, ties.are_implausible, handovers),
    )


def _stepped_operands(op: Op) -> Sequence[Value]:
    """The operands of which a small change is not known to stay small."""
    name = plain_name(op)
    if name in _CONTINUOUS:
        return ()
    match op.kind:
        case "add" | "subtract" | "scale":
            return op.inputs if _adds_large_offset(op) else ()
        case "cast":
            return op.inputs if op.output.dtype is None or is_whole(op.output) else ()
        case "divide":
            return () if _is_clear_of_zero(divisor := operand(op, "Y")) else [divisor]
        case "reciprocal" | "log" | "rsqrt":
            return () if _is_clear_of_zero(operand(op)) else op.inputs
        case "sqrt":
            return () if _is_clear_of_zero(operand(op)) or _is_sum_of_squares(operand(op)) else op.inputs
        case "pow" | "elementwise_pow":
            exponent = _exponent(op)
            is_polynomial = exponent is not None and exponent >= 0 and exponent % 1 == 0
            return () if is_polynomial or _is_clear_of_zero(operand(op)) else op.inputs
        case kind if kind in RESIZES:  # Their other operands pick elements.
            return [value for value in op.inputs if value is not operand(op)]
    return [*op.inputs, *(value for block in op.blocks for inner in block.walk() for value in inner.outputs)]


def _magnifies_without_a_tie(op: Op) -> bool:
    """A quantizer, spelled out or not; the sine of a running sum; or an angle, which wraps around."""
    match plain_name(op):
        case "atan":
            return any(_made_by(value, "divide") for value in op.inputs)
        case "sin" | "cos":
            return _is_running_sum(op.inputs)
        case "remainder":
            return not all(map(is_whole, op.outputs))
        case "round":
            return any(map(_is_scaled_back, op.outputs))
        case name:
            return name in QUANTIZERS or name in ("atan2", "angle")


def _made_by(value: Value, *names: str) -> Op | None:
    return op if (op := value.producer) and op.inputs and plain_name(op) in names else None


def _is_running_sum(values: Sequence[Value]) -> bool:
    for _ in range(_LOOK_BACK):
        if any(_made_by(value, "cumsum") and not is_whole(value) for value in values):
            return True
        carriers = (*_MOVES, *_ARITHMETIC, *RESIZES, "cast", "concat", "0.combine")
        earlier = {op: None for value in values if (op := _made_by(value, *carriers))}
        values = [value for op in earlier for value in op.inputs if not is_whole(value)][:_LOOK_BACK]
    return False


def _is_scaled_back(levels: Value) -> bool:
    for _ in range(_LOOK_BACK):
        reader = levels.only_user
        if reader is None or reader.kind not in ("clip", "minimum", "maximum", "add", "subtract", "cast"):
            return reader is not None and reader.kind in ("multiply", "divide", "scale") and not is_whole(levels)
        levels = reader.output
    return False


def _adds_large_offset(op: Op) -> bool:
    """That rounds the other operand, and taking it away leaves the error of a far larger number."""
    if op.kind == "scale":
        return not may_carry(attribute(op, "bias"), _FLOAT32)
    for value in op.inputs:
        data = None if is_whole(value) else constants.constant(value)
        is_large = data and 0 < data.size <= MOST_ELEMENTS and not may_carry(data.peak, _FLOAT32)
        if data and is_large and not may_carry(np.abs(data.array().astype(np.float64)).min(), _FLOAT32):
            return True
    return False


def _scalar(value: Value) -> float | None:
    data = constants.constant(value)
    return float(data.item()) if data and data.size == 1 and data.dtype.kind in "iuf" else None


def _exponent(op: Op) -> float | None:
    return constants.number(op, "FactorTensor", "y") if op.kind == "pow" else _scalar(operand(op, "Y"))


def _is_clear_of_zero(value: Value, reach: int = _LOOK_BACK) -> bool:
    """Whether a small change upstream is small beside the value itself."""
    if constants.constant(value) or _made_by(value, "exp", "sigmoid", "softplus", "softmax"):
        return True
    op = value.producer
    if op is None or not reach:
        return False
    if _is_sum_of_squares(value) and op.kind in ("add", "scale"):  # With an epsilon, as in every norm.
        terms = [attribute(op, "bias")] if op.kind == "scale" else map(_scalar, op.inputs)
        return any(term and term > 0 for term in terms)
    return bool(op.kind and op.kind in (*_MOVES, "sqrt")) and _is_clear_of_zero(operand(op), reach - 1)


def _is_sum_of_squares(value: Value, reach: int = _LOOK_BACK) -> bool:
    if (number := _scalar(value)) is not None:
        return number >= 0
    op = value.producer
    if op is None or not op.kind or not reach:
        return False
    match op.kind:
        case "multiply":
            return op.inputs[0] is op.inputs[1]
        case "pow" | "elementwise_pow":
            return _exponent(op) == 2
        case "add":
            return all(_is_sum_of_squares(term, reach // 2) for term in op.inputs)
        case "scale":
            factor = constants.number(op, "ScaleTensor", "scale") or -math.inf
            return min(factor, attribute(op, "bias")) >= 0 and _is_sum_of_squares(operand(op), reach - 1)
    is_sum = op.kind in (*_MOVES, "sum", "mean")
    return op.kind == "square" or (is_sum and _is_sum_of_squares(operand(op), reach - 1))


class _Ties:
    """Which values carry the result of a learned layer."""

    def __init__(self) -> None:
        self._known: dict[Value, bool] = {}

    def are_implausible(self, value: Value, reach: int = _LOOK_BACK) -> bool:
        if value not in self._known:
            op = None if value.is_mutable else value.producer
            self._known[value] = bool(op and op.inputs and reach and self._carries_layer(op, reach - 1))
        return self._known[value]

    def _carries_layer(self, op: Op, reach: int) -> bool:
        name = plain_name(op)
        if name in _LAYERS:
            return any(map(_is_learned, op.inputs)) or any(self.are_implausible(value, reach) for value in op.inputs)
        if name in _KEEP_APART and (op.kind or op.type.startswith("0.")):
            return self.are_implausible(operand(op) if op.kind else op.inputs[0], reach)
        if op.type == "0.combine" or op.kind in ("concat", "stack"):
            return all(self.are_implausible(value, reach) for value in op.inputs if not is_whole(value))
        if op.kind not in ("add", "subtract", "multiply", "divide") or _adds_large_offset(op):
            return False
        fixed = [value for value in op.inputs if _weight_behind(value)]
        data = [value for value in op.inputs if value not in fixed]
        if op.kind in ("add", "subtract") and not fixed:
            return any(self.are_implausible(value, reach) for value in data)
        # Arithmetic with single numbers may be meant to hit a step, for a layer's result of 0 or its bias.
        is_bias = op.kind == "add" and any(_made_by(value, *_LAYERS) for value in data)
        is_generic = is_bias or all(map(_is_learned, fixed))
        return is_generic and bool(data) and all(self.are_implausible(value, reach) for value in data)


def _weight_behind(value: Value) -> Tensor | None:
    for _ in range(_LOOK_BACK):
        op = value.producer
        if op is None or not op.kind or op.kind not in (*_MOVES, "cast"):
            break
        value = operand(op)
    return constants.constant(value)


def _is_learned(value: Value) -> bool:
    return (weight := _weight_behind(value)) is not None and looks_learned(weight)


def _handovers(ops: list[Op]) -> dict[Value, list[Value]]:
    """Where values come from at the edges of PIR's blocks, and where an op overwrites its operands."""
    sources: dict[Value, list[Value]] = defaultdict(list)
    for op in ops:
        for body in op.blocks:
            yielded = [value for inner in body.ops[-1:] if inner.type == "2.yield" for value in inner.inputs]
            for value in (*body.inputs, *op.outputs):
                sources[value] += [*op.inputs, *yielded]
        for value in op.inputs if effects.overwrites_operands(op) else ():
            sources[value] += op.inputs
    sources.pop(ABSENT, None)
    return sources
