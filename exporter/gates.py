"""The limits that a result must meet before it is written."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from progopt.exporter.options.fields import Options
from progopt.exporter.reports.baseline import Baseline
from progopt.exporter.reports.summary import Summary, interface_changes
from progopt.exporter.reports.text import size_text
from progopt.optimizers.errors import closest
from progopt.optimizers.host.records import FrozenRecord

_BASELINE_GROWTH_PERCENT = 1
_LISTED = 6
UPDATE_ADVICE = "If the change is meant, accept it as the new baseline: add --update-baseline"
_PIR_NAMES = {"0": "builtin", "1": "pd_op", "2": "cf", "p": "parameter"}  # What a PIR file's short forms stand for.


class Gate(FrozenRecord):
    """One limit, and whether the result met it."""

    name: str
    passed: bool
    value: float
    limit: float
    message: str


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


def models_gate(models: Collection[str], earlier: Collection[str]) -> Gate:
    changes = [f"{name} is new" for name in models if name not in earlier]
    changes += [f"{name} is gone" for name in earlier if name not in models]
    return Gate("baseline-models", not changes, len(changes), 0, "; ".join(changes) or "the same models")


def misses_baseline(gates: Iterable[Gate]) -> bool:
    return any(not gate.passed and gate.name.startswith("baseline-") for gate in gates)


def with_update(gates: list[Gate], options: Options) -> list[Gate]:
    """The gates, of which --update-baseline passes those that compare with the baseline."""
    return [
        replace(gate, passed=True, message=f"accepted: {gate.message}")
        if options.update_baseline and misses_baseline([gate])
        else gate
        for gate in gates
    ]


def refused_types(op_types: Iterable[str], options: Options, baseline: Baseline | None) -> set[str]:
    """Those of the op types that would fail a gate."""
    return {
        op_type
        for op_type in op_types
        if any(_is_named(op_type, name) for name in options.forbid_op)
        or (baseline and not options.update_baseline and op_type not in baseline.result.ops_by_type)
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
        for close in closest(name.casefold(), known, 0.75)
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
