"""The `progopt` command: its subcommands, and how every ending becomes an exit code."""

from __future__ import annotations

import sys
from typing import Any, NoReturn

import click

from progopt import __version__
from progopt.cli import flags, process
from progopt.cli.bench import bench
from progopt.cli.completion import completion
from progopt.cli.diff import diff
from progopt.cli.export import export
from progopt.cli.inspect import inspect
from progopt.cli.peers import refuse_unknown_command, usage_error
from progopt.cli.refusal import refuse
from progopt.cli.rules import rules
from progopt.cli.targets import targets
from progopt.cli.verify import verify

_EXIT_CODES = """\b
Exit codes:
  0  done                           5  required verification could not run
  1  a gate failed                  6  the result cannot be written
  2  wrong usage                   70  a bug, or out of memory
  3  unreadable or invalid model  130  interrupted
  4  the result differs
"""


class _Commands(flags.Command, click.Group):
    def main(self, *args: Any, **settings: Any) -> NoReturn:
        settings["standalone_mode"] = False
        try:
            code: int | None = super().main(*args, **settings)
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            code = error.exit_code
        except click.UsageError as error:
            code = process.fail(usage_error(error))
        except click.Abort:  # Its word for Ctrl-C.
            code = process.fail(KeyboardInterrupt())
        except (Exception, KeyboardInterrupt) as failure:
            code = process.fail(failure)
        sys.exit(code)

    def invoke(self, ctx: click.Context) -> int | None:
        """Click would take an EOFError for Ctrl-C, and any broken pipe for that of stdout."""
        args = list(ctx.args)
        try:
            super().invoke(ctx)
        except click.UsageError as error:
            if error.ctx and error.ctx.command is not self:
                refuse(error.ctx.command, args, usage_error(error))
            raise
        except (EOFError, OSError, KeyboardInterrupt) as failure:
            return process.fail(failure)
        return None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if not ctx.resilient_parsing:
            refuse_unknown_command(args[0], list(self.commands))
        return super().resolve_command(ctx, args)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    "progopt",
    cls=_Commands,
    commands=[export, inspect, diff, verify, bench, targets, rules, completion],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog=_EXIT_CODES,
)
@click.version_option(__version__, "-V", "--version", message="progopt %(version)s")
def cli() -> None:
    """Normalize, optimize and verify saved ONNX and Paddle inference models.

    \b
    Start with:  progopt export model.onnx -o dist/
    """


def main() -> None:
    process.run(f"{__name__}:cli")
