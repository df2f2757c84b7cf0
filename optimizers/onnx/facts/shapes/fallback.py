"""onnx's own inference, one node at a time, for the ops that have none of ours."""

from __future__ import annotations

from onnx import NodeProto, checker, helper, numpy_helper, shape_inference

from progopt.optimizers import limits
from progopt.optimizers.ir import ABSENT, Block, Op, Tensor
from progopt.optimizers.ir.dims import Dim, unknown_size
from progopt.optimizers.onnx.facts.shapes.inference import Fact
from progopt.optimizers.onnx.model.operands import MOST_CONTENT
from progopt.optimizers.onnx.model.records import encode_plain, set_op_type
from progopt.optimizers.onnx.model.semantics import OnnxSemantics
from progopt.optimizers.onnx.model.types import declared_type, type_proto

# For other ops only the type is taken: their rules in onnx and in the runtimes may disagree at the edges.
TRUSTED_SHAPES = frozenset(
    [
        "QLinearConv",
        "QLinearMatMul",
        "DepthToSpace",
        "SpaceToDepth",
        "TopK",
        "OneHot",
        "GridSample",
        "ReverseSequence",
        "MeanVarianceNormalization",
        "RandomNormal",
        "RandomUniform",
        "Det",
        "NonMaxSuppression",
        "RoiAlign",
        "Compress",
        "ai.onnx.ml::LabelEncoder",
        "ai.onnx.ml::CategoryMapper",
    ]
)


def infer_with_onnx(op: Op, dialect: OnnxSemantics) -> list[Fact]:
    expected = dialect.signature(op.type)
    if expected is None or any(isinstance(value, Block | Tensor) for value in op.attrs.values()):
        return []
    node = NodeProto(attribute=[encode_plain(name, value) for name, value in op.attrs.items()])
    set_op_type(node, op.type)
    node.output[:] = ["" if value is ABSENT else f"y{index}" for index, value in enumerate(op.outputs)]
    labels: dict[Dim, str] = {}
    types, data = {}, {}
    for index, value in enumerate(op.inputs):
        node.input.append(name := "" if value is ABSENT else f"x{index}")
        if name:
            if value.dtype is None:
                return []
            dims = value.dims if op.type in TRUSTED_SHAPES else None
            named = (d if isinstance(d, int) else labels.setdefault(d, f"d{len(labels)}") for d in dims or ())
            shape = None if dims is None else tuple(named)
            types[name] = type_proto(value.dtype, shape)
            if shape is not None and value.constant and value.constant.size <= MOST_CONTENT:
                data[name] = numpy_helper.from_array(value.constant.array())
    imports = [helper.make_opsetid(domain, version) for domain, version in dialect.opsets.items()]
    try:
        found = shape_inference.infer_node_outputs(expected.schema, node, types, data, opset_imports=imports)
    except (shape_inference.InferenceError, checker.ValidationError, RuntimeError):
        return []
    sizes: dict[int | str | None, Dim] = {label: dim for dim, label in labels.items()}
    facts = []
    for name in node.output:
        dtype, result = declared_type(found[name]) if name in found else (None, None)
        if result is None or op.type not in TRUSTED_SHAPES or len(result) > limits.RANK:
            facts.append(Fact(dtype))
        else:
            known = (d if isinstance(d, int) and d >= 0 else sizes.get(d) or unknown_size() for d in result)
            facts.append(Fact(dtype, tuple(known)))
    return facts
