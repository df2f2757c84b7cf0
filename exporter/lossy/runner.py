"""The child's side of a trial: it runs models in onnxruntime, with the optimizations that a deployment has."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from progopt.exporter import formats
from progopt.exporter.failures import UnverifiedError
from progopt.exporter.lossy.cost import OutputCost
from progopt.exporter.lossy.figures import UNMEASURABLE, Figures, is_measurable, scored_outputs
from progopt.exporter.lossy.inputs import Inputs
from progopt.exporter.lossy.observations import Observer, Tap
from progopt.exporter.options.fields import Options
from progopt.exporter.verify.budget import Budget
from progopt.exporter.verify.inputs.ports import Feed
from progopt.exporter.verify.inputs.samples import read_sample
from progopt.exporter.verify.reference import Reference
from progopt.exporter.verify.runtimes import runtime_for
from progopt.exporter.verify.runtimes.base import CannotRun
from progopt.optimizers import limits
from progopt.optimizers.errors import UsageError
from progopt.optimizers.host import system
from progopt.optimizers.host.child import scratch_folder

_MOST_THREADS = 8


class Runner:
    def __init__(self, source: Path, exact: Path, options: Options, inputs: Inputs) -> None:
        np.seterr(all="ignore")
        self._source, self._options, self._inputs = source, options, inputs
        self._folder = exact.parent
        program = formats.load(exact)
        self._runtime = runtime_for(program)
        self._ports = self._runtime.ports(program)
        self._names = [value.name for value in program.main.outputs]
        self._scored = scored_outputs(program)
        files = [*program.files, *(path for path in (*inputs.learned, *inputs.judged) if path.is_file())]
        self._budget = Budget(sum(file.stat().st_size for file in files), limits.VERIFY_SECONDS, limits.VERIFY_BYTES)
        self._judged = [self._read(path) for path in inputs.judged] or self._reference_feeds(())
        self._wanted: list[list[Any]] = []

    def remember(self, graph: bytes) -> None:
        """Run the exact model, which all others are compared with."""
        run = self._load(graph, self._names)
        paths: Sequence[Path | None] = [*self._inputs.judged] or [None] * len(self._judged)
        self._wanted = [self._run_exact(run, feed, path) for feed, path in zip(self._judged, paths, strict=True)]
        if not any(map(is_measurable, self._wanted)):  # Any result would have an error of 0.
            if not paths[0]:
                raise self._unrunnable(f"On generated inputs, {UNMEASURABLE}")
            raise UsageError(f"with the inputs in {paths[0]}, {UNMEASURABLE}", "Give inputs that the model handles.")

    def compare(self, graph: bytes, set_count: int | None) -> list[OutputCost]:
        figures, run = Figures(self._names, self._scored), self._load(graph, self._names)
        for feed, wanted in list(zip(self._judged, self._wanted, strict=True))[:set_count]:
            try:
                figures.add(wanted, run(feed))
            except CannotRun:  # As when a rounded value has become a size or an index.
                return [OutputCost(name, np.inf) for name in self._names]
        return figures.outputs()

    def observe(self, graph: bytes, taps: Mapping[str, Tap]) -> dict[str, int]:
        """Save what the tapped outputs hold on the inputs to learn from, and return how many elements that was."""
        run, observer = self._load(graph, list(taps)), Observer(taps, len(self._inputs.learned))
        for path in self._inputs.learned:
            observer.add(self._run_exact(run, self._read(path), path), path)
        return observer.counts

    def _read(self, path: Path) -> Feed:
        if self._options.inputs or self._options.outputs:  # The file may hold the inputs of the uncut model.
            return self._reference_feeds([path])[0]
        return read_sample(path, self._ports)

    def _reference_feeds(self, samples: Sequence[Path]) -> list[Feed]:
        options = replace(self._options, sample=samples)
        reference = Reference(self._source, options, scratch_folder(), limits.VERIFY_SECONDS, limits.VERIFY_BYTES)
        if reference.obstacle:
            raise self._unrunnable(reference.obstacle)
        self._budget.limit_memory(2)  # In place of the reference's own limit.
        return [case.feed for case in reference.cases]

    def _run_exact(self, run: Callable[[Feed], list[Any]], feed: Feed, path: Path | None) -> list[Any]:
        try:
            return run(feed)
        except CannotRun as error:
            if path is None:
                raise self._unrunnable(str(error)) from error
            raise UsageError(
                f"the model rejects the inputs in {path}", f"{error}.", "Check their values and sizes."
            ) from error

    def _load(self, graph: bytes, names: list[str]) -> Callable[[Feed], list[Any]]:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = min(_MOST_THREADS, system.usable_cores())
        options.enable_cpu_mem_arena = False
        options.add_session_config_entry("session.disable_prepacking", "1")
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", bytes(self._folder))
        try:
            with self._runtime.guarded(self._budget):
                for library in self._options.custom_ops:
                    options.register_custom_ops_library(str(library.resolve()))
                session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"], enable_fallback=False)
        except CannotRun as error:
            raise self._unrunnable(str(error)) from error
        return functools.partial(self._run, session, names)

    def _run(self, session: Any, names: list[str], feed: Feed) -> list[Any]:
        with self._runtime.guarded(self._budget):
            return list(session.run(names, feed))

    def _unrunnable(self, reason: str) -> UnverifiedError:
        return UnverifiedError(
            f"cannot run {self._source.name} to measure its error, so nothing was written",
            f"{reason}.",
            "Give real inputs with --sample, or leave out --calibrate and --max-error.",
        )
