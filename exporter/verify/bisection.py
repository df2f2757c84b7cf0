"""Find the rule that broke a result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from progopt.exporter.verify.verdict import Verification
from progopt.exporter.verify.verifier import REPAIR_STEP
from progopt.optimizers.errors import ProgoptError


class Checks(Protocol):
    def check(self, result: Path) -> Verification: ...


def blame(verifier: Checks, build: Callable[[int], Path], edits: Sequence[str]) -> str | None:
    """The first rule whose edits change the outputs, given that the result with all `edits` fails.

    `build(n)` writes the result with only the first n edits. None means that it fails without any of them.
    """

    def fails(count: int) -> bool:
        try:
            result = build(count)
        except ProgoptError:  # The edits left a program that cannot be written.
            return True
        return verifier.check(result).status == "failed"

    good = edits.index(REPAIR_STEP) + 1 if REPAIR_STEP in edits else 0  # A damaged model does not run before that.
    bad = len(edits)
    if good == bad or fails(good):
        return None
    while len(set(edits[good:bad])) > 1:
        middle = (good + bad) // 2
        good, bad = (good, middle) if fails(middle) else (middle, bad)
    return edits[good]
