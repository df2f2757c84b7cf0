"""GraphEngine dumps: a ModelProto in text form, whose edges are named after the nodes that produce them."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Iterator
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np
from google.protobuf import text_format
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto

from progopt.exporter.formats.base import Format, Layout, OutputFile, too_many_ops
from progopt.exporter.formats.onnx import wire
from progopt.exporter.formats.onnx.writer import write_node
from progopt.optimizers import limits
from progopt.optimizers.errors import ModelError, UsageError
from progopt.optimizers.graphengine.dialect import GraphEngineDialect, edge, split_edge
from progopt.optimizers.ir import ABSENT, Block, Op, Program, Tensor, Value
from progopt.optimizers.ir.files import FileTensor, SourceFile
from progopt.optimizers.onnx.model.records import NodeRecord, decode_plain
from progopt.optimizers.onnx.model.types import declared_type

_DAMAGED = "The file is damaged or was edited wrongly. Copy or dump it again."
_NODE = b"node {"
_LONG_BYTES = 4096
_TEXT = rb'(?:[^"\\]++|\\.)*+'
# An unclosed string runs to the end of its line, so that the search stays linear.
_STRING_OR_COMMENT = re.compile(rb'\b(?:s|strings|raw_data|string_data): *"(?P<data>%b)"?|"%b"?|#.*' % (_TEXT, _TEXT))
_LONG_TEXTS: WeakKeyDictionary[Program, list[Tensor]] = WeakKeyDictionary()  # As they are escaped in the file.


class GraphEngineFormat(Format):
    def read(self, path: Path) -> Program:
        program = Program(GraphEngineDialect(), "graphengine")
        texts = _LONG_TEXTS[program] = []
        program.record, program.files = _parse(path, texts), [path]
        _Reader(path.name, texts).graph(program.main, program.record.graph, ChainMap())
        return program

    def plan(self, program: Program, layout: Layout) -> list[OutputFile]:
        if layout.external_data:
            raise UsageError("a GraphEngine dump cannot have external data", "Leave out --external-data.")
        model = ModelProto()
        model.CopyFrom(program.record)
        _write_graph(model.graph, program.main)
        parts = wire.between_tokens(text_format.MessageToString(model, as_utf8=False).encode())
        texts = _LONG_TEXTS[program]
        return [OutputFile(layout.name, [texts[part] if isinstance(part, int) else part for part in parts])]


FORMAT = GraphEngineFormat()


def _short_lines(file: SourceFile, texts: list[Tensor]) -> Iterator[str]:
    """The lines, with a token for each long string of data: protobuf's parser takes 300 bytes for each of its bytes."""
    offset = 0
    with file.path.open("rb") as lines:
        if file.size > limits.OPS * len(_NODE):  # Parsing that many would take minutes and gigabytes.
            if sum(line.strip() == _NODE for line in lines) > limits.OPS:
                raise too_many_ops(file.path.name)
            lines.seek(0)
        for line in lines:
            parts, copied = [], 0
            for found in _STRING_OR_COMMENT.finditer(line) if len(line) > _LONG_BYTES else ():
                start, end = found.span("data")
                if end - start > _LONG_BYTES:
                    parts += [line[copied:start], wire.token(len(texts))]
                    texts.append(FileTensor(file, offset + start, np.dtype(np.uint8), (end - start,)))
                    copied = end
            offset += len(line)
            yield b"".join([*parts, line[copied:]]).decode("utf-8-sig")


def _parse(path: Path, texts: list[Tensor]) -> ModelProto:
    model = ModelProto()
    try:
        text_format.ParseLines(_short_lines(SourceFile(path), texts), model)  # type: ignore[attr-defined]
    except RecursionError as error:
        raise _too_deep(path.name) from error
    except (text_format.ParseError, ValueError) as error:
        cause = str(error) if len(str(error)) < 200 else f"{str(error)[:100]} ... {str(error)[-100:]}"
        raise ModelError(f"{path.name} is truncated, or is not a valid GraphEngine dump", cause, _DAMAGED) from error
    if not model.HasField("graph"):
        raise ModelError(f"{path.name} is truncated, or is not a GraphEngine dump: it holds no graph", _DAMAGED)
    types = {node.op_type for node in model.graph.node} - {"subgraph"}
    if types and not any(op_type.startswith("ge:") for op_type in types):
        raise ModelError(
            f"{path.name} is an ONNX model in text form, not a GraphEngine dump",
            "Save it as a binary .onnx file first, with onnx.save.",
        )
    return model


def _too_deep(name: str) -> ModelError:
    return ModelError(f"{name} nests subgraphs deeper than the limit of {limits.NESTING_DEPTH}", _DAMAGED)


class _Reader:
    def __init__(self, file_name: str, texts: list[Tensor]) -> None:
        self.file_name, self.texts = file_name, texts
        self.op_count = 0

    def graph(self, block: Block, graph: GraphProto, outer: ChainMap[str, Op]) -> None:
        if len(outer.maps) > limits.NESTING_DEPTH + 1:
            raise _too_deep(self.file_name)
        self.op_count += len(graph.node)
        if self.op_count > limits.OPS:
            raise too_many_ops(self.file_name)
        block.record, block.name = graph, graph.name
        nodes = outer.new_child()
        # Every node is made first, because they need not be sorted.
        ops = [self._op(block, node, nodes) for node in graph.node]
        for op, node in zip(ops, graph.node, strict=True):
            op.set_inputs(self._operand(name, op, nodes) for name in node.input)
            op.attrs = {attribute.name: self._attribute(attribute, op, nodes) for attribute in node.attribute}
            op.record = NodeRecord(node, op.attrs.copy())
        for entry in (*graph.input, *graph.output):
            if entry.name not in block.vars:
                block.declare(Value(entry.name, *declared_type(entry.type))).record = entry.name
        for entry in graph.input:
            block.add_input(block.vars[entry.name])
        block.exit.set_inputs(block.vars[entry.name] for entry in graph.output)

    def _op(self, block: Block, node: NodeProto, nodes: ChainMap[str, Op]) -> Op:
        op = block.insert(Op(node.op_type))
        op.name, op.kind = node.name, ""
        # A subgraph is often named after the node that runs it.
        if node.op_type != "subgraph" and nodes.maps[0].setdefault(node.name, op) is not op:
            raise ModelError(f"{self.file_name} has two nodes named '{node.name}' in one graph", _DAMAGED)
        for name in node.output:
            producer, index = split_edge(name)
            if index is None or producer != node.name:
                raise ModelError(f"{op.label} of {self.file_name} lists '{name}', which is not its output", _DAMAGED)
            edge(op, name)
        return op

    def _operand(self, name: str, reader: Op, nodes: ChainMap[str, Op]) -> Value:
        if not name:
            return ABSENT
        producer, index = split_edge(name)
        if index is None or producer not in nodes:
            raise ModelError(
                f"nothing produces the value '{name}', which is an input of {reader.label} in {self.file_name}",
                _DAMAGED,
            )
        return edge(nodes[producer], name)

    def _attribute(self, attribute: AttributeProto, op: Op, nodes: ChainMap[str, Op]) -> object:
        if attribute.HasField("g"):
            block = Block(op.block.program)
            op.adopt(block)
            self.graph(block, attribute.g, nodes)
            return block
        if (index := wire.token_index(attribute.s)) is not None:
            return f"<{self.texts[index].size:,} characters>"
        return attribute.s.decode(errors="surrogateescape") if attribute.HasField("s") else decode_plain(attribute)


def _write_graph(graph: GraphProto, block: Block) -> None:
    """`graph` comes as a copy of the block's record."""
    del graph.node[:]
    for op in block.ops:
        write_node(graph.node.add(), op, lambda attribute, body: _write_graph(attribute.g, body))
    inputs = {value.name for value in block.inputs}
    del graph.input[:]
    graph.input.extend(entry for entry in block.record.input if entry.name in inputs)
    for entry, value in zip(graph.output, block.outputs, strict=False):
        entry.name = value.name
