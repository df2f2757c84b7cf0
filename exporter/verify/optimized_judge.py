"""Judge a result once more with the runtime's own optimizations on, wherever they get the source right."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from progopt.exporter import formats
from progopt.exporter.verify.compare import Difference, measure
from progopt.exporter.verify.inputs.ports import describe_feed
from progopt.exporter.verify.inputs.search import Case
from progopt.exporter.verify.reference import Reference
from progopt.exporter.verify.runtimes import runtime_for
from progopt.exporter.verify.runtimes.base import CannotRun, OutOfMemory, Run, Session
from progopt.exporter.verify.verdict import Verification

_MARGIN = 10  # The source may have used up the tolerance, and other fused kernels round in other ways.
_MOST_FLIPPED = 1e-3  # The share of an integer output, such as a map of classes, that rounding may tip.


def _is_near_tie(difference: Difference) -> bool:
    return not difference.is_continuous and difference.mean <= _MOST_FLIPPED


class OptimizedJudge:
    def __init__(self, reference: Reference) -> None:
        self._reference = reference
        self._title = reference.runtime.optimized_title
        self._has_tried = False
        self._trusted: set[tuple[int, int]] = set()  # Input sets and outputs, by their positions.

    def try_source(self) -> None:
        """A step of its own, since it may crash the runtime. Only the first call counts."""
        if self._has_tried or not self._title or self._reference.obstacle:
            return
        self._has_tried = True
        with suppress(CannotRun, MemoryError):
            for number, case, run in self._runs(self._reference.open_optimized()):
                found = self._differences(run, case, 1) if isinstance(run, Run) else []
                self._trusted |= {(number, index) for index, each in enumerate(found) if not each.mismatch}

    def confirm(self, verdict: Verification, result: Path) -> Verification:
        reference = self._reference
        if not self._title or verdict.status != "passed":
            return verdict
        program = formats.load(result)
        if runtime_for(program) is not reference.runtime:
            return verdict
        if len(self._trusted) < len(reference.cases) * len(reference.output_names):
            extent = "only partly" if self._trusted else "not"
            verdict.caveats.append(f"{extent} checked in {self._title}, which gets the source itself wrong")
        if not self._trusted:
            return verdict
        try:
            fault = self._fault(reference.runtime.open(program, replace(reference.setup, is_optimized=True)))
        except OutOfMemory as error:
            verdict.caveats.append(f"not checked in {self._title}: {error}")
            return verdict
        except CannotRun as error:
            fault = f"the result does not load, though the source does: {error}"
        if fault:
            return replace(verdict, status="failed", reason=f"In {self._title}, {fault}.", largest_error=None)
        return verdict

    def _fault(self, session: Session) -> str:
        for number, case, run in self._runs(session):
            inputs = describe_feed(case.feed)
            if isinstance(run, Run):
                for index, difference in enumerate(self._differences(run, case, _MARGIN)):
                    if difference.mismatch and not _is_near_tie(difference) and (number, index) in self._trusted:
                        return f"output '{self._reference.output_names[index]}' {difference.mismatch}, with {inputs}"
            elif any(trusted == number for trusted, _ in self._trusted):
                return f"the result fails with {inputs}, unlike the source: {run}"
        return ""

    def _runs(self, session: Session) -> Iterator[tuple[int, Case, Run | CannotRun]]:
        for number, case in enumerate(self._reference.cases):
            try:
                yield number, case, session.run(case.feed)
            except OutOfMemory:
                raise
            except CannotRun as error:
                yield number, case, error

    def _differences(self, run: Run, case: Case, margin: int) -> list[Difference]:
        reference, plain = self._reference, self._reference.tolerance
        tolerance = replace(plain, atol=plain.atol * margin, rtol=plain.rtol * margin)
        # A sigmoid is computed to an absolute precision, however small it is.
        return [
            measure(ours, theirs, tolerance, float(index in reference.bounded))
            for index, (ours, theirs) in enumerate(zip(run.outputs, case.run.outputs, strict=True))
        ]
