"""Computed weights that no recipe can make again cheaply. They wait in a temporary file until they are written."""

from __future__ import annotations

import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from progopt.optimizers.errors import WriteError
from progopt.optimizers.ir.tensor import SMALL_BYTES, Array, ArrayTensor, DType, FlatTensor, Tensor, as_bytes

_IN_MEMORY_BYTES = 8 << 20  # Most models fold less than this, and need no file.
_FILE_BYTES = 1 << 30  # A file goes with its last tensor, so a process that lives long must start new ones.
_current = threading.local()


def spilled(tensor: Tensor) -> Tensor:
    """The same data, computed now and held outside of memory. Reading `tensor` must not spill another one."""
    if tensor.nbytes <= SMALL_BYTES or tensor.dtype.hasobject:
        return ArrayTensor(tensor.array())
    scratch: _Scratch | None = getattr(_current, "scratch", lambda: None)()
    if scratch is None or scratch.size >= _FILE_BYTES:
        scratch = _Scratch()
        _current.scratch = weakref.ref(scratch)
    result = _Spilled(scratch, tensor.dtype, tensor.shape)
    for piece in tensor.stream():
        scratch.append(piece)
    return result


class _Scratch:
    """A file with no name, which is gone however the process ends."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115 - it lasts as long as its tensors.
        self._lock = threading.Lock()
        self.size = 0

    def __del__(self) -> None:
        with suppress(OSError):  # On a full disk, closing tries the failed write again.
            self._file.close()

    def append(self, piece: bytes | memoryview) -> None:
        with self._lock, _explained():
            self._file.seek(self.size)
            self._file.write(piece)
            self.size = self._file.tell()

    def read_into(self, offset: int, buffer: memoryview) -> None:
        with self._lock, _explained():
            self._file.seek(offset)
            self._file.readinto(buffer)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WriteError(
            f"cannot keep the folded weights in a temporary folder: {error.strerror}",
            "Set TMPDIR to a folder that has room for the model, or add: --skip constants",
        ) from error


class _Spilled(FlatTensor):
    def __init__(self, scratch: _Scratch, dtype: DType, shape: tuple[int, ...]) -> None:
        super().__init__(dtype, shape)
        self._scratch, self._offset = scratch, scratch.size

    def read_flat(self, start: int, out: Array) -> None:
        self._scratch.read_into(self._offset + start * self.dtype.itemsize, as_bytes(out).data)
