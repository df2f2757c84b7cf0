"""Time and peak memory of whole processes. Linux only."""

import os
import re
import resource
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from benchmarks.results import Row

Command = Sequence[str | Path]
LIMIT_SECONDS = 600
SAMPLE_SECONDS = 0.02
RUNS, ENOUGH_SECONDS = 3, 2.0

# Settings of the caller's shell that would change how Python or a library starts.
_DROPPED = ("PYTHON", "OPENBLAS_", "OMP_")
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(_DROPPED)}
ENVIRONMENT["ORT_DISABLE_TELEMETRY"] = "1"


def measure(
    command: Command,
    folder: Path,
    *,
    cap: int | None = None,
    runs: int = RUNS,
    enough: float = ENOUGH_SECONDS,
    limit: int = LIMIT_SECONDS,
) -> tuple[Row, str]:
    """The fastest of a few runs in `folder`, which is emptied before each, with the largest peak and the output."""
    rows: list[Row] = []
    while len(rows) < runs and sum(row["seconds"] for row in rows) < enough:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        row, output = _run(command, folder, cap, limit)
        if "failure" in row:
            return row, output
        rows.append(row)
    return min(rows, key=lambda row: row["seconds"]) | {"peak": max(row["peak"] for row in rows)}, output


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.glob("model.*"))


def _run(command: Command, folder: Path, cap: int | None, limit: int) -> tuple[Row, str]:
    set_cap = (lambda: resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))) if cap else None
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        start = time.perf_counter()
        child = subprocess.Popen(command, cwd=folder, env=ENVIRONMENT, stdout=log, stderr=log, preexec_fn=set_cap)
        watcher = _Watcher(child, limit)
        watcher.start()
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        watcher.done.set()
        watcher.join()
        log.seek(0)
        output = log.read()
    row: Row = {
        "seconds": seconds,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "peak": max(usage.ru_maxrss * 1024, watcher.peak),
    }
    if child.returncode:
        row["failure"] = f"exit {child.returncode}: {output.strip()[-300:]}"
    return row, output


class _Watcher(threading.Thread):
    """The kernel reports only the largest process of a tree, so their sum is sampled."""

    def __init__(self, child: subprocess.Popen[bytes], limit: int) -> None:
        super().__init__(daemon=True)
        self.child = child
        self.limit = limit
        self.done = threading.Event()
        self.peak = 0

    def run(self) -> None:
        deadline = time.monotonic() + self.limit
        tree, seen = {self.child.pid}, set[int]()
        while not self.done.wait(SAMPLE_SECONDS):
            living = {int(name) for name in os.listdir("/proc") if name.isdigit()}  # noqa: PTH208
            for pid in sorted(living - seen):
                if _status(pid, "PPid") in tree:
                    tree.add(pid)
            # A new child counts from its second sample on: until it starts its program, it shows its parent's memory.
            self.peak = max(self.peak, 1024 * sum(_status(pid, "VmHWM") for pid in tree & seen))
            seen = living
            if time.monotonic() > deadline:
                self.child.kill()


def _status(pid: int, field: str) -> int:
    """A number from the kernel's page on a process, or 0 once that has ended."""
    with suppress(FileNotFoundError, ProcessLookupError):
        if found := re.search(rf"^{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE):
            return int(found[1])
    return 0
