"""Parallel ops on the same operands, such as those for Q, K and V, computed as one."""

from __future__ import annotations

import numpy as np

from progopt.optimizers.common.affine import MOST_ELEMENTS
from progopt.optimizers.ir import ArrayTensor, Op, Tensor, Value, lazy
from progopt.optimizers.onnx.emit import build, masks
from progopt.optimizers.onnx.emit.growth import can_afford
from progopt.optimizers.onnx.match.rows import copies_are_costly
from progopt.optimizers.onnx.match.runtime_fusions import (
    is_bert_projection,
)
from progopt.optimizers.onnx.model.operands import known_data, only_read_here, rank
from progopt.optimizers.onnx.rules.split_branches import MOST_BRANCHES, bias_of
from progopt.optimizers.pattern import CONSTANT
from progopt.optimizers.registry import Family, Phase
from progopt.optimizers.rewriter import Rewriter
from progopt.optimizers.targets import Form

family = Family("restructure", "onnx", Phase.RESTRUCTURE)

_MOST_LAYERS = 256


@family.rule("MatMul", "Gemm", reading=[CONSTANT], exact=False)
def merge_sibling_matmuls(op: Op, rw: Rewriter) -> Value | None:
    """x @ Wq, x @ Wk, x @ Wv -> Split(x @ [Wq Wk Wv])"""
    return _merge(op, rw)


@family.rule("MatMulInteger")
def merge_sibling_integer_matmuls(op: Op, rw: Rewriter) -> Value | None:
    """MatMulInteger of one input with several weights -> one MatMulInteger and a Split"""
    return _merge(op, rw)


def _merge(op: Op, rw: Rewriter) -> Value | None:
    x = op.inputs[0]
    if (
        not 1 < len(x.uses) <= MOST_BRANCHES
        or not x.dims
        or copies_are_costly(x.dims[:-1], x.dims[-1])
        or not _can_merge(op, rw)
    ):
        return None
    siblings = [user for user in x.users if _is_like(user, op) and _can_merge(user, rw)]
    if not _pays_to_merge(siblings):
        return None
    joined = {position: _joined(siblings, position) for position in _column_positions(op)}
    if not can_afford(rw, joined.values(), [each.inputs[position] for each in siblings for position in joined]):
        return None
    operands = [rw.constant(joined[index]) if index in joined else value for index, value in enumerate(op.inputs)]
    parts = build.split(rw, rw.rebuild(op, *operands), [_width(each) for each in siblings], len(x.dims) - 1)
    rw.replace_all([(sibling.output, part) for sibling, part in zip(siblings, parts, strict=True)])
    return None


def _width(op: Op) -> int:
    """The number of columns of the result, or 0 if it is not known."""
    width = op.output.dims[-1] if op.output.dims else 0
    return width if isinstance(width, int) else 0


def _column_positions(op: Op) -> list[int]:
    """The operands that hold something for each column: the weight, and the bias or the weight's zero point."""
    extra = 3 if op.kind == "MatMulInteger" else 2
    return [1, extra] if op.optional(extra) else [1]


def _can_merge(op: Op, rw: Rewriter) -> bool:
    if not op.output.uses or rw.dialect.is_needed(op.output) or not rw.may_round(op):
        return False
    if not rw.target.allows(Form.RESPELLED_BERT) and is_bert_projection(op):
        return False
    weight, *extras = (op.inputs[position] for position in _column_positions(op))
    width = _width(op)
    if not weight.constant or rank(weight) != 2 or len(weight.uses) > 1 or not 0 < width <= MOST_ELEMENTS:
        return False
    return all(extra.constant and extra.dims in ((), (1,), (width,)) for extra in extras)


def _is_like(other: Op, op: Op) -> bool:
    """Whether the two differ in their columns alone."""
    if (other.kind, other.block, other.attrs, len(other.inputs)) != (op.kind, op.block, op.attrs, len(op.inputs)):
        return False
    positions = _column_positions(op)
    if _column_positions(other) != positions or _weight_form(other) != _weight_form(op):
        return False
    return all(value is other.inputs[index] for index, value in enumerate(op.inputs) if index not in positions)


def _weight_form(op: Op) -> tuple[object, ...]:
    weight = op.inputs[1]
    depth = weight.dims[-1 if op.attrs.get("transB") else 0] if weight.dims else None
    return weight.dtype, depth


def _pays_to_merge(siblings: list[Op]) -> bool:
    """The Split is an op too, so a pair saves something only if what follows can be shared as well."""
    if len(siblings) != 2:
        return len(siblings) > 2
    readers = [each.output.only_user for each in siblings]
    if all(reader and reader.kind == "Reshape" for reader in readers):
        return True
    return all(bias_of(each.output) for each in siblings)


def _joined(siblings: list[Op], position: int) -> Tensor:
    tensors = [known_data(each.inputs[position]) for each in siblings]
    if position == 1:
        return lazy.concatenated(tensors, 0 if siblings[0].attrs.get("transB") else 1)
    rows = [np.broadcast_to(tensor.array(), _width(each)) for tensor, each in zip(tensors, siblings, strict=True)]
    return ArrayTensor(np.concatenate(rows))


@family.rule("Add", reading=["Add"], exact=False)
def sum_shared_terms_once(op: Op, rw: Rewriter) -> Value | None:
    """(s + bias) + mask -> s + (bias + mask), where several layers add the same two terms"""
    inner = _scores_before_mask(op, rw)
    if inner is None:
        return None
    bias, mask = inner.inputs[1], op.inputs[1]
    if bias.constant or mask.constant or len(mask.uses) > _MOST_LAYERS or masks.rounds_scores(mask):
        return None
    pairs = []
    for user in mask.users:
        first = _scores_before_mask(user, rw) if user.block is op.block else None
        if first and first.inputs[1] is bias:
            pairs.append((first, user))
    if len(pairs) < 2:
        return None
    total = rw.op("Add", bias, mask)
    rw.replace_all([(second.output, rw.op("Add", first.inputs[0], total)) for first, second in pairs])
    return None


def _scores_before_mask(op: Op, rw: Rewriter) -> Op | None:
    """The inner Add of `Softmax((s + bias) + mask)`, given the outer one."""
    if op.kind != "Add" or not rw.may_round(op) or rw.dialect.is_needed(op.output):
        return None
    reader = op.output.only_user
    return only_read_here(op.inputs[0], "Add") if reader and reader.kind == "Softmax" else None
