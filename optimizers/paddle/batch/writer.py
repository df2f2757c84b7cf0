"""The edits of `--batch` as Paddle's ops."""

from __future__ import annotations

from abc import ABC
from collections.abc import Sequence
from typing import Any

import numpy as np

from progopt.optimizers.common.batch.editor import Editor
from progopt.optimizers.common.batch.flows import UNKNOWN_SIZES, Obstacle, dims_of
from progopt.optimizers.ir import ABSENT, Op, Value
from progopt.optimizers.ir.rows import Rows
from progopt.optimizers.paddle import shapes
from progopt.optimizers.paddle.semantics import paddle_dialect
from progopt.optimizers.paddle.signatures import SIGNATURES, operand, plain_name

_ON_CPU = (1, 0, "")


class Writer(Editor, ABC):
    @property
    def _is_pir(self) -> bool:
        return self.program.format == "pir"

    def begin(self) -> None:
        self._old_values = set(self.program.main.vars.values())
        self._sizes = {value: dims_of(value)[rows.axis] for value, rows in self.rows.items()}

    def _build(self, kind: str, rank: int, *operands: Value, **attrs: Any) -> Value:
        return _of_rank(paddle_dialect(self.rw).build(self.rw, kind, *operands, **attrs), rank)

    def _integers(self, numbers: Sequence[int]) -> Value:
        listed = self.rw.op("1.full_int_array", value=tuple(numbers), dtype="int64", place=_ON_CPU)
        listed.dtype = np.dtype(np.int64)
        return listed

    def reshape_to(self, x: Value, target: Sequence[int]) -> Value:
        return _of_rank(paddle_dialect(self.rw).build_reshape(self.rw, x, target), len(target))

    def transpose(self, x: Value, perm: Sequence[int]) -> Value:
        return self._build("transpose", len(perm), x, perm=tuple(perm))

    def _index(self, number: int) -> Value:
        index = paddle_dialect(self.rw).build_full(self.rw, Value("", np.dtype(np.int64)), (1,), number)
        index.dtype = np.dtype(np.int64)
        return index

    def first_entry(self, x: Value, axis: int) -> Value:
        return self._build("index_select", len(x.dims or x.shape or ()), x, self._index(0), axis=axis)

    def repeat(self, x: Value, rank: int, axis: int, times: int | str) -> Value:
        if isinstance(times, int):
            counts = tuple(times if index == axis else 1 for index in range(rank))
            if self._is_pir:
                return self._build("tile", rank, x, self._integers(counts))
            return self._build("tile", rank, x, repeat_times=counts)
        # It picks the only entry once for each row, which takes no list of operands and no new weight.
        leader, batch_axis = next(iter(self.inputs.items()))
        shape = self._build("shape", 1, leader)
        shape.dtype = np.dtype(np.int32)
        batch = self._build("index_select", 1, shape, self._index(batch_axis), axis=0)
        zeros = self._build("tile", 1, self._index(0), batch, **({} if self._is_pir else {"repeat_times": (-1,)}))
        return self._build("index_select", rank, x, zeros, axis=axis)

    def set_list(self, op: Op, role: str, name: str, numbers: Sequence[int], *rivals: str) -> None:
        """Give an op a list of sizes, in place of any operand in these roles that held it."""
        if self._is_pir:
            self.rw.set_input(op, SIGNATURES[op.type].roles.index(role), self._integers(numbers))
            return
        slots = [slot for slot, count in op.input_slots for _ in range(count)]
        before = op.inputs
        op.set_inputs(value for slot, value in zip(slots, before, strict=True) if slot not in (role, *rivals))
        op.input_slots = tuple((slot, 0 if slot in (role, *rivals) else count) for slot, count in op.input_slots)
        self.rw.set_attrs(op, **{name: tuple(numbers)})
        self.rw.release(before)

    def retarget(self, op: Op, old: Rows, new: Rows) -> None:
        source, dims = dims_of(operand(op)), dims_of(op.output)
        if (target := self.target(dims, new.axis, source, old.axis)) is None:
            raise Obstacle(UNKNOWN_SIZES)
        if plain_name(op) == "reshape":
            self.set_list(op, "Shape", "shape", target, "ShapeTensor")
            return
        view = self.reshape_to(operand(op), target)
        self.rows[view], self._sizes[view] = new, dims[new.axis]
        if not self.rw.replace(op.output, view):
            raise Obstacle("gives a result that cannot be replaced")

    def rename_open(self, name: str) -> None:
        """Paddle does not name its dims."""

    def declare(self) -> None:
        for value, rows in self.rows.items():
            if value.shape is not None and len(value.shape) > rows.axis:
                size = self.scaled(self._sizes[value]) or -1
                value.shape = (*value.shape[: rows.axis], size, *value.shape[rows.axis + 1 :])
        self.rw.dialect.analyze(self.program)
        for op in self.program.main.ops:
            if op.outputs and op.output not in self._old_values and op.output.dims is not None:
                op.output.shape = shapes.declared(op.output.dims)
            # The spare result of a view only records the shape of its operand, after a 0.
            spare = op.outputs[1] if len(op.outputs) == 2 and op.inputs else ABSENT
            if spare.shape and spare.shape[0] == 0 and (shape := op.inputs[0].shape) and op.kind:
                spare.shape = (0, *shape) if len(spare.shape) == len(shape) + 1 else spare.shape
        self.rw.dialect.finish(self.program)


def _of_rank(value: Value, rank: int) -> Value:
    """Its sizes are declared once all edits are made."""
    value.shape, value.dims = (-1,) * rank, None
    return value
