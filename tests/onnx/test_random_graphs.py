"""Set PROGOPT_SEEDS=FROM:TO for a longer run."""

import os

import pytest

from tests.onnx.harness import assert_same_outputs, assert_valid, op_types, optimize
from tests.onnx.inferred import assert_inferred_as_run
from tests.onnx.random_graphs import random_model

SEEDS = range(*map(int, os.environ.get("PROGOPT_SEEDS", "0:150").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_graph_keeps_its_outputs(seed):
    source = random_model(seed)
    assert_inferred_as_run(source)
    result, _ = optimize(source)
    assert_valid(result)
    assert_same_outputs(source, result)
    assert len(op_types(result)) <= len(op_types(source))
    again, fired = optimize(result)
    assert not fired
    assert again == result
