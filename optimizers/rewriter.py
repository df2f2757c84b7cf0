"""The one way in which rules edit a program. It keeps names, erases what died and says what to look at again."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from progopt.optimizers import limits
from progopt.optimizers.ir import ABSENT, ArrayTensor, DType, Note, Op, Program, Tensor, Value


class Settings(NamedTuple):
    """The options of an export that rules heed."""

    keep_output_names: bool = False
    keep_stack_traces: bool = False
    opset_was_raised: bool = False


class Rewriter:
    def __init__(self, program: Program, settings: Settings) -> None:
        self.program = program
        self.dialect = program.dialect
        self.settings = settings
        self.anchor = program.main.exit  # New ops go in front of it.
        self.exact_ops: set[Op] = set()  # Where only exact rules fire, as upstream of a quantizer.
        self.queue: deque[Op] = deque()
        self.queued: set[Op] = set()
        stored = sum(value.data.nbytes for block in program.blocks for value in block.vars.values() if value.data)
        self.growth_allowance = int(limits.GROWTH_BYTES + limits.GROWTH_SHARE * stored)
        self.growth = 0
        self._fresh: dict[Value, None] = {}

    def op(self, type: str, *inputs: Value, **attrs: Any) -> Value:
        """Make an op with one result."""
        return self.ops(type, inputs, 1, attrs)[0]

    def ops(self, type: str, inputs: Iterable[Value], results: int, attrs: dict[str, Any]) -> list[Value]:
        return self.add(Op(type, inputs, (), attrs), results)

    def rebuild(self, like: Op, *inputs: Value, **attrs: Any) -> Value:
        """Make an op with the type, name and attributes of `like`. An attribute given as None is dropped."""
        op = Op(
            like.type, inputs, (), {name: value for name, value in (like.attrs | attrs).items() if value is not None}
        )
        op.name, op.record, op.input_slots, op.output_slots = (
            like.name,
            like.record,
            like.input_slots,
            like.output_slots,
        )
        return self.add(op, len(like.outputs))[0]

    def add(self, op: Op, results: int) -> list[Value]:
        """Insert an op that has no results yet, and give it some."""
        block = self.anchor.block
        op.outputs = [block.declare(Value(self.program.fresh_name(op.type.lower()))) for _ in range(results)]
        block.insert(op, self.anchor)
        self._fresh.update(dict.fromkeys(op.outputs))
        if self.anchor in self.exact_ops:
            self.exact_ops.add(op)
        self.dialect.annotate(op)
        self.revisit(op)
        return list(op.outputs)

    def constant(self, data: Tensor | npt.ArrayLike, dtype: DType | None = None) -> Value:
        tensor = data if isinstance(data, Tensor) else ArrayTensor(np.asarray(data, dtype))
        value = self.dialect.make_constant(tensor, self.anchor)
        self._fresh[value] = None
        return value

    def ints(self, numbers: int | Sequence[int]) -> Value:
        return self.constant(np.array(numbers, np.int64))

    def spend(self, size: int) -> bool:
        """Take `size` bytes from the growth budget, if it has them."""
        if self.growth + size > self.growth_allowance:
            return False
        self.growth += size
        return True

    def note(self, kind: str, message: str, subject: str = "", before: str = "", after: str = "") -> None:
        self.program.notes.append(Note(kind, message, subject, before, after))

    def replace(self, old: Value, new: Value) -> bool:
        """Make the readers of `old` read `new`, if the dialect allows it, and erase what only they needed."""
        if old is new or not self.dialect.can_replace(old, new):
            return False
        for user, _ in old.uses:
            self.revisit(user)
        self.dialect.replace(old, new, is_fresh=new in self._fresh)
        self._fresh.pop(new, None)
        self.release([old])
        return True

    def replace_op(self, op: Op, results: Sequence[Value]) -> bool:
        """Replace every result that is read, or none. `results` may leave out trailing ones that are not."""
        pairs = [(old, new) for old, new in zip(op.outputs, results, strict=False) if old.uses and old is not new]
        if not pairs or any(old.uses for old in op.outputs[len(results) :]):
            return False
        if not all(new is not ABSENT and self.dialect.can_replace(old, new) for old, new in pairs):
            return False
        self.replace_all(pairs)
        return True

    def replace_all(self, pairs: Sequence[tuple[Value, Value]]) -> None:
        """Replace each old value with its new one, in order."""
        if len(pairs) == 1:
            self.replace(*pairs[0])
            return
        holder = Op("")  # Keeps the new values alive while others are replaced.
        holder.block = self.anchor.block
        holder.set_inputs(new for _, new in pairs)
        for index, (old, _) in enumerate(pairs):
            if old.uses:
                self.replace(old, holder.inputs[index])
        news = holder.inputs
        holder.set_inputs(())
        self.release(news)

    def set_input(self, op: Op, index: int, value: Value) -> None:
        old = op.inputs[index]
        op.set_input(index, value)
        self.revisit(op)
        self.release([old])

    def erase(self, op: Op) -> None:
        """Remove an op whose results nothing reads, pure or not."""
        reads = op.reads()
        op.block.remove_op(op)
        self.release([*reads, *op.outputs])

    def release(self, values: Iterable[Value]) -> None:
        """Erase those of `values` that nothing reads any more, and whatever only they needed."""
        pending = list(values)
        while pending:
            value = pending.pop()
            if value.uses:
                if len(value.uses) == 1:  # Many rules wait for a value to have one reader.
                    self.revisit(next(iter(value.uses))[0])
            elif value.writers:
                op = value.writers[0]
                if (
                    len(value.writers) == 1
                    and not any(result.uses for result in op.outputs)
                    and self.dialect.is_pure(op)
                ):
                    pending += op.reads() + op.outputs
                    op.block.remove_op(op)
            elif (
                value is not ABSENT and value.block.vars.get(value.name) is value and not self.dialect.is_needed(value)
            ):
                del value.block.vars[value.name]

    def settle(self) -> None:
        """Drop what the last rule made and did not use."""
        if not self._fresh:
            return
        fresh, self._fresh, waiting = self._fresh, {}, len(self.queue)
        for value in reversed(fresh):
            if value.writers and not any(result.uses for result in value.writers[0].outputs):
                self.erase(value.writers[0])  # Even if the analysis found fault with it.
            elif not value.uses:
                self.release([value])
        while len(self.queue) > waiting:  # Else a rule that gives up would be tried again for ever.
            self.queued.discard(self.queue.pop())

    def revisit(self, op: Op) -> None:
        if op not in self.queued:
            self.queued.add(op)
            self.queue.append(op)
