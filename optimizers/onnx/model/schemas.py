"""What the ONNX standard says of each op at an opset."""

from __future__ import annotations

import enum
import functools
from typing import NamedTuple, cast

from onnx import AttributeProto, defs

from progopt.optimizers.errors import ModelError
from progopt.optimizers.ir import ABSENT, Op

OLDEST_OPSET = 7  # Before it, broadcasting followed other rules.
NEWEST_OPSET = defs.onnx_opset_version()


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


def is_understood(op: Op, expected: Signature) -> bool:
    """Whether rules can rely on the op's operands and attributes. Refuses an op that no runtime could load."""
    fault = ""
    if len(op.inputs) not in expected.inputs:
        fault = f"it cannot take {len(op.inputs)} inputs"
    elif len(op.outputs) not in expected.outputs:
        fault = f"it cannot have {len(op.outputs)} outputs"
    elif missing := [name for name in expected.required_attributes if name not in op.attrs]:
        fault = f"it lacks the attribute '{missing[0]}'"
    if fault:
        raise ModelError(
            f"{op.label} is invalid: {fault} at this model's opset",
            "Export the model again, or check the tool that last changed its ops or its opset.",
        )
    if op.attrs and op.record:
        for attribute in op.record.node.attribute:
            if attribute.name in op.attrs and expected.attribute_types.get(attribute.name) != attribute.type:
                return False
        if any(isinstance(value, AttributeProto) and value.ref_attr_name for value in op.attrs.values()):
            return False
    if ABSENT in op.inputs:
        last = len(expected.schema.inputs) - 1
        if any(
            value is ABSENT and min(index, last) in expected.required_inputs for index, value in enumerate(op.inputs)
        ):
            return op.type in ("Loop", "Resize")  # Exporters leave out what these ops' schemas call required.
    return bool(op.outputs) and (op.output is not ABSENT or op.type in ("LSTM", "GRU", "RNN"))
