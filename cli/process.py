"""Settings of the whole process, which only the installed command may make."""

from __future__ import annotations

import _thread
import atexit
import gc
import importlib
import io
import os
import sys
import threading
from contextlib import AbstractContextManager, nullcontext, suppress
from types import FrameType

from progopt.optimizers.host import late_imports, system

_REUSED_BYTES = 31 << 20
_RETRY_SECONDS = 0.01
_NO_EARLY_VERIFIER = ("--no-verify", "--check", "--all", "--quantize", "--help", "-h")


def run(command: str) -> None:
    """Import a command, named as "module:name", and run it as all that this process does."""
    system.on_stop(_interrupt)
    sys.unraisablehook = _on_unraisable
    _tune()
    exit_codes: list[int] = []
    if _is_own_process():
        # It runs after all later exit handlers, and skips the slow teardown. Output is flushed as it is printed.
        atexit.register(lambda: exit_codes and os._exit(exit_codes[0]))
        late_imports.defer(late_imports.FOR_A_LEAN_PROCESS)
        system.link_lazily()
        if system.has_memory_limit():  # OpenBLAS calls exit(1) when it gets no buffer, and 1 means a failed gate.
            system.on_native_exit(lambda: os._exit(fail(MemoryError())))
    try:
        module, _, name = command.partition(":")
        with _verifier_under_way():
            getattr(importlib.import_module(module), name)(prog_name="progopt")
    except SystemExit as ending:
        exit_codes.append(int(ending.code or 0))
    except (Exception, KeyboardInterrupt) as failure:
        exit_codes.append(fail(failure))
    ignore_interrupts()
    sys.exit(*exit_codes)


def fail(failure: BaseException) -> int:
    """Print any exception as an error, and return its exit code."""
    ignore_interrupts()
    from progopt.cli import terminal
    from progopt.exporter.failures import InternalError, explain

    error = explain(failure)
    if isinstance(error, InternalError) and os.environ.get("PROGOPT_DEBUG"):
        sys.excepthook(type(failure), failure, failure.__traceback__)
    terminal.print_error(error)
    return error.exit_code


def ignore_interrupts() -> None:
    """From here on, the exit code is settled."""
    system.ignore_stops(_interrupt)


def _is_own_process() -> bool:
    """And not that of another program, which calls us. Importing pathlib here would be too early to spare any of it."""
    parts = os.path.normpath(getattr(sys.modules["__main__"], "__file__", "")).split(os.sep)  # noqa: PTH206
    return "progopt" in (os.path.splitext(part)[0] for part in parts[-2:])  # noqa: PTH122


def _verifier_under_way() -> AbstractContextManager[None]:
    """Its start takes longer than most exports, so it does not wait for click. A wrong guess only costs some time."""
    if sys.argv[1:2] != ["export"] or any(word.partition("=")[0] in _NO_EARLY_VERIFIER for word in sys.argv):
        return nullcontext()
    from progopt.exporter.verify.head_start import head_start

    return head_start()


def _tune() -> None:
    system.fill_closed_streams()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Starting a thread for each core costs more than it saves.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # A model's names may lie outside the locale.
    gc.disable()  # The graph is one large cycle that lives to the end, so every collection is wasted.
    with suppress(MemoryError):
        bytes(_REUSED_BYTES)  # Once glibc has freed a block this large, it reuses smaller ones without page faults.


def _interrupt(number: int, frame: FrameType | None) -> None:
    """Not during an import: a compiled module would turn the exception into another, swallow it or abort."""
    while frame and frame.f_code.co_name not in ("_find_and_load", "exec_module"):
        frame = frame.f_back
    if frame:
        _retry(number)
    else:
        ignore_interrupts()  # A second signal must not cut the clean-up short.
        raise KeyboardInterrupt(number)


def _on_unraisable(event: sys.UnraisableHookArgs) -> None:
    """An exception cannot leave a finalizer, so an interrupt that struck in one comes again."""
    if isinstance(event.exc_value, KeyboardInterrupt):
        system.on_stop(_interrupt, *event.exc_value.args)
        _retry(*event.exc_value.args)
    else:
        sys.__unraisablehook__(event)


def _retry(number: int) -> None:
    threading.Timer(_RETRY_SECONDS, _thread.interrupt_main, [number]).start()
