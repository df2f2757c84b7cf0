"""ONNX models that keep their data in each place and form that the format allows."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node

from tests.files.helpers import linear, matrix, model_of, weight

UNKNOWN_FIELD = b"\xc2\x3e\x03abc"  # Field 1000, three bytes long.
OPSETS = [helper.make_opsetid("", 18), helper.make_opsetid("local", 1)]


def in_constant():
    return model_of([make_node("Constant", [], ["w"], value=weight()), make_node("MatMul", ["x", "w"], ["y"])])


def in_subgraphs():
    def branch(name, seed):
        node = make_node("MatMul", ["x", f"{name}_w"], [name])
        return helper.make_graph([node], name, [], [matrix(name)], [weight(f"{name}_w", seed)])

    model = model_of([make_node("If", ["flag"], ["y"], then_branch=branch("a", 1), else_branch=branch("b", 2))])
    model.graph.input.append(helper.make_tensor_value_info("flag", TensorProto.BOOL, []))
    return model


def in_function():
    function = helper.make_function("local", "F", ["x"], ["y"], in_constant().graph.node, OPSETS[:1])
    return model_of([make_node("F", ["x"], ["y"], domain="local")], functions=[function], opset_imports=OPSETS)


def in_custom_op():
    node = make_node("Mystery", ["x", "", "x"], ["y", ""], domain="local", tables=[weight(), weight("v", 1)])
    node.attribute.extend(helper.make_attribute(*pair) for pair in {"s": b"\xff", "f": [0.1], "t": ["a"]}.items())
    return model_of([node], opset_imports=OPSETS)


def in_untyped_attribute():
    model = in_custom_op()
    model.graph.node[0].attribute[0].ClearField("type")
    return model


def in_float_data():
    model = linear()
    model.graph.initializer[0].CopyFrom(helper.make_tensor("w", TensorProto.FLOAT, [32, 32], np.arange(1024.0)))
    return model


def of_every_type():
    model = linear()
    for code in helper.get_all_tensor_dtypes():
        for size in (0, 3, 4200):
            array = np.ones(size, helper.tensor_dtype_to_np_dtype(code))
            array = np.full(size, "é", object) if code == TensorProto.STRING else array
            model.graph.initializer.append(numpy_helper.from_array(array, f"raw{code}_{size}"))
    for code in (TensorProto.INT64, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.BOOL, TensorProto.UINT64):
        for size in (4, 1100):
            model.graph.initializer.append(helper.make_tensor(f"typed{code}_{size}", code, [size], [1] * size))
    return model


def with_sparse_weight():
    model = model_of([make_node("MatMul", ["x", "w"], ["y"])])
    values, indices = np.ones(512, np.float32), np.arange(512)
    parts = numpy_helper.from_array(values, "w"), numpy_helper.from_array(indices)
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [32, 32]))
    return model


def with_unknown_fields():
    model = in_subgraphs()
    model.doc_string = "notes"
    helper.set_model_props(model, {"license": "MIT"})
    model.graph.value_info.append(matrix("gone"))
    attribute = model.graph.node[0].attribute[0]
    for message in (model, model.graph, model.graph.input[0], model.graph.node[0], attribute, *attribute.g.initializer):
        message.MergeFromString(UNKNOWN_FIELD)
    return model


def unsorted():
    return model_of([make_node("Relu", ["t"], ["y"]), make_node("MatMul", ["x", "w"], ["t"])], [weight()])


def with_weights_as_inputs():
    nodes = linear().graph.node
    return model_of(nodes, [weight()], ["w", "x"], ir_version=3, opset_imports=[helper.make_opsetid("", 8)])


def from_the_future():
    return model_of(linear().graph.node, [weight()], ir_version=99, opset_imports=[helper.make_opsetid("", 99)])


PLACES = [linear, in_constant, in_subgraphs, in_function, in_custom_op]
MODELS = [
    *PLACES,
    in_untyped_attribute,
    in_float_data,
    of_every_type,
    with_sparse_weight,
    with_unknown_fields,
    unsorted,
    with_weights_as_inputs,
    from_the_future,
]
