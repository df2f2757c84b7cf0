"""The edits of `--batch` as ONNX ops."""

from __future__ import annotations

from abc import ABC
from collections.abc import Mapping, Sequence

from progopt.optimizers.common.batch.editor import Editor
from progopt.optimizers.common.batch.flows import UNKNOWN_SIZES, Obstacle, dims_of
from progopt.optimizers.errors import UsageError
from progopt.optimizers.ir import Op, Value
from progopt.optimizers.ir.dims import Dim, Dims, static
from progopt.optimizers.ir.rows import Rows
from progopt.optimizers.onnx.convert.declare import analyze_afresh, set_shape
from progopt.optimizers.onnx.emit import build
from progopt.optimizers.onnx.facts.shapes.reshape import when_not_empty
from progopt.optimizers.onnx.model.operands import Window, elements
from progopt.optimizers.onnx.model.records import declarations
from progopt.optimizers.onnx.model.semantics import onnx_dialect


class Writer(Editor, ABC):
    def exact(self, dims: Dims) -> Dims:
        return tuple(map(when_not_empty, dims))

    def begin(self) -> None:
        self._check_name()
        onnx_dialect(self.program).analysis = None  # Its facts are the source's, and would refute the new ops.
        self._by_record = {value.record: (rows, dims_of(value)) for value, rows in self.rows.items()}

    def _check_name(self) -> None:
        for value in self.program.main.inputs:
            if any(size == self.batch != "" and isinstance(size, str) and self.inputs.get(value) != axis
                   for axis, size in enumerate(value.shape or ())):  # fmt: skip
                raise UsageError(
                    f"cannot name the batch '{self.batch}': another size of '{value.name}' has that name",
                    "Choose another name.",
                )

    def reshape_to(self, x: Value, target: Sequence[int]) -> Value:
        return _typed(self.rw.op("Reshape", x, self.rw.ints(target)), x)

    def transpose(self, x: Value, perm: Sequence[int]) -> Value:
        return _typed(build.transpose(self.rw, x, perm), x)

    def first_entry(self, x: Value, axis: int) -> Value:
        return self.take(x, axis, 0, 1)

    def take(self, x: Value, axis: int, start: int, end: int) -> Value:
        part = build.static_slice(self.rw, x, {axis: Window(start, end, 1)})
        assert part
        return _typed(part, x)

    def repeat(self, x: Value, rank: int, axis: int, times: int | str) -> Value:
        count = self.new_size(self.old_size) if isinstance(times, str) else times
        sizes = self.vector([count if index == axis else 1 for index in range(rank)])
        return _typed(self.rw.op("Expand" if self.rw.can_make("Expand", x.dtype) else "Tile", x, sizes), x)

    def new_size(self, size: int | Value) -> int | Value:
        """What a size that holds the batch becomes. A value is a vector of one."""
        rw = self.rw
        if isinstance(size, int) and (number := self.scaled(size)) is not None:
            return number
        if isinstance(size, Value):
            share = rw.op("Div", size, rw.ints([self.old_size]))
            return rw.op("Mul", share, self.vector([self.new_size(self.old_size)]))
        leader, axis = next(iter(self.inputs.items()))
        batch = self.entry(rw.op("Shape", leader), axis)
        return batch if size == self.old_size else rw.op("Mul", batch, rw.ints([size // self.old_size]))

    def entry(self, vector: Value, index: int) -> Value:
        return self.rw.op("Gather", vector, self.rw.ints([index]))

    def vector(self, entries: Sequence[int | Value]) -> Value:
        numbers = [entry for entry in entries if isinstance(entry, int)]
        if len(numbers) == len(entries):
            return self.rw.ints(numbers)
        parts = [self.rw.ints([entry]) if isinstance(entry, int) else entry for entry in entries]
        return self.rw.op("Concat", *parts, axis=0) if parts[1:] else parts[0]

    def entries(self, vector: Value) -> list[int | Value]:
        if (known := elements(vector)) is None:
            raise Obstacle(UNKNOWN_SIZES)
        return [size if isinstance(size, int) else self.entry(vector, index) for index, size in enumerate(known)]

    def set_entries(self, op: Op, position: int, changes: Mapping[int, int | Value]) -> None:
        entries = self.entries(op.inputs[position])
        self.rw.set_input(op, position, self.vector([changes.get(index, old) for index, old in enumerate(entries)]))

    def retarget(self, op: Op, old: Rows, new: Rows) -> None:
        source, dims = self.exact(dims_of(op.inputs[0])), self.exact(dims_of(op.output))
        if (constant := self.target(dims, new.axis, source, old.axis)) is not None:
            target = self.rw.ints(constant)
        elif op.kind == "Reshape":
            target = self.vector(self._computed_target(op, dims, old, new))
        else:
            raise Obstacle(UNKNOWN_SIZES)
        if op.kind != "Reshape":
            self.rw.replace(op.output, self.rw.op("Reshape", op.inputs[0], target))
            return
        self.rw.set_input(op, 1, target)
        if op.attrs.get("allowzero") and constant is not None:
            self.rw.set_attrs(op, allowzero=None)

    def _computed_target(self, op: Op, dims: Dims, old: Rows, new: Rows) -> list[int | Value]:
        entries = self.entries(op.inputs[1])
        for axis, size in enumerate(dims):
            if isinstance(size, int):
                entries[axis] = size
            elif entries[axis] == 0 and axis in (old.axis, new.axis):
                raise Obstacle(UNKNOWN_SIZES)
        if entries[new.axis] != -1:
            entries[new.axis] = self.new_size(entries[new.axis])
        return entries

    def rename_open(self, name: str) -> None:
        self._check_name()
        batches = {dims_of(value)[axis] for value, axis in self.inputs.items()}
        for role, value, entry in declarations(self.program.main):
            if value.shape and value.dims and len(value.shape) == len(value.dims):
                pairs = zip(value.shape, value.dims, strict=True)
                value.shape = tuple(name if dim in batches else size for size, dim in pairs)
                set_shape(entry.type, value.shape)
            elif role == "value_info" and entry.type.HasField("tensor_type"):
                entry.type.tensor_type.ClearField("shape")
        self._finish()

    def declare(self) -> None:
        for role, value, entry in declarations(self.program.main):
            if entry.name not in self._by_record:
                continue
            rows, dims = self._by_record[entry.name]
            if role == "value_info":
                entry.type.tensor_type.ClearField("shape")
                value.shape = value.shape if value.is_input or value.is_output else None
                continue
            said = value.shape if value.shape is not None and len(value.shape) == len(dims) else (None,) * len(dims)
            shape = [dim if isinstance(dim, int) else size for size, dim in zip(said, dims, strict=True)]
            shape[rows.axis] = self._declared(dims[rows.axis])
            value.shape = tuple(shape)
            set_shape(entry.type, value.shape)
        self._finish()

    def _declared(self, size: Dim) -> int | str | None:
        if isinstance(self.batch, int) or static([size]) is None:
            return self.scaled(size)
        assert isinstance(size, int)
        return self.batch if size == self.old_size else f"{size // self.old_size}*{self.batch}"

    def _finish(self) -> None:
        analyze_afresh(self.program)
        self.rw.dialect.finish(self.program)


def _typed(made: Value, like: Value) -> Value:
    made.dtype = like.dtype
    return made
