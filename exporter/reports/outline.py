"""What every human-readable form of a report says. The terminal, Markdown and HTML only lay it out."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Literal, NamedTuple

from progopt.exporter.lossy import wording
from progopt.exporter.reports.text import change_text, count_text, percent_text, size_text

if TYPE_CHECKING:
    from progopt.exporter.reports.report import Report
    from progopt.exporter.reports.summary import Summary
    from progopt.exporter.verify.verdict import RuntimeCheck
    from progopt.optimizers.ir import Note

Tone = Literal["", "good", "warning", "bad"]

_NOTES_OF_A_KIND = 5
_INPUT_SETS = 4
_LINE_LENGTH = 100
_NOTE_LABELS = {"cut": "Cut", "opset": "Converted", "fp16": "Converted", "external": "Layout"}  # By first word.


class Row(NamedTuple):
    """A figure before and after."""

    name: str
    before: int
    after: int
    remark: str = ""
    is_size: bool = False

    @property
    def figures(self) -> list[str]:
        show = size_text if self.is_size else str
        return [show(self.before), show(self.after), change_text(self.before, self.after, is_size=self.is_size)]


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


class Fact(NamedTuple):
    label: str
    lines: list[str]
    tone: Tone = ""


def op_rows(before: Summary, after: Summary) -> tuple[list[Row], list[Row]]:
    """The op types that changed, the largest saving first, and those that did not."""
    old, new = before.ops_by_type, after.ops_by_type
    rows = [Row(op, old.get(op, 0), new.get(op, 0), "" if op in old else "new") for op in old | new]
    rows.sort(key=lambda row: (row.after - row.before, -row.after, row.name))
    return [row for row in rows if row.before != row.after], [row for row in rows if row.before == row.after]


def total_rows(before: Summary, after: Summary) -> list[Row]:
    return [
        Row("ops", before.ops, after.ops, percent_text(before.ops, after.ops)),
        Row("size", before.bytes, after.bytes, percent_text(before.bytes, after.bytes), is_size=True),
    ]


def baseline_table(report: Report) -> Table | None:
    """The baseline's column beside the result's, if a gate failed against it."""
    old, new = report.missed_baseline, report.after
    if not (old and new):
        return None
    rows = [[row.name, *row.figures] for row in (*op_rows(old, new)[0], *total_rows(old, new))]
    return Table(f"{new.path} against the baseline", ["op", "baseline", "result", "change"], rows)


def release_table(report: Report) -> Table | None:
    if not report.models:
        return None
    rows = []
    for path, model in report.models.items():
        totals = total_rows(model.before, model.after) if model.before and model.after else []
        figures = [figure for row in totals for figure in row.figures[:2]] or [""] * 4
        rows.append([path, *figures, _outcome(model)])
    return Table("Models", ["model", "ops before", "after", "size before", "after", "result"], rows)


def _outcome(model: Report) -> str:
    if model.error or model.options.get("check"):
        return verdict(model)[0]
    mode, error = model.cost.mode if model.cost else "fp16", _loss(model)
    if error is not None:
        return f"{mode} with error {error:.2g}"
    return "verified" if model.verification.status == "passed" else "not verified"


def _loss(report: Report) -> float | None:
    """The measured error of a lossy export, or the largest in a release."""
    if report.models:
        return max((error for error in map(_loss, report.models.values()) if error is not None), default=None)
    if report.cost:
        return report.cost.error_l2
    return report.verification.error_l2 if report.command == "export" and report.options.get("fp16") else None


def tables(report: Report) -> list[Table]:
    """Those beside the op diff."""
    return [table for table in (release_table(report), baseline_table(report)) if table]


def unchanged_text(changed: list[Row], unchanged: list[Row]) -> str:
    return f"{count_text(len(unchanged), 'other op type' if changed else 'op type')} unchanged"


def subjects(report: Report) -> list[tuple[str, str]]:
    """The models that the report is about, each with its format."""
    before, after = report.before, report.after
    if report.models:
        return [(report.source, count_text(len(report.models), "model"))]
    if not before:
        return [(report.source, "")]
    if not after:
        return [(before.path, before.description)]
    if report.command != "export":
        return [(before.path, before.description), (after.path, after.description)]
    return [(before.path, " -> ".join(dict.fromkeys([before.description, after.description])))]


def verdict(report: Report) -> tuple[str, Tone]:
    if report.error:
        return f"failed (exit {report.exit_code})", "bad"
    if (error := _loss(report)) is not None:
        return f"lossy, with an error of {error:.2g}", "warning"
    if report.verification.status == "passed":
        return "verified", "good"
    if report.command == "bench":
        return "timed", ""
    if report.written:
        return "written, not verified", "warning"
    return ("check passed", "good") if report.gates or report.models else ("compared", "")


def facts(report: Report) -> list[Fact]:
    """Not the details of a mismatch or of a failed gate, which the error gives."""
    found = _note_facts(report.notes)
    if report.target not in (None, "portable"):
        found.append(Fact("Target", [str(report.target)]))
    if report.before and report.after and report.command != "bench":
        changes = report.interface_changes
        found.append(Fact("Interface", changes or ["unchanged"], "warning" if changes else ""))
        if report.command != "diff" and not report.options.get("check"):
            found.append(_verification_fact(report))
        found += _cost_facts(report)
    if report.latency and (lines := report.latency.lines()):
        found.append(Fact("Latency", lines, "warning" if report.latency.reason else ""))
    if passed := [f"{gate.name}: {gate.message}" for gate in report.gates if gate.passed]:
        found.append(Fact("Gates met", passed, "good"))
    if report.written:
        first, *rest = report.written
        others = f" and {count_text(len(rest), 'more file')}" if len(rest) > 3 else "".join(f", {one}" for one in rest)
        found.append(Fact("Wrote", [f"{first}{others} in {report.seconds:.1f} s"]))
    return found


def _verification_fact(report: Report) -> Fact:
    verification = report.verification
    if verification.status == "passed":
        sizes = [_clipped(f"with {inputs}") for inputs in dict.fromkeys(verification.input_sets) if inputs]
        others = verification.runtimes[1:]
        lines = [verification.summary(), *sizes[:_INPUT_SETS], *map(_runtime_line, others), *verification.caveats]
        if report.cost or report.options.get("max_error") is not None:
            return Fact("Compared", lines)
        return Fact("Verified", lines, "warning" if any(each.status == "unavailable" for each in others) else "good")
    if verification.status == "failed":
        return Fact("Verification", [f"failed in {verification.runtime}"], "bad")
    return Fact("Verification", [f"not verified: {verification.summary()}"], "warning")


def _cost_facts(report: Report) -> list[Fact]:
    if cost := report.cost:
        label = "Float16" if cost.mode == "fp16" else "Quantized"
        return [Fact(label, wording.layer_lines(cost)), Fact("Cost", wording.cost_lines(cost), "warning")]
    outputs = report.verification.outputs
    is_telling = report.command == "verify" or report.options.get("fp16")
    return [Fact("Outputs", wording.output_lines(outputs))] if outputs and is_telling else []


def _runtime_line(check: RuntimeCheck) -> str:
    if check.status == "passed":
        return f"also in {check.name} {check.version}; largest error {check.largest_error or 0:.2g}"
    return check.reason if check.status == "skipped" else f"but not in the target: {check.reason}"


def _clipped(listing: str) -> str:
    return listing if len(listing) <= _LINE_LENGTH else f"{listing[:_LINE_LENGTH].rsplit(', ', 1)[0]}, ..."


def _note_facts(notes: list[Note]) -> list[Fact]:
    groups: dict[str, list[Note]] = {}
    for note in (note for note in notes if note.kind != "pin"):  # The interface tells of those.
        groups.setdefault(_NOTE_LABELS.get(note.kind.partition("-")[0], "Normalized"), []).append(note)
    return [Fact(label, folded(group)) for label, group in groups.items()]


def folded(notes: list[Note]) -> list[str]:
    """A long list of one kind is cut short, but never a note with a before and an after: a repair or a rename."""
    lines = []
    left = Counter(note.kind for note in notes if not (note.before or note.after))
    long_kinds = {kind: total for kind, total in left.items() if total > _NOTES_OF_A_KIND + 1}
    for note in notes:
        if note.before or note.after or note.kind not in long_kinds:
            lines.append(note.message)
            continue
        left[note.kind] -= 1
        position = long_kinds[note.kind] - left[note.kind]
        if position <= _NOTES_OF_A_KIND:
            lines.append(note.message)
        if position == _NOTES_OF_A_KIND:
            lines.append(f"and {left[note.kind]} more like this; the JSON report of an export lists them all")
    return lines
