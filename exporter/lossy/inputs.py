"""Which real inputs a lossy export learns from, and which it is judged on."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from progopt.exporter.lossy.cost import Origin
from progopt.exporter.lossy.shelf import Shelf, scratch_errors
from progopt.exporter.options.fields import Options
from progopt.exporter.verify.inputs.ports import is_fixed
from progopt.exporter.verify.inputs.samples import read_sample
from progopt.exporter.verify.runtimes import runtime_for
from progopt.optimizers.errors import UsageError
from progopt.optimizers.ir import Program

_MOST_HELD_OUT = 8  # Their outputs stay in memory.


class Inputs(NamedTuple):
    learned: Sequence[Path]
    judged: Sequence[Path]  # What the choices go by. Empty for generated inputs.
    origin: Origin  # Of those.


def divide(program: Program, options: Options, shelf: Shelf) -> Inputs:
    paths = [file for path in options.calibrate for file in npz_files(Path(path))]
    samples = [Path(path) for path in options.sample]
    if samples and (options.max_error is not None or len(paths) < 2):
        return Inputs(paths, samples, "sample")
    if not paths:
        return Inputs((), (), "generated")
    paths = paths if len(paths) > 1 else _cut_along_batch(paths[0], program, shelf)
    if len(paths) == 1:
        return Inputs(paths, paths, "calibration")
    # A budget is a promise, so it rests on more than one set where there are that many.
    count = max(len(paths) // 4, 1 if options.max_error is None else min(2, len(paths) // 2))
    count = min(count, _MOST_HELD_OUT)
    return Inputs(paths[:-count], paths[-count:], "held-out")


def npz_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = sorted(file for file in path.iterdir() if file.suffix.lower() == ".npz" and not file.name.startswith("."))
    if not files:
        raise UsageError(
            f"--calibrate {path} holds no .npz file",
            "Save each set of real inputs under their names: numpy.savez('inputs_0.npz', x=x)",
        )
    return files


def _cut_along_batch(path: Path, program: Program, shelf: Shelf) -> list[Path]:
    """One file as up to four, if all inputs have a free first axis of the same size."""
    ports = runtime_for(program).ports(program)
    if not all(port.shape and not is_fixed(port.shape[0]) and port.kind != "O" for port in ports):
        return [path]
    arrays = {name: np.asarray(array) for name, array in read_sample(path, ports).items()}
    sizes = {len(array) for array in arrays.values()}
    if len(sizes) != 1 or (size := sizes.pop()) < 2:
        return [path]
    parts = []
    for rows in np.array_split(np.arange(size), min(size, 4)):
        parts.append(shelf.new_path(".npz"))
        with scratch_errors():
            np.savez(parts[-1], allow_pickle=False, **{name: array[rows] for name, array in arrays.items()})
    return parts
