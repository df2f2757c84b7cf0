"""ProgramDesc to IR. A variable is one value, however often it is written."""

from __future__ import annotations

import functools
from collections import ChainMap
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from progopt.exporter.formats.paddle import desc_attributes
from progopt.exporter.formats.paddle.checks import check_depth, check_op_count, check_shape, damaged
from progopt.exporter.formats.paddle.schema import ATTRIBUTE_FIELDS, OpDesc, ProgramShell, VarDesc
from progopt.exporter.formats.paddle.storage import read_bytes
from progopt.optimizers.ir import ABSENT, Block, Op, Program, Value
from progopt.optimizers.paddle import dtypes
from progopt.optimizers.paddle.programdesc import Declaration, ProgramDescDialect
from progopt.optimizers.paddle.signatures import SIGNATURES

NO_VARIABLE = "@EMPTY@"
ATTRIBUTE_SLOT = "@"  # Starts the name of a slot that holds the variables which an attribute names.


class OpSource(NamedTuple):
    encoded: bytes
    attrs: dict[str, Any]  # As read. An attribute that still has this value is not encoded again.


def read_program(path: Path) -> tuple[Program, ProgramDescDialect]:
    try:
        proto = ProgramShell.FromString(read_bytes(path))
        if not proto.blocks:
            raise damaged(path, "it holds no block")
        check_op_count(path, sum(len(block.ops) for block in proto.blocks))
        dialect = ProgramDescDialect(proto)
        return _Reader(path, Program(dialect, "programdesc")).read(proto), dialect
    except DecodeError as error:
        raise damaged(path, "it is truncated, or is not a Paddle program") from error


class _Reader:
    def __init__(self, path: Path, program: Program) -> None:
        self.path = path
        self.program = program
        self.blocks: list[Block] = []
        self.scopes: list[ChainMap[str, Value]] = []
        self.entered: set[int] = set()
        self.shared = functools.cache(lambda item: item)  # Equal names, shapes and slots take memory once.

    def read(self, proto: Any) -> Program:
        for index, record in enumerate(proto.blocks):
            self._open_block(index, record)
        for index, block in enumerate(self.blocks):
            if index not in self.entered:  # Pruning can leave a block that no op holds.
                self.program.roots += [block] if index else []
                self._read_ops(index, 0)
        for record in proto.blocks:
            del record.vars[:], record.ops[:]  # Each value and op has its own now.
        return self.program

    def _open_block(self, index: int, record: Any) -> None:
        if record.idx != index or (index and not 0 <= record.parent_idx < index):
            raise damaged(self.path, f"block {index} has a wrong index or parent")
        block = Block(self.program) if index else self.program.main
        block.record = record
        for position, variable in enumerate(record.vars):
            self._declare(block, position, variable)
        scope = self.scopes[record.parent_idx].new_child(block.vars) if index else ChainMap(block.vars)
        check_depth(self.path, len(scope.maps) - 1)
        if 0 < record.forward_block_idx < index:
            scope.maps.insert(1, self.blocks[record.forward_block_idx].vars)
        self.blocks.append(block)
        self.scopes.append(scope)

    def _declare(self, block: Block, position: int, encoded: bytes) -> None:
        proto = VarDesc.FromString(encoded)
        value, declared = Value(self._text(proto.name)), proto.type
        kind, tensor = declared.kind, declared.dense.tensor
        value.persistable = proto.persistable
        value.record = declaration = Declaration(encoded, position, kind, proto.need_check_feed)
        if kind == dtypes.DENSE:
            value.dtype, value.shape = dtypes.from_code(tensor.dtype), self.shared(tuple(tensor.dims[:]))
            check_shape(self.path, value)
            declaration.is_damaged = not (tensor.dtype or value.shape or value.persistable or declaration.is_fed)
        if (twin := block.vars.get(value.name)) is not None:
            if declaration.is_damaged and twin.persistable:
                value, twin = twin, value
            value.record.twins += (twin.record, *twin.record.twins)
            value.record.is_damaged |= twin.record.is_damaged and value.persistable
        block.declare(value)

    def _read_ops(self, index: int, depth: int) -> Block:
        if index in self.entered or not 0 <= index < len(self.blocks):
            raise damaged(self.path, f"an op names block {index}, which is missing or belongs to another op")
        check_depth(self.path, depth)
        self.entered.add(index)
        block = self.blocks[index]
        for encoded in block.record.ops:
            block.insert(self._read_op(encoded, index, depth))
        return block

    def _read_op(self, encoded: bytes, index: int, depth: int) -> Op:
        proto = OpDesc.FromString(encoded)
        op = Op(self.shared(self._text(proto.type)))
        inputs, outputs = self._slots(proto.inputs), self._slots(proto.outputs)
        for attr in proto.attrs[:]:
            name, field = self.shared(self._text(attr.name)), ATTRIBUTE_FIELDS.get(attr.type)
            value = desc_attributes.decode(attr)
            if field in ("block", "blocks"):
                op.adopt(*(self._read_ops(body, depth + 1) for body in (value if field == "blocks" else [value])))
            elif field in ("var", "vars") or (
                name == "op_role_var" and field == "strings" and value and all(v in self.scopes[index] for v in value)
            ):
                inputs[ATTRIBUTE_SLOT + name] = [value] if field == "var" else value
            elif name != desc_attributes.SCOPE:
                op.attrs[name] = value
        if (signature := SIGNATURES.get(op.type)) and signature.result in outputs:
            outputs = {signature.result: outputs[signature.result]} | outputs  # Rules expect the main result first.
        op.input_slots = self.shared(tuple([(slot, len(names)) for slot, names in inputs.items()]))
        op.output_slots = self.shared(tuple([(slot, len(names)) for slot, names in outputs.items()]))
        op.inputs = [self._variable(name, index) for names in inputs.values() for name in names]
        op.outputs = [self._variable(name, index) for names in outputs.values() for name in names]
        op.record = OpSource(encoded, dict(op.attrs))
        return op

    def _slots(self, protos: Any) -> dict[str, Any]:
        return {self._text(slot.name): slot.variables[:] for slot in protos[:]}

    def _variable(self, name: str, index: int) -> Value:
        if name == NO_VARIABLE:
            return ABSENT
        for variables in self.scopes[index].maps:
            if name in variables:
                return variables[name]
        value = self.program.main.declare(Value(self._text(name)))
        value.record = Declaration(is_implicit=True)
        return value

    def _text(self, name: str | bytes) -> str:
        if isinstance(name, bytes):
            raise damaged(self.path, f"the name {name[:40]!r} is not UTF-8")
        return name
