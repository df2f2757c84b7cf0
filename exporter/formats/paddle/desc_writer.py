"""IR to ProgramDesc. Each part starts as a copy of its record, so that unknown fields and the order survive."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any

from progopt.exporter.formats.paddle import desc_attributes
from progopt.exporter.formats.paddle.desc_reader import ATTRIBUTE_SLOT, NO_VARIABLE
from progopt.exporter.formats.paddle.schema import ATTRIBUTE_FIELDS, OpDesc, ProgramShell, VarDesc
from progopt.optimizers.ir import Block, Op, Program, Value
from progopt.optimizers.ir.graph import Slots
from progopt.optimizers.paddle import dtypes
from progopt.optimizers.paddle.programdesc import RUNNING_STATISTICS, Declaration, ProgramDescDialect


def encode(program: Program) -> bytes:
    assert isinstance(program.dialect, ProgramDescDialect)
    shell = ProgramShell.FromString(program.dialect.proto.SerializeToString())
    blocks = sorted(program.blocks, key=lambda block: block.record.idx)
    numbers = {block.record.idx: number for number, block in enumerate(blocks)}
    del shell.blocks[:]
    for block in blocks:
        _write_block(shell.blocks.add(), block, numbers)
    return bytes(shell.SerializeToString())


def _write_block(shell: Any, block: Block, numbers: dict[int, int]) -> None:
    shell.CopyFrom(block.record)
    shell.idx = numbers[shell.idx]
    if shell.idx:
        shell.parent_idx = numbers.get(shell.parent_idx, 0)
    if shell.forward_block_idx > 0:
        shell.forward_block_idx = numbers.get(shell.forward_block_idx, -1)
    for declaration, value in sorted(_declarations(block), key=lambda pair: pair[0].position):
        _write_variable(proto := VarDesc(), declaration, value)
        shell.vars.append(proto.SerializeToString())
    for op in block.ops:
        _write_op(proto := OpDesc(), op, numbers)
        shell.ops.append(proto.SerializeToString())


def _declarations(block: Block) -> Iterator[tuple[Declaration, Value]]:
    for value in block.vars.values():
        if value.record is None:
            yield Declaration(position=math.inf), value
        elif not value.record.is_implicit:
            yield from ((declaration, value) for declaration in (value.record, *value.record.twins))


def _write_variable(proto: Any, declaration: Declaration, value: Value) -> None:
    if declaration.encoded is None:
        proto.type.kind = declaration.kind
    else:
        proto.MergeFromString(declaration.encoded)
    proto.name = value.name
    if value.record not in (None, declaration):
        return
    if proto.persistable != value.persistable:
        proto.persistable = value.persistable
    if proto.need_check_feed != declaration.is_fed:
        proto.need_check_feed = declaration.is_fed
    tensor = proto.type.dense.tensor
    if value.dtype is not None and value.shape is not None:
        code = dtypes.to_code(value.dtype)
        if declaration.encoded is None or (tensor.dtype, tuple(tensor.dims[:])) != (code, value.shape):
            tensor.dtype, tensor.dims[:] = code, value.shape


def _write_op(proto: Any, op: Op, numbers: dict[int, int]) -> None:
    if op.record:
        proto.MergeFromString(op.record.encoded)
    proto.type = op.type
    inputs, outputs = _names(op.input_slots, op.inputs), _names(op.output_slots, op.outputs)
    for result, operand in RUNNING_STATISTICS.items():
        if outputs.get(result) == [NO_VARIABLE] and operand in inputs:
            outputs[result] = inputs[operand]
    _write_attributes(proto, op, inputs, numbers)
    for slots, names in ((proto.inputs, inputs), (proto.outputs, outputs)):
        for slot in slots[:]:
            slot.variables[:] = names.pop(slot.name, ())
        for name, variables in names.items():
            slots.add(name=name, variables=variables)


def _names(slots: Slots, values: list[Value]) -> dict[str, list[str]]:
    names = (value.name or NO_VARIABLE for value in values)
    return {slot: list(islice(names, count)) for slot, count in slots}


def _write_attributes(proto: Any, op: Op, inputs: dict[str, list[str]], numbers: dict[int, int]) -> None:
    """Takes the slots that stand for attributes out of `inputs`."""
    as_read = op.record.attrs if op.record else {}
    for index in reversed(range(len(proto.attrs))):
        attr = proto.attrs[index]
        name = attr.name
        if name in as_read:
            if name not in op.attrs:
                del proto.attrs[index]
            elif op.attrs[name] is not as_read[name]:
                desc_attributes.encode(attr, op.attrs[name])
        elif (names := inputs.pop(ATTRIBUTE_SLOT + name, None)) is not None:
            desc_attributes.encode(attr, names[0] if ATTRIBUTE_FIELDS.get(attr.type) == "var" else names)
        elif ATTRIBUTE_FIELDS.get(attr.type) == "block":
            attr.block = numbers[attr.block]
        elif ATTRIBUTE_FIELDS.get(attr.type) == "blocks":
            attr.blocks[:] = [numbers[number] for number in attr.blocks]
    for name, value in op.attrs.items():
        if name not in as_read:
            desc_attributes.encode(proto.attrs.add(name=name), value)
