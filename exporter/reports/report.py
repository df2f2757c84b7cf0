"""What a run found and did."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping
from dataclasses import asdict, field
from typing import TYPE_CHECKING, Any

from progopt import __version__
from progopt.exporter.gates import Gate
from progopt.exporter.reports.baseline import SCHEMA
from progopt.exporter.reports.summary import Summary, interface_changes
from progopt.exporter.verify.verdict import Verification
from progopt.optimizers.host.records import FrozenRecord, Record

if TYPE_CHECKING:
    from progopt.exporter.bench.latency import Latency
    from progopt.exporter.lossy.cost import Cost
    from progopt.optimizers.errors import ProgoptError
    from progopt.optimizers.ir import Note


class RuleUse(FrozenRecord):
    """What one rule did in a run."""

    name: str
    family: str
    equation: str
    hits: int
    seconds: float


class Report(Record):
    """It is filled in as the run goes, so after a failure it holds what was known by then."""

    command: str
    source: str
    options: Mapping[str, Any] = field(default_factory=dict)
    before: Summary | None = None
    after: Summary | None = None
    notes: list[Note] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    rules: list[RuleUse] = field(default_factory=list)  # All that were tried, the most hits first.
    verification: Verification = field(default_factory=lambda: Verification("skipped", reason="the run ended early"))
    gates: list[Gate] = field(default_factory=list)
    written: list[str] = field(default_factory=list)
    stages: dict[str, float] = field(default_factory=dict)  # Seconds.
    seconds: float = 0.0
    error: ProgoptError | None = None
    # The class is public, so a new field goes last.
    target: str | None = None
    skipped_rules: list[str] = field(default_factory=list)  # Left out because they failed verification.
    cost: Cost | None = None  # Of a lossy export.
    latency: Latency | None = None
    missed_baseline: Summary | None = None  # The baseline's result, if a gate failed against it.
    models: dict[str, Report] | None = None  # Of a release, by their paths within it.

    @property
    def exit_code(self) -> int:
        return self.error.exit_code if self.error else 0

    @property
    def fired(self) -> list[RuleUse]:
        return [rule for rule in self.rules if rule.hits]

    @property
    def interface_changes(self) -> list[str]:
        return interface_changes(self.before, self.after) if self.before and self.after else []

    def to_dict(self) -> dict[str, Any]:
        """The JSON report, which `report.schema.json` describes."""
        document: dict[str, Any] = json.loads(self.to_json())
        return document

    def to_json(self) -> str:
        changes = self.interface_changes
        document = {
            "schema": SCHEMA,
            "command": self.command,
            "exit_code": self.exit_code,
            "error": self.error and {"message": self.error.message, "hints": self.error.hints},
            "source": self.source,
            "target": self.target,
            "written": self.written,
            "before": self.before and asdict(self.before),
            "after": self.after and asdict(self.after),
            "interface": {"changed": bool(changes), "changes": changes},
            "normalizations": [asdict(note) for note in self.notes],
            "warnings": self.warnings,
            "rules": [{"name": rule.name, "family": rule.family, "hits": rule.hits} for rule in self.fired],
            "skipped_rules": self.skipped_rules,
            "verification": _finite(asdict(self.verification)),
            "lossy": self.cost and _finite(asdict(self.cost) | {"error_l2": self.cost.error_l2}),
            "latency": self.latency and asdict(self.latency),
            "gates": [asdict(gate) for gate in self.gates],
            "options": dict(self.options),
            "versions": _versions(),
            "seconds": round(self.seconds, 3),
        }
        if self.models is not None:
            document["models"] = {path: model.to_dict() for path, model in self.models.items()}
        if self.options.get("profile"):
            document["profile"] = {
                "stages": [{"name": name, "seconds": seconds} for name, seconds in self.stages.items()],
                "rules": [{"name": rule.name, "hits": rule.hits, "seconds": rule.seconds} for rule in self.rules],
            }
        return json.dumps(document, indent=2, default=str) + "\n"


def _finite(value: object) -> object:
    """JSON has no NaN and no infinity."""
    if isinstance(value, dict):
        return {name: _finite(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_finite, value))
    return None if isinstance(value, float) and value - value != 0 else value


def _versions() -> dict[str, str]:
    from importlib import metadata

    versions = {"progopt": __version__, "python": sys.version.split()[0]}
    for package in ("onnx", "numpy", "onnxruntime", "paddlepaddle"):
        for distribution in metadata.distributions(name=package):
            versions.setdefault(package, distribution.version)
    return versions
