import numpy as np
import pytest

from progopt.optimizers.common.rounding import looks_learned
from progopt.optimizers.ir import ArrayTensor


def noise(*shape):
    return np.random.default_rng(0).uniform(0.1, 1, shape)


def shares(count):
    return noise(count, count) / noise(count, count).sum(0)


WEIGHTS = {
    "noise": (noise(8, 8), True),
    "empty": (noise(0, 8), False),
    "text": (np.array([b"one", b"two"], object), False),
    "mostly zero": (np.diag(noise(8)), False),
    "columns that add up to 1": (shares(8), False),
    "as many as no person writes": (shares(64), True),
    "columns that add up to 0": (noise(8, 8) - noise(8, 8).mean(0), True),
}


@pytest.mark.parametrize(("weight", "expected"), WEIGHTS.values(), ids=list(WEIGHTS))
def test_looks_learned(weight, expected):
    assert looks_learned(ArrayTensor(weight)) is expected
