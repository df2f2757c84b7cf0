"""Parts of one tensor that are put together again in another order."""

from __future__ import annotations

import itertools

from progopt.optimizers.ir import Op, Value
from progopt.optimizers.onnx.emit.growth import can_afford
from progopt.optimizers.onnx.match.parts import fixed_sizes
from progopt.optimizers.onnx.model.operands import axis_of, known_data, rank
from progopt.optimizers.registry import Family, Phase
from progopt.optimizers.rewriter import Rewriter
from progopt.optimizers.targets import Form

family = Family("restructure", "onnx", Phase.RESTRUCTURE)

_MOST_INDICES = 512


@family.rule("Concat", reading=["Split"], makes=("Gather", Form.GATHER_FOR_SLICE))
def gather_instead_of_roll(op: Op, rw: Rewriter) -> Value | None:
    """Concat(b, a), with a, b = Split(x) -> Gather(x, the new order), on any axis but the last"""
    split, count = op.inputs[0].producer, rank(op.output)
    if split is None or split.kind != "Split" or count is None or set(op.inputs) != set(split.outputs):
        return None
    axis = axis_of(op, count)
    # On the last axis, Gather would copy one element at a time.
    if axis in (None, count - 1) or axis != axis_of(split, count) or not all(part.only_user for part in op.inputs):
        return None
    sizes = fixed_sizes(split.outputs, axis or 0)
    if sizes is None or sum(sizes) > _MOST_INDICES:
        return None
    runs = dict(zip(split.outputs, itertools.pairwise(itertools.accumulate(sizes, initial=0)), strict=True))
    order = rw.ints([index for part in op.inputs for index in range(*runs[part])])
    return rw.op("Gather", split.inputs[0], order, axis=axis) if can_afford(rw, [known_data(order)], ()) else None
