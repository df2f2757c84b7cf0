"""Weights as ranges of the files that they came from."""

from __future__ import annotations

import itertools
import os
import stat
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import TypeAlias

import numpy as np

from progopt.optimizers.errors import ModelError
from progopt.optimizers.host import system
from progopt.optimizers.host.shortages import shortage
from progopt.optimizers.ir.program import Program
from progopt.optimizers.ir.tensor import PIECE_BYTES, Array, DType, FlatTensor, as_bytes

_MOST_OPEN_FILES = min(128, system.most_open_files() // 4)

Stamp: TypeAlias = tuple[int, ...]
_opened: ContextVar[dict[Path, Stamp]] = ContextVar("opened")


def _changed(path: Path) -> ModelError:
    return ModelError(f"{path} changed while it was being read", "Try again when nothing writes to it.")


def _identity(status: os.stat_result) -> Stamp:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _stamp(path: Path) -> Stamp:
    """With the time of the last change of any kind, which `cp -p` cannot set back."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return ()
    return *_identity(status), status.st_ctime_ns


class SourceWatch:
    """Notices when a file that a run relies on is replaced or rewritten."""

    def __init__(self) -> None:
        self._stamps: dict[Path, Stamp] = {}

    def add(self, path: Path) -> None:
        self._stamps.setdefault(path, _stamp(path))

    def read(self, load: Callable[[], Program]) -> Program:
        """Watch a model's files from the moment at which `load` opens each."""
        opened: dict[Path, Stamp] = {}
        token = _opened.set(opened)
        try:
            program = load()
            opened = {path: opened.get(path) or _stamp(path) for path in program.files}  # Not those that it passed by.
            return program
        finally:
            _opened.reset(token)
            self._stamps = opened | self._stamps

    def check(self) -> None:
        for path, stamp in self._stamps.items():
            if _stamp(path) != stamp:
                raise _changed(path)

    def end(self) -> None:
        """A last check. After it, the run may replace the files itself."""
        self.check()
        self._stamps.clear()


class SourceFile:
    """A file that stays open, so that its data outlives an export onto its own path."""

    _open: OrderedDict[int, weakref.ref[SourceFile]] = OrderedDict()  # noqa: RUF012 - by descriptor.
    _open_lock = threading.Lock()

    def __init__(self, path: Path) -> None:
        self.path = path
        self._absolute = path.absolute()
        self._identity: Stamp = ()
        self._in_use = threading.RLock()
        self._reads = 0  # Under way. Another thread must not close the descriptor during one.
        if (opened := _opened.get(None)) is not None:
            opened.setdefault(path, _stamp(path))
        with self._in_use:
            self._reopen()
            self.size = os.fstat(self._descriptor).st_size

    @classmethod
    def close_files(cls, inodes: Collection[int]) -> None:
        """For a system on which a file's name stays while it is open."""
        with cls._open_lock:
            for reference in cls._open.values():
                if (file := reference()) and file._identity and file._identity[0] in inodes:
                    file._close_if_idle()

    def _close_if_idle(self) -> None:
        if self._in_use.acquire(blocking=False):
            if not self._reads:
                self._close()
            self._in_use.release()

    def _reopen(self) -> None:
        try:
            self._descriptor = system.open_for_reading(self._absolute)
        except OSError as error:
            problem = f"cannot read {self.path}: {error.strerror}"
            raise shortage(error) or ModelError(problem, "Check the path and its permissions.") from error
        self._close = weakref.finalize(self, os.close, self._descriptor)
        with self._open_lock:
            self._open[self._descriptor] = weakref.ref(self)
            self._open.move_to_end(self._descriptor)
            # Some models have a file for each weight.
            if len(self._open) > _MOST_OPEN_FILES and (oldest := self._open.popitem(last=False)[1]()):
                oldest._close_if_idle()
        status = os.fstat(self._descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise ModelError(f"cannot read {self.path}: it is not a regular file", "Save the data to a file first.")
        self._identity = self._identity or _identity(status)
        self.check_unchanged()

    def check_unchanged(self) -> None:
        """What was read so far is of one version of the file."""
        with self._in_use:
            if self._close.alive and _identity(os.fstat(self._descriptor)) != self._identity:
                self._close_if_idle()
                raise _changed(self.path)

    def read_ranges(self, ranges: Iterable[tuple[int, memoryview]]) -> None:
        """Fill each buffer from its offset."""
        with self._in_use:
            if not self._close.alive:
                self._reopen()
            self._reads += 1
        try:
            for offset, buffer in ranges:
                while buffer and (count := system.read_at(self._descriptor, offset, buffer)) < len(buffer):
                    if not count:
                        raise _changed(self.path)
                    offset, buffer = offset + count, buffer[count:]
        except OSError as error:
            raise ModelError(f"cannot read {self.path}: {error.strerror}") from error
        finally:
            with self._in_use:
                self._reads -= 1

    def read(self, offset: int, length: int) -> bytes:
        buffer = bytearray(length)
        self.read_ranges(((offset, memoryview(buffer)),))
        return bytes(buffer)

    def stream(self, offset: int, length: int) -> Iterator[memoryview]:
        """Pieces that share one buffer: use each before asking for the next."""
        buffer = np.empty(min(length, PIECE_BYTES), np.uint8).data
        for start in range(0, length, PIECE_BYTES):
            piece = buffer[: length - start]
            self.read_ranges(((offset + start, piece),))
            yield piece
        self.check_unchanged()


class FileTensor(FlatTensor):
    """Raw little-endian elements at `offset` of a file."""

    def __init__(self, file: SourceFile, offset: int, dtype: DType, shape: tuple[int, ...]) -> None:
        super().__init__(dtype, shape)
        self.file = file
        self.offset = offset

    def read_flat(self, start: int, out: Array) -> None:
        self.file.read_ranges(((self.offset + start * self.dtype.itemsize, as_bytes(out).data),))
        self.file.check_unchanged()

    def read_runs(self, start: int, stride: int, out: Array) -> None:
        buffer, width = as_bytes(out).data, self.dtype.itemsize
        run = len(buffer) // len(out)
        offsets = itertools.count(self.offset + start * width, stride * width)
        self.file.read_ranges(zip(offsets, [buffer[at : at + run] for at in range(0, len(buffer), run)], strict=False))
        self.file.check_unchanged()

    def stream(self) -> Iterator[bytes | memoryview]:
        return self.file.stream(self.offset, self.nbytes)
