"""A report for a job summary or a pull request."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from progopt.exporter.reports import outline
from progopt.exporter.reports.text import count_text, plain

if TYPE_CHECKING:
    from progopt.exporter.reports.report import Report
    from progopt.exporter.reports.summary import Summary

_MARKS = {"good": "✅ ", "warning": "⚠️ ", "bad": "❌ ", "": ""}
_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}
# An underscore within a word starts no emphasis. The last group is what a forge turns into links, mentions and emoji.
_ACTIVE = re.compile(r"[\\`*\[\]|~$<>&]|(?<![^\W_])_|_(?![^\W_])|([@#!](?=\w)|:(?=//|[\w+-]+:)|(?<=www)\.)")


def escape(text: str) -> str:
    """Text that renders as itself."""

    def defuse(match: re.Match[str]) -> str:
        return f"{match[0]}<!---->" if match[1] else _ENTITIES.get(match[0], f"\\{match[0]}")

    return _ACTIVE.sub(defuse, plain(text))


def escape_around_code(text: str) -> str:
    """For progopt's own text, whose backticks mark code."""
    return "`".join(part if index % 2 else escape(part) for index, part in enumerate(text.split("`")))


def table(header: Sequence[str], rule: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rule, *rows])


def render(report: Report) -> str:
    words, tone = outline.verdict(report)
    models = [escape(path) + (f" ({escape(kind)})" if kind else "") for path, kind in outline.subjects(report)]
    parts = [f"## {_MARKS[tone]}progopt {report.command}: {words}", f"**Model:** {' → '.join(models)}"]
    if report.error:
        parts.append(_item("Error", [report.error.message, *report.error.hints]))
    if report.before and report.after:
        parts += _diff(report.before, report.after)
    for title, header, cells in outline.tables(report):
        listing = table(header, [":--", *["--:"] * (len(header) - 1)], (list(map(escape, row)) for row in cells))
        parts += [f"**{escape(title)}**", listing]
    items = [_item(fact.label, fact.lines) for fact in outline.facts(report)]
    parts.append("\n".join(items + ([_item("Warnings", report.warnings)] if report.warnings else [])))
    if report.fired:
        rows = ([escape(rule.name), str(rule.hits), escape_around_code(rule.equation)] for rule in report.fired)
        listing = table(["Rule", "Hits", "What it does"], [":--", "--:", ":--"], rows)
        title = f"{count_text(len(report.fired), 'rule')} fired"
        parts.append(f"<details><summary>{title}</summary>\n\n{listing}\n\n</details>")
    for path, model in (report.models or {}).items():
        is_open = " open" if model.error else ""
        parts.append(f"<details{is_open}><summary>{html.escape(plain(path))}</summary>\n\n{render(model)}\n</details>")
    return "\n\n".join(filter(None, parts)) + "\n"


def _diff(before: Summary, after: Summary) -> list[str]:
    changed, unchanged = outline.op_rows(before, after)
    rows = [[escape(row.name) + (" *(new)*" if row.remark else ""), *row.figures] for row in changed]
    for row in outline.total_rows(before, after):
        old, new, change = row.figures
        rows.append([f"**{cell}**" for cell in (row.name, old, new, f"{change} {row.remark}".strip())])
    listing = table(["Op", "Before", "After", "Change"], [":--", "--:", "--:", "--:"], rows)
    return [listing, f"{outline.unchanged_text(changed, unchanged)}." if unchanged else ""]


def _item(label: str, lines: list[str]) -> str:
    if len(lines) == 1:
        return f"- **{label}:** {escape(lines[0])}"
    return "\n".join([f"- **{label}:**", *(f"  - {escape(line)}" for line in lines)])
