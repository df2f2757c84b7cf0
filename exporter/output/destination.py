"""Where an export goes, worked out and checked before the work starts."""

from __future__ import annotations

import os
import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from errno import EDQUOT, EFBIG, ENOSPC
from pathlib import Path
from typing import NamedTuple

from progopt.exporter.formats.base import Layout
from progopt.exporter.formats.detect import PREFIX_SUFFIXES, SUFFIXES
from progopt.exporter.options.fields import Options
from progopt.exporter.output.neighbours import Neighbours
from progopt.exporter.output.replaced import Occupant
from progopt.exporter.output.swap import PREFIX, entry, remove_tree
from progopt.optimizers.errors import UsageError, WriteError
from progopt.optimizers.host import system
from progopt.optimizers.ir import Program

_ELSEWHERE = "Choose another destination."


class Destination(NamedTuple):
    folder: Path  # It need not exist yet.
    layout: Layout
    source_files: tuple[Path, ...] = ()  # The model file first.
    occupant: Occupant | None = None

    @property
    def path(self) -> Path:
        """Of the model file."""
        return self.folder / self.layout.name


def resolve(
    program: Program,
    target: str | os.PathLike[str] | None,
    *,
    source: str | os.PathLike[str] | None = None,
    external_data: bool | None = None,
    positional: Options | None = None,
    reserved_names: Collection[str] = (),
) -> Destination:
    """The destination that the user means by `target`. `source` is SRC as typed: a folder's result goes beside it.

    `positional` has the export's options if `target` was its second argument, which a shell's wildcard may have made.
    """
    if target is None:
        folder, name, into_folder = _beside_source(program, Path(source or program.files[0]))
    else:
        folder, name, into_folder = _named(program, os.fspath(target))
    occupant = Occupant(folder / name, program, positional) if positional else None
    neighbours = Neighbours(folder / name, program.files, occupant)
    layout = Layout(name, external_data, into_folder, lambda data: data in reserved_names or neighbours.is_taken(data))
    destination = Destination(folder, layout, tuple(program.files), occupant)
    check_writable(destination.path)
    if any(entry(destination.path) in (entry(data), data.resolve()) for data in program.files[1:]):
        raise WriteError(f"cannot write {destination.path}: it holds the weights of {program.files[0]}", _ELSEWHERE)
    return destination


def check_writable(path: Path) -> None:
    """Refuse a path at which no file can be put. Nothing is left behind."""
    with write_errors(path):
        existing = next(folder for folder in path.absolute().parents if os.path.lexists(folder))
        if not existing.is_dir():
            raise WriteError(f"cannot write {path}: {existing} is not a folder", _ELSEWHERE)
        check_replaceable(path)
        probe = existing / f"{PREFIX}{os.urandom(6).hex()}"  # On Windows, tempfile never stops trying other names.
        with system.uninterrupted():
            probe.mkdir()
            remove_tree(probe)


def check_replaceable(path: Path) -> None:
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        return
    if not stat.S_ISREG(mode):
        kind = "a folder" if stat.S_ISDIR(mode) else "not a regular file"
        raise WriteError(f"cannot write {path}: it is {kind}", _ELSEWHERE)


@contextmanager
def write_errors(path: Path) -> Iterator[None]:
    """Turn the system's refusal into the error that users see."""
    try:
        yield
    except OSError as error:
        is_full = error.errno in (ENOSPC, EDQUOT, EFBIG)
        fix = "Free some disk space" if is_full else "Check the path and its permissions"
        if isinstance(error, PermissionError) and not system.CAN_REPLACE_OPEN_FILES:
            fix += ", and close any program that has it open"
        raise WriteError(
            f"cannot write {path}: {error.strerror}", f"Nothing was written. {fix}, or choose another destination."
        ) from error


def _beside_source(program: Program, source: Path) -> tuple[Path, str, bool]:
    model = program.files[0]
    if _is_folder_model(program) or (source.is_dir() and source.samefile(model.parent)):
        folder = model.parent.resolve() if model.parent.name in ("", "..") else model.parent
        return folder.parent / f"{folder.name}.opt", model.name, True
    return model.parent, f"{model.stem}.opt{model.suffix}", False


def _named(program: Program, target: str) -> tuple[Path, str, bool]:
    if target in ("", "-") or "\0" in target:
        raise UsageError(f"the destination {target!r} is not a path", "Name a file, or a folder that ends in '/'.")
    path, model, suffix = Path(target), program.files[0], SUFFIXES[program.format]
    with write_errors(path):
        if target.replace(os.sep, "/").endswith(("/", "/.")) or path.name == ".." or path.is_dir():
            return path, model.name, True
    if path.suffix == suffix or path.name == model.name:
        return path.parent, path.name, False
    if path.suffix in (*SUFFIXES.values(), ".pdiparams") and path.suffix != model.suffix:
        raise UsageError(
            f"cannot write {model.name} as a {path.suffix} file: progopt keeps a model's format",
            f"Name a {suffix} file, or a folder that ends in '/'.",
        )
    if _is_folder_model(program):
        return path, model.name, True
    return path.parent, path.name + (suffix if suffix in PREFIX_SUFFIXES else ""), False


def _is_folder_model(program: Program) -> bool:
    """Paddle 1.x knows a model by its folder, in which the files have fixed names."""
    return program.format == "programdesc" and program.files[0].suffix != SUFFIXES["programdesc"]
