"""What only a real process shows: start-up, terminals, pipes and signals."""

import os
import pty
import resource
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.cli.support import (
    COMMAND,
    WASTEFUL,
    checked,
    files_here,
    read_report,
    run,
    spawn,
    write_model,
    write_named_model,
)

# The command, held up after the result is written aside.
HELD_UP = """
import sys, time
from progopt.__main__ import main
from progopt.exporter import gates
def wait(*_):
    print("waiting", flush=True)
    time.sleep(float(sys.argv[-1]))
    return []
gates.evaluate = wait
sys.argv.insert(-1, "--atol")
main()
"""
SIGNALLED_AT_IMPORT = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
class Finder:
    def find_spec(name, *_):
        if name == "{module}":
            sys.meta_path.remove(Finder)
            signal.raise_signal(signal.SIGINT)
sys.meta_path.insert(0, Finder)
from progopt.__main__ import main
main()
"""
EXPORT = ["export", "model.onnx", "dist/", "--no-verify"]


def on_terminal(command, **env):
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm", "NO_COLOR": ""} | env
    chunks = []
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=env) as child:
        os.close(theirs)
        with suppress(OSError):  # How Linux tells of the end.
            while chunk := os.read(ours, 4096):
                chunks.append(chunk)
    os.close(ours)
    assert child.returncode == 0
    return b"".join(chunks).decode()


@pytest.mark.parametrize("args", [["--help"], ["export", "--help"], ["--version"]])
def test_help_loads_no_heavy_library(args):
    log = spawn(*args, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}
    assert "click" in loaded
    assert not loaded & {"numpy", "onnx", "onnxruntime", "rich", "google"}


def test_colour_and_progress_only_on_a_terminal():
    write_model(WASTEFUL)
    shown = on_terminal([sys.executable, "-c", HELD_UP, *EXPORT, "1.5"])
    assert "━" in shown
    assert "\x1b[32m" in shown
    assert "\x1b" not in on_terminal([COMMAND, *EXPORT], NO_COLOR="1")
    piped = spawn(*EXPORT)
    assert (piped.returncode, piped.stderr, "\x1b" in piped.stdout) == (0, "", False)


def test_same_bytes_under_different_hash_seeds():
    write_model(WASTEFUL)
    for seed in "12":
        assert (
            spawn("export", "model.onnx", f"{seed}.onnx", "--no-verify", env={"PYTHONHASHSEED": seed}).returncode == 0
        )
    assert Path("1.onnx").read_bytes() == Path("2.onnx").read_bytes()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signal_exits_130_and_leaves_only_the_report(number):
    write_model(WASTEFUL)
    command = [sys.executable, "-c", f"import signal; signal.signal(2, signal.default_int_handler){HELD_UP}"]
    settings = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, *EXPORT, "--report", "r.json", "60"], **settings) as child:
        assert child.stdout.readline() == "waiting\n"
        child.send_signal(number)
        errors = child.communicate()[1]
    assert (child.returncode, errors.split("\n  ")[0].strip()) == (130, "error: interrupted")
    assert sorted(files_here()) == ["model.onnx", "r.json"]
    assert read_report("r.json", 130)["written"] == []


def test_closed_pipe_is_no_failure():
    write_model(WASTEFUL)
    reader, writer = os.pipe()
    os.close(reader)
    results = [spawn(*args, stdout=writer) for args in (EXPORT, ["export", "--help"])]
    os.close(writer)
    assert [(result.returncode, result.stderr) for result in results] == [(0, "")] * 2
    assert Path("dist/model.onnx").exists()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_full_stdout_fails_only_where_it_is_the_result():
    write_model(WASTEFUL)
    with Path("/dev/full").open("w") as full:
        exported, compared = spawn(*EXPORT, stdout=full), spawn("diff", "model.onnx", "dist", stdout=full)
    assert (exported.returncode, compared.returncode) == (0, 6)
    assert "cannot write to standard output" in exported.stderr


def test_names_outside_the_locale_are_escaped():
    result = spawn("inspect", write_named_model("入力"), env={"PYTHONIOENCODING": "ascii"})
    assert (result.returncode, r"\u5165\u529b" in result.stdout) == (0, True)


@pytest.mark.parametrize("closed", [[0], [1], [2], [0, 1, 2]], ids=str)
def test_closed_standard_streams(closed):
    write_model(WASTEFUL)
    result = spawn(*EXPORT[:3], "--report=r.json", preexec_fn=lambda: [os.close(number) for number in closed])
    assert result.returncode == 0
    assert read_report("r.json")["verification"]["status"] == "passed"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces limits on memory")
@pytest.mark.parametrize(
    ("kind", "limit", "message"),
    [
        (resource.RLIMIT_NOFILE, 5, "too many open files"),
        (resource.RLIMIT_NOFILE, 7, "too many open files"),
        (resource.RLIMIT_AS, 60 << 20, "out of memory"),
        (resource.RLIMIT_DATA, 30 << 20, "out of memory"),
    ],
)
def test_a_shortage_is_named(kind, limit, message):
    write_model(WASTEFUL)
    result = spawn(*EXPORT[:3], preexec_fn=lambda: resource.setrlimit(kind, (limit, limit)))
    assert (result.returncode, f"error: {message}\n" in result.stderr) == (70 if "memory" in message else 6, True), (
        result.stderr
    )
    assert "bug" not in result.stderr
    assert sorted(files_here()) == ["model.onnx"]


@pytest.mark.parametrize("module", ["progopt.cli.process", "click", "numpy", "onnx.onnx_cpp2py_export"])
def test_a_signal_during_imports(module):
    write_model(WASTEFUL)
    script = SIGNALLED_AT_IMPORT.format(module=module)
    args = [*EXPORT[:3], *["--seed=1"] * (module == "click")]  # A plainer line would not load it.
    result = subprocess.run([sys.executable, "-c", script, *args], capture_output=True, text=True, check=False)
    assert (result.returncode, "Traceback" in result.stderr) == (130, False)
    assert sorted(files_here()) == ["model.onnx"]


@pytest.mark.parametrize(
    "args",
    [["export", "model.onnx", "--nonsense", "3"], ["export"], ["diff", "model.onnx"], ["verify", "--fp17", "a", "b"]],
    ids=" ".join,
)
def test_a_command_line_that_cannot_be_parsed_gets_its_reports(args):
    write_model(WASTEFUL)
    result = run(*args, "--report", "r.json", "--report=r.md", "--json", exit_code=2)
    message = read_report("r.json", 2)["error"]["message"]
    assert checked(result.stdout, 2)["error"]["message"] == message
    assert result.stderr.startswith(f"error: {message}")
    assert Path("r.md").exists()


def test_an_unknown_flag_spares_the_baseline():
    Path("r.json").write_text("baseline")
    run("export", write_model(WASTEFUL), "--baseline=r.json", "--report=r.json", "--nonsense", exit_code=2)
    assert Path("r.json").read_text() == "baseline"


def test_a_working_folder_that_was_deleted(tmp_path):
    (tmp_path / "gone").mkdir()
    sample = Path(__file__).parents[2] / "samples" / "classifier.onnx"
    script = 'rmdir ../gone && exec "$0" -m progopt export "$1" -o "$2" --verify'
    command = ["sh", "-c", script, sys.executable, sample, tmp_path / "out.onnx"]
    assert subprocess.run(command, cwd=tmp_path / "gone", check=False).returncode == 0
