"""What a matrix product or a convolution sums over."""

from __future__ import annotations

import math
from collections.abc import Sequence

from progopt.optimizers.ir import Op, Value
from progopt.optimizers.ir.dims import Dim, product
from progopt.optimizers.onnx.facts.shapes.reshape import when_not_empty
from progopt.optimizers.onnx.model.contrib import acts_as
from progopt.optimizers.onnx.model.op_sets import MOVES
from progopt.optimizers.onnx.model.operands import made_by
from progopt.optimizers.onnx.model.types import is_float


def _summed_sizes(op: Op) -> Sequence[Dim] | None:
    a, b = (value.dims for value in op.inputs[:2])
    kind = acts_as(op)
    if "K" in op.attrs:
        return [op.attrs["K"]]
    if kind in ("Conv", "ConvTranspose"):
        return b and (b[1:] if kind == "Conv" else b[:1] + b[2:])
    if kind == "Einsum":
        return _summed_by_einsum(op)
    sizes = [*(a or ())[-2:][:: 1 if op.attrs.get("transA") else -1][:1]]
    sizes += (b or ())[-2:][:: -1 if op.attrs.get("transB") else 1][:1]
    return [size for size in sizes if isinstance(size, int)][:1] or sizes[:1] or None


def _summed_by_einsum(op: Op) -> Sequence[Dim] | None:
    terms, arrow, result = op.attrs["equation"].replace(" ", "").partition("->")
    sizes: dict[str, Dim] = {}
    for term, value in zip(terms.split(","), op.inputs, strict=False):
        if value.dims is None:
            return None
        front, _, back = term.partition("...")
        for label, size in [*zip(front, value.dims, strict=False), *zip(back[::-1], value.dims[::-1], strict=False)]:
            sizes[label] = size if isinstance(size, int) and size > 1 else sizes.get(label, size)
    return [size for label, size in sizes.items() if (label not in result if arrow else terms.count(label) > 1)]


def count_terms(op: Op) -> float | None:
    """How many products each result sums, or None if the inputs' sizes decide."""
    sizes = _summed_sizes(op)
    length = None if sizes is None else fixed_length([1, *sizes])
    if length and op.kind == "ConvTranspose":
        return float(length / max(math.prod(op.attrs.get("strides", ())) * op.attrs.get("group", 1), 1))
    return length


def sums_to_one(value: Value, contraction: Op) -> bool:
    """Whether it is a Softmax over the size that is summed, so that the product is a mean."""
    while op := made_by(value, *MOVES, "Cast", "Dropout", "Where", "Mul"):
        sources = [each for each in op.inputs if is_float(each.dtype) and not each.constant]
        if not sources or (op.kind == "Mul" and not (len(sources) == 2 and made_by(sources[1], "Cast"))):  # A mask.
            return False
        value = sources[0]
    if (op := made_by(value, "Softmax")) is None:
        return False
    summed, dims = _summed_sizes(contraction), value.dims
    if not dims or not summed:
        return not contraction.attrs.get("transA")
    size, other = when_not_empty(dims[op.attrs.get("axis", -1) % len(dims)]), when_not_empty(product(summed))
    return size == other or not (isinstance(size, int) or isinstance(other, int))


def fixed_length(dims: Sequence[Dim]) -> float | None:
    length = product(dims)
    return max(length, 1) if dims and isinstance(length, int) else None
