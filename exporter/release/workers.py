"""Exports the models of a release side by side, as far as the cores and the memory allow."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from typing import NamedTuple, TypeAlias

from progopt.exporter.failures import InternalError
from progopt.exporter.options.fields import Options
from progopt.exporter.reports.baseline import Baseline
from progopt.exporter.reports.report import Report
from progopt.exporter.run import Run
from progopt.optimizers import registry
from progopt.optimizers.host import system
from progopt.optimizers.host.child import Child, ChildDied

ExportOne: TypeAlias = Callable[[Run, Baseline | None], None]

_PROCESS_BYTES = 500 << 20  # An export and its runtime, before any weight.
_POLL_SECONDS = 0.1  # On Windows, Ctrl-C does not end a wait.


class Job(NamedTuple):
    source: str
    size: int
    options: Options
    baseline: Baseline | None
    reserved_names: frozenset[str]  # The result's data files must not take these.

    @property
    def memory(self) -> int:
        """A runtime holds a model's weights, and a lossy export runs two models."""
        copies = 3 if self.options.is_lossy else 0 if self.options.verify is False else 2
        return _PROCESS_BYTES + copies * self.size


class Worker:
    def __init__(self, export_one: ExportOne) -> None:
        self._export_one = export_one

    def report(self, job: Job) -> Report:
        run = Run("export", job.source)
        run.reserved_names = job.reserved_names
        with suppress(Exception), run.guarded():  # The report holds the error.
            run.adopt(job.options)
            self._export_one(run, job.baseline)
        return run.report


def reports(jobs: Sequence[Job], export_one: ExportOne, on_done: Callable[[Job], None]) -> list[Report]:
    # A user's own passes exist in this process alone, and a timed model must have the machine to itself.
    has_own_passes = any(step.family == registry.USER_FAMILY for step in registry.steps(registry.EVERY_DIALECT))
    is_timed = any(job.options.bench or job.options.max_latency is not None for job in jobs)
    count = 1 if has_own_passes or is_timed else min(system.usable_cores(), len(jobs))
    if count > 1:
        return _side_by_side(jobs, export_one, on_done, count)
    found = []
    for job in jobs:
        found.append(Worker(export_one).report(job))
        on_done(job)
    return found


def _side_by_side(
    jobs: Sequence[Job], export_one: ExportOne, on_done: Callable[[Job], None], count: int
) -> list[Report]:
    waiting = sorted(range(len(jobs)), key=lambda index: -jobs[index].size)
    running: dict[Future[Report], int] = {}
    found: dict[int, Report] = {}
    memory = system.available_memory()
    with ThreadPoolExecutor(count) as pool, ExitStack() as children:  # The children end first, which frees the threads.
        while waiting or running:
            left = memory - sum(jobs[index].memory for index in running.values())
            index = next((index for index in waiting if not running or jobs[index].memory <= left), None)
            if index is not None and len(running) < count:
                waiting.remove(index)
                child = children.enter_context(Child(f"{__name__}:Worker", export_one))
                running[pool.submit(_in_child, child, jobs[index])] = index
                continue
            for future in wait(running, _POLL_SECONDS, FIRST_COMPLETED).done:
                index = running.pop(future)
                found[index] = future.result()
                on_done(jobs[index])
    return [found[index] for index in range(len(jobs))]


def _in_child(child: Child, job: Job) -> Report:
    with child:
        try:
            report: Report = child.call("report", job)
        except ChildDied as death:
            error = InternalError(f"its export {death}", "Give the job more memory, or export this model alone.")
            return Report("export", job.source, error=error)
    return report
