"""Find the batch of the inputs, follow it, and make the edits."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from progopt.optimizers.common.batch.editor import Editor
from progopt.optimizers.common.batch.flows import Obstacle
from progopt.optimizers.common.batch.tracker import Tracker
from progopt.optimizers.common.stuck_sizes import stuck_sizes
from progopt.optimizers.errors import UsageError
from progopt.optimizers.ir import ABSENT, Note, Op, Value
from progopt.optimizers.ir.declared import type_text
from progopt.optimizers.ir.rows import Batching
from progopt.optimizers.rewriter import Declined

_ADVICE = "Export the model again with that batch, or cut this part off with --inputs or --outputs."


def change_batch(editor: Editor) -> Batching | None:
    """None if the source itself can run the new batch."""
    program, dialect = editor.program, editor.program.dialect
    editor.prepare()
    ports = {"input": dialect.inputs(program), "output": dialect.outputs(program)}
    before = [type_text(value.dtype, value.shape) for side in ports.values() for _, value in side]
    axes = _batch_axes(editor, [value for _, value in ports["input"] if value.shape and not value.data])
    leader = next(iter(axes))
    size = _declared(leader, axes[leader])
    if size is None:
        editor.inputs = {value: axis for value, axis in axes.items() if _declared(value, axis) is None}
        stuck = stuck_sizes(program)
        size = next((stuck[key][0] for key in editor.inputs.items() if key in stuck), None)
        if size is None:
            _set_open_batch(editor)
            return None
    elif size == editor.batch:
        return None
    if not size:
        raise UsageError(f"cannot change the batch: the input '{leader.name}' is empty", "Leave out --batch.")
    editor.old_size = size
    editor.inputs |= {value: axis for value, axis in axes.items() if _declared(value, axis) == size}
    for value, axis in editor.inputs.items():
        value.shape = _with(value, axis, size)
    makers = _makers_of_outputs(editor)  # Before sizes are folded into constants.
    editor.prepare()
    tracker = _follow_either_way(editor)
    for (name, value), maker in zip(dialect.outputs(program), makers, strict=True):
        if maker and value not in editor.rows:
            with _blaming(editor, maker):
                raise Obstacle(f"computes the output '{name}' from sizes alone, so it is unclear what each row gets")
    batching = Batching(
        size,
        {name: editor.inputs[value] for name, value in ports["input"] if value in editor.inputs},
        [editor.rows.get(value) for _, value in dialect.outputs(program)],
    )
    editor.begin()
    for op, edits in reversed(tracker.edits.items()):  # So that each op still has the source's own operands.
        with _blaming(editor, op):
            for edit in edits if op.is_alive else ():
                edit()
    editor.declare()
    now = [("input", *port) for port in dialect.inputs(program)] + [("output", *p) for p in dialect.outputs(program)]
    for old, (role, name, value) in zip(before, now, strict=True):
        new = type_text(value.dtype, value.shape)
        message = f"{role} '{name}': {old} -> {new}" if new != old else f"{role} '{name}' has no batch: {old}"
        program.notes.append(Note("pin" if new != old else "batch", message, name, old, new))
    return batching


def _declared(value: Value, axis: int) -> int | None:
    size = (value.shape or ())[axis]
    return size if isinstance(size, int) and size >= 0 else None


def _with(value: Value, axis: int, size: int) -> tuple[int | str | None, ...]:
    return tuple(size if index == axis else old for index, old in enumerate(value.shape or ()))


def _batch_axes(editor: Editor, inputs: list[Value]) -> dict[Value, int]:
    """The axis that would be each input's batch. The first input with several axes leads, and gives its size."""
    if not inputs:
        raise UsageError("cannot change the batch: no input of the model declares an axis", "Leave out --batch.")
    leader, *others = sorted(inputs, key=lambda value: len(value.shape or ()) < 2)
    axes = {leader: editor.usual_axis(leader) or 0}
    size = _declared(leader, axes[leader])
    for value in others:
        # A state that holds its layers first has the batch next.
        is_state = (
            len(value.shape or ()) > 2 and _declared(value, 0) not in (size, None) and _declared(value, 1) == size
        )
        axis = editor.usual_axis(value)
        axes[value] = int(is_state) if axis is None else axis
    name = (leader.shape or ())[axes[leader]]
    if size is None and isinstance(name, str):  # Where inputs share the name, it tells their batch from other sizes.
        named = {value: (value.shape or ()).index(name) for value in axes if name in (value.shape or ())}
        return named if len(named) > 1 else axes
    return axes


def _makers_of_outputs(editor: Editor) -> list[Op | None]:
    """For those that depend on an input which has a batch for certain."""
    program = editor.program
    reached = {value for value in editor.inputs if len(value.shape or ()) > 1} or set(editor.inputs)
    for op in program.main.ops:
        if not reached.isdisjoint(op.reads()):
            reached.update(value for value in op.outputs if value is not ABSENT)
    return [value.producer if value in reached else None for _, value in program.dialect.outputs(program)]


def _set_open_batch(editor: Editor) -> None:
    if isinstance(editor.batch, str):
        editor.rename_open(editor.batch)
        return
    shapes = {
        value.name: [size if isinstance(size, int) else -1 for size in _with(value, axis, editor.batch)]
        for value, axis in editor.inputs.items()
    }
    editor.program.dialect.pin(editor.program, {}, shapes)


def _follow_either_way(editor: Editor) -> Tracker:
    """A vector as long as the batch may have an entry for each row, or be a setting that they share."""
    try:
        return _follow(editor)
    except UsageError as refusal:
        tensors = {value: axis for value, axis in editor.inputs.items() if len(value.shape or ()) > 1}
        if not tensors or tensors == editor.inputs:
            raise
        editor.inputs = tensors
        editor.prepare()
        try:
            return _follow(editor)
        except UsageError:
            raise refusal from None


def _follow(editor: Editor) -> Tracker:
    program, tracker = editor.program, Tracker(editor)
    for op in program.main.ops:
        with _blaming(editor, op):
            tracker.follow(op)
    for name, value in program.dialect.outputs(program):
        rows, dims = editor.rows.get(value), value.dims or ()
        with _blaming(editor, value.producer or program.main.exit):
            if rows and not (
                isinstance(rows.outer, int) and not (rows.is_guess and dims[rows.axis] != 1 and 1 in dims)
            ):
                raise Obstacle(f"gives the output '{name}' a shape in which the batch cannot be told from another axis")
    return tracker


@contextmanager
def _blaming(editor: Editor, op: Op) -> Iterator[None]:
    try:
        yield
    except (Obstacle, Declined) as obstacle:
        reason = obstacle if isinstance(obstacle, Obstacle) else f"would need an op that cannot be written ({obstacle})"
        verb = "open the batch" if isinstance(editor.batch, str) else f"change the batch to {editor.batch}"
        raise UsageError(f"cannot {verb}: {op.label} {reason}", _ADVICE) from None
