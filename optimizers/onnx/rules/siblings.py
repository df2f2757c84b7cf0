"""Parallel branches, such as Q, K and V, computed as one and split afterwards."""

from __future__ import annotations

from collections import Counter

import numpy as np

from progopt.optimizers.ir import ArrayTensor, Op, Tensor, Value, lazy
from progopt.optimizers.ir.dims import Dims, product, static, terms_of
from progopt.optimizers.onnx import build, views
from progopt.optimizers.onnx.operands import axis_of, other_input, perm_of, rank, sole
from progopt.optimizers.onnx.patterns import constant_operand
from progopt.optimizers.onnx.regions import first_of
from progopt.optimizers.onnx.rules.transposes import inverse
from progopt.optimizers.registry import Family, Phase
from progopt.optimizers.rewriter import Rewriter

family = Family("restructure", "onnx", Phase.RESTRUCTURE)

_MOST_ROWS = 512  # On longer sequences, the copy that a Split makes costs more time than the merge saves.
_MOST_SIBLINGS = 64


def _is_long(rows: Dims | None) -> bool:
    """Whether the fixed part of these sizes alone makes many rows."""
    return rows is None or max(terms_of(product(rows)).values(), default=0) > _MOST_ROWS


@family.rule("MatMul", "Gemm", exact=False)
def merge_sibling_matmuls(op: Op, rw: Rewriter) -> Value | None:
    """x @ Wq, x @ Wk, x @ Wv -> Split(x @ [Wq Wk Wv])"""
    return _merge(op, rw)


@family.rule("MatMulInteger")
def merge_sibling_integer_matmuls(op: Op, rw: Rewriter) -> Value | None:
    """MatMulInteger of one input with several weights -> one MatMulInteger and a Split"""
    return _merge(op, rw)


def _merge(op: Op, rw: Rewriter) -> Value | None:
    x = op.inputs[0]
    if not 1 < len(x.uses) <= _MOST_SIBLINGS or _is_long(x.dims and x.dims[:-1]) or not _columns(op):
        return None
    siblings = [user for user in x.users if _is_sibling(user, op, rw)]
    followers = {user.kind if (user := each.output.only_user) else "" for each in siblings}
    if len(siblings) < 2 or (len(siblings) == 2 and followers != {"Reshape"} and not all(map(_has_bias, siblings))):
        return None
    result = op.output
    rw.anchor = first_of(siblings)
    columns = [_columns(each) for each in siblings]
    operands = list(op.inputs)
    for index in columns[0]:
        axis = 0 if index == 1 and op.attrs.get("transB") else -1
        operands[index] = rw.constant(lazy.concatenated([each[index] for each in columns], axis))
    merged = rw.rebuild(op, *operands)
    parts = build.split(rw, merged, [_width(each) for each in siblings], (rank(merged) or 0) - 1)
    for sibling, part in zip(siblings, parts, strict=True):
        rw.replace(sibling.output, part)
    return result


def _width(op: Op) -> int:
    width = (op.output.dims or (0,))[-1]
    return width if isinstance(width, int) else 0


def _columns(op: Op) -> dict[int, Tensor]:
    """The constant operands that hold something for each column of the result, by index. Empty if it cannot merge."""
    weight, width = op.inputs[1], _width(op)
    if not weight.constant or rank(weight) != 2 or len(weight.uses) > 1 or not width or not op.output.uses:
        return {}
    found = {1: weight.constant}
    if extra := op.optional(index := 3 if op.kind == "MatMulInteger" else 2):
        tensor = extra.constant
        if tensor is None or tensor.shape not in ((), (1,), (width,)) or width > 1 << 18:
            return {}
        found[index] = ArrayTensor(np.broadcast_to(tensor.array(), width))
    return found


def _is_sibling(other: Op, op: Op, rw: Rewriter) -> bool:
    if (other.kind, other.block, other.attrs, len(other.inputs)) != (op.kind, op.block, op.attrs, len(op.inputs)):
        return False
    if op.kind != "MatMulInteger" and other in rw.exact_ops:
        return False
    own, theirs = _columns(op), _columns(other)
    if own.keys() != theirs.keys() or own[1].dtype != theirs[1].dtype:
        return False
    return all(a is b for index, (a, b) in enumerate(zip(op.inputs, other.inputs, strict=True)) if index not in own)


def _has_bias(op: Op) -> bool:
    user = op.output.only_user
    return bool(user and user.kind == "Add" and _column_constant(user, op.output))


def _column_constant(op: Op, part: Value) -> Tensor | None:
    found = constant_operand(op)
    if not found or found[0] is not part or not part.dims or found[1].shape != part.dims[-1:]:
        return None
    return found[1] if len(other_input(op, part).uses) == 1 or not found[1].array().any() else None


class _Branches:
    """A Split with parts of fixed sizes, and the one reader of each part."""

    def __init__(self, split: Op, axis: int, sizes: tuple[int, ...]) -> None:
        self.split, self.axis, self.sizes = split, axis, sizes
        self.whole = split.inputs[0]
        self.is_last_axis = axis + 1 == rank(self.whole)
        users = (part.only_user for part in split.outputs)
        self.readers = [user if user and user.block is split.block and user.is_alive else None for user in users]

    @staticmethod
    def of(split: Op) -> _Branches | None:
        axis = axis_of(split, rank(split.inputs[0]))
        if axis is None or not 1 < len(split.outputs) <= _MOST_SIBLINGS or split.inputs[0].dims is None:
            return None
        sizes = static(part.dims[axis] for part in split.outputs if part.dims)
        return _Branches(split, axis, sizes) if sizes and len(sizes) == len(split.outputs) and min(sizes) else None

    def all_read_by(self, kind: str) -> list[Op]:
        readers = [reader for reader in self.readers if reader and reader.kind == kind]
        return readers if len(set(readers)) == len(self.readers) else []

    def replace(self, olds: list[Value], parts: list[Value], rw: Rewriter) -> Value:
        result = self.split.output
        for old, part in zip(olds, parts, strict=True):
            rw.replace(old, part)
        return result


@family.rule("Split")
def add_biases_before_split(op: Op, rw: Rewriter) -> Value | None:
    """Split(x), then a bias for each part -> Split(x + [bq bk bv]), with zeros where one is missing"""
    branches = _Branches.of(op)
    if branches is None or not branches.is_last_axis:
        return None
    pairs = list(zip(branches.readers, op.outputs, strict=True))
    biases = [_column_constant(reader, part) if reader and reader.kind == "Add" else None for reader, part in pairs]
    present = [bias for bias in biases if bias]
    zeros = sum(size for size, bias in zip(branches.sizes, biases, strict=True) if not bias)
    if len(present) < 2 or len(present) * 2 < len(biases) or not rw.spend(zeros * present[0].dtype.itemsize):
        return None
    filled = [
        bias or ArrayTensor(np.zeros(size, present[0].dtype)) for bias, size in zip(biases, branches.sizes, strict=True)
    ]
    whole = rw.op("Add", branches.whole, rw.constant(lazy.concatenated(filled, 0)))
    olds = [reader.output if reader and bias else part for (reader, part), bias in zip(pairs, biases, strict=True)]
    return branches.replace(olds, build.split(rw, whole, branches.sizes, branches.axis), rw)


@family.rule("Split")
def dequantize_before_split(op: Op, rw: Rewriter) -> Value | None:
    """Split(x), then Cast(part) * (s * c) for each -> Split(Cast(x) * (s * [cq ck cv]))"""
    branches = _Branches.of(op)
    casts = branches.all_read_by("Cast") if branches and branches.is_last_axis else []
    if not branches or not casts or any(cast.attrs != casts[0].attrs for cast in casts):
        return None
    products, shared, factors = [], set(), []
    for cast, size in zip(casts, branches.sizes, strict=True):
        multiply = cast.output.only_user
        scaling = sole(other_input(multiply, cast.output), "Mul") if multiply and multiply.kind == "Mul" else None
        found = scaling and constant_operand(scaling)
        if not multiply or multiply.block is not op.block or not found or found[0].dims not in ((), (1,)):
            return None
        if found[1].shape not in ((), (1,), (size,)):
            return None
        products.append(multiply)
        shared.add(found[0])
        factors.append(ArrayTensor(np.broadcast_to(found[1].array(), size)))
    if len(shared) > 1:
        return None
    rw.anchor = first_of(products)
    scale = rw.op("Mul", shared.pop(), rw.constant(lazy.concatenated(factors, 0)))
    whole = rw.op("Mul", rw.rebuild(casts[0], branches.whole), scale)
    return branches.replace(
        [each.output for each in products], build.split(rw, whole, branches.sizes, branches.axis), rw
    )


@family.rule("Split")
def reshape_before_split(op: Op, rw: Rewriter) -> Value | None:
    """Split(x), then each part reshaped into heads -> Split(Reshape(x)), by heads"""
    branches = _Branches.of(op)
    reshapes = branches.all_read_by("Reshape") if branches and branches.is_last_axis else []
    if not branches or not reshapes or not (dims := branches.whole.dims) or not (first := reshapes[0].output.dims):
        return None
    head = first[-1]
    if not isinstance(head, int) or head < 1 or any(size % head for size in branches.sizes):
        return None
    counts = [size // head for size in branches.sizes]
    if any(each.output.dims != (*dims[:-1], count, head) for each, count in zip(reshapes, counts, strict=True)):
        return None
    whole = views.reshape(rw, branches.whole, (*dims[:-1], sum(counts), head))
    return whole and branches.replace(
        [each.output for each in reshapes], build.split(rw, whole, counts, branches.axis), rw
    )


@family.rule("Split")
def transpose_before_split(op: Op, rw: Rewriter) -> Value | None:
    """Split(x), then each part transposed -> Split(Transpose(x)), and a Transpose for the odd one out"""
    branches = _Branches.of(op)
    transposes = branches.all_read_by("Transpose") if branches else []
    perms = [perm_of(each) or () for each in transposes]
    if not branches or not transposes or _is_long((branches.whole.dims or ())[: branches.axis]):
        return None
    # Of equally common orders, the one that leaves the last axis in place copies fastest.
    common, count = max(Counter(perms).items(), key=lambda item: (item[1], item[0][-1]))
    if count < 2:
        return None
    whole = rw.op("Transpose", branches.whole, perm=common)
    parts = build.split(rw, whole, branches.sizes, common.index(branches.axis))
    back = inverse(common)
    parts = [build.transpose(rw, part, [back[axis] for axis in perm]) for part, perm in zip(parts, perms, strict=True)]
    return branches.replace([each.output for each in transposes], parts, rw)


@family.rule("Add", exact=False)
def sum_shared_terms_once(op: Op, rw: Rewriter) -> Value | None:
    """(s + bias) + mask -> s + (bias + mask), where several layers add the same two terms"""
    inner = sole(op.inputs[0], "Add")
    if inner is None:
        return None
    bias, mask = inner.inputs[1], op.inputs[1]
    if bias.constant or mask.constant or not 1 < len(mask.uses) <= 4 * _MOST_SIBLINGS:
        return None
    pairs = [
        (first, user)
        for user, index in mask.uses
        if index == 1 and user.kind == "Add" and user.block is op.block and user not in rw.exact_ops
        if (first := sole(user.inputs[0], "Add")) and first.inputs[1] is bias and _feeds_softmax(user)
    ]
    if len(pairs) < 2 or (inner, op) not in pairs:
        return None
    result = op.output
    rw.anchor = first_of([second for _, second in pairs])
    total = rw.op("Add", bias, mask)
    for first, second in pairs:
        rw.anchor = second
        rw.replace(second.output, rw.op("Add", first.inputs[0], total))
    return result


def _feeds_softmax(op: Op) -> bool:
    return bool((user := op.output.only_user) and user.kind == "Softmax")
