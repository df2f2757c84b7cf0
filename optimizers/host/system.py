"""All that differs between Linux, macOS and Windows. No other module may know which of them it runs on."""

from __future__ import annotations

import io
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pathlib import Path

if sys.platform == "win32":
    import _winapi
    import msvcrt

    _STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGBREAK)
    APART_FROM_TERMINAL: dict[str, Any] = {"creationflags": _winapi.CREATE_NO_WINDOW}
else:
    import fcntl
    import resource

    _STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    APART_FROM_TERMINAL: dict[str, Any] = {"start_new_session": True}  # For `Popen`: Ctrl-C is the parent's to handle.

SHELL_EXPANDS_WORDS = sys.platform != "win32"  # There, click expands wildcards and variables itself.
CAN_REPLACE_OPEN_FILES = sys.platform != "win32"  # Windows can only move them aside.
PACKAGE_INIT_FINDS_LIBRARIES = sys.platform == "win32"  # There, a wheel's `__init__` adds its DLLs to the path.
OUT_OF_MEMORY_EXIT = 99  # Of a process that `limit_memory` had to end.

_FAULT_SIGNALS = (signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE, signal.SIGILL)
_WINDOWS_ABORT_EXIT = 3
_WINDOWS_FIRST_ERROR_STATUS = 0xC0000000
_WATCH_SECONDS = 0.02

_seeking = threading.Lock()
_memory_ceilings: list[int] = []
_callbacks: list[object] = []  # C holds no reference to them.


# Files


def open_for_reading(path: Path) -> int:
    """A descriptor. Opening does not wait for a pipe's writer, and the file can be moved while it is open."""
    if sys.platform == "win32":
        share_read_write_delete = 7
        handle = _winapi.CreateFile(
            str(path), _winapi.GENERIC_READ, share_read_write_delete, 0, _winapi.OPEN_EXISTING, 0, 0
        )
        return msvcrt.open_osfhandle(handle, os.O_RDONLY | os.O_NOINHERIT)
    else:
        return os.open(path, os.O_RDONLY | os.O_NONBLOCK)


def most_open_files() -> int:
    if sys.platform == "win32":
        return 8192  # The C runtime's table.
    else:
        return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def read_at(descriptor: int, offset: int, buffer: memoryview) -> int:
    """Fill the start of `buffer`, from any thread, and return the number of bytes."""
    if sys.platform == "win32":
        with _seeking, io.FileIO(descriptor, closefd=False) as file:
            file.seek(offset)
            return file.readinto(buffer) or 0
    else:
        return os.preadv(descriptor, [buffer[: 1 << 30]], offset)  # macOS refuses 2 GB at once.


def reserve_space(descriptor: int, size: int) -> None:
    """A hint, after which writes are faster. `os.posix_fallocate` would write each block on some file systems."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).fallocate(descriptor, 0, ctypes.c_long(0), ctypes.c_long(size))


def request_pages(descriptor: int, offset: int, size: int) -> None:
    """A hint to bring a range of a file into memory."""
    if sys.platform == "linux" and size:  # A size of 0 would mean all the rest.
        with suppress(OSError):
            os.posix_fadvise(descriptor, offset, size, os.POSIX_FADV_WILLNEED)


@contextmanager
def locked(folder: Path, stand_in: Path, *, wait: bool = True) -> Iterator[bool]:
    """Whether the lock was taken: some file systems have none. It ends with the process, however that ends.

    Windows cannot lock a folder, so the file `stand_in` exists there meanwhile.
    """
    with ExitStack() as stack:
        try:
            if sys.platform == "win32":
                import filelock

                os.scandir(folder).close()  # filelock would make a missing folder.
                stack.enter_context(filelock.FileLock(stand_in, blocking=wait))
            else:  # A lock on the folder itself leaves no file there, and spares the 50 ms of importing filelock.
                descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            is_taken = True
        except OSError:
            is_taken = False
        yield is_taken


# Libraries


def link_lazily() -> None:
    """From now on, a library's functions are looked up when they are first called. numpy brings thousands."""
    if sys.platform != "win32":
        sys.setdlopenflags(os.RTLD_LAZY)


# Signals


def on_stop(handler: Callable[..., None], only: int | None = None) -> None:
    """Call `handler` on Ctrl-C and on every other request to stop, except those that are ignored, as under nohup."""
    for number in _STOP_SIGNALS:
        if number == only or (only is None and signal.getsignal(number) is not signal.SIG_IGN):
            signal.signal(number, handler)


def ignore_stops(handler: Callable[..., None]) -> None:
    """Ignore the requests that `handler` would get."""
    for number in _STOP_SIGNALS:
        if signal.getsignal(number) is handler:
            signal.signal(number, signal.SIG_IGN)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold back requests to stop until the block ends."""
    held: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()  # No other thread runs handlers.
    numbers = [number for number in _STOP_SIGNALS if is_main and signal.getsignal(number) is not None]
    handlers = {number: signal.signal(number, lambda caught, _: held.append(caught)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if held:
            signal.raise_signal(held[0])


def hide_crash_dialogs() -> None:
    """Windows would keep a crashed process alive until somebody clicks."""
    if sys.platform == "win32":
        msvcrt.SetErrorMode(msvcrt.SEM_FAILCRITICALERRORS | msvcrt.SEM_NOGPFAULTERRORBOX)


def describe_exit(code: int) -> str:
    if code < 0:
        return signal.strsignal(-code) or f"signal {-code}"
    return f"status {code:#x}" if code >= _WINDOWS_FIRST_ERROR_STATUS else f"exit code {code}"


def is_fault(code: int) -> bool:
    """Whether a process ended by its own bad access or abort, and not from outside."""
    if sys.platform == "win32":
        return code == _WINDOWS_ABORT_EXIT or code >= _WINDOWS_FIRST_ERROR_STATUS
    else:
        return -code in _FAULT_SIGNALS


# Cores and memory. Linux has the figures in /proc, which spares each process the 25 ms of importing psutil.


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def available_memory() -> int:
    """The bytes that new work can take without swapping, within the container's limit."""
    import psutil

    available = psutil.virtual_memory().available
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            available = min(available, int(_kernel_file(f"/sys/fs/cgroup/{name}")))
    return available


def memory_in_use() -> int:
    """The bytes of this process that count towards `limit_memory`."""
    if sys.platform == "linux":
        return _own_figure("VmData")
    import psutil

    usage = psutil.Process().memory_info()
    return usage.vms if sys.platform == "win32" else usage.rss


def peak_memory() -> int:
    """The most bytes that this process has held in RAM."""
    if sys.platform == "linux":
        return _own_figure("VmHWM")  # getrusage would count the parent's, from before the exec.
    elif sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset
    else:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _own_figure(field: str) -> int:
    with suppress(OSError, IndexError):
        return int(_kernel_file("/proc/self/status").partition(f"{field}:".encode())[2].split()[0]) << 10
    return 0


def _kernel_file(path: str) -> bytes:
    with io.FileIO(path) as file:
        return file.readall()


def limit_memory(ceiling: int) -> None:
    """Keep `memory_in_use` under `ceiling`, in place of any earlier one.

    On Linux, allocations fail past it. Elsewhere the process ends with `OUT_OF_MEMORY_EXIT`.
    """
    if sys.platform == "linux":
        with suppress(ValueError):  # The user's own limit is lower.
            resource.setrlimit(resource.RLIMIT_DATA, (ceiling, resource.getrlimit(resource.RLIMIT_DATA)[1]))
    else:
        _memory_ceilings.append(ceiling)
        if len(_memory_ceilings) == 1:
            threading.Thread(target=_watch_memory, daemon=True).start()


def has_memory_limit() -> bool:
    if sys.platform == "linux":
        kinds = resource.RLIMIT_AS, resource.RLIMIT_DATA
        return any(resource.getrlimit(kind)[0] != resource.RLIM_INFINITY for kind in kinds)
    else:
        return False


def on_native_exit(handler: Callable[[], None]) -> None:
    """Call `handler` if a library ends the process with C's `exit`. Python itself must then end with `os._exit`."""
    import ctypes

    _callbacks.append(ctypes.CFUNCTYPE(None)(handler))
    ctypes.CDLL(None)["__cxa_atexit"](_callbacks[-1], None, None)


def _watch_memory() -> None:
    while memory_in_use() <= _memory_ceilings[-1]:
        time.sleep(_WATCH_SECONDS)
    os._exit(OUT_OF_MEMORY_EXIT)


# Standard streams


def silence(descriptor: int) -> None:
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, descriptor)
    os.close(nowhere)


def take_stream(descriptor: int) -> int:
    """A private copy of a standard stream. What libraries read from or print to the original goes nowhere."""
    copy = os.dup(descriptor)
    silence(descriptor)
    return copy


def fill_closed_streams() -> None:
    """Or the next file that is opened would take the place of one, and get what a library prints."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
