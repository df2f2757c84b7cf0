"""What the ONNX standard says of each op at an opset."""

from __future__ import annotations

import enum
import functools
import json
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias, cast

from onnx import AttributeProto, TensorProto, defs

from progopt.optimizers.errors import ModelError
from progopt.optimizers.ir import ABSENT, Op
from progopt.optimizers.onnx.model.types import code_of

OLDEST_OPSET = 7  # Before it, broadcasting followed other rules.
# Asking onnx for one schema makes it build them all, which is a twentieth of a typical export. Released opsets do not
# change, so tools/write_signatures.py has put them in a table.
TABLED_OPSETS = range(OLDEST_OPSET, 25)
TABLE = Path(__file__).with_name("signatures.json")
# What the schemas say in words alone.
_BROADCASTS_SINCE = dict.fromkeys(["Max", "Min", "Sum", "Mean"], 8)
_NEGATIVE_AXES_OPSET = 11
_COUNTED_FROM_THE_FRONT = ("Squeeze", "Unsqueeze", "Flatten", "Concat", "Split", "Slice", "Softmax", "LogSoftmax")


# The version, whether it is deprecated, and the least and most inputs and outputs. Then for each input, whether it is
# required and a bit for the code of each element type; and for each attribute, its type, whether it is required,
# and its default if that is an integer.
Row: TypeAlias = tuple[int, bool, int, int, int, int, list[tuple[bool, int]], dict[str, tuple[int, bool, int | None]]]


class Signature:
    def __init__(self, op_type: str, row: Row) -> None:
        self._op_type = op_type
        self._version, self.is_deprecated, least_inputs, most_inputs, least_outputs, most_outputs = row[:6]
        formals, attributes = row[6:]
        self.inputs, self.outputs = range(least_inputs, most_inputs + 1), range(least_outputs, most_outputs + 1)
        self.required_inputs = [is_required for is_required, _ in formals]  # The last stands for all further ones.
        self.input_types = [bits for _, bits in formals]
        self.attribute_types = {name: code for name, (code, _, _) in attributes.items()}
        self.required_attributes = [name for name, (_, is_required, _) in attributes.items() if is_required]
        self.defaults = {name: default for name, (_, _, default) in attributes.items() if default is not None}

    @functools.cached_property
    def schema(self) -> defs.OpSchema:
        domain, _, name = self._op_type.rpartition("::")
        return defs.get_schema(name, self._version, domain)


@functools.cache
def signature(op_type: str, opset: int) -> Signature | None:
    if "::" in op_type or opset not in TABLED_OPSETS:
        row = row_of(op_type, opset)
    else:
        row = next((each for each in _tabled_rows(op_type) if each[0] <= opset), None)
    return Signature(op_type, row) if row else None


def _tabled_rows(op_type: str) -> list[Row]:
    """Each op has a line, and only those of a model's own ops are parsed."""
    return cast(list[Row], json.loads(_lines().get(f'"{op_type}"', "[]").removesuffix(",")))


@functools.cache
def _lines() -> dict[str, str]:
    return dict(line.split(":", 1) for line in TABLE.read_text("utf-8").splitlines()[1:-1])


def row_of(op_type: str, opset: int) -> Row | None:
    """As the installed onnx has it."""
    domain, _, name = op_type.rpartition("::")
    if domain not in ("", "ai.onnx.ml"):
        return None
    if not 0 < opset <= (defs.onnx_ml_opset_version() if domain else defs.onnx_opset_version()):
        return None
    try:
        schema = defs.get_schema(name, opset, domain)
    except defs.SchemaError:
        return None
    optional = defs.OpSchema.FormalParameterOption.Optional
    formals = [(formal.option != optional, _type_bits(formal.types)) for formal in schema.inputs]
    attributes = {
        key: (cast(enum.Enum, each.type).value, each.required, _integer(each.default_value))
        for key, each in sorted(schema.attributes.items())
    }
    counts = schema.min_input, schema.max_input, schema.min_output, schema.max_output
    return schema.since_version, schema.deprecated, *counts, formals, attributes


def _type_bits(types: Iterable[str]) -> int:
    """Of the elements of a tensor, or of a container of tensors."""
    names = {text.rpartition("(")[2].rstrip(")").upper() for text in types}
    return sum(1 << code for name, code in TensorProto.DataType.items() if name in names)


def _integer(default: AttributeProto) -> int | None:
    return default.i if default.type == AttributeProto.INT else None


def _wrong_count(op: Op, expected: Signature) -> str | None:
    if len(op.inputs) not in expected.inputs:
        return f"it cannot take {len(op.inputs)} inputs"
    if len(op.outputs) not in expected.outputs:
        return f"it cannot have {len(op.outputs)} outputs"
    for name in expected.required_attributes:
        if name not in op.attrs:
            return f"it lacks the attribute '{name}'"
    return None


def fault_of(op: Op, opset: int) -> str | None:
    """How an op that a rule has made breaks its schema."""
    expected = signature(op.type, opset)
    assert expected
    if fault := _wrong_count(op, expected):
        return fault
    if unknown := op.attrs.keys() - expected.attribute_types.keys():
        return f"it has no attribute '{min(unknown)}'"
    formals = expected.input_types
    for index, value in enumerate(op.inputs):
        if value.dtype is not None and not formals[min(index, len(formals) - 1)] >> code_of(value.dtype) & 1:
            return f"input {index} cannot be {value.dtype}"
    if opset < _BROADCASTS_SINCE.get(op.type, 0) and len(op.inputs) > 1:
        shapes = {value.dims for value in op.inputs}
        return "it does not broadcast" if len(shapes) > 1 or None in shapes else None
    if opset < _NEGATIVE_AXES_OPSET and op.record is None and op.type in _COUNTED_FROM_THE_FRONT:
        return "an axis is negative" if min((*op.attrs.get("axes", ()), op.attrs.get("axis", 0))) < 0 else None
    return None


def is_understood(op: Op, expected: Signature) -> bool:
    """Whether rules can rely on the op's operands and attributes. Refuses an op that no runtime could load."""
    if fault := _wrong_count(op, expected):
        raise ModelError(
            f"{op.label} is invalid: {fault} at this model's opset",
            "Export the model again, or check the tool that last changed its ops or its opset.",
        )
    if op.attrs and op.record:
        for name, code in op.record.types:
            if name in op.attrs and expected.attribute_types.get(name) != code:
                return False
        for value in op.attrs.values():
            if isinstance(value, AttributeProto) and value.ref_attr_name:
                return False
    if ABSENT in op.inputs:
        last = len(expected.required_inputs) - 1
        if any(value is ABSENT and expected.required_inputs[min(index, last)] for index, value in enumerate(op.inputs)):
            return op.type in ("Loop", "Resize")  # Exporters leave out what these ops' schemas call required.
    return bool(op.outputs) and (op.outputs[0] is not ABSENT or op.type in ("LSTM", "GRU", "RNN"))
