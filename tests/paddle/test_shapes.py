"""Pinned sizes reach the outputs through each op, and are those that Paddle computes."""

import numpy as np
import pytest

import progopt
from tests.paddle.support import assert_close, export

OPEN, PINNED = [-1, 4, -1, -1], [2, 4, 6, 10]
IDS = "argmax(x[:, :, 0, 0], 1)"
EXPRESSIONS = [
    "*split(x, 2, 3), *split(x, [1, -1, 2], 2), *chunk(x, 2, 1), *unbind(x, 1), *unstack(x, 1)",
    "where(x > 0, x, scale(x, 2.0)), add_n([x, x]), full_like(x, 2), clip(x, 0, 1)",
    "x[:, :, 1::2, :-1:3], x[:, :, 1:-1], x[:, :, :, -1], x.unsqueeze([-1, 1]), x.unsqueeze([3, 0, -2])",
    "F.pad(x, [1, 2, 3, 4]), F.pad(x, [1, 0, 0, 2], 'reflect'), F.pad(x, [0, 0, 1, 0, 2, 3, 0, 1])",
    "F.pixel_shuffle(x, 2), F.pixel_unshuffle(F.adaptive_avg_pool2d(x, 4), 2), F.channel_shuffle(x, 2)",
    "F.unfold(x, [2, 3], 2, [1, 0, 2, 1])",
    "F.interpolate(x, scale_factor=1.5), F.interpolate(x, scale_factor=0.5, mode='bilinear')",
    "F.interpolate(x[:, :, :2], shape(x)[2:]), F.interpolate(x, [shape(x)[3], 5], mode='bilinear')",
    "arange(shape(x)[3]), zeros([shape(x)[2], 3]), ones(shape(x))",
    "*meshgrid(x[0, 0, 0], x[0, 0, :, 0]),",
    "x.reshape([shape(x)[0], 4, shape(x)[2] * shape(x)[3]]), x.reshape([0, 4, shape(x)[2] // 2, 2, shape(x)[3] + 0])",
    "F.avg_pool2d(x, 3, 2, ceil_mode=True), F.adaptive_avg_pool2d(x, 3), F.max_pool2d(x, 3, 2, 'SAME')",
    "F.conv1d(x[:, :, 0], w(3, 4, 3)),",
    "nn.LSTM(4, 3, direction='bidirect')(x[:, :, 0].transpose([0, 2, 1]))[0],",
]
# Paddle 3 cannot build these as a ProgramDesc.
PIR_ONLY = [
    "*topk(x, 3), argsort(x, 2), argmax(x, 1), argmin(x, -1, keepdim=True)",
    "x[:, :1].expand([3, -1, 5, -1, -1]), x[:1].expand_as(x), tile(x, [2, 1, 3]), x[:1].expand(shape(x))",
    f"gather(x, {IDS}, 2), index_select(x, {IDS}, 3), gather_nd(x, {IDS}.unsqueeze(1) * 0)",
    f"F.one_hot({IDS}, 7), F.embedding({IDS}, w(4, 5))",
    "take_along_axis(x, argsort(x, 3), 3)",
    "F.grid_sample(x, x[:, :2].transpose([0, 2, 3, 1]))",
    "x**2, cumsum(x, 2), cumsum(x), roll(x, 1, 2), flip(x, 2), tril(x), F.normalize(x), prod(x, 2), (x > 0).any(1)",
    "bmm(x[:, 0], x[:, 1].transpose([0, 2, 1])), einsum('abcd,abed->ace', x, x)",
    "nn.TransformerEncoderLayer(4, 2, 8, 0.0)(x.flatten(2).transpose([0, 2, 1])),",
]


@pytest.mark.parametrize(
    ("format", "expression"),
    [("pir", each) for each in EXPRESSIONS + PIR_ONLY] + [("programdesc", each) for each in EXPRESSIONS],
)
def test_pinned_sizes_reach_the_outputs(format, expression, paddle, tmp_path):
    source = paddle.build(format, tmp_path / "source", f"({expression})", OPEN)
    export(source, tmp_path / "out", input_shape={"x": PINNED})
    feeds = [{"x": np.random.default_rng(0).normal(size=PINNED).astype(np.float32)}]
    expected, result = paddle.run(source, feeds), progopt.load(tmp_path / "out")
    assert [value.shape for _, value in result.dialect.outputs(result)] == [array.shape for array in expected]
    assert_close(paddle.run(tmp_path / "out", feeds), expected)
