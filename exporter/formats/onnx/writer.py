"""A program as a ModelProto. Whatever progopt does not understand is copied from the records."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto

from progopt.optimizers.errors import ModelError
from progopt.optimizers.ir import ABSENT, Block, Op, Program, Tensor, Value
from progopt.optimizers.onnx.model.records import encode_plain, qualified, set_op_type
from progopt.optimizers.onnx.model.semantics import onnx_dialect
from progopt.optimizers.onnx.model.types import code_of, type_proto

# Gives a TensorProto its data. It comes with its type and shape, and as a copy of `Tensor.record` if there is one.
Store: TypeAlias = Callable[[TensorProto, Tensor], None]


def encode(program: Program, store: Store) -> ModelProto:
    model = ModelProto()
    model.CopyFrom(program.record)
    writer = _Writer(program, store)
    writer.graph(model.graph, program.main)
    del model.functions[:]
    for body in program.roots[1:]:
        writer.function(model.functions.add(), body)
        _import_added_domains(model.functions[-1], [body], program)
    _import_added_domains(model, program.roots, program)
    return model


def _import_added_domains(proto: ModelProto | FunctionProto, roots: Sequence[Block], program: Program) -> None:
    """Declare each domain that a rewrite put in the dialect's `opsets`, if an op of it is left in `roots`."""
    dialect = onnx_dialect(program)
    added = dialect.opsets.keys() - {"", *(entry.domain for entry in proto.opset_import)}
    if added:
        used = {op.type.rpartition("::")[0] for root in roots for op in root.walk()}
        for domain in sorted(added & used):
            proto.opset_import.add(domain=domain, version=dialect.opsets[domain])


class _Writer:
    def __init__(self, program: Program, store: Store) -> None:
        self.store = store
        self.is_edited = onnx_dialect(program).is_edited
        self.lists_weights_as_inputs = program.record.ir_version < 4

    def graph(self, graph: GraphProto, block: Block) -> None:
        record: GraphProto = block.record or GraphProto(name=block.name or "body")
        if block.parent or not block.record:  # The main graph came with the model.
            graph.CopyFrom(record)
        for field in (graph.node, graph.initializer, graph.input, graph.output, graph.value_info):
            del field[:]
        weights = [value for value in block.vars.values() if value.data and not value.writers]
        for value in _in_source_order(weights, record.initializer):
            assert value.data
            self._tensor(proto := graph.initializer.add(), value.data)
            proto.name = value.name
        inputs = block.inputs
        if self.lists_weights_as_inputs and not block.parent:
            listed = {entry.name for entry in record.input}
            constants = [
                value for value in weights if not value.is_input and (self.is_edited or value.record in listed)
            ]
            inputs = _in_source_order(inputs + constants, record.input)
        graph.input.extend(_entries(inputs, record.input))
        graph.output.extend(_entries(block.outputs, record.output))
        self._body(graph, block, record.value_info)

    def function(self, function: FunctionProto, block: Block) -> None:
        function.CopyFrom(block.record)
        del function.node[:], function.value_info[:]
        function.input[:] = [value.name for value in block.inputs]
        function.output[:] = [value.name for value in block.outputs]
        self._body(function, block, block.record.value_info)

    def _body(self, proto: GraphProto | FunctionProto, block: Block, value_info: Sequence[ValueInfoProto]) -> None:
        ops = block.ops
        for op in ops:
            write_node(proto.node.add(), op, self._nested)
        for op in (*ops, block.exit):
            for value in op.inputs:
                if not (value.writers or value.persistable or value.is_input or value is ABSENT):
                    reader = op.label if op.is_alive else "the graph's outputs"
                    raise ModelError(
                        f"nothing produces the value '{value.name}', which is needed by {reader}",
                        "Remove its users too, or give them another value.",
                    )
        current = {value.record: value for value in block.vars.values()} if value_info else {}
        for entry in value_info:
            known = current.get(entry.name)
            if known and (known.writers or known.persistable or known.is_input):
                proto.value_info.append(entry)
                proto.value_info[-1].name = known.name
            elif not self.is_edited:
                proto.value_info.append(entry)

    def _nested(self, attribute: AttributeProto, value: Any) -> None:
        attribute.ClearField("ref_attr_name")
        if isinstance(value, Tensor):
            attribute.type = AttributeProto.TENSOR
            self._tensor(attribute.t, value)
        elif isinstance(value, Block):
            attribute.type = AttributeProto.GRAPH
            self.graph(attribute.g, value)
        elif isinstance(value[0], Tensor):
            attribute.type = AttributeProto.TENSORS
            del attribute.tensors[:]
            for tensor in value:
                self._tensor(attribute.tensors.add(), tensor)
        else:
            attribute.type = AttributeProto.GRAPHS
            del attribute.graphs[:]
            for block in value:
                self.graph(attribute.graphs.add(), block)

    def _tensor(self, proto: TensorProto, tensor: Tensor) -> None:
        if isinstance(tensor.record, TensorProto):
            proto.CopyFrom(tensor.record)
        else:
            proto.Clear()
            proto.dims[:] = tensor.shape
            proto.data_type = code_of(tensor.dtype)
            if tensor.dtype.hasobject:
                proto.string_data[:] = tensor.array().flat
        if not tensor.dtype.hasobject:
            self.store(proto, tensor)


def write_node(node: NodeProto, op: Op, nested: Callable[[AttributeProto, Any], None]) -> None:
    """Fill an empty node. `nested` fills each attribute that holds tensors or blocks."""
    if op.record:
        node.CopyFrom(op.record.node)
    if op.type != node.op_type and op.type != qualified(node.domain, node.op_type):
        node.ClearField("domain")
        set_op_type(node, op.type)
    if op.name != node.name:
        node.name = op.name
    for field, values in ((node.input, op.inputs), (node.output, op.outputs)):
        if (names := [value.name for value in values]) != field[:]:  # Comparing is much cheaper than assigning.
            field[:] = names
    originals = op.record.attrs if op.record else {}
    if not op.attrs and not originals:
        return
    if not originals.keys() <= op.attrs.keys():
        kept = [attribute for attribute in op.record.node.attribute if attribute.name in op.attrs]
        del node.attribute[:]
        node.attribute.extend(kept)
    protos = {attribute.name: attribute for attribute in node.attribute[:]}
    for name, value in op.attrs.items():
        if isinstance(value[0] if isinstance(value, tuple) and value else value, (Tensor, Block)):
            nested(protos[name] if name in protos else node.attribute.add(name=name), value)
        elif name not in protos:
            node.attribute.append(encode_plain(name, value))
        elif originals[name] is not value:
            protos[name].CopyFrom(encode_plain(name, value))


def _in_source_order(values: list[Value], entries: Sequence[TensorProto | ValueInfoProto]) -> list[Value]:
    places = {entry.name: index for index, entry in enumerate(entries)}
    return sorted(values, key=lambda value: places.get(value.record, len(places)))


def _entries(values: list[Value], originals: Sequence[ValueInfoProto]) -> list[ValueInfoProto]:
    by_name = {entry.name: entry for entry in originals}
    entries = []
    for value in values:
        entry = ValueInfoProto()
        if value.record in by_name:
            entry.CopyFrom(by_name[value.record])
        elif value.dtype is not None:
            entry.type.CopyFrom(type_proto(value.dtype, value.shape))
        entry.name = value.name
        entries.append(entry)
    return entries
