"""The limits that a result must meet before it is written."""

from __future__ import annotations

import difflib
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import NoneType
from typing import Any

from progopt.exporter.options.fields import Options
from progopt.exporter.reports.summary import Port, Summary, interface_changes
from progopt.exporter.reports.text import size_text
from progopt.optimizers.errors import UsageError
from progopt.optimizers.targets import FEWEST_OPS

SCHEMA = 1
_BASELINE_GROWTH_PERCENT = 1
_LISTED = 6
_PIR_NAMES = {"0": "builtin", "1": "pd_op", "2": "cf", "p": "parameter"}  # What a PIR file's short forms stand for.


@dataclass(frozen=True)
class Gate:
    name: str
    passed: bool
    value: float
    limit: float
    message: str


@dataclass(frozen=True)
class Baseline:
    """What an earlier export's report says."""

    result: Summary
    target: str
    error_l2: float | None = None


def check_gate(changes: list[str]) -> Gate:
    listed = ", ".join(changes[:_LISTED]) + (f" and {len(changes) - _LISTED} more" if len(changes) > _LISTED else "")
    message = f"an export would change the model: {listed}" if changes else "an export would change nothing"
    return Gate("check", not changes, len(changes), 0, message)


def evaluate(result: Summary, options: Options, baseline: Baseline | None) -> list[Gate]:
    gates = []
    if options.max_ops is not None:
        gates.append(_ops_gate("max-ops", result.ops, options.max_ops, "the limit"))
    if options.max_size is not None:
        gates.append(_size_gate("max-size", result.bytes, options.max_size, "the limit"))
    gates += [_forbidden_gate(result, name) for name in options.forbid_op]
    return gates + (_baseline_gates(result, baseline.result) if baseline else [])


def refused_types(op_types: Iterable[str], options: Options, baseline: Baseline | None) -> set[str]:
    """Those of the op types that would fail a gate."""
    return {
        op_type
        for op_type in op_types
        if any(_is_named(op_type, name) for name in options.forbid_op)
        or (baseline and op_type not in baseline.result.ops_by_type)
    }


def _ops_gate(name: str, ops: int, limit: int, whose: str) -> Gate:
    return Gate(name, ops <= limit, ops, limit, f"{ops} ops, {'within' if ops <= limit else 'over'} {whose} of {limit}")


def _size_gate(name: str, size: int, limit: int, whose: str, reason: str = "") -> Gate:
    def exactly(count: int) -> str:
        return size_text(count) if count < 1000 else f"{size_text(count)} ({count:,} bytes)"

    message = f"{exactly(size)}, {'within' if size <= limit else 'over'} {whose} of {exactly(limit)}{reason}"
    return Gate(name, size <= limit, size, limit, message)


def _forbidden_gate(result: Summary, name: str) -> Gate:
    counts = result.ops_by_type | result.data_ops_by_type
    found = {op: count for op, count in counts.items() if _is_named(op, name)}
    listed = ", ".join(f"{count} {op}" for op, count in found.items())
    message = f"{listed} in the result, where the limit is 0" if found else f"no {name} in the result"
    return Gate("forbid-op", not found, sum(found.values()), 0, message)


def _is_named(op_type: str, name: str) -> bool:
    """A gate that a slip of case or a missing domain lets pass would be worse than none."""
    wanted = _words(name)
    return _words(op_type)[-len(wanted) :] == wanted


def _words(op_type: str) -> list[str]:
    return [_PIR_NAMES.get(word, word) for word in re.split(r"[.:]+", op_type.casefold())]


def misspelled_ops(result: Summary, names: Sequence[str]) -> list[str]:
    """Warnings of `--forbid-op` names that look like a slip, since their gates can never fail."""
    if result.format != "onnx" or not names:
        return []
    from onnx import defs

    known = {_words(op)[-1]: op for op in [*result.ops_by_type, *(schema.name for schema in defs.get_all_schemas())]}
    unknown = [name for name in names if len(_words(name)) == 1 and name.casefold() not in known]
    return [
        f"--forbid-op {name} names no standard ONNX op. Did you mean '{known[close]}'?"
        for name in unknown
        for close in difflib.get_close_matches(name.casefold(), known, n=1, cutoff=0.75)
    ]


def _baseline_gates(result: Summary, baseline: Summary) -> list[Gate]:
    size_limit = baseline.bytes * (100 + _BASELINE_GROWTH_PERCENT) // 100
    reason = f", which is the baseline's {baseline.bytes:,} bytes plus {_BASELINE_GROWTH_PERCENT}%"
    new = [f"{op} ({count})" for op, count in result.ops_by_type.items() if op not in baseline.ops_by_type]
    new_message = f"op types that the baseline lacks: {', '.join(new)}" if new else "no new op type"
    changes = interface_changes(baseline, result)
    changes_message = f"the interface changed: {'; '.join(changes)}" if changes else "the same interface"
    return [
        _ops_gate("baseline-ops", result.ops, baseline.ops, "the baseline"),
        _size_gate("baseline-size", result.bytes, size_limit, "the limit", reason),
        Gate("baseline-op-types", not new, len(new), 0, new_message),
        Gate("baseline-interface", not changes, len(changes), 0, changes_message),
    ]


def read_baseline(path: Path) -> Baseline:
    advice = "Give the JSON report of an earlier export, as `--report FILE.json` writes it."
    try:
        report = json.loads(path.read_bytes(), parse_float=_number)
    except OSError as error:
        raise UsageError(f"cannot read the baseline {path}: {error.strerror}", advice) from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"the baseline {path} is not valid JSON: {error}", advice) from error
    if not isinstance(report, dict) or "schema" not in report:
        raise UsageError(f"the baseline {path} is not a progopt report", advice)
    if report["schema"] != SCHEMA:
        raise UsageError(f"the baseline {path} has schema {report['schema']!r}, not {SCHEMA}", advice)
    if report.get("after") is None:
        raise UsageError(f"the baseline {path} describes no result: it is the report of a run that failed", advice)
    try:
        if not isinstance(target := report.get("target") or FEWEST_OPS.name, str):  # 0.1.0 had no other.
            raise KeyError("target")
        measured = report.get("lossy") or report.get("verification")
        if not isinstance(
            error_l2 := measured.get("error_l2") if isinstance(measured, dict) else None, int | float | None
        ):
            raise KeyError("error_l2")
        return Baseline(_recorded_result(report["after"]), target, error_l2)
    except (KeyError, TypeError) as error:
        raise UsageError(f"the baseline {path} is damaged: its field {error} is missing or wrong", advice) from error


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
