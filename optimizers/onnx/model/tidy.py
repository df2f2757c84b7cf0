"""What an edited ONNX program needs before it is stored: unique names, and declarations that are still true."""

from __future__ import annotations

from progopt.optimizers.ir import Block, Op, Program, Value
from progopt.optimizers.onnx.model.records import declarations
from progopt.optimizers.onnx.model.types import declared_type


def tidy(program: Program) -> None:
    for root in program.roots:
        _rename_shadows(root, [])
    for block in program.blocks:
        _make_op_names_unique(block)
        _produce_constant_outputs(block)
        _drop_stale_value_info(block)


def _rename_shadows(block: Block, outer: list[Block]) -> None:
    """A name that moved to an earlier op may now be visible in a subgraph that uses it for something else."""
    for value in list(block.vars.values()) if outer else ():
        if any(value.name in scope.vars for scope in outer):
            block.rename(value, block.program.fresh_name(value.name))
    for op in block.ops:
        for body in op.blocks:
            _rename_shadows(body, [*outer, block])


def _make_op_names_unique(block: Block) -> None:
    seen = {""}
    for op in block.ops:
        while op.name and op.name in seen:
            op.name = block.program.fresh_name(op.name)
        seen.add(op.name)


def _produce_constant_outputs(block: Block) -> None:
    """An output that was folded is written by a Constant, so the program is never empty."""
    stored = {tensor.name for tensor in getattr(block.record, "initializer", ())}
    for value in block.outputs:
        is_weight = value.constant and not value.writers and value.block is block
        if is_weight and (value.record not in stored or block.exit.next is block.exit):
            block.insert(Op("Constant", (), [value], {"value": value.constant}), block.exit.next)


def _drop_stale_value_info(block: Block) -> None:
    stale = {
        entry.name
        for role, value, entry in declarations(block)
        if role == "value_info" and _contradicts(value, declared_type(entry.type)[1])
    }
    if stale:
        kept = [entry for entry in block.record.value_info if entry.name not in stale]
        del block.record.value_info[:]
        block.record.value_info.extend(kept)


def _contradicts(value: Value, declared: tuple[int | str | None, ...] | None) -> bool:
    if declared is None or value.dims is None:
        return False
    if len(declared) != len(value.dims):
        return True
    pairs = zip(declared, value.dims, strict=True)
    return any(isinstance(said, int) and said >= 0 and said != proved for said, proved in pairs)
