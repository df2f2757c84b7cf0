"""Settings of the whole process, which only the installed command may make."""

from __future__ import annotations

import atexit
import gc
import io
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from progopt.optimizers.host import system

_REUSED_BYTES = 31 << 20

interrupted = threading.Event()


@contextmanager
def tuned() -> Iterator[None]:
    system.fill_closed_streams()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Starting a thread for each core costs more than it saves.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # A model's names may lie outside the locale.
    system.on_stop(_interrupt)
    gc.disable()  # The graph is one large cycle that lives to the end, so every collection is wasted.
    bytes(_REUSED_BYTES)  # Once glibc has freed a block this large, it reuses smaller ones without page faults.
    exit_codes: list[int] = []
    if Path(getattr(sys.modules["__main__"], "__file__", "")).name == "progopt":  # Not another program that calls us.
        # It runs after all later exit handlers, and skips the slow teardown. Output is flushed as it is printed.
        atexit.register(lambda: exit_codes and os._exit(exit_codes[0]))
    try:
        yield
    except SystemExit as ending:
        exit_codes.append(int(ending.code or 0))
        raise


def ignore_interrupts() -> None:
    """From here on, the exit code is settled."""
    system.ignore_stops(_interrupt)


def _interrupt(*_: object) -> NoReturn:
    ignore_interrupts()  # A second signal must not cut the clean-up short.
    interrupted.set()
    raise KeyboardInterrupt
