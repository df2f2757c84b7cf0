import numpy as np
import pytest

from progopt.exporter.verify.inputs.landmarks import _distinct


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
@pytest.mark.parametrize("numbers", [[], [1], [2, -1, 2, 0, -0.0], [np.nan, np.inf, 1, np.nan, -np.inf, np.inf]])
def test_distinct_numbers_are_those_of_numpy(numbers, dtype):
    array = np.array(numbers, dtype)
    np.testing.assert_array_equal(_distinct(array), np.unique(array), strict=True)
