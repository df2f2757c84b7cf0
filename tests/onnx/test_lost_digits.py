"""Whole exports of models whose results hang on their last digits, each with the value that must come out."""

import numpy as np
import pytest
from onnx import numpy_helper

import progopt
from tests.onnx.harness import op_types, optimize, parse, session
from tests.onnx.tables import model_text

LEARNED = "float[4,4] w = {...}, float[4] b = {...}"
TWICE_A_41ST = "a = Div(x, #41.0)  t = Mul(a, #2.0)"  # Exactly 2 at 41, which one merged factor misses.
OSCILLATOR = "g (float[4] p, float[4] e) => (float[4] q, float[4] o) { q = Add(p, e)  o = Sin(q) }"
FLOAT = "y = Cast<to = 1>(r)"
CASES = {
    "an epsilon":          ("", "d = Sub(x, #1.0)  e = Add(d, #1e-9)  y = Mul(e, #1e9)", 1, 1),
    "a bias on a mask":    ("", "d = Sub(x, #1.0)  m = Mul(d, #1e7)  y = Add(m, #0.3)", 1, 0.3),
    "a narrow spread":     ("", "d = Sub(x, #151.25)  z = Div(d, #0.0013)  y = Add(z, #0.7)", 151.25, 0.7),
    "into the next layer": ("float[4,1] w = {1e3, 0, 0, 0}, float[1] b = {0.7}",
                            "d = Sub(x, #151.25)  y = Gemm(d, w, b)", 151.25, 0.7),
    "a large mean":        ("float[4,1] w = {1, 0, 0, 0}, float[1] g = {1}, float[1] b = {0}, float[1] m = {101325}",
                            "p = Gemm(x, w)  y = BatchNormalization(p, g, b, m, g)", 101325, 0),
    "a difference":        ("float[4,1] w = {3, -1, -1, -1}", "p = MatMul(x, w)  y = Mul(p, #0.7)", 100001, 0),
    "NonZero":             ("", f"{TWICE_A_41ST}  d = Sub(t, #2.0)  n = NonZero(d)  r = Size(n)  {FLOAT}", 41, 0),
    "OneHot":              ("float[2] v = {0, 1}",
                            f"{TWICE_A_41ST}  h = OneHot(t, #3.0, v)  y = Gather<axis = 2>(h, #2)", 41, 1),
    "whole weights":       ("float[4,1] w = {1, 0, 0, 8}",
                            f"a = Div(x, #41.0)  p = MatMul(a, w)  r = Cast<to = 7>(p)  {FLOAT}", 41, 9),
    "a root":              ("", f"{TWICE_A_41ST}  d = Sub(t, #2.0)  y = Sqrt(d)", 41, 0),
    "an arc cosine":       ("", f"{TWICE_A_41ST}  d = Sub(t, #1.0)  y = Acos(d)", 41, 0),
    "a threshold":         ("", f"{TWICE_A_41ST}  n = Neg(t)  y = Shrink<lambd = 1.9999999>(n)", 41, -2),
    "one epsilon of four": ("float[4] e = {1e-9, 1, 1, 1}",
                            "d = Sub(x, #1.0)  s = Add(d, e)  r = Abs(s)  y = Gather<axis = 1>(r, #0)", 1, 1e-9),
    "a scale past a bias": ("float[4,1] w = {1, 0, 0, 0}, float[1] b = {-151.25}, float[1] s = {0.03}",
                            "p = Gemm(x, w, b)  y = Div(p, s)", 151.2578125, 0.0078125 / 0.03),
    "a large factor":      ("", f"{TWICE_A_41ST}  d = Sub(t, #2.0)  m = Mul(d, #1e8)  y = Sigmoid(m)", 41, 0.5),
    "a tiny divisor":      ("", f"{TWICE_A_41ST}  d = Sub(#2.0, t)  r = Relu(d)  y = Div(r, #1e-8)", 41, 0),
    "a steep slope":       ("", f"{TWICE_A_41ST}  d = Sub(t, #2.0)  y = HardSigmoid<alpha = 1e8>(d)", 41, 0.5),
    "a high power":        ("", f"{TWICE_A_41ST}  d = Sub(t, #1.0)  y = Pow(d, #1e5)", 41, 1),
    "one square":          ("", f"{TWICE_A_41ST}  d = Sub(t, #2.0)  q = Mul(d, d)  e = Add(q, #1e-20)  y = Log(e)",
                            41, np.log(1e-20)),
    "a large term":        ("", f"{TWICE_A_41ST}  y = Sub(t, #4000.0)", 82000, 0),
    "a layer at its mean": (LEARNED, "d = Sub(x, #0.3)  p = Gemm(d, w)  y = Sign(p)", 0.3, 0),
    "many turns":          ("", f"{TWICE_A_41ST}  y = Sin(t)", 41 * 2**16, np.sin(2**17)),
    "a text":              ("", "r = Add(x, #0.0)  s = Cast<to = 8>(r)  f = Cast<to = 1>(s)  y = Reciprocal(f)",
                            -0.0, np.inf),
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
        (f"r = Cast<to = 10>(n)  {FLOAT}", False),
        ("q = Round(n)  c = Clip(q, #-8.0, #7.0)  y = Mul(c, #0.1)", False),
        ("y = Mod<fmod = 1>(n, #6.2831855)", False),
        ("f = Floor(n)  y = Mul(f, #64.0)", True),
        ("f = Floor(n)  y = Mul(f, #0.1)", False),
        ("f = Floor(n)  y = Sub(n, f)", False),
        ("c = Cast<to = 3>(n)  f = Cast<to = 1>(c)  y = Div(f, #127.0)", False),
        ("u = Add(n, #49152.0)  y = Add(u, #49152.0)", True),
        ("u = Sum(n, #49152.0)  y = Sub(u, #49152.0)", False),
        ("y = Sin(n)", True),
        ("c = CumSum(n, #0)  s = Sum(c, x)  y = Tan(s)", False),
        (f"last, y = Scan(b, n) <num_scan_inputs = 1, body = {OSCILLATOR}>", False),
    ],
)
def test_a_learned_layer_takes_its_batch_norm_unless_a_barrier_follows(tail, folds):
    ops = f"h = Gemm(x, w, b)  n = BatchNormalization(h, b, b, b, v)  {tail}"
    result = optimize(parse(model_text("float[N,4] x", f"{LEARNED}, float[4] v = {{+...}}", ops)))[0]
    assert ("BatchNormalization" not in op_types(result)) == folds


def test_an_unknown_op_is_not_safe():
    text = model_text("float[N,4] x", "", f"{TWICE_A_41ST}  y = local.Mystery(t)")
    assert op_types(optimize(parse(text))[0]) == ["Div", "Mul", "Mystery"]


def test_a_change_of_colour_space_is_no_learned_layer():
    weights = "float[3,2] w = {0.2126, -0.114572, 0.7152, -0.385428, 0.0722, 0.5}"
    ops = "a = Div(x, #255.0)  p = MatMul(a, w)  m = Mul(p, #255.0)  y = Floor(m)"
    source = parse(model_text("float[N,3] x", weights, ops))
    greys = {"x": np.arange(256, dtype=np.float32).repeat(3).reshape(-1, 3)}
    np.testing.assert_array_equal(session(optimize(source)[0]).run(None, greys), session(source).run(None, greys))


FP16_CASES = {
    "a distance":      "g = Gather(t, i)  f = Gather(t, #2999)  y = Sub(g, f)",
    "a shifted angle": "g = Gather(t, i)  p = MatMul(x, w)  a = Add(g, p)  y = Sin(a)",
    "a scattered sum": 'p = MatMul(x, w)  s = ScatterND<reduction = "add">(p, i, p)  y = MatMul(s, w)',
}  # fmt: skip


@pytest.mark.parametrize("ops", FP16_CASES.values(), ids=list(FP16_CASES))
def test_fp16_keeps_the_value(ops):
    source = parse(model_text("float[1,4] x, int64[1,1] i", "float[4,4] w = {...}", ops))
    source.graph.initializer.append(numpy_helper.from_array(np.arange(3000, dtype=np.float32) * 0.731, "t"))
    feeds = {"x": np.ones((1, 4), np.float32), "i": np.array([[0 if "Scatter" in ops else 2990]])}
    result = progopt.optimize(source, fp16=True, verify=False)[0]
    np.testing.assert_allclose(session(result).run(None, feeds), session(source).run(None, feeds), atol=0.02)
