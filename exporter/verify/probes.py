"""Tensors to compare besides the outputs: those in front of ops that hide differences."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from progopt.exporter.verify import vocabulary as ops
from progopt.exporter.verify.vocabulary import name_of, operand
from progopt.optimizers.ir import ABSENT, Op, Program, Value

_MOST_INNER_PROBES = 16
_LONGEST_CHAIN = 32


class Probe(NamedTuple):
    """Equal in two models if it means the same tensor in both, up to the order of its elements."""

    anchor: int | str  # The position of an output, or the name of an inner value.
    chain: tuple[str, ...]  # The hiding ops between the tensor and its anchor, last first.
    position: int = 0

    @property
    def is_always_compared(self) -> bool:
        """Behind other ops, such as Relu, equal models may differ by design."""
        return isinstance(self.anchor, str) or set(self.chain) <= ops.BOUNDED


def find_probes(program: Program) -> dict[Probe, Value]:
    probes = {}
    for index, (_, output) in enumerate(program.dialect.outputs(program)):
        value, chain = _look_behind(output, ops.SATURATING)
        if chain:
            probes[Probe(index, chain)] = value
    names = ops.ROUNDING | ops.SELECTING
    hiding = [op for op in program.main.ops if name_of(op) in names and op.outputs]
    if hiding:
        varying = varying_values(program)
        inner = [(probe, value) for op in hiding for probe, value in _inner_probes(op) if value in varying]
        probes.update(inner[:_MOST_INNER_PROBES])
    return {probe: value for probe, value in probes.items() if value is not ABSENT and len(value.writers) <= 1}


def is_bounded(value: Value) -> bool:
    """Whether its elements come from a sigmoid or the like, on every branch."""
    for _ in range(_LONGEST_CHAIN):
        op = value.producer
        if op is None or name_of(op) in ops.BOUNDED:
            return op is not None
        if op.kind == "If":
            position = op.outputs.index(value)
            results = [result for block in op.blocks for result in block.outputs[position : position + 1]]
            return all(result.block.parent is op and is_bounded(result) for result in results)
        if not (name_of(op) in ops.LAYOUT | {"ReduceMean"} or _is_shim(op)):
            break
        value = operand(op)
    return False


def varying_values(program: Program) -> set[Value]:
    """The values of the main block that follow from the inputs' elements, and not just from their sizes."""
    varying = {value for _, value in program.dialect.inputs(program)}
    for op in program.main.ops:
        if name_of(op) not in ops.SIZES and not varying.isdisjoint(op.reads()):
            varying.update(value for value in op.outputs if value is not ABSENT)
    return varying


def _inner_probes(op: Op) -> Iterator[tuple[Probe, Value]]:
    if name_of(op) in ops.ROUNDING:
        value, chain = _look_behind(op.output, ops.ROUNDING)
        if chain:
            yield Probe(op.output.name, chain), value
    else:
        for position, slot in enumerate(["BBoxes", "Scores"]):
            yield Probe(op.output.name, (name_of(op),), position), operand(op, position, slot)


def _look_behind(value: Value, hiding: frozenset[str]) -> tuple[Value, tuple[str, ...]]:
    """What the first of the hiding ops that lead to `value` reads, and their names."""
    found, chain = value, []
    for _ in range(_LONGEST_CHAIN):
        op = value.producer
        if op and name_of(op) in hiding:
            found = value = operand(op)
            chain.append(name_of(op))
        elif op and (name_of(op) in ops.REORDERING or _is_shim(op)):
            value = operand(op)
        else:
            break
    return found, tuple(chain)


def _is_shim(op: Op) -> bool:
    if name_of(op) == "scale":
        factor = operand(op, 1, "ScaleTensor")
        return (op.attrs.get("scale") if factor is ABSENT else ops.number_of(factor)) == 1 and not op.attrs.get("bias")
    return op.type in ("Mul", "Add") and ops.number_of(operand(op, 1)) == (op.type == "Mul")
