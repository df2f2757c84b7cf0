"""Whole exports by the real command. They run on every platform, under Wine, and on the oldest dependencies."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from progopt import optimize
from progopt.exporter.failures import explain
from progopt.exporter.output.swap import locked

ROOT = Path(__file__).parents[2]
NAME = "模型 é.onnx"
WEIGHT = np.random.default_rng(0).normal(size=(600, 600)).astype(np.float32)
GRAPH = """<ir_version: 8, opset_import: ["": 17]>
g (float[N,600] x) => (float[N,600] y) <float[2] c = {0.5, 1}, int64[1] i = {0}> {
    dead = Cos(x)  soft = Softmax(c)  s = Gather(soft, i)  t = Transpose(w)  p = MatMul(x, t)  y = Mul(p, s)
}"""
# The command, killed when the old model is set aside and the new one is not yet in place.
KILLED = """
import os
from progopt.__main__ import main
from progopt.exporter.output import swap
move = swap._move
swap._move = lambda name, source, target: os._exit(9) if source.name == "new" else move(name, source, target)
main()
"""


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = onnx.parser.parse_model(GRAPH)
    weight = model.graph.initializer.add(name="w", dims=WEIGHT.shape, data_type=1, data_location=1)
    weight.external_data.add(key="location", value=f"{NAME}.data")
    Path(f"{NAME}.data").write_bytes(WEIGHT.tobytes())
    Path(NAME).write_bytes(model.SerializeToString())


def progopt(*args, exit_code=0, start=("-m", "progopt"), **env):
    command = [sys.executable, *start, *map(str, args)]
    done = subprocess.run(command, input=b"", capture_output=True, env=os.environ | env, check=False)
    assert done.returncode == exit_code, done.stderr.decode(errors="replace")
    assert b"Traceback" not in done.stderr
    return done


def files():
    return {path.as_posix(): path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def output_of(path):
    return onnxruntime.InferenceSession(path).run(None, {"x": WEIGHT[:2]})[0]


def test_external_data_and_a_name_outside_ascii_export_in_place():
    expected, names = output_of(NAME), set(files())
    report = json.loads(progopt("export", NAME, NAME, "--verify", "--json").stdout)
    assert (report["verification"]["status"], report["written"]) == ("passed", [NAME, f"{NAME}.data"])
    assert not {"Softmax", "Transpose", "Cos"} & set(report["after"]["ops_by_type"])
    assert set(files()) == names
    np.testing.assert_allclose(output_of(NAME), expected, atol=1e-3)


def test_a_model_in_memory_leaves_no_temporary_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    before = files()
    model, report = optimize(onnx.load(NAME))
    assert (report.verification.status, len(model.graph.node)) == ("passed", report.after.ops)
    assert files() == before


def test_no_temporary_folder_is_no_bug(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.setattr(tempfile, "_candidate_tempdir_list", list)
    with pytest.raises(FileNotFoundError) as caught:
        tempfile.mkdtemp()
    assert explain(caught.value).message == "there is no temporary folder"


def test_a_console_that_is_not_utf8_and_every_report():
    reports = [f"--report=r.{kind}" for kind in ("json", "md", "html")]
    done = progopt("export", NAME, "-o", f"dist{os.sep}", "--no-verify", *reports, PYTHONIOENCODING="cp1252")
    assert rb"\u6a21\u578b " + "é".encode("cp1252") in done.stdout
    assert all("模型" in Path(f"r.{kind}").read_text(encoding="utf-8") for kind in ("md", "html"))
    assert b"Verified" in progopt("verify", NAME, "dist").stdout


def test_a_failed_write_leaves_everything_as_it_was():
    Path("out", f"{NAME}.data").mkdir(parents=True)
    Path("out", NAME).write_bytes(b"earlier")
    before = files()
    assert b"cannot write" in progopt("export", NAME, "-o", "out", "--no-verify", exit_code=6).stderr
    progopt("export", NAME, NAME, "--max-ops", "0", exit_code=1)
    assert files() == before


def test_an_export_in_place_that_was_killed_is_undone():
    before = files()
    progopt("export", NAME, NAME, "--no-verify", start=("-c", KILLED), exit_code=9)
    assert not Path(NAME).exists()
    progopt("inspect", NAME)
    assert files() == before


def test_a_lock_keeps_others_out_and_leaves_nothing(tmp_path):
    before = files()
    with locked(tmp_path) as first, locked(tmp_path, wait=False) as second, locked(tmp_path / "missing") as third:
        assert (first, second, third) == (True, False, False)
    assert files() == before


@pytest.mark.skipif(os.name != "nt", reason="only Windows refuses to move an open file")
def test_a_destination_that_another_program_has_open():
    before = files()
    with Path(f"{NAME}.data").open("rb"):
        assert b"has it open" in progopt("export", NAME, NAME, "--no-verify", exit_code=6).stderr
    assert files() == before


@pytest.mark.parametrize("flags", [["--verify"], ["--verify", "--fp16", "--opset", "19"]], ids=["plain", "converted"])
def test_the_sample(flags):
    assert b"Verified" in progopt("export", ROOT / "samples/classifier.onnx", "-o", "dist/", *flags).stdout


@pytest.mark.parametrize("name", ["pd18_slash_names", "pd26_conv_bn_dropout", "pir33_mlp_jit"])
def test_paddle_models_export_and_export_again_in_place(name):
    progopt("export", ROOT / "tests/paddle/fixtures" / name, "-o", "dist/", "--no-verify")
    once = files()
    progopt("export", "dist", "-o", "dist/", "--no-verify")
    assert files() == once
