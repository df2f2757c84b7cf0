"""The bodies that the ONNX standard gives many of its ops."""

from __future__ import annotations

from typing import Any

from onnx import AttributeProto, FunctionProto, NodeProto, TypeProto, defs, helper, numpy_helper

from progopt.optimizers.ir import ABSENT, ArrayTensor, Op, Value
from progopt.optimizers.onnx.emit import build
from progopt.optimizers.onnx.lower.words import cast, dtype_of, lowers
from progopt.optimizers.onnx.model import schemas
from progopt.optimizers.onnx.model.op_sets import BROADCASTING, MOVES, POINTWISE, REDUCTIONS
from progopt.optimizers.onnx.model.operands import ints
from progopt.optimizers.onnx.model.records import constant_data, decode_plain, encode_plain
from progopt.optimizers.onnx.model.types import DTYPES, is_plain_number, type_proto
from progopt.optimizers.rewriter import Declined, Rewriter

# Their bodies are tested to compute what onnxruntime's kernels do.
_OPS = """
Attention BlackmanWindow CastLike Celu CenterCropPad DynamicQuantizeLinear Elu Gelu HammingWindow HannWindow
LogSoftmax Mish ReduceLogSum Selu Shrink Softmax Softsign
Swish ThresholdedRelu
"""
# Where these fit an opset's schema, they mean there what they mean in a body for a later one.
_SAME_IN_ALL_OPSETS = POINTWISE | BROADCASTING | {*MOVES, *REDUCTIONS, "Cast", "Concat", "MatMul", "Shape", "Size"}


@lowers(*_OPS.split(), exact=False)
def expand_standard_function(op: Op, rw: Rewriter) -> list[Value] | None:
    """Gelu, Mish, Attention and the like -> the body that the ONNX standard gives them"""
    if op.kind == "Attention" and op.outputs[3:]:  # The body masks those scores with another number.
        return None
    if not all(is_plain_number(value.dtype) for value in op.inputs if value is not ABSENT):
        return None
    signature = schemas.signature(op.type, build.opset(rw))
    if signature is None or (found := _body(op, signature.schema, build.opset(rw))) is None:
        return None
    body, version = found
    given = {
        name: decode_plain(each.default_value)
        for name, each in signature.schema.attributes.items()
        if each.default_value.type
    }
    values = {name: op.optional(index) or ABSENT for index, name in enumerate(body.input)} | {"": ABSENT}
    for node in body.node:
        attrs = _attributes(node, given | op.attrs)
        results = _make(rw, node, [values[name] for name in node.input], attrs, version)
        values.update((name, value) for name, value in zip(node.output, results, strict=True) if name)
    return [values.get(name, ABSENT) for name in body.output[: len(op.outputs)]]


def _body(op: Op, schema: defs.OpSchema, opset: int) -> tuple[FunctionProto, int] | None:
    """The body for the model's opset, or else for the next that has one, and that opset."""
    if schema.since_version < 13 and op.type.endswith("Softmax"):
        return None
    stated: Any = schema  # Its stub lacks these members.
    versions = stated.all_function_opset_versions
    if not versions:
        later = schemas.signature(op.type, opset + 1)
        is_same_op = later and op.type in POINTWISE
        return _body(op, later.schema, opset + 1) if later and is_same_op else None
    version = max((each for each in versions if each <= opset), default=min(versions))
    if version not in stated.context_dependent_function_opset_versions:
        return FunctionProto.FromString(stated.get_function_with_opset_version(version)), version
    inputs, outputs = (["" if value is ABSENT else "v" for value in side] for side in (op.inputs, op.outputs))
    node = helper.make_node(op.type, inputs, outputs)
    node.attribute.extend(encode_plain(name, value) for name, value in op.attrs.items())
    types = [TypeProto() if value is ABSENT else _type_of(value) for value in op.inputs]
    text = stated.get_context_dependent_function_with_opset_version(
        version, node.SerializeToString(), [each.SerializeToString() for each in types]
    )
    return (FunctionProto.FromString(text), version) if text else None


def _type_of(value: Value) -> TypeProto:
    shape = None if value.dims is None else tuple(dim if isinstance(dim, int) else None for dim in value.dims)
    return type_proto(dtype_of(value), shape)


def _attributes(node: NodeProto, given: dict[str, Any]) -> dict[str, Any]:
    attrs = {}
    for attribute in node.attribute:
        if attribute.ref_attr_name:
            if attribute.ref_attr_name in given:
                attrs[attribute.name] = given[attribute.ref_attr_name]
        elif attribute.type == AttributeProto.TENSOR:
            attrs[attribute.name] = ArrayTensor(numpy_helper.to_array(attribute.t))
        elif attribute.type == AttributeProto.GRAPH:
            raise Declined("its body branches")
        else:
            attrs[attribute.name] = decode_plain(attribute)
    return attrs


def _make(rw: Rewriter, node: NodeProto, inputs: list[Value], attrs: dict[str, Any], version: int) -> list[Value]:
    kind = node.op_type
    if kind == "Constant":
        data = constant_data(attrs)
        assert data
        return [rw.constant(data)]
    if kind == "Identity":
        return inputs
    if kind in ("Cast", "CastLike"):
        dtype = DTYPES[attrs["to"]] if kind == "Cast" else dtype_of(inputs[1])
        return [rw.constant(data.array().astype(dtype)) if (data := inputs[0].constant) else cast(rw, inputs[0], dtype)]
    own, meant = (schemas.signature(kind, opset) for opset in (build.opset(rw), version))
    if own is None or meant is None:
        raise Declined(f"the opset has no {kind}")
    if own.schema.since_version < meant.schema.since_version and kind not in _SAME_IN_ALL_OPSETS:
        raise Declined(f"{kind} may mean something else in this opset")
    if kind in REDUCTIONS and (axes := attrs.pop("axes", None) or ints(inputs[1] if inputs[1:] else None)):
        return [build.with_axes(rw, kind, inputs[0], axes, **attrs)]
    if rw.target.falls_back:  # Two ops that run elsewhere are worse than one.
        return rw.ops(kind, inputs, len(node.output), attrs)
    return rw.add(Op(kind, inputs, (), attrs), len(node.output))  # If the target lacks it, it is lowered in turn.
