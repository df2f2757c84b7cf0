import pytest

from tests.onnx.harness import KEEPS, check_rule

NEUTRAL = {
    "scalar":           ("Relu", "float[N,3] x",          "float c = {1}",              "Mul(x, c)"),
    "on the left":      ("Relu", "float[N,3] x",          "float c = {1}",              "Mul(c, x)"),
    "row of zeros":     ("Relu", "float[N,3] x",          "float[3] c = {0, 0, 0}",     "Sub(x, c)"),
    "nearly one":       (KEEPS,  "float[N,3] x",          "float c = {1.000001}",       "Mul(x, c)"),
    "one entry is two": (KEEPS,  "float[N,3] x",          "float[3] c = {1, 2, 1}",     "Mul(x, c)"),
    "adds an axis":     (KEEPS,  "float[N,3] x",          "float[1,1,3] c = {1, 1, 1}", "Mul(x, c)"),
    "M may be 1":       (KEEPS,  "float[N,M] x",          "float[3] c = {1, 1, 1}",     "Mul(x, c)"),
    "overridable":      (KEEPS,  "float[N,3] x, float c", "float c = {1}",              "Mul(x, c)"),
    "one over x":       (KEEPS,  "float[N,3] x",          "float c = {1}",              "Div(c, x)"),
}  # fmt: skip


@pytest.mark.parametrize(("expected", "inputs", "constant", "op"), NEUTRAL.values(), ids=list(NEUTRAL))
def test_drop_neutral_operand(expected, inputs, constant, op):
    check_rule(
        "drop-neutral-operand", f"g ({inputs}) => (float[] y) <{constant}> {{ t = {op}  y = Relu(t) }}", expected
    )
