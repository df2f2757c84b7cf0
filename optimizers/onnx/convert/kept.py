"""`--keep-float`: the ops that the user has named, followed through the rules that replace them."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import defs

from progopt.optimizers.errors import UsageError, suggest
from progopt.optimizers.ir import Op, Program

_FUSED_AS = {"MatMul": "Gemm"}  # Who names the one type also means what the rules make of it.


class KeptOps:
    """Make it before the rules run, while the source's names stand. Ask it afterwards."""

    def __init__(self, program: Program, names: Sequence[str]) -> None:
        ops = list(program.walk())
        self._names = list(names)
        self._known = dict.fromkeys(name for op in ops for name in (op.name, *_types(op), *_results(op)) if name)
        self._results = [name for op in ops if not set(_own_names(op)).isdisjoint(names) for name in _results(op)]
        self._readers = {
            value.name: [name for user in value.users for name in _results(user)]
            for op in (ops if self._results else ())
            for value in op.outputs
        }

    def find(self, program: Program) -> set[Op]:
        """The ops that have one of the names or types now, and those that a named op has become part of."""
        ops = list(program.walk())
        known = self._known | dict.fromkeys(name for op in ops for name in (*_own_names(op), *_types(op)) if name)
        for name in self._names:
            if name not in known and not defs.has(name):
                raise UsageError(
                    f"--keep-float: the model has no op with the name or type '{name}'", suggest(name, known)
                )
        wanted = {*self._names, *(_FUSED_AS[name] for name in self._names if name in _FUSED_AS)}
        found = {op for op in ops if not wanted.isdisjoint((*_own_names(op), *_types(op)))}
        writers = {name: op for op in ops for name in _results(op)}
        pending, seen = list(self._results), set()
        while pending:  # A fused op takes over the result of the last op that it replaces.
            if (name := pending.pop()) in writers:
                found.add(writers[name])
            elif name not in seen:
                seen.add(name)
                pending += self._readers.get(name, ())
        return found


def _results(op: Op) -> list[str]:
    return [value.name for value in op.outputs if value.name]


def _own_names(op: Op) -> list[str]:
    """Messages call an op that has no name by its result."""
    return [op.name, *_results(op)]


def _types(op: Op) -> tuple[str, str]:
    return op.type, op.type.rpartition("::")[2]
