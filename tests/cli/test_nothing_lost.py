"""A wildcard that names a second model, and a source that changes during the run."""

import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

from progopt.exporter import attempts
from tests.cli.support import FIXTURES, LEAN, PADDLE, WASTEFUL, files_here, parse_model, run, run_json, write_model

OTHER_INTERFACE = LEAN.replace("[N,3]", "[N,4]")


def write_linear(path, seed, location=None):
    model = parse_model("g (float[N,64] x) => (float[N,64] y) { dead = Cos(x)  y = MatMul(x, w) }")
    weight = np.random.default_rng(seed).normal(size=(64, 64)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    Path(path).parent.mkdir(exist_ok=True)
    onnx.save(model, path, save_as_external_data=bool(location), location=location)
    return weight


def weight_of(path):
    return onnx.numpy_helper.to_array(onnx.load(path, format="protobuf").graph.initializer[0])


@pytest.mark.parametrize(
    ("occupant", "args", "is_kept"),
    [
        (OTHER_INTERFACE, ["b.onnx"], True),
        (WASTEFUL, ["b.onnx"], True),
        (LEAN, ["b.onnx"], False),
        (OTHER_INTERFACE, ["-o", "b.onnx"], False),
        (OTHER_INTERFACE, ["sub/b.onnx"], False),
        (WASTEFUL, ["a.onnx"], False),
    ],
    ids=["other interface", "not optimized", "may be a result", "-o", "another folder", "in place"],
)
def test_a_second_model_is_kept(occupant, args, is_kept):
    write_model(WASTEFUL, "a.onnx")
    content = Path(write_model(occupant, args[-1])).read_bytes()
    report = run_json("export", "a.onnx", *args, "--no-verify")
    assert [path.read_bytes() for path in Path().rglob("*.replaced")] == [content] * is_kept
    assert any("kept as b.onnx.replaced" in warning for warning in report["warnings"]) == is_kept
    assert len(onnx.load(args[-1]).graph.node) == 4


@pytest.mark.parametrize("flags", [[], ["--dim", "N=2"], ["--normalize-only"], ["--fp16"], ["--outputs", "p"]])
def test_an_earlier_result_is_replaced(flags):
    write_model(WASTEFUL, "a.onnx")
    for _ in range(2):
        run("export", "a.onnx", "b.onnx", "--no-verify", *flags)
    assert sorted(files_here()) == ["a.onnx", "b.onnx"]


def test_a_kept_model_keeps_its_data_through_later_exports():
    first, second = write_linear("a.onnx", 1, "a.onnx.data"), write_linear("b.onnx", 2, "b.onnx.data")
    for _ in range(2):
        run("export", "a.onnx", "b.onnx", "--no-verify")
        assert (weight_of("b.onnx") == first).all()
        assert (weight_of("b.onnx.replaced") == second).all()
    third = write_linear("b.onnx", 3)
    run("export", "a.onnx", "b.onnx", "--no-verify")
    assert (weight_of("b.onnx.replaced") == second).all()
    assert (weight_of("b.onnx.replaced2") == third).all()


def test_a_kept_paddle_model_has_its_parameters():
    for stem, folder in (("a", PADDLE), ("b", FIXTURES / "pd26_mlp_jit")):
        for path in folder.glob("model.*"):
            shutil.copy(path, path.name.replace("model", stem, 1))
    expected = {f"{name}.replaced": content for name, content in files_here().items() if name.startswith("b.")}
    run("export", "a.pdmodel", "b.pdmodel", "--no-verify")
    assert {name: content for name, content in files_here().items() if name.endswith(".replaced")} == expected


def test_a_failed_export_sets_nothing_aside():
    write_model(WASTEFUL, "a.onnx"), write_model(OTHER_INTERFACE, "b.onnx")
    before = files_here()
    run("export", "a.onnx", "b.onnx", "--no-verify", "--max-ops=1", exit_code=1)
    assert files_here() == before


@pytest.mark.parametrize("flag", ["--no-verify", "--verify", "--check"])
@pytest.mark.parametrize("change", [os.replace, shutil.copy2], ids=["replaced", "rewritten"])
@pytest.mark.parametrize("name", ["m.onnx", "m.data"])
def test_a_source_that_changes_during_the_run(monkeypatch, flag, change, name):
    location = "m.data" if name == "m.data" else None
    write_linear("new/m.onnx", 2, location), write_linear("m.onnx", 1, location)
    os.utime(f"new/{name}", ns=(0, Path(name).stat().st_mtime_ns))  # As after unpacking a reproducible archive.
    transform = attempts.transform
    monkeypatch.setattr(attempts, "transform", lambda *args: (change(f"new/{name}", name), transform(*args))[1])
    report = run_json("export", "m.onnx", "-o", "dist/", flag, exit_code=3)
    assert report["error"]["message"] == f"{name} changed while it was being read"
    assert report["verification"]["blamed_rule"] is None
    assert not Path("dist").exists()
