"""Runs `export`, `diff` or `verify`, and prints its report whatever the outcome."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from progopt.cli import terminal
from progopt.cli.progress import ProgressBar
from progopt.cli.terminal import Line
from progopt.exporter.failures import RejectedError
from progopt.exporter.reports import outline
from progopt.exporter.reports.outline import Row
from progopt.optimizers.errors import WriteError

if TYPE_CHECKING:
    from progopt.exporter.reports.report import Report
    from progopt.exporter.reports.summary import Summary
    from progopt.exporter.run import Run

_STYLES = {"": "bold", "good": "bold green", "warning": "bold yellow", "bad": "bold red"}
_IDLE_SECONDS = 0.0005  # A rule with no hit that took less than this is not worth a line.


def run_and_print(command: str, source: str, work: Callable[[Run], None]) -> None:
    watcher = ProgressBar()
    try:
        from progopt.exporter.run import Run

        run = Run(command, source, watcher)
        run.report.stages["start"] = watcher.elapsed
        try:
            work(run)
        finally:
            watcher.settle()
            _print(run.report, as_json=run.options.json)
    finally:
        watcher.settle()


def _print(report: Report, *, as_json: bool) -> None:
    try:
        if as_json:
            terminal.print_text(report.to_json())
        elif (report.latency or (report.before and report.after)) and isinstance(report.error, RejectedError | None):
            terminal.print_lines(_lines(report))
        elif report.models:
            terminal.print_lines(_release_lines(report))
    except WriteError as error:
        if not (report.written or report.error):  # Otherwise the exit code has more to tell than this.
            raise
        report.warnings.append(error.message)
    terminal.print_warnings(report.warnings)


def _lines(report: Report) -> list[Line]:
    lines: list[Line] = [[(path, "bold"), (f"  {kind}", "")] for path, kind in outline.subjects(report)]
    if report.before and report.after and report.command not in ("verify", "bench"):
        lines += [[], *_op_diff(report.before, report.after)]
    lines += _table(outline.baseline_table(report), with_title=True)
    facts = [((fact.label, _STYLES[fact.tone]), fact.lines) for fact in outline.facts(report)]
    lines += [[], *terminal.labelled(facts)]
    return lines + (_profile(report) if report.options.get("profile") else [])


def _release_lines(report: Report) -> list[Line]:
    [(path, kind)] = outline.subjects(report)
    lines: list[Line] = [[(path, "bold"), (f"  {kind}", "")], *_table(outline.release_table(report))]
    for model in (report.models or {}).values():
        lines += _table(outline.baseline_table(model), with_title=True)
    facts = [((fact.label, _STYLES[fact.tone]), fact.lines) for fact in outline.facts(report)]
    return [*lines, [], *terminal.labelled(facts)]


def _table(table: outline.Table | None, *, with_title: bool = False) -> list[Line]:
    if table is None:
        return []
    rows = [terminal.heading(*table.header), *([(cell, "") for cell in row] for row in table.rows)]
    title: list[Line] = [[(table.title, "bold")]] if with_title else []
    return [[], *title, *terminal.columns(rows, "<" + ">" * (len(table.header) - 1))]


def _op_diff(before: Summary, after: Summary) -> list[Line]:
    changed, unchanged = outline.op_rows(before, after)
    rows = [_row(row, "") for row in changed] + [_row(row, "bold") for row in outline.total_rows(before, after)]
    table = terminal.columns([terminal.heading("op", "before", "after", "change"), *rows], "<>>><")
    if unchanged:
        table.insert(1 + len(changed), [(f"  {outline.unchanged_text(changed, unchanged)}", "dim")])
    return table


def _row(row: Row, style: str) -> Line:
    before, after, change = row.figures
    colour = "green" if row.after < row.before else "yellow" if row.after > row.before else ""
    return [(row.name, style), (before, style), (after, style), (change, f"{style} {colour}"), (row.remark, colour)]


def _profile(report: Report) -> list[Line]:
    def milliseconds(seconds: float) -> tuple[str, str]:
        return f"{1000 * seconds:.1f} ms", ""

    stages = [[(name, ""), milliseconds(seconds)] for name, seconds in report.stages.items()]
    stages.append([("total", "bold"), milliseconds(report.seconds)])
    busy = [rule for rule in report.rules if rule.hits or rule.seconds >= _IDLE_SECONDS]
    busy.sort(key=lambda rule: -rule.seconds)
    rules = [[(rule.name, ""), (str(rule.hits), ""), milliseconds(rule.seconds)] for rule in busy]
    if idle := [rule.seconds for rule in report.rules if rule not in busy]:
        rules.append([(f"{len(idle)} more", "dim"), ("0", ""), milliseconds(sum(idle))])
    return [
        [],
        *terminal.columns([terminal.heading("stage", "time"), *stages], "<>"),
        [],
        *terminal.columns([terminal.heading("rule", "hits", "time"), *rules], "<>>"),
    ]
