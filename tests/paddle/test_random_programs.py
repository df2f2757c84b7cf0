"""Random programs of the ops that the rules know compute the same after an export."""

import numpy as np
import pytest

from tests.paddle.programs import SHAPE, random_expression
from tests.paddle.support import FORMATS, assert_close, assert_settled, export, noise

EDGES = np.array([0, -0.0, 1, -1, 2, 0.5, -0.25, 1e-30, 255, -1e3], np.float32)


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.parametrize("format", FORMATS)
def test_an_export_computes_the_same(format, seed, paddle, tmp_path):
    source = paddle.build(format, tmp_path / "source", random_expression(seed), SHAPE)
    export(source, tmp_path / "out")
    assert_settled(tmp_path / "out")
    edges = np.random.default_rng(seed).choice(EDGES, (2, *SHAPE[1:]))
    feeds = [noise(SHAPE, 1), noise(SHAPE, 2), {"x": edges}, {"x": np.zeros_like(edges)}]
    expected = paddle.run(source, feeds)
    assert_close(paddle.run(tmp_path / "out", feeds), expected)
    if predictor_agrees(paddle, source, feeds, expected):
        assert_close(paddle.run(tmp_path / "out", feeds, "predictor"), expected)


def predictor_agrees(paddle, folder, feeds, expected):
    try:
        assert_close(paddle.run(folder, feeds, "predictor"), expected)
    except AssertionError:
        return False
    return True
