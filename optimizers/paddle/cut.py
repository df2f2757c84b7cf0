"""Cutting a program down to what computes some values from others, as from training to inference."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from progopt.optimizers.errors import UsageError, suggest
from progopt.optimizers.ir import Note, Op, Program, Value
from progopt.optimizers.paddle import effects
from progopt.optimizers.paddle.semantics import PaddleSemantics


def cut(program: Program, dialect: PaddleSemantics, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    count = program.op_counts().total()
    is_training = not dialect.fetches(program) or any(map(dialect.is_training_op, program.main.ops))
    if is_training:
        _switch_to_inference(program)
    dialect.survey(program)
    names, old_outputs = dialect.names(program), dialect.outputs(program)
    old_inputs = [value for _, value in dialect.inputs(program)]
    kept_names = {name for name, _ in old_outputs}
    for name in (*inputs, *outputs):
        _require_tensor(name, names)
    if not outputs and not old_outputs:
        raise UsageError("the program has no outputs", "Name them with --outputs.")

    for op in (*dialect.feeds(program), *dialect.fetches(program)):
        program.main.remove_op(op)
    given = {value: _detach(value) for value in dict.fromkeys(names[name] for name in inputs)}
    wanted = [(name, names[name]) for name in dict.fromkeys(outputs)] or old_outputs
    wanted = [(name if name in kept_names else "", given.get(value, value)) for name, value in wanted]
    kept, live = _needed_ops(program, dialect, [value for _, value in wanted], is_training)

    needed = [value for value in dict.fromkeys([*old_inputs, *live]) if value in live and value not in given.values()]
    unfed = [value for value in needed if value in old_inputs or dialect.awaits_feed(value)]
    if inputs and unfed:
        raise UsageError(
            f"the outputs need {', '.join(repr(value.name) for value in unfed[:8])}, which the cut leaves unfed",
            "Add it to --inputs, or choose other outputs.",
        )
    for op in program.main.ops:
        if op not in kept:
            program.main.remove_op(op)
    for root in program.roots[1:]:
        for op in root.ops:
            root.remove_op(op)
    del program.roots[1:]
    dialect.set_interface(program, list(given.values()) or unfed, wanted)
    program.main.vars = {name: value for name, value in program.main.vars.items() if value.uses or value.writers}
    dialect.survey(program)
    dialect.finish(program)
    program.notes.append(Note("cut", f"kept {program.op_counts().total()} of {count} ops"))


def _require_tensor(name: str, names: dict[str, Value]) -> None:
    if name not in names:
        raise UsageError(
            f"the program's main block has no value '{name}'",
            suggest(name, names),
            "`progopt inspect --program` lists the names.",
        )
    if names[name].dtype is None:
        raise UsageError(f"cannot cut at '{name}': it is not a tensor", "Choose a tensor before or after it.")


def _switch_to_inference(program: Program) -> None:
    """As Paddle's own exporters do. It stops dropout, and makes batch_norm use its stored statistics."""
    ops = [op for op in program.walk() if op.attrs.get("is_test") is False]
    for op in ops:
        op.attrs["is_test"] = True
        if op.attrs.get("trainable_statistics") is True:
            op.attrs["trainable_statistics"] = False
    if ops:
        program.notes.append(Note("inference-mode", "set is_test on the ops that were in training mode"))


def _detach(value: Value) -> Value:
    """A value that takes the name and the readers of `value`, and that no op writes."""
    if not (value.writers or value.data):
        return value
    if value.is_mutable and not value.persistable:
        raise UsageError(
            f"cannot make '{value.name}' an input: it is written more than once", "Choose a value before or after it."
        )
    block, name = value.block, value.name
    block.rename(value, block.program.fresh_name("unused"))
    source = value.data or value
    fed = block.declare(Value(name, source.dtype, source.shape))
    value.replace_uses(fed)
    return fed


def _needed_ops(
    program: Program, dialect: PaddleSemantics, outputs: list[Value], is_training: bool
) -> tuple[set[Op], dict[Value, None]]:
    """The ops that the outputs need, and the values that they read, in the order of their first use."""
    ops = program.main.ops
    state: set[Value] = set()
    while True:
        kept = _slice(ops, dialect, [*outputs, *state])
        live = dict.fromkeys([*(value for op in ops if op in kept for value in op.reads()), *outputs])
        # What an inference program writes to its state after reading it still counts, in the next run.
        carried = set() if is_training else {value for value in live if value.persistable and value.is_mutable}
        if carried <= state:
            return kept, live
        state |= carried


def _slice(ops: list[Op], dialect: PaddleSemantics, ends: Iterable[Value]) -> set[Op]:
    storage = dialect.writes.storage
    live = set(ends)
    live_storage = set(map(storage, live))
    kept = set()
    for op in reversed(ops):
        inner = [op, *(each for block in op.blocks for each in block.walk())]
        overwritten = {storage(value) for each in inner if effects.overwrites_operands(each) for value in each.inputs}
        changes_live = not overwritten.isdisjoint(live_storage) or any(
            value in live and (value.persistable or value.block is not each.block)
            for each in inner
            for value in each.outputs
        )
        makes_live = any(value in live and not (value.persistable and op.inputs) for value in op.outputs)
        if makes_live or (changes_live and not dialect.is_training_op(op)):
            kept.add(op)
            if effects.only_computes(op):  # Any other op may write only a part of its result.
                live.difference_update(op.outputs)
            reads = op.reads()
            live.update(reads)
            live_storage.update(map(storage, reads))
    return kept
