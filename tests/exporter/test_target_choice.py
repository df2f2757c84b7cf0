"""Which target an export takes, and what gates and flags then let its rules make."""

import json
from pathlib import Path

import pytest

from tests.cli.support import PADDLE, run, run_json, write_model

LAYER = """g (float[N,2] x) => (float[N,2] y) <float[2,2] w = {0.31, -0.72, 0.13, 0.94}, float[2] b = {1, 2}> {
    p = MatMul(x, w)  y = Add(p, b)
}"""
MISH = "g (float[N] x) => (float[N] y) { s = Softplus(x)  t = Tanh(s)  y = Mul(x, t) }"
SPELLED, FUSED = {"MatMul": 1, "Add": 1}, {"Gemm": 1}


def export(*flags, graph=LAYER, opset=17, exit_code=0):
    report = run_json("export", write_model(graph, opset=opset), "--no-verify", *flags, exit_code=exit_code)
    return report["target"], report["after"]["ops_by_type"]


@pytest.mark.parametrize(
    ("flags", "target", "ops"),
    [
        ("", "portable", SPELLED),
        ("--target fewest-ops", "fewest-ops", FUSED),
        ("--target Fewest_Ops", "fewest-ops", FUSED),
        ("--only fuse-gemm", "portable", FUSED),
        ("--opset 23", "portable", SPELLED),
        ("--max-ops 2", "portable", SPELLED),
        ("--max-ops 1", "fewest-ops", FUSED),
        ("--forbid-op MatMul", "fewest-ops", FUSED),
        ("--target fewest-ops --forbid-op gemm", "fewest-ops", SPELLED),
    ],
)
def test_flags(flags, target, ops):
    assert export(*flags.split()) == (target, ops)


@pytest.mark.parametrize("flags", ["--max-ops 0", "--max-ops 1 --target portable", "--max-ops 1 --forbid-op Gemm"])
def test_a_missed_limit_is_reported_for_portable(flags):
    assert export(*flags.split(), exit_code=1) == ("portable", SPELLED)


def test_opset_asks_for_its_recent_ops():
    assert "Mish" not in export(graph=MISH, opset=18)[1]
    assert export("--opset", "18", graph=MISH)[1] == {"Mish": 1}


@pytest.mark.parametrize(("target", "ops"), [("portable", SPELLED), ("fewest-ops", FUSED)])
def test_an_export_follows_its_baseline(target, ops):
    export("--target", target, "--report", "last.json")
    assert export("--baseline", "last.json") == (target, ops)


def test_a_new_rule_cannot_fail_a_baseline():
    export("--target", "fewest-ops", "--skip", "fuse-gemm", "--report", "last.json")
    assert export("--baseline", "last.json") == ("fewest-ops", SPELLED)


def test_a_damaged_target_in_a_baseline_is_named():
    export("--report", "last.json")
    Path("last.json").write_text(json.dumps(json.loads(Path("last.json").read_text()) | {"target": 7}))
    assert "'target'" in run("export", "model.onnx", "--baseline", "last.json", exit_code=2).stderr


def test_wrong_targets_are_usage_errors():
    assert "Did you mean 'opencv'" in run("export", write_model(LAYER), "--target", "opnecv", exit_code=2).stderr
    assert "for ONNX" in run("export", PADDLE, "-o", "out/", "--target", "tract", "--no-verify", exit_code=2).stderr
