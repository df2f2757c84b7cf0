"""What a reader and writer of one format provides."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from progopt.optimizers import limits
from progopt.optimizers.errors import ModelError
from progopt.optimizers.ir import Program, Tensor


class OutputFile(NamedTuple):
    """A file that is yet to be written. Its size is known without computing a weight."""

    name: str  # Relative to the model file's folder.
    pieces: list[bytes | Tensor]
    is_model: bool = True  # False for a file that only travels with the model, and is not counted in its size.

    @property
    def size(self) -> int:
        return sum(piece.nbytes if isinstance(piece, Tensor) else len(piece) for piece in self.pieces)

    def stream(self) -> Iterator[bytes | memoryview]:
        for piece in self.pieces:
            yield from piece.stream() if isinstance(piece, Tensor) else [piece]


class Layout(NamedTuple):
    """Where and how a program is to be written."""

    name: str  # Of the model file.
    external_data: bool | None = None  # None: as the source, and external past 2 GB.
    into_folder: bool = False  # The user named a folder, which also receives the deployment config.
    # A format that is free to name its data files avoids the names that are taken in the folder.
    is_taken: Callable[[str], bool] = lambda _: False


class Format(ABC):
    @abstractmethod
    def read(self, path: Path) -> Program:
        """Read a model file. Sets `Program.files`, and leaves the weights where they are."""

    @abstractmethod
    def plan(self, program: Program, layout: Layout) -> list[OutputFile]:
        """The files of the program, the model file first."""


def too_many_ops(name: str) -> ModelError:
    return ModelError(f"{name} has more ops than the limit of {limits.OPS:,}", "Split the model.")


def companion(model: Path, location: str, kind: str) -> Path:
    """The file that a model names, which must not lie outside the model's folder."""
    parts = PureWindowsPath(location)  # It knows both kinds of separator.
    advice = "A model may only name files in its own folder. Save it again with its data beside it."
    path = model.parent / location
    # TensorFlow's `w:0` is a plain name, except on Windows, where it starts with a drive.
    is_plain_name = not parts.root and not Path(location).anchor and os.path.lexists(path)
    if not location or "\0" in location or (parts.anchor and not is_plain_name) or ".." in parts.parts:
        raise ModelError(f"{model.name} names the file {location!r}, which leads out of its folder", advice)
    try:
        target = path.resolve(strict=True)
    except (OSError, RuntimeError) as error:
        raise ModelError(
            f"the {kind} file {path} of {model.name} is missing",
            f"Copy '{location}' beside the model, from the same export.",
        ) from error
    # In a download cache, the model and its data are links into one other folder.
    if not (target.is_relative_to(model.parent.resolve()) or target.is_relative_to(model.resolve().parent)):
        raise ModelError(f"the {kind} file {path} of {model.name} is a link that leads out of its folder", advice)
    return path
