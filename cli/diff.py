"""`progopt diff`."""

import click

from progopt.cli import flags

MODEL_PAIR = [click.Argument(["old"], type=flags.PATH), click.Argument(["new"], type=flags.PATH)]


@click.command(cls=flags.SectionedCommand, params=[*MODEL_PAIR, *flags.REPORTS])
def diff(old: str, new: str, **options: object) -> None:
    """Print the op diff and interface changes of two models."""
    from progopt.cli.results import run_and_print
    from progopt.exporter.examine import two_models

    run_and_print("diff", old, lambda run: two_models.diff(run, new, flags.given(options)))
