"""Whole exports of models whose results hang on their last digits, each with the value that must come out."""

import numpy as np
import pytest

from tests.onnx.harness import op_types, optimize, parse, session
from tests.onnx.tables import model_text

LEARNED = "float[4,4] w = {...}, float[4] b = {...}"
TWICE_A_41ST = "a = Div(x, #41.0)  t = Mul(a, #2.0)"  # Exactly 2 at 41, which one merged factor misses.
FLOAT = "y = Cast<to = 1>(r)"
CASES = {
    "an epsilon":          ("", "d = Sub(x, #1.0)  e = Add(d, #1e-9)  y = Mul(e, #1e9)", 1, 1),
    "a bias on a mask":    ("", "d = Sub(x, #1.0)  m = Mul(d, #1e7)  y = Add(m, #0.3)", 1, 0.3),
    "a narrow spread":     ("", "d = Sub(x, #151.25)  z = Div(d, #0.0013)  y = Add(z, #0.7)", 151.25, 0.7),
    "into the next layer": ("float[4,1] w = {1e3, 0, 0, 0}, float[1] b = {0.7}",
                            "d = Sub(x, #151.25)  y = Gemm(d, w, b)", 151.25, 0.7),
    "a large mean":        ("float[4,1] w = {1, 0, 0, 0}, float[1] g = {1}, float[1] b = {0}, float[1] m = {101325}",
                            "p = Gemm(x, w)  y = BatchNormalization(p, g, b, m, g)", 101325, 0),
    "NonZero":             ("", f"{TWICE_A_41ST}  d = Sub(t, #2.0)  n = NonZero(d)  r = Size(n)  {FLOAT}", 41, 0),
    "OneHot":              ("float[2] v = {0, 1}",
                            f"{TWICE_A_41ST}  h = OneHot(t, #3.0, v)  y = Gather<axis = 2>(h, #2)", 41, 1),
    "whole weights":       ("float[4,1] w = {1, 0, 0, 8}",
                            f"a = Div(x, #41.0)  p = MatMul(a, w)  r = Cast<to = 7>(p)  {FLOAT}", 41, 9),
    "a root":              ("", f"{TWICE_A_41ST}  d = Sub(t, #2.0)  y = Sqrt(d)", 41, 0),
    "an arc cosine":       ("", f"{TWICE_A_41ST}  d = Sub(t, #1.0)  y = Acos(d)", 41, 0),
    "a threshold":         ("", f"{TWICE_A_41ST}  n = Neg(t)  y = Shrink<lambd = 1.9999999>(n)", 41, -2),
    "minus zero":          ("", "c = LessOrEqual(x, #0.0)  r = Where(c, #0.0, x)  y = Div(#1.0, r)", -0.0, np.inf),
    "plus zero":           ("", "r = Add(x, #0.0)  y = Reciprocal(r)", -0.0, np.inf),
}  # fmt: skip


@pytest.mark.parametrize(("constants", "ops", "given", "expected"), CASES.values(), ids=list(CASES))
def test_the_right_value_comes_out(constants, ops, given, expected):
    result = optimize(parse(model_text("float[N,4] x", constants, ops)))[0]
    [found] = session(result).run(None, {"x": np.full((1, 4), given, np.float32)})
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_rounding_by_a_large_number_stays():
    ops = "h = Gemm(x, w, b)  up = Add(h, #12582912.0)  y = Sub(up, #12582912.0)"
    result = optimize(parse(model_text("float[N,4] x", LEARNED, ops)))[0]
    assert op_types(result) == ["Gemm", "Add", "Sub"]


@pytest.mark.parametrize(
    ("tail", "folds"),
    [
        (f"r = ArgMax(n)  {FLOAT}", True),
        ("y = Floor(n)", True),
        ("q = Round(n)  c = Clip(q, #-8.0, #7.0)  y = Mul(c, #0.1)", False),
        ("y = Mod<fmod = 1>(n, #6.2831855)", False),
    ],
)
def test_a_learned_layer_takes_its_batch_norm_unless_a_barrier_follows(tail, folds):
    ops = f"h = Gemm(x, w, b)  n = BatchNormalization(h, b, b, b, v)  {tail}"
    result = optimize(parse(model_text("float[N,4] x", f"{LEARNED}, float[4] v = {{+...}}", ops)))[0]
    assert ("BatchNormalization" not in op_types(result)) == folds


def test_an_unknown_op_is_not_safe():
    text = model_text("float[N,4] x", "", f"{TWICE_A_41ST}  y = local.Mystery(t)")
    assert op_types(optimize(parse(text))[0]) == ["Div", "Mul", "Mystery"]
