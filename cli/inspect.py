"""`progopt inspect`."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

import click

from progopt.cli import flags, terminal
from progopt.cli.terminal import Line
from progopt.exporter.reports.text import size_text

if TYPE_CHECKING:
    from progopt.exporter.examine.inspection import Inspection


@click.command(cls=flags.Command)
@click.argument("model", type=flags.PATH)
@click.option("--program", "with_program", is_flag=True, help="Also print the variables and ops of every block.")
@click.option("--json", "as_json", is_flag=True, help="Print the facts as JSON.")
def inspect(model: str, with_program: bool, as_json: bool) -> None:
    """Show a model's interface, ops, sizes and problems."""
    from dataclasses import asdict

    from progopt.exporter.examine.inspection import inspect_model

    found = inspect_model(model, with_program=with_program, with_hashes=as_json)
    if as_json:
        facts = asdict(found)
        terminal.print_text(json.dumps(facts.pop("summary") | facts, indent=2) + "\n")
    else:
        listing: list[Line] = [[(line, "" if line.startswith(" ") else "bold")] for line in found.program]
        terminal.print_lines([*_overview(found), *([[], *listing] if listing else [])])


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
