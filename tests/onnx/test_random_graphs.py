"""Set PROGOPT_SEEDS=FROM:TO for a longer run."""

import os

import pytest

from progopt.optimizers import targets
from progopt.optimizers.rewriter import Settings
from tests.onnx.harness import assert_same_outputs, assert_valid, op_types, optimize
from tests.onnx.inferred import assert_inferred_as_run
from tests.onnx.random_graphs import edge_feeds, random_model

SEEDS = range(*map(int, os.environ.get("PROGOPT_SEEDS", "0:150").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_graph_has_the_shapes_inferred(seed):
    assert_inferred_as_run(random_model(seed))


@pytest.mark.parametrize("target", ["portable", "fewest-ops"])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_graph_keeps_its_outputs(seed, target):
    source, settings = random_model(seed), Settings(target=targets.find(target))
    result, _ = optimize(source, settings=settings)
    assert_valid(result)
    assert_same_outputs(source, result, list(edge_feeds(source)))
    assert len(op_types(result)) <= len(op_types(source))
    again, fired = optimize(result, settings=settings)
    assert not fired
    assert again == result
