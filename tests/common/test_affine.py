"""The bounds of the affine algebra, which every dialect shares."""

import numpy as np
import pytest

from progopt.optimizers.common import affine
from progopt.optimizers.ir import ArrayTensor, Value


@pytest.mark.parametrize(("scale", "shift", "expected"), [(2, 3, True), (np.inf, 3, False), (2, np.nan, False)])
def test_is_finite(scale, shift, expected):
    assert affine.Affine(Value("x"), np.array(scale), np.array(shift)).is_finite is expected


@pytest.mark.parametrize(("dtype", "expected"), [(np.dtype("f4"), True), (None, True), (np.dtype("f2"), False)])
def test_float16_carries_less(dtype, expected):
    assert affine.may_carry(np.array(100.0), dtype) is expected


SHIFTS = {
    "small": ([1], 0.3, True),
    "large": ([1e6], 0.3, False),
    "large, by a power of two": ([1e6], 0.25, True),
    "empty": ([], 0.3, True),
}


@pytest.mark.parametrize(("shift", "factor", "expected"), SHIFTS.values(), ids=list(SHIFTS))
def test_may_scale_shift(shift, factor, expected):
    assert affine.may_scale_shift(ArrayTensor(np.float32(shift)), np.array(factor)) is expected


WEIGHTS = {
    "differences": ([[1, -1]], 0.3, False),
    "by a power of two": ([[1, -1]], 0.25, True),
    "a vector sums nothing": ([1, -1], 0.3, True),
}


@pytest.mark.parametrize(("weight", "factor", "expected"), WEIGHTS.values(), ids=list(WEIGHTS))
def test_with_scaled_results(weight, factor, expected):
    assert (affine.with_scaled_results(ArrayTensor(np.float32(weight)), np.array(factor)) is not None) is expected
