"""The user's own inputs."""

import numpy as np
import pytest

from progopt.optimizers.errors import ProgoptError
from tests.verify.models import reference_of, save, verify_edit, weights

MODEL = "g (int64[N,2] ids) => (float[] y) <float c = {50}> { e = Gather(table, ids)  y = Min(e, c) }"
ARRAYS = {"table": np.arange(100, dtype=np.float32)}
IDS = np.array([[1, 2]])


def test_each_sample_is_an_input_set(tmp_path):
    np.savez(tmp_path / "low.npz", ids=np.asfortranarray([[1, 2], [3, 4]]).astype(">i8"))
    np.savez_compressed(tmp_path / "high.npz", ids=IDS + 90)
    low, high = tmp_path / "low.npz", tmp_path / "high.npz"
    passed = verify_edit(tmp_path, MODEL, "50", "60", arrays=ARRAYS, sample=[low])
    assert (passed.status, passed.input_sets) == ("passed", ["ids int64[2,2]"])
    assert "is 60, expected 50" in verify_edit(tmp_path, MODEL, "50", "60", arrays=ARRAYS, sample=[low, high]).reason


def test_text_and_sequences(tmp_path):
    text = """g (string[N] s, seq(float[2]) q) => (string[N] t, float[] y) {
        t = Identity(s)  y = ConcatFromSequence<axis=0>(q) }"""
    np.savez(tmp_path / "s.npz", s=np.array(["é", "b"]), q=weights(4, 2))
    verdict = verify_edit(tmp_path, text, "axis", "axis", sample=[tmp_path / "s.npz"])
    assert (verdict.status, verdict.input_sets) == ("passed", ["s string[2], q sequence of 4"])


BAD = {
    "missing": (lambda path: None, 2, "No such file"),
    "not an archive": (lambda path: path.write_text("ids"), 3, "not an .npz file"),
    "pickled": (lambda path: np.savez(path, ids=np.array([{}], object)), 3, "pickled"),
    "misspelt": (lambda path: np.savez(path, id=IDS), 2, "Did you mean 'ids'"),
    "incomplete": (np.savez, 2, "lacks the input 'ids'"),
    "dtype": (lambda path: np.savez(path, ids=IDS.astype(np.int32)), 2, "takes the dtype int64"),
    "shape": (lambda path: np.savez(path, ids=IDS.T), 2, "takes the shape [N,2]"),
    "rejected": (lambda path: np.savez(path, ids=IDS + 500), 2, "rejects the sample"),
}


@pytest.mark.parametrize(("write", "exit_code", "words"), BAD.values(), ids=list(BAD))
def test_a_bad_sample_is_named(tmp_path, write, exit_code, words):
    write(tmp_path / "bad.npz")
    with pytest.raises(ProgoptError) as caught:
        reference_of(save(tmp_path / "m.onnx", MODEL, **ARRAYS), sample=[tmp_path / "bad.npz"])
    assert caught.value.exit_code == exit_code
    assert words in str(caught.value)
    assert "bad.npz" in str(caught.value)
