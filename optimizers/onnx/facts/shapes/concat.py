"""What a Concat gives. onnxruntime takes the shape of the first operand that is not empty, or else of the first."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from progopt.optimizers.ir import Op
from progopt.optimizers.ir.dims import Dims, at_least, derived, product, static, unknown_size
from progopt.optimizers.onnx.facts.shapes.inference import Fact, agreed, checked_axis, infers
from progopt.optimizers.onnx.facts.shapes.reshape import empty_factors, when_not_empty
from progopt.optimizers.onnx.model.operands import MOST_CONTENT, content

if TYPE_CHECKING:
    from progopt.optimizers.onnx.facts.shapes.analysis import Analysis


@infers("Concat")
def concat(op: Op, analysis: Analysis) -> Fact:
    dtype = next((value.dtype for value in op.inputs if value.dtype is not None), None)
    shapes = [value.dims for value in op.inputs]
    if (dims := _joined(op, shapes)) is None:
        return Fact(dtype)
    is_small = static(dims) is not None and at_least(MOST_CONTENT, product(dims))
    if is_small and dtype is not None and dtype.char in "lqi?":
        parts = [known for value in op.inputs if (known := content(value)) is not None]
        if len(parts) == len(op.inputs):
            return Fact(dtype, dims, np.concatenate(parts, checked_axis(op, len(dims))))
    return Fact(dtype, dims)


def _joined(op: Op, shapes: list[Dims | None]) -> Dims | None:
    known = [shape for shape in dict.fromkeys(shapes) if shape is not None]
    # What can make each operand empty.
    causes = {shape: {factor for size in shape for factor in empty_factors(size)} for shape in known if 0 not in shape}
    filled = [shape for shape, found in causes.items() if not found]
    if not filled and (None in shapes or len(set(map(len, known))) > 1):
        return None
    first = (filled or known)[0]
    for shape in filled:
        agreed(len(first), len(shape), "the ranks of its inputs")
    axis = checked_axis(op, len(first))
    common = set.intersection(*causes.values()) if causes else set()
    last_to_empty = [shape for shape, found in causes.items() if found == common]
    dims = list(first)
    for place, size in enumerate(first):
        if place == axis:
            is_plain = all(shape is not None and len(shape) == len(first) for shape in shapes)
            dims[axis] = sum(shape[axis] for shape in shapes if shape) if is_plain else unknown_size()
        elif filled:
            for shape in filled:
                dims[place] = agreed(dims[place], shape[place], f"its inputs' sizes on axis {place}")
        else:
            agrees = {shape: size in (shape[place], when_not_empty(shape[place])) for shape in causes}
            if not (all(agrees.values()) or any(map(agrees.get, last_to_empty))):
                dims[place] = derived("concat", place, len(known), *(size for shape in known for size in shape))
    return tuple(dims)
