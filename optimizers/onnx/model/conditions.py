"""The conditions under which a lowered model is right. They travel with it, in its metadata."""

from __future__ import annotations

from onnx import ModelProto

from progopt.optimizers.ir import Program

_KEY = "progopt.conditions"


def conditions_of(program: Program) -> list[str]:
    entries = program.record.metadata_props if isinstance(program.record, ModelProto) else ()
    return [line for entry in entries if entry.key == _KEY for line in str(entry.value).splitlines()]


def record_condition(program: Program, condition: str) -> None:
    lines, entries = dict.fromkeys([*conditions_of(program), *condition.splitlines()]), program.record.metadata_props
    entry = next((each for each in entries if each.key == _KEY), None) or entries.add(key=_KEY)
    entry.value = "\n".join(lines)
