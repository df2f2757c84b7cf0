"""What a benchmark found, and how sure that is."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from progopt.exporter.reports.text import count_text, size_text

SITTINGS = 7
_STUDENT_T = 4.604  # For 99%, two-sided, with SITTINGS - 3 degrees of freedom.
_LEAST_SPREAD = 0.02  # Where a model's files and buffers happen to lie moves its time this much, in every sitting.


@dataclass(frozen=True)
class Timing:
    """Of one model. Each sitting gives a time: these are their median, least and greatest."""

    seconds: float
    low: float
    high: float
    runs: int
    memory_bytes: int

    def __str__(self) -> str:
        scale, unit = next((pair for pair in ((1, "s"), (1e3, "ms")) if self.seconds * pair[0] >= 1), (1e6, "us"))
        decimals = max(0, 2 - math.floor(math.log10(self.seconds * scale)))
        median, low, high = (f"{seconds * scale:.{decimals}f}" for seconds in (self.seconds, self.low, self.high))
        return f"{median} {unit} ({low} to {high}), {size_text(self.memory_bytes)} of memory"


@dataclass
class Latency:
    runtime: str
    threads: int
    inputs: str = ""
    before: Timing | None = None
    after: Timing | None = None
    ratio: float | None = None  # The second model's time over the first's.
    ratio_low: float | None = None
    ratio_high: float | None = None
    reason: str = ""  # Why a model was not timed.
    caveats: list[str] = field(default_factory=list)

    def compare(self, ratios: Sequence[float]) -> None:
        """Take one ratio from each sitting. Runs within a process share its luck, so they count as one sample."""
        assert len(ratios) == SITTINGS
        # Yuen's interval for a trimmed mean: one disturbed sitting on either side does not widen it.
        kept = sorted(map(math.log, ratios))[1:-1]
        middle = statistics.fmean(kept)
        error = statistics.stdev([kept[0], *kept, kept[-1]]) * math.sqrt(SITTINGS) / len(kept)
        spread = max(_STUDENT_T * error, _LEAST_SPREAD)
        self.ratio, self.ratio_low, self.ratio_high = (
            round(math.exp(middle + side * spread), 4) for side in (0, -1, 1)
        )

    @property
    def ratio_text(self) -> str:
        return f"{self.ratio:.2f} times as long ({self.ratio_low:.2f} to {self.ratio_high:.2f})"

    def lines(self) -> list[str]:
        pairs = (("before: " if self.after or self.reason else "", self.before), ("after:  ", self.after))
        lines = [f"{label}{timing}" for label, timing in pairs if timing]
        if self.ratio_low is not None and self.ratio_high is not None:
            change = "faster" if self.ratio_high < 1 else "slower" if self.ratio_low > 1 else "no measurable change"
            lines.insert(0, f"{change}: {self.ratio_text}")
        if lines:
            lines.append(f"in {self.runtime} on {count_text(self.threads, 'thread')}, with {self.inputs}")
            lines += self.caveats
        return [*lines, self.reason] if self.reason else lines
