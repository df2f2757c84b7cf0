"""The log of a run's edits."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field


@dataclass
class Tally:
    hits: int = 0
    seconds: float = 0.0


@dataclass
class History:
    """What ran. A run with the same steps and `stop_after=n` makes exactly the first n of `edits`."""

    stop_after: int | None = None
    lowers_after_stop: bool = False  # So that the target's runtime can load what the first n edits leave.
    edits: list[str] = field(default_factory=list)  # The step's name, each time that one changed the program.
    tallies: dict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    made_types: set[str] = field(default_factory=set)
    running: str = ""  # After an exception, the step in which it arose.

    @property
    def has_stopped(self) -> bool:
        return self.stop_after is not None and len(self.edits) >= self.stop_after
