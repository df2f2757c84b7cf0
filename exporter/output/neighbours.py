"""Which files at a destination go with the model that is replaced, and which must stay for other models."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from progopt.exporter import formats
from progopt.exporter.formats.detect import models_in, sniff
from progopt.exporter.output.replaced import Occupant
from progopt.exporter.output.swap import entry
from progopt.optimizers.errors import WriteError


class Neighbours:
    """The models around the path at which one is to be written, as they are when first asked."""

    def __init__(self, path: Path, source_files: Sequence[Path], occupant: Occupant | None = None) -> None:
        self._path, self._source_files, self._occupant = path, source_files, occupant

    def is_taken(self, name: str) -> bool:
        """Whether a data file of this name would replace something other than what the old model leaves."""
        path = self._path.parent / name
        if self._owner(name):
            return True
        is_named_after = name.startswith(f"{self._path.stem}.")
        return os.path.lexists(path) and not is_named_after and path not in formats.data_files(self._path)

    def _owner(self, name: str) -> Path | None:
        """The source or other model that needs this file of the folder."""
        path = self._path.parent / name
        return self._owners.get(entry(path)) if os.path.lexists(path) else None

    def stale_files(self, names: Sequence[str]) -> list[str]:
        """The old model's data files that nothing needs once `names` are written. Refuses to overwrite a needed one."""
        for name in names[1:]:
            if owner := self._owner(name):
                raise WriteError(
                    f"cannot write {self._path}: that would overwrite {name}, which {owner} needs",
                    "Nothing was written. Choose another name or folder.",
                )
        folder, written = self._path.parent.resolve(), set(names)
        old = dict.fromkeys(map(entry, formats.data_files(self._path)))
        left = [path.relative_to(folder).as_posix() for path in old if path.is_relative_to(folder) and path.is_file()]
        return [name for name in left if name not in written and not self._owner(name)]

    def files_to_keep(self, leaving: Sequence[str]) -> list[str]:
        """Of the files that are replaced or removed, those of a model that must not be lost."""
        if not (self._occupant and self._occupant.must_be_kept):
            return []
        own = set(map(entry, [self._path, *formats.data_files(self._path)]))
        return [name for name in leaving if entry(path := self._path.parent / name) in own and path.exists()]

    @cached_property
    def _owners(self) -> dict[Path, Path]:
        replaced = entry(self._path)
        models = {path: formats.data_files(path) for path in models_in(self._path.parent) if entry(path) != replaced}
        if self._source_files:
            models[self._source_files[0]] = list(self._source_files[1:])
        owners = {
            spelling: model
            for model, data in models.items()
            if replaced not in (entry(model), model.resolve())
            for path in (model, *data)
            for spelling in (entry(path), Path(os.path.realpath(path)))
        }
        if self._occupant and sniff(self._path) == "onnx" and self._occupant.must_be_kept:
            # It names its data files, so they stay as they are.
            owners |= dict.fromkeys(map(entry, formats.data_files(self._path)), self._path)
        return owners
