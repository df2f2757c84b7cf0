"""Time models in turns, each in a process of its own, so that whatever else the machine does slows all alike."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from progopt.exporter.bench.latency import SITTINGS, Latency, Timing
from progopt.exporter.verify.inputs.ports import Feed, describe_feed
from progopt.exporter.verify.on_target.catalog import TargetRuntime
from progopt.exporter.verify.on_target.runner import Model, Runner
from progopt.exporter.verify.on_target.worker import Refusal, Unavailable

_WARM_UP_SECONDS = 0.03
_TURN_SECONDS = 0.01
_SITTING_SECONDS = 0.3
_FEWEST_TURNS = 3


@dataclass
class _Record:
    name: str
    model: Model
    times: list[float] = field(default_factory=list)  # One for each sitting.
    memory: list[int] = field(default_factory=list)
    runs: int = 0
    failure: str = ""

    def timing(self) -> Timing | None:
        if self.failure:
            return None
        times = self.times
        return Timing(statistics.median(times), min(times), max(times), self.runs, statistics.median_low(self.memory))


def time_models(
    runtime: TargetRuntime, models: list[tuple[str, Model]], feed: Feed, threads: int, custom_ops: Sequence[Path]
) -> Latency:
    """Time one model or two, each given with its name for messages. If one cannot run, the other is still timed."""
    latency = Latency(runtime.title, threads, describe_feed(feed))
    records = [_Record(*pair) for pair in models]
    try:
        for sitting in range(SITTINGS):
            if able := [record for record in records if not record.failure]:
                latency.runtime = _sit(
                    runtime, able[:: -1 if sitting % 2 else 1], feed, threads=threads, custom_ops=custom_ops
                )
    except Unavailable as error:
        latency.reason = error.message
        return latency
    failures = [f"{runtime.title} cannot run {record.name}: {record.failure}" for record in records if record.failure]
    latency.reason = "; ".join(failures)
    latency.before = records[0].timing()
    if records[1:]:
        latency.after = records[1].timing()
    if latency.before and latency.after:
        latency.compare([new / old for old, new in zip(records[0].times, records[1].times, strict=True)])
    return latency


def _sit(runtime: TargetRuntime, records: list[_Record], feed: Feed, **settings: object) -> str:
    """Add a time to each record, from fresh processes. Returns the runtime's name and version."""
    with ExitStack() as stack:
        seats = [(record, stack.enter_context(Runner(runtime)), list[float]()) for record in records]
        version = seats[0][1].version()
        for record, runner, _ in seats:
            with _noting_failure(record):
                runner.load(record.model, feed, **settings)
                runner.time(_WARM_UP_SECONDS)
        began, turn = time.monotonic(), 0
        while seats := [seat for seat in seats if not seat[0].failure]:
            if turn >= _FEWEST_TURNS and time.monotonic() - began > _SITTING_SECONDS:
                break
            for record, runner, times in seats:
                with _noting_failure(record):
                    times += runner.time(_TURN_SECONDS)
            turn += 1
        for record, runner, times in seats:
            record.times.append(min(times))  # Noise only ever adds time.
            record.runs += len(times)
            with _noting_failure(record):
                record.memory.append(runner.memory())
    return f"{runtime.title.partition(' ')[0]} {version}"


@contextmanager
def _noting_failure(record: _Record) -> Iterator[None]:
    try:
        yield
    except Refusal as error:
        record.failure = error.message
