"""Gates and verdicts that hold however the options are combined."""

from pathlib import Path

import numpy as np
import pytest

from tests.cli.support import WASTEFUL, read_report, run, write_model
from tests.exporter.test_release import write_layer


@pytest.mark.parametrize(("pattern", "exit_code"), [("enc*", 1), ("onnx/*.onnx", 1), ("dec*", 0)])
def test_a_pattern_holds_for_its_model_outside_the_release(pattern, exit_code):
    Path("progopt.toml").write_text(f'[models."{pattern}"]\nmax-ops = 1')
    run("export", write_model(WASTEFUL, "release/onnx/encoder.onnx"), "--no-verify", exit_code=exit_code)


def test_a_baseline_is_json_whatever_its_name():
    run("export", write_model(WASTEFUL), "--no-verify", "--baseline", "baseline.md", "--update-baseline")
    assert read_report("baseline.md")["after"]["ops"] == 4


def test_a_quantized_model_must_still_run_on_its_target():
    write_layer("model.onnx")
    Path("device.toml").write_text('without-types = ["int8", "uint8"]')
    export = ("export", "model.onnx", "--no-verify", "--target", "device.toml")
    assert "cannot run" in run(*export, "--quantize", "int8", exit_code=2).stderr
    run(*export)


@pytest.mark.parametrize("flags", [["--quantize", "int8"], ["--fp16"]])
def test_a_lossy_release_is_not_called_verified(flags):
    write_layer("release/model.onnx")
    np.savez("x.npz", x=np.ones((2, 64), np.float32))
    table = run("export", "release", "--all", *flags, "--sample", "x.npz", "--report", "r.md").stdout
    assert "with error" in table
    assert "verified" not in table
    assert "lossy" in Path("r.md").read_text(encoding="utf-8").splitlines()[0]
