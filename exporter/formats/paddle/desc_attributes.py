"""The attributes of a ProgramDesc op as plain Python values."""

from __future__ import annotations

from typing import Any

from progopt.exporter.formats.paddle.schema import ATTRIBUTE_FIELDS, REPEATED_FIELDS
from progopt.optimizers.errors import UsageError

SCOPE = "op_namescope"  # Only a label. It stays in the record, so that it does not make equal ops differ.
_TYPE_NUMBERS = {field: number for number, field in ATTRIBUTE_FIELDS.items()}
_FIELDS_BY_CLASS = {bool: ("b", "bools"), int: ("i", "ints"), float: ("f", "floats"), str: ("s", "strings")}
_SCALAR_FIELDS = {1: "b", 2: "i", 3: "r"}


def decode(attr: Any) -> Any:
    field = ATTRIBUTE_FIELDS.get(attr.type)
    if field is None:
        return attr.SerializeToString()
    value = getattr(attr, field)
    if field == "scalar":
        return _decode_scalar(value)
    if field == "scalars":
        return tuple(map(_decode_scalar, value))
    return tuple(value) if field in REPEATED_FIELDS else value


def _decode_scalar(scalar: Any) -> Any:
    field = _SCALAR_FIELDS.get(scalar.type)
    return getattr(scalar, field) if field else complex(scalar.c.real, scalar.c.imaginary)


def encode(attr: Any, value: Any) -> None:
    """Store `value` in `attr`, which keeps its type if it has one."""
    is_list = isinstance(value, tuple | list)
    try:
        field = ATTRIBUTE_FIELDS[attr.type] if attr.HasField("type") else None
        if field is None or field.startswith("scalar"):
            attr.ClearField(field or "type")
            field = _FIELDS_BY_CLASS[type(next(iter(value), 0) if is_list else value)][is_list]
        attr.type = _TYPE_NUMBERS[field]
        if field in REPEATED_FIELDS:
            getattr(attr, field)[:] = value
        else:
            setattr(attr, field, value)
    except (KeyError, TypeError, ValueError) as error:
        raise UsageError(
            f"the attribute '{attr.name}' cannot hold {value!r}", "Give it a value of its type."
        ) from error
