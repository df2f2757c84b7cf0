"""Models and samples in memory, and what a wrong call raises."""

import io
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import progopt
from progopt.exporter import pipeline
from progopt.exporter.formats.onnx import layout
from tests.cli.support import LEAN, PADDLE, WASTEFUL, files_here, parse_model, read_report, write_model
from tests.files.helpers import linear, put, weight

X = np.ones((2, 3), np.float32)


@pytest.fixture(autouse=True)
def temporary(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("temporary")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield str(folder)
    assert not list(folder.iterdir())


def test_each_form_gives_what_an_export_writes(temporary, capsys):
    model = parse_model(WASTEFUL)
    result, report = progopt.optimize(model, verify=True, sample=[{"x": X}], report="r.json")
    assert model == parse_model(WASTEFUL)
    assert (report.before.ops, report.after.ops, report.verification.status) == (7, 4, "passed")
    assert (report.source, report.written, list(files_here())) == ("<memory>/model.onnx", [], ["r.json"])
    assert report.to_dict() == read_report("r.json")
    assert Path(temporary).name not in report.to_json()
    progopt.export(model, "dist/", verify=False)
    assert result == onnx.load("dist/model.onnx") == progopt.optimize(write_model(WASTEFUL), verify=False)[0]
    assert progopt.optimize(model.SerializeToString(), verify=False)[0] == result.SerializeToString()
    assert progopt.optimize(result, check=True)[0] == result
    assert capsys.readouterr() == ("", "")


def test_a_path_with_external_data_comes_back_whole():
    result, _ = progopt.optimize(put(Path("m.onnx"), data="m.data"), verify=False)
    assert result.graph.initializer[0].raw_data == weight().raw_data


def test_a_model_too_large_for_one_file(monkeypatch):
    monkeypatch.setattr(layout, "PROTOBUF_BYTES", 2000)
    model = linear()
    result, report = progopt.optimize(model, verify=True)
    assert (model, len(report.before.files)) == (linear(), 2)
    assert result.graph.initializer[0].raw_data == weight().raw_data


def test_verify_diff_and_inspect_take_every_form():
    path, model = write_model(WASTEFUL), parse_model(WASTEFUL)
    other = parse_model(LEAN).SerializeToString()
    assert progopt.verify(path, model).verification.status == "passed"
    with pytest.raises(progopt.MismatchError, match=r"^<memory>/new.onnx does not match <memory>/old.onnx") as caught:
        progopt.verify(model, other)
    assert caught.value.report.verification.status == "failed"
    report = progopt.diff(Path(path), bytearray(other))
    assert (report.before.ops, report.after.ops, report.interface_changes) == (7, 1, [])
    assert [progopt.inspect(form).summary.ops for form in (path, model, other)] == [7, 7, 1]
    assert any("Tanh" in line for line in progopt.inspect(other, program=True).program)


def test_a_sample_is_really_run():
    needle = """g (int64[1] file) => (int64[1] y) <int64 square = {16933225}, int64 other = {%d}> {
        t = Mul(file, file)  found = Equal(t, square)  u = Mul(file, other)  y = Where(found, u, file)
    }"""
    samples = ({"file": np.array([number], np.int64)} for number in (1, 4115))
    with pytest.raises(progopt.MismatchError, match="8230"):
        progopt.verify(parse_model(needle % 1), parse_model(needle % 2), sample=samples)


def test_a_sample_of_text():
    model = parse_model("g (string[N] x) => (float[N] y) { y = Cast<to=1>(x) }")
    assert progopt.verify(model, model, sample={"x": np.array(["1", "2.5"], object)}).verification.status == "passed"


def test_threads_at_once():
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda seed: progopt.optimize(linear(seed), verify=True)[0], range(2)))
    assert [result.graph.initializer[0] for result in results] == [weight("w", 0), weight("w", 1)]


def test_a_script_with_no_main_guard_runs_once():
    write_model(WASTEFUL)
    script = (
        "import onnx, progopt\nprint('start')\nprint(progopt.optimize(onnx.load('model.onnx'))[1].verification.status)"
    )
    Path("script.py").write_text(script)
    assert subprocess.check_output([sys.executable, "script.py"], text=True).split() == ["start", "passed"]


def unloaded():
    return onnx.load(put(Path("m.onnx"), data="m.data"), load_external_data=False)


def with_sample(sample):
    return progopt.optimize(parse_model(LEAN), sample=sample)


def program():
    return progopt.load(write_model(LEAN))


WRONG_CALLS = {
    "no model": (lambda: progopt.optimize(None), 2, "not NoneType"),
    "a stream": (lambda: progopt.inspect(io.BytesIO()), 2, "getvalue"),
    "a graph": (lambda: progopt.diff(linear(), linear().graph), 2, "`new` must be .* not GraphProto"),
    "one model of two": (lambda: progopt.verify(linear()), 2, "missing a required argument: 'new'"),
    "damaged bytes": (lambda: progopt.optimize(linear().SerializeToString()[:99]), 3, "truncated"),
    "empty": (lambda: progopt.optimize(onnx.ModelProto()), 3, "empty"),
    "weights not loaded": (lambda: progopt.optimize(unloaded()), 3, "'m.data', which are not loaded"),
    "paddle by path": (lambda: progopt.optimize(PADDLE), 2, "use progopt.export"),
    "paddle as bytes": (lambda: progopt.inspect((PADDLE / "model.pdmodel").read_bytes()), 2, "Pass its path"),
    "a destination": (lambda: progopt.optimize(linear(), output="x.onnx"), 2, "`output` does not apply"),
    "no destination": (lambda: progopt.export(linear()), 2, "needs a destination"),
    "a misspelled option": (lambda: progopt.optimize(linear(), fp61=True), 2, "Did you mean 'fp16'"),
    "a gate": (lambda: progopt.optimize(linear(), verify=False, max_ops=0), 1, "over the limit"),
    "a bare array": (lambda: with_sample(X), 2, "dict from input names"),
    "a sample by position": (lambda: with_sample({0: X}), 2, "no named array"),
    "a sample of objects": (lambda: with_sample({"x": None}), 2, "no named array"),
    "a ragged sample": (lambda: with_sample({"x": [[1], [1, 2]]}), 2, "cannot read `sample`"),
    "a wrong input": (lambda: with_sample({"z": X}), 2, "<memory>/sample-0.npz holds 'z'"),
    "config": (lambda: progopt.export("m.onnx", config=5), 2, "`config` must be a path"),
    "load": (lambda: progopt.load(linear()), 2, "`source` must be a path"),
    "null byte": (lambda: progopt.load("a\0b/c"), 3, "cannot read"),
    "save a proto": (lambda: progopt.save(linear(), "x.onnx"), 2, "must be a Program"),
    "save nowhere": (lambda: progopt.save(program(), None), 2, "`destination` must be a path"),
    "save how": (lambda: progopt.save(program(), "x.onnx", external_data="no"), 2, "True, False or None"),
    "pass on a path": (lambda: progopt.apply_pass("m.onnx", "dead-code"), 2, "must be a Program"),
    "keep a number": (lambda: progopt.apply_pass(program(), "remove-unused-vars", keep=5), 2, "`keep` must be"),
    "keep lists": (lambda: progopt.apply_pass(program(), "remove-unused-vars", keep=[["w"]]), 2, "not list"),
    "a switch as text": (lambda: progopt.apply_pass(program(), "dead-code", keep_output_names="no"), 2, "true or"),
    "a gate for verify": (lambda: progopt.verify(linear(), linear(), max_ops=0), 2, "'max_ops' for progopt.verify"),
    "a gate for diff": (lambda: progopt.diff(linear(), linear(), baseline="b.json"), 2, "for progopt.diff"),
    "a gate for inspect": (lambda: progopt.inspect(linear(), forbid_op="Add"), 2, "for progopt.inspect"),
    "pass as a function": (lambda: progopt.apply_pass(program(), print), 2, "register_pass"),
    "pass that is no function": (lambda: progopt.register_pass("five")(5), 2, "must be a function"),
}


@pytest.mark.parametrize(("call", "exit_code", "words"), WRONG_CALLS.values(), ids=list(WRONG_CALLS))
def test_every_error_is_ours(call, exit_code, words):
    with pytest.raises(progopt.ProgoptError, match=words) as caught:
        call()
    assert caught.value.exit_code == exit_code


def test_a_fault_of_a_pass_or_of_ours_keeps_its_cause(monkeypatch):
    progopt.register_pass("divide")(lambda program: 1 // 0)
    with pytest.raises(progopt.UsageError, match="the pass 'divide' raised ZeroDivisionError") as theirs:
        progopt.optimize(linear(), verify=False, passes=["divide"])
    monkeypatch.setattr(pipeline, "export", lambda *_: 1 // 0)
    with pytest.raises(progopt.ProgoptError, match="a bug in progopt") as ours:
        progopt.optimize(linear())
    assert [type(caught.value.__cause__) for caught in (theirs, ours)] == [ZeroDivisionError] * 2


def test_no_temporary_folder(temporary, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", f"{temporary}/missing")
    with pytest.raises(progopt.WriteError, match="TMPDIR"):
        progopt.optimize(linear())


def test_a_lossy_export_learns_from_arrays():
    model = parse_model("g (float[N,256] x) => (float[N,256] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(weight(size=256))
    rows = np.random.default_rng(1).normal(size=(5, 16, 256)).astype(np.float32)
    result, report = progopt.optimize(
        model, target="onnxruntime", quantize="int8", calibrate=({"x": x} for x in rows[1:]), sample={"x": rows[0]}
    )
    assert result.ByteSize() < model.ByteSize() / 3
    assert report.options["calibrate"] == tuple(f"<memory>/calibrate-{index}.npz" for index in range(4))
