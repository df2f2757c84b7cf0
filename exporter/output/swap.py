"""Replaces several files of a folder as one step that can be undone, even after a kill.

A hidden folder holds the `new` files, the `old` ones that they displace, and a journal of their names. The model file
leaves first and arrives last, so a mix of old and new files never has one.
"""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from errno import EPERM
from pathlib import Path

from progopt.optimizers.host import system
from progopt.optimizers.ir.files import SourceFile

PREFIX = ".progopt-"


def entry(path: Path) -> Path:
    """The one spelling of a folder's entry. A link is an entry of its own, so the last part is not followed."""
    return Path(os.path.realpath(path.parent), path.name)


def locked(folder: Path, *, wait: bool = True) -> AbstractContextManager[bool]:
    is_ours = folder.name.startswith(PREFIX)  # It is removed while it is locked.
    return system.locked(folder, folder.with_suffix(".lock") if is_ours else folder / ".progopt.lock", wait=wait)


def remove_tree(folder: Path) -> None:
    """On Windows, read-only files resist, and on some of its file systems so do those that this process has open."""
    inodes = set()
    for path in () if system.CAN_REPLACE_OPEN_FILES else folder.rglob("*"):
        with suppress(OSError):
            if not path.is_symlink():
                inodes.add(path.stat().st_ino)
                path.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)
    if inodes and folder.exists():
        SourceFile.close_files(inodes)
        shutil.rmtree(folder, ignore_errors=True)


def hard_link(source: Path, target: Path) -> bool:
    """Whether it could be made."""
    try:
        os.link(source, target, follow_symlinks=False)
    except (OSError, NotImplementedError):
        return False
    return True


def clear_abandoned(folder: Path) -> None:
    """Undo and remove what killed exports left in a folder."""
    with locked(folder):
        _clear_abandoned(folder)


def _clear_abandoned(folder: Path) -> None:
    for root in folder.glob(f"{PREFIX}*"):
        with locked(root, wait=False) as is_abandoned, suppress(OSError, ValueError, LookupError, TypeError):
            if is_abandoned and not root.is_symlink():
                Swap(root).recover()


class Swap:
    def __init__(self, root: Path) -> None:
        self.root, self.folder = root, root.parent
        self.new, self._old, self._journal = root / "new", root / "old", root / "journal"

    @classmethod
    def begin(cls, folder: Path, stack: ExitStack) -> Swap:
        """A new hidden folder, marked as in use until `stack` closes."""
        with locked(folder):  # Nobody may take it for abandoned before it is marked.
            _clear_abandoned(folder)
            root = folder.absolute() / f"{PREFIX}{os.urandom(6).hex()}"
            root.mkdir(0o700)
            stack.enter_context(locked(root))
        return cls(root)

    def apply(self, names: Sequence[str], stale: Sequence[str]) -> None:
        """Move `names` in, of which the first is the model file, and `stale` out. The caller has locked the folder."""
        draft = self._journal.with_suffix(".draft")
        draft.write_text(json.dumps([names, stale]))
        draft.replace(self._journal)
        if len(names) > 1 or stale or not system.CAN_REPLACE_OPEN_FILES or not self._keep_linked(names[0]):
            for name in (*names, *stale):
                _move(name, self.folder, self._old)
        for name in reversed(names):
            _move(name, self.new, self.folder)
        self._prune(stale)

    def undo(self) -> None:
        """Put back what `apply` has done so far. It may itself be cut short and run again."""
        if not self._journal.exists():
            return
        names, stale = json.loads(self._journal.read_text())
        for name in names:
            if not os.path.lexists(self.new / name):
                _move(name, self.folder, self.new)
        for name in reversed([*names, *stale]):
            _move(name, self._old, self.folder)
        self._prune(names)

    def recover(self) -> None:
        """Finish for a process that died. Where a model file is in place, its files are whole."""
        if self._journal.exists() and not os.path.lexists(self.folder / json.loads(self._journal.read_text())[0][0]):
            self.undo()
        self.remove()

    def remove(self) -> None:
        with suppress(OSError):
            self._journal.unlink()
        remove_tree(self.root)

    def _keep_linked(self, name: str) -> bool:
        """A lone file can stay in place until the new one replaces it."""
        self._old.mkdir(exist_ok=True)
        return hard_link(self.folder / name, self._old / name)

    def _prune(self, names: Sequence[str]) -> None:
        for name in names:
            for parent in Path(name).parents[:-1]:
                with suppress(OSError):
                    (self.folder / parent).rmdir()


def _move(name: str, source: Path, target: Path) -> None:
    if not os.path.lexists(source / name):
        return
    for folder in (source, target):  # Names come from models, and a journal may come with a download.
        if ".." in Path(name).parts or not entry(folder / name).is_relative_to(_real(folder)):
            raise OSError(EPERM, f"'{name}' leads out of its folder")
    (target / name).parent.mkdir(parents=True, exist_ok=True)
    (source / name).replace(target / name)


def _real(folder: Path) -> Path:
    """The user's folder may be a link, but our own `old` and `new` never are."""
    return entry(folder) if folder.parent.name.startswith(PREFIX) else folder.resolve()
