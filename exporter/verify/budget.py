"""The time and memory that the child may take. Both follow the size of the model's files."""

from __future__ import annotations

import contextlib
import resource
import signal
from collections.abc import Iterator
from pathlib import Path

_MEGABYTE = 1 << 20
_BYTES_PER_WEIGHT_BYTE = 4  # The mapped weights, and what ops compute from them.
_ACTIVATIONS_PER_WEIGHT_BYTE = 400
_MOST_ACTIVATION_BYTES = 16 << 30


class Budget:
    def __init__(self, file_bytes: int, seconds: float, memory: int) -> None:
        self.file_bytes = file_bytes
        self.seconds = seconds + file_bytes / _MEGABYTE
        activations = min(_ACTIVATIONS_PER_WEIGHT_BYTE * file_bytes, _MOST_ACTIVATION_BYTES)
        self.memory = memory + activations + _BYTES_PER_WEIGHT_BYTE * file_bytes
        self._baseline: int | None = None

    @contextlib.contextmanager
    def timed(self) -> Iterator[None]:
        """SIGALRM ends the process even inside native code, and tells the parent why."""
        signal.setitimer(signal.ITIMER_REAL, self.seconds)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    def limit_memory(self, share: float = 1) -> None:
        """Make allocations fail past a share of the budget, on top of what was in use at the first call. Linux only."""
        with contextlib.suppress(OSError, ValueError):
            if self._baseline is None:
                self._baseline = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
            ceiling = resource.getrlimit(resource.RLIMIT_DATA)[1]
            resource.setrlimit(resource.RLIMIT_DATA, (self._baseline + int(self.memory * share), ceiling))
