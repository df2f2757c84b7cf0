"""A source with a fixed batch, run as often as it takes to stand for a model with another one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from progopt.exporter import formats
from progopt.exporter.options.fields import Options
from progopt.exporter.transform import adapt
from progopt.exporter.verify.inputs.ports import Feed, Port
from progopt.exporter.verify.inputs.samples import read_sample
from progopt.exporter.verify.runtimes.base import CannotRun, Run, Session
from progopt.optimizers import driver, registry
from progopt.optimizers.errors import UsageError
from progopt.optimizers.ir import Array
from progopt.optimizers.ir.history import History
from progopt.optimizers.ir.rows import Batching, Rows
from progopt.optimizers.rewriter import Settings

_OPEN_BATCH = "rows_of_the_batch"  # The search for sizes knows a batch by that word.


def batching_of(source: Path, options: Options) -> Batching | None:
    """Where the inputs and outputs have their rows, as an export finds it."""
    if options.batch is None:
        return None
    program = formats.load(source)
    adapt(program, replace(options, dim={}, input_shape={}, batch=None))
    driver.normalize(program, registry.select(program.dialect.name, skip=options.skip), Settings(), History())
    return adapt(program, replace(options, inputs=(), outputs=()))


def with_batch(ports: Sequence[Port], batching: Batching, batch: int | str) -> list[Port]:
    size = batch if isinstance(batch, int) else _OPEN_BATCH
    return [
        replace(port, shape=(*port.shape[:axis], size, *port.shape[axis + 1 :]))
        if port.shape and (axis := batching.inputs.get(port.name)) is not None
        else port
        for port in ports
    ]


def read_batch(path: Path, ports: Sequence[Port], batching: Batching, batch: int | str) -> Feed:
    """A sample with any number of rows. They are repeated to fill the batch, and an open one past the source's."""
    feed = read_sample(path, with_batch(ports, batching, _OPEN_BATCH))
    counts = {feed[name].shape[axis] for name, axis in batching.inputs.items() if name in feed}
    if len(counts) != 1 or 0 in counts:
        raise UsageError(
            f"the inputs in the sample {path} differ in their batch, or are empty", "Give each the same rows."
        )
    count = counts.pop()
    wanted = batch if isinstance(batch, int) else count + (count == batching.size)
    return _rows_of(feed, batching.inputs, np.arange(wanted) % count)


def _rows_of(feed: Feed, axes: dict[str, int], rows: Array) -> Feed:
    return {name: data.take(rows, axes[name]) if name in axes else data for name, data in feed.items()}


class RowByRow(Session):
    def __init__(self, source: Session, batching: Batching, further_inputs: Sequence[str] = ()) -> None:
        self._source, self._batching = source, batching
        self._axes = batching.inputs | dict.fromkeys(further_inputs, 0)
        self.is_stateful, self.takes_empty_inputs = source.is_stateful, source.takes_empty_inputs
        self.branch_count, self.outer_branches = source.branch_count, source.outer_branches

    def restart(self) -> None:
        self._source.restart()

    def run(self, feed: Feed) -> Run:
        size = self._batching.size
        counts = {feed[name].shape[axis] for name, axis in self._axes.items() if name in feed}
        if len(counts) != 1 or not (count := counts.pop()):
            raise CannotRun("its inputs differ in their batch, or have no row")
        # The last call is filled up with the first rows.
        runs = [
            self._source.run(_rows_of(feed, self._axes, np.arange(start, start + size) % count))
            for start in range(0, count, size)
        ]
        outputs = [
            self._joined([run.outputs[index] for run in runs], rows, count) if rows else runs[0].outputs[index]
            for index, rows in enumerate(self._batching.outputs)
        ]
        probes = {
            probe: self._joined([run.probes[probe] for run in runs], Rows(0), count)
            for probe, first in runs[0].probes.items()
            if first.shape[:1] == (size,) and all(run.probes[probe].shape == first.shape for run in runs)
        }
        return Run(outputs, probes, set().union(*(run.branches for run in runs)))

    def _joined(self, parts: list[Array], rows: Rows, count: int) -> Array:
        assert isinstance(rows.outer, int)
        shape, size = parts[0].shape, self._batching.size
        if any(part.shape != shape for part in parts):
            raise CannotRun("the rows give results of different shapes")
        before, after, inner = shape[: rows.axis], shape[rows.axis + 1 :], shape[rows.axis] // (rows.outer * size)
        apart = np.concatenate(
            [part.reshape(*before, rows.outer, size, inner, *after) for part in parts], rows.axis + 1
        )
        return apart.take(range(count), rows.axis + 1).reshape(*before, rows.outer * count * inner, *after)
