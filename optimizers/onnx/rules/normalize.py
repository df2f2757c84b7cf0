"""Undoes what exporters and renames leave behind. Each change is printed."""

from __future__ import annotations

import re

from onnx import NodeProto, ValueInfoProto

from progopt.optimizers.ir import Op, Shape, Value
from progopt.optimizers.ir.declared import type_text
from progopt.optimizers.onnx.facts.elements import keeps_every_value, uniform
from progopt.optimizers.onnx.match.no_ops import passed_through
from progopt.optimizers.onnx.model.operands import made_by
from progopt.optimizers.onnx.model.records import declarations
from progopt.optimizers.onnx.model.semantics import onnx_dialect
from progopt.optimizers.onnx.model.types import declared_type, same_dtype, type_proto
from progopt.optimizers.registry import Family, Phase
from progopt.optimizers.rewriter import Rewriter

family = Family("normalize", "onnx", Phase.NORMALIZE)

_MOST_NAMED_OPS = 8
_STACK_TRACE_KEY = "pkg.torch.onnx.stack_trace"
_TORCHSCRIPT_FRAME = r"\.py\(\d+\): \S|File \"[^\"]+\", line \d+"


@family.whole_pass()
def sort_nodes(rw: Rewriter) -> int:
    """Put every node after those whose results it reads."""
    count = onnx_dialect(rw).sort()
    if count:
        rw.note("sorted", "put the nodes in topological order")
    return count


@family.whole_pass()
def repair_weights(rw: Rewriter) -> int:
    """Give a weight's declarations the dtype and shape of its data."""
    repaired = 0
    for block in rw.program.blocks:
        for role, value, entry in declarations(block):
            if value.data is None or value.dtype is None or (value.is_input and block.parent):
                continue
            stored: Shape = tuple(value.data.record.dims) if value.data.record else value.data.shape
            if not _disagrees(entry, value, stored, may_vary=role != "value_info"):
                continue
            before, after = type_text(*declared_type(entry.type)), type_text(value.dtype, stored)
            entry.type.CopyFrom(type_proto(value.dtype, stored))
            value.shape = stored
            message = f"repaired weight '{value.name}': {before} -> {after}"
            rw.note("repaired-weight", message, value.name, before, after)
            repaired += 1
    return repaired


def _disagrees(entry: ValueInfoProto, value: Value, stored: Shape, *, may_vary: bool) -> bool:
    dtype, shape = declared_type(entry.type)
    if not same_dtype(dtype, value.dtype):
        return True
    if shape is None:  # A caller may override a default with any shape.
        return not (may_vary and value.is_input)
    if len(shape) != len(stored):
        return True
    return any(isinstance(said, int) and 0 <= said != size for said, size in zip(shape, stored, strict=True))


@family.whole_pass()
def drop_fetch_shims(rw: Rewriter) -> int:
    """Drop the chain of no-ops in front of each output."""
    outputs = rw.program.main.outputs
    if any(map(_may_need_facts, outputs)):
        rw.dialect.analyze(rw.program)
    # By index, because dropping one shim can put another value in the place of a later output.
    return sum(_drop_shim(outputs[index], rw) for index in range(len(outputs)))


def _drop_shim(output: Value, rw: Rewriter) -> bool:
    name = output.name
    source, ops = _shim(output)
    if not ops:
        return False
    if not rw.replace(output, source):  # The output needs its Identity, but nothing more.
        identity = ops.pop(0)
        if identity.kind != "Identity" or not ops:
            return False
        rw.set_input(identity, 0, source)
    types = " -> ".join(op.type for op in reversed(ops[:_MOST_NAMED_OPS]))
    rw.note("fetch-shim", f"dropped the fetch shim of '{name}' ({types})", name)
    return True


def _may_need_facts(value: Value) -> bool:
    while op := made_by(value, "Identity"):
        value = op.inputs[0]
    if made_by(value, "Cast", "CastLike"):
        return True
    op = made_by(value, "Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor")
    return op is not None and any(uniform(operand) in (0, 1) for operand in op.inputs)


def _shim(output: Value) -> tuple[Value, list[Op]]:
    """The value behind a chain of no-ops, and the chain from its end."""
    source, ops = _behind_no_ops(output)
    while (back := made_by(source, "Cast")) is not None:
        middle, between = _behind_no_ops(back.inputs[0])
        there = made_by(middle, "Cast")
        if not there or not same_dtype(there.inputs[0].dtype, source.dtype):
            break
        if not keeps_every_value(there.inputs[0], middle.dtype):
            break
        source, further = _behind_no_ops(there.inputs[0])
        ops += [back, *between, there, *further]
    return source, ops


def _behind_no_ops(value: Value) -> tuple[Value, list[Op]]:
    ops = []
    while (op := value.producer) and (source := passed_through(op)):
        ops.append(op)
        value = source
    return value, ops


@family.whole_pass()
def strip_stack_traces(rw: Rewriter) -> int:
    """Remove PyTorch's per-node stack traces, which hold the author's paths."""
    if rw.settings.keep_stack_traces:
        return 0
    stripped = sum(_strip_stack_trace(op.record.node) for op in rw.program.walk() if op.record)
    if stripped:
        rw.note("stack-traces", f"stripped the stack traces of {stripped} node{'s' if stripped > 1 else ''}")
    return stripped


def _strip_stack_trace(node: NodeProto) -> bool:
    entries = [entry for entry in node.metadata_props[:] if entry.key == _STACK_TRACE_KEY]
    for entry in entries:
        node.metadata_props.remove(entry)
    if node.doc_string and re.search(_TORCHSCRIPT_FRAME, str(node.doc_string)):  # Where TorchScript's exporter puts it.
        node.ClearField("doc_string")
        return True
    return bool(entries)
