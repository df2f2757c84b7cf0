"""`progopt rules`."""

from __future__ import annotations

import itertools
import json

import click

from progopt.cli import flags, terminal
from progopt.cli.terminal import Line


@click.command(cls=flags.Command)
@click.option("--json", "as_json", is_flag=True, help="Print them as JSON.")
@click.option("--markdown", is_flag=True, help="Print them as a page of the manual.")
def rules(as_json: bool, markdown: bool) -> None:
    """List every pass and rule, by family, with its equation.

    --skip and --only take the name of a rule or of a family.
    """
    from progopt.exporter.reports import catalog

    entries = catalog.entries()
    if as_json:
        terminal.print_text(json.dumps([vars(entry) for entry in entries], indent=2) + "\n")
    elif markdown:
        terminal.print_text(catalog.manual_page(entries))
    else:
        rows = iter(terminal.columns([[(entry.name, "cyan"), (entry.description, "")] for entry in entries], "<<"))
        lines: list[Line] = []
        for (formats, family), members in itertools.groupby(entries, lambda entry: (entry.formats, entry.family)):
            lines += [[], [(family, "bold"), (f"  {formats}", "dim")], *(next(rows) for _ in members)]
        terminal.print_lines(lines[1:])
