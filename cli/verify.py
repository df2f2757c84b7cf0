"""`progopt verify`."""

import click

from progopt.cli import flags
from progopt.cli.diff import MODEL_PAIR

_TARGET = flags.value("Verification", "--target", "NAME", "Also run NEW in this target's runtime.")
_FP16 = flags.Flag("Verification", "--fp16", is_flag=True, help="NEW computes in float16: use its tolerance.")
_BUDGET = flags.value("Verification", "--max-error", "X", "NEW is lossy: allow this error, and exit 1 above it.")


@click.command(
    cls=flags.SectionedCommand,
    params=[*MODEL_PAIR, _TARGET, *flags.VERIFICATION, _FP16, _BUDGET, *flags.RESHAPING, *flags.REPORTS],
)
def verify(old: str, new: str, **options: object) -> None:
    """Check that two models compute the same.

    They may be of different formats, such as a Paddle model and its conversion to ONNX.
    Exits 4 if they differ, and 5 if OLD cannot run. If NEW was pinned or cut, give the same flags here.
    """
    from progopt.cli.results import run_and_print
    from progopt.exporter.examine import two_models

    run_and_print("verify", old, lambda run: two_models.verify(run, new, flags.given(options)))
