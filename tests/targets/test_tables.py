"""Targets that are only a table: tensorrt, coreml and a user's file."""

import json
from pathlib import Path

import pytest
from onnx import defs

from progopt.optimizers import targets
from progopt.optimizers.targets.named import NAMED
from tests.cli.support import LEAN, PIR, run, run_json, write_model

SWISH_AND_DET = "g (float[2,3,3] x) => (float[2] y) { h = HardSwish(x)  y = Det(h) }"
SWISH = "g (float[2,3] x) => (float[2,3] y) { y = HardSwish(x) }"


def write_target(text, path="device.toml"):
    Path(path).write_text(text, encoding="utf-8")
    return path


def fit(*args):
    return json.loads(run("inspect", *args, "--json").stdout)["target"]


@pytest.mark.parametrize("name", ["tensorrt", "coreml"])
def test_a_table_names_real_ops(name):
    standard = {schema.name for schema in defs.get_all_schemas_with_history()}
    removed_from_onnx = {"ImageScaler", "ParametricSoftplus", "ScaledTanh"}
    assert {op for op in targets.find(name).ops if "::" not in op} <= standard | removed_from_onnx


@pytest.mark.parametrize(("name", "title"), [("tensorrt", "TensorRT"), ("coreml", "Core ML")])
def test_the_output_says_that_the_target_was_not_run(name, title):
    shown = run("export", write_model(LEAN), "--target", name, "--verify", "--report=r.json").stdout
    assert f"{title} itself was not run" in shown
    checks = json.loads(Path("r.json").read_bytes())["verification"]["runtimes"]
    assert [(check["name"], check["status"]) for check in checks] == [("onnxruntime", "passed"), (name, "skipped")]


def test_tensorrt_refuses_what_it_lacks_and_core_ml_falls_back():
    model = write_model(SWISH_AND_DET)
    assert "Det (1)" in run("export", model, "out/", "--target=tensorrt", exit_code=2).stderr
    assert not Path("out").exists()
    report = run_json("export", model, "out/", "--target=coreml", "--no-verify")
    assert "HardSwish" not in report["after"]["ops_by_type"]
    assert "Det (1)" in report["warnings"][0]


def test_inspect_tells_what_is_lowered_from_what_is_left():
    found = fit(write_model(SWISH_AND_DET), "--target", write_target('without-ops = ["HardSwish", "Det"]'))
    assert {op["op"]: (op["count"], op["left"]) for op in found["unsupported"]} == {"Det": (1, 1), "HardSwish": (1, 0)}
    assert not found["can_export"]
    assert "1 left" in run("inspect", "model.onnx", "--target=device.toml").stdout


def test_inspect_takes_the_sizes_that_a_runtime_needs():
    model = write_model(LEAN)
    assert "--input-shape x:N,3" in " ".join(fit(model, "--target=ncnn")["remarks"])
    assert fit(model, "--target=ncnn", "--dim=N=1")["can_export"]


@pytest.mark.parametrize("command", ["inspect", "bench"])
def test_a_target_is_for_onnx(command):
    assert "It is for ONNX models" in run(command, PIR, "--target=tract", exit_code=2).stderr


def test_every_target_is_listed():
    assert [entry["name"] for entry in json.loads(run("targets", "--json").stdout)] == list(NAMED)
    assert "onnx-tensorrt 10.15" in run("targets").stdout


def test_a_file_gives_the_opset_and_the_ops():
    device = write_target('\ufeffopset = 11\r\nops = ["mul", "HardSigmoid"]\r\ntypes = ["FLOAT"]\r\n')
    after = run_json("export", write_model(SWISH), "--target", device, "--verify")["after"]
    assert after["ops_by_type"] == {"HardSigmoid": 1, "Mul": 1}
    assert "opset 11" in after["description"]


def test_a_file_can_refuse_a_type():
    model = write_model(LEAN.replace("float", "double"))
    device = write_target('without_types = ["double"]')
    assert "Tanh on float64" in run("export", model, "--target", device, exit_code=2).stderr


def test_a_file_extends_its_base():
    device = write_target('base = "tensorrt"\nwith-ops = ["Det"]')
    run("export", write_model(SWISH_AND_DET), "--target", device, "--no-verify")
    assert "NonMaxSuppression" in targets.find(device).ops


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("opset = ", "not TOML"),
        ("[target]\nopset = 11", "Remove that heading"),
        ("opsett = 11", "Did you mean 'opset'?"),
        ('opset = "11"', "without quotes"),
        ("opset = 3", "The oldest that works is 7"),
        ('base = "tensort"', "Did you mean 'tensorrt'?"),
        ('ops = "Conv"', "a list of names"),
        ("ops = []", "nothing would run"),
        ("ops = [1]", "more than names"),
        ('ops = ["Rellu"]', "Did you mean 'Relu'?"),
        ('types = ["flaot32"]', "Did you mean 'float32'?"),
        ('ops = ["Relu"]\nwithout-ops = ["Relu"]', "says both"),
        ("with-ops = []\nwith_ops = []", "twice"),
    ],
)
def test_a_faulty_file_is_one_clear_error(text, message):
    assert message in run("export", write_model(LEAN), "--target", write_target(text), exit_code=2).stderr
