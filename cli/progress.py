"""A progress bar, on a terminal and for long work only."""

from __future__ import annotations

import sys
import threading
from typing import TYPE_CHECKING

from progopt.cli import process, terminal
from progopt.exporter.reports.watcher import Watcher

if TYPE_CHECKING:
    from rich.progress import Progress

_QUIET_SECONDS = 0.6
_REFRESH_SECONDS = 0.1


class ProgressBar(Watcher):
    """A thread draws it, so a short run never pays for loading it and a busy stage still moves it."""

    def __init__(self) -> None:
        super().__init__()
        self._stage: tuple[str, int | None] = ("start", None)
        self._done_bytes = 0
        self._is_over = threading.Event()
        self._painter = threading.Thread(target=self._paint, daemon=True)
        if terminal.is_styled(sys.stderr):
            self._painter.start()

    def begin(self, stage: str, total_bytes: int | None) -> None:
        self._stage, self._done_bytes = (stage, total_bytes), 0

    def advance(self, byte_count: int) -> None:
        self._done_bytes += byte_count

    def settle(self) -> None:
        process.ignore_interrupts()
        self._is_over.set()
        if self._painter.is_alive():
            self._painter.join()

    def _paint(self) -> None:
        if self._is_over.wait(_QUIET_SECONDS):
            return
        with _display() as display:
            shown = self._stage
            task = display.add_task(shown[0], total=shown[1])
            while not self._is_over.wait(_REFRESH_SECONDS):
                if shown is not self._stage:
                    shown = self._stage
                    display.remove_task(task)
                    task = display.add_task(shown[0], total=shown[1])
                display.update(task, completed=self._done_bytes, refresh=True)


def _display() -> Progress:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    return Progress(
        "{task.description}",
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
