"""Local functions that cost more ops than their bodies would."""

from __future__ import annotations

from collections import Counter
from typing import Any

from onnx import AttributeProto

from progopt.optimizers.ir import ABSENT, Block, Op, Value
from progopt.optimizers.onnx.dialect import CALL, onnx_dialect
from progopt.optimizers.onnx.records import constant_data, decode_plain
from progopt.optimizers.onnx.shapes.analysis import bind_attributes
from progopt.optimizers.registry import Family
from progopt.optimizers.rewriter import Rewriter

family = Family("control-flow", "onnx")


@family.whole_pass()
def inline_functions(rw: Rewriter) -> int:
    """Replace the calls of a local function with its body, where that leaves no more ops. Drop unused functions."""
    dialect, program = onnx_dialect(rw), rw.program
    changed = 0
    while len(program.roots) > 1:
        calls = [(op, body) for op in program.walk() if op.kind == CALL and (body := dialect.callee(op))]
        counts = Counter(body for _, body in calls)
        unused = [body for body in program.roots[1:] if not counts[body] and not program.record.training_info]
        for body in unused:
            program.roots.remove(body)
        dialect.functions = {key: body for key, body in dialect.functions.items() if body in program.roots}
        # Callees first, so that each body is weighed with what has been inlined into it.
        chosen = {body for body in counts if not unused and _pays_to_inline(body, counts[body], rw)}
        ready = {body for body in chosen if not any(dialect.callee(op) in chosen for op in body.walk())}
        inlined = sum(_inline_call(op, body, rw) for op, body in calls if body in ready and op.is_alive)
        if not unused and not inlined:
            break
        changed += len(unused) + inlined
    return changed


def _pays_to_inline(body: Block, calls: int, rw: Rewriter) -> bool:
    dialect = onnx_dialect(rw)
    ops = list(body.walk())
    size = sum(op.type != "Constant" for op in ops)
    stored = sum(value.data.nbytes for op in ops for value in op.outputs if value.data)
    if calls * size > calls + size or (calls > 1 and stored * calls > 1024):
        return False
    return all(dialect.shares_opsets(op) for op in ops) and not any(
        value.is_mutable for op in ops for block in op.blocks for value in block.vars.values()
    )


def _inline_call(call: Op, body: Block, rw: Rewriter) -> bool:
    dialect = onnx_dialect(rw)
    if len(call.inputs) > len(body.inputs) or len(call.outputs) > len(body.outputs) or call.blocks:
        return False
    if not dialect.shares_opsets(call) or any(
        old.is_output and old.dtype is None and dialect.opset < 16 for old in call.outputs
    ):
        return False
    defaults = {attribute.name: decode_plain(attribute) for attribute in body.record.attribute_proto}
    given = defaults | call.attrs
    if any(isinstance(value, AttributeProto) and not value.ref_attr_name for value in given.values()):
        return False
    arguments = [*call.inputs, *[ABSENT] * (len(body.inputs) - len(call.inputs))]
    copies = dict(zip(body.inputs, arguments, strict=True)) | {ABSENT: ABSENT}
    if any(copies.get(value) is ABSENT for value in body.outputs):
        return False
    for op in body.ops:
        _copy_op(op, call.block, call, copies, given, rw)
    rw.replace_op(call, [copies[value] for value in body.outputs[: len(call.outputs)]])
    if call.is_alive:
        rw.erase(call)
    return True


def _copy_op(
    op: Op, block: Block, before: Op | None, copies: dict[Value, Value], given: dict[str, Any], rw: Rewriter
) -> None:
    def copy_value(value: Value, into: Block) -> Value:
        copy = copies[value] = into.declare(Value(rw.program.fresh_name(value.name), None, value.shape))
        if value.data:
            copy.store(value.data)
            copy.persistable, copy.is_mutable, copy.dtype = True, value.is_mutable, value.dtype
        if into is not block or before is None:  # A subgraph's record still declares it.
            copy.record, copy.dtype = value.record, value.dtype
        return copy

    def copy_block(original: Block) -> Block:
        inner = Block(rw.program, original.name)
        inner.record = type(original.record)()
        inner.record.CopyFrom(original.record)
        new.adopt(inner)
        for value in original.vars.values():
            if not value.writers:
                copy_value(value, inner)
        for value in original.inputs:
            inner.add_input(copies[value])
        for each in original.ops:
            _copy_op(each, inner, None, copies, given, rw)
        inner.exit.set_inputs(copies[value] for value in original.outputs)
        return inner

    results = [value if value is ABSENT else copy_value(value, block) for value in op.outputs]
    new = Op(op.type, (copies[value] for value in op.inputs), results, bind_attributes(op.attrs, given))
    new.name = op.name
    new.record = op.record
    block.insert(new, before)
    new.attrs = {name: copy_block(value) if isinstance(value, Block) else value for name, value in new.attrs.items()}
    dialect = onnx_dialect(rw)
    dialect.classify(new)
    if new.kind == "Constant" and not new.output.data and (tensor := constant_data(new.attrs)):
        new.output.store(tensor)
    if before:
        dialect.annotate(new)
