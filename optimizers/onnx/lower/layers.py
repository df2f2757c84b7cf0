"""Layers that a runtime takes only in another spelling."""

from __future__ import annotations

import numpy as np

from progopt.optimizers.ir import Op, Value, lazy
from progopt.optimizers.ir.dims import static
from progopt.optimizers.onnx.emit import build
from progopt.optimizers.onnx.lower.arithmetic import clip, lower_gemm, lower_pow, lower_rectifier
from progopt.optimizers.onnx.lower.words import calc, family, lowers, rank_of, reshape, shape_of
from progopt.optimizers.onnx.model.operands import axes_of, axis_of, ints, made_by, other_input, scalar
from progopt.optimizers.onnx.model.types import is_float
from progopt.optimizers.rewriter import Rewriter
from progopt.optimizers.targets.spellings import Spelling

_BATCH_FIRST = (0, 2, 1, 3)


@lowers("HardSigmoid", form=Spelling.HARD_SIGMOID_GATE, exact=False)
def lower_hard_sigmoid_gate(op: Op, rw: Rewriter) -> Value | None:
    """x * HardSigmoid(y) -> x * Clip(y * alpha + beta, 0, 1), which is not taken for HardSwish(y)"""
    y = op.inputs[0]
    if not any(user.kind == "Mul" and other_input(user, op.output) is not y for user in op.output.users):
        return None
    return clip(rw, calc(rw, "Add", calc(rw, "Mul", y, op.attrs.get("alpha", 0.2)), op.attrs.get("beta", 0.5)), 0, 1)


@lowers("Add", form=Spelling.TABLE_ADDED_TO_PRODUCT)
def subtract_wide_bias(op: Op, rw: Rewriter) -> Value | None:
    """MatMul(x, w) + c -> MatMul(x, w) - (-c), for a constant of several rows, which is not taken for a bias"""
    for product, value in (op.inputs, op.inputs[::-1]):
        table = value.constant
        if made_by(product, "MatMul") and table and is_float(table.dtype) and set(table.shape[:-1]) - {1}:
            return rw.op("Sub", product, rw.constant(lazy.elementwise(np.negative, table.dtype, table)))
    return None


@lowers("PRelu", form=Spelling.SLOPES_ACROSS_CHANNELS, exact=False)
def lower_slopes_across_channels(op: Op, rw: Rewriter) -> Value | None:
    """PRelu(x, slope) -> Relu(x) - slope * Relu(-x), unless there is one slope for each channel"""
    x, slope = op.inputs
    sizes = (1,) * (rank_of(x) - rank_of(slope)) + shape_of(slope)
    return lower_rectifier(op, rw) if set(sizes[:1] + sizes[2:]) - {1} else None


@lowers("Gemm", form=Spelling.GEMM_OF_ACTIVATIONS, exact=False)
def lower_gemm_of_activations(op: Op, rw: Rewriter) -> Value | None:
    """Gemm(a, b, c) -> MatMul(a, b) + c, where b or c is computed"""
    return None if all(value.constant for value in op.inputs[1:]) else lower_gemm(op, rw)


@lowers("InstanceNormalization", form=Spelling.NORM_OF_SEQUENCES, exact=False)
def normalize_as_image(op: Op, rw: Rewriter) -> Value | None:
    """InstanceNormalization(x) of three axes -> the same on four"""
    x, *rest = op.inputs
    if rank_of(x) != 3:
        return None
    return build.squeeze(rw, rw.rebuild(op, build.unsqueeze(rw, x, [3]), *rest), [3])


@lowers("Pad", "Slice", "Split", "Gather", form=Spelling.IMPLIED_ATTRIBUTES)
def spell_out_attributes(op: Op, rw: Rewriter) -> list[Value] | None:
    """Give a Pad its mode, a Slice its axes and a Split its sizes, and leave out the axis of a lookup in a table"""
    if op.kind == "Pad" and "mode" not in op.attrs:
        rw.set_attrs(op, mode="constant")
    elif op.kind == "Gather" and op.inputs[0].constant and op.attrs.get("axis") == 0:
        rw.set_attrs(op, axis=None)
    elif op.kind == "Slice" and len(op.inputs) > 1 and op.optional(3) is None:
        rw.set_input(op, 3, rw.constant(np.arange(shape_of(op.inputs[1])[0]), op.inputs[1].dtype))
    elif op.kind == "Split" and op.optional(1) is None and "split" not in op.attrs:
        axis = axis_of(op, rank_of(op.inputs[0]))
        sizes = None if axis is None else static(value.dims[axis] for value in op.outputs if value.dims)
        if axis is not None and sizes and len(sizes) == len(op.outputs):
            return build.split(rw, op.inputs[0], sizes, axis)
    return None


@lowers("Add", "Sub", "Mul", "Div", "Min", "Max", "Pow", "MatMul", form=Spelling.SHAPED_NUMBER)
def spell_number_as_scalar(op: Op, rw: Rewriter) -> Value | None:
    """f([[c]], x) -> f(x, c), for a constant of one element"""
    if len(op.inputs) != 2 or all(value.constant for value in op.inputs):
        return None
    index = int(op.inputs[0].constant is None)
    number, x = op.inputs[index].constant, op.inputs[1 - index]
    swaps = not index and op.kind in ("Min", "Max")
    if number is None or number.size != 1 or not (number.shape or swaps):
        return None
    operands = [x, rw.constant(number.array().reshape(()))]
    if op.kind == "MatMul":
        return reshape(rw, rw.op("Mul", *operands), shape_of(op.output))
    return reshape(rw, rw.rebuild(op, *(operands if index or swaps else operands[::-1])), shape_of(op.output))


@lowers("Pow", form=Spelling.POWER_OF_NEGATIVES, exact=False)
def multiply_out_power(op: Op, rw: Rewriter) -> Value | None:
    """x^n -> x * x * ..., for a whole n past 2"""
    return lower_pow(op, rw) if scalar(op.inputs[1]) != 2 else None


@lowers("GRU", "LSTM", "RNN", form=Spelling.BARE_RECURRENCE)
def join_directions(op: Op, rw: Rewriter) -> None:
    """Follow a recurrent layer with the ops that join its directions, as PyTorch writes them, and then undo those"""
    y = op.output
    if not y.uses or op.attrs.get("layout") or _has_joined_directions(y):
        return
    steps, directions, batch, width = shape_of(y)
    moved = y.only_user if y.only_user and y.only_user.attrs.get("perm") == _BATCH_FIRST else None
    if directions == 1:
        joined = build.squeeze(rw, y, [1])
    else:
        joined = rw.op("Reshape", rw.op("Transpose", y, perm=_BATCH_FIRST), rw.ints([0, 0, -1]))
    apart = reshape(rw, joined, [steps, batch, directions, width])
    if moved:
        rw.replace(moved.output, apart)
    elif not y.is_output:
        restored = rw.op("Transpose", apart, perm=_BATCH_FIRST)
        rw.set_inputs([(user, index, restored) for user, index in y.uses])


def _has_joined_directions(y: Value) -> bool:
    first = y.only_user
    if first and first.kind == "Squeeze":
        return axes_of(first) == (1,)
    second = first.output.only_user if first and first.attrs.get("perm") == _BATCH_FIRST else None
    return bool(second and second.kind == "Reshape" and ints(second.inputs[1]) == (0, 0, -1))


@family.whole_pass()
def read_every_input(rw: Rewriter) -> int:
    """Give an input that nothing reads an Identity, where the runtime would refuse to be fed it"""
    main = rw.program.main
    unread = [value for value in main.inputs if not value.uses and not value.data]
    if Spelling.UNREAD_INPUT not in rw.target.lacks:
        return 0
    for value in unread:
        rw.log_edit()
        copy = main.declare(Value(rw.program.fresh_name("unread"), value.dtype, value.shape))
        main.insert(Op("Identity", [value], [copy]), main.exit.next)
    return len(unread)
