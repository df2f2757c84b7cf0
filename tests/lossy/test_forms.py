"""What each kind of reader becomes, without calibration."""

import numpy as np
import onnx
import pytest

import progopt
from progopt.optimizers.errors import UsageError
from tests.lossy.models import error, large_tensors, mlp, noise, op_counts, run, save, weight

X, IDS = {"x": noise(5, 64)}, {"i": np.array([[0, 3, -1]])}
W, B = weight(64, 40), noise(40)
TABLE = noise(40, 64)
BRANCH = "{}_branch = b () => (float[N,40] {}) {{ {} }}"
# The model, its weights, its inputs, how many integer products it gets, and the int8 tensors that it keeps.
CASES = {
    "MatMul": ("(float[N,64] x) => (float[N,40] y) { y = MatMul(x, w) }", {"w": W}, X, 1),
    "vector": ("(float[64] x) => (float[40] y) { y = MatMul(x, w) }", {"w": W}, {"x": noise(64)}, 1),
    "odd sizes": (
        "(float[N,45] x) => (float[N,33] y) { y = MatMul(x, w) }",
        {"w": weight(45, 33)},
        {"x": noise(2, 45)},
        1,
    ),
    "part of a block": (
        "(float[N,45] x) => (float[N,32] y) { y = MatMul(x, w) }",
        {"w": weight(45, 32)},
        {"x": noise(2, 45)},
        1,
    ),
    "Gemm": ("(float[N,64] x) => (float[N,40] y) { y = Gemm<transB=1>(x, w, b) }", {"w": W.T.copy(), "b": B}, X, 1),
    "computed addend": (
        "(float[N,64] x, float[N,40] c) => (float[N,40] y) { y = Gemm(x, w, c) }",
        {"w": W},
        X | {"c": noise(5, 40)},
        1,
    ),
    "scaled Gemm": (
        "(float[64,N] x) => (float[N,40] y) { y = Gemm<alpha=2.0, transA=1>(x, w) }",
        {"w": W},
        {"x": noise(64, 2)},
        0,
    ),
    "weight on the left": ("(float[40,N] x) => (float[64,N] y) { y = MatMul(w, x) }", {"w": W}, {"x": noise(40, 3)}, 0),
    "table": ("(int64[N,S] i) => (float[N,S,64] y) { y = Gather(w, i) }", {"w": TABLE}, IDS, 0),
    "tied": (
        "(int64[N,S] i) => (float[N,S,40] y) { e = Gather(w, i)  h = Tanh(e)  t = Transpose(w)  y = MatMul(h, t) }",
        {"w": TABLE},
        IDS,
        1,
    ),
    "tied across": (
        "(float[N,64] x) => (float[N,64] y) { h = MatMul(x, w)  r = Tanh(h)  y = Gemm<transB=1>(r, w) }",
        {"w": W},
        X,
        1,
    ),
    "both branches": (
        "(float[N,64] x, bool c) => (float[N,40] y) { y = If(c) <"
        + BRANCH.format("then", "p", "p = MatMul(x, w)")
        + ", "
        + BRANCH.format("else", "q", "n = Neg(x)  q = MatMul(n, w)")
        + "> }",
        {"w": W},
        X | {"c": np.array(False)},
        2,
    ),
    "table in a branch": (
        "(int64[N] i, bool c) => (float[N,40] y) { y = If(c) <"
        + BRANCH.format("then", "p", "p = Gather(w, i)")
        + ", "
        + BRANCH.format("else", "q", "e = Gather(v, i)  q = Neg(e)")
        + "> }",
        {"w": W, "v": noise(4, 40)},
        {"i": np.array([1, 3]), "c": np.array(True)},
        0,
    ),
    "loop": (
        "(float[N,64] x, int64 n, bool c) => (float[N,64] y) "
        "{ y = Loop(n, c, x) <body = b (int64 i, bool d, float[N,64] h)"
        " => (bool e, float[N,64] k) { e = Identity(d)  m = MatMul(h, w)  k = Tanh(m) }> }",
        {"w": weight(64, 64)},
        X | {"n": np.array(2), "c": np.array(True)},
        1,
    ),
    "convolution": (
        "(float[N,8,9] x) => (float[N,32,7] y) { y = Conv(x, w) }",
        {"w": noise(32, 8, 3)},
        {"x": noise(1, 8, 9)},
        0,
    ),
    "transposed convolution": (
        "(float[N,8,9] x) => (float[N,32,11] y) { y = ConvTranspose(x, w) }",
        {"w": noise(8, 32, 3)},
        {"x": noise(1, 8, 9)},
        0,
    ),
    "float16": (
        "(float16[N,64] x) => (float16[N,40] y) { y = MatMul(x, w) }",
        {"w": W.astype("f2")},
        {"x": X["x"].astype("f2")},
        1,
    ),
    "stored in float16": (
        "(float[N,64] x) => (float[N,40] y) { v = Cast<to=1>(w)  y = MatMul(x, v) }",
        {"w": W.astype("f2")},
        X,
        1,
    ),
}


def quantized(source, **options):
    result = source.with_name("result.onnx")
    report = progopt.export(source, result, **{"quantize": "int8", "verify": False} | options)
    onnx.checker.check_model(result, full_check=True)
    return result, report


@pytest.mark.parametrize("target", ["portable", "onnxruntime", "onnxruntime-gpu"])
@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize(("text", "weights", "feed", "products"), CASES.values(), ids=list(CASES))
def test_a_weight_is_stored_once_as_integers(tmp_path, text, weights, feed, products, bits, target):
    source = save(tmp_path, f"g {text}", **weights)
    result, _ = quantized(source, quantize=f"int{bits}", target=target, normalize_only=True)
    assert large_tensors(result) in (["INT8"], *[["INT4"], ["UINT8"]] * (bits == 4))
    assert 0 < error(source, result, feed) < (0.03 if bits == 8 else 0.16)
    if bits == 8 and target != "onnxruntime-gpu":
        assert op_counts(result)["MatMulInteger" if target == "portable" else "MatMulIntegerToFloat"] == products


def test_the_target_decides_the_form_of_int4(tmp_path):
    result, _ = quantized(mlp(tmp_path), quantize="int4")
    assert [(entry.domain, entry.version) for entry in onnx.load(result).opset_import] == [("", 21)]
    assert (large_tensors(result), op_counts(result)["DequantizeLinear"]) == (["INT4"] * 3, 3)
    result, _ = quantized(mlp(tmp_path), quantize="int4", target="onnxruntime")
    assert op_counts(result)["MatMulNBits"] == 3


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize(
    "options", [{"fp16": True}, {"opset": 22}, {"dim": "N=5"}, {"outputs": "t"}, {"external_data": True}], ids=str
)
def test_it_combines_with_other_conversions(tmp_path, options, bits):
    source = mlp(tmp_path)
    exact = tmp_path / "exact.onnx"
    progopt.export(source, exact, verify=False, **options)
    result, _ = quantized(source, quantize=f"int{bits}", **options)
    assert 1e-3 < error(exact, result, X) < (0.05 if bits == 8 else 0.25)


def test_rows_of_zeros_and_an_empty_batch_stay_finite(tmp_path):
    source = save(tmp_path, f"g {CASES['MatMul'][0]}", w=W * (np.arange(40) > 0).astype("f"))
    result, _ = quantized(source)
    assert not run(result, {"x": np.zeros((2, 64), "f")})[0].any()
    assert run(result, {"x": np.zeros((0, 64), "f")})[0].shape == (0, 40)


def test_sums_do_not_saturate_without_vnni(tmp_path):
    source = save(tmp_path, f"g {CASES['MatMul'][0]}", w=1 + W / 10)
    result, _ = quantized(source)
    [codes] = [onnx.numpy_helper.to_array(t) for t in onnx.load(result).graph.initializer if t.data_type == t.INT8]
    assert 255 * np.abs(codes[::2].astype(int) + codes[1::2]).max() < 1 << 15
    assert error(source, result, {"x": np.ones((8, 64), "f")}) < 0.01


def test_a_norm_with_outlying_gains_is_smoothed_without_calibration(tmp_path):
    gain, w = np.ones(64, "f"), W.copy()
    gain[5], w[5] = 60, w[5] / 30
    text = "g (float[N,64] x) => (float[N,40] y) { n = LayerNormalization(x, k)  y = MatMul(n, w) }"
    source = save(tmp_path, text, k=gain, w=w)
    assert error(source, quantized(source)[0], X) < 0.03


@pytest.mark.parametrize(
    ("changed", "options", "reason"),
    [
        ({}, {"keep_float": "second"}, "--keep-float"),
        ({"v": np.where(weight(96, 64) > 0.3, np.inf, weight(96, 64))}, {}, "infinity"),
    ],
)
def test_a_layer_is_kept_exact_with_its_reason(tmp_path, changed, options, reason):
    result, report = quantized(mlp(tmp_path, **changed), **options)
    assert large_tensors(result) == ["FLOAT", "INT8", "INT8"]
    assert [reason in layer.reason for layer in report.cost.layers if layer.form == "exact"] == [True]


@pytest.mark.parametrize("case", ["MatMul", "table", "convolution"])
def test_a_quantized_model_is_refused(tmp_path, case):
    result, _ = quantized(save(tmp_path, f"g {CASES[case][0]}", **CASES[case][1]))
    with pytest.raises(UsageError, match="already quantized"):
        progopt.export(result, tmp_path / "again.onnx", quantize="int8")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantize": "int3"}, "int8 or int4"),
        ({"quantize": "int4", "opset": 17}, "needs opset 21"),
        ({"quantize": "int8", "keep_float": "MatMul"}, "no weight to quantize"),
        ({"quantize": "int8", "target": "ncnn"}, "reads no int8 form"),
        ({"max_error": 0.1}, "--quantize or --fp16"),
        ({"calibrate": "."}, "only with --quantize"),
    ],
)
def test_what_cannot_be_done_is_refused(tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        progopt.export(mlp(tmp_path), tmp_path / "result.onnx", **options)
    assert not (tmp_path / "result.onnx").exists()


def test_a_device_of_an_older_opset_is_named_as_the_obstacle(tmp_path):
    (tmp_path / "npu.toml").write_text("opset = 17")
    with pytest.raises(UsageError, match="reads up to 17"):
        progopt.export(mlp(tmp_path), tmp_path / "result.onnx", quantize="int4", target=str(tmp_path / "npu.toml"))


def test_a_convolution_keeps_its_small_input_channels(tmp_path):
    sizes = np.geomspace(1, 100, 8, dtype="f")[:, None]
    source = save(tmp_path, f"g {CASES['convolution'][0]}", w=noise(32, 8, 3) / sizes)
    assert error(source, quantized(source)[0], {"x": noise(4, 8, 9) * sizes}) < 0.02
