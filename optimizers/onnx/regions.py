"""Order among some of a block's ops, without a walk over the whole block."""

from __future__ import annotations

import graphlib
from collections.abc import Collection

from progopt.optimizers.ir import Op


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
