"""`progopt export`."""

from __future__ import annotations

import click

from progopt.cli import flags
from progopt.cli.completion import complete_rules
from progopt.cli.export_run import run_export
from progopt.cli.flags import PATH, Flag, switch, value, values

_FLAGS: list[click.Parameter] = [
    click.Argument(["source"], metavar="SRC", type=PATH),
    click.Argument(["destination"], metavar="[DST]", type=PATH, required=False),
    value("Output", "-o --output", "DST", "A file, or a folder that ends in '/'.", type=PATH),
    Flag("Output", "--external-data/--no-external-data", help="Default: as the source, and external past 2 GB."),
    switch("Output", "--all", "SRC is a folder: export every model in it, and copy its other files."),
    flags.TARGET,
    Flag("Verification", "--verify/--no-verify", help="Require or skip it. Default: wherever the source can run."),
    *flags.VERIFICATION,
    switch("Rules", "--normalize-only", "Repair and tidy, but do not optimize."),
    values("Rules", "--skip", "NAME", "Leave out a rule or a family.", shell_complete=complete_rules),
    values("Rules", "--only", "NAME", "Optimize with just this rule or family.", shell_complete=complete_rules),
    switch("Rules", "--keep-output-names", "Keep the fetch shims that output names depend on."),
    switch("Rules", "--keep-stack-traces", "Keep the author's stack traces."),
    *flags.RESHAPING,
    value("Conversion", "--opset", "N", "Convert to this ONNX opset, and use its ops."),
    switch("Conversion", "--fp16", "Compute in float16 where that is safe. Inputs and outputs stay float32."),
    values("Conversion", "--keep-float", "NAME", "Leave ops of this name or type out of --fp16 and --quantize."),
    value("Conversion", "--quantize", "int8|int4", "Store the weights as integers, and say what that costs."),
    values("Conversion", "--calibrate", "PATH", "Real inputs to learn from: .npz files or a folder.", type=flags.PATH),
    value("Conversion", "--max-error", "X", "The error that --quantize or --fp16 may cause, such as 0.05."),
    switch("Gates", "--check", "Write nothing, and fail if an export would change the model."),
    value("Gates", "--max-ops", "N", "Fail on more ops."),
    value("Gates", "--max-size", "50MB", "Fail on larger files."),
    value("Gates", "--max-latency", "RATIO", "Fail if the result's time over the source's is more, beyond noise."),
    values("Gates", "--forbid-op", "OP", "Fail if the result has this op type."),
    value("Gates", "--baseline", "FILE", "Fail on a regression from this JSON report.", type=PATH),
    switch("Gates", "--update-baseline", "Accept the result as the new baseline."),
    *flags.REPORTS,
    switch("Reports", "--bench", "Time the source and the result in the target's runtime."),
    switch("Reports", "--profile", "Print time and hits for each stage and rule."),
    value("Other", "--config", "FILE", "Options from TOML. Default: progopt.toml or [tool.progopt].", type=PATH),
]


@click.command(cls=flags.SectionedCommand, params=_FLAGS, short_help="Normalize, optimize, verify and write a model.")
def export(source: str, destination: str | None, config: str | None, **options: object) -> None:
    """Normalize, optimize, verify and write a model, and print the op diff.

    SRC is a model file, a Paddle prefix, or a folder that holds one model. With --all it is a folder of models.
    Without DST, the result goes beside the source with .opt in its name. On any exit but 0, the destination is as
    it was.
    """
    run_export(source, destination, config, flags.given(options))
