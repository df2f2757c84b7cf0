"""Which record belongs to which variable of a ProgramDesc, also where a rename has damaged its declaration."""

from __future__ import annotations

import re
from collections.abc import Sequence

from progopt.exporter.formats.paddle import records
from progopt.exporter.formats.paddle.storage import Storage
from progopt.optimizers.errors import ModelError
from progopt.optimizers.ir import Program, Value
from progopt.optimizers.paddle import dtypes

_LOAD_SUFFIX = re.compile(r"(\.load_\d+|@LOADED)+$")


def has_record(value: Value) -> bool:
    if value.record is None:
        return value.persistable
    is_stored = value.persistable or (value.record.is_damaged and value.data is not None)
    return is_stored and value.record.kind not in dtypes.UNSTORED_KINDS


def load_weights(program: Program, storage: Storage) -> None:
    variables = [value for block in program.blocks for value in block.vars.values()]
    stored = [value for value in variables if has_record(value)]
    for value in stored:
        if value.dtype is None:
            raise ModelError(
                f"cannot read the persistable variable '{value.name}' of {storage.model.name}",
                "It is not a dense tensor of a known type, and progopt reads no other parameters.",
            )
    proper = {value.name: value for value in reversed(stored)}  # Several blocks may declare one weight.
    blank = [value for value in variables if value.record.is_damaged and not (value.writers or value.name in proper)]
    needed = [value for value in blank if any(not user.blocks for user in value.users)]
    if proper or any(map(_is_renamed, needed)) or (needed and storage.has_combined()):
        if storage.is_separate([*proper, *(value.name for value in needed)]):
            storage.read_separate(_by_name([*proper.values(), *filter(_is_renamed, needed)]))
        else:
            _read_combined(storage, proper, blank, needed)
    for value in stored:
        value.data = proper[value.name].data
    storage.read_names = {value: value.name for value in variables if value.data}


def _read_combined(storage: Storage, proper: dict[str, Value], blank: list[Value], needed: list[Value]) -> None:
    file, tensors = storage.open_combined()
    spare = len(tensors) - len(proper)
    renamed = [value for value in needed if _is_renamed(value)]
    if spare == 0 and all(_original_name(value) in proper for value in renamed):
        records.attach(file, tensors, _by_name(list(proper.values())), storage.model.name)
        for value in renamed:
            value.record.origin = proper[_original_name(value)]
        return
    damaged = next((group for group in (needed, blank) if group and len(group) == spare), [])
    if needed and not damaged:
        reason = (
            f"{file.path.name} holds {len(tensors)} records, but the model has {len(proper)} sound "
            f"and {len(needed)} damaged weights."
        )
        raise _in_doubt(storage, needed, reason)
    values = _by_name([*proper.values(), *damaged])
    if storage.info:
        if unnamed := [value for value in damaged if value.name not in storage.info.entries]:
            raise _in_doubt(storage, unnamed, f"{file.path.name}.info does not list it among the stored weights.")
    elif damaged and values != sorted(values, key=_original_name):
        raise _in_doubt(storage, damaged, "Records have no names, and their order differs before and after the rename.")
    records.attach(file, tensors, values, storage.model.name)


def _by_name(values: Sequence[Value]) -> list[Value]:
    return sorted(values, key=lambda value: value.name)


def _original_name(value: Value) -> str:
    return _LOAD_SUFFIX.sub("", value.name)


def _is_renamed(value: Value) -> bool:
    return _original_name(value) != value.name


def _in_doubt(storage: Storage, damaged: Sequence[Value], reason: str) -> ModelError:
    return ModelError(
        f"cannot repair weight '{damaged[0].name}' of {storage.model.name}: its record cannot be matched beyond doubt",
        reason,
        records.SAME_EXPORT,
    )
