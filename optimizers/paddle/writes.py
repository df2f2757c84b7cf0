"""Which values can change after they are first set. Neither dialect is single-assignment in memory."""

from __future__ import annotations

import math
from collections.abc import Iterator

from progopt.optimizers.ir import ABSENT, Op, Program, Value
from progopt.optimizers.paddle import effects


class Writes:
    """Sets `is_mutable` on every such value, and knows when each is written last."""

    def __init__(self, program: Program, pinned: set[Value]) -> None:
        ops = list(program.walk())
        self._times = {op: time for time, op in enumerate(ops)}
        self._last: dict[Value, float] = dict.fromkeys(pinned, math.inf)
        self._storage: dict[Value, Value] = {}
        for op in reversed(ops):  # The latest write claims a storage first.
            if not op.kind and effects.overwrites_operands(op):
                for value in op.inputs:
                    self._claim(value, self._times[op] if "." in op.type else math.inf)
        self.has_mutable_operands = False
        for block in program.blocks:
            for value in block.vars.values():
                if value.writers and self._is_rewritten(value):
                    self._last[value] = max(self._last.get(value, 0), *(self._times[op] for op in value.writers))
                value.is_mutable = value in self._last or bool(value.data and not value.persistable)
                if value.is_mutable and value.uses:
                    self.has_mutable_operands = True

    def _is_rewritten(self, value: Value) -> bool:
        writer = value.writers[0]
        if len(value.writers) > 1 or writer.block is not value.block or (value.persistable and writer.output_slots):
            return True
        times = self._times
        for user, _ in value.uses:  # noqa: SIM110 - a generator would cost more than the test.
            if times.get(user, math.inf) <= times[writer]:
                return True
        return False

    def _claim(self, first: Value, time: float) -> None:
        pending, seen = [first], set()
        while pending:
            value = pending.pop()
            if value is ABSENT or value in self._storage:
                continue
            self._storage[value] = first
            self._last[value] = max(self._last.get(value, 0), time)
            for op in _neighbours(value):
                if op not in seen and effects.may_alias(op):
                    seen.add(op)
                    pending += _shared_by(op)

    def storage(self, value: Value) -> Value:
        """One value that stands for all which an in-place op may change together with this one."""
        return self._storage.get(value, value)

    def add(self, op: Op) -> None:
        self._times[op] = self._times.get(op.next, len(self._times))

    def is_final_at(self, value: Value, op: Op) -> bool:
        """Whether `value` keeps what it holds when `op` runs."""
        if not value.is_mutable:
            return True
        return op.block is op.block.program.main and self._last.get(value, math.inf) < self._times[op]

    def is_read_before_written(self, value: Value, reader: Op) -> bool:
        return all(self._times[writer] >= self._times[reader] for writer in value.writers)


def _neighbours(value: Value) -> Iterator[Op]:
    yield from value.writers
    yield from (user for user, _ in value.uses)
    if value.is_input and value.block.parent:
        yield value.block.parent


def _shared_by(op: Op) -> list[Value]:
    if op.type == "2.yield" and op.block.parent:
        op = op.block.parent
    values = op.inputs + op.outputs
    for block in op.blocks:
        values += block.inputs + block.exit.previous.inputs
    return values
