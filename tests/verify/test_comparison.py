"""The check must be able to fail, and must not cry wolf."""

import json
from dataclasses import asdict

import numpy as np
import onnx
import pytest

from progopt.exporter.verify.compare import Tolerance, measure
from tests.verify.models import save, verify, verify_edit, weights

NAN, INF = float("nan"), float("inf")
PAIRS = {
    "rounding": (True, "f4", [1, 100.001], [1, 100]),
    "small beside large": (True, "f4", [1.005, 100], [1, 100]),
    "past the tolerance": (False, "f4", [1.02, 100], [1, 100]),
    "tiny outputs have a tiny tolerance": (False, "f4", [2e-9], [1e-9]),
    "zeros": (False, "f4", [1e-9], [0]),
    "sign of zero": (True, "f4", [-0.0], [0]),
    "half": (True, "f2", [1.002], [1]),
    "same NaN and infinity": (True, "f4", [NAN, INF, 1.00001], [NAN, INF, 1]),
    "new NaN": (False, "f4", [NAN, 1], [0, 1]),
    "lost NaN": (False, "f4", [0, 1], [NAN, 1]),
    "other infinity": (False, "f4", [INF], [-INF]),
    "infinity hides nothing": (False, "f4", [INF, 2], [INF, 1]),
    "a mask hides nothing": (False, "f4", [-3e38, -10000, 1.5], [-3e38, -10000, 1]),
    "large values are no mask": (True, "f4", [9000, 4000, 1.5], [9000, 4000, 1]),
    "integers past 2**53": (False, "i8", [2**60 + 1], [2**60]),
    "strings": (False, "O", ["a"], ["b"]),
    "shape": (False, "f4", [[1]], [1]),
    "empty": (True, "f4", [], []),
}


@pytest.mark.parametrize(("agree", "dtype", "found", "expected"), PAIRS.values(), ids=list(PAIRS))
def test_measure(agree, dtype, found, expected):
    with np.errstate(all="ignore"):
        difference = measure(np.array(found, dtype), np.array(expected, dtype), Tolerance(0, 1e-9, True))
    assert (not difference.mismatch) == agree


def test_a_mismatch_names_the_worst_element_of_a_large_tensor():
    expected = np.ones((3, 100_000), np.float32)
    found = expected.copy()
    found[0, 5], found[2, 17] = 1.5, 3
    assert (
        measure(found, expected, Tolerance(0, 1e-4, True)).mismatch == "at [2,17] is 3, expected 1 (tolerance 0.0001)"
    )


def test_sequences_and_maps():
    tolerance = Tolerance(0, 1e-4, True)
    assert not measure([{"a": 0.5}], [{"a": 0.500001}], tolerance).mismatch
    assert measure([np.ones(1, "f4")], [np.ones(1, "f4")], tolerance).rtol == 1e-4
    assert "is 0.7, expected 0.5" in measure([{"a": 0.7}], [{"a": 0.5}], tolerance).mismatch
    assert measure([], [np.ones(1)], tolerance).mismatch == "is a sequence of 0, expected a sequence of 1"
    assert measure(None, np.ones(1), tolerance).mismatch == "is absent, expected float64[1]"


SCALED = "g (float[N,3] x) => (float[N,3] y) <float c = {2}> { y = Mul(x, c) }"


def test_the_verdict_says_what_was_covered(tmp_path):
    verdict = verify_edit(tmp_path, SCALED, "{2}", "{2.00002}")
    assert verdict.status == "passed"
    assert verdict.largest_error == pytest.approx(1e-5, rel=0.1)
    assert verdict.input_sets[:2] == ["x float32[1,3]", "x float32[3,3]"]
    assert "(tolerance 0.0001)" in verdict.summary()
    assert json.loads(json.dumps(asdict(verdict), allow_nan=False))["rtol"] == 1e-4


@pytest.mark.parametrize(
    ("factor", "options", "status"),
    [
        ("2.002", {}, "failed"),
        ("2.002", {"rtol": 1e-2}, "passed"),
        ("2.002", {"atol": 1}, "passed"),
        ("2.000001", {"atol": 0, "rtol": 0}, "failed"),
        ("2.02", {"fp16": True}, "passed"),
        ("2.1", {"fp16": True}, "failed"),
    ],
)
def test_tolerances(tmp_path, factor, options, status):
    assert verify_edit(tmp_path, SCALED, "{2}", f"{{{factor}}}", **options).status == status


EDITS = {
    "output name": ("y", "z", "Output 0 is 'z', expected 'y'"),
    "input size": ("(float[N,3] x", "(float[1,3] x", "Input 0 is 'x' float32[1,3], expected 'x' float32[?,3]"),
    "extra input": (" x)", " x, float w)", "Input 1 is 'w' float32[], expected absent"),
    "output dtype": (
        "(float[N,3] y) <float c = {2}> { y = Mul(x, c)",
        "(double[N,3] y) { y = Cast<to=11>(x)",
        "float64",
    ),
    "does not load": ("Mul", "local.Mystery", "does not load"),
    "fails on a larger batch": (
        "y = Mul(x, c)",
        "s = Constant<value_ints=[1,3]>() t = Reshape(x, s) y = Mul(t, c)",
        "[3,3]",
    ),
    "unreadable": ("Mul(x, c)", "Mul(x, nothing)", "cannot be read"),
}


@pytest.mark.parametrize(("old", "new", "words"), EDITS.values(), ids=list(EDITS))
def test_a_broken_result_fails(tmp_path, old, new, words):
    verdict = verify_edit(tmp_path, SCALED, old, new)
    assert verdict.status == "failed"
    assert words in verdict.reason


def test_a_custom_op_is_not_verified_but_its_interface_is(tmp_path):
    text = SCALED.replace("Mul", "local.Mystery")
    verdict = verify_edit(tmp_path, text, "{2}", "{2}")
    assert verdict.status == "unavailable"
    assert "Mystery" in verdict.reason
    assert verify_edit(tmp_path, text, "[N,3] x", "[N,4] x").status == "failed"


@pytest.mark.parametrize("version", [{"opset": 99}, {"ir_version": 99}])
def test_a_version_past_the_runtime_is_not_verified(tmp_path, version):
    old, new = save(tmp_path / "old.onnx", SCALED), save(tmp_path / "new.onnx", SCALED, **version)
    for verdict in (verify(new, new), verify(old, new)):
        assert verdict.status == "unavailable"
        assert "99 is newer than the runtime" in verdict.reason


@pytest.mark.parametrize("last", ["Sigmoid", "Tanh", "Relu"])
def test_looks_behind_a_saturated_output(tmp_path, last):
    text = f"""g (float[N,3] x) => (float[] y) <float far = {{-1000}}> {{
        t = Sin(x)  u = Add(t, far)  v = {last}(u)  y = Transpose(v) }}"""
    assert verify_edit(tmp_path, text, "Sin", "Sin").caveats == []
    assert f"The input of the {last} before output 'y'" in verify_edit(tmp_path, text, "Sin", "Cos").reason
    moved = verify_edit(tmp_path, text, f"v = {last}(u)  y = Transpose(v)", f"v = Transpose(u)  y = {last}(v)")
    assert moved.status == "passed"


def test_looks_behind_rounding(tmp_path):
    text = """g (float[N] x) => (float[] y) <float c = {0.01}, float h = {0.5}> {
        t = Sin(x)  u = Mul(t, c)  v = Add(u, h)  n = Ceil(v)  y = Add(x, n) }"""
    assert "The input of the Ceil" in verify_edit(tmp_path, text, "Sin", "Cos").reason


def test_tries_other_inputs_when_all_is_nan(tmp_path):
    text = "g (float[N,64] x) => (float[] y) { t = Log(x)  y = ReduceMean<axes=[1]>(t) }"
    assert verify_edit(tmp_path, text, "Log", "Log").caveats == []
    assert verify_edit(tmp_path, text, "Log", "Sqrt").status == "failed"


def test_says_so_when_an_output_proves_little(tmp_path):
    verdict = verify_edit(tmp_path, "g (float[N,3] x) => (float[] y) { y = Sub(x, x) }", "g", "g")
    assert verdict.caveats == ["output 'y' is constant on every input set, so it proves little; try --sample"]


NOISY = """g (float[N,8] x) => (float[] y) {
    [first] a = RandomNormalLike(x)  [second] b = RandomNormalLike(x)  [third] dead = RandomNormalLike(x)
    y = Sub(a, b) }"""
NOISY_EDITS = {
    "dead op removed": ("passed", "[third] dead = RandomNormalLike(x)", ""),
    "reordered": (
        "passed",
        "[first] a = RandomNormalLike(x)  [second] b",
        "[second] b = RandomNormalLike(x)  [first] a",
    ),
    "renamed": ("passed", "[first]", "[other]"),
    "twins merged": ("failed", "Sub(a, b)", "Sub(a, a)"),
    "other scale": ("failed", "b = RandomNormalLike", "b = RandomNormalLike<scale=2.0>"),
}


@pytest.mark.parametrize(("status", "old", "new"), NOISY_EDITS.values(), ids=list(NOISY_EDITS))
def test_random_ops_get_the_same_seeds(tmp_path, status, old, new):
    assert verify_edit(tmp_path, NOISY, old, new).status == status


def test_failed_tries_do_not_advance_the_random_numbers(tmp_path):
    text = """g (float[N,M] x) => (float[] y) <int64[2] s = {0, 32}> {
        r = RandomUniformLike(x)  t = Add(x, r)  y = Reshape(t, s) }"""
    assert verify_edit(tmp_path, text, "g", "g").status == "passed"


MAGNIFIERS = {
    "quantizer": "q, s, z = DynamicQuantizeLinear(t)  d = DequantizeLinear(q, s, z)  y = Neg(d)",
    "rounding": "k = Constant<value_float=100.0>()  m = Mul(t, k)  y = Cast<to=7>(m)",
    "cancellation": "k = Constant<value_float=1.00001>()  u = MatMul(x, fixed)  m = Mul(u, k)  y = Sub(t, m)",
}


@pytest.mark.parametrize("tail", MAGNIFIERS.values(), ids=list(MAGNIFIERS))
def test_magnified_rounding_is_no_mismatch_but_a_negated_weight_is(tmp_path, tail):
    text = f"g (float[N,512,64] x) => ({'int64' if 'Cast' in tail else 'float'}[] y) {{ t = MatMul(x, w)  {tail} }}"
    w = weights(64, 256)
    source = save(tmp_path / "source.onnx", text, w=w, fixed=w)
    rounded = verify(source, save(tmp_path / "rounded.onnx", text, w=np.nextafter(w, 2 * w), fixed=w))
    assert rounded.status == ("failed" if "Sub" in tail else "passed")
    assert "ounding" in rounded.reason + "".join(rounded.caveats)
    assert verify(source, save(tmp_path / "negated.onnx", text, w=-w, fixed=w)).status == "failed"


def test_weights_are_read_through_the_links_of_a_download_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snap shot é"
    blobs.mkdir()
    snapshot.mkdir()
    text = "g (float[N,64] x) => (float[] y) { y = MatMul(x, w) }"
    inline = save(tmp_path / "inline.onnx", text, w=weights(64, 64))
    onnx.save(onnx.load(inline), blobs / "1", save_as_external_data=True, location="m.data", format="protobuf")
    (blobs / "m.data").rename(blobs / "2")
    (snapshot / "m.onnx").symlink_to("../blobs/1")
    (snapshot / "m.data").symlink_to("../blobs/2")
    assert verify(snapshot / "m.onnx", inline).status == "passed"
    assert verify(snapshot / "m.onnx", save(inline, text, w=-weights(64, 64))).status == "failed"


def test_large_constants_in_subgraphs_and_functions(tmp_path):
    def model(name, inner, called):
        constant = "c = Constant<value=float[512] {{{}}}>()".format
        body = f"() => (float[] p) {{ {constant(','.join([inner] * 512))}  p = local.F(c) }}"
        text = f"""g (bool f) => (float[] y) {{ y = If(f) <then_branch = a {body}, else_branch = b {body}> }}
            <domain: "local", opset_import: ["": 17]> F (v) => (r) {{
                {constant(",".join([called] * 512))}  r = Mul(v, c) }}"""
        return save(tmp_path / name, text)

    source = model("source.onnx", "2", "3")
    assert verify(source, model("same.onnx", "3", "2")).status == "passed"
    assert "is 8, expected 6" in verify(source, model("other.onnx", "2", "4")).reason


@pytest.mark.parametrize(("jump", "status"), [(0.05, "passed"), (5, "unavailable")])
def test_rounding_excuses_no_large_error(tmp_path, jump, status):
    text = f"""g (float[N,512,64] x) => (float[] y) <float k = {{100}}, float two = {{2}}, float jump = {{{jump}}}> {{
        t = MatMul(x, w)  m = Mul(t, k)  whole = Cast<to=7>(m)  n = Cast<to=1>(whole)  odd = Mod<fmod=1>(n, two)
        step = Mul(odd, jump)  wave = Sin(t)  y = Add(wave, step) }}"""
    w = weights(64, 256)
    source = save(tmp_path / "source.onnx", text, w=w)
    verdict = verify(source, save(tmp_path / "rounded.onnx", text, w=np.nextafter(w, 2 * w)))
    assert verdict.status == status
    assert (verdict.largest_error > 0.1) == ("Rounding alone" in verdict.reason) == (status == "unavailable")
