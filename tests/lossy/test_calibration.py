"""Exports that learn from inputs, meet a budget, and say what they cost."""

import json
from pathlib import Path

import jsonschema
import numpy as np
import onnxruntime
import pytest

import progopt
from progopt.exporter import reports
from progopt.exporter.failures import GateError, MismatchError
from progopt.optimizers.errors import UsageError
from tests.lossy import models
from tests.lossy.models import error, large_tensors, noise, op_counts, outlying, pictures, save, save_sets, weight

SCHEMA = json.loads(Path(reports.__file__).with_name("report.schema.json").read_bytes())


def export(source, name="result", **options):
    result = source.with_name(f"{name}.onnx")
    return result, progopt.export(source, result, **{"quantize": "int8"} | options)


def test_calibration_smooths_outlying_channels_and_gives_the_same_bytes(tmp_path):
    source = models.mlp_for_outliers(tmp_path)
    sets = save_sets(tmp_path, "calibration", [outlying(seed) for seed in range(4)])
    plain, _ = export(source, "plain", verify=False)
    result, report = export(source, calibrate=tmp_path, report=[tmp_path / "r.html", tmp_path / "r.md"])
    assert error(source, result, outlying(9)) < 0.03 < error(source, plain, outlying(9)) / 4
    assert (report.cost.inputs, report.cost.calibration_sets) == ("held-out", 3)
    assert report.verification.error_l2 == pytest.approx(error(source, result, outlying(3)), rel=0.2)
    assert sum(layer.share for layer in report.cost.layers) == pytest.approx(1)
    jsonschema.validate(report.to_dict(), SCHEMA)
    assert 'id="error-shares"' in (tmp_path / "r.html").read_text("utf-8")
    text = (tmp_path / "r.md").read_text("utf-8")
    assert all(words in text for words in ("cosine similarity", "top-1 agreement", "set aside"))
    assert "verified" not in text.lower()
    assert export(source, "again", calibrate=sets, verify=False)[0].read_bytes() == result.read_bytes()


def test_error_feedback_lessens_the_error_of_int4(tmp_path):
    def correlated(seed):
        return {"x": noise(256, 8, seed=seed) @ noise(8, 64) + noise(256, 64, seed=seed) / 10}

    source = save(tmp_path, "g (float[N,64] x) => (float[N,40] y) { y = MatMul(x, w) }", w=weight(64, 40))
    plain, _ = export(source, "plain", quantize="int4", verify=False)
    result, report = export(
        source, quantize="int4", calibrate=save_sets(tmp_path, "one", [correlated(0)]), verify=False
    )
    assert report.cost.inputs == "held-out"  # One file is cut along its batch.
    assert large_tensors(result) == ["INT4"]
    assert error(source, result, correlated(1)) < error(source, plain, correlated(1)) / 2


@pytest.mark.parametrize(("unevenness", "options"), [(0, {}), (6, {}), (0, {"fp16": True})])
def test_convolutions_get_pairs_that_the_runtime_fuses(tmp_path, unevenness, options):
    source = models.convnet(tmp_path, unevenness)
    sets = save_sets(tmp_path, "calibration", [pictures(seed) for seed in range(4)])
    result, _ = export(source, calibrate=sets, verify=False, **options)
    assert error(source, result, pictures(9)) < 0.08
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level, settings.optimized_model_filepath = 4, str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(result, settings)
    fused = op_counts(tmp_path / "fused.onnx")
    assert (fused["QLinearConv"], fused["QLinearAdd"], fused["QuantizeLinear"]) == (3, 1, 1)


def test_layers_in_a_branch_are_calibrated(tmp_path):
    text = """g (float[N,64] x, bool c) => (float[N,40] y) { y = If(c) <
        then_branch = t () => (float[N,40] p) { n = Neg(x)  p = MatMul(n, w) },
        else_branch = e () => (float[N,40] q) { n = Abs(x)  q = MatMul(n, v) }> }"""
    w = weight(64, 40)
    w[[3, 40]] /= 100
    source = save(tmp_path, text, w=w, v=weight(64, 40, seed=1))
    feeds = [outlying(seed) | {"c": np.array(True)} for seed in range(3)]
    result, _ = export(source, calibrate=save_sets(tmp_path, "calibration", feeds[:2]), verify=False)
    assert op_counts(result)["MatMulInteger"] == 2
    assert error(source, result, feeds[2]) < 0.02


@pytest.mark.parametrize(("target", "zero_type"), [("openvino", np.uint8), ("tensorrt", np.int8)])
def test_a_target_that_reads_pairs_gets_them_for_products(tmp_path, target, zero_type):
    source = models.mlp_for_outliers(tmp_path)
    sets = save_sets(tmp_path, "calibration", [outlying(seed) for seed in range(3)])
    result, _ = export(source, calibrate=sets, target=target, verify=False)
    graph = models.onnx.load(result).graph
    stored = {tensor.name: models.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    assert [stored[node.input[2]].dtype for node in graph.node if node.op_type == "QuantizeLinear"] == [zero_type] * 3
    assert error(source, result, outlying(9)) < 0.05


def test_a_budget_spares_only_the_sensitive_layer(tmp_path):
    source = models.mlp_for_outliers(tmp_path)
    result, report = export(source, sample=save_sets(tmp_path, "sample", [outlying(0)]), max_error=0.04)
    assert error(source, result, outlying(0)) <= 0.04
    assert [layer.name for layer in report.cost.layers if layer.reason] == ["first"]
    assert [(gate.name, gate.passed) for gate in report.gates] == [("max-error", True)]


def test_a_budget_out_of_reach_gives_the_best_figure(tmp_path):
    with pytest.raises(GateError, match="best that was reached") as caught:
        export(models.mlp(tmp_path), max_error=1e-7)
    assert caught.value.report.cost.inputs == "generated"
    assert 1e-7 < caught.value.report.verification.error_l2 < 0.01
    assert not (tmp_path / "result.onnx").exists()


def cancelling(folder):
    """The second product takes the difference of large, nearly equal sums."""
    u, v = weight(64, 32), weight(32, 64)
    text = """g (float[N,64] x) => (float[N,48] y) {
        a = MatMul(x, u)  r = Abs(a)  b = MatMul(r, v)  t = Tanh(b)  y = MatMul(t, w) }"""
    return save(
        folder, text, u=np.hstack([u, u + weight(64, 32, seed=1) / 300]), v=300 * np.vstack([v, -v]), w=weight(64, 48)
    )


def test_a_budget_for_float16(tmp_path):
    source, feed = cancelling(tmp_path), {"x": noise(32, 64)}
    result, report = export(source, quantize=None, fp16=True, max_error=0.005, sample=save_sets(tmp_path, "s", [feed]))
    assert error(source, result, feed) <= 0.005
    assert set(large_tensors(result)) == {"FLOAT", "FLOAT16"}
    assert report.cost.layers[0].form == "exact"
    assert report.cost.mode == "fp16"


def test_a_broken_result_is_refused(tmp_path):
    with pytest.raises(MismatchError, match="counts as broken"):
        export(cancelling(tmp_path))
    assert not (tmp_path / "result.onnx").exists()


def test_the_baseline_notices_a_larger_error_and_verify_gives_the_same_figures(tmp_path):
    source = models.mlp(tmp_path)
    result, first = export(source, keep_float="first,second", report=tmp_path / "baseline.json")
    with pytest.raises(GateError, match="baseline-error"):
        export(source, "worse", baseline=tmp_path / "baseline.json")
    assert progopt.verify(source, result, max_error=0.1).verification.outputs == first.cost.outputs
    with pytest.raises(GateError, match="over the budget"):
        progopt.verify(source, result, max_error=1e-4)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ([], "holds no .npz file"),
        ([{"z": noise(2, 64)}] * 2, "not an input"),
        ([{"x": noise(2, 64) * np.inf}] * 2, "NaN"),
    ],
)
def test_bad_calibration_inputs_are_named(tmp_path, feeds, message):
    save_sets(tmp_path, "calibration", feeds)
    with pytest.raises(UsageError, match=message):
        export(models.mlp(tmp_path), calibrate=tmp_path)


def test_a_budget_finds_the_layer_that_only_the_last_sample_reaches(tmp_path):
    text = """g (float[N,64] x, bool c) => (float[N,40] y) { y = If(c) <
        then_branch = t () => (float[N,40] p) { [rare] p = MatMul(x, w) },
        else_branch = e () => (float[N,40] q) { [usual] q = MatMul(x, v) }> }"""
    w = weight(64, 40)
    w[[3, 40]] /= 100
    source = save(tmp_path, text, w=w, v=weight(64, 40, seed=1))
    feeds = [{"x": noise(4, 64), "c": np.array(False)}] * 2 + [outlying(0) | {"c": np.array(True)}]
    _, report = export(source, sample=save_sets(tmp_path, "sample", feeds), max_error=0.02, verify=False)
    assert [layer.name for layer in report.cost.layers if layer.reason] == ["rare"]


def test_no_budget_is_met_on_outputs_that_are_all_nan(tmp_path):
    source, sample = models.mlp_for_outliers(tmp_path), {"x": outlying(0)["x"] * np.nan}
    with pytest.raises(UsageError, match="no finite number"):
        export(source, sample=sample, max_error=0.001, verify=False)


def test_int4_and_float16_combine_for_onnxruntime(tmp_path):
    source = models.mlp_for_outliers(tmp_path)
    result, report = export(source, quantize="int4", fp16=True, target="onnxruntime")
    assert any("MatMulNBits" in op for op in report.after.ops_by_type)
    assert [check.status for check in report.verification.runtimes] == ["passed", "passed"]
    assert error(source, result, {"x": noise(*outlying(0)["x"].shape)}) < 0.2
