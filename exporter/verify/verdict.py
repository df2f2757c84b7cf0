"""What a verification found, and how much it covered."""

from __future__ import annotations

from dataclasses import field
from typing import TYPE_CHECKING, Literal, TypeAlias

from progopt.optimizers.host.records import Record

if TYPE_CHECKING:
    from progopt.exporter.lossy.cost import OutputCost

Status: TypeAlias = Literal["passed", "failed", "skipped", "unavailable"]
INTERFACE_DIFFERS = "The interface differs."  # How that reason begins.


class RuntimeCheck(Record):
    """What one runtime made of the result."""

    name: str
    status: Status
    reason: str = ""
    version: str = ""
    largest_error: float | None = None


class Verification(Record):
    """The verdict on a result, and its evidence."""

    status: Status
    runtime: str = ""
    reason: str = ""  # Why nothing was verified, or the mismatch.
    atol: float | None = None  # An element may be off by atol + rtol * the largest magnitude of its output.
    rtol: float | None = None
    largest_error: float | None = None  # As a share of that magnitude.
    input_sets: list[str] = field(default_factory=list)  # Each as in "ids int64[2,7], mask int64[2,7]".
    branches_taken: list[str] = field(default_factory=list)
    branch_count: int = 0
    caveats: list[str] = field(default_factory=list)
    blamed_rule: str | None = None
    sufficient_rtol: float | None = None  # After a mismatch, an --rtol that would accept the result, if there is one.
    runtimes: list[RuntimeCheck] = field(default_factory=list)  # The format's own, then the target's.
    error_l2: float | None = None  # That of the worst output, over the ordinary input sets.
    outputs: list[OutputCost] = field(default_factory=list)

    def summary(self) -> str:
        """One line, to follow "Verified" or "not verified"."""
        if self.status != "passed":
            return self.reason
        count = len(self.input_sets)
        parts = [f"{count} input set{'' if count == 1 else 's'} in {self.runtime}"]
        if self.branch_count:
            parts.append(f"{len(self.branches_taken)} of {self.branch_count} branches taken")
        if self.largest_error is None and self.rtol is None and self.error_l2 is not None:  # A lossy result.
            return "; ".join([*parts, f"error {self.error_l2:.2g}"])
        parts.append(f"largest error {self.largest_error or 0:.2g}")
        if self.rtol is not None:
            parts[-1] += f" (tolerance {self.rtol:.2g}{f' + {self.atol:.2g} absolute' if self.atol else ''})"
        return "; ".join(parts)
