"""A report as one HTML page, which runs no script and loads nothing."""

from __future__ import annotations

import html
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from progopt import __version__
from progopt.exporter.reports import outline
from progopt.exporter.reports.outline import Fact, Row
from progopt.exporter.reports.text import count_text, plain, size_text

if TYPE_CHECKING:
    from progopt.exporter.lossy.cost import LayerCost
    from progopt.exporter.reports.report import Report
    from progopt.exporter.reports.summary import Summary

_LAYERS_SHOWN = 15
_LEGEND = '<span class="legend"><i class="before"></i>before<i class="after"></i>after</span>'


def render(report: Report) -> str:
    words, tone = outline.verdict(report)
    subjects = outline.subjects(report)
    models = " → ".join(_text(path) + (f" <small>{_text(kind)}</small>" if kind else "") for path, kind in subjects)
    body = "\n".join(_sections(report))
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>progopt {report.command}: {_text(subjects[0][0])}</title>
<style>
{Path(__file__).with_suffix(".css").read_text(encoding="utf-8")}</style>
</head>
<body>
<header><p>progopt {report.command} <span id="verdict" class="{tone}">{words}</span></p><h1>{models}</h1></header>
{body}
<footer>progopt {__version__}</footer>
</body>
</html>
"""


def _sections(report: Report) -> list[str]:
    facts = [Fact("Error", [report.error.message, *report.error.hints], "bad")] if report.error else []
    facts += outline.facts(report) + ([Fact("Warnings", report.warnings, "warning")] if report.warnings else [])
    sections = [f'<section id="summary"><dl>{"".join(map(_fact, facts))}</dl></section>']
    if report.before and report.after:
        sections = [_totals(report.before, report.after), *sections, _op_chart(report.before, report.after)]
    sections += [
        f"<section><h2>{_text(one.title)}</h2>{_table(one.header, one.rows)}</section>"
        for one in outline.tables(report)
    ]
    if report.cost and (shares := [layer for layer in report.cost.layers if layer.share is not None]):
        sections.append(_error_chart(shares))
    if report.fired:
        rows = [(rule.name, rule.hits, rule.equation) for rule in report.fired]
        sections.append(_section("rules", "Rules fired", _table(["Rule", "Hits", "What it does"], rows)))
    for path, model in (report.models or {}).items():
        inner = "\n".join(_sections(model)).replace(' id="', ' class="')  # An id stands once on a page.
        sections.append(f"<details{' open' * bool(model.error)}><summary>{_text(path)}</summary>{inner}</details>")
    return sections + _details(report)


def _text(value: object) -> str:
    return html.escape(plain(str(value)))


def _section(anchor: str, title: str, content: str) -> str:
    return f'<section id="{anchor}"><h2>{title}</h2>{content}</section>'


def _fact(fact: Fact) -> str:
    lines = "".join(f"<div>{_text(line)}</div>" for line in fact.lines)
    return f'<dt class="{fact.tone}">{fact.label}</dt><dd>{lines}</dd>'


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    head = "".join(f"<th>{title}</th>" for title in header)
    body = "\n".join(f"<tr>{''.join(f'<td>{_text(cell)}</td>' for cell in row)}</tr>" for row in rows)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def _bars(row: Row, full: int) -> str:
    bars = (
        f'<div class="{side}" style="width:{100 * figure / max(full, 1):.2f}%"></div>'
        for side, figure in (("before", row.before), ("after", row.after))
    )
    return f'<div class="bars" aria-hidden="true">{"".join(bars)}</div>'


def _totals(before: Summary, after: Summary) -> str:
    cards = []
    for row in outline.total_rows(before, after):
        old, new, change = row.figures
        figures = f'<p class="figure">{old} → {new} <small>{change} {row.remark}</small></p>'
        cards.append(_section(row.name, row.name.title(), figures + _bars(row, max(row.before, row.after))))
    return f'<div class="cards">{"".join(cards)}</div>'


def _op_chart(before: Summary, after: Summary) -> str:
    changed, unchanged = outline.op_rows(before, after)
    full = max((max(row.before, row.after) for row in changed + unchanged), default=0)

    def chart(rows: list[Row]) -> str:
        head = f"<tr><th>Op</th><th>Before</th><th>After</th><th>Change</th><th>{_LEGEND}</th></tr>"
        body = "\n".join(
            f"<tr><td>{_text(row.name)}{' <mark>new</mark>' if row.remark else ''}</td>"
            f"{''.join(f'<td>{figure}</td>' for figure in row.figures)}<td>{_bars(row, full)}</td></tr>"
            for row in rows
        )
        return f'<table class="chart"><thead>{head}</thead><tbody>{body}</tbody></table>' if rows else ""

    rest = f"<details><summary>{outline.unchanged_text(changed, unchanged)}</summary>{chart(unchanged)}</details>"
    return _section("op-types", "Ops by type", chart(changed) + (rest if unchanged else ""))


def _error_chart(layers: list[LayerCost]) -> str:
    layers = sorted(layers, key=lambda layer: -(layer.share or 0))
    full = layers[0].share or 1

    def chart(shown: list[LayerCost]) -> str:
        body = "\n".join(
            f"<tr><td>{_text(layer.name)}</td><td>{_text(layer.form)}</td><td>{layer.share or 0:.1%}</td>"
            f'<td><div class="bars" aria-hidden="true">'
            f'<div class="after" style="width:{100 * (layer.share or 0) / full:.2f}%"></div></div></td></tr>'
            for layer in shown
        )
        head = "<tr><th>Layer</th><th>Form</th><th>Share</th><th></th></tr>"
        return f'<table class="shares"><thead>{head}</thead><tbody>{body}</tbody></table>'

    content = "<p><small>Each layer's share of the squared error, measured with it alone converted.</small></p>"
    content += chart(layers[:_LAYERS_SHOWN])
    if rest := layers[_LAYERS_SHOWN:]:
        content += f"<details><summary>{count_text(len(rest), 'more layer')}</summary>{chart(rest)}</details>"
    return _section("error-shares", "Error by layer", content)


def _details(report: Report) -> list[str]:
    sides = [(side, model) for side, model in (("before", report.before), ("after", report.after)) if model]
    if not sides:
        return []
    last = sides[-1][1]
    ports = [("input", port.name, port.type) for port in last.inputs]
    ports += [("output", port.name, port.type) for port in last.outputs]
    files = [
        (side, file.name, size_text(file.bytes), file.sha256 or "") for side, model in sides for file in model.files
    ]
    return [
        _section("interface", "Interface", _table(["Role", "Name", "Type"], ports)),
        _section("files", "Files", _table(["Model", "File", "Size", "SHA-256"], files)),
    ]
