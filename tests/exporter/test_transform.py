import onnx
import pytest

import progopt
from progopt.optimizers import registry
from tests.onnx.harness import parse

CHOICES = {
    "not named": ({}, 0),
    "in passes": ({"passes": ["mine"]}, 1),
    "in only": ({"only": ["mine"]}, 1),
    "in both": ({"passes": ["mine"], "only": ["mine"]}, 1),
    "skipped": ({"passes": ["mine"], "skip": ["mine"]}, 0),
}


@pytest.mark.parametrize(("options", "runs"), CHOICES.values(), ids=list(CHOICES))
def test_which_options_run_a_users_pass(tmp_path, monkeypatch, options, runs):
    registry.steps()  # So that the built-in rules are in the table that is put back.
    monkeypatch.setattr(registry, "_STEPS", dict(registry._STEPS))
    seen = []
    progopt.register_pass("mine")(seen.append)
    onnx.save(parse("g (float[2] x) => (float[2] y) { y = Relu(x) }"), tmp_path / "m.onnx")
    progopt.export(tmp_path / "m.onnx", verify=False, **options)
    assert len(seen) == runs


def test_a_model_without_outputs_is_refused_until_some_are_named(tmp_path):
    onnx.save(parse("g (float[2] x) => () { y = Relu(x) }"), tmp_path / "m.onnx")
    with pytest.raises(progopt.ProgoptError, match="no outputs") as refusal:
        progopt.export(tmp_path / "m.onnx", verify=False)
    assert refusal.value.exit_code == 3
    assert progopt.export(tmp_path / "m.onnx", verify=False, outputs=["y"]).after.ops == 1
