"""The log of a run's edits."""

from __future__ import annotations

from collections import defaultdict


class Tally:
    hits = 0
    seconds = 0.0


class History:
    """What ran. A run with the same steps and `stop_after=n` makes exactly the first n of `edits`."""

    def __init__(self, stop_after: int | None = None, *, lowers_after_stop: bool = False) -> None:
        self.stop_after = stop_after
        self.lowers_after_stop = lowers_after_stop  # So that the target's runtime can load what n edits leave.
        self.edits: list[str] = []  # The step's name, each time that one changed the program.
        self.tallies: dict[str, Tally] = defaultdict(Tally)
        self.made_types: set[str] = set()
        self.running = ""  # After an exception, the step in which it arose.

    @property
    def has_stopped(self) -> bool:
        return self.stop_after is not None and len(self.edits) >= self.stop_after
