"""The facts about one model that reports and gates use, and how two models' facts differ."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import field
from pathlib import Path
from typing import TYPE_CHECKING

from progopt.optimizers.host.records import FrozenRecord
from progopt.optimizers.ir.declared import dtype_name, type_text

if TYPE_CHECKING:
    from progopt.exporter.formats.base import OutputFile
    from progopt.optimizers.ir import Program, Value

Dims = Sequence[int | str | None]


class Port(FrozenRecord):
    """An input or an output, as the model declares it."""

    name: str
    dtype: str | None
    shape: Dims | None

    @property
    def type(self) -> str:
        return type_text(self.dtype, self.shape)


class StoredFile(FrozenRecord):
    """One of a model's files."""

    name: str
    bytes: int
    sha256: str | None = None  # Only when a report is asked for, since it costs a pass over the weights.


class Summary(FrozenRecord):
    """One model, as it is stored."""

    path: str
    format: str
    description: str
    ops: int
    ops_by_type: dict[str, int]
    bytes: int
    files: list[StoredFile]
    inputs: list[Port]
    outputs: list[Port]
    data_ops_by_type: dict[str, int] = field(default_factory=dict)  # Such as ONNX's Constant. Not part of `ops`.


def summarize(program: Program, path: Path, files: list[StoredFile]) -> Summary:
    dialect = program.dialect
    counts = dict(sorted(program.op_counts().items()))
    return Summary(
        path=str(path),
        format=program.format,
        description=dialect.describe(program),
        ops=sum(counts.values()),
        ops_by_type=counts,
        bytes=sum(file.bytes for file in files),
        files=files,
        inputs=_ports(dialect.inputs(program)),
        outputs=_ports(dialect.outputs(program)),
        data_ops_by_type=dict(Counter(op.type for op in program.walk() if op.type in dialect.data_ops)),
    )


def summarize_stored(program: Program, *, with_hashes: bool, path: Path | None = None) -> Summary:
    """Of a program that was just read. `path` is where it will be, if that is not where it is."""
    folder = program.files[0].parent
    files = [
        StoredFile(
            (file.relative_to(folder) if file.is_relative_to(folder) else file).as_posix(),
            file.stat().st_size,
            _hash_file(file) if with_hashes else None,
        )
        for file in program.files
    ]
    return summarize(program, path or program.files[0], files)


def planned_files(files: Iterable[OutputFile], *, with_hashes: bool) -> list[StoredFile]:
    return [
        StoredFile(file.name, file.size, _hash_pieces(file.stream()) if with_hashes else None)
        for file in files
        if file.is_model
    ]


def _hash_file(path: Path) -> str:
    import hashlib

    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hash_pieces(pieces: Iterable[bytes | memoryview]) -> str:
    import hashlib

    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()


def _ports(named: list[tuple[str, Value]]) -> list[Port]:
    return [
        Port(name, dtype_name(value.dtype), None if value.shape is None else list(value.shape)) for name, value in named
    ]


def interface_changes(before: Summary, after: Summary) -> list[str]:
    """One sentence for each difference that a caller would notice."""
    return _port_changes("input", before.inputs, after.inputs) + _port_changes("output", before.outputs, after.outputs)


def _port_changes(role: str, before: list[Port], after: list[Port]) -> list[str]:
    old, new = {port.name: port for port in before}, {port.name: port for port in after}
    # A port that keeps its place and its type, under a name that the other side lacks, was renamed.
    renamed = {
        first.name: second.name
        for first, second in zip(before, after, strict=False)
        if len(before) == len(after) and first.name not in new and second.name not in old and first.type == second.type
    }
    changes = []
    for name, port in old.items():
        if name in renamed:
            changes.append(f"{role} '{name}' renamed to '{renamed[name]}'")
        elif name not in new:
            changes.append(f"{role} '{name}' removed")
        elif port.type != new[name].type:
            changes.append(f"{role} '{name}': {port.type} -> {new[name].type}")
    heirs = set(renamed.values())
    changes += [
        f"{role} '{name}' added: {port.type}" for name, port in new.items() if not (name in old or name in heirs)
    ]
    if [port.name for port in before if port.name in new] != [port.name for port in after if port.name in old]:
        changes.append(f"{role}s reordered: {', '.join(port.name for port in after)}")
    return changes
