"""What Paddle's default predictor gets right in the source, it gets right in the export."""

import pytest

from tests.paddle.support import FORMATS, assert_close, export, noise

SHAPE = [-1, 4, 4, 4]
CONV, DECONV = "F.conv2d(x, w(4, 4, 1, 1))", "F.conv2d_transpose(x, w(4, 4, 1, 1))"
DOWNGRADE = "0.5, training=False, mode='downscale_in_infer'"
EXPRESSIONS = [
    f"assign({CONV}) @ tanh(x)",
    f"tanh(x) @ F.relu(assign(bn({CONV}, 4)))",
    f"F.relu({CONV}).transpose([0, 1, 3, 2]) @ x",
    f"{CONV}.transpose([0, 2, 3, 1]).transpose([0, 3, 1, 2]) @ x",
    f"assign({CONV}.reshape([0, 16, 4])).transpose([0, 2, 1]) @ x.reshape([0, 16, 4])",
    f"assign({CONV}).reshape([0, 4, 2, 8]).transpose([0, 2, 1, 3]) @ x.reshape([0, 2, 8, 4])",
    f"assign({CONV}) + w(4)",
    f"assign({CONV}) + w(1)",
    f"{CONV} + shape(x)[1].astype('float32')",
    f"{CONV} * w(4, 1, 1) + w(1)",
    f"{CONV} * w(4, 1, 1) * w(1) + w(1, 1, 1, 4) + w(1)",
    f"assign({DECONV})[:, 1]",
    f"assign({DECONV}) + x[:, :, :1]",
    f"F.conv2d(assign({CONV}), w(4, 4, 1, 1), data_format='NHWC')",
    "bn(F.conv2d(x, w(3, 4, 1, 1), data_format='NHWC'), 3, data_format='NHWC')",
    "bn(F.conv2d_transpose(x, w(4, 1, 2, 2)), 1)",
    "x.transpose([0, 1, 3, 2]) @ w(4, 4) + w(4)",
    "assign(matmul(x, w(4, 4), transpose_x=True)) + w(4)",
    "matmul(x, w(4, 4), transpose_y=True) * w(4) + w(4)",
    "scale(assign(x @ (v := w(4, 4)) + w(4)), 2.0), x @ v",
    f"(t := tanh(x)), F.dropout(scale(t, 1.0), {DOWNGRADE})",
    "(t := x @ tanh(x)), scale(assign(t), 2.0)",
]


@pytest.mark.parametrize("expression", EXPRESSIONS)
@pytest.mark.parametrize("format", FORMATS)
def test_no_rule_brings_together_what_the_predictor_gets_wrong(format, expression, paddle, tmp_path):
    source = paddle.build(format, tmp_path / "source", expression, SHAPE)
    export(source, tmp_path / "result")
    feeds = [noise(SHAPE, 2)]
    assert_close(paddle.run(tmp_path / "result", feeds, "predictor"), paddle.run(source, feeds))
