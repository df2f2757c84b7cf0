"""The built-in rules and passes, as the manual and `progopt rules` list them."""

from __future__ import annotations

import itertools
from collections import Counter
from dataclasses import dataclass

from progopt.exporter.reports.markdown import escape_around_code, table
from progopt.optimizers import registry
from progopt.optimizers.registry import EVERY_DIALECT, USER_FAMILY

_FORMATS = {EVERY_DIALECT: "Every format", "onnx": "ONNX", "graphengine": "GraphEngine"}
_PADDLE = {"programdesc": "ProgramDesc", "pir": "PIR"}  # Most rules serve both, and are listed once.
_PHASE_MARKS = {"normalize": " (normalization)", "on_request": " (only by name, from Python)"}
_INTRODUCTION = """# Rules

<!-- Generated: progopt rules --markdown > docs/rules.md -->

`--skip` and `--only` take the name of a rule or of a family. A normalization also runs with `--normalize-only` and
`--only`; `--skip` alone turns it off. A rule marked "rounds" may change float rounding, so it never fires upstream of
a quantizer, unless it is a lowering: those fire only on what the target or `--opset` lacks."""


@dataclass(frozen=True)
class Entry:
    name: str
    family: str
    formats: str
    phase: str
    exact: bool
    equation: str

    @property
    def description(self) -> str:
        return self.equation + _PHASE_MARKS.get(self.phase, "") + ("" if self.exact else " (rounds)")


def entries() -> list[Entry]:
    """Grouped by format and family, in the order in which they are first tried."""
    steps = [step for step in registry.steps() if step.family != USER_FAMILY]
    shared = Counter(step.name for step in steps if step.dialect in _PADDLE)
    families: dict[str, dict[str, dict[str, Entry]]] = {}
    for step in steps:
        formats = "Paddle" if step.dialect in _PADDLE else _FORMATS.get(step.dialect, step.dialect)
        scope = f" ({_PADDLE[step.dialect]} only)" if step.dialect in _PADDLE and shared[step.name] == 1 else ""
        entry = Entry(step.name, step.family, formats, step.phase.name.lower(), step.is_exact, step.equation + scope)
        families.setdefault(formats, {}).setdefault(step.family, {})[step.name] = entry
    return [entry for of_format in families.values() for family in of_format.values() for entry in family.values()]


def manual_page(listed: list[Entry]) -> str:
    parts = [_INTRODUCTION]
    for formats, of_format in itertools.groupby(listed, lambda entry: entry.formats):
        parts.append(f"## {formats}")
        for family, members in itertools.groupby(of_format, lambda entry: entry.family):
            rows = ([f"`{entry.name}`", escape_around_code(entry.description)] for entry in members)
            parts += [f"### `{family}`", table(["Rule", "What it does"], [":--", ":--"], rows)]
    return "\n\n".join(parts) + "\n"
