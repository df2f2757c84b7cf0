"""The options that commands share. Values stay text here: `exporter.parsing` reads them for every front end."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import click

from progopt.cli import terminal

PATH = click.Path(readable=False)  # It only completes file names: the pipeline has better errors than click's.


class Flag(click.Option):
    def __init__(self, section: str, *names: str, **settings: Any) -> None:
        super().__init__(names, **settings)
        self.section = section


class Command(click.Command):
    def get_help_option(self, ctx: click.Context) -> click.Option | None:
        """Help goes out like any result: to click, a closed pipe is exit 1, which here means a failed gate."""
        if option := super().get_help_option(ctx):
            option.callback = _print_help
        return option


def _print_help(ctx: click.Context, _: click.Parameter, is_given: bool) -> None:
    if is_given and not ctx.resilient_parsing:
        terminal.print_text(ctx.get_help() + "\n")
        ctx.exit()


class SectionedCommand(Command):
    """Lists its options under the titles of their sections."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for param in self.get_params(ctx):
            if record := param.get_help_record(ctx) if isinstance(param, click.Option) else None:
                sections.setdefault(param.section if isinstance(param, Flag) else "Other", []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records, col_max=24)


def value(section: str, name: str, metavar: str, help: str, **settings: Any) -> Flag:
    return Flag(section, *name.split(), metavar=metavar, help=help, **settings)


def values(section: str, name: str, metavar: str, help: str, **settings: Any) -> Flag:
    return value(section, name, metavar, f"{help} Repeatable.", multiple=True, **settings)


class _Switch(Flag):
    def get_help_record(self, ctx: click.Context) -> tuple[str, str]:
        return self.opts[0], self.help or ""


def switch(section: str, name: str, help: str) -> Flag:
    """With an unlisted `--no-` form, which overrides a config file."""
    return _Switch(section, f"{name}/--no-{name[2:]}", help=help)


def given(flags: Mapping[str, object]) -> dict[str, object]:
    """Only the flags that the user typed."""
    ctx = click.get_current_context()
    typed = click.core.ParameterSource.COMMANDLINE
    return {name: flag for name, flag in flags.items() if ctx.get_parameter_source(name) is typed}


VERIFICATION = [
    values("Verification", "--sample", "FILE.npz", "Real inputs, by input name.", type=PATH),
    value("Verification", "--atol", "X", "Absolute tolerance. Default: by dtype and the output's scale."),
    value("Verification", "--rtol", "X", "Relative tolerance. Default: by dtype."),
    value("Verification", "--seed", "N", "Seed of the generated inputs. Default: 0."),
    values("Verification", "--custom-ops", "LIB", "A library of custom ops for onnxruntime to load.", type=PATH),
]
TARGET = value("Target", "--target", "NAME", "Where the model will run: see `progopt targets`. Default: portable.")
RESHAPING = [
    values("Sizes and cuts", "--dim", "NAME=N", "Pin a named size in every input and output."),
    values("Sizes and cuts", "--input-shape", "X:1,3,224,224", "Pin the shape of an input."),
    value("Sizes and cuts", "--batch", "N|NAME", "Change a fixed batch size, or open it under a name."),
    values("Sizes and cuts", "--inputs", "A,B", "Cut the model: start at these values."),
    values("Sizes and cuts", "--outputs", "C,D", "Cut the model: end at these values."),
]
REPORTS = [
    switch("Reports", "--json", "Print the report as JSON."),
    values("Reports", "--report", "FILE", "Write a .json, .md or .html report, on failure too.", type=PATH),
]
