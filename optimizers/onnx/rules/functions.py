"""Local functions that cost more ops than their bodies would."""

from __future__ import annotations

from collections import defaultdict
from copy import deepcopy
from typing import Any

from onnx import AttributeProto

from progopt.optimizers.ir import ABSENT, Block, Op, Value
from progopt.optimizers.onnx.emit.growth import OP_BYTES
from progopt.optimizers.onnx.facts.shapes.analysis import Analysis, bind_attributes
from progopt.optimizers.onnx.model.op_sets import CALL
from progopt.optimizers.onnx.model.records import constant_data, decode_plain
from progopt.optimizers.onnx.model.semantics import onnx_dialect
from progopt.optimizers.onnx.rules.control_flow import can_dissolve
from progopt.optimizers.registry import Family
from progopt.optimizers.rewriter import Rewriter

family = Family("control-flow", "onnx")

_MOST_COPIED_BYTES = 1024


@family.whole_pass()
def inline_functions(rw: Rewriter) -> int:
    """Replace the calls of a local function with its body, where that leaves no more ops. Drop unused functions."""
    program = rw.program
    if program.record.training_info:  # Its graphs may call any function.
        return 0
    changed = 0
    while len(program.roots) > 1:
        calls = _calls_by_function(rw)
        count = _drop_unused(calls, rw) or _inline_innermost(calls, rw)
        if not count:
            break
        changed += count
    if changed:  # What is known of a function must hold for all the calls it now has.
        rw.dialect.analyze(program)
    return changed


def _calls_by_function(rw: Rewriter) -> dict[Block, list[Op]]:
    dialect, calls = onnx_dialect(rw), defaultdict(list)
    for op in rw.program.walk():
        if body := dialect.callee(op):
            calls[body].append(op)
    return calls


def _drop_unused(calls: dict[Block, list[Op]], rw: Rewriter) -> int:
    dialect, roots = onnx_dialect(rw), rw.program.roots
    count = len(roots)
    if any(body not in calls for body in roots[1:]):
        rw.log_edit()
    roots[1:] = [body for body in roots[1:] if body in calls]
    dialect.functions = {key: body for key, body in dialect.functions.items() if body in calls}
    return count - len(roots)


def _inline_innermost(calls: dict[Block, list[Op]], rw: Rewriter) -> int:
    """Callees go first, so that each body is weighed with what has been inlined into it."""
    dialect = onnx_dialect(rw)
    chosen = {
        body: own
        for body, own in calls.items()
        if _pays_to_inline(body, len(own)) and _is_portable(body, rw) and all(_can_inline(op, body, rw) for op in own)
    }
    ready = [body for body in chosen if not any(dialect.callee(op) in chosen for op in body.walk())]
    for body in ready:
        for call in chosen[body]:
            if call.is_alive:
                _Inliner(call, body, rw).inline()
    return sum(len(chosen[body]) for body in ready)


def _pays_to_inline(body: Block, calls: int) -> bool:
    ops = [op for op in body.walk() if op.type != "Constant"]
    if calls * len(ops) > calls + len(ops):
        return False
    blocks = [body, *(block for op in ops for block in op.blocks)]
    data = sum(value.data.nbytes for block in blocks for value in block.vars.values() if value.data)
    attributes = [each.ByteSize() for op in ops if op.record for each in op.record.node.attribute]
    return (calls - 1) * (data + sum(size for size in attributes if size > OP_BYTES)) <= _MOST_COPIED_BYTES


def _is_portable(body: Block, rw: Rewriter) -> bool:
    """Whether its ops mean the same outside it, and its subgraphs hold only data that can be copied."""
    ops = list(body.walk())
    has_opaque_data = any(value.is_mutable for op in ops for block in op.blocks for value in block.vars.values())
    return not has_opaque_data and all(map(onnx_dialect(rw).shares_opsets, ops))


def _can_inline(call: Op, body: Block, rw: Rewriter) -> bool:
    if call.kind != CALL or call.blocks or len(call.inputs) > len(body.inputs) or len(call.outputs) > len(body.outputs):
        return False
    if not onnx_dialect(rw).shares_opsets(call) or not can_dissolve(call, rw):
        return False
    if any(call.optional(index) is None and value.is_output for index, value in enumerate(body.inputs)):
        return False
    defaults = _defaults(body)
    for name, value in (defaults | call.attrs).items():
        # A reference may turn out to be absent, and only the function knows its default for that case.
        if isinstance(value, AttributeProto) and (not value.ref_attr_name or name in defaults):
            return False
    return True


def _defaults(body: Block) -> dict[str, Any]:
    return {attribute.name: decode_plain(attribute) for attribute in body.record.attribute_proto}


class _Inliner:
    """Copies a function's body to the place of one call."""

    def __init__(self, call: Op, body: Block, rw: Rewriter) -> None:
        self.call, self.body, self.rw = call, body, rw
        self.attributes = _defaults(body) | call.attrs
        self.copies = {value: call.optional(index) or ABSENT for index, value in enumerate(body.inputs)}
        self.copies[ABSENT] = ABSENT

    def inline(self) -> None:
        call, rw = self.call, self.rw
        draft = Block(rw.program)
        call.adopt(draft)
        for op in self.body.ops:
            rw.dialect.annotate(self._copy_op(op, draft))
        draft.exit.set_inputs(self.copies[value] for value in self.body.outputs[: len(call.outputs)])
        rw.dissolve(call, draft)

    def _copy_op(self, op: Op, block: Block) -> Op:
        results = [value if value is ABSENT else self._copy_value(value, block) for value in op.outputs]
        copy = Op(op.type, [self.copies[value] for value in op.inputs], results)
        copy.name, copy.record = op.name, op.record
        block.insert(copy)
        for name, value in bind_attributes(op.attrs, self.attributes).items():
            copy.attrs[name] = self._copy_attribute(value, copy)
        onnx_dialect(self.rw).classify(copy)
        for marked in self.rw.sensitivity:  # Until the next analysis says otherwise.
            marked.add(copy)
        if copy.kind == "Constant":  # The call may give its value.
            tensor = constant_data(copy.attrs)
            if tensor and Analysis.holder_of(tensor).constant:
                copy.output.store(tensor)
        return copy

    def _copy_attribute(self, value: Any, owner: Op) -> Any:
        if isinstance(value, tuple) and value and isinstance(value[0], Block):
            return tuple(self._copy_block(block, owner) for block in value)
        return self._copy_block(value, owner) if isinstance(value, Block) else value

    def _copy_block(self, original: Block, owner: Op) -> Block:
        block = Block(self.rw.program, original.name)
        block.record = deepcopy(original.record)
        owner.adopt(block)
        for value in original.vars.values():
            if not value.writers:
                self._copy_value(value, block).dtype = value.dtype
        for value in original.inputs:
            block.add_input(self.copies[value])
        for op in original.ops:
            self._copy_op(op, block)
        block.exit.set_inputs(self.copies[value] for value in original.outputs)
        return block

    def _copy_value(self, value: Value, block: Block) -> Value:
        copy = self.copies[value] = block.declare(Value(self.rw.program.fresh_name(value.name), None, value.shape))
        if value.data:
            copy.store(value.data)
            copy.persistable, copy.is_mutable, copy.dtype = True, value.is_mutable, value.dtype
        if value.block is not self.body:  # The subgraph's record still declares it.
            copy.record = value.record
        return copy
