"""Whether a caller of one model can call the other."""

from __future__ import annotations

import itertools

from progopt.exporter.verify.inputs.ports import Port, is_fixed
from progopt.exporter.verify.runtimes.base import Runtime
from progopt.exporter.verify.verdict import INTERFACE_DIFFERS
from progopt.optimizers.host.records import FrozenRecord
from progopt.optimizers.ir import Program
from progopt.optimizers.ir.declared import type_text


class Interface(FrozenRecord):
    inputs: list[str]
    outputs: list[str]

    @classmethod
    def of(cls, program: Program, runtime: Runtime, ports: list[Port] | None = None) -> Interface:
        names = [name for name, _ in program.dialect.outputs(program)]
        outputs = [f"'{name}'" if runtime.names_outputs else "present" for name in names]
        return cls([_describe(port) for port in ports or runtime.ports(program)], outputs)

    def across_formats(self) -> Interface:
        """What a converter keeps: it renames the outputs, and may reorder the inputs."""
        return Interface(sorted(self.inputs), ["present"] * len(self.outputs))

    def difference(self, expected: Interface) -> str:
        """The types and shapes of outputs are left to the runs, since declarations may be stale."""
        for side, ours, theirs in (("Input", self.inputs, expected.inputs), ("Output", self.outputs, expected.outputs)):
            for index, (found, wanted) in enumerate(itertools.zip_longest(ours, theirs, fillvalue="absent")):
                if found != wanted:
                    return f"{INTERFACE_DIFFERS} {side} {index} is {found}, expected {wanted}."
        return ""


def _describe(port: Port) -> str:
    shape = None if port.shape is None else [dim if is_fixed(dim) else None for dim in port.shape]
    container = "optional " * port.is_optional + "sequence of " * port.is_sequence
    return f"'{port.name}' {container}{type_text(port.dtype, shape)}"
