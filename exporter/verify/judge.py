"""Run a result on the reference's input sets, and say whether it computes the same."""

from __future__ import annotations

import contextlib
import math
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np

from progopt.exporter import formats
from progopt.exporter.verify.compare import Difference, measure
from progopt.exporter.verify.inputs.ports import describe_feed
from progopt.exporter.verify.interface import Interface
from progopt.exporter.verify.jitter import Jitter
from progopt.exporter.verify.probes import Probe, find_probes
from progopt.exporter.verify.reference import Reference
from progopt.exporter.verify.runtimes.base import CannotRun, Run, TooNew
from progopt.exporter.verify.verdict import Status, Verification
from progopt.optimizers.errors import ProgoptError
from progopt.optimizers.ir import Program

Subject: TypeAlias = int | Probe  # An output, by its position, or a tensor inside the model.

_RESULT_MEMORY_SHARE = 2.25  # The source's outputs are still held, and comparing takes some.
_LEAST_BOUNDED_SCALE = 1e-2  # Runtimes compute a sigmoid to an absolute precision, however small it is.
_NOISE_MARGIN = 3
_CHAOTIC_NOISE = 0.05
_LARGEST_EXCUSED = 0.1  # Past this, a fault could hide behind the rounding.
_TOO_SENSITIVE = " Rounding alone changes it as much; try real inputs with --sample."


class Judge:
    def __init__(self, reference: Reference) -> None:
        self._reference = reference
        options = reference.options
        self._is_strict = options.atol is not None or options.rtol is not None
        self._weak = reference.weak_outputs(reference.cases) if reference.cases else {}
        self._expected = {False: [case.run for case in reference.cases]}  # By whether random ops share one seed.
        self._jittered: dict[bool, list[list[Run]]] = {}

    def check(self, result: Path) -> Verification:
        reference = self._reference
        reference.setup.budget.limit_memory(_RESULT_MEMORY_SHARE)
        try:
            program = formats.load(result)
        except ProgoptError as error:
            return Verification("failed", reason=f"The result cannot be read: {error.message}.")
        if difference := Interface.of(program, reference.runtime).difference(reference.interface):
            return Verification("failed", reason=difference)
        if reference.obstacle:
            return Verification("unavailable", reason=reference.obstacle)
        # Random ops take their seeds from their names, unless some were renamed or copied.
        shares_seed = bool(Counter(reference.runtime.random_ops(program)) - Counter(reference.random_ops))
        if shares_seed not in self._expected:
            try:
                self._expected[shares_seed] = reference.rerun(shares_seed=shares_seed)
            except CannotRun as error:
                return Verification("unavailable", reason=f"the source fails with other random numbers: {error}")
        try:
            differences = self._run(program, shares_seed)
        except TooNew as error:
            return Verification("unavailable", reason=f"the result cannot be run: {error}")
        except CannotRun as error:
            return self._verdict("failed", reason=str(error))
        return self._weigh(differences, shares_seed)

    def _run(self, program: Program, shares_seed: bool) -> list[dict[Subject, Difference]]:
        reference = self._reference
        probes = {probe: value for probe, value in find_probes(program).items() if self._is_wanted(probe)}
        try:
            session = reference.runtime.open(program, replace(reference.setup, probes=probes, shares_seed=shares_seed))
        except TooNew:
            raise
        except CannotRun as error:
            raise CannotRun(f"The result does not load, though the source does: {error}.") from error
        differences = []
        for case, expected in zip(reference.cases, self._expected[shares_seed], strict=True):
            try:
                differences.append(self._compare(session.run(case.feed), expected))
            except CannotRun as error:
                raise CannotRun(
                    f"The result fails with {describe_feed(case.feed)}, unlike the source: {error}."
                ) from error
        return differences

    def _is_wanted(self, probe: Probe) -> bool:
        if probe not in self._reference.probes:
            return False
        is_inner = isinstance(probe.anchor, str)
        is_waived = self._is_strict or (is_inner and self._reference.options.fp16)  # That tolerance is for outputs.
        return probe.anchor in self._weak or (probe.is_always_compared and not is_waived)

    def _compare(self, run: Run, expected: Run) -> dict[Subject, Difference]:
        reference, tolerance = self._reference, self._reference.tolerance
        least_scale = 1 if reference.options.fp16 else _LEAST_BOUNDED_SCALE
        found: dict[Subject, Difference] = {}
        for index, (ours, theirs) in enumerate(zip(run.outputs, expected.outputs, strict=True)):
            found[index] = measure(ours, theirs, tolerance, least_scale if index in reference.bounded else 0)
        for probe, ours in run.probes.items():
            theirs = expected.probes.get(probe)
            if theirs is not None and ours.size == theirs.size:
                ours = ours.astype(theirs.dtype, copy=False).reshape(theirs.shape)
                found[probe] = measure(ours, theirs, tolerance)
                if found[probe].mismatch:  # A transpose may have moved across the op.
                    in_order = measure(np.sort(ours, axis=None), np.sort(theirs, axis=None), tolerance)
                    found[probe] = found[probe] if in_order.mismatch else in_order
        return found

    def _weigh(self, differences: list[dict[Subject, Difference]], shares_seed: bool) -> Verification:
        """A difference past the tolerance counts, unless rounding alone moves the source as far."""
        caveats: list[str] = []
        chaotic: dict[Subject, list[int]] = {}
        doubts: list[Verification] = []
        largest = 0.0
        for number, found in enumerate(differences):
            for subject, difference in found.items():
                if difference.mismatch:
                    noise = self._noise(number, subject, shares_seed)
                    if noise.mean >= _CHAOTIC_NOISE:
                        chaotic.setdefault(subject, []).append(number)
                    elif not self._is_noise(difference, noise):
                        return self._mismatch(number, subject, difference)
                    elif isinstance(subject, int):
                        caveats.append(f"{self._label(subject)} is past the tolerance, but rounding moves it as far")
                    if isinstance(subject, int) and difference.is_continuous and difference.largest > _LARGEST_EXCUSED:
                        doubts.append(self._mismatch(number, subject, difference, _TOO_SENSITIVE))
                if isinstance(subject, int) and (difference.is_continuous or number not in chaotic.get(subject, ())):
                    largest = max(largest, difference.largest if difference.is_continuous else difference.mean)
        for subject, numbers in chaotic.items():
            if len(numbers) == len(differences):
                return self._mismatch(numbers[0], subject, differences[numbers[0]][subject], _TOO_SENSITIVE)
            caveats.append(f"{self._label(subject)} is left out where rounding decides it ({len(numbers)} of the sets)")
        if doubts:
            return replace(doubts[0], status="unavailable")
        return self._agreement(differences, caveats, largest)

    def _agreement(
        self, differences: list[dict[Subject, Difference]], caveats: list[str], largest: float
    ) -> Verification:
        probes = [subject for subject in differences[0] if isinstance(subject, Probe)]
        verdict = self._verdict("passed")
        verdict.caveats = [*dict.fromkeys(caveats), *self._coverage_caveats(probes)]
        verdict.largest_error = largest if math.isfinite(largest) else None
        verdict.rtol = max((difference.rtol for found in differences for difference in found.values()), default=0)
        return verdict

    def _is_noise(self, difference: Difference, noise: Difference) -> bool:
        if self._reference.options.fp16 and difference.is_continuous:
            return False
        return difference.largest <= _NOISE_MARGIN * noise.largest and difference.mean <= _NOISE_MARGIN * noise.mean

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
        moves = [
            self._compare(runs[number], expected).get(subject, Difference()) for runs in self._jittered[shares_seed]
        ]
        return Difference(
            max((move.largest for move in moves), default=0), max((move.mean for move in moves), default=0)
        )

    def _coverage_caveats(self, probes: list[Probe]) -> list[str]:
        reference = self._reference
        return [
            f"{self._label(index)} is {reason} on every input set, so it proves little; try --sample"
            for index, reason in self._weak.items()
            if not reference.has_telling_probe(index, probes, reference.cases)
        ]

    def _label(self, subject: Subject) -> str:
        if isinstance(subject, int):
            return f"output '{self._reference.output_names[subject]}'"
        anchor = self._label(subject.anchor) if isinstance(subject.anchor, int) else f"'{subject.anchor}'"
        return f"the input of the {subject.chain[-1]} before {anchor}"

    def _mismatch(self, number: int, subject: Subject, difference: Difference, advice: str = "") -> Verification:
        label, inputs = self._label(subject), describe_feed(self._reference.cases[number].feed)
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
