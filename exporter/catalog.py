"""The built-in rules and passes, as the manual and `progopt rules` list them."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from progopt.exporter.reports.markdown import escape, table
from progopt.optimizers import registry
from progopt.optimizers.registry import EVERY_DIALECT

USER_FAMILY = "user"
_FORMATS = {EVERY_DIALECT: "Every format", "onnx": "ONNX", "graphengine": "GraphEngine"}
_PHASE_MARKS = {"normalize": " (normalization)", "on_request": " (only by name, from Python)"}
_INTRODUCTION = """# Rules

<!-- Generated: progopt rules --markdown > docs/rules.md -->

`--skip` and `--only` take the name of a rule or of a family. A normalization also runs with `--normalize-only` and
`--only`; `--skip` alone turns it off. A rule marked "rounds" may change float rounding, so it never fires upstream of
a quantizer."""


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
    families: dict[str, dict[str, list[Entry]]] = {}
    for step in registry.steps():
        if step.family != USER_FAMILY:
            formats = _FORMATS.get(step.dialect, step.dialect.title())
            entry = Entry(step.name, step.family, formats, step.phase.name.lower(), step.is_exact, step.equation)
            families.setdefault(formats, {}).setdefault(step.family, []).append(entry)
    return [entry for of_format in families.values() for family in of_format.values() for entry in family]


def manual_page(listed: list[Entry]) -> str:
    parts = [_INTRODUCTION]
    for formats, of_format in itertools.groupby(listed, lambda entry: entry.formats):
        parts.append(f"## {formats}")
        for family, members in itertools.groupby(of_format, lambda entry: entry.family):
            rows = ([f"`{entry.name}`", escape(entry.description)] for entry in members)
            parts += [f"### `{family}`", table(["Rule", "What it does"], [":--", ":--"], rows)]
    return "\n\n".join(parts) + "\n"
