"""Indices that swap on a near tie are no mismatch. Any other wrong index is."""

import numpy as np
import pytest

from tests.verify.models import save, verify, weights

DETECTOR = """g (float[b,200,16] x) => (float[] score, int64[] label, float[] box)
    <int64[1] k = {50}, int64 classes = {20}> {
    l = MatMul(x, w)  f = Flatten(l)  score, index = TopK(f, k)  label = Mod(index, classes)
    rows = Flatten(x)  at = Div(index, classes)  box = GatherElements<axis=1>(rows, at) }"""
SEGMENTER = "g (float[b,2000,16] x) => (int64[] y) { l = MatMul(x, w)  y = ArgMax<axis=2, keepdims=0>(l) }"
W = weights(16, 20)
ROUNDED = W * (1 + 2e-3 * weights(16, 20, seed=1))


@pytest.mark.parametrize("options", [{"fp16": True}, {"rtol": 0.02}], ids=["fp16", "rtol"])
@pytest.mark.parametrize("text", [DETECTOR, SEGMENTER], ids=["TopK", "ArgMax"])
def test_a_near_tie_may_swap(tmp_path, text, options):
    np.savez(sample := tmp_path / "sample.npz", x=weights(2, 200 if text is DETECTOR else 2000, 16, seed=2))
    source, rounded = save(tmp_path / "source.onnx", text, w=W), save(tmp_path / "rounded.onnx", text, w=ROUNDED)
    verdict = verify(source, rounded, sample=[sample], **options)
    assert (verdict.status, verdict.caveats) == ("passed", [])


FAULTS = {
    "the worst are picked": (DETECTOR, "TopK(", "TopK<largest=0>("),
    "what follows the indices": (DETECTOR, "Mod(index, classes)", "Mod(index, k)"),
    "the other end": (SEGMENTER, "ArgMax", "ArgMin"),
}


@pytest.mark.parametrize(("text", "old", "new"), FAULTS.values(), ids=list(FAULTS))
def test_near_ties_excuse_nothing_else(tmp_path, text, old, new):
    source = save(tmp_path / "source.onnx", text, w=W)
    assert verify(source, save(tmp_path / "r.onnx", text.replace(old, new), w=ROUNDED), fp16=True).status == "failed"


def test_an_exact_tie_must_fall_the_same_way(tmp_path):
    text = "g (float[N,8] x) => (int64[] y) { s = Sign(x)  y = ArgMax<axis=1>(s) }"
    last = save(tmp_path / "last.onnx", text.replace("axis=1", "axis=1, select_last_index=1"))
    assert verify(save(tmp_path / "first.onnx", text), last).status == "failed"
