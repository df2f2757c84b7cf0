"""Follows the batch from the inputs to the outputs, and plans the edits. It changes no op itself."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial

import numpy as np

from progopt.optimizers.common.batch.editor import Editor
from progopt.optimizers.common.batch.flows import UNKNOWN_OP, UNKNOWN_SIZES, Flow, Obstacle, Operand, View, dims_of
from progopt.optimizers.ir import Op, Value
from progopt.optimizers.ir.dims import Dim, Dims, differ, divide_exactly, product
from progopt.optimizers.ir.rows import Rows

_LONGEST_PROOF = 100


def places(dims: Dims, runs: Dim, size: int) -> list[Rows]:
    """Where the batch can lie if each row is broken into `runs` stretches: on an axis of its own first."""
    found = []
    for axis, dim in enumerate(dims):
        outer = divide_exactly(runs, product(dims[:axis]))
        if outer is not None and divide_exactly(dim, outer * size) is not None:
            found.append(Rows(axis, outer))
    return sorted(found, key=lambda rows: dims[rows.axis] != size)


class Tracker:
    def __init__(self, editor: Editor) -> None:
        self._editor, self._size = editor, editor.old_size
        self._rows = editor.rows = {value: Rows(axis) for value, axis in editor.inputs.items()}
        self._repeats = cache(self._prove_repeats)
        self.edits: dict[Op, list[Callable[[], None]]] = defaultdict(list)

    def follow(self, op: Op) -> None:
        if self._editor.is_random(op):
            raise Obstacle("draws random numbers, which would not be those of each row")
        if not (batched := [value for value in self._editor.reads(op) if value in self._rows]):
            return
        if any(value.is_mutable for value in op.outputs):
            raise Obstacle("writes a variable that is written elsewhere too")
        found = self._editor.describe(op)
        if isinstance(found, Flow) and found.rewritten and found.adjust:
            self._rows[found.rewritten] = Rows(0)
            self.edits[op].append(partial(found.adjust, 0))
            return
        operands = [found.operand] if isinstance(found, View) else found.operands
        if len(batched) > sum(operand.value in self._rows for operand in operands):
            raise Obstacle("takes a weight, a size or a setting from the batch, so rows would be mixed")
        if isinstance(found, View):
            self._follow_view(op, found)
        else:
            self._follow_flow(op, found)

    def _dims(self, value: Value) -> Dims:
        return self._editor.exact(dims_of(value))

    def _edit(self, op: Op, operand: Operand, *changes: Callable[[Value], Value]) -> None:
        def apply() -> None:
            value = operand.value
            for change in changes:
                value = change(value)
            if value is not operand.value:
                value.dims = operand.value.dims
                self._editor.rw.set_input(operand.reader, operand.position, value)

        self.edits[op].append(apply)

    def _follow_view(self, op: Op, view: View) -> None:
        x = view.operand.value
        source, dims, old = self._dims(x), self._dims(op.output), self._rows[x]
        if old.axis in view.squeezed and not old.is_guess:
            raise Obstacle("removes the batch axis")
        found = places(dims, old.runs(source), self._size)
        carried = view.carry(old.axis) if view.carry else None
        if new := next((rows for rows in found if rows.axis == carried), None):
            self._rows[op.output] = new._replace(is_guess=old.is_guess)
            return
        if self._size == 1 and dims[:1] == (1,) and not (found and dims[found[0].axis] == 1):
            # With one row, a transposition that brings the batch to the front is written as a reshape.
            front = Rows(0)
            self._edit(op, view.operand, partial(self._editor.move, dims=source, old=old, new=front))
            old, found = front, [Rows(0)]
        if not found:
            raise Obstacle("gives its result a shape in which no axis holds whole rows")
        new = old if old.place in [rows.place for rows in found] and len(source) == len(dims) else found[0]
        new = new if dims[new.axis] == self._size else found[0]
        is_plain = dims[new.axis] == 1 and dims.count(1) == 1
        self._rows[op.output] = new._replace(is_guess=self._size == 1 and not is_plain)
        self.edits[op].append(partial(self._editor.retarget, op, old, new))

    def _choices(self, value: Value, mixes: bool) -> list[Rows]:
        rows, dims = self._rows[value], self._dims(value)
        if not rows.is_guess or (mixes and dims[rows.axis] == 1):
            return [rows]
        ones = [Rows(axis) for axis, size in enumerate(dims) if size == 1]
        # A batch amid another axis is left there by a transposition that one row made needless.
        earlier = [Rows(axis, dims[axis]) for axis in reversed(range(rows.axis)) if rows.outer != 1 and not mixes]
        return [rows, *ones, *places(dims, rows.runs(dims), 1), *earlier]

    def _follow_flow(self, op: Op, flow: Flow) -> None:
        batched = [operand for operand in flow.operands if operand.value in self._rows]
        for operand in flow.operands:
            if len(operand.labels) != len(dims_of(operand.value)):
                raise Obstacle(UNKNOWN_SIZES)
        batched.sort(key=lambda operand: self._rows[operand.value].is_guess)
        choices = [
            (operand.labels[rows.axis], rows.outer, self._dims(operand.value)[rows.axis])
            for operand in batched
            for rows in self._choices(
                operand.value, flow.mixes and operand.labels[self._rows[operand.value].axis] is None
            )
        ]
        for label, outer, size in choices:
            if label is not None and all(self._fits(each, label, outer, size, flow) for each in flow.operands):
                break
        else:
            raise Obstacle(self._why(batched))
        for operand in flow.operands:
            if label in operand.labels:
                self._conform(op, operand, Rows(operand.labels.index(label), outer), size, flow)
        is_guess = all(self._rows[operand.value].is_guess for operand in batched)
        for value, labels in flow.results:
            if value.dims is not None and len(value.dims) == len(labels) and label in labels:
                axis = labels.index(label)
                value.dims = (*value.dims[:axis], size, *value.dims[axis + 1 :])
                self._rows[value] = Rows(axis, outer, is_guess)
            elif value.uses:
                raise Obstacle(UNKNOWN_SIZES if label in labels else UNKNOWN_OP)
        if flow.adjust:
            self.edits[op].append(partial(flow.adjust, label))

    def _why(self, batched: list[Operand]) -> str:
        labels = {operand.labels[self._rows[operand.value].axis] for operand in batched}
        if None in labels:
            return "works along the batch axis, so rows would be mixed"
        if len(labels) > 1:
            return "pairs each row of one operand with each row of another, so rows would be mixed"
        return "meets the batch with an axis of another size, so the batch cannot be told from that axis"

    def _fits(self, operand: Operand, label: int, outer: Dim, size: Dim, flow: Flow) -> bool:
        rows = self._rows.get(operand.value)
        if label not in operand.labels:
            return rows is None
        axis = operand.labels.index(label)
        own = self._dims(operand.value)[axis]
        if rows is None:
            return own == size or (own == 1 if flow.broadcasts else not differ(own, size))
        if own == size:
            return rows.is_guess or rows.place == (axis, outer)
        return flow.broadcasts and own == 1 and (rows.is_guess or rows.axis == axis)

    def _conform(self, op: Op, operand: Operand, wanted: Rows, size: Dim, flow: Flow) -> None:
        editor, dims, rows = self._editor, self._dims(operand.value), self._rows.get(operand.value)
        if rows is None:
            if flow.broadcasts and dims[wanted.axis] == 1:
                return
            dims = (*dims[: wanted.axis], size, *dims[wanted.axis + 1 :])
            if self._size > 1 and not self._repeats(operand.value, wanted, _LONGEST_PROOF):
                raise Obstacle(f"reads '{operand.value.name}', which is not known to be the same for every row")
            self._edit(op, operand, partial(editor.spread, dims=dims, rows=wanted))
        elif dims[wanted.axis] == size:
            self._edit(op, operand, partial(editor.move, dims=dims, old=rows, new=wanted))
        else:
            move = partial(editor.move, dims=dims, old=rows, new=Rows(wanted.axis))
            self._edit(op, operand, move, partial(editor.widen, dims=dims, rows=wanted, size=size))

    def _prove_repeats(self, value: Value, rows: Rows, effort: int) -> bool:
        """Whether a tensor that no batch leads to holds one row over and over."""
        runs, op = rows.runs(dims_of(value)), value.producer
        if (tensor := self._editor.constant(value)) is not None and isinstance(runs, int):
            parts = tensor.array().reshape(runs, self._size, -1)
            return all(np.array_equal(parts[:, 0], parts[:, row]) for row in range(1, self._size))
        if op is None or not effort:
            return False
        with suppress(Obstacle):
            return self._editor.is_even_along(op, rows.axis) or self._passes_on_repeats(op, value, rows, effort - 1)
        return False

    def _passes_on_repeats(self, op: Op, value: Value, rows: Rows, effort: int) -> bool:
        found = self._editor.describe(op)
        if isinstance(found, View):
            x = found.operand.value
            before = places(dims_of(x), rows.runs(dims_of(value)), self._size)
            return bool(before) and self._repeats(x, before[0], effort)
        label = next((labels[rows.axis] for result, labels in found.results if result is value), None)
        axes = [(each.value, each.labels.index(label)) for each in found.operands if label in each.labels]
        return label is not None and all(
            dims_of(x)[axis] == 1 or self._repeats(x, Rows(axis, rows.outer), effort) for x, axis in axes
        )
