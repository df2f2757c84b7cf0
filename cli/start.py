"""Reads a well-formed `progopt export` without click, whose loading is a tenth of a small export.

Every other command line goes to click: help, completion, mistakes, rare spellings and the other commands.
"""

from __future__ import annotations

import os
import sys
from typing import Any, NoReturn

from progopt.cli.export_run import run_export
from progopt.optimizers.host import system

_WITHOUT_A_FLAG = ("avoid_op", "passes")


def main(prog_name: str) -> NoReturn:
    is_export = sys.argv[1:2] == ["export"] and not os.environ.get("_PROGOPT_COMPLETE")
    if is_export and system.SHELL_EXPANDS_WORDS and (words := read_export(sys.argv[2:])):
        run_export(*words)
        sys.exit(0)
    from progopt.cli.main import cli

    sys.exit(cli(prog_name=prog_name))


def read_export(args: list[str]) -> tuple[str, str | None, str | None, dict[str, object]] | None:
    """The arguments of `run_export` as click would give them, or None where click must decide."""
    from progopt.exporter.options.fields import Options

    types = {name: spelled for name, spelled in Options.__annotations__.items() if name not in _WITHOUT_A_FLAG}
    names = {f"--{name.replace('_', '-')}": name for name in (*types, "config")} | {"-o": "output"}
    switches = {flag: name for flag, name in names.items() if types.get(name, "").startswith("bool")}
    words, paths, given = iter(args), [], dict[str, Any]()
    for word in words:
        if not word.startswith("-"):
            paths.append(word)
        elif name := switches.get(word):
            given[name] = True
        elif word.startswith("--no-") and (name := switches.get(f"--{word[5:]}")):
            given[name] = False
        elif (name := names.get(word)) and not (text := next(words, "-")).startswith("-"):
            is_repeatable = types.get(name, "").startswith(("Sequence", "Mapping"))
            given[name] = (*given.get(name, ()), text) if is_repeatable else text
        else:
            return None
    if len(paths) not in (1, 2):
        return None
    return paths[0], paths[1] if paths[1:] else None, given.pop("config", None), given
