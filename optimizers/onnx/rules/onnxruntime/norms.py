"""A norm together with the residual sum before it. These rules run last, when gain and bias have found their place."""

from __future__ import annotations

import numpy as np

from progopt.optimizers.ir import ABSENT, Op, Value
from progopt.optimizers.onnx.match.norms import CENTERED, DISTRIBUTED_LAYER_NORM, LAYER_NORM, RMS_NORM, averaged_axes
from progopt.optimizers.onnx.model.op_sets import NORMS
from progopt.optimizers.onnx.model.operands import axis_of, made_by, only_read_here, rank
from progopt.optimizers.onnx.model.types import FLOAT32, same_dtype
from progopt.optimizers.onnx.rules.onnxruntime.vectors import as_vector, is_row_of, with_row
from progopt.optimizers.registry import Family, Phase
from progopt.optimizers.rewriter import Rewriter
from progopt.optimizers.targets import Form

family = Family("norms", "onnx", Phase.FLATTEN)

CENTERING, SCALING = "com.microsoft::SkipLayerNormalization", "com.microsoft::SkipSimplifiedLayerNormalization"


@family.rule(*NORMS, reading=["Add"], makes=(CENTERING, SCALING), exact=False)
def fuse_skip_norm(op: Op, rw: Rewriter) -> None:
    """LayerNormalization(x + skip), RMSNormalization(x + skip) -> SkipLayerNormalization and its simplified form"""
    x, count = op.inputs[0], rank(op.inputs[0])
    if not count or axis_of(op, count, -1) != count - 1 or len(op.outputs) > 1 or op.attrs.get("stash_type", 1) != 1:
        return
    weights = [value for value in op.inputs[1:] if value is not ABSENT]
    _fuse(
        rw,
        CENTERING if op.kind == "LayerNormalization" else SCALING,
        x,
        op.output,
        weights,
        op.attrs.get("epsilon", 1e-5),
    )


@family.rewrite(DISTRIBUTED_LAYER_NORM | LAYER_NORM | RMS_NORM, makes=(CENTERING, SCALING), exact=False)
def fuse_spelled_skip_norm(
    rw: Rewriter,
    op: Op,
    x: Value,
    variance: Op,
    mean: Op | None = None,
    epsilon: float = 0.0,
    gain: Value | None = None,
    y: Value | None = None,
) -> None:
    """A norm of x + skip that the opset has no op for -> SkipLayerNormalization or its simplified form"""
    if not x.dims or any(averaged_axes(each) != (len(x.dims) - 1,) for each in (mean, variance) if each):
        return
    if not same_dtype(x.dtype, FLOAT32) or not isinstance(x.dims[-1], int):
        return
    result, bias = op.output, y
    if not (gain or bias):
        result, gain = _followed_by(result, "Mul", rw)
    if mean and not bias:
        result, bias = _followed_by(result, "Add", rw)
    if gain or rw.spend(x.dims[-1] * FLOAT32.itemsize):
        weights = [gain or rw.constant(np.ones(x.dims[-1], FLOAT32)), *([bias] if bias else [])]
        _fuse(rw, CENTERING if mean else SCALING, x, result, weights, epsilon)


@family.rule("LayerNormalization", "ReduceMean", reading=["Add"], makes=("Sum", Form.SUM_BEFORE_NORM))
def sum_before_norm(op: Op, rw: Rewriter) -> None:
    """LayerNormalization(Add(x, skip)) -> LayerNormalization(Sum(x, skip)), where a skip norm would be slower"""
    x = op.inputs[0]
    total = made_by(x, "Add")
    differences = (user.output for user in op.output.users if user.kind == "Sub")
    is_norm = op.kind == "LayerNormalization" or any(map(CENTERED.match, differences))
    if not (total and is_norm and same_dtype(x.dtype, FLOAT32)) or total.block is not op.block:
        return
    if all(rank(term) == 3 and not term.constant for term in total.inputs):
        rw.replace(x, rw.op("Sum", *total.inputs))


def _followed_by(value: Value, kind: str, rw: Rewriter) -> tuple[Value, Value | None]:
    """The result of the one reader and its other operand, if that has a number for each column."""
    reader = value.only_user
    if reader and reader.kind == kind and reader.block is value.block and (found := with_row(reader)):
        return reader.output, found[1]
    return value, None


def _fuse(rw: Rewriter, op_type: str, x: Value, result: Value, weights: list[Value], epsilon: float) -> None:
    total = made_by(x, "Add")
    if not total or total.block is not result.block or rank(x) not in (2, 3) or epsilon < 0:
        return
    if any(term.dims != x.dims or term.constant for term in total.inputs):
        return
    if not all(is_row_of(weight, x) for weight in weights):
        return
    terms, bias = _without_bias(total)
    vectors = [as_vector(rw, weight) for weight in weights]
    if bias:
        vectors += [ABSENT] * (op_type == CENTERING and len(weights) == 1) + [as_vector(rw, bias)]
    normalized, *statistics, summed = rw.ops(op_type, [*terms, *vectors], 4, {"epsilon": epsilon})
    if rw.replace_all([(result, normalized), (x, summed)]):
        fused = normalized.writers[0]
        for index in (1, 2):  # The kernels do not compute them.
            fused.set_output(index, ABSENT)
        rw.release(statistics)
        if not summed.uses:
            rw.keep_results(fused, [0])


def _without_bias(total: Op) -> tuple[list[Value], Value | None]:
    """`(x + bias) + skip` as its two terms and the bias."""
    for term, skip in (total.inputs, total.inputs[::-1]):
        if found := with_row(only_read_here(term, "Add")):
            return [found[0], skip], found[1]
    return total.inputs, None
