"""The time and memory that the child may take. Both follow the size of the model's files."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from progopt.optimizers.host import child, system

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

    def timed(self) -> AbstractContextManager[None]:
        return child.time_limit(self.seconds)

    @contextmanager
    def exempt(self) -> Iterator[None]:
        """What the block takes, such as a second runtime, does not count. The limit must be set again after it."""
        if self._baseline is None:
            yield
            return
        before = system.memory_in_use()
        system.limit_memory(before + _MOST_ACTIVATION_BYTES)
        yield
        self._baseline += max(0, system.memory_in_use() - before)

    def limit_memory(self, share: float = 1) -> None:
        """Allow a share of the budget, on top of what was in use at the first call."""
        if self._baseline is None:
            self._baseline = system.memory_in_use()
        system.limit_memory(self._baseline + int(self.memory * share))
