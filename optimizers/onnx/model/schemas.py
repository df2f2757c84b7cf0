"""What the ONNX standard says of each op at an opset."""

from __future__ import annotations

import enum
import functools
from typing import NamedTuple, cast

from onnx import AttributeProto, TensorProto, defs

from progopt.optimizers.errors import ModelError
from progopt.optimizers.ir import ABSENT, DType, Op
from progopt.optimizers.onnx.model.types import DTYPES

OLDEST_OPSET = 7  # Before it, broadcasting followed other rules.
NEWEST_OPSET = defs.onnx_opset_version()
# What the schemas say in words alone.
_BROADCASTS_SINCE = dict.fromkeys(["Max", "Min", "Sum", "Mean"], 8)
_NEGATIVE_AXES_OPSET = 11
_COUNTED_FROM_THE_FRONT = ("Squeeze", "Unsqueeze", "Flatten", "Concat", "Split", "Slice", "Softmax", "LogSoftmax")


class Signature(NamedTuple):
    schema: defs.OpSchema
    inputs: range
    outputs: range
    required_inputs: tuple[int, ...]
    attribute_types: dict[str, int]
    required_attributes: tuple[str, ...]
    defaults: dict[str, int]  # Of the integer attributes.


@functools.cache
def signature(op_type: str, opset: int) -> Signature | None:
    domain, _, name = op_type.rpartition("::")
    if domain not in ("", "ai.onnx.ml") or not 0 < opset <= (defs.onnx_ml_opset_version() if domain else NEWEST_OPSET):
        return None
    try:
        schema = defs.get_schema(name, opset, domain)
    except defs.SchemaError:
        return None
    optional = defs.OpSchema.FormalParameterOption.Optional
    attributes = schema.attributes
    return Signature(
        schema,
        range(schema.min_input, schema.max_input + 1),
        range(schema.min_output, schema.max_output + 1),
        tuple(index for index, formal in enumerate(schema.inputs) if formal.option != optional),
        {name: cast(enum.Enum, attribute.type).value for name, attribute in attributes.items()},
        tuple(name for name, attribute in attributes.items() if attribute.required),
        {name: a.default_value.i for name, a in attributes.items() if a.default_value.type == AttributeProto.INT},
    )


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
    formals = _formal_types(op.type, opset)
    for index, value in enumerate(op.inputs):
        if value.dtype is not None and value.dtype not in formals[min(index, len(formals) - 1)]:
            return f"input {index} cannot be {value.dtype}"
    if opset < _BROADCASTS_SINCE.get(op.type, 0) and len(op.inputs) > 1:
        shapes = {value.dims for value in op.inputs}
        return "it does not broadcast" if len(shapes) > 1 or None in shapes else None
    if opset < _NEGATIVE_AXES_OPSET and op.record is None and op.type in _COUNTED_FROM_THE_FRONT:
        return "an axis is negative" if min((*op.attrs.get("axes", ()), op.attrs.get("axis", 0))) < 0 else None
    return None


@functools.cache
def _formal_types(op_type: str, opset: int) -> list[frozenset[DType]]:
    """The element types that each input takes, in a tensor or in a container of tensors."""
    expected = signature(op_type, opset)
    assert expected
    names = (
        {text.rpartition("(")[2].rstrip(")").upper() for text in formal.types} for formal in expected.schema.inputs
    )
    codes = dict(TensorProto.DataType.items())
    return [frozenset(DTYPES[codes[name]] for name in each if name in codes) for each in names]


def is_understood(op: Op, expected: Signature) -> bool:
    """Whether rules can rely on the op's operands and attributes. Refuses an op that no runtime could load."""
    if fault := _wrong_count(op, expected):
        raise ModelError(
            f"{op.label} is invalid: {fault} at this model's opset",
            "Export the model again, or check the tool that last changed its ops or its opset.",
        )
    if op.attrs and op.record:
        for attribute in op.record.node.attribute[:]:
            if (name := attribute.name) in op.attrs and expected.attribute_types.get(name) != attribute.type:
                return False
        for value in op.attrs.values():
            if isinstance(value, AttributeProto) and value.ref_attr_name:
                return False
    if ABSENT in op.inputs:
        last = len(expected.schema.inputs) - 1
        if any(
            value is ABSENT and min(index, last) in expected.required_inputs for index, value in enumerate(op.inputs)
        ):
            return op.type in ("Loop", "Resize")  # Exporters leave out what these ops' schemas call required.
    return bool(op.outputs) and (op.output is not ABSENT or op.type in ("LSTM", "GRU", "RNN"))
