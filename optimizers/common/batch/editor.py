"""The edits that a changed batch needs, in terms of a few ops that each dialect can write.

`dims` are always the source's. A new op computes, for each row, what those sizes say.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from progopt.optimizers.common.batch.flows import UNKNOWN_SIZES, Flow, Obstacle, View
from progopt.optimizers.ir import Op, Program, Tensor, Value
from progopt.optimizers.ir.dims import Dim, Dims, divide_exactly, product
from progopt.optimizers.ir.rows import Rows
from progopt.optimizers.rewriter import Rewriter, Settings


class Editor(ABC):
    def __init__(self, program: Program, batch: int | str) -> None:
        self.program, self.batch = program, batch
        self.rw = Rewriter(program, Settings())
        self.old_size = 1
        self.inputs: dict[Value, int] = {}  # With their batch axes.
        self.rows: dict[Value, Rows] = {}

    # What the dialect knows.

    def prepare(self) -> None:
        """Analyze the program, once what would stand in the way for no reason is gone."""
        for op in reversed(self.program.main.ops):
            if op.is_alive and self.rw.dialect.is_pure(op) and not any(value.uses for value in op.outputs):
                self.rw.erase(op)
        self.rw.dialect.analyze(self.program)

    @abstractmethod
    def describe(self, op: Op) -> Flow | View:
        """Raises an Obstacle unless the op is known."""

    @abstractmethod
    def is_random(self, op: Op) -> bool: ...

    @abstractmethod
    def is_even_along(self, op: Op, axis: int) -> bool:
        """Whether the op itself makes all entries along that axis of its result equal."""

    @abstractmethod
    def usual_axis(self, value: Value) -> int | None:
        """The batch axis of an input, if its readers settle that."""

    def reads(self, op: Op) -> list[Value]:
        return op.reads()

    def constant(self, value: Value) -> Tensor | None:
        return value.constant

    def exact(self, dims: Dims) -> Dims:
        """The dims of a tensor that is not empty."""
        return dims

    # What the dialect writes.

    @abstractmethod
    def reshape_to(self, x: Value, target: Sequence[int]) -> Value: ...

    @abstractmethod
    def transpose(self, x: Value, perm: Sequence[int]) -> Value: ...

    @abstractmethod
    def first_entry(self, x: Value, axis: int) -> Value: ...

    @abstractmethod
    def repeat(self, x: Value, rank: int, axis: int, times: int | str) -> Value:
        """Along an axis of size 1. A name stands for the open batch."""

    @abstractmethod
    def retarget(self, op: Op, old: Rows, new: Rows) -> None:
        """Make a view give its result with the batch at `new`."""

    @abstractmethod
    def declare(self) -> None:
        """Write the new sizes into the declarations."""

    @abstractmethod
    def rename_open(self, name: str) -> None:
        """Name a batch that is open already."""

    def begin(self) -> None:
        """Called before the first edit."""
        return

    # What follows from those.

    def scaled(self, size: Dim) -> int | None:
        """What a size that holds the batch becomes, if that is a number."""
        return size // self.old_size * self.batch if isinstance(size, int) and isinstance(self.batch, int) else None

    def target(
        self, dims: Dims, axis: int | None, source: Dims = (), source_axis: int | None = None
    ) -> list[int] | None:
        """A constant target for a reshape, in which 0 copies a size and -1 takes what is left."""
        sizes = []
        for index, size in enumerate(dims):
            number = self.scaled(size) if index == axis else size
            is_copy = source[index : index + 1] == (size,) and (index == axis) == (index == source_axis)
            sizes.append(number if isinstance(number, int) and number else 0 if is_copy else -1)
        if -1 not in sizes and axis is not None and not sizes[axis]:
            sizes[axis] = -1  # More tools read that than a 0.
        return sizes if sizes.count(-1) < 2 and 0 not in dims else None

    def reshape(self, x: Value, dims: Dims, axis: int | None) -> Value:
        if (target := self.target(dims, axis)) is None:
            raise Obstacle(UNKNOWN_SIZES)
        return self.reshape_to(x, target)

    def _split(self, dims: Dims, rows: Rows, size: int) -> tuple[Dim, Dim, Dim]:
        """The sizes before, of and after the batch."""
        if (rest := divide_exactly(product(dims[rows.axis :]), rows.outer * size)) is None:
            raise Obstacle(UNKNOWN_SIZES)
        return rows.runs(dims), size, rest

    def move(self, x: Value, dims: Dims, old: Rows, new: Rows) -> Value:
        """Only for a source with one row, where the batch can lie anywhere."""
        if old.place == new.place:
            return x
        if dims[old.axis] == dims[new.axis] == 1:
            swap = {old.axis: new.axis, new.axis: old.axis}
            return self.transpose(x, [swap.get(axis, axis) for axis in range(len(dims))])
        if old.runs(dims) != new.runs(dims):
            if old.runs(dims) != 1:
                x = self.transpose(self.reshape(x, self._split(dims, old, 1), 1), (1, 0, 2))
            if new.runs(dims) != 1:
                before, _, after = self._split(dims, new, 1)
                x = self.transpose(self.reshape(x, (1, before, after), 0), (1, 0, 2))
        return self.reshape(x, dims, new.axis)

    def spread(self, x: Value, dims: Dims, rows: Rows) -> Value:
        """Give every row its copy of a tensor that has no batch, or that repeats one row."""
        is_whole = dims[rows.axis] == self.old_size
        if not is_whole:
            x = self.reshape(x, self._split(dims, rows, self.old_size), None)
        rank, axis = (len(dims), rows.axis) if is_whole else (3, 1)
        x = self.repeat(self.first_entry(x, axis) if self.old_size > 1 else x, rank, axis, self.batch)
        return x if is_whole else self.reshape(x, dims, rows.axis)

    def widen(self, x: Value, dims: Dims, rows: Rows, size: Dim) -> Value:
        """Repeat each row over the heads or windows that share the axis in another operand."""
        if not (isinstance(size, int) and isinstance(rows.outer, int)):
            raise Obstacle(UNKNOWN_SIZES)
        before, after = dims[: rows.axis], dims[rows.axis + 1 :]
        x = self.reshape(x, (product(before), 1, 1, 1, product(after)), 2)
        for axis, times in ((1, rows.outer), (3, size // rows.outer)):
            x = self.repeat(x, 5, axis, times) if times > 1 else x
        return self.reshape(x, (*before, size, *after), rows.axis)
