"""What a graph does with its inputs, as far as that decides which edge values a right result must survive."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from progopt.exporter.verify import vocabulary as ops
from progopt.exporter.verify.inputs.ports import Port
from progopt.exporter.verify.vocabulary import name_of, operand
from progopt.optimizers.host.records import FrozenRecord
from progopt.optimizers.ir import ABSENT, Block, Op, Program, Value


class Traits(FrozenRecord):
    op_count: int
    names: frozenset[str]  # Of its ops.
    is_tame: bool  # Layers apart, no op makes a small relative error of a large value into a large one.
    adds_zero: bool  # An export may drop that, and with it change the sign of a zero.
    steering: frozenset[str]  # The inputs whose values decide how much time or memory a run takes.

    @classmethod
    def of(cls, program: Program, ports: Sequence[Port]) -> Traits:
        functions = {root.name: root for root in program.roots[1:]}
        all_ops = list(program.walk())
        readers, varying = _reach([port.value for port in ports], functions)
        steering = _steering_values(all_ops, varying, functions)
        return cls(
            len(all_ops),
            frozenset(map(name_of, all_ops)),
            all(op.type in functions or _is_tame(op, varying) for op in readers),
            any(map(_adds_zero, readers)),
            frozenset(port.name for port in ports if port.value in steering),
        )


def _reach(start: Iterable[Value], functions: Mapping[str, Block]) -> tuple[set[Op], set[Value]]:
    """The ops and values that follow from the elements of some values, and not just from their sizes."""
    pending = list(start)
    readers: set[Op] = set()
    values = set(pending)
    for value in pending:
        for user, _ in value.uses:
            op = user if user.is_alive else user.block.parent  # A block's exit hands on to the op that holds it.
            if op and op not in readers and name_of(op) not in ops.SIZES:
                readers.add(op)
                inner = [value for body in _bodies(op, functions) for value in body.inputs]
                fresh = [value for value in (*op.outputs, *inner) if value is not ABSENT and value not in values]
                values.update(fresh)
                pending += fresh
    return readers, values


def _steering_values(all_ops: Sequence[Op], varying: set[Value], functions: Mapping[str, Block]) -> set[Value]:
    pending = [value for op in all_ops for value in _sizing_operands(op)]
    callers = {
        value: [op for op in all_ops if op.type == name] for name, body in functions.items() for value in body.inputs
    }
    found: set[Value] = set()
    while pending:
        value = pending.pop()
        if value in varying and value not in found:
            found.add(value)
            holder = [value.block.parent] if value.is_input and value.block.parent else []
            pending += [read for op in (*value.writers, *holder, *callers.get(value, ())) for read in op.reads()]
    return found


def _sizing_operands(op: Op) -> list[Value]:
    name = name_of(op)
    if name in ops.LOOPS | ops.SIZED_BY_ANY:
        return op.reads()
    return [value for value in op.inputs if value is not operand(op)] if name in ops.SIZED_BY_OTHERS else []


def _bodies(op: Op, functions: Mapping[str, Block]) -> tuple[Block, ...]:
    return (functions[op.type],) if op.type in functions else op.blocks


def _is_tame(op: Op, varying: set[Value]) -> bool:
    if name_of(op) in ops.SUMS:  # Two values that vary may cancel.
        return sum(value in varying for value in op.inputs) == 1
    return name_of(op) in ops.TAME


def _adds_zero(op: Op) -> bool:
    if name_of(op) == "scale":
        return not op.attrs.get("bias")
    constants = (ops.small_array(value) for value in op.inputs) if name_of(op) in ops.SUMS else ()
    return any(array is not None and not array.any() for array in constants)
