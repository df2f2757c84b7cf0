"""What users stored with 0.1.0. That release wrote the baseline with this config, and listed these rules."""

import inspect
import shutil
from pathlib import Path

import pytest

from progopt import Report
from progopt.optimizers import registry
from tests.cli.support import read_report, run, run_json

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def stored():
    shutil.copytree(FIXTURES, ".", dirs_exist_ok=True)


@pytest.mark.usefixtures("stored")
def test_its_config_and_baseline_pass_unchanged():
    assert "target" not in read_report("baseline.json")
    report = run_json("export", "model.onnx")
    assert (report["target"], report["verification"]["status"]) == ("fewest-ops", "passed")
    assert [gate["passed"] for gate in report["gates"]] == [True] * 7
    assert Path("baseline.json").read_bytes() == (FIXTURES / "baseline.json").read_bytes()


@pytest.mark.usefixtures("stored")
def test_its_limits_alone_bring_fewest_ops():
    config = Path("progopt.toml")
    config.write_text(config.read_text().replace('baseline = "baseline.json"', "").replace("= 6", "= 5"))
    report = run_json("export", "model.onnx")
    assert report["target"] == "fewest-ops"
    assert "only that meets --max-ops" in report["warnings"][0]
    run("export", "model.onnx", "--target", "portable", exit_code=1)


def test_its_rules_keep_their_names_and_families():
    released = set((FIXTURES / "rules.txt").read_text().splitlines())
    assert released <= {f"{step.family} {step.name}" for step in registry.steps()}


def test_its_report_takes_the_same_arguments_in_the_same_places():
    released = [
        "command", "source", "options", "before", "after", "notes", "warnings", "rules", "verification", "gates",
        "written", "stages", "seconds", "error",
    ]  # fmt: skip
    assert list(inspect.signature(Report).parameters)[: len(released)] == released
