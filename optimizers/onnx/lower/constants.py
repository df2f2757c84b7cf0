"""Ops on constants, which the growth budget has left."""

from __future__ import annotations

from progopt.optimizers import limits
from progopt.optimizers.ir import ABSENT, Op, Tensor, Value
from progopt.optimizers.onnx.folding.evaluate import evaluate, is_foldable, planned_bytes
from progopt.optimizers.onnx.lower.gaps import lacks_op
from progopt.optimizers.onnx.lower.words import family
from progopt.optimizers.rewriter import Rewriter
from progopt.optimizers.targets.spellings import Spelling

_LOOK_BACK = 16


@family.rule("*")
def fold_for_the_target(op: Op, rw: Rewriter) -> list[Value] | None:
    """f(constants) -> constant, where the target cannot compute it, though the file grows"""
    if not (lacks_op(rw.target, op.type) or Spelling.OPS_ON_CONSTANTS in rw.target.lacks):
        return None
    data: dict[Value, Tensor] = {}
    if not _is_known(op, rw, _LOOK_BACK, set()) or not _compute(op, data, rw):
        return None
    return [rw.constant(data[value]) if value in data else value for value in op.outputs]


def _is_known(op: Op, rw: Rewriter, reach: int, seen: set[Op]) -> bool:
    """Whether it depends on constants alone."""
    if op in seen:
        return True
    seen.add(op)
    makers = [value.producer for value in op.inputs if value is not ABSENT and not value.constant]
    is_known = all(maker and reach and _is_known(maker, rw, reach - 1, seen) for maker in makers)
    return is_known and bool(op.inputs) and is_foldable(op, rw)


def _compute(op: Op, data: dict[Value, Tensor], rw: Rewriter) -> bool:
    for value in op.inputs:
        if value.constant:
            data[value] = value.constant
        elif value.producer and value not in data and not _compute(value.producer, data, rw):
            return False
    rw.dialect.annotate(op)
    largest = max((data[value].nbytes for value in op.inputs if value in data), default=0)
    if any((planned_bytes(value) or 0) > max(largest, 4 * limits.FOLD_BYTES) for value in op.outputs):
        return False
    results = evaluate(op, data, rw)
    data.update(results or {})
    return bool(results)
