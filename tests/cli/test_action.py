"""The script of the GitHub Action, with the files and variables that a runner gives it."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.cli.support import ROOT, WASTEFUL, read_report, write_model, write_named_model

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
    assert "no such option: --nonsense" in summary
    assert not Path("touched").exists()
    for inputs, words in (({"args": "--skip 'open"}, "'args'"), ({"model": ""}, "'model' is required")):
        done = run_step(**inputs)[0]
        assert (done.returncode, words in done.stdout) == (2, True)


def test_control_codes_in_names_do_not_reach_the_log():
    write_named_model("a\x1b[2J\x9b\x07\n::error::b", "my model.onnx")
    for args in ("", "--max-ops 0 --verify", "--outputs nothing"):
        log = run_step(args=args)[0].stdout
        assert r"\x1b[2J" in log.rpartition("title=progopt::")[2]
        assert log.replace("\n", "").isprintable()
        assert "\n::error::b" not in log


def script(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(f"#!/bin/sh\n{text}\n")
    Path(path).chmod(0o755)


@pytest.mark.parametrize(
    ("paddle", "target", "extras"),
    [
        ("false", "", ""),
        ("true", "tensorrt", "[paddle]"),
        ("true", "opencv", "[paddle,opencv]"),
        ("", "ncnn", "[ncnn]"),
    ],
)
def test_the_install_step(paddle, target, extras):
    for python in ("tool/bin/python", "temp/progopt/bin/python"):
        script(python, 'echo "$LD_LIBRARY_PATH $*"')
    env = {"PYTHON": "tool/bin/python", "RUNNER_TEMP": "temp", "RUNNER_OS": "Linux", "GITHUB_ACTION_PATH": "action"}
    env |= {"PATH": os.defpath, "GITHUB_OUTPUT": "outputs", "PADDLE": paddle, "TARGET": target}
    step = yaml.safe_load(DEFINITION)["runs"]["steps"][1]["run"]
    calls = subprocess.check_output(["bash", "-eo", "pipefail", "-c", step], env=env, text=True).splitlines()
    assert calls == [
        f"tool/bin/../lib -m {call}" for call in ("venv temp/progopt", f"pip install --quiet action{extras}")
    ]
    outputs = dict(line.split("=") for line in Path("outputs").read_text().splitlines())
    assert set(outputs) == set(re.findall(r"steps\.install\.outputs\.([\w-]+)", DEFINITION))


@pytest.mark.skipif(sys.platform != "linux", reason="the job runs in a Debian image")
def test_the_gitlab_release_uploads_every_file():
    example = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/ci.md").read_text(encoding="utf-8"), re.DOTALL)[-1]
    names = ["model.onnx", "model.onnx.data", "decoder/model.onnx"]
    for name in names:
        script(f"dist/{name}", "")
    script("bin/curl", 'for last; do :; done; echo "$last"; exit $STATUS')
    env = {"PATH": f"{Path('bin').absolute()}:{os.defpath}", "CI_PROJECT_ID": "7", "CI_COMMIT_TAG": "v1"}
    job = ["bash", "-ec", "\n".join(yaml.safe_load(example)["release"]["script"])]
    uploads = subprocess.check_output(job, env=env | {"STATUS": "0"}, text=True).split()
    assert sorted(uploads) == sorted(f"/projects/7/packages/generic/model/v1/{name}" for name in names)
    assert subprocess.call(job, env=env | {"STATUS": "22"}) == 1


def test_a_target():
    write_model(WASTEFUL, "my model.onnx")
    assert run_step(target="fewest-ops", args="--no-verify")[0].returncode == 0
    assert read_report("reports/report.json")["target"] == "fewest-ops"


def test_the_outputs_of_a_folder_are_sums_and_the_worst_status(monkeypatch, capsys):
    monkeypatch.setenv("GITHUB_OUTPUT", "outputs")
    monkeypatch.setenv("INPUT_OUTPUT", "dist/")
    models = {
        "a.onnx": {"after": {"ops": 3, "bytes": 10}, "verification": {"status": "passed"}},
        "sub/b.onnx": {"after": {"ops": 4, "bytes": 20}, "verification": {"status": "unavailable", "reason": "why"}},
    }
    runpy.run_path(ROOT / "action/run.py")["publish"]({"models": models}, 0)
    outputs = Path("outputs").read_text().split()
    assert outputs == ["exit-code=0", "model=dist/", "ops=7", "bytes=30", "verification=unavailable"]
    assert capsys.readouterr().out == "::warning title=progopt::sub/b.onnx: not verified: why\n"


def test_a_folder_of_models():
    write_model(WASTEFUL, "m/a.onnx")
    write_model(WASTEFUL, "m/sub/b.onnx")
    assert run_step(model="m", all="true")[2]["ops"] == "8"
