from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.cli.support import parse_model, run, run_json, write_model


def flatten(size, ending="Relu"):
    constants = f"<int64[2] s = {{{size if isinstance(size, int) else -1},6}}>"
    return f"g (float[{size},2,3] x) => (float[{size},6] y) {constants} {{ r = Reshape(x, s)  y = {ending}(r) }}"


@pytest.mark.parametrize(("size", "batch", "seen"), [(1, "8", 8), (4, "3", 3), (1, "rows", 3), (2, "rows", 3)])
def test_the_source_is_run_row_by_row(size, batch, seen):
    verification = run_json("export", write_model(flatten(size)), "new.onnx", "--batch", batch)["verification"]
    assert verification["status"] == "passed"
    assert f"x float32[{seen},2,3]" in verification["input_sets"]
    run("verify", "model.onnx", "new.onnx", "--batch", batch)
    assert "--batch" in run("verify", "model.onnx", "new.onnx", exit_code=4).output


@pytest.mark.parametrize("batch", [4, "n"])
def test_a_result_that_mixes_rows_fails(batch):
    old = write_model("g (float[1,3] x) => (float[1,3] y) { y = Relu(x) }")
    text = f"g (float[{batch},3] x) => (float[{batch},3] y) <int64 a = {{0}}> {{ r = Relu(x)  y = CumSum(r, a) }}"
    run("verify", old, write_model(text, "new.onnx"), "--batch", batch, exit_code=4)


@pytest.mark.parametrize(("rows", "batch", "seen"), [(1, "4", 4), (4, "4", 4), (6, "4", 4), (1, "n", 2), (5, "n", 5)])
def test_a_sample_may_have_any_number_of_rows(rows, batch, seen):
    np.savez("x.npz", x=np.random.default_rng(0).normal(size=(rows, 2, 3)).astype(np.float32))
    report = run_json("export", write_model(flatten(1)), "new.onnx", "--batch", batch, "--sample", "x.npz")
    assert set(report["verification"]["input_sets"]) == {f"x float32[{seen},2,3]"}


def test_an_old_model_that_lists_its_constants_as_inputs_is_verified():
    model = parse_model(flatten(1).replace("] x)", "] x, int64[2] s)"), opset=8)
    model.ir_version = 3
    onnx.save(model, "old.onnx")
    run("export", "old.onnx", "new.onnx", "--batch", "n", "--verify")


def test_mixed_rows_are_refused_without_verification():
    source = write_model(flatten(1, "Softmax<axis=0>"))
    assert "Softmax" in run("export", source, "new.onnx", "--batch", 4, "--no-verify", exit_code=2).output
    assert not Path("new.onnx").exists()


@pytest.mark.parametrize("batch", ["0", "-1", "1.5", "a b", "", "99999999999"])
def test_a_bad_value_is_refused(batch):
    assert "--batch" in run("export", write_model(flatten(1)), "new.onnx", "--batch", batch, exit_code=2).output


@pytest.mark.parametrize("flags", ["--outputs r", "--inputs r", "--fp16", "--opset 13", "--input-shape x:1,2,3"])
def test_it_combines_with_other_conversions(flags):
    report = run_json("export", write_model(flatten(1)), "new.onnx", "--batch", 4, "--verify", *flags.split())
    assert report["after"]["inputs"][0]["shape"][0] == 4


def test_a_pin_that_the_batch_replaces_is_named():
    report = run_json("export", write_model(flatten("N")), "new.onnx", "--batch", "2", "--dim", "N=3")
    assert any("--dim N=3 has no effect" in warning for warning in report["warnings"])
    assert onnx.load("new.onnx").graph.input[0].type.tensor_type.shape.dim[0].dim_value == 2
