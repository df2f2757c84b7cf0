"""Faults that ordinary noise misses are found at the edges, and right results are not blamed there."""

import numpy as np
import pytest

from progopt.exporter.options.fields import Options
from progopt.exporter.verify.inputs.edges import Edge
from progopt.exporter.verify.verifier import Verifier
from tests.verify.models import judged, reference_of, save, verify, weights

LOWEST = "-3.4028235e38"
# The signature and constants, the body of the source, and that of a wrong result.
WRONG = {
    "zero": (
        "(float[1] x) => (float[] y) <float e = {1e-12}>",
        "a = Abs(x)  b = Add(a, e)  y = Log(b)",
        "a = Abs(x)  y = Log(a)",
    ),
    "negative zero": (
        "(float[2] x) => (float[] y) <float z = {0}>",
        "c = Greater(x, z)  r = Where(c, x, z)  y = Reciprocal(r)",
        "r = Relu(x)  y = Reciprocal(r)",
    ),
    "epsilon behind an offset": (
        "(float[3] x) => (float[] y) <float c = {-37.5}, float e = {1e-8}>",
        "a = Add(x, c)  b = Add(a, e)  y = Reciprocal(b)",
        "a = Add(x, c)  y = Reciprocal(a)",
    ),
    "threshold": (
        "(float[N] x) => (bool[] y) <float c = {731.3}>",
        "y = Less(x, c)",
        "y = LessOrEqual(x, c)",
    ),
    "bound in an attribute": (
        "(float[N,1] x) => (float[] y)",
        "y = ai.onnx.ml.Binarizer<threshold=812.5>(x)",
        "y = ai.onnx.ml.Binarizer<threshold=812.6>(x)",
    ),
    "step": (
        "(float[N] x) => (int64[] y) <float d = {47}, float m = {2}, float f = {0.04255319}>",
        "a = Div(x, d)  b = Mul(a, m)  y = Cast<to=7>(b)",
        "b = Mul(x, f)  y = Cast<to=7>(b)",
    ),
    "step of an integer, in front of a smooth op": (
        "(int32[N] i) => (float[] y) <float d = {41}, float m = {2}, float f = {0.048780486}>",
        "x = Cast<to=1>(i)  a = Div(x, d)  b = Mul(a, m)  n = Cast<to=7>(b)  c = Cast<to=1>(n)  y = Sin(c)",
        "x = Cast<to=1>(i)  b = Mul(x, f)  n = Cast<to=7>(b)  c = Cast<to=1>(n)  y = Sin(c)",
    ),
    "digits lost around a mean": (
        "(float[N,2,3] x) => (float[] y) <float[2,1] m = {2020.5, 91000.3}, float s = {70}, "
        "float[2,1] o = {141435, 6370021}>",
        "a = Sub(x, m)  y = Mul(a, s)",
        "a = Mul(x, s)  y = Sub(a, o)",
    ),
    "flags that are not called a mask": (
        "(float[2,2] s, float[2,2] k) => (float[] y) <float one = {1}, float big = {1e8}, float[2] b = {0.4, -1}>",
        "a = Sub(k, one)  m = Mul(a, big)  c = Add(m, b)  t = Add(s, c)  y = Softmax(t)",
        "a = Mul(k, big)  m = Add(a, b)  c = Sub(m, big)  t = Add(s, c)  y = Softmax(t)",
    ),
    "large integer": (
        "(int64[2] x) => (int64[] y)",
        "y = Identity(x)",
        "f = Cast<to=11>(x)  y = Cast<to=7>(f)",
    ),
    "overflow": (
        "(float[N] x) => (float[] y) <float one = {1}>",
        "y = Softplus(x)",
        "e = Exp(x)  s = Add(e, one)  y = Log(s)",
    ),
    "NaN": ("(float[N] x, float[N] z) => (bool[] y)", "l = Less(x, z)  y = Not(l)", "y = GreaterOrEqual(x, z)"),
    "infinity": (
        "(float[N] x) => (float[] y) <float most = {3e38}>",
        "y = Abs(x)",
        "a = Abs(x)  c = Greater(a, most)  y = Where(c, most, a)",
    ),
    "empty axis": (
        "(float[N,3] x) => (float[] y) <int64[2] s = {0, 3}, int64[2] t = {0, -1}>",
        "y = Reshape(x, s)",
        "y = Reshape(x, t)",
    ),
    "axis of size 1": (
        "(float[N,M] x, float[N,K] z) => (int64[] y)",
        "s = Add(x, z)  y = Shape(s)",
        "y = Shape(x)",
    ),
    "long axis": (
        "(float[N] x) => (float[] y) <int64[1] from = {0}, int64[1] to = {256}>",
        "y = Slice(x, from, to)",
        "y = Identity(x)",
    ),
    "size past float16": (
        "(float[2,N] x) => (int64[] y)",
        "y = Shape(x)",
        "s = Shape(x)  h = Cast<to=10>(s)  y = Cast<to=7>(h)",
    ),
    "no trips": (
        "(int64 n, float[2] x) => (float[] y)",
        'y = Loop(n, "", x) <body = b (int64 i, bool c, float[2] v) => (bool d, float[2] w) '
        "{ d = Identity(c)  w = Sign(v) }>",
        "y = Sign(x)",
    ),
    "masks that close a row together": (
        f"(float[4,2] s, bool[4,2] p, bool[4,2] q) => (float[] y) <float low = {{{LOWEST}}}, float z = {{0}}>",
        "a = Where(p, z, low)  b = Where(q, z, low)  t = Add(s, a)  u = Add(t, b)  y = Softmax(u)",
        "k = And(p, q)  a = Where(k, z, low)  u = Add(s, a)  y = Softmax(u)",
    ),
    "a mask that is added": (
        "(float[4,3] x, float[4,3] bias) => (float[] y) <float least = {-1e9}>",
        "s = Sin(x)  t = Add(s, bias)  y = Softmax(t)",
        "s = Sin(x)  b = Max(bias, least)  t = Add(s, b)  m = ReduceMax<axes=[1]>(b)  c = Equal(m, least) "
        "u = Where(c, s, t)  y = Softmax(u)",
    ),
    "a small column beside large ones": (
        "(float[N,3] x) => (float[] y) <float[3] a = {4000, 4000, 0.5}, float[3] b = {4000, 4000, 0.505}>",
        "t = Sin(x)  y = Mul(t, a)",
        "t = Sin(x)  y = Mul(t, b)",
    ),
    "small entries beside one large": (
        "(float[5] x) => (float[] y) <float[5] a = {4000, 0, 0, 0, 0}, float[5] b = {4000, 0.05, 0, 0, 0}>",
        "t = Sin(x)  y = Add(t, a)",
        "t = Sin(x)  y = Add(t, b)",
    ),
}
RIGHT = {
    "merged scales": (
        "(float[N] x) => (float[] y) <float a = {0.3}, float b = {41}, float c = {12.3}>",
        "t = Mul(x, a)  y = Mul(t, b)",
        "y = Mul(x, c)",
    ),
    "merged scales before a sine": (
        "(float[N] x) => (float[] y) <float a = {0.003}, float b = {4100}, float c = {12.3}>",
        "t = Mul(x, a)  u = Mul(t, b)  y = Sin(u)",
        "u = Mul(x, c)  y = Sin(u)",
    ),
    "large integers before a sine": (
        "(int64[N] i) => (float[] y) <float a = {0.3}, float b = {4.1}, float c = {1.23}>",
        "x = Cast<to=1>(i)  t = Mul(x, a)  u = Mul(t, b)  y = Sin(u)",
        "x = Cast<to=1>(i)  u = Mul(x, c)  y = Sin(u)",
    ),
    "pixels centred": (
        "(float[N,3] x) => (float[] y) <float m = {123.675}, float s = {58.395}, float a = {0.017124753}, "
        "float b = {2.117904}>",
        "t = Sub(x, m)  y = Div(t, s)",
        "t = Mul(x, a)  y = Sub(t, b)",
    ),
    "infinities cancel elsewhere": (
        "(float[N] x) => (float[] y) <float a = {3}, float b = {2}>",
        "p = Mul(x, a)  q = Mul(x, b)  y = Sub(p, q)",
        "y = Identity(x)",
    ),
    "a maximum taken in another order": (
        "(float[2,2] x) => (float[] y)",
        "y = ReduceMax(x)",
        "m = ReduceMax<axes=[0]>(x)  y = ReduceMax(m)",
    ),
    "x + 0 dropped": (
        "(float[N] x) => (float[] y) <float z = {0}>",
        "t = Add(x, z)  y = Reciprocal(t)",
        "y = Reciprocal(x)",
    ),
}


def pair(folder, head, source, result, **keywords):
    return [save(folder / f"{n}.onnx", f"g {head} {{ {body} }}", **keywords) for n, body in enumerate((source, result))]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("case", WRONG.values(), ids=list(WRONG))
def test_a_wrong_result_fails(tmp_path, case, seed):
    source, wrong = pair(tmp_path, *case)
    reference = reference_of(source, seed=seed)
    assert judged(reference, source).status == "passed"
    verdict = judged(reference, wrong)
    assert verdict.status == "failed"
    assert "does not load" not in verdict.reason


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("case", RIGHT.values(), ids=list(RIGHT))
def test_a_right_result_passes(tmp_path, case, seed):
    verdict = verify(*pair(tmp_path, *case), seed=seed)
    assert (verdict.status, verdict.reason) == ("passed", "")


def test_a_wider_tolerance_is_for_ordinary_values(tmp_path):
    models = pair(tmp_path, *WRONG["overflow"])
    assert (verify(*models, atol=1e-3).status, verify(*models, rtol=1e-4).status) == ("passed", "failed")


def test_a_mismatch_shows_the_input(tmp_path):
    assert "x float32[1] = [0.0] (whole numbers)" in verify(*pair(tmp_path, *WRONG["zero"])).reason


def test_a_fused_attention_gets_no_empty_input(tmp_path):
    head = "(float[B,1,T,4] x) => (float[] y)"
    spelled = "k = Transpose<perm=[0,1,3,2]>(x)  s = MatMul(x, k)  w = Softmax(s)  y = MatMul(w, x)"
    source, fused = pair(tmp_path, head, spelled, "y = Attention<scale=1.0>(x, x, x)", opset=23)
    assert any("[0,1," in inputs for inputs in verify(source, source).input_sets)
    assert verify(source, fused).status == "passed"


def edges_of(source, **options):
    reference = reference_of(source, **options)
    with np.errstate(all="ignore"):
        reference.try_edges()
    return reference.edge_cases


def test_edge_sets_are_for_cheap_exact_exports_without_samples(tmp_path):
    text = "g (float[N,64] x) => (float[] y) { y = MatMul(x, w) }"
    light = save(tmp_path / "light.onnx", text, w=weights(64, 8))
    heavy = save(tmp_path / "heavy.onnx", text, w=np.ones((64, 80_000), np.float32))
    np.savez(sample := tmp_path / "sample.npz", x=weights(1, 64))
    assert {case.edge for case in edges_of(light)} >= {Edge.WHOLE, Edge.EMPTY, Edge.NOT_FINITE, Edge.SIZES}
    assert len(edges_of(heavy)) <= 2
    assert edges_of(light, fp16=True) == edges_of(light, sample=[sample]) == []


def test_an_input_that_sets_a_size_stays_small(tmp_path):
    text = """g (int64[1] n, float[1] x) => (float[] y) <int64[1] c = {1000}> { m = Mul(n, c)  y = Expand(x, m) }"""
    assert {case.feed["n"].item() for case in edges_of(save(tmp_path / "m.onnx", text))} <= {0, 1, 2, 3}


def test_a_source_that_dies_at_an_edge_is_verified_without_them(tmp_path, monkeypatch):
    monkeypatch.setattr("progopt.optimizers.limits.VERIFY_SECONDS", 1.5)
    text = """g (int64[1] n) => (int64[] y) <bool go = {1}, int64[1] one = {1}> { y = Loop("", go, n)
        <body = b (int64 i, bool c, int64[1] v) => (bool d, int64[1] w) { w = Sub(v, one)  d = Cast<to=9>(w) }> }"""
    source = save(tmp_path / "m.onnx", text)  # It counts down to 0, so from 0 it never ends.
    with Verifier(source, "onnx", Options()) as verifier:
        assert verifier.check(source).status == "passed"
