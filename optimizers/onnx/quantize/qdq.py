"""Quantize/Dequantize pairs around convolutions, placed so that a runtime can keep the tensors between them integer."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np

from progopt.optimizers.ir import Block, Op, Program, Value
from progopt.optimizers.onnx.model.types import FLOAT32, INT32, UINT8
from progopt.optimizers.onnx.quantize.encode import Encoded
from progopt.optimizers.onnx.quantize.ranges import Range
from progopt.optimizers.rewriter import Rewriter

_ABSORBED = ("Relu", "Clip")  # The range of the pair behind one does its work.
_CARRIERS = ("Add", "Concat", "MaxPool", "AveragePool", "GlobalAveragePool")  # They have integer kernels.


def pair(rw: Rewriter, x: Value, fixed: Range) -> Value:
    step = rw.constant(fixed.step, FLOAT32)
    zero = rw.constant(fixed.zero, np.dtype(np.int8) if fixed.is_symmetric else UINT8)
    return rw.op("DequantizeLinear", rw.op("QuantizeLinear", x, step, zero), step, zero)


def range_source(value: Value) -> Value:
    """The tensor whose range it takes. A MaxPool stays integer only if the ranges on both of its sides are equal."""
    while value.producer and value.producer.kind == "MaxPool":
        value = value.producer.inputs[0]
    return value


def integer_ops(program: Program, convs: Collection[Op]) -> list[Op]:
    """The convolutions, and the ops that lie wholly between them."""
    reached: dict[Value, Op] = {}
    for op in program.main.walk():
        is_carried = op.kind in _CARRIERS and len(op.outputs) == 1 and all(x in reached for x in op.inputs)
        if op in convs or is_carried:
            reached[activated(op)] = op
    useful: dict[Op, None] = {}
    for value, op in reversed(reached.items()):
        if op in convs or any(user in useful for user in value.users):
            useful[op] = None
    return list(reversed(useful))


def activated(op: Op) -> Value:
    user = op.output.only_user
    return user.output if user and user.kind in _ABSORBED and user.inputs[0] is op.output else op.output


def ranged_values(program: Program, convs: Collection[Op]) -> list[Value]:
    """The tensors that need a range, if any of the convolutions is to have pairs."""
    values = [value for op in integer_ops(program, convs) for value in (op.inputs[0], activated(op))]
    return list(dict.fromkeys(map(range_source, values)))


def place_pairs(rw: Rewriter, convs: Mapping[Op, Encoded], ranges: Mapping[Value, Range]) -> None:
    ops = integer_ops(rw.program, convs)
    uses = [(op, 0) for op in ops if op in convs]
    for result in map(activated, ops):
        fixed = ranges.get(range_source(result))
        if fixed and not fixed.is_symmetric:
            uses += [(user, index) for user, index in result.uses if user is not user.block.exit]
    places = {op: place for place, op in enumerate(rw.program.main.walk())}
    uses = sorted(set(uses), key=lambda use: (places[use[0]], use[1]))
    wanted = [(op, index, ranges[range_source(op.inputs[index])]) for op, index in uses]
    made: dict[tuple[Value, Block], Value] = {}
    for op, index, fixed in wanted:
        if (key := (op.inputs[index], op.block)) not in made:
            made[key] = pair(rw, op.inputs[index], fixed)
        rw.set_input(op, index, made[key])
    for op, encoded in convs.items():
        rw.replace(op.output, rw.rebuild(op, op.inputs[0], *_conv_operands(rw, op, encoded)))


def _conv_operands(rw: Rewriter, conv: Op, encoded: Encoded) -> list[Value]:
    assert encoded.steps
    assert encoded.range
    assert encoded.bias is not None
    zeros = np.zeros(encoded.steps.shape, encoded.codes.dtype)
    weight = rw.op(
        "DequantizeLinear", rw.constant(encoded.codes), rw.constant(encoded.steps), rw.constant(zeros), axis=0
    )
    stored = conv.optional(2)
    bias = encoded.bias + (stored.constant.array() if stored and stored.constant else 0)
    if encoded.range.is_symmetric:
        return [weight, rw.constant(bias, FLOAT32)]
    steps = np.maximum(encoded.steps.array() * np.float32(encoded.range.step), np.finfo(FLOAT32).smallest_normal)
    codes = np.rint(bias.astype(np.float64) / steps).clip(np.iinfo(INT32).min, np.iinfo(INT32).max)
    return [weight, rw.op("DequantizeLinear", rw.constant(codes, INT32), rw.constant(steps), axis=0)]
