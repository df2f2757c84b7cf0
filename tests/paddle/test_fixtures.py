"""Every fixture comes back as it was, and its export runs in each of Paddle's loaders that runs the source."""

import json

import pytest

import progopt
from tests.paddle.support import CASES, FIXTURES, assert_close, assert_settled, contents, export, samples

INFERENCE = [case for case in CASES if "train" not in case]
LOADERS = ("predictor", "plain predictor", "executor", "jit")
# Where Paddle 3.3.1 fails on the source itself.
FAILS_UNCHANGED = {
    "pd18_auc": LOADERS,
    "pd18_while_inplace": ["jit"],  # Now and then: a copy made before the loop sees the loop's writes.
    "pd26_auc": ["jit"],
    "pd26_dtypes": LOADERS[:2],
    "pir30b2_if_jit": LOADERS,
    "pir30b2_passthrough": LOADERS[:2],
    "pir30b2_twin_outputs": ["plain predictor"],
    "pd33_int8": ["jit"],
    "pir33_lean_json": LOADERS,
}


@pytest.mark.parametrize("case", CASES)
def test_load_and_save_give_the_same_bytes(case, tmp_path):
    progopt.save(progopt.load(FIXTURES / case), f"{tmp_path}/")
    written, source = contents(tmp_path), contents(FIXTURES / case)
    if case == "pir33_lean_json":
        assert json.loads(written.pop("model.json")) == json.loads(source.pop("model.json"))
    assert written == source


@pytest.mark.parametrize("case", INFERENCE)
def test_a_second_export_changes_nothing(case, tmp_path):
    export(FIXTURES / case, tmp_path / "out")
    assert_settled(tmp_path / "out")


@pytest.mark.parametrize("case", [case for case in INFERENCE if FAILS_UNCHANGED.get(case) != LOADERS])
def test_the_export_runs_in_every_loader(case, paddle, tmp_path):
    export(FIXTURES / case, tmp_path)
    feeds, expected = samples(case)
    for loader in LOADERS:
        if loader not in FAILS_UNCHANGED.get(case, ()):
            assert_close(paddle.run(tmp_path, feeds, loader), expected)
