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


def first_of(ops: Collection[Op]) -> Op:
    """The earliest of some ops of one block. The cost is at most their number times the distance between them."""
    members = set(ops)
    walkers = {op: op for op in ops}
    while len(walkers) > 1:
        for op, place in list(walkers.items()):
            if place.previous is place.block.exit:
                return op
            walkers[op] = place.previous
            if place.previous in members:
                del walkers[op]
    return next(iter(walkers))
