"""Values, ops and blocks, with the edits that keep their links true."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

from progopt.optimizers.errors import UsageError, suggest

if TYPE_CHECKING:
    from progopt.optimizers.ir.dims import Dims
    from progopt.optimizers.ir.program import Program
    from progopt.optimizers.ir.tensor import Array, DType, Tensor

Shape: TypeAlias = tuple[int | str | None, ...]
Slots: TypeAlias = tuple[tuple[str, int], ...]  # Each slot's name, and how many of the operands it holds.


_BLOCKS_OF = operator.attrgetter("blocks")


class Value:
    """A variable of a block. One with several writers has no `producer`, so rules cannot see through it."""

    __slots__ = (
        "block",
        "content",
        "data",
        "dims",
        "dtype",
        "is_input",
        "is_mutable",
        "name",
        "persistable",
        "record",
        "shape",
        "uses",
        "writers",
    )
    block: Block

    def __init__(self, name: str, dtype: DType | None = None, shape: Shape | None = None) -> None:
        self.name = name
        self.dtype = dtype  # Beware: to numpy, `float64 == None` is true.
        self.shape = shape  # As declared, which may be stale.
        self.dims: Dims | None = None  # As proved by the dialect's analysis.
        self.content: Array | None = None  # The proved elements of a small integer tensor, as dims.
        self.data: Tensor | None = None
        self.persistable = False
        self.is_input = False
        self.is_mutable = False  # Its data may change at run time, or has a form that rules cannot read.
        self.record: Any = None
        self.uses: dict[tuple[Op, int], None] = {}
        self.writers: list[Op] = []

    def __repr__(self) -> str:
        return f"<Value {self.name}>"

    @property
    def producer(self) -> Op | None:
        return self.writers[0] if len(self.writers) == 1 and not self.is_mutable else None

    @property
    def constant(self) -> Tensor | None:
        """The data, unless a caller or an op can replace it."""
        return None if self.is_input or self.is_mutable else self.data

    @property
    def users(self) -> list[Op]:
        """The ops that read it. A block's `exit` stands for the reader of its outputs."""
        return list({op: None for op, _ in self.uses})

    @property
    def only_user(self) -> Op | None:
        return next(iter(self.uses))[0] if len(self.uses) == 1 else None

    @property
    def is_output(self) -> bool:
        end = self.block.exit
        if len(end.inputs) <= 8 * len(self.uses):
            return self in end.inputs
        return any(user is end for user, _ in self.uses)

    def store(self, data: Tensor) -> None:
        self.data, self.dtype, self.shape, self.dims = data, data.dtype, data.shape, data.shape

    def replace_uses(self, new: Value) -> None:
        for op, index in list(self.uses):
            op.set_input(index, new)


ABSENT = Value("")  # An optional operand or result that is left out.


class Op:
    """Attribute values are immutable; to change one, assign another."""

    __slots__ = (
        "attrs",
        "block",
        "blocks",
        "input_slots",
        "inputs",
        "is_alive",
        "kind",
        "name",
        "next",
        "output_slots",
        "outputs",
        "previous",
        "record",
        "type",
    )
    block: Block
    previous: Op
    next: Op

    def __init__(
        self,
        type: str,
        inputs: Iterable[Value] = (),
        outputs: Iterable[Value] = (),
        attrs: dict[str, Any] | None = None,
    ) -> None:
        self.type = type
        self.kind = type  # What rules match: the type, or "" for an op that progopt does not fully understand.
        self.name = ""
        self.inputs = list(inputs)
        self.outputs = list(outputs)
        self.attrs = attrs or {}
        self.input_slots: Slots = ()
        self.output_slots: Slots = ()
        self.blocks: tuple[Block, ...] = ()
        self.record: Any = None
        self.is_alive = False

    def __repr__(self) -> str:
        return f"<Op {self.label}>"

    @property
    def label(self) -> str:
        """How messages name it."""
        if self.name:
            return f"{self.type} '{self.name}'"
        result = next((value.name for value in self.outputs if value.name), None)
        return f"{self.type} that writes '{result}'" if result else self.type

    @property
    def output(self) -> Value:
        return self.outputs[0]

    def optional(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) and self.inputs[index] is not ABSENT else None

    def slot(self, name: str) -> list[Value]:
        """The values in a named input or output slot."""
        for slots, values in ((self.input_slots, self.inputs), (self.output_slots, self.outputs)):
            start = 0
            for slot_name, count in slots:
                if slot_name == name:
                    return values[start : start + count]
                start += count
        return []

    def set_input(self, index: int, value: Value) -> None:
        self.inputs[index].uses.pop((self, index), None)
        self.inputs[index] = value
        if value is not ABSENT:
            value.uses[self, index] = None

    def set_inputs(self, values: Iterable[Value]) -> None:
        new = list(values)
        for index, value in enumerate(self.inputs):
            value.uses.pop((self, index), None)
        self.inputs = new
        for index, value in enumerate(new):
            if value is not ABSENT:
                value.uses[self, index] = None

    def set_output(self, index: int, value: Value) -> None:
        if self.outputs[index] is not ABSENT:
            self.outputs[index].writers.remove(self)
        self.outputs[index] = value
        if value is not ABSENT:
            value.writers.append(self)

    def adopt(self, *blocks: Block) -> None:
        self.blocks += blocks
        for block in blocks:
            block.parent = self
        if self.is_alive:
            self.block._listed = None

    def reads(self) -> list[Value]:
        """Its operands, and the outer values that its blocks read."""
        values = [value for value in self.inputs if value is not ABSENT]
        for block in self.blocks:
            values += [value for op in (*block.ops, block.exit) for value in op.reads() if value.block is not block]
        return values


def _with_inner_ops(ops: list[Op]) -> Iterator[Op]:
    for op in ops:
        yield op
        for block in op.blocks:
            yield from block.walk()


class Block:
    """Ops in the order in which they run, and the variables that the block declares."""

    def __init__(self, program: Program, name: str = "") -> None:
        self.program = program
        self.name = name
        self.parent: Op | None = None
        self.vars: dict[str, Value] = {}
        self.inputs: list[Value] = []
        self.record: Any = None
        self.exit = Op("")  # Reads the block's outputs, and closes the ring of its ops.
        self.exit.block, self.exit.previous, self.exit.next = self, self.exit, self.exit
        self._listed: list[Op] | None = None  # Most walks follow no edit.
        self._is_flat = True  # Whether none of the listed ops has a block.

    @property
    def ops(self) -> list[Op]:
        """A snapshot, so the block may be edited while it is walked."""
        return self._list().copy()

    @property
    def is_flat(self) -> bool:
        self._list()
        return self._is_flat

    def _list(self) -> list[Op]:
        if self._listed is None:
            ops, op, end = [], self.exit.next, self.exit
            while op is not end:
                ops.append(op)
                op = op.next
            self._listed, self._is_flat = ops, not any(map(_BLOCKS_OF, ops))
        return self._listed

    @property
    def outputs(self) -> list[Value]:
        return self.exit.inputs

    @property
    def root(self) -> Block:
        return self.parent.block.root if self.parent else self

    def walk(self) -> Iterator[Op]:
        """Its ops, each followed by those of its own blocks."""
        return iter(self._list()) if self.is_flat else _with_inner_ops(self._list())  # An edit makes a new list.

    def declare(self, value: Value) -> Value:
        value.block = self
        self.vars[value.name] = value
        self.program.names.add(value.name)
        return value

    def add_input(self, value: Value) -> Value:
        value.is_input = True
        self.inputs.append(value)
        return value

    def insert(self, op: Op, before: Op | None = None) -> Op:
        """Add a new op, by default at the end."""
        op.is_alive = True
        self._link(op, before or self.exit)
        for index, value in enumerate(op.inputs):
            if value is not ABSENT:
                value.uses[op, index] = None
        for value in op.outputs:
            if value is not ABSENT:
                value.writers.append(op)
        return op

    def move(self, op: Op, before: Op | None = None) -> None:
        """Put an op of any block in front of `before`, by default at the end."""
        if op is not before:
            op.block._listed = None
            op.previous.next, op.next.previous = op.next, op.previous
            self._link(op, before or self.exit)

    def _link(self, op: Op, before: Op) -> None:
        self._listed = None
        op.block, op.previous, op.next = self, before.previous, before
        before.previous.next = op
        before.previous = op

    def remove_op(self, op: Op) -> None:
        """Remove an op with its sub-blocks. No variable of this block goes with it."""
        if not isinstance(op, Op):
            raise UsageError(f"remove_op takes an op, not {op!r}", "Pass one of `block.ops`.")
        if not op.is_alive or op.block is not self:
            raise UsageError(f"cannot remove {op.label}: it is not in this block")
        for block in op.blocks:
            block.exit.set_inputs(())
            for inner in block.ops:
                block.remove_op(inner)
        op.is_alive, self._listed = False, None
        op.previous.next, op.next.previous = op.next, op.previous
        for index, value in enumerate(op.inputs):
            value.uses.pop((op, index), None)
        for value in op.outputs:
            if value is not ABSENT:
                value.writers.remove(op)

    def dismantle(self) -> None:
        for value in self.vars.values():
            del value.uses, value.writers
        for op in (*self._list(), self.exit):
            del op.previous, op.next
        vars(self).clear()

    def var(self, name: str) -> Value:
        if not isinstance(name, str):
            raise UsageError(f"a variable is given by its name, not by {name!r}", "Pass `value.name`.")
        if name not in self.vars:
            raise UsageError(f"the block has no variable '{name}'", suggest(name, self.vars))
        return self.vars[name]

    def remove_var(self, name: str) -> None:
        """Remove a variable and its stored data. Refused while anything uses it."""
        value = self.var(name)
        users = [
            op.label if op.is_alive else "the block's outputs" for op in dict.fromkeys(value.users + value.writers)
        ]
        if users or value.is_input:
            listed = ", ".join(users[:10]) + (f" and {len(users) - 10} more" if len(users) > 10 else "")
            raise UsageError(
                f"cannot remove variable '{name}': it is still used by {listed or 'the inputs of the block'}",
                "Remove its users first.",
            )
        del self.vars[name]

    def rename_var(self, name: str, new_name: str) -> None:
        """Rename a variable. Its uses, description and stored data follow."""
        value = self.var(name)
        if new_name == name:
            return
        if not new_name or not isinstance(new_name, str):
            raise UsageError(f"cannot rename '{name}': the new name is empty, or is no text")
        if new_name in self.program.names and any(new_name in block.vars for block in self.program.blocks):
            raise UsageError(f"cannot rename '{name}' to '{new_name}': that name is taken", "Choose another name.")
        self.program.dialect.check_rename(value, new_name)
        self.rename(value, new_name)

    def rename(self, value: Value, name: str) -> None:
        del self.vars[value.name]
        value.name = name
        self.declare(value)
