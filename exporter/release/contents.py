"""What a release's folder holds: its models, their data, and the other files."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from progopt.exporter.formats import detect
from progopt.exporter.output.swap import entry
from progopt.optimizers.errors import ModelError, UsageError


class Contents(NamedTuple):
    """Paths within the folder, with forward slashes."""

    models: list[str]
    others: list[str]  # The models' own data files are among them.


def survey(folder: Path, leave_out: Collection[Path]) -> Contents:
    if not folder.is_dir():
        if not os.path.lexists(folder):
            raise ModelError(f"cannot read {folder}: no such folder", "Name the folder that holds the models.")
        raise UsageError(f"--all takes a folder, and {folder} is a file", "Name its folder, or leave out --all.")
    try:
        files = sorted(_files(folder, {entry(path) for path in leave_out}))
    except OSError as error:
        raise ModelError(f"cannot read {error.filename}: {error.strerror}", "Check its permissions.") from error
    models = [path for path in files if _is_model(path)]
    if not models:
        raise ModelError(f"the folder {folder} holds no model", "progopt looks for ONNX and Paddle models in it.")
    # In a download cache, the models and the other files are links into one other folder.
    homes = {folder.resolve(), *(model.resolve().parent for model in models)}
    others = [path for path in files if path not in models]
    for path in others:
        if not path.is_file() or not (
            path.resolve().is_relative_to(folder.resolve()) or path.resolve().parent in homes
        ):
            raise ModelError(
                f"cannot copy {path}: it is not a plain file, nor a link to one within the release",
                "Put the file or folder itself there, or remove it.",
            )
    return Contents(*([path.relative_to(folder).as_posix() for path in paths] for paths in (models, others)))


def models_under(folder: Path) -> list[str]:
    found = _files(folder, ()) if folder.is_dir() else ()
    return sorted(path.relative_to(folder).as_posix() for path in found if _is_model(path))


def _files(folder: Path, leave_out: Collection[Path]) -> Iterator[Path]:
    """Without hidden folders, which belong to Git, to a cache or to an export."""
    for path in folder.iterdir():
        if entry(path) in leave_out or path.name.startswith(".progopt"):
            continue
        if not path.is_dir() or path.is_symlink():
            yield path
        elif not path.name.startswith("."):
            yield from _files(path, leave_out)


def _is_model(path: Path) -> bool:
    """By its name where that tells, so that a damaged model is an error and not one of the other files."""
    if path.name.startswith("."):  # Such as the `._model.onnx` that macOS leaves in archives.
        return False
    if path.suffix.lower() in (".onnx", ".pdmodel") or path.name == "__model__":
        return True
    owns_weights = path.with_suffix(".pdiparams").exists() and not path.with_suffix(".pdmodel").exists()
    return (path.suffix == ".json" and owns_weights) or (
        path.suffix in (".json", ".pbtxt") and bool(detect.sniff(path))
    )
