import pytest

from tests.onnx.harness import KEEPS, check_rule
from tests.onnx.tables import model_text

LAYER = "p = MatMul(x, w)  f = Mul(p, two)"
CASES = {
    "sine of a running sum": (KEEPS, "c = CumSum(f, #0)  t = Mul(two, c)  y = Sin(t)"),
    "angle": (KEEPS, "q = Div(f, x)  y = Atan(q)"),
    "plain sine": ("MatMul Sin", "y = Sin(f)"),
    "plain running sum": ("MatMul CumSum", "y = CumSum(f, #0)"),
    "plain arctangent": ("MatMul Atan", "y = Atan(f)"),
}


@pytest.mark.parametrize(("expected", "tail"), CASES.values(), ids=list(CASES))
def test_rounding_is_kept_upstream_of_a_phase(expected, tail):
    model = model_text("float[N,2] x", "float[2,2] w = {...}, float two = {2}", f"{LAYER}  {tail}")
    check_rule("fold-scale-into-weights", model, expected)
