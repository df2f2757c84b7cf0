"""`progopt bench`."""

import click

from progopt.cli import flags

_FLAGS: list[click.Parameter] = [
    click.Argument(["old"], metavar="MODEL", type=flags.PATH),
    click.Argument(["new"], metavar="[MODEL]", type=flags.PATH, required=False),
    flags.value("Runtime", "--target", "NAME", "Time in this target's runtime. Default: onnxruntime, or Paddle."),
    flags.value("Runtime", "--threads", "N", "Default: 1.", type=click.IntRange(1, 1024), default=1),
    flags.values("Inputs", "--sample", "FILE.npz", "Real inputs, by input name. The first is timed.", type=flags.PATH),
    flags.values("Inputs", "--dim", "NAME=N", "A named size of the generated inputs."),
    flags.values("Inputs", "--input-shape", "X:1,3,224,224", "The shape of a generated input."),
    flags.value("Inputs", "--seed", "N", "Seed of the generated inputs. Default: 0."),
    flags.value("Gates", "--max-latency", "RATIO", "Fail if the second model's time over the first's is more."),
    *flags.REPORTS,
]


@click.command(cls=flags.SectionedCommand, params=_FLAGS)
def bench(old: str, new: str | None, threads: int, **options: object) -> None:
    """Measure the inference time and memory of one model, or of two.

    Two models take turns, and their ratio comes with its spread. Exits 5 if a model cannot be run.
    """
    from progopt.cli.results import run_and_print
    from progopt.exporter.bench import stage

    run_and_print("bench", old, lambda run: stage.bench(run, new, flags.given(options), threads))
