import pytest

from tests.onnx.harness import KEEPS, check_rule
from tests.onnx.tables import model_text

LAYERS = "p = MatMul(x, w)  s = Mul(p, two)  f = MatMul(s, v)"
CASES = {
    "sine of a running sum": (KEEPS, "c = CumSum(f, #0)  t = Mul(two, c)  y = Sin(t)"),
    "angle": (KEEPS, "q = Div(f, x)  y = Atan(q)"),
    "plain sine": ("MatMul MatMul Sin", "y = Sin(f)"),
    "plain running sum": ("MatMul MatMul CumSum", "y = CumSum(f, #0)"),
    "plain arctangent": ("MatMul MatMul Atan", "y = Atan(f)"),
}


@pytest.mark.parametrize(("expected", "tail"), CASES.values(), ids=list(CASES))
def test_rounding_is_kept_upstream_of_a_phase(expected, tail):
    weights = "float[4,4] w = {...}, float[4,4] v = {...}, float two = {2}"
    model = model_text("float[N,4] x", weights, f"{LAYERS}  {tail}")
    check_rule("fold-scale-into-weights", model, expected)
