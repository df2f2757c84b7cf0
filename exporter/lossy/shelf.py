"""A temporary folder for what would not fit in memory: rounded weights, activations and models on trial."""

from __future__ import annotations

import itertools
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from progopt.optimizers.errors import WriteError
from progopt.optimizers.ir import Array, ArrayTensor, DType, Tensor
from progopt.optimizers.ir.files import FileTensor, SourceFile
from progopt.optimizers.ir.tensor import SMALL_BYTES, as_bytes


@contextmanager
def scratch_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WriteError(
            f"cannot write temporary files: {error.strerror or error}",
            "Set TMPDIR to a folder with room for twice the model.",
        ) from error


class Shelf:
    def __init__(self) -> None:
        with scratch_errors():
            self._temporary = tempfile.TemporaryDirectory(prefix="progopt-", ignore_cleanup_errors=True)
        self.folder = Path(self._temporary.name).resolve()
        self._numbers = itertools.count()

    def close(self) -> None:
        self._temporary.cleanup()

    def new_path(self, suffix: str) -> Path:
        return self.folder / f"{next(self._numbers)}{suffix}"

    def write(self, path: Path, pieces: Iterable[bytes | memoryview]) -> Path:
        with scratch_errors(), path.open("wb") as file:
            file.writelines(pieces)
        return path

    def put(self, pieces: Iterable[Array], dtype: DType, shape: tuple[int, ...]) -> Tensor:
        path = self.write(self.new_path(".bin"), (as_bytes(piece.astype(dtype, copy=False)).data for piece in pieces))
        tensor = FileTensor(SourceFile(path), 0, dtype, shape)
        return ArrayTensor(tensor.array()) if tensor.nbytes <= SMALL_BYTES else tensor
