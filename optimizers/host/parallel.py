"""A second thread, for work that spends its time in the kernel or in numpy."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Generator, Iterable
from contextlib import closing, suppress
from typing import TypeAlias

from progopt.optimizers.host import system

Job: TypeAlias = Generator[None, None, None]  # It yields wherever it can be given up.


def run_jobs(jobs: Iterable[Job]) -> None:
    """The first exception ends them all, and is raised once none is running."""
    waiting, failures = deque(jobs), list[BaseException]()

    def work() -> None:
        try:
            while not failures and (job := _next(waiting)):
                with closing(job):
                    any(failures for _ in job)
        except BaseException as failure:
            failures.append(failure)

    helper = threading.Thread(target=work, daemon=True)
    try:
        if len(waiting) > 1 and system.usable_cores() > 1 and not system.has_memory_limit():
            with suppress(RuntimeError):  # No thread can be had.
                helper.start()
        work()
        if helper.is_alive():
            helper.join()
    except BaseException as interrupt:
        failures.append(interrupt)
        if helper.is_alive():
            helper.join()
    if failures:
        raise failures[0]


def _next(waiting: deque[Job]) -> Job | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None
