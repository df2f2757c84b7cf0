"""`progopt inspect`."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

import click

from progopt.cli import flags, terminal
from progopt.cli.terminal import Line
from progopt.exporter.reports.text import size_text

if TYPE_CHECKING:
    from progopt.exporter.examine.fit import Fit
    from progopt.exporter.examine.inspection import Inspection


@click.command(cls=flags.Command)
@click.argument("model", type=flags.PATH)
@click.option("--target", metavar="NAME", help="List what this target cannot run, and what an export would lower.")
@click.option("--dim", metavar="NAME=N", multiple=True, help="With --target, pin a named size. Repeatable.")
@click.option("--input-shape", metavar="X:1,3,224,224", multiple=True, help="With --target, pin an input. Repeatable.")
@click.option("--program", "with_program", is_flag=True, help="Also print the variables and ops of every block.")
@click.option("--json", "as_json", is_flag=True, help="Print the facts as JSON.")
def inspect(model: str, with_program: bool, as_json: bool, **options: object) -> None:
    """Show a model's interface, ops, sizes and problems."""
    from dataclasses import asdict

    from progopt.exporter.examine.inspection import inspect_model

    found = inspect_model(model, with_program=with_program, with_hashes=as_json, **flags.given(options))
    if as_json:
        facts = asdict(found)
        terminal.print_text(json.dumps(facts.pop("summary") | facts, indent=2) + "\n")
    else:
        listing: list[Line] = [[(line, "" if line.startswith(" ") else "bold")] for line in found.program]
        terminal.print_lines(
            [*_overview(found), *(_fit(found.target) if found.target else []), *([[], *listing] if listing else [])]
        )


def _overview(found: Inspection) -> list[Line]:
    summary = found.summary
    ports = [
        [(role, "dim"), (port.name, ""), (port.type, "")]
        for role, listed in (("input", summary.inputs), ("output", summary.outputs))
        for port in listed
    ]
    by_count = sorted(summary.ops_by_type.items(), key=lambda item: -item[1])
    ops = [[(op, ""), (str(count), "")] for op, count in by_count] + [[("ops", "bold"), (str(summary.ops), "bold")]]
    facts = {
        "Size": [size_text(summary.bytes) + (f" in {len(summary.files)} files" if len(summary.files) > 1 else "")],
        "Weights": [f"{size_text(size)} of {dtype}" for dtype, size in found.weight_bytes.items()] or ["none"],
        "Problems": found.problems or ["none"],
    }
    return [
        [(summary.path, "bold"), (f"  {summary.description}", "")],
        *([[], *terminal.columns(ports, "<<<")] if ports else []),
        [],
        *terminal.columns([terminal.heading("op", "count"), *ops], "<>"),
        [],
        *terminal.labelled([((label, "bold"), lines) for label, lines in facts.items()]),
    ]


def _fit(fit: Fit) -> list[Line]:
    def outcome(left: int | None) -> tuple[str, str]:
        return ("unknown", "dim") if left is None else (f"{left} left", "red") if left else ("lowered", "green")

    rows = [[(f"{op.op} {op.detail}".strip(), ""), (str(op.count), ""), outcome(op.left)] for op in fit.unsupported]
    table = terminal.columns([terminal.heading("cannot run", "count", "on export"), *rows], "<><")
    if not fit.can_export:
        verdict = "an export would be refused"
    elif fit.unsupported or fit.lowerings:
        verdict = "an export would be written"
    else:
        verdict = "nothing is known that it cannot run"
    facts = {
        "Target": [f"{fit.name}: {verdict}", *fit.remarks],
        "Lowers": [f"{name} ({count})" for name, count in fit.lowerings.items()],
    }
    style = "bold" if fit.can_export else "bold red"
    labelled = terminal.labelled([((label, style), lines) for label, lines in facts.items()])
    return [*([[], *table] if rows else []), [], *labelled]
