"""Outputs that are all NaN agree with anything, so they show no error."""

import numpy as np
import pytest

import progopt
from progopt.exporter.failures import UnverifiedError
from tests.cli.support import LEAN, parse_model


def test_two_models_are_not_within_a_budget_because_both_give_nan():
    other = parse_model("g (float[N,3] x) => (float[N,3] y) { y = Exp(x) }")
    with pytest.raises(UnverifiedError, match="no finite number"):
        progopt.verify(parse_model(LEAN), other, max_error=0.01, sample={"x": np.full((1, 3), np.nan, np.float32)})
