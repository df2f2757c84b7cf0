"""The script of the GitHub Action, with the files and variables that a runner gives it."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.cli.support import ROOT, WASTEFUL, read_report, write_model

DEFINITION = (ROOT / "action.yml").read_text()


def run_step(**inputs):
    inputs = {"model": "my model.onnx", "output": "dist/", "reports": "reports"} | inputs
    env = {f"INPUT_{name.upper()}": value for name, value in inputs.items()}
    assert all(f"{name}: ${{{{ inputs.{name[6:].lower()} }}}}" in DEFINITION for name in env)
    summary, outputs = Path("summary"), Path("outputs")
    summary.write_text("earlier step\n")
    outputs.write_text("")
    env |= {"GITHUB_STEP_SUMMARY": str(summary), "GITHUB_OUTPUT": str(outputs)}
    script = ROOT / re.search(r"GITHUB_ACTION_PATH/(\S+\.py)", DEFINITION)[1]
    done = subprocess.run([sys.executable, script], env=os.environ | env, capture_output=True, text=True, check=False)
    return done, summary.read_text(), dict(line.split("=", 1) for line in outputs.read_text().splitlines())


def test_export_then_a_regression_against_its_report():
    write_model(WASTEFUL, "my model.onnx")
    done, summary, outputs = run_step(args="--verify \\\n  --max-size '1 MB'")
    size = str(Path("dist/my model.onnx").stat().st_size)
    assert done.returncode == 0, done.stdout
    assert outputs == {
        "exit-code": "0",
        "model": "dist/my model.onnx",
        "ops": "4",
        "bytes": size,
        "verification": "passed",
    }
    assert set(outputs) == set(re.findall(r"steps\.export\.outputs\.([\w-]+)", DEFINITION))
    assert summary == "earlier step\n" + Path("reports/report.md").read_text()

    done, summary, outputs = run_step(baseline="reports/report.json", args="--no-verify --normalize-only")
    assert (done.returncode, outputs["model"], outputs["ops"]) == (1, "", "6")
    assert "6 ops, over the baseline of 4" in summary
    assert re.search(r"^::error title=progopt::.*%0Abaseline-ops: 6 ops", done.stdout, re.MULTILINE)
    assert read_report("reports/report.json")["after"]["ops"] == 4


def test_wrong_inputs_fail_the_step_and_reach_no_shell():
    done, summary, outputs = run_step(args="--nonsense $(touch touched)")
    assert (done.returncode, outputs["exit-code"]) == (2, "2")
    assert "failed (exit 2)" in summary
    assert not Path("touched").exists()
    for inputs, words in (({"args": "--skip 'open"}, "'args'"), ({"model": ""}, "'model' is required")):
        done = run_step(**inputs)[0]
        assert (done.returncode, words in done.stdout) == (2, True)
