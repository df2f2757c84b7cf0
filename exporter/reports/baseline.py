"""What an earlier export's JSON report says, read as a baseline."""

from __future__ import annotations

import json
from pathlib import Path
from types import NoneType
from typing import Any, NamedTuple

from progopt.exporter.options.fields import Options
from progopt.exporter.reports.summary import Port, Summary
from progopt.optimizers.errors import UsageError
from progopt.optimizers.targets import FEWEST_OPS

SCHEMA = 1


class Baseline(NamedTuple):
    """What an earlier export's report says."""

    result: Summary
    target: str
    error_l2: float | None = None


_ADVICE = "Give the JSON report of an earlier export, as `--report FILE.json` writes it."


def read_baseline(options: Options) -> Baseline | None:
    if not (path := options.baseline) or (report := _read_report(path, options)) is None:
        return None
    if "models" in report:
        raise UsageError(f"the baseline {path} describes a folder of models", "Add --all, and name the folder.")
    return _baseline(report, path)


def read_release_baseline(options: Options) -> dict[str, Baseline] | None:
    """By each model's path within the release."""
    if not (path := options.baseline) or (report := _read_report(path, options)) is None:
        return None
    if not isinstance(models := report.get("models"), dict) or not models:
        raise UsageError(
            f"the baseline {path} describes no folder of models", "Give the report of an export with --all."
        )
    return {name: _baseline(model, path) for name, model in models.items()}


def _read_report(path: Path, options: Options) -> dict[str, Any] | None:
    try:
        report = json.loads(path.read_bytes(), parse_float=_number)
    except OSError as error:
        if not isinstance(error, FileNotFoundError):
            raise UsageError(f"cannot read the baseline {path}: {error.strerror}", _ADVICE) from error
        if options.update_baseline:
            return None
        advice = "To start one, add: --update-baseline"
        raise UsageError(f"cannot read the baseline {path}: {error.strerror}", _ADVICE, advice) from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"the baseline {path} is not valid JSON: {error}", _ADVICE) from error
    if not isinstance(report, dict) or "schema" not in report:
        raise UsageError(f"the baseline {path} is not a progopt report", _ADVICE)
    if report["schema"] != SCHEMA:
        raise UsageError(f"the baseline {path} has schema {report['schema']!r}, not {SCHEMA}", _ADVICE)
    return report


def _baseline(report: Any, path: Path) -> Baseline:
    if not isinstance(report, dict) or report.get("after") is None:
        raise UsageError(f"the baseline {path} describes no result: it is the report of a run that failed", _ADVICE)
    try:
        if not isinstance(target := report.get("target") or FEWEST_OPS.name, str):  # 0.1.0 had no other.
            raise KeyError("target")
        measured = report.get("lossy") or report.get("verification")
        error_l2 = measured.get("error_l2") if isinstance(measured, dict) else None
        if not isinstance(error_l2, int | float | None):
            raise KeyError("error_l2")
        return Baseline(_recorded_result(report["after"]), target, error_l2)
    except (KeyError, TypeError) as error:
        raise UsageError(f"the baseline {path} is damaged: its field {error} is missing or wrong", _ADVICE) from error


def _number(text: str) -> float:
    """To JSON, 4.0 is the integer 4."""
    return int(number) if (number := float(text)).is_integer() else number


def _recorded_result(after: dict[str, Any]) -> Summary:
    def typed(record: dict[str, Any], key: str, *kinds: type) -> Any:
        if not isinstance(record, dict) or type(record[key]) not in kinds:
            raise KeyError(key)
        return record[key]

    def ports(key: str) -> list[Port]:
        return [
            Port(typed(port, "name", str), typed(port, "dtype", str, NoneType), typed(port, "shape", list, NoneType))
            for port in typed(after, key, list)
        ]

    return Summary(
        path="",
        format="",
        description="",
        ops=typed(after, "ops", int),
        ops_by_type=typed(after, "ops_by_type", dict),
        bytes=typed(after, "bytes", int),
        files=[],
        inputs=ports("inputs"),
        outputs=ports("outputs"),
    )
