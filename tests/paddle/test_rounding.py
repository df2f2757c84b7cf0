"""Rules that round fire only where nothing onward can magnify the change."""

import pytest

from tests.paddle.support import FORMATS, export

CHAIN = "scale(scale(x, 0.1), 3.0, 0.7)"
FOLD = "bn(x @ w(4, 8) + w(8), 8)"
FIRES, KEEPS = True, False
# fmt: off
CASES = {
    "smooth":               (FIRES, f"F.relu({CHAIN})"),
    "floor":                (KEEPS, f"floor({CHAIN})"),
    "floor after moves":    (KEEPS, f"floor(F.relu({CHAIN}).transpose([1, 0]))"),
    "comparison":           (KEEPS, f"({CHAIN} > x).astype('float32')"),
    "cast to integers":     (KEEPS, f"{CHAIN}.astype('int64')"),
    "indices":              (KEEPS, f"topk({CHAIN}, 2)[1]"),
    "unknown op":           (KEEPS, f"F.hardshrink({CHAIN})"),
    "in a branch":          (KEEPS, f"static.nn.cond(x[0, 0] > 0, lambda t={CHAIN}: floor(t), lambda: x)"),
    "out of a branch":      (KEEPS, f"floor(static.nn.cond(x[0, 0] > 0, lambda: {CHAIN}, lambda: x))"),
    "divisor":              (KEEPS, f"x / {CHAIN}"),
    "dividend":             (FIRES, f"{CHAIN} / x"),
    "root":                 (KEEPS, f"sqrt({CHAIN})"),
    "root in a norm":       (FIRES, f"x / sqrt(({CHAIN} ** 2).mean(1, keepdim=True) + 1e-5)"),
    "large offset":         (KEEPS, f"F.relu({CHAIN}) + c([12582912])"),
    "step after a layer":   (FIRES, f"topk({FOLD}, 2)[1]"),
    "before that layer":    (FIRES, f"floor(F.relu({CHAIN}) @ w(4, 8))"),
    "hand-written layer":   (KEEPS, f"floor(F.relu({CHAIN}) @ c([[1, 2], [0.5, 4], [1, 1], [8, 2]]))"),
    "quantizer":            (KEEPS, f"round(F.relu({CHAIN}) @ w(4, 8)) * w(1)"),
    "sine of running sum":  (KEEPS, f"sin(cumsum(F.relu({CHAIN}) @ w(4, 8), 0))"),
    "offset, then factor":  (KEEPS, "scale(scale(x, 2.0), 0.3, -1e6, bias_after_scale=False)"),
    "epsilon":              (KEEPS, "scale(scale(x, 1.0, -1.0), 1.0, 1e-9)"),
    "zero's sign":          (KEEPS, "reciprocal(x + zeros([1]))"),
}
# fmt: on


@pytest.mark.parametrize(
    ("format", "fires", "expression"),
    [
        pytest.param(format, *row, id=f"{format}-{name}")
        for format in FORMATS
        for name, row in CASES.items()
        if format == "pir" or "branch" not in name  # Paddle 3 builds branches only in PIR.
    ],
)
def test_rounding(format, fires, expression, paddle, tmp_path):
    source = paddle.build(format, tmp_path / "source", expression, [-1, 4])
    assert bool(export(source, tmp_path / "out", only=["affine"], skip=["normalize"])[1]) == fires
