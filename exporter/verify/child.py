"""The child's side of a verification: it runs the source once, and then judges each result that it is given."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from progopt.exporter.options.fields import Options
from progopt.exporter.verify.inputs.ports import Feed
from progopt.exporter.verify.judge import Judge
from progopt.exporter.verify.optimized_judge import OptimizedJudge
from progopt.exporter.verify.reference import Reference
from progopt.exporter.verify.verdict import Verification
from progopt.optimizers.host.child import scratch_folder


class Checker:
    def __init__(self, source: Path, options: Options, seconds: float, memory: int) -> None:
        np.seterr(all="ignore")
        self._reference = Reference(source, options, scratch_folder(), seconds, memory)
        self._judge = Judge(self._reference)
        self._optimized = OptimizedJudge(self._reference)

    def feeds(self) -> list[Feed]:
        return [case.feed for case in self._reference.cases]

    def await_source(self) -> None:
        """Answers once the source has run on the ordinary sets."""

    def try_edges(self, is_wanted: bool) -> None:
        self._reference.try_edges(is_wanted=is_wanted)

    def try_optimized(self, is_wanted: bool) -> None:
        """Once this has answered, a crash is the result's."""
        if is_wanted:
            self._optimized.try_source()

    def check(self, result: Path) -> Verification:
        return self._optimized.confirm(self._judge.check(result), result)
