"""Convolutions of one input, as in the heads of a detector, computed as one."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from progopt.optimizers.ir import ArrayTensor, Op, Tensor, Value, lazy
from progopt.optimizers.onnx.emit import build
from progopt.optimizers.onnx.emit.growth import can_afford
from progopt.optimizers.onnx.match.ops import Sigmoid, X
from progopt.optimizers.onnx.model.op_sets import POINTWISE
from progopt.optimizers.onnx.rules.split_branches import MOST_BRANCHES
from progopt.optimizers.registry import Family, Phase
from progopt.optimizers.rewriter import Rewriter
from progopt.optimizers.targets import Form

family = Family("restructure", "onnx", Phase.RESTRUCTURE)

_SILU = X * Sigmoid(X).named("gate")


class _Branch(NamedTuple):
    """A Conv whose weights are its own, and the ops of its activation in their order."""

    conv: Op
    weight: Tensor
    bias: Tensor
    activation: list[Op]

    @property
    def result(self) -> Value:
        return (self.conv, *self.activation)[-1].output

    @property
    def form(self) -> Hashable:
        """Equal for branches that differ in their filters alone."""
        ops = (self.conv, *self.activation)
        settings = [(op.kind, op.block, *sorted(op.attrs.items())) for op in ops]
        bounds = [tuple(op.inputs[1:]) for op in self.activation if op.kind in POINTWISE]
        return self.weight.shape[1:], *settings, *bounds


@family.rule("Conv", makes=("Split", Form.MERGED_CONVOLUTIONS), exact=False)
def merge_sibling_convs(op: Op, rw: Rewriter) -> None:
    """f(Conv(x, W1)), f(Conv(x, W2)) -> Split(f(Conv(x, [W1 W2])))"""
    x = op.inputs[0]
    own = _branch(op, rw) if 1 < len(x.uses) <= MOST_BRANCHES else None
    if own is None:
        return
    found = (_branch(user, rw) for user in x.users if user.kind == "Conv" and user.inputs[0] is x)
    branches = [branch for branch in found if branch and branch.form == own.form]
    if (len(branches) - 1) * (1 + len(own.activation)) <= 1:  # The Split is an op too.
        return
    joined = [lazy.concatenated([branch.weight for branch in branches], 0)]
    if any(branch.conv.optional(2) for branch in branches):
        joined.append(lazy.concatenated([branch.bias for branch in branches], 0))
    if not can_afford(rw, joined, [value for branch in branches for value in branch.conv.inputs[1:]]):
        return
    merged = {op.output: rw.rebuild(op, x, *map(rw.constant, joined))}
    for step in own.activation:
        merged[step.output] = rw.rebuild(step, *(merged.get(value, value) for value in step.inputs))
    parts = build.split(rw, merged[own.result], [branch.weight.shape[0] for branch in branches], 1)
    rw.replace_all([(branch.result, part) for branch, part in zip(branches, parts, strict=True)])


def _branch(conv: Op, rw: Rewriter) -> _Branch | None:
    weight, given = conv.inputs[1].constant, conv.optional(2)
    if weight is None or conv.attrs.get("group", 1) != 1 or not rw.may_round(conv):
        return None
    bias = given.constant if given else ArrayTensor(np.zeros(weight.shape[0], weight.dtype))
    return _Branch(conv, weight, bias, _activation(conv.output)) if bias else None


def _activation(value: Value) -> list[Op]:
    """The ops that are all that reads `value`, if they work on each element alone."""
    readers = value.users
    if any(reader.block is not value.block for reader in readers):
        return []
    if len(readers) == 1 and readers[0].kind in POINTWISE:
        return readers if all(other.constant or not other.name for other in readers[0].inputs[1:]) else []
    for reader in readers if len(readers) == 2 else ():
        if reader.kind == "Mul" and (found := _SILU.match(reader.output)):
            return [found["gate"], reader]
    return []
