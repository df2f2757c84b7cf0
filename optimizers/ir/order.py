"""The order of ops in single-assignment programs, and the IR's own checker."""

import graphlib
from collections.abc import Collection

from progopt.optimizers.errors import ModelError
from progopt.optimizers.ir.dialect import is_visible
from progopt.optimizers.ir.graph import ABSENT, Block, Op
from progopt.optimizers.ir.program import Program


def dependency_order(block: Block) -> list[Op]:
    """The block's ops with every writer before its readers, and otherwise as they are. Refuses a cycle."""
    order: list[Op] = []
    is_done: dict[Op, bool] = {}
    for first in block.ops:
        if first in is_done:
            continue
        is_done[first] = False
        stack = [(first, iter(first.reads()))]
        while stack:
            op, reads = stack[-1]
            for value in reads:
                if value.block is not block or not value.writers or is_done.get(writer := value.writers[0]):
                    continue
                if writer in is_done:
                    raise ModelError(
                        f"the graph has a cycle: {op.label} reads '{value.name}', which depends on its own result",
                        "The file is damaged or was edited wrongly. Export the model again.",
                    )
                is_done[writer] = False
                stack.append((writer, iter(writer.reads())))
                break
            else:
                is_done[op] = True
                order.append(op)
                stack.pop()
    return order


def sort_ops(block: Block) -> bool:
    """Put the ops in dependency order, and say whether any moved."""
    order = dependency_order(block)
    if order == block.ops:
        return False
    for op in order:
        block.move(op)
    return True


def broken_links(program: Program) -> list[str]:
    """Every way in which the links between ops, values and blocks disagree. Any is a bug in a rule or a reader."""
    faults = []
    for block in program.blocks:
        for op in (*block.ops, block.exit):
            for index, value in enumerate(op.inputs):
                if value is not ABSENT and (op, index) not in value.uses:
                    faults.append(f"{op.label} is not among the users of '{value.name}'")
            for value in (*op.inputs, *op.outputs):
                if value is not ABSENT and (
                    value.block.vars.get(value.name) is not value or not is_visible(value, block)
                ):
                    faults.append(f"{op.label} uses '{value.name}', which is not declared where it runs")
        for value in block.vars.values():
            if any(
                op.inputs[index] is not value or not (op.is_alive or op is op.block.exit) for op, index in value.uses
            ):
                faults.append(f"'{value.name}' lists a user that does not read it")
            if any(not op.is_alive or value not in op.outputs for op in value.writers):
                faults.append(f"'{value.name}' lists a writer that does not write it")
    return faults


def in_dependency_order(ops: Collection[Op]) -> list[Op]:
    writers = {op: [value.producer for value in op.inputs if value.producer and value.producer in ops] for op in ops}
    return list(graphlib.TopologicalSorter(writers).static_order())


def in_program_order(ops: Collection[Op]) -> list[Op]:
    """Some ops of one block, sorted. The cost is the distance between them, not the length of the block."""
    start, missing = next(iter(ops)), len(ops) - 1
    end = start.block.exit
    earlier: list[Op] = []
    later: list[Op] = []
    back, ahead = start.previous, end if start is end else start.next
    while missing and (back is not end or ahead is not end):
        if back is not end:
            earlier += [back] * (back in ops)
            back = back.previous
        if ahead is not end:
            later += [ahead] * (ahead in ops)
            ahead = ahead.next
        missing = len(ops) - 1 - len(earlier) - len(later)
    return [*reversed(earlier), start, *later, *[end] * missing]


def within_one_block(ops: list[Op], also: Op | None) -> list[Op]:
    """Each op, or the op that holds it, in the innermost block that holds them all and `also`."""
    chains = {block: _nesting(block) for block in {op.block for op in [*ops, also or ops[0]]}}
    if len(chains) == 1:
        return ops
    depth = sum(len(set(level)) == 1 for level in zip(*chains.values(), strict=False))
    return [(chain[depth].parent if len(chain := chains[op.block]) > depth else None) or op for op in ops]


def _nesting(block: Block) -> list[Block]:
    return [*_nesting(block.parent.block), block] if block.parent else [block]
