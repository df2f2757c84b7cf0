"""Run a result on the reference's input sets, and say whether it computes the same."""

from __future__ import annotations

import contextlib
import math
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from progopt.exporter import formats
from progopt.exporter.lossy.cost import OutputCost, breakage, worst_error
from progopt.exporter.lossy.figures import UNMEASURABLE, Figures, is_measurable
from progopt.exporter.verify.compare import Difference
from progopt.exporter.verify.edge_judge import EdgeJudge, describe
from progopt.exporter.verify.inputs.ports import describe_feed
from progopt.exporter.verify.interface import Interface
from progopt.exporter.verify.jitter import Jitter
from progopt.exporter.verify.probes import Probe, find_probes
from progopt.exporter.verify.reference import Reference
from progopt.exporter.verify.runs import (
    Differences,
    Subject,
    compare_runs,
    is_chaotic,
    is_within,
    noise_of,
    sufficient_rtol,
)
from progopt.exporter.verify.runtimes import runtime_for
from progopt.exporter.verify.runtimes.base import CannotRun, Run, TooNew
from progopt.exporter.verify.selections import index_probes
from progopt.exporter.verify.verdict import Status, Verification
from progopt.optimizers.errors import ProgoptError
from progopt.optimizers.ir import Program

_RESULT_MEMORY_SHARE = 2.25  # The source's outputs are still held, and comparing takes some.
_LEAST_BOUNDED_SCALE = 1e-2  # Runtimes compute a sigmoid to an absolute precision, however small it is.
_LARGEST_EXCUSED = 0.1  # Past this, a fault could hide behind the rounding.
_TOO_SENSITIVE = " Rounding alone changes it as much; try real inputs with --sample."


class _Findings(NamedTuple):
    ordinary: list[Differences]
    at_edges: dict[int, Differences]
    outputs: list[OutputCost]


class Judge:
    def __init__(self, reference: Reference) -> None:
        self._reference = reference
        options = reference.options
        self._is_strict = options.atol is not None or options.rtol is not None
        self._weak = reference.weak_outputs(reference.cases) if reference.cases else {}
        self._expected = {False: [case.run for case in reference.cases]}  # By whether random ops share one seed.
        self._jittered: dict[bool, list[list[Run]]] = {}
        self._edges: EdgeJudge | None = None
        least_scale = 1 if options.fp16 else _LEAST_BOUNDED_SCALE
        self._least_scales: dict[Subject, float] = dict.fromkeys(reference.bounded, least_scale)

    def check(self, result: Path) -> Verification:
        reference = self._reference
        reference.try_edges()
        reference.setup.budget.limit_memory(_RESULT_MEMORY_SHARE)
        try:
            program = formats.load(result)
        except ProgoptError as error:
            return Verification("failed", reason=f"The result cannot be read: {error.message}.")
        if difference := self._interface_difference(program):
            return Verification("failed", reason=difference)
        if reference.obstacle:
            return Verification("unavailable", reason=reference.obstacle)
        try:
            with reference.setup.budget.exempt():
                runtime_for(program).start()
            reference.setup.budget.limit_memory(_RESULT_MEMORY_SHARE)
        except CannotRun as error:
            return Verification("unavailable", reason=str(error))
        if refusal := self._refusal_of_files(program):
            return self._verdict("failed", reason=f"The result's files do not load, though the source's do: {refusal}.")
        # Random ops take their seeds from their names, unless some were renamed or copied.
        shares_seed = bool(Counter(runtime_for(program).random_ops(program)) - Counter(reference.random_ops))
        if shares_seed not in self._expected:
            try:
                self._expected[shares_seed] = reference.rerun(shares_seed=shares_seed)
            except CannotRun as error:
                return Verification("unavailable", reason=f"the source fails with other random numbers: {error}")
        self._edges = self._edges or EdgeJudge(reference, self._least_scales)
        try:
            findings = self._run(program, self._edges, shares_seed)
        except TooNew as error:
            return Verification("unavailable", reason=f"the result cannot be run: {error}")
        except CannotRun as error:
            return self._verdict("failed", reason=str(error))
        error_l2 = worst_error(findings.outputs)
        if reference.options.is_lossy:  # No tolerance applies.
            reason = breakage(findings.outputs, has_budget=reference.options.max_error is not None)
            if not reason and not any(is_measurable(case.run.outputs) for case in reference.cases):
                return Verification("unavailable", reason=f"{UNMEASURABLE}; give other inputs with --sample")
            verdict = self._verdict("failed" if reason else "passed", reason)
            return replace(verdict, atol=None, rtol=None, outputs=findings.outputs, error_l2=error_l2)
        verdict = self._weigh_edges(self._weigh(findings.ordinary, shares_seed), self._edges, findings.at_edges)
        if verdict.status == "failed":
            verdict.sufficient_rtol = sufficient_rtol([*findings.ordinary, *findings.at_edges.values()])
        return replace(verdict, outputs=findings.outputs, error_l2=error_l2)

    def _refusal_of_files(self, program: Program) -> str:
        """Where the weights are stored can decide whether a model loads, so open it as a user does."""
        reference = self._reference
        refusal = runtime_for(program).refusal_of_file(program.files[0], reference.setup) if program.files[1:] else ""
        return "" if not refusal or reference.runtime.refusal_of_file(reference.source, reference.setup) else refusal

    def _interface_difference(self, program: Program) -> str:
        runtime, expected = runtime_for(program), self._reference.interface
        found = Interface.of(program, runtime)
        if runtime is not self._reference.runtime:
            found, expected = found.across_formats(), expected.across_formats()
        return found.difference(expected)

    def _run(self, program: Program, edges: EdgeJudge, shares_seed: bool) -> _Findings:
        reference, runtime = self._reference, runtime_for(program)
        # Two runtimes need agree neither inside a model nor at the edges.
        is_native = runtime is reference.runtime
        probes = {probe: value for probe, value in find_probes(program).items() if self._is_wanted(probe) and is_native}
        selections = index_probes(program) if is_native else {}
        edge_numbers = edges.cases_for(program) if is_native else []
        try:
            session = runtime.open(
                program, replace(reference.setup, probes=probes | selections, shares_seed=shares_seed)
            )
        except TooNew:
            raise
        except CannotRun as error:
            raise CannotRun(f"The result does not load, though the source does: {error}.") from error
        differences, doubtful = [], {}
        figures = Figures(reference.output_names, reference.scored)
        for number, (case, expected) in enumerate(zip(reference.cases, self._expected[shares_seed], strict=True)):
            try:
                run = session.run(case.feed)
            except CannotRun as error:
                raise CannotRun(
                    f"The result fails with {describe_feed(case.feed)}, unlike the source: {error}."
                ) from error
            figures.add(expected.outputs, run.outputs)
            if reference.options.is_lossy:
                continue
            differences.append(self._compare(run, expected))
            if selections and any(difference.mismatch for difference in differences[-1].values()):
                doubtful[number] = run
        at_edges = edges.run(session, edge_numbers)
        del session
        indices = {n: {probe: run.probes[probe] for probe in selections} for n, run in doubtful.items()}
        with contextlib.suppress(CannotRun):
            steered = reference.rerun_with_indices(indices, shares_seed=shares_seed) if indices else {}
            for number, expected in steered.items():
                differences[number] = self._compare(doubtful[number], expected)
        return _Findings(differences, at_edges, figures.outputs())

    def _is_wanted(self, probe: Probe) -> bool:
        if probe not in self._reference.probes:
            return False
        is_inner = isinstance(probe.anchor, str)
        is_waived = self._is_strict or (is_inner and self._reference.options.fp16)  # That tolerance is for outputs.
        return probe.anchor in self._weak or (probe.is_always_compared and not is_waived)

    def _compare(self, run: Run, expected: Run) -> Differences:
        return compare_runs(run, expected, self._reference.tolerance, self._least_scales)

    def _weigh_edges(self, verdict: Verification, edges: EdgeJudge, found: dict[int, Differences]) -> Verification:
        if verdict.status != "failed" and (first := next(edges.mismatches(found), None)):
            case, subject, difference = first
            verdict = self._mismatch(describe(case), subject, difference)
        verdict.input_sets += [describe_feed(self._reference.edge_cases[number].feed) for number in found]
        return verdict

    def _weigh(self, differences: list[Differences], shares_seed: bool) -> Verification:
        """A difference past the tolerance counts, unless rounding alone moves the source as far."""
        caveats: list[str] = []
        chaotic: dict[Subject, list[int]] = {}
        doubts: list[Verification] = []
        largest = 0.0
        inputs = [describe_feed(case.feed) for case in self._reference.cases]
        for number, found in enumerate(differences):
            for subject, difference in found.items():
                if difference.mismatch:
                    noise = self._noise(number, subject, shares_seed)
                    if is_chaotic(noise):
                        chaotic.setdefault(subject, []).append(number)
                    elif not self._is_noise(difference, noise):
                        return self._mismatch(inputs[number], subject, difference)
                    elif isinstance(subject, int):
                        caveats.append(f"{self._label(subject)} is past the tolerance, but rounding moves it as far")
                    if isinstance(subject, int) and difference.is_continuous and difference.largest > _LARGEST_EXCUSED:
                        doubts.append(self._mismatch(inputs[number], subject, difference, _TOO_SENSITIVE))
                if isinstance(subject, int) and (difference.is_continuous or number not in chaotic.get(subject, ())):
                    largest = max(largest, difference.largest if difference.is_continuous else difference.mean)
        for subject, numbers in chaotic.items():
            if len(numbers) == len(differences):
                return self._mismatch(inputs[numbers[0]], subject, differences[numbers[0]][subject], _TOO_SENSITIVE)
            caveats.append(f"{self._label(subject)} is left out where rounding decides it ({len(numbers)} of the sets)")
        if doubts:
            return replace(doubts[0], status="unavailable")
        return self._agreement(differences, caveats, largest)

    def _agreement(self, differences: list[Differences], caveats: list[str], largest: float) -> Verification:
        probes = [subject for subject in differences[0] if isinstance(subject, Probe)]
        verdict = self._verdict("passed")
        verdict.caveats = [*dict.fromkeys(caveats), *self._coverage_caveats(probes)]
        verdict.largest_error = largest if math.isfinite(largest) else None
        verdict.rtol = max((difference.rtol for found in differences for difference in found.values()), default=0)
        return verdict

    def _is_noise(self, difference: Difference, noise: Difference) -> bool:
        if self._reference.options.fp16 and difference.is_continuous:
            return False
        return is_within(difference, noise)

    def _noise(self, number: int, subject: Subject, shares_seed: bool) -> Difference:
        """How far the source moves from itself under a jitter."""
        reference, options = self._reference, self._reference.options
        if shares_seed not in self._jittered:
            runs = self._jittered[shares_seed] = []
            for sign in () if self._is_strict else (1, -1):
                with contextlib.suppress(CannotRun):
                    jitter = Jitter(options.seed, sign, as_fp16=options.fp16)
                    runs.append(reference.rerun(shares_seed=shares_seed, jitter=jitter))
        expected = self._expected[shares_seed][number]
        return noise_of(subject, [self._compare(runs[number], expected) for runs in self._jittered[shares_seed]])

    def _coverage_caveats(self, probes: list[Probe]) -> list[str]:
        reference = self._reference
        weak = reference.weak_outputs([*reference.cases, *reference.edge_cases]) if self._weak else {}
        return [
            f"{self._label(index)} is {reason} on every input set, so it proves little; try --sample"
            for index, reason in weak.items()
            if not reference.has_telling_probe(index, probes, reference.cases)
        ]

    def _label(self, subject: Subject) -> str:
        if isinstance(subject, int):
            return f"output '{self._reference.output_names[subject]}'"
        anchor = self._label(subject.anchor) if isinstance(subject.anchor, int) else f"'{subject.anchor}'"
        return f"the input of the {subject.chain[-1]} before {anchor}"

    def _mismatch(self, inputs: str, subject: Subject, difference: Difference, advice: str = "") -> Verification:
        label = self._label(subject)
        verdict = self._verdict(
            "failed", f"{label[0].upper()}{label[1:]} {difference.mismatch}, with {inputs}.{advice}"
        )
        verdict.rtol = difference.rtol or verdict.rtol
        verdict.largest_error = difference.largest if math.isfinite(difference.largest) else None
        return verdict

    def _verdict(self, status: Status, reason: str = "") -> Verification:
        reference = self._reference
        return Verification(
            status,
            reason=reason,
            atol=reference.tolerance.atol,
            rtol=reference.tolerance.rtol,
            input_sets=[describe_feed(case.feed) for case in reference.cases],
            branches_taken=sorted({branch for case in reference.cases for branch in case.run.branches}),
            branch_count=reference.branch_count,
        )
