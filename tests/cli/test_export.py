"""`progopt export`, as a user sees it."""

import json
import os
import re
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import onnx
import pytest

from progopt.exporter import pipeline
from progopt.optimizers.registry import Family
from tests.cli.support import CUSTOM, LEAN, ROOT, WASTEFUL, files_here, parse_model, run, run_json, write_model

BRANCHING = """g (float[N,3] x, bool c) => (float[N,3] y) {
    k = Constant<value = float {2}>()  dead = Cos(x)  a = Sin(x)  b = Sin(x)
    t = If(c) <then_branch = one () => (float[N,3] p) { unused = Cos(a)  p = Max(a, k) },
               else_branch = two () => (float[N,3] q) { q = Tanh(b) }>
    y = Identity(t)
}"""


def onnx_counts(graph):
    counts = Counter(node.op_type for node in graph.node if node.op_type != "Constant")
    return sum((onnx_counts(a.g) for node in graph.node for a in node.attribute if a.HasField("g")), counts)


def printed_rows(text):
    rows = re.findall(r"^  (\w+) +(\d+) +(\d+) +([+-]?\d+)\b", text, re.MULTILINE)
    return {name: tuple(map(int, figures)) for name, *figures in rows}


def test_printed_diff_matches_counts_taken_with_onnx():
    result = run("export", write_model(BRANCHING), "-o", "dist/")
    old, new = (onnx_counts(onnx.load(path).graph) for path in ("model.onnx", "dist/model.onnx"))
    changed = {op: (old[op], new[op], new[op] - old[op]) for op in old | new if old[op] != new[op]}
    assert {"Cos", "Sin", "Identity"} <= changed.keys()
    assert printed_rows(result.stdout) == changed | {"ops": (old.total(), new.total(), new.total() - old.total())}
    assert f"{len(old | new) - len(changed)} other op types unchanged" in result.stdout
    sizes = [Path(path).stat().st_size for path in ("model.onnx", "dist/model.onnx")]
    assert re.search(rf"size +{sizes[0]} B +{sizes[1]} B", result.stdout)
    assert re.search(
        r"^Interface +unchanged\nVerified .*onnxruntime.*\n +with x float32\[\d+,3\]", result.stdout, re.MULTILINE
    )
    assert re.search(r"^Wrote +dist/model.onnx in", result.stdout, re.MULTILINE)
    assert result.stderr == ""


def test_repaired_declaration_is_printed_and_in_the_written_file():
    model = parse_model(WASTEFUL)
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("w", onnx.TensorProto.BOOL, []))
    onnx.save(model, "model.onnx")
    result = run("export", "model.onnx", "out.onnx")
    [declared] = [entry.type.tensor_type for entry in onnx.load("out.onnx").graph.value_info if entry.name == "w"]
    assert (declared.elem_type, [dim.dim_value for dim in declared.shape.dim]) == (onnx.TensorProto.FLOAT, [3])
    assert re.search(r"'w'.*bool\[\].*float32\[3\]", result.stdout)


def plant_wrong_rule():
    @Family("planted", "onnx").rule("Tanh")
    def drop_tanh(op, rw):
        """tanh(x) -> x"""
        return op.inputs[0]


def test_a_wrong_rule_is_left_out_and_the_release_goes_on():
    plant_wrong_rule()
    write_model(WASTEFUL)
    result = run("export", "model.onnx", "out.onnx", "--report", "report.json")
    assert "Verified" in result.stdout
    assert "left out the rule 'drop-tanh'" in result.stderr
    report = json.loads(Path("report.json").read_text())
    assert (report["skipped_rules"], report["verification"]["status"]) == (["drop-tanh"], "passed")
    assert "drop-tanh" not in [rule["name"] for rule in report["rules"]]
    run("export", "model.onnx", "skipped.onnx", "--skip", "drop-tanh")
    assert Path("out.onnx").read_bytes() == Path("skipped.onnx").read_bytes()


def test_where_no_skip_is_left_it_exits_4_and_the_advice_works(monkeypatch):
    plant_wrong_rule()
    monkeypatch.setattr("progopt.exporter.pipeline._MOST_SKIPPED_RULES", 0)
    write_model(WASTEFUL)
    Path("out.onnx").write_text("the last release")
    before = files_here()
    assert "--skip drop-tanh" in run("export", "model.onnx", "out.onnx", exit_code=4).stderr
    verification = run_json("export", "model.onnx", "out.onnx", exit_code=4)["verification"]
    assert (verification["status"], verification["blamed_rule"]) == ("failed", "drop-tanh")
    assert files_here() == before
    assert "Verified" in run("export", "model.onnx", "out.onnx", "--skip", "drop-tanh").stdout


def test_model_that_cannot_run_is_written_unless_verification_is_required():
    write_model(CUSTOM)
    report = run_json("export", "model.onnx", "strict.onnx", "--verify", exit_code=5)
    assert report["verification"]["status"] == "unavailable"
    assert not Path("strict.onnx").exists()
    assert re.search("not verified: .*Mystery", run("export", "model.onnx").stdout)
    assert Path("model.opt.onnx").exists()


@pytest.mark.parametrize(
    ("flags", "ops"),
    [([], 4), (["--normalize-only"], 6), (["--skip", "share-equal-ops"], 5), (["--only", "dead-code"], 5)],
)
def test_choosing_rules(flags, ops):
    report = run_json("export", write_model(WASTEFUL), "--no-verify", *flags)
    assert len(onnx.load("model.opt.onnx").graph.node) == report["after"]["ops"] == ops
    assert report["verification"]["status"] == "skipped"


def test_export_onto_the_source_reports_the_old_file_as_before():
    size = Path(write_model(WASTEFUL)).stat().st_size
    report = run_json("export", "model.onnx", "model.onnx", "--no-verify")
    assert (report["before"]["bytes"], report["after"]["bytes"]) == (size, Path("model.onnx").stat().st_size)
    assert report["before"]["files"][0]["sha256"] != report["after"]["files"][0]["sha256"]


@pytest.mark.parametrize("shape", ["x:2,3", "x:[2,3]", "x:2x3"])
def test_pinned_shape_shows_as_an_interface_change(shape):
    result = run("export", write_model(LEAN), "--no-verify", "--input-shape", shape)
    assert "input 'x': float32[N,3] -> float32[2,3]" in result.stdout


def test_profile_lists_stages_and_rules():
    text = run("export", write_model(WASTEFUL), "--no-verify", "--profile").stdout
    for stage in ("read", "optimize", "write", "total"):
        assert re.search(rf"^  {stage} +[\d.]+ ms$", text, re.MULTILINE)
    assert re.search(r"^  share-equal-ops +1 +[\d.]+ ms$", text, re.MULTILINE)
    profile = run_json("export", "model.onnx", "--no-verify", "--profile")["profile"]
    assert [rule["hits"] for rule in profile["rules"] if rule["name"] == "share-equal-ops"] == [1]


def test_warnings_of_rules_go_to_stderr():
    @Family("planted", "onnx").whole_pass()
    def caution(rw):
        rw.program.warnings.append("mind the gap")
        return 0

    result = run("export", write_model(LEAN), "--no-verify")
    assert result.stderr == "warning: mind the gap\n"
    assert "mind the gap" not in result.stdout


@pytest.mark.parametrize(
    ("args", "exit_code", "words"),
    [
        ("missing.onnx", 3, "no such file"),
        ("empty.onnx", 3, "program must not be empty. At least one operator is required."),
        ("model.onnx -o model.onnx/x.onnx", 6, "is not a folder"),
        ("model.onnx a.onnx -o b.onnx", 2, "two destinations"),
        ("model.onnx --input-shape x:1,3 z:1,3", 2, "Repeat the flag: --input-shape z:1,3"),
        ("model.onnx --dim N=1 M=2", 2, "Repeat the flag: --dim M=2"),
        ("model.onnx --skip share-equal-opz", 2, "Did you mean 'share-equal-ops'?"),
        ("model.onnx --max-size big", 2, "invalid value 'big' for --max-size"),
        ("model.onnx --max-opz 3", 2, "Did you mean '--max-ops'?"),
        ("model.onnx --overwrite-input-shape 1,3", 2, "Use --input-shape"),
        ("model.onnx --model_check", 2, "verifies by default"),
        ("model.onnx --normalize-only --only weights", 2, "exclude each other"),
        ("model.onnx --report r.txt", 2, ".json, .md or .html"),
        ("model.onnx --report model.onnx/r.json", 6, "is not a folder"),
        ("model.onnx --verify --sample gone.npz", 2, "gone.npz"),
        ("", 2, "missing argument 'SRC'"),
    ],
)
def test_mistake_gets_one_error_and_writes_nothing(args, exit_code, words):
    write_model(WASTEFUL)
    write_model("g (float[3] x) => (float[3] x) {}", "empty.onnx")
    before = files_here()
    result = run("export", "--no-verify", *args.split(), exit_code=exit_code)
    assert result.stderr.startswith("error: ")
    assert words in result.stderr
    assert result.stdout == ""
    assert files_here() == before


@pytest.mark.parametrize(
    ("failure", "exit_code", "words"),
    [
        (KeyError("k"), 70, "bug in progopt"),
        (MemoryError(), 70, "out of memory"),
        (KeyboardInterrupt(), 130, "interr"),
        (EOFError(), 70, "EOFError"),
        (BrokenPipeError(32, "gone"), 70, "BrokenPipeError"),
    ],
)
def test_unexpected_ending_leaves_nothing_and_shows_no_traceback(monkeypatch, failure, exit_code, words):
    def fail(*_):
        raise failure

    monkeypatch.setattr(pipeline.gates, "evaluate", fail)
    result = run("export", write_model(LEAN), "dist/", "--no-verify", exit_code=exit_code)
    assert words in result.stderr
    assert "Traceback" not in result.output
    assert list(files_here()) == ["model.onnx"]


def test_a_rule_that_crashes_is_named_and_the_advice_works():
    @Family("planted", "onnx").rule("Tanh")
    def stumble(op, rw):
        return op.inputs[5]

    stderr = run("export", write_model(LEAN), "--no-verify", exit_code=70).stderr
    assert "IndexError" in stderr
    assert stderr.endswith("add: --skip stumble\n")
    run("export", "model.onnx", "--no-verify", "--skip", "stumble")


def test_a_dash_is_no_destination():
    assert "not a path" in run("export", write_model(LEAN), "-o", "-", "--no-verify", exit_code=2).stderr


@pytest.mark.parametrize("source", ["samples/classifier.onnx", "samples/paddle_damaged"])
def test_paths_that_are_not_utf8_are_verified(source):
    if "paddle" in source and not find_spec("paddle"):
        pytest.skip("Paddle is not installed")
    latin1 = os.fsdecode(b"caf\xe9")
    assert run_json("export", ROOT / source, f"{latin1}/{latin1}")["verification"]["status"] == "passed"
