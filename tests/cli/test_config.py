"""Options from TOML."""

from pathlib import Path

import pytest

from tests.cli.support import WASTEFUL, read_report, run, run_json, write_model


@pytest.fixture(autouse=True)
def model(sandbox):
    write_model(WASTEFUL)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("progopt.toml", b"verify = false\nmax-ops = 1\n"),
        ("progopt.toml", b"no-verify = true\nmax_ops = '1'\n"),
        ("progopt.toml", b"\xef\xbb\xbfverify = false\r\nmax-ops = 1\r\n"),
        ("progopt.toml", b"[tool.progopt]\nverify = false\nmax-ops = 1\n"),
        ("pyproject.toml", b"[project]\nname = 'x'\n[tool.progopt]\nverify = false\nmax-ops = 1\n"),
    ],
)
def test_config_is_found_and_flags_win(name, content):
    Path(name).write_bytes(content)
    assert run_json("export", "model.onnx", exit_code=1)["verification"]["status"] == "skipped"
    assert run_json("export", "model.onnx", "--max-ops", "9")["gates"][0]["limit"] == 9


def test_flags_switch_off_what_the_config_switches_on():
    Path("progopt.toml").write_text("verify = true\ncheck = true\nskip = ['dead-code']\n")
    options = run_json("export", "model.onnx", "--no-verify", "--no-check", "--skip", "weights")["options"]
    assert (options["verify"], options["check"], options["skip"]) == (False, False, ["weights"])


def test_own_file_wins_over_pyproject_and_a_named_one_over_both():
    Path("pyproject.toml").write_text("[tool.progopt]\nseed = 1\n")
    Path("progopt.toml").write_text("seed = 2\n")
    assert run_json("export", "model.onnx", "--no-verify")["options"]["seed"] == 2
    assert run_json("export", "model.onnx", "--no-verify", "--config", "pyproject.toml")["options"]["seed"] == 1


def test_paths_start_at_the_config():
    Path("ci").mkdir()
    Path("ci/release.toml").write_text("verify = false\noutput = 'dist/'\nreport = 'r.md'\n")
    run("export", "model.onnx", "--config", "ci/release.toml")
    assert sorted(path.name for path in Path("ci").rglob("*")) == ["dist", "model.onnx", "r.md", "release.toml"]


def test_other_tools_broken_pyproject_is_ignored():
    Path("pyproject.toml").write_text("[tool.other\n")
    run("export", "model.onnx", "--no-verify")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"max-opz = 1", "unknown key 'max-opz' in own.toml\n  Did you mean 'max-ops'?"),
        (b"max-ops = 1\nmax_ops = 2", "sets 'max-ops' twice"),
        (b"fp16 = 'yes'", "invalid value 'yes' for 'fp16' in own.toml"),
        (b"max-size = 50MB", "line 1"),
        (b"max-ops = 1\n[tool.progopt]", "outside its [tool.progopt] table"),
        (b"[tool.progpot]\nmax-ops = 1", "unknown key 'tool'"),
        (b"[export]\nmax-ops = 1", "unknown table [export]"),
        ("seed = 1".encode("utf-16"), "not UTF-8"),
        (None, "cannot read the config own.toml"),
    ],
)
def test_bad_config_is_named(content, words):
    if content:
        Path("own.toml").write_bytes(content)
    assert words in run("export", "model.onnx", "--config", "own.toml", "--report", "r.json", exit_code=2).stderr
    assert read_report("r.json", exit_code=2)["error"]
    assert not Path("model.opt.onnx").exists()


@pytest.mark.parametrize(
    ("key", "flag", "chosen"),
    [
        ("only = 'no-ops'", "--normalize-only", (True, [])),
        ("normalize-only = true", "--only=no-ops", (False, ["no-ops"])),
    ],
)
def test_a_flag_wins_over_the_key_that_it_excludes(key, flag, chosen):
    Path("progopt.toml").write_text(f"no-fp16 = true\n{key}")
    options = run_json("export", "model.onnx", "--no-verify", flag)["options"]
    assert (options["normalize_only"], options["only"]) == chosen
