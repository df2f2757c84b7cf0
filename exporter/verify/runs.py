"""Compare two runs: each output, and each inner tensor that both watched."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from progopt.exporter.verify.compare import Difference, Tolerance, measure
from progopt.exporter.verify.probes import Probe
from progopt.exporter.verify.runtimes.base import Run

Subject: TypeAlias = int | Probe  # An output, by its position, or a tensor inside the model.
Differences: TypeAlias = dict[Subject, Difference]

_NOISE_MARGIN = 3
_CHAOTIC_NOISE = 0.05
_WHOLLY_WRONG = 0.5


def compare_runs(run: Run, expected: Run, tolerance: Tolerance, least_scales: Mapping[Subject, float]) -> Differences:
    found: Differences = {}
    for index, (ours, theirs) in enumerate(zip(run.outputs, expected.outputs, strict=True)):
        found[index] = measure(ours, theirs, tolerance, least_scales.get(index, 0))
    for probe, ours in run.probes.items():
        theirs, least = expected.probes.get(probe), least_scales.get(probe, 0)
        if theirs is not None and ours.size == theirs.size and theirs.dtype.kind == "f":
            ours = ours.astype(theirs.dtype, copy=False).reshape(theirs.shape)
            found[probe] = measure(ours, theirs, tolerance, least)
            if found[probe].mismatch:  # A transpose may have moved across the op.
                in_order = measure(np.sort(ours, axis=None), np.sort(theirs, axis=None), tolerance, least)
                found[probe] = found[probe] if in_order.mismatch else in_order
    return found


def sufficient_rtol(found: list[Differences]) -> float | None:
    """A round tolerance above every error. None if what differs is no matter of degree, or is wholly wrong."""
    differences = [difference for each in found for difference in each.values()]
    largest = max((difference.largest for difference in differences), default=0)
    if not 0 < largest < _WHOLLY_WRONG:  # Unequal integers count as 1, and shapes as infinite.
        return None
    unit = 10.0 ** math.floor(math.log10(largest))
    return float(f"{(largest // unit + 1) * unit:.1g}")


def noise_of(subject: Subject, moves: list[Differences]) -> Difference:
    """The farthest that it moved in any of the source's disturbed runs."""
    found = [move.get(subject, Difference()) for move in moves]
    return Difference(max((move.largest for move in found), default=0), max((move.mean for move in found), default=0))


def is_chaotic(noise: Difference) -> bool:
    return noise.mean >= _CHAOTIC_NOISE


def is_within(difference: Difference, noise: Difference) -> bool:
    return difference.largest <= _NOISE_MARGIN * noise.largest and difference.mean <= _NOISE_MARGIN * noise.mean
