"""The ops that float16's rounding must not touch at all, neither in their results nor in their weights."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

from progopt.optimizers.common.rounding import ops_upstream
from progopt.optimizers.ir import Op, Program, Value
from progopt.optimizers.onnx.convert.magnitudes import PRODUCTS, Magnitudes
from progopt.optimizers.onnx.facts.rounding import (
    TAKE_AN_ANGLE,
    Ties,
    handovers_of,
    magnifies_without_a_tie,
    stepped_operands,
)
from progopt.optimizers.onnx.model.contrib import RELATIVE, acts_as
from progopt.optimizers.onnx.model.op_sets import ARITHMETIC, MOVES
from progopt.optimizers.onnx.model.operands import made_by
from progopt.optimizers.onnx.model.types import BOOL, same_dtype

SIZE_READERS = ("Shape", "Size")
_MOST_EXACT_SHARE = 0.1  # Of the weights. With it, the result still has at most 0.55 of the source's size.
# They magnify an error beside 0, but not one that is a share of the value, as float16's is.
_KEEP_A_SHARE = (ARITHMETIC - {"Mod"}) | {"Reciprocal", "Log", "Sqrt"}
_LARGE_TERM = 32  # From here on, float16's steps are over 3% of a difference of size 1.
_SELECTORS = frozenset(["NonZero", "NonMaxSuppression", "ArgMax", "ArgMin", "TopK", "Unique", *SIZE_READERS])
# For each op whose operands decide the shape of its result, the first of them.
_SIZE_OPERANDS = {"Range": 0, "ConstantOfShape": 0} | dict.fromkeys(
    ["Reshape", "Expand", "Tile", "Slice", "Split", "Resize", "Upsample", "TopK"], 1
)


class Exactness:
    def __init__(self, program: Program, magnitudes: Magnitudes) -> None:
        ops = list(program.main.walk())
        handovers, ties = handovers_of(program, list(program.walk())), Ties()

        def is_small_angle(value: Value) -> bool:
            """An angle's error grows with its turns, so a layer that turns positions into many counts too."""
            op = value.producer
            is_first = op is not None and op.kind in PRODUCTS and not any(map(ties.are_implausible, op.inputs))
            is_shifted = op is not None and op.kind in ("Add", "Sub") and not all(map(ties.are_implausible, op.inputs))
            has_many_turns = (is_first or is_shifted) and magnitudes[value].typical > math.tau
            return ties.are_implausible(value) and not has_many_turns

        # What MatMulNBits loses by quantizing its input is of float16's order, and its model has accepted it.
        magnifiers = [op for op in ops if magnifies_without_a_tie(op, handovers) and op.type not in RELATIVE]
        stepped = [op for op in program.walk() if op.kind not in (*_KEEP_A_SHARE, *TAKE_AN_ANGLE)]
        steps = [value for op in stepped for value in stepped_operands(op)]
        for op in ops:  # Such as the distance between two positions.
            if op.kind == "Sub" and any(magnitudes[value].typical > _LARGE_TERM for value in op.inputs):
                steps += [value for value in op.inputs if made_by(value, *MOVES)]
        angles = [op.inputs[0] for op in program.walk() if op.kind in TAKE_AN_ANGLE]
        magnified = ops_upstream((value for op in magnifiers for value in op.inputs), lambda _: False, handovers)
        self.magnified = {*magnifiers, *magnified}
        self.before_steps = ops_upstream(steps, ties.are_implausible, handovers)
        self.before_steps |= ops_upstream(angles, is_small_angle, handovers)
        self.sizes = _upstream(_writers(value for op in ops for value in _size_operands(op)), _is_continuous)
        self.stem = _stem(program)


def _stem(program: Program) -> set[Op]:
    """The leading convolutions, up to the last that sums more neighbours than channels.

    Neighbours are alike, so the errors of their weights add up where those of channels average out.
    """
    weights = (value.data for block in program.blocks for value in block.vars.values() if value.data)
    room = _MOST_EXACT_SHARE * sum(weight.size for weight in weights)
    leading: list[Op] = []
    length = 0
    for op in program.main.ops:
        if acts_as(op) in (*PRODUCTS, "LSTM", "GRU", "RNN", "Attention"):
            weight = op.inputs[1].constant if acts_as(op) == "Conv" else None
            if weight is None or weight.size > room or len(weight.shape) < 3:
                break
            room -= weight.size
            leading.append(op)
            length = len(leading) if weight.shape[1] < math.prod(weight.shape[2:]) else length
    return set(leading[:length])


def _size_operands(op: Op) -> list[Value]:
    return op.inputs[1:2] if op.kind == "Pad" else op.inputs[_SIZE_OPERANDS.get(op.kind, len(op.inputs)) :]


def _is_continuous(op: Op) -> bool:
    """A choice among scores is the model's answer, not arithmetic that it relies on."""
    return op.kind not in _SELECTORS and not (op.outputs and same_dtype(op.output.dtype, BOOL))


def _writers(values: Iterable[Value]) -> list[Op]:
    return [op for value in values for op in value.writers]


def _upstream(ops: Iterable[Op], is_followed: Callable[[Op], bool]) -> set[Op]:
    found: set[Op] = set()
    pending = list(ops)
    while pending:
        op = pending.pop()
        if op not in found and is_followed(op):
            found.add(op)
            pending += _writers([*op.inputs, *(value for block in op.blocks for value in block.outputs)])
            if op.block.parent and any(value.is_input and value.block.parent for value in op.inputs):
                pending.append(op.block.parent)
    return found
