"""Ops and variables that nothing needs."""

from collections.abc import Collection

from progopt.optimizers.ir import Block
from progopt.optimizers.registry import EVERY_DIALECT, Family
from progopt.optimizers.rewriter import Rewriter

family = Family("dead-code", EVERY_DIALECT)


@family.whole_pass()
def remove_dead_ops(rw: Rewriter) -> int:
    """Erase pure ops whose results go unread. Their variables stay."""
    return sum(_sweep(root, rw) for root in rw.program.roots)


def _sweep(block: Block, rw: Rewriter) -> int:
    erased = 0
    for op in reversed(block.ops):  # Users first, so one sweep clears a whole dead chain.
        if op.outputs and op.outputs[0].uses and not op.blocks:
            continue
        is_last = block is rw.program.main and op.next is op.previous  # A program must not be empty.
        if not is_last and not any(result.uses for result in op.outputs) and rw.dialect.is_pure(op):
            rw.remove_op(op)
            erased += 1
        elif op.blocks:
            erased += sum(_sweep(body, rw) for body in op.blocks)
    return erased


@family.whole_pass()
def remove_unused_vars(rw: Rewriter, keep: Collection[str] = ()) -> int:
    """Remove variables and weights that no op of any block reads or writes."""
    kept = {keep} if isinstance(keep, str) else set(keep)
    removed = 0
    for block in rw.program.blocks:
        for value in list(block.vars.values()):
            if value.uses or value.name in kept or rw.dialect.is_needed(value):
                continue
            loader = value.writers[0] if value.data and len(value.writers) == 1 else None
            if loader and rw.dialect.is_pure(loader) and loader.next is not loader.previous:
                rw.remove_op(loader)  # An op that only loads a weight goes with it.
            if not value.writers:
                rw.remove_var(value)
                removed += 1
    return removed
