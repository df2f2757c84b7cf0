"""The files around a Paddle model: its parameters, their `.info`, and its deployment config."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from progopt.exporter.formats.base import Layout, OutputFile, companion
from progopt.exporter.formats.paddle import records
from progopt.exporter.formats.paddle.info import Info
from progopt.optimizers import limits
from progopt.optimizers.errors import ModelError, UsageError
from progopt.optimizers.ir import Program, Tensor, Value
from progopt.optimizers.ir.files import FileTensor, SourceFile

_MODEL_SUFFIXES = (".pdmodel", ".json")
_PLAIN_MODEL, _PLAIN_PARAMS = "__model__", "__params__"  # The usual names in a 1.x folder.


def read_bytes(path: Path) -> bytes:
    file = SourceFile(path)
    if file.size >= 1 << 31:
        raise ModelError(f"cannot read {path}: it is larger than the 2 GB that a Paddle program can take")
    return file.read(0, file.size)


def _own_params_name(model_name: str) -> str:
    return (Path(model_name).stem if model_name.endswith(_MODEL_SUFFIXES) else model_name) + ".pdiparams"


@dataclass
class Storage:
    """Where a program's parameters were found, so that they are written in the same way."""

    model: Path
    combined: Path | None = None
    separate: list[Path] = field(default_factory=list)
    info: Info | None = None
    read_names: dict[Value, str] = field(default_factory=dict)

    @property
    def files(self) -> list[Path]:
        params = [self.combined] if self.combined else self.separate
        return [self.model, *params, *([Path(f"{self.combined}.info")] if self.info else [])]

    def has_combined(self) -> bool:
        return any(_exists(self.model.parent / name) for name in (_own_params_name(self.model.name), _PLAIN_PARAMS))

    def is_separate(self, names: Sequence[str]) -> bool:
        """Whether this is a 1.x folder with one file for each parameter."""
        return not self.has_combined() and any(_exists(self.model.parent / name) for name in names)

    def read_separate(self, values: Sequence[Value]) -> None:
        for value in values:
            self.separate.append(self._parameter_file(value.name))
            file = SourceFile(self.separate[-1])
            records.attach(file, list(islice(records.scan(file), 2)), [value], self.model.name)

    def open_combined(self) -> tuple[SourceFile, list[FileTensor]]:
        self.combined = self._parameter_file(self._combined_name())
        if _exists(Path(f"{self.combined}.info")):
            path = self._parameter_file(f"{self.combined.name}.info")
            self.info = Info(path, read_bytes(path))
        file = SourceFile(self.combined)
        return file, list(islice(records.scan(file), limits.OPS))

    def _combined_name(self) -> str:
        own = _own_params_name(self.model.name)
        usual = [own] if self.model.suffix == ".json" else [own, _PLAIN_PARAMS]
        if found := [name for name in usual if _exists(self.model.parent / name)]:
            return found[0]
        names = [] if self.model.name.endswith(_MODEL_SUFFIXES) else self._files_of_records()
        if len(names) > 1:
            raise ModelError(
                f"cannot tell which file holds the parameters of {self.model}: {', '.join(names[:8])}",
                f"Name the right one {_PLAIN_PARAMS}, or move the others away.",
            )
        return names[0] if names else _PLAIN_PARAMS if self.model.name == _PLAIN_MODEL else own

    def _parameter_file(self, name: str) -> Path:
        return companion(self.model, name, "parameter")

    def _files_of_records(self) -> list[str]:
        """In a 1.x folder, the name of the combined file is the user's choice."""
        names = []
        for path in sorted(self.model.parent.iterdir()):
            try:
                if path.is_file() and next(records.scan(SourceFile(self._parameter_file(path.name))), None):
                    names.append(path.name)
            except ModelError:
                continue
        return names

    def plan(self, program: Program, layout: Layout, model: bytes, stored: Mapping[str, Value]) -> list[OutputFile]:
        """All files of a program whose model file holds `model`, and whose parameters are `stored` by name."""
        if layout.external_data is not None:
            raise UsageError(
                "--external-data and --no-external-data apply only to ONNX models",
                "Paddle always keeps its parameters beside the model. Leave the flag out.",
            )
        files = [OutputFile(layout.name, [model])]
        tensors = {name: _data_of(stored[name]) for name in sorted(stored)}
        # Under another name the model may lie beside its source, whose files must not be overwritten.
        if self.separate and layout.name in (self.model.name, _PLAIN_MODEL):
            files += [OutputFile(name, records.pieces(tensor)) for name, tensor in tensors.items()]
        elif tensors:
            name = self._params_name(layout.name)
            files.append(OutputFile(name, [piece for tensor in tensors.values() for piece in records.pieces(tensor)]))
            if self.info:
                old_names = {name: self.read_names.get(stored[name], "") for name in tensors}
                is_same = old_names == {name: name for name in self.read_names.values()}
                files.append(OutputFile(f"{name}.info", [self.info.raw if is_same else self.info.updated(old_names)]))
        return files + (self._plan_configs(program) if layout.into_folder else [])

    def _params_name(self, model_name: str) -> str:
        if self.combined and model_name == self.model.name:
            return self.combined.name
        return _PLAIN_PARAMS if model_name == _PLAIN_MODEL else _own_params_name(model_name)

    def _plan_configs(self, program: Program) -> list[OutputFile]:
        files = []
        for path in sorted(self.model.parent.glob("*.y*ml")):
            if path.suffix not in (".yml", ".yaml") or not path.is_file():
                continue
            text = read_bytes(companion(self.model, path.name, "config"))
            files.append(OutputFile(path.name, [text], is_model=False))
            for note in program.notes:
                if note.kind == "renamed-output" and _mentions(text, note.before):
                    warning = (
                        f"{path.name} names the output '{note.before}', which is now '{note.after}'. "
                        "Update that file, or export with --keep-output-names."
                    )
                    program.warnings += [warning] if warning not in program.warnings else []
        return files


def _data_of(value: Value) -> Tensor:
    if value.data is None:
        raise UsageError(f"cannot save the program: '{value.name}' is persistable, but has no data")
    return value.data


def _mentions(text: bytes, name: str) -> bool:
    return re.search(rb"(?<![\w./])" + re.escape(name.encode()) + rb"(?![\w./])", text) is not None


def _exists(path: Path) -> bool:
    """Also true for a broken link, which is then reported as missing."""
    try:
        path.lstat()
    except (OSError, ValueError):
        return False
    return True
