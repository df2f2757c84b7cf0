"""Random programs of the ops that the rules know compute the same after an export."""

import random

import pytest

from tests.paddle.support import FORMATS, assert_close, assert_settled, export, noise

SHAPE = [-1, 3, -1, 4]
# Each keeps the shape. `X` is its operand, and `Y` any earlier value.
STEPS = [
    "tanh(X)",
    "F.relu(X)",
    "assign(X)",
    "X + Y",
    "X * tanh(Y)",
    "w(1) * X",
    "X + w(1)",
    "w(3, 1, 1) - X",
    "X / w(1, 3, 1, 1)",
    "X * w(4)",
    "X + zeros([1])",
    "scale(X, 1.0)",
    "scale(X, 0.5)",
    "scale(X, 2.0)",
    "scale(X, -1.5, 0.25, bias_after_scale=False)",
    "F.dropout(X, 0.5, training=False)",
    "F.dropout(X, 0.5, training=False, mode='downscale_in_infer')",
    "bn(X, 3)",
    "F.conv2d(X, w(3, 3, 1, 1))",
    "F.conv2d(X, w(3, 3, 1, 1)) + w(3, 1, 1)",
    "F.conv2d(X, w(3, 1, 3, 3), padding=1, groups=3)",
    "F.conv2d_transpose(X, w(3, 3, 3, 3), padding=1)",
    "X @ w(4, 4)",
    "X @ w(4, 4).transpose([1, 0]) + w(4)",
    "X @ (tanh(Y).transpose([0, 1, 3, 2]) @ tanh(X))",
    "(X.transpose([0, 2, 3, 1]) @ w(3, 3) + w(3)).transpose([0, 3, 1, 2])",
    "X.reshape([shape(Y)[0], 3, shape(X)[2], 2, 2]).reshape([0, 3, shape(Y)[2], 4])",
    "stack([X[:, 1], scale(X[:, 2], 0.5), X[:, 0]], 1)",
]


def random_expression(seed):
    rng, names, steps = random.Random(seed), ["x"], []
    for index in range(10):
        step = rng.choice(STEPS).replace("X", names[-1]).replace("Y", rng.choice(names))
        names.append(f"v{index}")
        steps.append(f"{names[-1]} := {step}")
    outputs = dict.fromkeys([names[-1], rng.choice(names[-4:])])
    return f"({', '.join(steps)}) and ({', '.join(outputs)},)"


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("format", FORMATS)
def test_an_export_computes_the_same(format, seed, paddle, tmp_path):
    source = paddle.build(format, tmp_path / "source", random_expression(seed), SHAPE)
    export(source, tmp_path / "out")
    assert_settled(tmp_path / "out")
    feeds = [noise(SHAPE, 1), noise(SHAPE, 2)]
    assert_close(paddle.run(tmp_path / "out", feeds), paddle.run(source, feeds))
