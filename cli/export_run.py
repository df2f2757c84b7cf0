"""What `progopt export` does once its words have been read. It needs no click."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

from progopt.optimizers.errors import UsageError

if TYPE_CHECKING:
    from progopt.exporter.run import Run


def run_export(source: str, destination: str | None, config: str | None, given: dict[str, object]) -> None:
    """`given` has only the flags that the user typed."""
    is_positional = destination is not None and "output" not in given
    if destination is not None:
        _check_destination(destination, given)
        given["output"] = destination

    def work(run: Run) -> None:
        from progopt.exporter import pipeline
        from progopt.exporter.options.config import find_config

        run.is_output_positional = is_positional
        pipeline.export(run, given, find_config() if config is None else Path(config))

    from progopt.cli.results import run_and_print

    run_and_print("export", source, work)


def _check_destination(destination: str, given: dict[str, object]) -> None:
    """Other tools take several values after one flag. Here the second would silently become the destination."""
    for name, pattern in (("input_shape", r"[^/]+:[\d\[(][\d,x\])]*"), ("dim", r"[^/]+=\d+")):
        if name in given and re.fullmatch(pattern, destination):
            flag = f"--{name.replace('_', '-')}"
            raise UsageError(f"'{destination}' is not a destination", f"Repeat the flag: {flag} {destination}")
    if given.get("output", destination) != destination:
        raise UsageError(
            f"two destinations are given: '{destination}' and '{given['output']}'",
            "Give one model and one destination. A flag takes one value; repeat it for more.",
        )
