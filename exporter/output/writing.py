"""Writes one file of a model, in stretches that two threads share."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from time import thread_time
from typing import BinaryIO

import numpy as np

from progopt.exporter.formats.base import OutputFile
from progopt.optimizers.host import parallel, system
from progopt.optimizers.ir import ArrayTensor
from progopt.optimizers.ir.files import FileTensor

_STRETCH_BYTES = 8 << 20
_WORTH_RESERVING_BYTES = 32 << 20  # On less, loading the means to reserve space takes longer than it saves.
_SLOW_SECONDS_PER_BYTE = 1.5e-9  # Several times what a copy into memory takes.
_TELLING_BYTES = 3 << 20
_BYTE = np.dtype(np.uint8)


def write_new(path: Path, file: OutputFile, progress: Callable[[int], object]) -> None:
    """`progress` gets the number of bytes written since its last call."""
    computing, counting = threading.Lock(), threading.Lock()
    writer = _Writer()

    def write(start: int, stretch: OutputFile) -> parallel.Job:
        is_copy = all(isinstance(piece, bytes | ArrayTensor | FileTensor) for piece in stretch.pieces)
        # Changed weights are computed one at a time, which bounds the memory that they take.
        with nullcontext() if is_copy else computing, path.open("r+b") as target:
            target.seek(start)
            for count in map(partial(writer.write, target), stretch.stream()):
                with counting:
                    progress(count)
                yield
            assert target.tell() == start + stretch.size  # A gap would pass for zeros.

    with path.open("xb") as empty:
        if file.size > _WORTH_RESERVING_BYTES:
            system.reserve_space(empty.fileno(), file.size)
    parallel.run_jobs(write(start, stretch) for start, stretch in _stretches(file))


class _Writer:
    """Asks for a piece's pages before it writes them, for as long as new pages are slow to come.

    A virtual machine may have to get each back from its host. A file takes one write at a time, but two threads can
    wait for pages at once. Where pages are at hand, asking first would double the time.
    """

    def __init__(self) -> None:
        self._slow_bytes = 0  # Of late. An update that one thread loses to the other does no harm.

    def write(self, target: BinaryIO, piece: bytes | memoryview) -> int:
        began = thread_time()  # Waiting for a disk or a network does not count.
        if self._slow_bytes >= _TELLING_BYTES:
            system.request_pages(target.fileno(), target.tell(), len(piece))
        count = target.write(piece)
        change = count if thread_time() - began > count * _SLOW_SECONDS_PER_BYTE else -count
        self._slow_bytes = min(max(self._slow_bytes + change, 0), 4 * _TELLING_BYTES)
        return count


def _stretches(file: OutputFile) -> Iterator[tuple[int, OutputFile]]:
    start, size, stretch = 0, 0, OutputFile(file.name, [])
    for piece in file.pieces:
        for part in _parts(piece) if isinstance(piece, FileTensor) and piece.nbytes > _STRETCH_BYTES else [piece]:
            stretch.pieces.append(part)
            size += len(part) if isinstance(part, bytes) else part.nbytes
            if size >= _STRETCH_BYTES:
                yield start, stretch
                start, size, stretch = start + size, 0, OutputFile(file.name, [])
    if size:
        yield start, stretch


def _parts(tensor: FileTensor) -> Iterator[FileTensor]:
    for start in range(0, tensor.nbytes, _STRETCH_BYTES):
        yield FileTensor(tensor.file, tensor.offset + start, _BYTE, (min(_STRETCH_BYTES, tensor.nbytes - start),))
