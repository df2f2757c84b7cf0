"""`--inputs` and `--outputs`: keep only what lies between some values of the main graph."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import GraphProto, TypeProto

from progopt.optimizers.errors import UsageError, suggest
from progopt.optimizers.ir import Block, Note, Op, Program, Value
from progopt.optimizers.onnx.convert.declare import analyze_afresh, keep_only
from progopt.optimizers.onnx.convert.port_types import PortTypes
from progopt.optimizers.onnx.model.semantics import onnx_dialect
from progopt.optimizers.onnx.model.types import declared_type


def cut(program: Program, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    main = program.main
    fed = [_find(program, name) for name in dict.fromkeys(inputs)]
    results = [_find(program, name) for name in dict.fromkeys(outputs)] or list(main.outputs)
    port_types = PortTypes(program, analyze_afresh(program))
    ops, reached = _reach(results, set(fed))
    needed = [value for value in main.inputs if value in reached and value not in fed]
    if fed:
        _refuse_unfed([value for value in needed if not value.data and not value.persistable], reached)
    if not ops and all(value.is_input or value in fed for value in results):
        raise UsageError("the cut leaves no op: each of its outputs is one of its inputs", "Choose later outputs.")
    if fed + needed == main.inputs and results == main.outputs:
        return
    program.warnings += [f"no output depends on the input '{value.name}'" for value in fed if value not in reached]
    count = program.op_counts().total()
    _declare(main, "input", {value: port_types.of(value) for value in fed if not value.is_input})
    _declare(main, "output", {value: port_types.of(value) for value in results if not value.is_output})
    _set_interface(main, fed + needed, results, ops)
    _drop_the_rest(program)
    analyze_afresh(program)
    program.dialect.finish(program)
    ends = " to ".join(", ".join(f"'{v.name}'" for v in side) or "constants" for side in (main.inputs, main.outputs))
    program.notes.append(Note("cut", f"kept {program.op_counts().total()} of {count} ops, from {ends}"))


def _find(program: Program, name: str) -> Value:
    main = program.main
    if name in main.vars:
        return main.vars[name]
    if any(name in block.vars for block in program.blocks):
        raise UsageError(
            f"cannot cut at '{name}': it is inside a subgraph or a function", "Choose a value of the main graph."
        )
    node = next((op for op in main.ops if op.name == name and op.outputs), None)
    hint = f"That is a node. Did you mean its result, '{node.output.name}'?" if node else suggest(name, main.vars)
    raise UsageError(f"the model has no value '{name}'", hint)


def _reach(results: Sequence[Value], fed: set[Value]) -> tuple[set[Op], dict[Value, Op | None]]:
    """The ops that the results need, and each value that they need with one of its readers."""
    ops: set[Op] = set()
    reached: dict[Value, Op | None] = dict.fromkeys(results)
    pending = list(results)
    while pending:
        value = pending.pop()
        for op in () if value in fed else value.writers:
            if op not in ops:
                ops.add(op)
                unseen = [operand for operand in op.reads() if operand not in reached]
                reached.update(dict.fromkeys(unseen, op))
                pending += unseen
    return ops, reached


def _refuse_unfed(unfed: Sequence[Value], readers: dict[Value, Op | None]) -> None:
    if unfed:
        names = ", ".join(f"'{value.name}'" for value in unfed)
        needs = (f"'{value.name}' is read by {op.label}." for value in unfed if (op := readers[value]))
        raise UsageError(
            f"the cut leaves {names} unfed", *needs, f"Add {names} to --inputs, or values that are computed from it."
        )


def _declare(main: Block, role: str, types: dict[Value, TypeProto]) -> None:
    graph: GraphProto = main.record
    for value in types:
        value.record = value.record or value.name
    names = {value.record for value in types}
    for entries in (graph.value_info, getattr(graph, role)):
        keep_only(entries, lambda entry: entry.name not in names)
    for value, declared in types.items():
        getattr(graph, role).add(name=value.record, type=declared)
        value.dtype, value.shape = declared_type(declared)


def _set_interface(main: Block, inputs: list[Value], outputs: list[Value], ops: set[Op]) -> None:
    main.exit.set_inputs(outputs)
    for op in main.ops:
        if op not in ops:
            main.remove_op(op)
    for value in inputs:
        for op in list(value.writers):  # It is still needed for another result.
            op.set_output(op.outputs.index(value), main.declare(Value(main.program.fresh_name("unused"), value.dtype)))
        if not value.is_input:
            value.data, value.persistable, value.is_mutable = None, False, False
    for value in main.inputs:
        value.is_input = False
    main.inputs = []
    for value in inputs:
        main.add_input(value)


def _drop_the_rest(program: Program) -> None:
    """Weights, annotations and functions that only the ops which went had a use for."""
    main, dialect = program.main, onnx_dialect(program)
    graph: GraphProto = main.record
    live = {name for name, value in main.vars.items() if value.uses or value.writers or value.is_input}
    keep_only(
        graph.sparse_initializer,
        lambda sparse: sparse.values.name in live and main.vars[sparse.values.name].persistable,
    )
    keep_only(graph.quantization_annotation, lambda annotation: annotation.tensor_name in live)
    live |= {entry.value for note in graph.quantization_annotation for entry in note.quant_parameter_tensor_names}
    for name, value in list(main.vars.items()):
        if name not in live and not (program.record.training_info and value.data):
            del main.vars[name]
            dialect.needed.discard(value)
    called = [main]
    for body in called:
        called += {callee: None for op in body.walk() if (callee := dialect.callee(op)) and callee not in called}
    program.roots = [root for root in program.roots if root in called]
    dialect.functions = {key: body for key, body in dialect.functions.items() if body in called}
