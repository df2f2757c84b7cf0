"""Branches that are decided before the model runs."""

from __future__ import annotations

from progopt.optimizers.ir import Block, Op, Value
from progopt.optimizers.onnx.facts.shapes.control import branches_of, taken_branch
from progopt.optimizers.onnx.match.ops import (
    Not,
    X,
)
from progopt.optimizers.onnx.model.op_sets import CALL
from progopt.optimizers.onnx.model.operands import rank
from progopt.optimizers.onnx.model.semantics import onnx_dialect
from progopt.optimizers.pattern import Ops
from progopt.optimizers.registry import Family
from progopt.optimizers.rewriter import Rewriter

family = Family("control-flow", "onnx")

_TRIAL_REACH = 200  # How many ops after an If are searched for one that fails.


@family.rule("If")
def inline_decided_if(op: Op, rw: Rewriter) -> None:
    """If(true, a, b) -> a"""
    if body := taken_branch(op):
        _inline_branch(op, body, rw)


@family.rewrite(Ops("If")(Not(X).shared))
def swap_if_branches(rw: Rewriter, op: Op, x: Value) -> None:
    """If(not c, a, b) -> If(c, b, a)"""
    taken, other = branches_of(op)
    rw.set_input(op, 0, x)
    rw.set_attrs(op, then_branch=other, else_branch=taken)


@family.rule("If")
def drop_unread_if_results(op: Op, rw: Rewriter) -> None:
    """A result of an If that nothing reads is not computed by its branches."""
    kept = [index for index, value in enumerate(op.outputs) if value.uses]
    if 0 < len(kept) < len(op.outputs) and all(len(body.outputs) == len(op.outputs) for body in op.blocks):
        rw.keep_results(op, kept)


@family.whole_pass()
def inline_only_viable_branch(rw: Rewriter) -> int:
    """If(c, a, b) -> a, where taking b makes a later op fail for the rank of its result"""
    inlined = 0
    doubtful = [op for op in rw.program.walk() if op.kind == "If" and _ranks_differ(op) and not taken_branch(op)]
    for op in doubtful:
        viable = [body for body in branches_of(op) if op.is_alive and not _fails_after(op, body, rw)]
        if len(viable) == 1 and _inline_branch(op, viable[0], rw):
            inlined += 1
    return inlined


def _ranks_differ(op: Op) -> bool:
    first, second = branches_of(op)
    ranks = ((rank(a), rank(b)) for a, b in zip(first.outputs, second.outputs, strict=False))
    return any(a is not None and b is not None and a != b for a, b in ranks)


def _fails_after(op: Op, body: Block, rw: Rewriter) -> bool:
    analysis = onnx_dialect(rw).analysis
    if analysis.is_exhausted:
        return False
    following: list[Op] = []
    current = op
    # The search ends at a call, because a trial would overwrite what is known of the function for all its callers.
    while current is not op.block.exit and len(following) < _TRIAL_REACH and not _holds_call(current):
        following.append(current)
        current = current.next
    before = [(value, value.dims, value.content) for each in following for value in _results_within(each)]
    with analysis.trial():
        analysis.forced[op] = body
        fails = any(analysis.infer(each) and any(value.uses for value in each.outputs) for each in following)
        del analysis.forced[op]
    for value, dims, content in before:
        value.dims, value.content = dims, content
    return fails


def _holds_call(op: Op) -> bool:
    return op.kind == CALL or any(inner.kind == CALL for block in op.blocks for inner in block.walk())


def _results_within(op: Op) -> list[Value]:
    inner = [value for block in op.blocks for each in block.ops for value in _results_within(each)]
    return [*op.outputs, *(value for block in op.blocks for value in block.inputs), *inner]


def can_dissolve(op: Op, rw: Rewriter) -> bool:
    """Whether the op's results are read, by readers that can take any other values, such as those of its body."""
    read = [value for value in op.outputs if value.uses]
    # An input stands for the worst case: it cannot take an output's name, so it needs an Identity.
    stand_in = Value("")
    stand_in.block, stand_in.is_input = op.block, True
    return bool(read) and all(rw.dialect.can_replace(value, stand_in) for value in read)


def _inline_branch(op: Op, body: Block, rw: Rewriter) -> bool:
    if len(body.outputs) != len(op.outputs) or not can_dissolve(op, rw):
        return False
    if any(map(rw.dialect.is_needed, body.vars.values())):  # An input, or a value that an annotation names.
        return False
    rw.dissolve(op, body)
    return True
