"""Tables whose rows each make one small change to a model, so that a near miss shows which guard it breaks."""

from dataclasses import dataclass, field

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.onnx.harness import parse


@dataclass
class Row:
    expected: str | None
    changes: dict[str, str] = field(default_factory=dict)  # Pieces of the model's text, and what takes their place.
    opset: int = 17
    ir_version: int = 10
    half: bool = False  # Every float is a float16.
    quantized: bool = False  # A quantizer reads the first output.
    output: str = ""  # This float is an output as well.
    nested: int = 0  # So many of the last nodes run in a branch of an If.

    def model(self, text):
        for old, new in self.changes.items():
            assert old in text
            text = text.replace(old, new)
        model = parse(text, self.opset, self.ir_version)
        graph = model.graph
        if self.output:
            graph.output.append(_entry(self.output))
        if self.nested:
            _nest(graph, self.nested)
        if self.quantized:
            graph.node.append(helper.make_node("DynamicQuantizeLinear", [graph.output[0].name], ["q_", "s_", "z_"]))
            graph.output.append(_entry("q_", TensorProto.UINT8))
        if self.half:
            _halve(graph)
        if self.ir_version < 4:
            graph.input.extend(_entry(each.name, each.data_type, each.dims) for each in graph.initializer)
        return model


def table(text, rows):
    """Parametrizes a test with `model` and `expected`."""
    cases = [pytest.param(row.model(text), row.expected, id=name) for name, row in rows.items()]
    return pytest.mark.parametrize(("model", "expected"), cases)


def _entry(name, dtype=TensorProto.FLOAT, shape=None):
    return helper.make_tensor_value_info(name, dtype, shape)


def _nest(graph, count):
    name, nodes = graph.output[0].name, graph.node[-count:]
    nodes[-1].output[0] = "then_"
    taken = helper.make_graph(nodes, "then", [], [_entry("then_")])
    other = onnx.parser.parse_graph("else () => (float[] else_) { else_ = Constant<value = float {7}>() }")
    del graph.node[-count:]
    graph.node.append(helper.make_node("If", ["if_"], [name], then_branch=taken, else_branch=other))
    graph.input.append(_entry("if_", TensorProto.BOOL, []))


def _halve(graph):
    for entry in (*graph.input, *graph.output):
        if entry.type.tensor_type.elem_type == TensorProto.FLOAT:
            entry.type.tensor_type.elem_type = TensorProto.FLOAT16
    for tensor in graph.initializer:
        if tensor.data_type == TensorProto.FLOAT:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float16), tensor.name))
