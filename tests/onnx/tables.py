"""The table that tests a rule: one model, and rows that each change it a little and say which ops the rule leaves.

    @table(Graph("float[N,4] x", ops="t = Max(x, #-1.0)  y = Min(t, #2.0)"), {
        "both bounds":   Row("Clip"),
        "crossed":       Row(KEEPS, {"#2.0": "#-2.0"}),  # Pieces of the text, and what takes their place.
        "only zero":     Row("Relu", "y = Max(x, #0.0)"),  # Other ops altogether.
        "at opset 9":    Row("Clip", opset=9),
        "for a runtime": Row("Clip", target="opencv"),
    })
    def test_fuse_clip(row):
        row.check("fuse-clip")

The model is a `Graph`, or a whole graph in ONNX text. In both, an operand may be written in place: `#2` is an int64,
`#2.0` a float, and `[0, -1]` a vector of int64, where `END` is the largest. `float[3] w = {...}` holds random numbers.
"""

import re
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import NamedTuple

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from progopt.optimizers import targets
from progopt.optimizers.rewriter import Settings
from tests.onnx.harness import check_rule, parse

END = (1 << 63) - 1


class Graph(NamedTuple):
    """Its outputs are the values named `y`, `y2` and so on."""

    inputs: str
    constants: str = ""
    ops: str = ""
    dtype: str = "float"  # Of the outputs, and of the floats written in place.

    def text(self):
        outputs = ", ".join(f"{self.dtype}[] {name}" for name in dict.fromkeys(re.findall(r"\b(y\d?)\b", self.ops)))
        return f"g ({self.inputs}) => ({outputs}) {f'<{self.constants}>' if self.constants else ''} {{ {self.ops} }}"


@dataclass
class Row:
    expected: str | None  # The op types that are left, or KEEPS.
    changes: dict[str, str] | str = field(default_factory=dict)
    _: KW_ONLY
    inputs: str | None = None  # These three take the place of a Graph's.
    constants: str | None = None
    dtype: str | None = None
    opset: int | None = None  # By default the table's, or 17.
    target: str | targets.Target | None = None  # By default the table's, or fewest-ops.
    ir_version: int = 10
    half: bool = False  # Every float is a float16.
    quantized: bool = False  # A quantizer reads the first output.
    output: str = ""  # These floats are outputs as well.
    nested: int = 0  # So many of the last nodes run in a branch of an If.
    base: Graph | str = ""  # The table's model.

    def check(self, rules, feeds=None):
        """Run a rule, a family or a list of them, as `check_rule` does. `feeds(model)` yields inputs of one's own."""
        model, target = self.model(), self.target or targets.FEWEST_OPS
        settings = Settings(target=targets.find(target) if isinstance(target, str) else target)
        return check_rule(rules, model, self.expected, inputs=feeds and list(feeds(model)), settings=settings)

    def model(self):
        model = parse(self._text(), self.opset or 17, self.ir_version)
        graph = model.graph
        graph.output.extend(_entry(name) for name in self.output.split())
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

    def _text(self):
        ops, pieces = (self.changes, {}) if isinstance(self.changes, str) else (None, self.changes)
        parts = {"inputs": self.inputs, "constants": self.constants, "ops": ops, "dtype": self.dtype}
        parts = {name: part for name, part in parts.items() if part is not None}
        if isinstance(self.base, str):
            assert not parts, "only a Graph has parts to replace"
            return _declare_literals(_replace(self.base, pieces), "float")
        graph = self.base._replace(**parts)
        return _declare_literals(_replace(graph.text(), pieces), graph.dtype)


def table(base, rows, *, opset=None, target=None):
    """Runs a test once for each `row`."""
    filled = [replace(row, base=base, opset=row.opset or opset, target=row.target or target) for row in rows.values()]
    return pytest.mark.parametrize("row", filled, ids=list(rows))


def model_text(inputs, constants, ops, dtype="float"):
    """A Graph as ONNX text, for a test that is no table."""
    return _declare_literals(Graph(inputs, constants, ops, dtype).text(), dtype)


def _replace(text, pieces):
    for old, new in pieces.items():
        assert old in text
        text = text.replace(old, new)
    return text


def _declare_literals(text, dtype):
    declared = []

    def declare(match):
        vector, scalar = match[2], match[3]
        kind = f"int64[{vector.count(',') + 1}]" if vector else "int64" if scalar.lstrip("-").isdigit() else dtype
        declared.append(f"{kind} literal_{len(declared)} = {{{(vector or scalar).replace('END', str(END))}}}")
        return f"{match[1]}literal_{len(declared) - 1}"

    text = re.sub(r"(\(|, )(?:\[([-\dEND, ]+)\]|#([-+\w.]+))(?=[,)])", declare, text)
    if not declared:
        return text
    head = re.search(r"=>\s*\(.*?\)\s*(?:<(.*?)>\s*)?(?=\{)", text, re.DOTALL)
    start = head.start(1) - 1 if head[1] else head.end()
    return f"{text[:start]}<{', '.join(filter(None, [head[1], *declared]))}> {text[head.end() :]}"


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
