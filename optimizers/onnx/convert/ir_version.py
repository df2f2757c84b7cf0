"""A runtime refuses a file whose IR version is newer than it knows, whatever the opset."""

from __future__ import annotations

from onnx import ModelProto, TensorProto, helper

from progopt.optimizers.ir import Program
from progopt.optimizers.onnx.model.records import declarations
from progopt.optimizers.onnx.model.types import code_of

_WEIGHTS_APART = 4  # Before it, every weight is listed as an input.
# The last element type that each version has.
_LAST_TYPES = {4: TensorProto.BFLOAT16, 9: TensorProto.FLOAT8E5M2FNUZ, 10: TensorProto.INT4}


def oldest_ir_version(program: Program) -> int:
    """The oldest that has the program's opsets, and all else that it uses."""
    model: ModelProto = program.record
    blocks, functions = program.blocks, [root.record for root in program.roots[1:]]
    code = max(
        (code_of(value.dtype) for block in blocks for value in block.vars.values() if value.dtype is not None),
        default=0,
    )
    kinds = {entry.type.WhichOneof("value") for block in blocks for _, _, entry in declarations(block)}
    uses = {
        6: any(getattr(block.record, "sparse_initializer", ()) for block in blocks),
        7: model.training_info,
        8: functions or kinds & {"optional_type", "sparse_tensor_type"},
        9: any(function.attribute_proto for function in functions),
        10: any(function.overload for function in functions),
        11: getattr(model, "configuration", ()),
    }
    return max(
        _WEIGHTS_APART,
        helper.find_min_ir_version_for(list(model.opset_import), ignore_unknown=True),
        next((version for version, last in _LAST_TYPES.items() if code <= last), model.ir_version),
        5 if model.graph.quantization_annotation else 0,
        *(version for version, used in uses.items() if used),
    )
