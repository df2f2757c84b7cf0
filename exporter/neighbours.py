"""Which files at a destination go with the model that is replaced, and which must stay for other models."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from progopt.exporter import formats
from progopt.exporter.destination import Destination
from progopt.exporter.formats.base import OutputFile
from progopt.exporter.formats.detect import models_in
from progopt.exporter.swap import entry
from progopt.optimizers.errors import WriteError


def stale_files(destination: Destination, files: Sequence[OutputFile]) -> list[str]:
    """The old model's data files that nothing needs once `files` are in place. Refuses to overwrite a needed one."""
    folder = destination.folder.resolve()
    overwritten = [entry(folder / file.name) for file in files[1:] if os.path.lexists(folder / file.name)]
    left = [
        path
        for path in dict.fromkeys(map(entry, formats.data_files(destination.path)))
        if path.is_relative_to(folder) and path.is_file() and path not in (*overwritten, entry(destination.path))
    ]
    owners = _owners(destination) if overwritten or left else {}
    for path in overwritten:
        if path in owners:
            raise WriteError(
                f"cannot write {destination.path}: that would overwrite {path.name}, which {owners[path]} needs",
                "Nothing was written. Choose another name or folder.",
            )
    return [str(path.relative_to(folder)) for path in left if path not in owners]


def _owners(destination: Destination) -> dict[Path, Path]:
    """For each file that the source or another model in the folder needs, that model."""
    replaced = entry(destination.path)
    models = {path: formats.data_files(path) for path in models_in(destination.folder) if entry(path) != replaced}
    if destination.source_files:
        models[destination.source_files[0]] = list(destination.source_files[1:])
    return {
        spelling: model
        for model, data in models.items()
        if replaced not in (entry(model), model.resolve())
        for path in (model, *data)
        for spelling in (entry(path), Path(os.path.realpath(path)))
    }
