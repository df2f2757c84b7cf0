"""A folder of models as one release, and baselines that people can live with."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import progopt
from tests.cli.support import LEAN, PADDLE, WASTEFUL, files_here, read_report, run, run_json, write_model

DECODER = "g (float[T,3] h) => (float[T,3] y) { a = Identity(h)  y = Exp(a) }"
SLOWER_DECODER = "g (float[T,3] h) => (float[T,3] y) { a = Cos(h)  y = Exp(a) }"
EXPORT = ("export", "release", "--all", "-o", "dist")
GATED = (*EXPORT, "--baseline", "baseline.json")


@pytest.fixture(autouse=True)
def release(monkeypatch):
    monkeypatch.setattr("progopt.optimizers.host.system.usable_cores", lambda: 1)
    write_model(WASTEFUL, "release/onnx/encoder.onnx")
    write_model(DECODER, "release/onnx/decoder.onnx")
    Path("release/tokenizer.json").write_text("{}")


def tree(folder="dist"):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file())


def test_a_release_from_its_first_export_to_a_damaged_model(monkeypatch):
    monkeypatch.setattr("progopt.optimizers.host.system.usable_cores", lambda: 2)
    first = run(*GATED, "--update-baseline", "--report", "r.md", "--report", "r.html").stdout
    assert tree() == ["onnx/decoder.onnx", "onnx/encoder.onnx", "tokenizer.json"]
    assert first.count("verified") == 2
    assert all("onnx/decoder.onnx" in Path(name).read_text(encoding="utf-8") for name in ("r.md", "r.html"))
    models = read_report("baseline.json")["models"]
    assert {path: model["after"]["ops"] for path, model in models.items()} == {
        "onnx/decoder.onnx": 1,
        "onnx/encoder.onnx": 4,
    }
    assert [Path(path) for path in models["onnx/decoder.onnx"]["written"]] == [Path("dist/onnx/decoder.onnx")]
    assert ".progopt" not in Path("baseline.json").read_text()
    run(*GATED)

    write_model(SLOWER_DECODER, "release/onnx/decoder.onnx")
    before = files_here()
    failed = run(*GATED, exit_code=1)
    assert "baseline  result" in failed.stdout
    assert "onnx/decoder.onnx" in failed.stderr
    assert failed.stderr.count("--update-baseline") == 1
    assert files_here() == before

    assert "accepted" in json.dumps(run_json(*GATED, "--update-baseline"))
    run(*GATED)

    Path("release/onnx/encoder.onnx").write_bytes(Path("release/onnx/encoder.onnx").read_bytes()[:40])
    before = files_here()
    assert "encoder.onnx" in run(*GATED, exit_code=3).stderr
    assert files_here() == before


def test_a_model_that_appears_or_goes_is_a_finding():
    run(*GATED, "--update-baseline", "--no-verify")
    Path("release/onnx/decoder.onnx").rename("release/onnx/merged.onnx")
    error = run(*GATED, "--no-verify", exit_code=1).stderr
    assert "onnx/merged.onnx is new; onnx/decoder.onnx is gone" in error
    assert "no longer has" in run(*GATED, "--no-verify", "--update-baseline").stderr
    run(*GATED, "--no-verify")


def test_options_apply_where_they_fit():
    shutil.copytree(PADDLE, "release/paddle")
    np.savez("h.npz", h=np.ones((5, 3), np.float32))
    models = run_json(*EXPORT, "--no-verify", "--dim", "T=5", "--opset", "18", "--sample", "h.npz")["models"]
    decoder, encoder = models["onnx/decoder.onnx"], models["onnx/encoder.onnx"]
    assert [model["after"]["inputs"][0]["shape"] for model in (decoder, encoder)] == [[5, 3], ["N", 3]]
    assert [model["options"]["sample"] for model in (decoder, encoder)] == [["h.npz"], []]
    assert "18" in encoder["after"]["description"]
    assert models["paddle/model.pdmodel"]["options"]["opset"] is None
    assert "paddle/model.pdiparams" in tree()
    assert "--dim S fits none" in run(*EXPORT, "--dim", "S=5", exit_code=2).stderr


def test_the_config_sets_options_and_gates_by_pattern():
    config = Path("progopt.toml")
    config.write_text('verify = false\nmax-ops = 1\n[models."enc*"]\nmax-ops = 4\ndim = { N = 2 }\n')
    assert run_json(*EXPORT)["models"]["onnx/encoder.onnx"]["after"]["inputs"][0]["shape"] == [2, 3]
    assert "onnx/encoder.onnx" in run(*EXPORT, "--max-ops", "3", exit_code=1).stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[models."vision*"]\nmax-ops = 4', "fits none"),
        ("[models.encoder.onnx]\nmax-ops = 4", "with the quotes"),
        ('[models."*"]\noutput = "x/"', "alone"),
        ("update-baseline = true", "could never fail"),
    ],
)
def test_a_config_that_would_do_nothing_or_harm_is_refused(text, cause):
    Path("progopt.toml").write_text(text)
    assert cause in run(*EXPORT, exit_code=2).stderr


@pytest.mark.parametrize("destination", ["dist", "release"])
def test_a_shared_data_file_stays_right(destination):
    weight = np.random.default_rng(0).standard_normal((64, 64), np.float32)
    Path("release/onnx/shared.bin").write_bytes(weight.tobytes())
    for name, factor in (("a", 2), ("b", 3)):
        text = f"g (float[1,64] x) => (float[1,64] y) <float s = {{{factor}}}> {{ p = MatMul(x, w)  y = Mul(p, s) }}"
        model = onnx.load(write_model(text, f"release/onnx/{name}.onnx"))
        tensor = model.graph.initializer.add(name="w", dims=weight.shape, data_type=1, data_location=1)
        tensor.external_data.add(key="location", value="shared.bin")
        Path(f"release/onnx/{name}.onnx").write_bytes(model.SerializeToString())
    run("export", "release", "--all", "-o", destination, "--no-verify")
    for name, factor in (("a", 2), ("b", 3)):
        [stored] = onnx.load(f"{destination}/onnx/{name}.onnx").graph.initializer
        np.testing.assert_array_equal(onnx.numpy_helper.to_array(stored), weight * factor)
    assert "onnx/shared.bin" not in tree(destination)


def test_a_destination_inside_the_release_is_not_exported_again():
    for _ in range(2):
        report = progopt.export("release", "release/dist", all=True, verify=False)
    assert list(report.models) == ["onnx/decoder.onnx", "onnx/encoder.onnx"]


def test_a_link_out_of_the_release_is_not_followed():
    Path("secret").write_text("key")
    Path("release/notes").symlink_to(Path("secret").absolute())
    assert "notes" in run(*EXPORT, exit_code=3).stderr
    assert not Path("dist").exists()


def test_check_writes_nothing():
    assert "2 of 2 models failed" in run("export", "release", "--all", "--check", exit_code=1).stderr
    run(*EXPORT, "--no-verify")
    assert "check passed" in run("export", "dist", "--all", "--check").stdout


def test_one_model_shows_its_baseline_and_how_to_accept_the_change():
    gated = ("export", "model.onnx", "--no-verify", "--baseline", "baseline.json")
    write_model(LEAN)
    assert "--update-baseline" in run(*gated, exit_code=2).stderr
    run(*gated, "--update-baseline")
    write_model(WASTEFUL)
    failed = run(*gated, "--report", "r.md", exit_code=1)
    assert ["ops", "1", "4", "+3"] in [line.split() for line in failed.stdout.splitlines()]
    assert "| ops | 1 | 4 | +3 |" in Path("r.md").read_text(encoding="utf-8")
    assert failed.stderr.rstrip().endswith("--update-baseline")
    run(*gated, "--update-baseline", "--max-ops", "1", exit_code=1)
    assert read_report("baseline.json")["after"]["ops"] == 1
    run(*gated, "--update-baseline")
    run(*gated)
    assert "no folder of models" in run(*GATED, exit_code=2).stderr


def write_layer(path, dtype="float", width=64):
    model = onnx.load(write_model(f"g ({dtype}[N,{width}] x) => ({dtype}[N,64] y) {{ y = MatMul(x, w) }}", path))
    weight = np.random.default_rng(0).standard_normal((width, 64))
    model.graph.initializer.append(
        onnx.numpy_helper.from_array(weight.astype(np.float16 if dtype == "float16" else np.float32), "w")
    )
    onnx.save(model, path)


def test_a_sample_goes_to_the_variants_that_take_its_type_and_shape():
    write_layer("variants/plain.onnx")
    write_layer("variants/half.onnx", "float16")
    write_layer("variants/wide.onnx", width=96)
    np.savez("x.npz", x=np.ones((2, 64), np.float32))
    report = progopt.export("variants", "dist", all=True, verify=False, sample="x.npz")
    assert [name for name, model in report.models.items() if model.options["sample"]] == ["plain.onnx"]
    assert [text.partition(":")[0] for text in report.warnings if "x.npz" in text] == ["half.onnx", "wide.onnx"]


def test_calibration_passes_over_a_variant_that_is_quantized_already():
    write_layer("variants/plain.onnx")
    progopt.export("variants/plain.onnx", "variants/int8.onnx", quantize="int8", verify=False)
    np.savez("x.npz", x=np.random.default_rng(0).standard_normal((8, 64), np.float32))
    options = {"quantize": "int8", "fp16": True, "calibrate": "x.npz", "verify": False}
    models = progopt.export("variants", "dist", all=True, **options).models
    assert [name for name, model in models.items() if model.options["calibrate"]] == ["plain.onnx"]


@pytest.mark.parametrize("destination", [["other"], ["-o", "release/other"]])
@pytest.mark.parametrize("name", ["onnx/encoder.onnx", "vision.onnx"])
def test_other_models_at_a_destination_that_may_be_a_slip_are_kept(destination, name):
    folder = Path(destination[-1])
    model = Path(write_model(WASTEFUL, folder / name)).read_bytes()
    (folder / "tokenizer.json").write_text("[1]")
    assert "held other models" in run("export", "release", *destination, "--all", "--no-verify").stderr
    assert (folder / "tokenizer.json.replaced").read_text() == "[1]"
    assert model in [path.read_bytes() for path in folder.glob(f"{name}*")]


@pytest.mark.parametrize("destination", [["dist"], ["-o", "release/dist"]])
def test_an_earlier_result_is_simply_replaced(destination):
    write_layer("release/layer.onnx")
    Path("progopt.toml").write_text('verify = false\n[models."layer*"]\nquantize = "int8"')
    run("export", "release", *destination, "--all")
    write_model(SLOWER_DECODER, "release/onnx/decoder.onnx")
    run("export", "release", *destination, "--all")
    assert not list(Path().rglob("*.replaced"))


def test_the_data_of_a_model_that_stays_at_the_destination_is_not_overwritten():
    write_layer("release/layer.onnx")
    write_layer("other.onnx", width=96)
    Path("dist").mkdir()
    onnx.save(onnx.load("other.onnx"), "dist/other.onnx", save_as_external_data=True, location="layer.onnx.data")
    before = files_here()
    assert "layer.onnx.data" in run(*EXPORT, "--no-verify", "--external-data", exit_code=6).stderr
    assert files_here() == before


def test_a_model_without_weights_does_not_stop_the_others_from_being_quantized():
    assert "no weight" in run(*EXPORT, "--no-verify", "--quantize", "int8", exit_code=2).stderr
    write_layer("release/layer.onnx")
    report = progopt.export("release", "dist", all=True, verify=False, quantize="int8")
    assert [name for name, model in report.models.items() if model.cost] == ["layer.onnx"]
    assert len(report.warnings) == 2
    assert "onnx/decoder.onnx" in tree()


def test_a_shape_goes_to_the_models_that_can_take_it():
    write_layer("release/layer.onnx")
    report = progopt.export("release", "dist", all=True, verify=False, input_shape={"x": [2, 64]})
    assert [model.after.inputs[0].shape[0] for model in report.models.values()] == [2, "T", "N"]
    assert [text.partition(":")[0] for text in report.warnings] == ["onnx/encoder.onnx"]
    assert "fits none" in run(*EXPORT, "--input-shape", "x:2,5", exit_code=2).stderr
    cut = run_json(*EXPORT, "--no-verify", "--inputs", "p,b", "--input-shape", "p:2,3")["models"]["onnx/encoder.onnx"]
    assert cut["after"]["inputs"][0]["shape"] == [2, 3]


def test_an_earlier_quantized_result_is_simply_replaced():
    write_layer("layer.onnx")
    model = onnx.load("layer.onnx")
    model.graph.node[0].output[0] = "h"
    model.graph.node.append(onnx.helper.make_node("MatMul", ["h", "v"], ["y"]))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.tri(64, dtype=np.float32), "v"))
    onnx.save(model, "layer.onnx")
    for _ in range(2):
        run("export", "layer.onnx", "int8.onnx", "--quantize", "int8", "--no-verify")
    assert not list(Path().glob("*.replaced"))
