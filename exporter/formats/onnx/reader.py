"""An ONNX file as a program."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    TensorShapeProto,
    ValueInfoProto,
)

from progopt.exporter.formats.base import too_many_ops
from progopt.exporter.formats.onnx import wire
from progopt.exporter.formats.onnx.tensors import EXTERNAL, TensorReader, external_location, is_readable, messages_in
from progopt.optimizers import limits
from progopt.optimizers.errors import ModelError
from progopt.optimizers.ir import ABSENT, Block, Op, Program, Tensor, Value
from progopt.optimizers.ir.files import SourceFile
from progopt.optimizers.ir.order import dependency_order
from progopt.optimizers.onnx.dialect import OnnxDialect
from progopt.optimizers.onnx.model.records import AttributeTypes, NodeRecord, constant_data, decode_plain, qualified
from progopt.optimizers.onnx.model.types import DTYPES, declared_type

_DAMAGED = "The file is damaged or was edited wrongly. Export the model again."
_TENSOR = AttributeProto.TENSOR
_NESTED = {_TENSOR, AttributeProto.TENSORS, AttributeProto.GRAPH, AttributeProto.GRAPHS}


def read_model(path: Path) -> Program:
    file = SourceFile(path)
    model, ranges = _parse(file)
    tensors = TensorReader(path, file, ranges)
    program = _Reader(model, tensors, path.name).read()
    program.files = [path, *dict.fromkeys(data.path for data in tensors.data_files.values())]
    return program


def external_files(path: Path) -> list[Path]:
    """The data files that a model names, whether or not they exist. Much cheaper than reading the model."""
    model, _ = _parse(SourceFile(path))
    if b"\x0a\x08location" not in model.SerializeToString():  # The key, as it is stored.
        return []
    locations = dict.fromkeys(
        external_location(proto) for proto in messages_in(model, TensorProto) if proto.data_location == EXTERNAL
    )
    return [path.parent / location for location in locations if "\0" not in location]


def _parse(file: SourceFile) -> tuple[ModelProto, list[tuple[int, int]]]:
    name = file.path.name
    try:
        small, ranges = wire.cut(file)
        model = ModelProto.FromString(small)
    except wire.TruncatedError as error:
        raise ModelError(
            f"{name} is truncated: it ends after {file.size:,} bytes, and needs at least {error.needed:,}",
            "Copy or download it again, in full.",
        ) from error
    except wire.TooManyOpsError as error:
        raise too_many_ops(name) from error
    except (wire.WireError, DecodeError) as error:
        if isinstance(error, wire.NestingError) or "depth" in str(error).lower():
            raise _too_deep(name) from error
        raise ModelError(f"{name} is not a valid ONNX model: its contents cannot be parsed", _DAMAGED) from error
    if not model.HasField("graph"):
        raise ModelError(f"{name} is not an ONNX model, or is truncated: it holds no graph", _DAMAGED)
    if not model.opset_import and model.ir_version >= 3 and model.graph.node:
        raise ModelError(f"{name} is truncated or damaged: it names no opset", "Copy or export it again, in full.")
    for entry in model.opset_import:
        if not 0 <= entry.version < 1 << 31:
            raise ModelError(f"{name} names the opset {entry.version}, which cannot exist", _DAMAGED)
    return model, ranges


def _too_deep(name: str) -> ModelError:
    return ModelError(
        f"{name} nests subgraphs or functions deeper than the limit of {limits.NESTING_DEPTH}",
        "Flatten its control flow.",
    )


class _Reader:
    def __init__(self, model: ModelProto, tensors: TensorReader, file_name: str) -> None:
        self.model, self.tensors, self.file_name = model, tensors, file_name
        self.dialect = OnnxDialect(model)
        self.program = Program(self.dialect, "onnx")
        self.op_count = 0
        self._op_type = functools.cache(lambda domain, name: qualified(self._text(domain), self._text(name)))
        self._checked_types: Callable[[AttributeTypes], AttributeTypes] = functools.cache(
            lambda types: tuple((self._text(name), kind) for name, kind in types)  # Ops that are alike share them.
        )

    def read(self) -> Program:
        program, model = self.program, self.model
        program.record = model
        for function in model.functions:
            body = Block(program, self._op_type(function.domain, function.name))
            body.record = function
            program.roots.append(body)
            self.dialect.functions[body.name, function.overload] = body
        self._graph(program.main, model.graph, [])
        for body in program.roots[1:]:
            self._function(body, body.record)
        for training in model.training_info:
            self.tensors.pull_in(training)
        self.tensors.finish(model)
        for op in program.walk():
            self.dialect.classify(op)
        if self.dialect.call_depth(program) > limits.NESTING_DEPTH:
            raise _too_deep(self.file_name)
        return program

    def _graph(self, block: Block, graph: GraphProto, outer: list[Block]) -> None:
        if len(outer) > limits.NESTING_DEPTH:
            raise _too_deep(self.file_name)
        block.record, block.name = graph, str(graph.name)
        stored = self._weights(graph)
        for entry in graph.input:
            value = self._declare(block, entry.name)
            value.dtype, value.shape = declared_type(entry.type)
            if not outer:
                self._check_rank(entry)
            if entry.name not in stored or self.model.ir_version >= 4 or outer:  # Before, a default was a constant.
                block.add_input(value)
        for name, tensor in stored.items():
            value = block.vars.get(name) or self._declare(block, name)
            declared = value.shape
            self._store(value, tensor)
            value.shape = declared if value.is_input else value.shape
            value.is_mutable |= bool(self.model.training_info)
        for sparse in graph.sparse_initializer:
            self.tensors.pull_in(sparse)
            value = block.vars.get(sparse.values.name) or self._declare(block, sparse.values.name)
            value.dtype, value.shape = DTYPES.get(sparse.values.data_type), tuple(sparse.dims)
            value.is_mutable = value.persistable = True
            self.dialect.needed.add(value)
        self._body(block, graph.node[:], [entry.name for entry in graph.output], outer)
        self._apply_declarations(block, [*graph.value_info, *graph.output])
        annotated = (
            entry.value for note in graph.quantization_annotation for entry in note.quant_parameter_tensor_names
        )
        for name in stored if self.model.training_info else annotated:
            if name in block.vars:
                self.dialect.needed.add(block.vars[name])

    def _check_rank(self, entry: ValueInfoProto) -> None:
        for declared in messages_in(entry.type, TensorShapeProto):
            if len(declared.dim) > limits.INPUT_RANK:
                raise ModelError(
                    f"the input '{entry.name}' of {self.file_name} has rank {len(declared.dim)}, "
                    f"past the limit of {limits.INPUT_RANK}",
                    "No numpy array can feed it. Export the model with fewer axes on that input.",
                )

    def _weights(self, graph: GraphProto) -> dict[str, Tensor]:
        stored = {}
        for proto in graph.initializer[:]:
            if (name := proto.name) in stored:
                self.program.warnings.append(f"the weight '{name}' is stored twice; as in onnxruntime, the last counts")
            stored[name] = self.tensors.read(proto, name)
        return stored

    def _function(self, block: Block, function: FunctionProto) -> None:
        for name in function.input:
            block.add_input(self._declare(block, name))
        for default in function.attribute_proto:
            self.tensors.pull_in(default)
        self._body(block, function.node[:], function.output, [])
        self._apply_declarations(block, function.value_info)

    def _body(self, block: Block, nodes: list[NodeProto], names: Iterable[str], outer: list[Block]) -> None:
        self.op_count += len(nodes)
        if self.op_count > limits.OPS:
            raise too_many_ops(self.file_name)
        scopes = [block, *outer]
        # Every result is declared first, because the nodes need not be sorted.
        results = [[self._declare(block, name) if name else ABSENT for name in node.output[:]] for node in nodes]
        is_sorted, variables = True, block.vars
        for node, outputs in zip(nodes, results, strict=True):
            op = Op(self._op_type(node.domain, node.op_type), (), outputs)
            op.name = self._text(node.name)
            op.inputs = [variables.get(name) or self._find(name, scopes, op) for name in node.input[:]]
            types = self._attributes(attributes, op, scopes) if (attributes := node.attribute[:]) else ()
            op.record = NodeRecord(node, op.attrs.copy(), types)
            for value in op.reads() if op.blocks else op.inputs:
                if not (value.writers or value.persistable or value.is_input or value is ABSENT):
                    is_sorted = False
            block.insert(op)
            if op.type == "Constant" and len(outputs) == len(attributes) == 1 and outputs[0] is not ABSENT:
                self._store_constant(op)
        block.exit.set_inputs(self._find(name, scopes, None) for name in names)
        if not is_sorted and dependency_order(block) != block.ops:
            self.dialect.unsorted.append(block)

    def _attributes(self, attributes: list[AttributeProto], op: Op, scopes: list[Block]) -> AttributeTypes:
        types = self._checked_types(tuple([(attribute.name, attribute.type) for attribute in attributes]))
        for attribute, (name, kind) in zip(attributes, types, strict=True):
            op.attrs[name] = self._attribute(attribute, kind, op, scopes)
        if len(op.attrs) < len(attributes):
            raise ModelError(f"{op.label} of {self.file_name} has two attributes of one name", _DAMAGED)
        return types

    def _attribute(self, attribute: AttributeProto, kind: int, op: Op, scopes: list[Block]) -> Any:
        if kind in _NESTED and not attribute.ref_attr_name:
            if kind == _TENSOR:
                return self.tensors.read(attribute.t, op.label)
            if kind == AttributeProto.TENSORS:
                return tuple(self.tensors.read(tensor, op.label) for tensor in attribute.tensors)
            if kind == AttributeProto.GRAPH:
                return self._subgraph(attribute.g, op, scopes)
            return tuple(self._subgraph(graph, op, scopes) for graph in attribute.graphs)
        value = decode_plain(attribute)
        if value is attribute:
            self.tensors.pull_in(attribute)
        return value

    def _subgraph(self, graph: GraphProto, op: Op, scopes: list[Block]) -> Block:
        block = Block(self.program)
        op.adopt(block)
        self._graph(block, graph, scopes)
        return block

    def _store_constant(self, op: Op) -> None:
        if (tensor := constant_data(op.attrs)) is None:
            return
        if tensor.record is None:  # It was given as plain numbers.
            op.output.store(tensor)
        else:
            self._store(op.output, tensor)

    def _store(self, value: Value, tensor: Tensor) -> None:
        value.store(tensor)
        value.persistable = True
        if not is_readable(proto := tensor.record):
            value.dtype, value.is_mutable = DTYPES.get(proto.data_type), True
            value.shape, value.dims = tuple(proto.dims), tuple(proto.dims)

    def _apply_declarations(self, block: Block, entries: Iterable[ValueInfoProto]) -> None:
        for entry in entries:
            self.program.names.add(self._text(entry.name))
            if (value := block.vars.get(entry.name)) and not value.is_input and not value.persistable:
                value.dtype, value.shape = declared_type(entry.type)

    def _declare(self, block: Block, name: str) -> Value:
        if not name:
            raise ModelError(f"{self.file_name} has an input or a weight with no name", _DAMAGED)
        if name in block.vars:
            raise ModelError(f"{self.file_name} defines the value '{name}' twice", _DAMAGED)
        value = block.declare(Value(self._text(name)))
        value.record = name
        return value

    def _find(self, name: str, scopes: list[Block], reader: Op | None) -> Value:
        if reader and not name:
            return ABSENT
        for block in scopes:
            if value := block.vars.get(name):
                return value
        role = f"an input of {reader.label}" if reader else f"an output of the graph '{scopes[0].name}'"
        raise ModelError(f"nothing produces the value '{name}', which is {role} in {self.file_name}", _DAMAGED)

    def _text(self, text: str | bytes) -> str:
        if isinstance(text, bytes):  # How protobuf returns invalid UTF-8.
            raise ModelError(f"{self.file_name} holds a name that is not UTF-8: {text[:40]!r}", _DAMAGED)
        return text
