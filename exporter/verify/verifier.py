"""The parent's side of a verification: it starts the child, asks it for verdicts and outlives its crashes."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Self

import progopt
from progopt.exporter.options.fields import Options
from progopt.exporter.verify.verdict import Verification
from progopt.optimizers import limits
from progopt.optimizers.errors import ModelError, ProgoptError, UsageError

REPAIR_STEP = "repair-weights"
_PADDLE = "Paddle"
RUNTIME_NAMES = {"onnx": "onnxruntime", "programdesc": _PADDLE, "pir": _PADDLE}  # By format.
_FAULTS = (signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE, signal.SIGILL)
_CHILD_ENVIRONMENT = {
    "ORT_DISABLE_TELEMETRY": "1",
    "OPENBLAS_NUM_THREADS": "1",  # numpy's threads would only cost start-up time and address space.
    # Large tensors go back to the system when they are freed, and come in huge pages: less memory, fewer faults.
    "GLIBC_TUNABLES": "glibc.malloc.mmap_threshold=4194304:glibc.malloc.trim_threshold=33554432:glibc.malloc.hugetlb=1",
}


class RuntimeCrash(ProgoptError):
    """The runtime died before it reached the result, so nothing is known about that."""

    exit_code = 5


class Verifier:
    """On entry a child process starts to run the source, so that this overlaps with the caller's own work."""

    def __init__(self, source: Path, format: str, options: Options) -> None:
        self._source = source
        self._options = options
        self._runtime = RUNTIME_NAMES.get(format, "")
        self._child: subprocess.Popen[str] | None = None
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Self:
        if self._runtime:
            self._start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop()

    def check(self, result: Path) -> Verification:
        """Compare a model with the source. Raises for a bad sample, and if the runtime crashes on the source."""
        if not self._runtime:
            return Verification("unavailable", reason="no runtime for GraphEngine dumps is available")
        child = self._child or self._start()
        assert child.stdout
        self._send(str(result))
        has_reached_result = False
        for line in child.stdout:
            match json.loads(line):
                case {"verdict": fields}:
                    return Verification(**fields, runtime=self._runtime)
                case {"error": [exit_code, *lines]}:
                    raise (UsageError if exit_code == UsageError.exit_code else ModelError)(*lines)
                case {"bug": cause, "trace": trace}:
                    raise RuntimeError(f"the verifier failed; --no-verify avoids it. {cause}") from Exception(trace)
                case _:
                    has_reached_result = True
        code = child.wait()
        self._stop()
        return self._explain_death(code, has_reached_result)

    def _explain_death(self, code: int, has_reached_result: bool) -> Verification:
        is_late = code == -signal.SIGALRM
        cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        event = "reached the time limit for verification" if is_late else f"crashed ({cause})"
        if has_reached_result:
            return Verification("failed", self._runtime, f"{self._runtime} {event} on the result, but ran the source.")
        if is_late or (self._runtime == _PADDLE and -code in _FAULTS):  # That is how Paddle refuses some programs.
            return Verification("unavailable", self._runtime, f"{self._runtime} {event} on the source")
        raise RuntimeCrash(
            f"cannot verify {self._source.name}: {self._runtime} {event}",
            "Try real inputs with --sample FILE.npz, or export without verification: --no-verify",
        )

    def _start(self) -> subprocess.Popen[str]:
        scratch = Path(tempfile.gettempdir(), f"progopt-{os.urandom(8).hex()}")  # The child makes it, if need be.
        self._cleanup.callback(shutil.rmtree, scratch, ignore_errors=True)
        lifeline, held_end = os.pipe()  # It closes however this process ends, and that ends the child.
        self._cleanup.callback(os.close, held_end)
        try:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", "progopt.exporter.verify.child", str(lifeline)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                encoding="ascii",
                pass_fds=[lifeline],
                env={**os.environ, **_CHILD_ENVIRONMENT, "PYTHONPATH": _import_path()},
                start_new_session=True,  # Ctrl-C is for the parent to handle.
            )
        finally:
            os.close(lifeline)
        options = {field.name: getattr(self._options, field.name) for field in dataclasses.fields(Options)}
        allowance = {"seconds": limits.VERIFY_SECONDS, "memory": limits.VERIFY_BYTES}
        self._send({"source": self._source, "options": options, "scratch": scratch, "allowance": allowance})
        return self._child

    def _send(self, message: Any) -> None:
        assert self._child
        assert self._child.stdin
        with contextlib.suppress(BrokenPipeError):  # Reading the answer tells why.
            print(json.dumps(message, default=os.fspath), file=self._child.stdin, flush=True)

    def _stop(self) -> None:
        child, self._child = self._child, None
        with self._cleanup, contextlib.suppress(BrokenPipeError):
            if child:
                child.kill()
                child.communicate()


def _import_path() -> str:
    """This process's own, without the working folder: files that came with a model must not be imported."""
    here, home = Path.cwd(), Path(progopt.__file__).parent.parent
    return os.pathsep.join(entry for entry in sys.path if Path(entry).resolve() != here or Path(entry) == home)
