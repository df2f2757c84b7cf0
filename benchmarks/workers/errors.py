"""How far a result's outputs are from its source's."""

import math

import numpy as np

from benchmarks.workers.cases import Array

TOLERANCE = 1e-3


def deviation(wanted: list[Array], found: list[Array]) -> float:
    """The largest difference, as a share of the largest finite magnitude in its output."""
    if [(array.dtype, array.shape) for array in wanted] != [(array.dtype, array.shape) for array in found]:
        return math.inf
    worst = 0.0
    for old, new in zip(wanted, found, strict=True):
        finite = np.isfinite(old)
        if not np.array_equal(old[~finite], new[~finite], equal_nan=True) or not np.isfinite(new[finite]).all():
            return math.inf
        values = old[finite].astype(np.float64)
        worst = max(worst, np.abs(values - new[finite]).max(initial=0) / np.abs(values).max(initial=1e-30))
    return float(worst)


def centred_error(wanted: list[Array], found: list[Array]) -> float:
    """The relative L2 error without each row's mean, which a softmax ignores and which can dwarf the rest."""

    def centred(arrays: list[Array]) -> Array:
        return np.concatenate([(array - array.mean(-1, np.float64, keepdims=True)).ravel() for array in arrays])

    old = centred(wanted)
    return float(np.linalg.norm(centred(found) - old) / np.linalg.norm(old))
