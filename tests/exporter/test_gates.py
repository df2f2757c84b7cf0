"""Gates, and a release job that relies on them."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.cli.support import (
    CUSTOM,
    LEAN,
    PIR,
    WASTEFUL,
    files_here,
    parse_model,
    read_report,
    run,
    run_json,
    write_model,
)

EXPORT = ("export", "model.onnx", "dist/", "--no-verify")


def failed(report):
    return {gate["name"]: (gate["value"], gate["limit"]) for gate in report["gates"] if not gate["passed"]}


def test_release_job():
    write_model(WASTEFUL)
    job = ["export", "model.onnx", "-o", "dist/", "--verify", "--report", "release.json", "--report", "release.md"]
    run(*job)
    run(*job, "--baseline", "release.json")
    assert [gate["passed"] for gate in read_report("release.json")["gates"]] == [True] * 4
    released = files_here()

    write_model(WASTEFUL.replace("Identity", "Erf"))
    errors = run(*job, "--baseline", "release.json", exit_code=1).stderr
    assert "baseline-ops: 5 ops, over the baseline of 4" in errors
    assert "the baseline lacks: Erf (1)" in errors
    assert "5 ops, over the baseline of 4" in Path("release.md").read_text()
    assert {name for name, content in files_here().items() if content != released[name]} == {"model.onnx", "release.md"}


def test_limits_are_inclusive_and_every_failure_is_named():
    write_model(WASTEFUL)
    size = run_json("export", "model.onnx", "--no-verify")["after"]["bytes"]
    tight = ["--max-ops", 3, "--max-size", size - 1, "--forbid-op", "Sin,Cos"]
    assert failed(run_json(*EXPORT, *tight, exit_code=1)) == {
        "max-ops": (4, 3),
        "max-size": (size, size - 1),
        "forbid-op": (1, 0),
    }
    assert run(*EXPORT, *tight, exit_code=1).stderr.splitlines() == [
        "error: 3 gates failed, so no model was written",
        "  max-ops: 4 ops, over the limit of 3",
        f"  max-size: {size} B, over the limit of {size - 1} B",
        "  forbid-op: 1 Sin in the result, where the limit is 0",
    ]
    assert not Path("dist").exists()
    run(*EXPORT, "--max-ops", 4, "--max-size", size, "--forbid-op", "Cos")


@pytest.mark.parametrize(
    ("name", "exit_code"),
    [("Mystery", 1), ("acme::Mystery", 1), ("acme.Mystery", 1), ("tanh", 1), ("Tan", 0), ("other::Mystery", 0)],
)
def test_forbidden_op_with_or_without_its_domain(name, exit_code):
    write_model(CUSTOM)
    run(*EXPORT, "--forbid-op", name, exit_code=exit_code)


@pytest.mark.parametrize("name", ["fetch", "pd_op.fetch", "1.fetch"])
def test_forbidden_pir_op_by_any_of_its_names(name):
    run("export", PIR, "dist/", "--no-verify", "--forbid-op", name, exit_code=1)


def test_misspelled_forbidden_op_gets_a_warning():
    write_model(LEAN)
    warnings = run_json(*EXPORT, "--forbid-op", "Shaep,PRelu,acme::Tanhh")["warnings"]
    assert warnings == ["--forbid-op Shaep names no standard ONNX op. Did you mean 'Shape'?"]


def write_weighted(length):
    model = parse_model("g (int64[N] x) => (float[N] y) { y = Gather(w, x) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(length, dtype=np.float32), "w"))
    onnx.save(model, "model.onnx")


@pytest.mark.parametrize(("length", "gates"), [(9_000, []), (10_090, []), (10_110, ["baseline-size"])])
def test_baseline_allows_one_percent_of_growth(length, gates):
    write_weighted(10_000)
    run(*EXPORT, "--report", "base.json")
    write_weighted(length)
    assert list(failed(run_json(*EXPORT, "--baseline", "base.json", exit_code=len(gates)))) == gates


@pytest.mark.parametrize(
    ("signature", "change"),
    [
        ("(float[N] b, float[N] a) => (float[N] y)", "inputs reordered: b, a"),
        ("(float[M] a, float[N] b) => (float[N] y)", "input 'a': float32[N] -> float32[M]"),
        ("(float[N] a, float[N] b) => (float[N] y, float[N] t)", "output 't' added: float32[N]"),
        ("(float[N] a, float[N] b) => (float[N] t)", "output 'y' renamed to 't'"),
    ],
)
def test_baseline_notices_a_changed_interface(signature, change):
    body = "{ t = Max(a, b)  y = Tanh(t) }"
    write_model(f"g (float[N] a, float[N] b) => (float[N] y) {body}")
    run(*EXPORT, "--report", "base.json")
    write_model(f"g {signature} {body}")
    assert f"the interface changed: {change}\n" in run(*EXPORT, "--baseline", "base.json", exit_code=1).stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_baseline_as_shells_save_it(encoding):
    write_model(LEAN)
    Path("base.json").write_text(
        run(*EXPORT, "--json").stdout.replace('"ops": 1,', '"ops": 1.0,'), encoding=encoding, newline="\r\n"
    )
    assert len(run_json(*EXPORT, "--baseline", "base.json")["gates"]) == 4


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "cannot read the baseline"),
        ("## progopt export", "not valid JSON"),
        ("[]", "not a progopt report"),
        (json.dumps({"schema": 2}), "has schema 2"),
        (json.dumps({"schema": 1, "after": None}), "a run that failed"),
        (json.dumps({"schema": 1, "after": {"ops": "3"}}), "its field 'ops'"),
    ],
)
def test_bad_baseline_is_wrong_usage(content, words):
    write_model(LEAN)
    if content:
        Path("base.json").write_text(content)
    assert words in run(*EXPORT, "--baseline", "base.json", exit_code=2).stderr


def test_check_fails_before_an_export_and_passes_after_it():
    write_model(WASTEFUL)
    run(*EXPORT)
    before = files_here()
    assert "share-equal-ops (1)" in run("export", "model.onnx", "--check", exit_code=1).stderr
    run("export", "dist/model.onnx", "elsewhere/", "--check")
    assert list(failed(run_json("export", "dist", "--check", "--max-ops", 1, exit_code=1))) == ["max-ops"]
    assert files_here() == before


@pytest.mark.parametrize("flags", ["--external-data", "--input-shape x:2", "--opset 18"])
def test_check_with_an_option_goes_by_its_effect(flags):
    write_weighted(10_000)
    assert flags.split()[0] in run("export", "model.onnx", "--check", *flags.split(), exit_code=1).stderr
    run(*EXPORT, *flags.split())
    run("export", "dist", "--check", *flags.split())
