"""Branches that are decided before the model runs."""

from __future__ import annotations

from progopt.optimizers.ir import Block, Op, Value
from progopt.optimizers.onnx.dialect import onnx_dialect
from progopt.optimizers.onnx.operands import made_by, rank
from progopt.optimizers.onnx.shapes.control import branches_of, taken_branch
from progopt.optimizers.registry import Family
from progopt.optimizers.rewriter import Rewriter

family = Family("control-flow", "onnx")

_TRIAL_REACH = 200  # How many ops after an If are searched for one that fails.


@family.rule("If")
def inline_decided_if(op: Op, rw: Rewriter) -> Value | None:
    """If(true, a, b) -> a"""
    body = taken_branch(op)
    return _inline_branch(op, body, rw) if body else None


@family.rule("If")
def swap_if_branches(op: Op, rw: Rewriter) -> Value | None:
    """If(not c, a, b) -> If(c, b, a)"""
    negation = made_by(op.inputs[0], "Not")
    if negation is None:
        return None
    op.attrs["else_branch"], op.attrs["then_branch"] = branches_of(op)
    rw.set_input(op, 0, negation.inputs[0])
    return op.output


@family.whole_pass()
def inline_only_viable_branch(rw: Rewriter) -> int:
    """If(c, a, b) -> a, where taking b makes a later op fail for the rank of its result"""
    inlined = 0
    for op in [op for op in rw.program.walk() if op.kind == "If"]:
        if not op.is_alive or taken_branch(op):
            continue
        first, second = branches_of(op)
        ranks = [(rank(a), rank(b)) for a, b in zip(first.outputs, second.outputs, strict=False)]
        if any(None not in pair and pair[0] != pair[1] for pair in ranks):
            viable = [body for body in (first, second) if not _fails_after(op, body, rw)]
            if len(viable) == 1 and _inline_branch(op, viable[0], rw):
                inlined += 1
    return inlined


def _fails_after(op: Op, body: Block, rw: Rewriter) -> bool:
    analysis = onnx_dialect(rw).analysis
    if analysis is None or analysis.is_exhausted:
        return False
    following: list[Op] = []
    current = op
    while current is not op.block.exit and len(following) < _TRIAL_REACH:
        following.append(current)
        current = current.next
    with analysis.trial():
        before = [(value, value.dims, value.content) for each in following for value in _results_within(each)]
        analysis.forced[op] = body
        fails = any(analysis.infer(each) and any(value.uses for value in each.outputs) for each in following)
        del analysis.forced[op]
    for value, dims, content in before:
        value.dims, value.content = dims, content
    return fails


def _results_within(op: Op) -> list[Value]:
    inner = [value for block in op.blocks for each in block.ops for value in _results_within(each)]
    return [*op.outputs, *(value for block in op.blocks for value in block.inputs), *inner]


def _inline_branch(op: Op, body: Block, rw: Rewriter) -> Value | None:
    dialect = onnx_dialect(rw)
    if body.inputs or len(body.outputs) != len(op.outputs) or any(map(dialect.is_needed, body.vars.values())):
        return None
    if any(
        dialect.is_needed(old) or (old.is_output and old.dtype is None and dialect.opset < 16) for old in op.outputs
    ):
        return None
    block, results, result = op.block, list(body.outputs), op.output
    body.exit.set_inputs(())
    for value in list(body.vars.values()):
        if value.name in block.vars:
            value.name = rw.program.fresh_name(value.name)
        value.record = None
        block.declare(value)
    body.vars.clear()
    for inner in body.ops:
        block.move(inner, op)
        rw.revisit(inner)
    rw.replace_op(op, results)
    if op.is_alive:
        rw.erase(op)
    rw.release(results)
    return result
