import math

import numpy as np
import pytest

from progopt.exporter.lossy.cost import OutputCost, worst_error
from progopt.exporter.lossy.figures import Figures
from progopt.exporter.lossy.search import Rung, Search, first_losses
from progopt.exporter.reports.watcher import Watcher
from progopt.optimizers.onnx.quantize import rounding
from progopt.optimizers.onnx.quantize.ranges import fitted_range
from tests.lossy.models import noise

INF = math.inf


def figures(want, got):
    tally = Figures(["y"], scored=[0])
    tally.add([np.array(want)], [np.array(got)])
    return tally.outputs()[0]


@pytest.mark.parametrize(
    ("want", "got", "error"),
    [
        ([[3.0, -3.0]], [[3.3, -3.3]], 0.1),
        ([[101.0, 99.0]], [[101.5, 98.5]], 0.5),  # Hidden by the mean.
        ([[1.0, -1.0]], [[2.0, 0.0]], 1),  # Hidden without the mean.
        ([[2.0], [2.0]], [[2.2], [2.2]], 0.1),
        ([[1.0, -1.0, -INF]], [[1.1, -1.1, -INF]], 0.1),
        ([[1.0, -INF]], [[1.0, 0.0]], INF),
        ([[1.0, 2.0]], [[1.0, math.nan]], INF),
        ([[1.0, 2.0]], [[1.0]], INF),
        ([[0.0, 0.0]], [[0.0, 0.0]], 0),
    ],
)
def test_the_error_of_an_output(want, got, error):
    assert figures(want, got).error == pytest.approx(error)


def test_cosine_and_agreement():
    found = figures([[1.0, 0.0], [0.0, 1.0]], [[1.0, 0.0], [1.0, 0.0]])
    assert (found.cosine, found.top1) == pytest.approx((0.5, 0.5))
    assert figures([1, 2, 3, 4], [1, 2, 3, 0]) == OutputCost("y", None, None, 0.75)
    assert worst_error([OutputCost("y", None, None, 0.75)]) == 0.25


def test_error_feedback_keeps_pairs_within_the_kernels_range():
    strip, grid = 1 + noise(8, 65) / 20, rounding.Grid(-127, 127, bounds_pairs=True)
    feedback = rounding.feedback_for(noise(200, 4) @ noise(4, 65))
    codes = rounding.rounded(strip, 0.9 * rounding.channel_steps(strip, grid), grid, feedback)
    assert np.abs(codes[:, :-1:2] + codes[:, 1::2]).max() == 128


@pytest.mark.parametrize("may_be_negative", [True, False])
def test_the_searched_clip_beats_the_peak(may_be_negative):
    strip, grid = noise(64, 64), rounding.Grid(-8, 7)

    def loss(steps):
        steps = np.repeat(steps, 32, axis=1)
        return np.square(strip - rounding.rounded(strip, steps, grid, None) * steps).sum()

    steps = rounding.block_steps(strip, grid, None, may_be_negative=may_be_negative)
    assert loss(steps) < 0.9 * loss(np.abs(rounding.in_blocks(strip)).max(axis=2) / 7)
    assert (steps < 0).any() == may_be_negative


def test_a_range_gives_up_a_rare_outlier():
    values = np.append(np.abs(noise(1000)), 20)
    found = fitted_range(values, np.append(np.full(1000, 1e5), 1), is_symmetric=False)
    assert found.zero == 0
    assert 3 < 255 * found.step < 10


def test_the_search_goes_by_what_it_measures():
    true = [[9.0, 8.9, 0.0], [4.0, 0.1, 0.0], [0.1, 0.05, 0.0]]  # The first part's middle rung does not help.
    search = Search([[Rung(0, 1), Rung(0.01, 0.1), Rung(1, 0)]] * 3, [9, 4, 0.1], lambda part, level: true[part][level])

    def error_of(levels):
        return math.sqrt(sum(true[part][level] for part, level in enumerate(levels)))

    assert search.best_within(0.1) == (0, 1, 0)
    assert search.cheapest_meeting(4, error_of, lambda _: True) == (0, 0, 0)
    assert search.cheapest_meeting(3.1, error_of, lambda _: True) == (0, 1, 0)
    assert search.cheapest_meeting(0.5, error_of, lambda _: True) == (2, 1, 0)
    assert error_of(search.cheapest_meeting(0, error_of, lambda levels: min(levels) < 2)) == math.sqrt(0.05)


def test_a_deep_model_takes_fewer_trials_than_it_has_layers():
    true, trials = [1.0] * 200, []
    true[77] = 500.0

    def probe(parts):
        trials.append(parts)
        return sum(true[part] for part in parts)

    assert first_losses(200, probe, Watcher()) == true
    assert len(trials) < 50
