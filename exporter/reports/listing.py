"""Any program as text, block by block: its variables, then its ops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from progopt.optimizers.ir import ABSENT, Block, Op, Program, Tensor, Value
from progopt.optimizers.ir.declared import type_text

_SHOWN_ELEMENTS = 8
_SHOWN_CHARACTERS = 80


def program_lines(program: Program) -> Iterator[str]:
    numbers = {block: number for number, block in enumerate(program.blocks)}
    for block, number in numbers.items():
        owner = f", in {block.parent.label} of block {numbers[block.parent.block]}" if block.parent else ""
        yield f"block {number}" + (f" '{block.name}'" if block.name else "") + owner
        yield from (f"  var {_variable(value)}" for value in block.vars.values())
        yield from (f"  {_op(op, numbers)}" for op in block.ops)
        if block.outputs:
            yield f"  return {_operands(block.outputs, ())}"


def _variable(value: Value) -> str:
    flags = [flag for flag, is_set in (("input", value.is_input), ("persistable", value.persistable)) if is_set]
    content = _elements(value.data) if value.data and not value.writers and not value.is_mutable else ""
    return ", ".join([f"{value.name}: {type_text(value.dtype, value.shape)}", *flags]) + content


def _op(op: Op, numbers: dict[Block, int]) -> str:
    results = f"{_operands(op.outputs, op.output_slots)} = " if op.outputs else ""
    attrs = ", ".join(f"{name}={_attribute(value, numbers)}" for name, value in op.attrs.items())
    blocks = "".join(f" block {numbers[block]}" for block in op.blocks if f"block {numbers[block]}" not in attrs)
    call = f"{results}{op.type}({_operands(op.inputs, op.input_slots)})"
    return call + (f" {{{attrs}}}" if attrs else "") + blocks + (f"  # {op.name}" if op.name else "")


def _operands(values: Sequence[Value], slots: Sequence[tuple[str, int]]) -> str:
    names = ["_" if value is ABSENT else value.name for value in values]
    parts = []
    for slot, count in slots:
        held, names = names[:count], names[count:]
        if held:
            parts.append(f"{slot}: {held[0] if count == 1 else '[' + ', '.join(held) + ']'}")
    return ", ".join(parts + names)


def _attribute(value: Any, numbers: dict[Block, int]) -> str:
    if isinstance(value, Block):
        return f"block {numbers[value]}"
    if isinstance(value, Tensor):
        return type_text(value.dtype, value.shape) + _elements(value)
    if isinstance(value, tuple | list):
        shown = [_attribute(item, numbers) for item in value[:_SHOWN_ELEMENTS]]
        return f"[{', '.join(shown)}{f', ... {len(value)} in all' if len(value) > len(shown) else ''}]"
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, float):
        return f"{value:.7g}"
    text = repr(value) if isinstance(value, str) else " ".join(str(value).split())
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}..."


def _elements(tensor: Tensor) -> str:
    if tensor.size > _SHOWN_ELEMENTS:
        return ""
    return f" = {_attribute(tensor.array().ravel().tolist() if tensor.shape else tensor.item(), {})}"
