"""Writes a model aside, and puts it in place whole or not at all."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from progopt.exporter.formats.base import OutputFile
from progopt.exporter.output.destination import Destination, check_replaceable, write_errors
from progopt.exporter.output.neighbours import Neighbours
from progopt.exporter.output.replaced import spare_names
from progopt.exporter.output.swap import PREFIX, Swap, hard_link, locked, remove_tree
from progopt.exporter.output.writing import write_new
from progopt.optimizers.errors import WriteError
from progopt.optimizers.host.system import uninterrupted


@contextmanager
def staged(destination: Destination) -> Iterator[Staging]:
    """A place to write. Without a commit, or on any exception even after one, the destination is left as it was."""
    with ExitStack() as stack:
        with write_errors(destination.path), uninterrupted():
            stack.enter_context(_made_folder(destination.folder))
            swap = Swap.begin(destination.folder, stack)
            locks = stack.enter_context(ExitStack())
            stack.push(lambda failure, *_: _close(swap, undo=failure is not None))
        yield Staging(destination, swap, locks)


class Staging:
    def __init__(self, destination: Destination, swap: Swap, locks: ExitStack) -> None:
        self._destination, self._swap, self._locks = destination, swap, locks
        self._files: Sequence[OutputFile] = ()
        self.warnings: list[str] = []

    def write(self, files: Sequence[OutputFile], progress: Callable[[int], object] = lambda _: None) -> Path:
        """Write `files` aside in place of any earlier ones, and return the model file's path.

        `progress` gets the number of bytes written since its last call.
        """
        self._files = ()
        remove_tree(self._swap.new)
        for file in files:
            path = self._swap.new / file.name
            with write_errors(self._destination.folder / file.name):
                path.parent.mkdir(parents=True, exist_ok=True)
                write_new(path, file, progress)
        self._files = files
        return self._swap.new / files[0].name

    def commit(self) -> list[Path]:
        """Put the files that were written last in place, and return their paths, the model file first."""
        folder, names = self._destination.folder, [file.name for file in self._files]
        self._prepare(names)
        with write_errors(self._destination.path):
            neighbours = Neighbours(self._destination.path, self._destination.source_files, self._destination.occupant)
            stale = neighbours.stale_files(names)
            spares = self._keep(kept := neighbours.files_to_keep([*names, *stale]))
            self._swap.apply([*names, *spares], stale)
        if kept:
            self.warnings.append(
                f"{folder / kept[0]} held another model, which is kept as {', '.join(spares)}. "
                "The second argument is the destination; to overwrite a model, name it with -o."
            )
        return [folder / name for name in names]

    @property
    def tree(self) -> Path:
        """For a whole release: where its files go aside, under their names in the destination."""
        return self._swap.new

    @property
    def workshop(self) -> Path:
        """A place on the destination's file system, which goes with the staging."""
        return self._swap.root / "workshop"

    def commit_tree(self, names: Sequence[str], stale: Sequence[str], kept: Sequence[str]) -> list[Path]:
        """Put these files of the tree in place, of which the first is a model, and remove the stale ones.

        The destination's files in `kept` stay, under spare names.
        """
        self._prepare(names)
        self._swap.apply([*names, *self._keep(kept)], stale)
        return [self._destination.folder / name for name in names]

    def _prepare(self, names: Sequence[str]) -> None:
        folder = self._destination.folder
        self._locks.enter_context(locked(folder))  # Held to the end, while the commit can still be undone.
        for name in names:
            with write_errors(folder / name):
                check_replaceable(folder / name)
                _inherit_mode(folder / name, self._swap.new / name)

    def _keep(self, names: Sequence[str]) -> list[str]:
        """Stage files of the destination under their spare names, and return those."""
        folder = self._destination.folder
        spares = spare_names(folder, names)
        for name, spare in zip(names, spares, strict=True):
            (self._swap.new / spare).parent.mkdir(parents=True, exist_ok=True)
            if not hard_link(folder / name, self._swap.new / spare):
                shutil.copy2(folder / name, self._swap.new / spare)
        return spares


def write_file(path: Path, content: bytes) -> None:
    """Replace one small file, whole or not at all."""
    draft = path.parent / f"{PREFIX}{os.urandom(6).hex()}"
    with write_errors(path), uninterrupted(), _made_folder(path.parent):
        check_replaceable(path)
        try:
            draft.write_bytes(content)
            _inherit_mode(path, draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _inherit_mode(old: Path, new: Path) -> None:
    """As with `cp`, a private file stays private."""
    if old.exists() and not old.is_symlink():
        with suppress(OSError):  # Some file systems have no modes.
            shutil.copymode(old, new)


def _close(swap: Swap, *, undo: bool) -> None:
    with uninterrupted():
        try:
            if undo:
                swap.undo()
        except OSError as error:
            raise WriteError(
                f"cannot restore the earlier files of {swap.folder}: {error.strerror}",
                f"They are in {swap.root / 'old'}. The next export to that folder puts them back.",
            ) from error
        swap.remove()


@contextmanager
def _made_folder(folder: Path) -> Iterator[None]:
    """Make a folder and its parents, and in the end remove those of them that are still empty."""
    missing = [path for path in (folder, *folder.parents) if not os.path.lexists(path)]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    finally:
        for path in missing:
            with suppress(OSError):
                path.rmdir()
