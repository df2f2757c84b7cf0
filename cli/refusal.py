"""A command line that cannot be parsed still gets the reports that it asks for."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from progopt.optimizers.errors import UsageError

if TYPE_CHECKING:
    from progopt.exporter.run import Run

_REPORT_OPTIONS = ("report", "json", "baseline")  # A report must not overwrite the baseline.


def refuse(command: click.Command, args: list[str], error: UsageError) -> None:
    """Raise `error` as a run of `command` would, if that command writes reports."""
    if not any(param.name == "report" for param in command.params):
        return
    options: list[click.Parameter] = [param for param in command.params if isinstance(param, click.Option)]
    lenient = click.Command(None, params=options, add_help_option=False)
    ctx = lenient.make_context(None, list(args), resilient_parsing=True, ignore_unknown_options=True)
    given = {name: ctx.params[name] for name in _REPORT_OPTIONS if ctx.params.get(name)}
    paths = [word for word in ctx.args if not word.startswith("-")]

    def work(run: Run) -> None:
        from progopt.exporter.options.config import find_config

        named = ctx.params.get("config")
        config = Path(named) if named else find_config() if "config" in ctx.params else None
        with run.recording(given, config, *paths):
            raise error

    from progopt.cli.results import run_and_print

    run_and_print(command.name or "", next(iter(paths), ""), work)
