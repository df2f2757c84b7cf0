"""How a run tells a front end where it is."""

from time import perf_counter


class Watcher:
    """This one listens and does nothing; the command line's shows progress."""

    def __init__(self) -> None:
        self._started = perf_counter()

    @property
    def elapsed(self) -> float:
        return perf_counter() - self._started

    def begin(self, stage: str, total_bytes: int | None) -> None:
        """A stage starts. One that knows its size then calls `advance`."""

    def advance(self, byte_count: int) -> None:
        """So many more bytes of the stage are done."""

    def settle(self) -> None:
        """The outcome is decided, and only its reports remain."""
