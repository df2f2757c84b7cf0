"""The table that tests a rule: one model, and rows that each change it a little and say which ops the rule leaves.

    @table(Graph("float[N,4] x", ops="t = Max(x, #-1.0)  y = Min(t, #2.0)"), {
        "both bounds":   Row("Clip"),
        "crossed":       Row(KEEPS, {"#2.0": "#-2.0"}),  # Pieces of the text, and what takes their place.
        "only zero":     Row("Relu", "y = Max(x, #0.0)"),  # Other ops altogether.
        "at opset 9":    Row("Clip", opset=9),
        "zero is fed":   Row(KEEPS, like="only zero", fed="#0.0"),  # A near miss of another row.
        "for a runtime": Row("Clip", target="opencv"),
    })
    def test_fuse_clip(row):
        row.check("fuse-clip")

The model is a `Graph`, or a whole graph in ONNX text. In both, an operand may be written in place: `#2` is an int64,
`#2.0` a float, and `[0, -1]` a vector of int64, where `END` is the largest. `float[3] w = {...}` holds random numbers.
"""

import re
from contextlib import nullcontext
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from progopt.optimizers import limits, targets
from progopt.optimizers.rewriter import Settings
from tests.onnx.harness import KEEPS, OPAQUE, check_rule, load, optimize, parse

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
    like: str = ""  # The name of an earlier row, whose changes and options come first.
    inputs: str | None = None  # These three take the place of a Graph's. With ops, inputs make a new one.
    constants: str | None = None
    dtype: str | None = None
    opset: int | None = None  # By default the table's, or 17.
    target: str | targets.Target | None = None  # By default the table's, or fewest-ops.
    ir_version: int = 10
    half: bool = False  # Every float is a float16.
    quantized: bool = False  # A quantizer reads the first output.
    inverted: bool = False  # A Reciprocal reads it, so the sign of a zero shows.
    output: str = ""  # These values are outputs as well.
    fed: str = ""  # The caller may override this constant, which is given as the text spells it.
    opaque: str = ""  # This value reaches its readers through an op of which nothing is known.
    shapeless: str = ""  # The same, but they know its type.
    annotated: str = ""  # A quantization annotation names this value, so it cannot be replaced.
    frugal: bool = False  # The growth budget is used up.
    broken: bool = False  # No runtime would run the model. A rule must still leave it as it is.
    nested: int = 0  # So many of the last nodes run in a branch of an If.
    base: "Graph | str | Row" = ""  # The table's model, or the row that this one is like.

    def check(self, rules, feeds=None):
        """Run a rule, a family or a list of them, as `check_rule` does. `feeds(model)` yields inputs of one's own."""
        model, target = self.model(), self.target or targets.FEWEST_OPS
        settings = Settings(target=targets.find(target) if isinstance(target, str) else target)
        with patch.multiple(limits, GROWTH_BYTES=0, GROWTH_SHARE=1e-9) if self.frugal else nullcontext():
            if self.broken:
                assert self.expected is KEEPS
                assert optimize(model, *[rules] if isinstance(rules, str) else rules, settings=settings) == (model, [])
                return model
            return check_rule(rules, model, self.expected, inputs=feeds and list(feeds(model)), settings=settings)

    def last_op(self):
        """With its facts, for the table of a matcher. `expected` is then the matcher's answer."""
        program = load(self.model())
        program.dialect.analyze(program)
        return program.main.ops[-1]

    def model(self):
        text, literals = _declare_literals(*self.text())
        model = parse(text, self.opset or 17, self.ir_version)
        graph = model.graph
        graph.output.extend(_entry(name, _dtype_of(model, name)) for name in self.output.split())
        if self.fed:
            fed = [each for each in graph.initializer if literals.get(each.name, each.name) == self.fed]
            assert fed
            graph.input.extend(_entry(each.name, each.data_type, each.dims) for each in fed)
        if self.annotated:
            note = graph.quantization_annotation.add(tensor_name=graph.output[0].name)
            note.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value=self.annotated)
        if self.opaque:
            _hide(graph, self.opaque, None)
        if self.shapeless:
            _hide(graph, self.shapeless, _dtype_of(model, self.shapeless))
        if self.nested:
            _nest(graph, self.nested)
        if self.quantized:
            graph.node.append(helper.make_node("DynamicQuantizeLinear", [graph.output[0].name], ["q_", "s_", "z_"]))
            graph.output.append(_entry("q_", TensorProto.UINT8))
        if self.inverted:
            graph.node.append(helper.make_node("Reciprocal", [graph.output[0].name], ["r_"]))
            graph.output.append(_entry("r_", graph.output[0].type.tensor_type.elem_type))
        if self.half:
            _halve(graph)
        if self.ir_version < 4:
            graph.input.extend(_entry(each.name, each.data_type, each.dims) for each in graph.initializer)
        return model

    def text(self):
        """With its operands still in place; and the type of the floats among them."""
        ops, pieces = (self.changes, {}) if isinstance(self.changes, str) else (None, self.changes)
        parts = {"inputs": self.inputs, "constants": self.constants, "ops": ops}
        parts = {name: part for name, part in parts.items() if part is not None}
        if parts or isinstance(self.base, Graph):
            graph = self.base if isinstance(self.base, Graph) else Graph(self.inputs, ops=ops)
            graph = graph._replace(**parts, dtype=self.dtype or graph.dtype)
            return _replace(graph.text(), pieces), graph.dtype
        text, dtype = self.base.text() if isinstance(self.base, Row) else (self.base, "float")
        return _replace(text, pieces), self.dtype or dtype

    def after(self, other):
        """This row as a change to another."""
        own = ("expected", "changes", "like", "inputs", "constants", "base")
        unset = [each.name for each in fields(self) if getattr(self, each.name) == each.default]
        return replace(self, base=other, **{name: getattr(other, name) for name in unset if name not in own})


def table(base, rows, *, opset=None, target=None):
    """Runs a test once for each `row`."""
    filled = {}
    for name, row in rows.items():
        row = row.after(filled[row.like]) if row.like else replace(row, base=base)
        filled[name] = replace(row, opset=row.opset or opset, target=row.target or target)
    return pytest.mark.parametrize("row", filled.values(), ids=list(filled))


def repeat(count, ops):
    """The ops so many times, with `{n}` counting from 0 and `{m}` from 1."""
    return "  ".join(ops.format(n=n, m=n + 1) for n in range(count))


def model_text(inputs, constants, ops, dtype="float"):
    """A Graph as ONNX text, for a test that is no table."""
    return _declare_literals(Graph(inputs, constants, ops, dtype).text(), dtype)[0]


def _replace(text, pieces):
    for old, new in pieces.items():
        assert old in text
        text = text.replace(old, new)
    return text


def _declare_literals(text, dtype):
    """The text with a constant for each operand in place, and how each of those was spelled."""
    declared, spellings = [], {}

    def declare(match):
        vector, scalar = match[2], match[3]
        kind = f"int64[{vector.count(',') + 1}]" if vector else "int64" if scalar.lstrip("-").isdigit() else dtype
        name = f"literal_{len(declared)}"
        spellings[name] = match[0].removeprefix(match[1])
        declared.append(f"{kind} {name} = {{{(vector or scalar).replace('END', str(END))}}}")
        return match[1] + name

    text = re.sub(r"(\(|, )(?:\[([-\dEND, ]+)\]|#([-+\w.]+))(?=[,)])", declare, text)
    if not declared:
        return text, spellings
    head = re.search(r"=>\s*\(.*?\)\s*(?:<(.*?)>\s*)?(?=\{)", text, re.DOTALL)
    start = head.start(1) - 1 if head[1] else head.end()
    return f"{text[:start]}<{', '.join(filter(None, [head[1], *declared]))}> {text[head.end() :]}", spellings


def _entry(name, dtype=TensorProto.FLOAT, shape=None):
    return helper.make_tensor_value_info(name, dtype, shape)


def _dtype_of(model, name):
    graph = onnx.shape_inference.infer_shapes(model).graph
    dtypes = {each.name: each.type.tensor_type.elem_type for each in (*graph.input, *graph.value_info)}
    return (dtypes | {each.name: each.data_type for each in graph.initializer}).get(name) or TensorProto.FLOAT


def _hide(graph, name, dtype):
    readers = [index for index, node in enumerate(graph.node) if name in node.input]
    for index in readers:
        graph.node[index].input[:] = ["hidden_" if each == name else each for each in graph.node[index].input]
    if dtype:
        graph.node.insert(readers[0], helper.make_node("Cast", ["untyped_"], ["hidden_"], to=dtype))
    graph.node.insert(
        readers[0], helper.make_node(OPAQUE, [name], ["untyped_" if dtype else "hidden_"], domain="local")
    )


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
