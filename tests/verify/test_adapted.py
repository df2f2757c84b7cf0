"""Results that were pinned or cut are held against the same tensors of the source."""

import numpy as np
import pytest

from tests.verify.models import judged, reference_of, save, verify

WHOLE = """g (float[N,3] x) => (float[N,3] y) { a = Sigmoid(x)  b = Sin(a)  c = Cos(b)  y = Neg(c) }"""


def test_a_pinned_result_runs_at_its_size_only(tmp_path):
    source, pinned = save(tmp_path / "source.onnx", WHOLE), save(tmp_path / "pinned.onnx", WHOLE.replace("N,", "5,"))
    verdict = verify(source, pinned, dim={"N": 5})
    assert (verdict.status, set(verdict.input_sets)) == ("passed", {"x float32[5,3]"})
    assert verify(source, pinned).status == "failed"


@pytest.mark.parametrize(("body", "status"), [("b = Sin(a)  c = Cos(b)", "passed"), ("c = Cos(a)", "failed")])
def test_a_cut_is_fed_the_tensors_of_the_source(tmp_path, body, status):
    reference = reference_of(save(tmp_path / "source.onnx", WHOLE), inputs=["a"], outputs=["c"])
    assert all(np.all((case.feed["a"] >= 0) & (case.feed["a"] <= 1)) for case in reference.cases)
    result = save(tmp_path / "cut.onnx", f"g (float[N,3] a) => (float[N,3] c) {{ {body} }}")
    assert judged(reference, result).status == status


def test_a_cut_can_leave_out_what_cannot_run(tmp_path):
    text = """g (float[N,3] x) => (float[N,3] y) <float[N,3] a, float[N,3] b> {
        a = local.Before(x)  b = Sin(a)  y = local.After(b) }"""
    result = save(tmp_path / "cut.onnx", "g (float[N,3] a) => (float[N,3] b) { b = Sin(a) }")
    assert verify(save(tmp_path / "source.onnx", text), result, inputs=["a"], outputs=["b"]).status == "passed"


def test_damaged_declarations_are_repaired_in_the_source(tmp_path):
    text = "g (float[2] x) => (float[2] y) <float[2] w = {1, 2}, int64[7] w> { y = Add(x, w) }"
    source, result = save(tmp_path / "source.onnx", text), save(tmp_path / "r.onnx", text.replace(", int64[7] w", ""))
    assert verify(source, result).status == "passed"


@pytest.mark.parametrize(("name", "fed"), [("x", 0.5), ("a", 0)])
def test_a_sample_for_a_cut_holds_the_old_inputs_or_the_new(tmp_path, name, fed):
    np.savez(sample := tmp_path / "sample.npz", **{name: np.zeros((1, 3), np.float32)})
    [case] = reference_of(save(tmp_path / "source.onnx", WHOLE), inputs=["a"], sample=[sample]).cases
    assert case.feed["a"].tolist() == [[fed] * 3]
