"""A result is run in its target's runtime."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from progopt.exporter.options.fields import Options
from progopt.exporter.verify.on_target.catalog import RUNTIMES
from progopt.exporter.verify.on_target.feeds import ordinary_feeds
from progopt.exporter.verify.on_target.trial import Trial
from tests.cli.support import LEAN, parse_model, run, run_json, write_model

OTHERS = ["openvino", "opencv", "opencv4", "ncnn", "tract"]
CHAIN = "g (float[1,3] x) => (float[1,3] y) { a = Sin(x)  b = Tanh(a)  c = Cos(b)  y = Exp(c) }"
REPEATED = "g (float[1,3] x) => (float[1,3] y) { a = Sin(x)  b = Sin(x)  y = Mul(a, b) }"


def statuses(report):
    return [(check["name"], check["status"]) for check in report["verification"]["runtimes"]]


def write_network():
    """Two inputs and two outputs of like shapes, so that a wrong order shows, and weights in a second file."""
    model = parse_model(
        """g (float[N,4,6,6] x, float[N,8,6,6] b) => (float[N,8,6,6] z, float[N,8,6,6] y) {
            c = Conv<pads=[1,1,1,1], kernel_shape=[3,3]>(x, w)  d = Sub(c, b)  y = Relu(d)  z = Sigmoid(c)
        }"""
    )
    weights = np.random.default_rng(0).standard_normal((8, 4, 3, 3), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weights.bin")
    return "model.onnx"


@pytest.mark.parametrize("target", [*OTHERS, "onnxruntime"])
def test_the_result_runs_in_the_real_runtime(target, use_runtime):
    use_runtime(target)
    report = run_json("export", write_network(), "out/", "--target", target, "--dim=N=1", "--verify")
    assert statuses(report) == [("onnxruntime", "passed"), (RUNTIMES[target].name, "passed")]
    assert report["verification"]["runtimes"][1]["largest_error"] < 1e-5
    assert len(list(Path("out").iterdir())) == (
        1 if target in ("ncnn", "opencv4") else 2
    )  # Those read no external data.


@pytest.mark.parametrize("target", OTHERS)
def test_the_real_runtime_can_refuse(target, use_runtime):
    use_runtime(target)
    model = parse_model("g (float[1,4] x) => (float[1,4] y) { y = ai.onnx.ml.Binarizer<threshold=0.5>(x) }")
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    onnx.save(model, "model.onnx")
    verdict = Trial(RUNTIMES[target], [{"x": np.ones((1, 4), np.float32)}], Options()).check(Path("model.onnx"))
    assert verdict.status == "failed"


def test_openvino_loads_no_telemetry(use_runtime, plant, tmp_path):
    use_runtime("openvino")
    plant("openvino_telemetry", f"open({str(tmp_path / 'sent')!r}, 'w')")
    run("export", write_model(CHAIN), "out/", "--target=openvino", "--verify")
    assert not Path("sent").exists()


def test_a_missing_runtime_is_named_and_fails_only_a_required_verification(plant):
    plant("tract", "raise ModuleNotFoundError('tract')")
    model = write_model(CHAIN)
    report = run_json("export", model, "out/", "--target=tract", "--verify", exit_code=5)
    assert statuses(report) == [("onnxruntime", "passed"), ("tract", "unavailable")]
    assert not Path("out").exists()
    assert "tract is not installed; install it with: pip install 'progopt[tract]'" in (
        run("export", model, "out/", "--target=tract").output
    )
    run("verify", model, "out/model.onnx", "--target=tract", exit_code=5)


def test_the_other_release_of_opencv_does_not_count(faulty_runtime):
    faulty_runtime("pass")
    assert "release 5.0.0" in run("export", write_model(CHAIN), "--target=opencv4", "--verify", exit_code=5).stderr


@pytest.mark.parametrize("fault", ["outputs[0] += 0.1", "raise ValueError('no')", "os._exit(9)"])
def test_an_op_that_fails_there_is_named(fault, faulty_runtime):
    faulty_runtime(f"if 'Cos' in ops: {fault}")
    report = run_json("export", write_model(CHAIN), "out/", "--target=opencv", exit_code=2)
    assert statuses(report) == [("onnxruntime", "passed"), ("opencv", "failed")]
    assert any(hint.startswith("The first op that fails there is Cos") for hint in report["error"]["hints"])
    assert not Path("out").exists()


def test_the_rule_that_breaks_it_there_is_blamed(faulty_runtime):
    faulty_runtime("if ops.count('Sin') < 2: outputs[0] += 1")
    model = write_model(REPEATED)
    report = run_json("export", model, "out/", "--target=opencv", "--verify")
    assert (len(report["skipped_rules"]), report["after"]["ops_by_type"]["Sin"]) == (1, 2)


def test_a_rule_is_blamed_where_the_runtime_needs_another(faulty_runtime):
    faulty_runtime("if ops.count('Sin') < 2 or 'Cos' in ops: outputs[0] += 1")
    graph = REPEATED.replace("{", "{ dead = Cos(x)")
    report = run_json("export", write_model(graph), "out/", "--target=opencv", "--verify")
    assert (len(report["skipped_rules"]), sorted(report["after"]["ops_by_type"])) == (1, ["Mul", "Sin"])


def test_verify_runs_the_second_model_in_the_target(faulty_runtime):
    faulty_runtime("if ops.count('Sin') == 2: outputs[0] += 1")
    old, new = write_model(REPEATED), write_model(REPEATED.replace("b = Sin(x)", "b = Identity(a)"), "new.onnx")
    run("verify", old, new, "--target=opencv")
    assert "In OpenCV 5, output 'y'" in run("verify", new, old, "--target=opencv", exit_code=4).stderr


@pytest.mark.parametrize("change", ["1 - outputs[0]", "outputs[0][:, 1:]"], ids=["values", "shape"])
def test_random_outputs_are_not_held_against_the_runtime(faulty_runtime, change):
    faulty_runtime(f"outputs[0] = {change}")
    model = write_model("g (float[1,9] x) => (float[1,9] y) { y = RandomUniformLike(x) }")
    verdict = Trial(RUNTIMES["opencv"], [{"x": np.ones((1, 9), np.float32)}], Options()).check(Path(model))
    assert (verdict.status, verdict.caveats) == ("passed", ["output 'y' differs in OpenCV 5, but it is random"])


@pytest.mark.parametrize("target", ["ncnn", "opencv4"])
def test_a_runtime_that_needs_fixed_sizes_names_the_flags(target):
    message = run("export", write_model(LEAN), "--target", target, "--no-verify", exit_code=2).stderr
    assert "--input-shape x:N,3" in message
    assert "--dim N=N" in message


def test_corners_are_kept_from_the_runtimes():
    def feed(mask, count, scale):
        return {"mask": np.array(mask), "count": np.array(count), "x": np.full(2, scale, np.float32)}

    feeds = [feed([[1, 0]], [2, -3], 0.5), feed([[0, 1], [0, 0], [1, 0]], [2, 3], 2), feed([[1, 1]], [2, 3], np.nan)]
    assert [(each["mask"].tolist(), each["count"].tolist()) for each in ordinary_feeds(feeds)] == [
        ([[1, 0]], [2, 3]),
        ([[1, 1], [1, 1], [1, 0]], [2, 3]),
    ]


@pytest.mark.parametrize(("factor", "status"), [(1.02, "passed"), (1.3, "failed")])
def test_a_quantized_model_is_judged_by_its_error(factor, status, faulty_runtime):
    faulty_runtime(f"outputs[0] *= {factor}")
    graph = "g (float[9] x) => (float[9] y) <float s = {0.1}> { q = QuantizeLinear(x, s)  y = DequantizeLinear(q, s) }"
    verdict = Trial(RUNTIMES["opencv"], [{"x": np.arange(9, dtype=np.float32)}], Options()).check(
        Path(write_model(graph))
    )
    assert verdict.status == status
    assert f"an error of {factor - 1:.2g}" in "".join([verdict.reason, *verdict.caveats])
