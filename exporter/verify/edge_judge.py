"""Hold a result to the edge sets. What rounding could explain there proves nothing, and is passed over."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from progopt.exporter.verify.compare import RTOL_BY_BYTES, Difference, largest_magnitude
from progopt.exporter.verify.inputs.edges import Edge, EdgeCase
from progopt.exporter.verify.inputs.ports import describe_feed
from progopt.exporter.verify.jitter import Jitter, Reach
from progopt.exporter.verify.reference import Reference
from progopt.exporter.verify.runs import Differences, Subject, compare_runs, is_chaotic, is_within, noise_of
from progopt.exporter.verify.runtimes.base import CannotRun, OutOfMemory, Run, Session
from progopt.exporter.verify.vocabulary import FUSED_ATTENTION, name_of
from progopt.optimizers.ir import Program
from progopt.optimizers.onnx.model.conditions import conditions_of

_JUMP = 0.1  # No smooth op makes this much of the last bit of an input below `_LEAST_TO_JUMP`.
_LEAST_TO_JUMP = 4000
# A wider tolerance says that two models are only close, and was chosen with ordinary values in mind.
_FAR_EDGES = {Edge.LANDMARKS, Edge.LOUD, Edge.LARGE_INTEGERS, Edge.NOT_FINITE}
_NOISE_EDGES = (Edge.LOUD, Edge.SIZES, Edge.EMPTY, Edge.NOT_FINITE, Edge.MASKS)  # Their floats are drawn at random.


class EdgeJudge:
    def __init__(self, reference: Reference, least_scales: Mapping[Subject, float]) -> None:
        self._reference = reference
        adds_zero = bool(reference.traits and reference.traits.adds_zero)
        self._tolerance = replace(reference.tolerance, ignores_sign_of_infinity=adds_zero)
        self._jittered: dict[Reach, list[list[Run]]] = {}
        # An output may be 0 all over at an edge, and is then held to the scale that it has elsewhere.
        self._least_scales = dict(least_scales)
        for case in reference.cases[:2] if reference.edge_cases else ():
            results: list[tuple[Subject, object]] = [*enumerate(case.run.outputs), *case.run.probes.items()]
            for subject, result in results:
                usual = min(largest_magnitude(result), 1) or 1
                self._least_scales[subject] = max(usual, self._least_scales.get(subject, 0))

    def cases_for(self, program: Program) -> list[int]:
        """The sets that it must run. An export that makes an attention op warns that it takes no empty input."""
        reference = self._reference
        known = reference.traits.names if reference.traits else frozenset()
        refuses_empty = any(name_of(op) in FUSED_ATTENTION - known for op in program.walk())
        left_out = {Edge.EMPTY} if refuses_empty else set()
        if reference.options.atol or (reference.options.rtol or 0) > RTOL_BY_BYTES[4]:
            left_out |= _FAR_EDGES
        if reference.options.target and conditions_of(program):
            left_out |= {*_FAR_EDGES, Edge.EMPTY}  # The export has said that it is not made for them.
        return [number for number, case in enumerate(reference.edge_cases) if case.edge not in left_out]

    def run(self, session: Session, numbers: list[int]) -> dict[int, Differences]:
        found = {}
        for number in numbers:
            case = self._reference.edge_cases[number]
            try:
                found[number] = self._compare(session.run(case.feed), case)
            except OutOfMemory:
                continue
            except CannotRun as error:
                raise CannotRun(f"The result fails with {describe(case)}, unlike the source: {error}.") from error
        return found

    def mismatches(self, found: dict[int, Differences]) -> Iterator[tuple[EdgeCase, Subject, Difference]]:
        for number, differences in found.items():
            case = self._reference.edge_cases[number]
            for subject, difference in differences.items():
                if difference.mismatch and not self._is_rounding(number, subject, difference):
                    yield case, subject, difference

    def _is_rounding(self, number: int, subject: Subject, difference: Difference) -> bool:
        """A step that an exact input meets before any layer must be kept. The sine of a large input need not be."""
        case, traits = self._reference.edge_cases[number], self._reference.traits
        may_magnify = difference.is_continuous and not (traits and traits.is_tame)
        if may_magnify and case.edge is Edge.LARGE_INTEGERS:  # They cannot be disturbed.
            return True
        is_jump = difference.largest > _JUMP and not _has_huge_values(case)
        reach = Reach.LAYERS_AND_INPUTS if may_magnify and not is_jump else Reach.LAYERS
        if case.edge in _NOISE_EDGES:
            reach = Reach.INEXACT
        noise = noise_of(subject, [self._compare(runs[number], case) for runs in self._disturbed(reach)])
        return is_chaotic(noise) or is_within(difference, noise)

    def _disturbed(self, reach: Reach) -> list[list[Run]]:
        reference = self._reference
        if reach not in self._jittered:
            self._jittered[reach] = []
            for sign in (1, -1):
                with contextlib.suppress(CannotRun):
                    jitter = Jitter(reference.options.seed, sign, as_fp16=False, reach=reach)
                    runs = reference.rerun(shares_seed=False, jitter=jitter, with_edges=True)
                    self._jittered[reach].append(runs[len(reference.cases) :])
        return self._jittered[reach]

    def _compare(self, run: Run, case: EdgeCase) -> Differences:
        return compare_runs(run, case.run, self._tolerance, self._least_scales)


def _has_huge_values(case: EdgeCase) -> bool:
    arrays = (data for data in case.feed.values() if isinstance(data, np.ndarray) and data.dtype.kind in "fiu")
    return any((np.abs(array) >= _LEAST_TO_JUMP).any() for array in arrays)


def describe(case: EdgeCase) -> str:
    """As in `x float32[4] = [0, 41, 1, 2] (whole numbers)`."""
    return f"{describe_feed(case.feed, most_shown=8)} ({case.edge.value})"
