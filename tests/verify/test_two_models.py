"""`progopt verify` on unusual pairs, and the hints that it gives."""

import importlib.util
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from progopt.exporter import formats
from progopt.exporter.examine import two_models
from progopt.exporter.failures import MismatchError
from progopt.exporter.run import Run
from tests.verify.models import save, verify, verify_edit, weights

FIXTURES = Path(__file__).parents[1] / "paddle" / "fixtures"
BFLOAT16 = {
    "input": "g (bfloat16[N,3] x) => (float[] y) { f = Cast<to=1>(x)  y = Sin(f) }",
    "both": "g (bfloat16[N,3] x) => (bfloat16[] y, float[] f) { f = Cast<to=1>(x)  s = Sin(f)  y = Cast<to=16>(s) }",
}


def run_verify(old, new, **given):
    run = Run("verify", str(old))
    two_models.verify(run, str(new), given)
    return run.report.verification


@pytest.mark.parametrize("text", BFLOAT16.values(), ids=list(BFLOAT16))
def test_bfloat16(tmp_path, text):
    assert verify_edit(tmp_path, text, "Sin", "Sin").status == "passed"
    assert "expected" in verify_edit(tmp_path, text, "Sin", "Tanh").reason


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_a_sample_for_bfloat16(tmp_path, dtype):
    np.savez(sample := tmp_path / "sample.npz", x=np.full((1, 3), 2, dtype))
    assert "is 2, expected 0.909" in verify_edit(tmp_path, BFLOAT16["input"], "Sin", "Abs", sample=[sample]).reason


def test_the_tolerance_that_a_mismatch_names_accepts_it(tmp_path):
    text = "g (float[N,3] x) => (float[] y) <float c = {2}> { y = Mul(x, c) }"
    rtol = verify_edit(tmp_path, text, "{2}", "{2.13}", fp16=True).sufficient_rtol
    assert rtol == 0.07
    assert verify_edit(tmp_path, text, "{2}", "{2.13}", fp16=True, rtol=rtol).status == "passed"


def test_no_tolerance_is_named_for_wrong_integers(tmp_path):
    verdict = verify_edit(tmp_path, "g (int64[N] x) => (int64[] y) { y = Abs(x) }", "Abs", "Neg")
    assert (verdict.status, verdict.sufficient_rtol) == ("failed", None)


@pytest.mark.parametrize(("factor", "is_hinted"), [(1, True), (2, False)])
def test_fp16_is_suggested_only_where_it_helps(tmp_path, factor, is_hinted):
    text = "g (float[N,8] x) => (float[] y) { c = Cast<to=1>(w)  y = MatMul(x, c) }"
    old = save(tmp_path / "old.onnx", text, w=weights(8, 8))
    new = save(tmp_path / "new.onnx", text, w=factor * weights(8, 8).astype(np.float16))
    with pytest.raises(MismatchError) as caught:
        run_verify(old, new)
    assert ("--fp16" in caught.value.hints[-1]) == is_hinted == (verify(old, new, fp16=True).status == "passed")


@pytest.mark.skipif(importlib.util.find_spec("paddle") is None, reason="needs the `paddle` extra")
def test_a_paddle_model_against_its_conversion(tmp_path):
    source = FIXTURES / "pir33_mlp_jit"
    arrays = [value.data.array() for value in formats.load(source).main.vars.values() if value.data]
    by_shape = {array.shape: array for array in arrays}
    width = next(shape[1] for shape in by_shape if len(shape) == 2 and shape[0] == 4)
    named = {"a": by_shape[4, width], "b": by_shape[width,], "c": by_shape[width, 3], "d": by_shape[3,]}
    text = "g (float[N,4] x) => (float[] out) { h = Gemm(x, a, b)  r = Relu(h)  l = Gemm(r, c, d)  out = Softmax(l) }"
    verdict = run_verify(source, save(tmp_path / "right.onnx", text, **named))
    assert (verdict.status, verdict.runtime) == ("passed", "Paddle and onnxruntime")
    with pytest.raises(MismatchError):
        run_verify(save(tmp_path / "wrong.onnx", text.replace("Relu", "Abs"), **named), source)
