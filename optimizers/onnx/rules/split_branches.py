"""What is done to each part of a Split is done once, to the whole."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np

from progopt.optimizers.common.affine import MOST_ELEMENTS
from progopt.optimizers.ir import Array, ArrayTensor, Op, Tensor, Value, lazy
from progopt.optimizers.ir.dims import Dims, product, static
from progopt.optimizers.onnx.emit import build, views
from progopt.optimizers.onnx.emit.growth import can_afford
from progopt.optimizers.onnx.match.formulas import constant_operand
from progopt.optimizers.onnx.match.parts import fixed_sizes
from progopt.optimizers.onnx.match.rows import copies_are_costly
from progopt.optimizers.onnx.model.operands import axis_of, known_data, known_dims, only_read_here, other_input, perm_of
from progopt.optimizers.registry import Family, Phase
from progopt.optimizers.rewriter import Rewriter

family = Family("restructure", "onnx", Phase.RESTRUCTURE)

MOST_BRANCHES = 64


def bias_of(value: Value) -> Value | None:
    """The constant row that the only reader of `value` adds to it, if nothing else reads that row."""
    add = value.only_user
    if add is None or add.kind != "Add" or add.block is not value.block:
        return None
    bias = other_input(add, value)
    return bias if bias.constant and bias.dims == known_dims(value)[-1:] and len(bias.uses) == 1 else None


class _Branches(NamedTuple):
    """A Split with parts of fixed sizes."""

    split: Op
    dims: Dims
    axis: int
    sizes: tuple[int, ...]

    @property
    def whole(self) -> Value:
        return self.split.inputs[0]

    def readers(self, kind: str) -> list[Op]:
        """The only reader of each part, if each has its own, of this kind."""
        users = (part.only_user for part in self.split.outputs)
        readers = [user for user in users if user and user.kind == kind and user.block is self.split.block]
        return readers if len(set(readers)) == len(self.sizes) else []


def _branches_of(split: Op) -> _Branches | None:
    dims = split.inputs[0].dims
    if dims is None or not 1 < len(split.outputs) <= MOST_BRANCHES or (axis := axis_of(split, len(dims))) is None:
        return None
    sizes = fixed_sizes(split.outputs, axis)
    if sizes is None or 0 in sizes:
        return None
    return _Branches(split, dims, axis, sizes)


def _columns_of(split: Op) -> _Branches | None:
    """The branches of a Split along the last axis."""
    branches = _branches_of(split)
    if branches is None or branches.axis != len(branches.dims) - 1 or sum(branches.sizes) > MOST_ELEMENTS:
        return None
    return branches


@family.rule("Split")
def add_biases_before_split(op: Op, rw: Rewriter) -> None:
    """Split(x), then a bias for each part -> Split(x + [bq bk bv]), with zeros where one is missing"""
    branches = _columns_of(op)
    if branches is None:
        return
    biases = [bias_of(part) for part in op.outputs]
    present = [bias for bias in biases if bias]
    if len(present) < 2 or len(present) * 2 < len(biases):
        return
    rows: list[Tensor] = []
    for bias, size in zip(biases, branches.sizes, strict=True):
        # Adding minus zero changes nothing, not even the sign of a zero.
        rows.append(known_data(bias) if bias else ArrayTensor(np.full(size, -0.0, present[0].dtype)))
    joined = lazy.concatenated(rows, 0)
    if not can_afford(rw, [joined], present):
        return
    olds = [part.users[0].output if bias else part for part, bias in zip(op.outputs, biases, strict=True)]
    whole = rw.op("Add", branches.whole, rw.constant(joined))
    rw.replace_all(list(zip(olds, build.split(rw, whole, branches.sizes, branches.axis), strict=True)))


@family.rule("Split")
def dequantize_before_split(op: Op, rw: Rewriter) -> None:
    """Split(x), then Cast(part) * (s * c) for each -> Split(Cast(x) * (s * [cq ck cv]))"""
    branches = _columns_of(op)
    if branches is None:
        return
    casts = branches.readers("Cast")
    if not casts or any(cast.attrs != casts[0].attrs for cast in casts):
        return
    scalings = [scaling for cast in casts if (scaling := _scaling_of(cast.output))]
    if len(scalings) < len(casts) or len({scaling.shared for scaling in scalings}) > 1:
        return
    joined = ArrayTensor(np.concatenate([scaling.row for scaling in scalings]))
    if not can_afford(rw, [joined], [scaling.constant for scaling in scalings]):
        return
    products = [scaling.product for scaling in scalings]
    scale = rw.op("Mul", scalings[0].shared, rw.constant(joined))
    whole = rw.op("Mul", rw.rebuild(casts[0], branches.whole), scale)
    parts = build.split(rw, whole, branches.sizes, branches.axis)
    rw.replace_all(list(zip([each.output for each in products], parts, strict=True)))


class _Scaling(NamedTuple):
    """`product` multiplies by `shared * constant`: one number times a constant `row`."""

    product: Op
    shared: Value
    constant: Value
    row: Array


def _scaling_of(value: Value) -> _Scaling | None:
    multiply, width = value.only_user, static(known_dims(value)[-1:]) or ()
    if multiply is None or multiply.kind != "Mul" or multiply.block is not value.block:
        return None
    scale = only_read_here(other_input(multiply, value), "Mul")
    if scale is None or (found := constant_operand(scale)) is None:
        return None
    shared, tensor = found
    if shared.dims not in ((), (1,)) or tensor.shape not in ((), (1,), width):
        return None
    return _Scaling(multiply, shared, other_input(scale, shared), np.broadcast_to(tensor.array(), width))


@family.rule("Split")
def reshape_before_split(op: Op, rw: Rewriter) -> None:
    """Split(x), then each part reshaped into heads -> Split(Reshape(x)), by heads"""
    branches = _columns_of(op)
    if branches is None:
        return
    olds = [reshape.output for reshape in branches.readers("Reshape")]
    head = olds[0].dims[-1] if olds and olds[0].dims else None
    if not isinstance(head, int) or head < 1 or any(size % head for size in branches.sizes):
        return
    rows, counts = branches.dims[:-1], [size // head for size in branches.sizes]
    if any(old.dims != (*rows, count, head) for old, count in zip(olds, counts, strict=True)):
        return
    whole = views.needed(views.reshape(rw, branches.whole, (*rows, sum(counts), head)))
    rw.replace_all(list(zip(olds, build.split(rw, whole, counts, branches.axis), strict=True)))


def _is_costly_to_copy(branches: _Branches) -> bool:
    """A part is about as wide as the rows from which it was computed."""
    width = max(branches.sizes) * product(branches.dims[branches.axis + 1 :])
    return copies_are_costly(branches.dims[: branches.axis], width)


@family.rule("Split")
def transpose_before_split(op: Op, rw: Rewriter) -> None:
    """Split(x), then each part transposed -> Split(Transpose(x)), and a Transpose for the odd one out"""
    branches = _branches_of(op)
    if branches is None or not (transposes := branches.readers("Transpose")) or _is_costly_to_copy(branches):
        return
    perms = [perm_of(each) or () for each in transposes]
    # Of equally common orders, the one that leaves the last axis in place copies fastest.
    common, count = max(Counter(perms).items(), key=lambda item: (item[1], item[0][-1]))
    if count < 2:
        return
    whole = rw.op("Transpose", branches.whole, perm=common)
    parts = build.split(rw, whole, branches.sizes, common.index(branches.axis))
    remaining = [[common.index(axis) for axis in perm] for perm in perms]
    results = [build.transpose(rw, part, perm) for part, perm in zip(parts, remaining, strict=True)]
    rw.replace_all(list(zip([each.output for each in transposes], results, strict=True)))
