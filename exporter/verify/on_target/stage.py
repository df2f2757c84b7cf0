"""The target's part of a verification, and who is at fault when it fails."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from progopt.exporter import formats
from progopt.exporter.verify.bisection import blame
from progopt.exporter.verify.on_target.culprit import describe_culprit
from progopt.exporter.verify.on_target.trial import Trial
from progopt.exporter.verify.verdict import Verification
from progopt.optimizers.errors import ProgoptError, UsageError
from progopt.optimizers.targets.requirements import free_inputs

_SEARCH_SECONDS = 60


class Build(Protocol):
    def __call__(self, stop_after: int | None = None, without: Sequence[str] = ()) -> Path:
        """Write the result with only so many edits, or without these rules."""


def confirm(verification: Verification, trial: Trial, result: Path, *, is_required: bool) -> None:
    """Add the target's verdict to one that has passed."""
    found = trial.check(result)
    verification.runtimes += found.runtimes
    verification.caveats += dict.fromkeys(found.caveats)
    if found.status == "failed" or (found.status == "unavailable" and is_required):
        verification.status, verification.runtime, verification.reason = found.status, found.runtime, found.reason


def blame_on_target(trial: Trial, build: Build, edits: Sequence[str], source: Path, reason: str) -> str:
    """The rule that makes the result fail the trial. Raises if there is none."""
    with trial.running():
        if rule := blame(trial, build, edits) or _dispensable_rule(trial, build, edits):
            return rule
        culprit = describe_culprit(trial, result := build())
    is_free = free_inputs(formats.load(result))
    raise UsageError(
        f"{source.name} cannot be made to run in {trial.runtime.title}, so nothing was written",
        reason,
        culprit,
        "Fixed sizes may help: give them with --input-shape or --dim." if is_free else "",
        "Cut the model before that point with --outputs, or export it from its framework in another way.",
    )


def _dispensable_rule(trial: Trial, build: Build, edits: Sequence[str]) -> str | None:
    """A rule without which the result passes. Bisection misses it where the runtime needs the other rules' edits."""
    deadline = time.monotonic() + _SEARCH_SECONDS
    for rule in dict.fromkeys(reversed(edits)):
        if time.monotonic() > deadline:
            break
        with suppress(ProgoptError):
            if trial.check(build(without=[rule])).status == "passed":
                return rule
    return None
