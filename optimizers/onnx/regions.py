"""Order among some of a block's ops, without a walk over the whole block."""

from __future__ import annotations

import graphlib
from collections.abc import Collection

from progopt.optimizers.ir import Op, Value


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


def right_after(value: Value, reader: Op) -> Op:
    """The earliest place in the reader's block where `value` can be read."""
    writer = value.producer
    return writer.next if writer and writer.block is reader.block else reader.block.exit.next
