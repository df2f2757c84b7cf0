"""Each rule, on models that Paddle builds in both formats. A KEEPS row breaks one guard."""

import pytest

from progopt.optimizers import registry
from progopt.optimizers.registry import Phase
from tests.paddle.support import FORMATS, assert_close, assert_settled, contents, export, noise

FIRES, KEEPS = True, False
ROWS, CUBE, IMAGE, LAST = [-1, 4], [-1, -1, 6], [-1, 3, 5, -1], [-1, 5, -1, 3]
CONV = "F.conv2d(x, w(4, 3, 3, 3), padding=1)"
HEADS = "unstack((x @ w(6, 6) + w(6)).reshape([0, 0, 3, 2]).transpose([2, 0, 1, 3]))"
DOWNGRADE = "training=False, mode='downscale_in_infer'"

# fmt: off
TABLES = {
    "drop-identity-scale": {
        "plain":             (FIRES, ROWS, "tanh(scale(x, 1.0))"),
        "nearly one":        (KEEPS, ROWS, "tanh(scale(x, 1.000001))"),
        "bias":              (KEEPS, ROWS, "tanh(scale(x, 1.0, 1e-9))"),
        "computed factor":   (KEEPS, ROWS, "tanh(scale(x, x[0, :1]))"),
    },
    "drop-assign": {
        "plain":             (FIRES, ROWS, "tanh(assign(x))"),
        "fetched":           (FIRES, ROWS, "assign(tanh(x))"),
        "fetched input":     (KEEPS, ROWS, "assign(x)"),
        "both are fetched":  (KEEPS, ROWS, "(t := tanh(x)), assign(t)"),
    },
    "drop-identity-dropout": {
        "upscale":           (FIRES, ROWS, "tanh(F.dropout(x, 0.25, training=False))"),
        "downgrade":         (KEEPS, ROWS, f"tanh(F.dropout(x, 0.25, {DOWNGRADE}))"),
    },
    "drop-cast-to-same-float": {
        "same":              (FIRES, ROWS, "exp(cast(tanh(x), 'float32'))"),
        "wider":             (KEEPS, ROWS, "exp(cast(tanh(x), 'float64'))"),
    },
    "drop-reshape-to-same-shape": {
        "same":              (FIRES, ROWS, "tanh(x.reshape([-1, 4]))"),
        "other":             (KEEPS, ROWS, "tanh(x.reshape([-1, 2]))"),
        "two unknown sizes": (KEEPS, CUBE, "tanh(x.reshape([shape(x)[1], shape(x)[0], 6]))"),
    },
    "drop-neutral-operand": {
        "zeros":             (FIRES, ROWS, "tanh(x + zeros([4]))"),
        "ones":              (FIRES, ROWS, "tanh(multiply(ones([1]), x))"),
        "adds an axis":      (KEEPS, ROWS, "tanh(x + zeros([1, 1, 4]))"),
        "negates":           (KEEPS, ROWS, "tanh(subtract(zeros([4]), x))"),
        "a weight":          (KEEPS, ROWS, "tanh(x + c([0, 0, 0, 0]))"),
    },
    "store-rearranged-weight": {
        "transposed":        (FIRES, ROWS, "x @ w(4, 4).transpose([1, 0])"),
        "plain":             (FIRES, ROWS, "x @ w(8).reshape([4, 2])"),
        "shared":            (KEEPS, ROWS, "x @ (v := w(4)).reshape([4, 1]) + v"),
        "fetched":           (KEEPS, ROWS, "tanh(x), w(8).reshape([4, 2])"),
    },
    "store-filled-constant": {
        "small":             (FIRES, ROWS, "maximum(x * w(4), full([4], 0.5))"),
        "no parameter file": (KEEPS, ROWS, "maximum(x, full([4], 0.5))"),
        "large":             (KEEPS, ROWS, "(x * w(4)) @ full([4, 64], 0.5)"),
    },
    "make-reshape-target-constant": {
        "copied sizes":      (FIRES, CUBE, "tanh(x).reshape([shape(x)[0], shape(x)[1], 2, 3])"),
        "one moved size":    (FIRES, ROWS, "x.reshape([2, shape(x)[0], 2])"),
        "beside a dynamic":  (KEEPS, CUBE, "x.reshape([shape(x)[0], 1, shape(x)[1], 6])"),
        "swapped sizes":     (KEEPS, CUBE, "x.reshape([shape(x)[1], shape(x)[0], 6])"),
    },
    "fold-known-size": {
        "static":            (FIRES, ROWS, "x * shape(x)[1].astype('float32')"),
        "whole shape":       (FIRES, [2, 4], "x[0, :2] * w(2) * shape(x).astype('float32')"),
        "dynamic":           (KEEPS, ROWS, "x * shape(x)[0].astype('float32')"),
    },
    "merge-transposes": {
        "inverse":           (FIRES, CUBE, "tanh(x.transpose([1, 2, 0]).transpose([2, 0, 1]))"),
        "other":             (FIRES, CUBE, "x.transpose([1, 2, 0]).transpose([0, 2, 1])"),
        "shared":            (KEEPS, CUBE, "(t := x.transpose([1, 2, 0])), t.transpose([0, 2, 1])"),
    },
    "merge-reshapes": {
        "plain":             (FIRES, CUBE, "x.flatten(1).reshape([-1, 3])"),
        "copies a size":     (KEEPS, CUBE, "x.flatten(0, 1).reshape([0, 2, 3])"),
        "shared":            (KEEPS, CUBE, "(t := x.flatten(1)), t.reshape([-1, 3])"),
    },
    "fold-transpose-into-matmul": {
        "right":             (FIRES, CUBE, "x @ tanh(x).transpose([0, 2, 1])"),
        "flag is set":       (FIRES, CUBE, "matmul(x.transpose([0, 2, 1]), w(1, 6, 2), transpose_x=True)"),
        "one matrix":        (KEEPS, [-1, 4, 4], "x.transpose([0, 2, 1]) @ w(4, 4) + w(4)"),
        "batch axes":        (KEEPS, CUBE, "x.transpose([1, 0, 2]) @ w(1, 6, 2)"),
        "shared":            (KEEPS, CUBE, "(t := x.transpose([0, 2, 1])), x @ t"),
    },
    "merge-slices-into-unstack": {
        "every index":       (FIRES, IMAGE, "concat([x[:, 2], x[:, 0]]), x[:, 1]"),
        "one is missing":    (KEEPS, IMAGE, "x[:, 2] - x[:, 0]"),
        "keeps the axis":    (KEEPS, IMAGE, "x[:, 2:3] - x[:, 0:1] * x[:, 1:2]"),
        "dynamic axis":      (KEEPS, IMAGE, "x[0] - x[1]"),
    },
    "merge-affine-ops": {
        "multiply and add":  (FIRES, ROWS, "w(1) * x + w(1)"),
        "bias before scale": (FIRES, ROWS, "scale(scale(x, 3.0, 2.0, bias_after_scale=False), 0.5, 1.0)"),
        "subtract, divide":  (FIRES, ROWS, "(w(1) - x) / w(1)"),
        "two shifts":        (FIRES, IMAGE, "x + w(3, 1, 1) - w(1)"),
        "dropout":           (FIRES, ROWS, f"F.dropout(x, 0.25, {DOWNGRADE}) + w(1)"),
        "vectors":           (KEEPS, ROWS, "w(4) * x + w(4)"),
        "row and column":    (KEEPS, IMAGE, "x + w(3, 1, 1) + w(5, 1)"),
        "divisor":           (KEEPS, ROWS, "w(1) / x + w(1)"),
        "adds an axis":      (KEEPS, ROWS, "w(1, 1, 1) * x + w(1)"),
        "shared":            (KEEPS, ROWS, "(t := w(1) * x), t + w(1)"),
        "zero factor":       (KEEPS, ROWS, "c([0]) * x + w(1)"),
        "infinite shift":    (KEEPS, ROWS, "w(1) * x + c([1e38]) * c([1e38])"),
        "large offset":      (KEEPS, ROWS, "(x - c([1e6])) * w(1)"),
        "rounds":            (KEEPS, ROWS, "x + c([12582912]) - c([12582912])"),
        "float64":           (KEEPS, ROWS, "c([0.1], 'float64') * x.astype('float64') + c([0.3], 'float64')"),
    },
    "fold-affine-into-producer": {
        "batch norm":        (FIRES, IMAGE, f"bn({CONV}, 4)"),
        "after a bias":      (FIRES, IMAGE, "bn(F.conv2d(x, w(4, 3, 3, 3)) + w(1, 4, 1, 1), 4)"),
        "channels last":     (FIRES, LAST, "bn(F.conv2d(x, w(4, 3, 1, 1), data_format='NHWC'), 4, data_format='NHWC')"),
        "grouped":           (FIRES, IMAGE, "F.conv2d(x, w(6, 1, 3, 3), groups=3) * w(6, 1, 1)"),
        "transposed":        (FIRES, IMAGE, "bn(F.conv2d_transpose(x, w(3, 3, 2, 2), stride=2), 3)"),
        "depthwise transp.": (FIRES, IMAGE, "bn(F.conv2d_transpose(x, w(3, 1, 2, 2), groups=3), 3)"),
        "matmul":            (FIRES, ROWS, "bn(x @ w(4, 4) + w(4), 4)"),
        "transposed weight": (KEEPS, CUBE, "matmul(x, w(6, 6), transpose_y=True) * w(6)"),
        "grouped transp.":   (KEEPS, IMAGE, "bn(F.conv2d_transpose(x, w(3, 2, 2, 2), groups=3), 6)"),
        "along the height":  (KEEPS, IMAGE, "F.conv2d(x, w(5, 3, 1, 1)) * w(5, 1)"),
        "shared filter":     (KEEPS, IMAGE, "bn(F.conv2d(x, v := w(4, 3, 1, 1)), 4), F.conv2d(tanh(x), v)"),
        "shared result":     (KEEPS, IMAGE, f"(t := {CONV}), bn(t, 4)"),
        "the op would stay": (KEEPS, IMAGE, f"scale({CONV}, 2.0, 1.0)"),
    },
    "fold-affine-into-consumer": {
        "no padding":        (FIRES, IMAGE, "F.conv2d(scale(x, 2.0, 3.0), w(4, 3, 3, 3)) + w(1, 4, 1, 1)"),
        "padded, no shift":  (FIRES, IMAGE, "F.conv2d(scale(x, 2.0), w(4, 3, 3, 3), padding=1)"),
        "matmul":            (FIRES, CUBE, "scale(x, 2.0, 3.0) @ w(6, 2) + w(2)"),
        "padded":            (KEEPS, IMAGE, "F.conv2d(scale(x, 2.0, 3.0), w(4, 3, 3, 3), padding=1) + w(4, 1, 1)"),
        "same padding":      (KEEPS, IMAGE, "F.conv2d(scale(x, 2.0, 3.0), w(4, 3, 3, 3), padding='SAME') + w(4, 1, 1)"),
        "transposed":        (KEEPS, IMAGE, "F.conv2d_transpose(scale(x, 2.0, 3.0), w(3, 4, 3, 3)) + w(4, 1, 1)"),
        "per channel":       (KEEPS, IMAGE, "F.conv2d(x * w(3, 1, 1), w(3, 3, 3, 3))"),
        "large offset":      (KEEPS, CUBE, "scale(x, 1.0, -1e6) @ w(6, 2) + w(2)"),
        "no bias follows":   (KEEPS, IMAGE, "F.conv2d(scale(x, 2.0, 3.0), w(4, 3, 3, 3))"),
        "shared":            (KEEPS, IMAGE, "(t := scale(x, 2.0)), F.conv2d(t, w(4, 3, 3, 3))"),
    },
    "move-factor-into-weight": {
        "one head":          (FIRES, CUBE, f"tanh(scale((h := {HEADS})[1], 0.3)) + h[0] * h[2]"),
        "no bias":           (FIRES, CUBE, "tanh(scale((x @ w(6, 6)).transpose([2, 0, 1]), 0.3))"),
        "shift":             (KEEPS, CUBE, f"tanh(scale((h := {HEADS})[1], 0.3, 1.0)) + h[0] * h[2]"),
        "shared head":       (KEEPS, CUBE, f"tanh(scale((h := {HEADS})[1], 0.3)) + h[1] * h[2]"),
        "splits the rows":   (KEEPS, [-1, 2, 6], "tanh(scale(unstack(x @ w(6, 6), 1)[0], 0.3))"),
    },
}
# fmt: on
STEPS = {format: {step.name: step for step in registry.steps(format)} for format in FORMATS}
CASES = [
    pytest.param(format, rule, *row, id=f"{rule}-{name}-{format}")
    for rule, table in TABLES.items()
    for name, row in table.items()
    for format in FORMATS
    if rule in STEPS[format]
]


@pytest.mark.parametrize(("format", "rule", "fires", "shape", "expression"), CASES)
def test_rule(format, rule, fires, shape, expression, paddle, tmp_path):
    source, result = paddle.build(format, tmp_path / "source", expression, shape), tmp_path / "result"
    options = {"only": [rule], "skip": ["normalize"]}
    assert set(export(source, result, **options)[1]) == ({rule} if fires else set())
    if fires:
        feeds = [noise(shape, 1), noise(shape, 4)]
        assert_close(paddle.run(result, feeds), paddle.run(source, feeds))
        assert_settled(result, **options)
    else:
        assert contents(result) == contents(source)


def test_every_rule_has_a_table():
    steps = [step for step in STEPS["programdesc"].values() if step.dialect != registry.EVERY_DIALECT]
    assert {step.name for step in steps if step.phase is not Phase.NORMALIZE} == set(TABLES)
