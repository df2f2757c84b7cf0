"""An object that lives in a child process, where native code can crash, hang or grow without harm to the export.

    with Child("package.module:Class", argument) as child:  # The child starts on Class(argument) at once.
        answer = child.call("method", array, seconds=10)

Arguments and answers are pickled. Both ends are progopt, and a model only ever travels as bytes or as a path.
"""

from __future__ import annotations

import faulthandler
import gc
import math
import os
import pickle
import pkgutil
import queue
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, NoReturn, Self

import progopt
from progopt.optimizers.errors import ProgoptError
from progopt.optimizers.host import late_imports, system
from progopt.optimizers.host.shortages import out_of_memory, shortage

_HEADER_BYTES = 8
_TIMEOUT_HEADER = b"Timeout "  # How faulthandler's last words begin. They come in place of a message's length.
_POLL_SECONDS = 0.1  # On Windows, Ctrl-C does not end a wait.
_STACK_BYTES = 1 << 20  # A thread's stack counts towards the limit on memory.
_ENVIRONMENT = {
    "ORT_DISABLE_TELEMETRY": "1",
    "OPENBLAS_NUM_THREADS": "1",  # numpy's threads would only cost start-up time and address space.
}
LEAN = "PROGOPT_LEAN_CHILD"  # In a child's environment: it starts with the core of numpy alone.
_START = f"""
import os
from {late_imports.__name__} import FOR_EVERY_PROCESS, FOR_A_LEAN_PROCESS, defer
defer(FOR_A_LEAN_PROCESS if os.environ.pop({LEAN!r}, "") else FOR_EVERY_PROCESS)
from {__name__} import _serve
_serve()
"""

_answers: IO[bytes] | None = None  # Set in a child only.
_early: dict[str, tuple[subprocess.Popen[bytes], Path]] = {}  # By factory.


class ChildDied(Exception):
    """The text follows the name of what ran there: "crashed (Segmentation fault)", "reached the time limit"."""

    def __init__(self, code: int, *, is_late: bool) -> None:
        self.is_over_limit = is_late or code == system.OUT_OF_MEMORY_EXIT
        self.is_fault = not is_late and system.is_fault(code)
        limit = f"reached the {'time' if is_late else 'memory'} limit"
        super().__init__(limit if self.is_over_limit else f"crashed ({system.describe_exit(code)})")


class ChildRaised(RuntimeError):
    """An exception in the child that is no `ProgoptError`. Its traceback is in `__cause__`."""


class Child:
    """The parent's side. The process ends on `close`, and with the parent however that ends."""

    def __init__(self, factory: str, *arguments: object, environment: Mapping[str, str] | None = None) -> None:
        self.process, self._scratch = _early.pop(factory) if factory in _early else _start(factory, environment)
        self._inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._is_late = False
        try:
            threading.Thread(target=self._listen, daemon=True).start()
            self._request(factory, arguments, {})
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def call(self, method: str, /, *arguments: object, seconds: float = math.inf, **keywords: object) -> Any:
        """The method's answer. A `ProgoptError` or `MemoryError`, of the constructor too, is raised here as it is.

        `seconds` includes what is left of the child's start. After `ChildDied`, the child is closed.
        """
        deadline = time.monotonic() + seconds
        self._request(method, arguments, keywords)
        if not (message := self._next_message(deadline)):
            self.close()
            if self.process.returncode == 1 and not self._is_late and system.has_memory_limit():
                raise out_of_memory()  # That is how OpenBLAS gives up.
            raise ChildDied(self.process.returncode, is_late=self._is_late)
        answer, error, trace = pickle.loads(message)
        if error:
            raise error from Exception(trace)
        return answer

    def close(self) -> None:
        assert self.process.stdin
        self.process.kill()
        self.process.wait()
        with suppress(OSError):
            self.process.stdin.close()
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _request(self, *request: object) -> None:
        assert self.process.stdin
        with suppress(OSError):  # Waiting for the answer tells why.
            _send(self.process.stdin, request)

    def _next_message(self, deadline: float) -> bytes:
        while (left := deadline - time.monotonic()) > 0:
            with suppress(queue.Empty):
                return self._inbox.get(timeout=min(left, _POLL_SECONDS))
        self._is_late = True
        return b""

    def _listen(self) -> None:
        assert self.process.stdout
        try:
            with self.process.stdout as stream, suppress(MemoryError):
                if _receive(stream, self._inbox.put) == _TIMEOUT_HEADER:
                    self._is_late = True
            with suppress(subprocess.TimeoutExpired):  # Its own exit code says more than that of `close`.
                self.process.wait(1)
        finally:
            self._inbox.put(b"")


@contextmanager
def started_early(factory: str, environment: Mapping[str, str] | None = None) -> Iterator[None]:
    """A process does its imports on a spare core, and becomes the block's first `Child` of this factory, if any."""
    try:
        if system.usable_cores() > 1 and factory not in _early:
            with suppress(OSError):  # A `Child` would meet the same, and tell of it.
                _early[factory] = _start(factory, environment)
        yield
    finally:
        if unused := _early.pop(factory, None):
            with unused[0] as process:
                process.kill()


def _start(factory: str, environment: Mapping[str, str] | None) -> tuple[subprocess.Popen[bytes], Path]:
    scratch = Path(_temporary_folder(), f"progopt-{os.urandom(8).hex()}")
    process = subprocess.Popen(
        [sys.executable, "-P", "-c", _START, scratch, factory],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={**os.environ, **_ENVIRONMENT, **(environment or {}), "PYTHONPATH": _import_path()},
        **system.APART_FROM_TERMINAL,
    )
    return process, scratch


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """In a child, end the process if the block takes longer, even inside native code. Limits do not nest."""
    if _answers is None:
        yield
        return
    faulthandler.dump_traceback_later(seconds, exit=True, file=_answers)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()


def scratch_folder() -> Path:
    """In a child, a folder that it may make. It is removed when either process ends."""
    assert _answers
    return Path(sys.argv[1])


def _serve() -> NoReturn:
    global _answers
    gc.disable()  # It would only slow the reading of graphs. It runs while the parent is busy instead.
    system.hide_crash_dialogs()
    threading.stack_size(_STACK_BYTES)
    requests, _answers = os.fdopen(system.take_stream(0), "rb"), os.fdopen(system.take_stream(1), "wb")
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen_while_parent_lives, args=(requests, inbox.put), daemon=True).start()
    factory, *failure = _outcome(lambda: pkgutil.resolve_name(sys.argv[2]))
    gc.freeze()  # No collection need visit the modules.
    request = inbox.get()
    served, *failure = (None, *failure) if failure[0] else _outcome(partial(_answer, lambda _: factory, request))
    while True:
        if inbox.empty():
            gc.collect()
        request = inbox.get()
        outcome = (None, *failure) if failure[0] else _outcome(partial(_answer, partial(getattr, served), request))
        if not system.CAN_REPLACE_OPEN_FILES:  # Garbage may hold a file that the parent is about to move.
            gc.collect()
        _send(_answers, outcome)
        del request, outcome


def _answer(find: Callable[[str], Any], request: bytes) -> object:
    name, arguments, keywords = pickle.loads(request)
    return find(name)(*arguments, **keywords)


def _outcome(work: Callable[[], object]) -> tuple[object, Exception | None, str]:
    try:
        return work(), None, ""
    except ProgoptError as error:
        return None, error, traceback.format_exc()
    except MemoryError:
        return None, MemoryError(), ""
    except Exception as error:
        return None, shortage(error) or ChildRaised(f"{type(error).__name__}: {error}"), traceback.format_exc()


def _listen_while_parent_lives(requests: IO[bytes], deliver: Callable[[bytes], None]) -> None:
    """The pipe closes however the parent ends. Native code that keeps Python's lock delays this, up to `time_limit`."""
    try:
        _receive(requests, deliver)
    finally:
        shutil.rmtree(scratch_folder(), ignore_errors=True)
        os._exit(system.OUT_OF_MEMORY_EXIT if isinstance(sys.exception(), MemoryError) else 0)


def _send(stream: IO[bytes], content: object) -> None:
    message = pickle.dumps(content, pickle.HIGHEST_PROTOCOL)
    stream.write(len(message).to_bytes(_HEADER_BYTES))
    stream.write(message)
    stream.flush()


def _receive(stream: IO[bytes], deliver: Callable[[bytes], None]) -> bytes:
    """Deliver each whole message, and return the header at which that ended."""
    while (header := stream.read(_HEADER_BYTES)) and header != _TIMEOUT_HEADER:
        length = int.from_bytes(header)
        if len(message := stream.read(length)) < length:
            break
        deliver(message)
        del message
    return header


def _temporary_folder() -> str:
    try:
        return tempfile.gettempdir()
    except FileNotFoundError:  # Most children need none. One that does will say that it cannot write there.
        return os.environ.get("TMPDIR", "/tmp")


def _import_path() -> str:
    """This process's own, without the working folder: files that came with a model must not be imported."""
    home = Path(progopt.__file__).parent.parent
    return os.pathsep.join(entry for entry in sys.path if not _is_working_folder(entry) or Path(entry) == home)


def _is_working_folder(entry: str) -> bool:
    try:
        return Path(entry).samefile(".")  # It has no path once it is deleted.
    except OSError:
        return False
