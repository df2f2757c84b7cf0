"""The child process: it is bounded, and however things end, it ends too."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from progopt.exporter.options.fields import Options
from progopt.exporter.verify.verifier import RuntimeCrash, Verifier
from progopt.optimizers import limits
from progopt.optimizers.errors import UsageError
from tests.verify.models import save

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

PLAIN = "g (float[2] x) => (float[] y) { y = Sin(x) }"
ENDLESS = """g (float[2] x) => (float[] y) <bool go = {1}> {
    y = Loop("", go, x)
    <body = b (int64 i, bool c, float[2] v) => (bool d, float[2] w) { d = Identity(c)  w = Sin(v) }> }"""
GREEDY = """g (float[2] x) => (float[] y) <int64[2] s = {1000000000, 2}> { t = Expand(x, s)  y = ReduceSum(t) }"""
PARENT = """
import sys, pathlib
from progopt.exporter.options.fields import Options
from progopt.exporter.verify.verifier import Verifier
with Verifier(pathlib.Path(sys.argv[1]), "onnx", Options()) as verifier:
    print(verifier._child.process.pid, flush=True)
    verifier.check(pathlib.Path(sys.argv[1]))
"""


def is_running(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def wait_until(condition):
    deadline = time.monotonic() + 15
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def wait_for_runtime(pid):
    wait_until(lambda: "onnxruntime" in Path(f"/proc/{pid}/maps").read_text())


def test_the_parent_loads_no_runtime():
    code = "import sys, progopt.exporter.verify; print({'onnxruntime', 'paddle', 'onnx', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_checks_several_results_and_imports_nothing_from_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", ".")
    (tmp_path / "onnxruntime.py").write_text("raise SystemExit(9)")
    source, wrong = save(Path("source.onnx"), PLAIN), save(Path("wrong.onnx"), PLAIN.replace("Sin", "Cos"))
    with Verifier(source, "onnx", Options()) as verifier:
        verdicts = [verifier.check(path) for path in (source, wrong, source)]
        pid = verifier._child.process.pid
    assert [verdict.status for verdict in verdicts] == ["passed", "failed", "passed"]
    assert "input sets in onnxruntime" in verdicts[0].summary()
    assert not is_running(pid)


def test_a_bad_sample_is_raised_in_the_parent(tmp_path):
    source = save(tmp_path / "m.onnx", PLAIN)
    verifier = Verifier(source, "onnx", Options(sample=[tmp_path / "no.npz"]))
    with verifier, pytest.raises(UsageError, match="cannot read the sample"):
        verifier.check(source)


def test_graphengine_has_no_runtime(tmp_path):
    with Verifier(tmp_path / "dump.txt", "graphengine", Options()) as verifier:
        verdict = verifier.check(tmp_path / "dump.txt")
    assert verdict.status == "unavailable"
    assert "GraphEngine" in verdict.reason


@linux_only
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_the_child_ends_with_its_parent(tmp_path, number):
    command = [sys.executable, "-c", PARENT, save(tmp_path / "m.onnx", ENDLESS)]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job ignores it.
    ) as parent:
        pid = int(parent.stdout.readline())
        wait_for_runtime(pid)
        parent.send_signal(number)
    wait_until(lambda: not is_running(pid))


def test_a_crash_on_the_source_is_an_error(tmp_path):
    source = save(tmp_path / "m.onnx", ENDLESS)
    with Verifier(source, "onnx", Options()) as verifier:
        os.kill(verifier._child.process.pid, signal.SIGKILL)
        with pytest.raises(RuntimeCrash, match="onnxruntime crashed"):
            verifier.check(source)


def test_time_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "VERIFY_SECONDS", 1.5)
    plain, endless = save(tmp_path / "plain.onnx", PLAIN), save(tmp_path / "endless.onnx", ENDLESS)
    with Verifier(endless, "onnx", Options()) as verifier:
        declined = verifier.check(plain)
    with Verifier(plain, "onnx", Options()) as verifier:
        failed, passed = verifier.check(endless), verifier.check(plain)  # The second starts another child.
    assert (declined.status, failed.status, passed.status) == ("unavailable", "failed", "passed")
    assert "time limit" in declined.reason
    assert "time limit" in failed.reason


@linux_only
@pytest.mark.parametrize("text", [GREEDY, PLAIN.replace("[2]", "[100000,100000]")], ids=["expand", "input"])
def test_a_tiny_model_cannot_take_gigabytes(tmp_path, text):
    source = save(tmp_path / "m.onnx", text)
    with Verifier(source, "onnx", Options()) as verifier:
        verdict = verifier.check(source)
        status = Path(f"/proc/{verifier._child.process.pid}/status").read_text()
    assert verdict.status == "unavailable"
    assert "memory limit" in verdict.reason
    assert int(status.partition("VmHWM:")[2].split()[0]) < 1 << 20


def test_a_bug_in_the_child_is_named_without_its_traceback(tmp_path):
    source = save(tmp_path / "source.onnx", PLAIN)
    with Verifier(source, "onnx", Options(seed="no number")) as verifier, pytest.raises(RuntimeError) as caught:
        verifier.check(source)
    assert "--no-verify avoids it. TypeError" in str(caught.value)
    assert "Traceback" not in str(caught.value)
