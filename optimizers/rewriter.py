"""The one way in which rules and passes edit a program.

What `op` and `constant` make floats outside the program, so a rule may give up at any point and leave nothing behind.
An edit, such as `replace`, puts what it needs in front of the ops that it changes. It keeps names, erases what died,
is logged, and says what to look at again.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from progopt.optimizers import limits
from progopt.optimizers.ir import ABSENT, ArrayTensor, Block, DType, Note, Op, Program, Tensor, Value
from progopt.optimizers.ir.declared import dtype_name
from progopt.optimizers.ir.dialect import Sensitivity
from progopt.optimizers.ir.history import History
from progopt.optimizers.ir.order import in_program_order, within_one_block
from progopt.optimizers.targets import FEWEST_OPS, Target


class Settings(NamedTuple):
    """The options of an export that rules heed."""

    keep_output_names: bool = False
    keep_stack_traces: bool = False
    target: Target = FEWEST_OPS


class Declined(Exception):
    """The opset or the target lacks what a step would make, or the step would round where rounding matters."""


class Rewriter:
    def __init__(self, program: Program, settings: Settings, history: History | None = None) -> None:
        self.program = program
        self.dialect = program.dialect
        self.settings = settings
        self.target = settings.target
        self.history = history or History()
        self.sensitivity = Sensitivity(set(), set())
        self.root: Op | None = None  # The op that the running rule is tried on.
        self.edit_count = 0  # Of the running step.
        self.queue: deque[Op] = deque()
        self.queued: set[Op] = set()
        stored = sum(value.data.nbytes for block in program.blocks for value in block.vars.values() if value.data)
        self.growth_allowance = int(limits.GROWTH_BYTES + limits.GROWTH_SHARE * stored)
        self.growth = 0
        self._growth_before = 0
        self._rounds = False
        self._floating: set[Value] = set()
        self._fresh: dict[Value, None] = {}

    def begin(self, step: str, *, rounds: bool = False, root: Op | None = None) -> None:
        """The edits from here on are this step's."""
        self.history.running, self._rounds, self.root = step, rounds, root
        self.edit_count, self._growth_before = 0, self.growth

    def end(self) -> None:
        self.history.running = ""
        if not self.edit_count:
            self.growth = self._growth_before
        if self._floating or self._fresh:
            self._floating, self._fresh = set(), {}

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """For one item of a pass: if it is declined, the pass goes on."""
        growth = self.growth
        try:
            yield
        except Declined:
            self.growth = growth

    # What a rule may ask.

    def may_round(self, op: Op) -> bool:
        """Whether the op's results may change in their last bits."""
        return op not in self.sensitivity.to_rounding

    def may_flip_zero(self, op: Op) -> bool:
        """Whether a zero among the op's results may change its sign."""
        return op not in self.sensitivity.to_sign_of_zero

    def can_make(self, op_type: str, dtype: DType | None) -> bool:
        return self.dialect.has_op(op_type) and self.target.allows_op(op_type, dtype_name(dtype), self.dialect.opset)

    def spend(self, size: int) -> bool:
        """Take `size` bytes from the growth budget, if it has them."""
        if self.growth + size > self.growth_allowance:
            return False
        self.growth += size
        return True

    # What a rule may make.

    def op(self, type: str, *inputs: Value, **attrs: Any) -> Value:
        """Make an op with one result."""
        return self.ops(type, inputs, 1, attrs)[0]

    def ops(self, type: str, inputs: Iterable[Value], results: int, attrs: dict[str, Any]) -> list[Value]:
        op = Op(type, inputs, (), attrs)
        if not self.can_make(type, op.inputs[0].dtype if op.inputs else None):
            raise Declined(f"{type} is not available")
        return self.add(op, results)

    def rebuild(self, like: Op, *inputs: Value, **attrs: Any) -> Value:
        """Make an op with the type, name and attributes of `like`. An attribute given as None is dropped."""
        kept = {name: value for name, value in (like.attrs | attrs).items() if value is not None}
        op = Op(like.type, inputs, (), kept)
        op.name, op.record = like.name, like.record
        op.input_slots, op.output_slots = like.input_slots, like.output_slots
        return self.add(op, len(like.outputs))[0]

    def add(self, op: Op, results: int) -> list[Value]:
        """Give results to a new op, which floats from then on."""
        op.block = self.root.block if self.root else self.program.main
        op.outputs = [self._float(Value(op.type.lower())) for _ in range(results)]
        for value in op.outputs:
            value.writers.append(op)
        self._check(op)
        self.dialect.annotate(op)
        return list(op.outputs)

    def constant(self, data: Tensor | npt.ArrayLike, dtype: DType | None = None) -> Value:
        value = self._float(Value("const"))
        value.store(data if isinstance(data, Tensor) else ArrayTensor(np.asarray(data, dtype)))
        return value

    def ints(self, numbers: int | Sequence[int]) -> Value:
        return self.constant(np.array(numbers, np.int64))

    def _float(self, value: Value) -> Value:
        value.block = self.root.block if self.root else self.program.main
        self._floating.add(value)
        return value

    def _check(self, op: Op) -> None:
        if fault := self.dialect.fault_of(op):
            raise Declined(fault)

    # Edits.

    def replace(self, old: Value, new: Value) -> bool:
        """Make the readers of `old` read `new`, if the dialect allows it, and erase what only they needed.

        `new` must not depend on `old`. To put an op between a value and its readers, use `set_inputs`.
        """
        if old.data and new.data and new not in self._floating and not self._rounds:  # Thousands of equal constants.
            if is_allowed := old is not new and self.dialect.can_replace(old, new):
                self.log_edit()
                self._move_readers(old, new)
            return is_allowed
        return old is not new and self.replace_all([(old, new)])

    def replace_op(self, op: Op, results: Sequence[Value]) -> bool:
        """Replace every result that is read, or none. `results` may leave out trailing ones that are not."""
        pairs = [(old, new) for old, new in zip(op.outputs, results, strict=False) if old.uses and old is not new]
        if not pairs or any(old.uses for old in op.outputs[len(results) :]) or any(new is ABSENT for _, new in pairs):
            return False
        if not self.replace_all(pairs):
            return False
        if not self.may_round(op):  # An earlier op may stand in for it.
            self.sensitivity.to_rounding.update(writer for _, new in pairs for writer in new.writers)
        return True

    def replace_all(self, pairs: Sequence[tuple[Value, Value]]) -> bool:
        """Replace each old value with its new one, in order, or none."""
        sites = [old.writers[0] if old.writers else old.block.exit.next for old, _ in pairs]
        self._require_leave_to_round(writer for old, _ in pairs for writer in old.writers)
        waiting, news = len(self.queue), [new for _, new in pairs]
        placed = self._place(news, sites)
        if not all(starmap(self.dialect.can_replace, pairs)) or self._adds_avoided_form(pairs, placed):
            self._discard(placed, waiting)
            return False
        self.log_edit()
        holder = Op("")  # Keeps the new values alive while others are replaced.
        holder.block = sites[0].block
        holder.set_inputs(news)
        for index, (old, _) in enumerate(pairs):
            new = holder.inputs[index]
            if not index or (old.uses and old is not new and self.dialect.can_replace(old, new)):
                self._move_readers(old, new)
        news = holder.inputs
        holder.set_inputs(())
        self.release(news if len(news) > 1 or not news[0].uses else ())
        return True

    def _adds_avoided_form(self, pairs: Sequence[tuple[Value, Value]], placed: list[Value]) -> bool:
        if not self.target.avoids:
            return False
        dialect, news = self.dialect, dict(pairs)
        readers = [user for old in news for user, _ in old.uses if user.kind in dialect.kinds_with_forms]
        if not (readers or placed):
            return False
        after = [Op(op.type, [news.get(value, value) for value in op.inputs], op.outputs, op.attrs) for op in readers]
        forms = set(map(dialect.form_of, [*after, *(op for value in placed for op in value.writers)]))
        if not (forms := forms & self.target.avoids):
            return False
        return not forms <= set(map(dialect.form_of, [*readers, *(op for old in news for op in old.writers)]))

    def _move_readers(self, old: Value, new: Value) -> None:
        for user, _ in old.uses:
            self.revisit(user)
        self.dialect.replace(old, new, is_fresh=new in self._fresh)
        self._fresh.pop(new, None)
        self.release([old])

    def replace_and_set_inputs(self, old: Value, new: Value, edits: Sequence[tuple[Op, int, Value]]) -> None:
        """Both or neither, where one makes up for the other."""
        self._operands_after(edits)
        if self.replace(old, new):
            self.set_inputs(edits)

    def set_input(self, op: Op, index: int, value: Value) -> None:
        self.set_inputs([(op, index, value)])

    def set_inputs(self, edits: Sequence[tuple[Op, int, Value]]) -> None:
        """Give ops other operands, all or none. An index may be one past the last."""
        operands = self._operands_after(edits)
        self._place([value for _, _, value in edits], [op for op, _, _ in edits])
        olds = [old for op, index, _ in edits for old in op.inputs[index : index + 1]]
        self.log_edit()
        for op, values in operands.items():
            op.set_inputs(values)
            self.revisit(op)
        self.release(olds)

    def _operands_after(self, edits: Sequence[tuple[Op, int, Value]]) -> dict[Op, list[Value]]:
        operands = {op: list(op.inputs) for op, _, _ in edits}
        for op, index, value in edits:
            operands[op][index : index + 1] = [value]
            while operands[op][-1] is ABSENT and value is ABSENT:
                operands[op].pop()
        self._require_leave_to_round(operands)
        for op, values in operands.items():
            if op.kind:
                self._check(Op(op.type, values, op.outputs, op.attrs))
        return operands

    def set_attrs(self, op: Op, **attrs: Any) -> None:
        """An attribute given as None is dropped."""
        self.log_edit(op)
        op.attrs = {name: value for name, value in (op.attrs | attrs).items() if value is not None}
        self.revisit(op)

    def store(self, weight: Value, data: Tensor) -> None:
        """Change a weight in place, for all its readers."""
        self.log_edit(*weight.users)
        weight.store(data)

    def keep_results(self, op: Op, kept: Collection[int]) -> None:
        """Take the op's other results away, and the same outputs of its blocks. Nothing may read them."""
        self.log_edit(op)
        unread = [value for index, value in enumerate(op.outputs) if index not in kept]
        for index in set(range(len(op.outputs))).difference(kept):
            op.set_output(index, ABSENT)
        op.outputs = [op.outputs[index] for index in kept]
        for body in op.blocks:
            unread += body.outputs
            body.exit.set_inputs([body.outputs[index] for index in kept])
        self.release(unread)

    def dissolve(self, op: Op, body: Block) -> None:
        """Put the ops and variables of one of the op's blocks in its place. The block's outputs become its results."""
        self.log_edit(op)
        results = list(body.outputs)
        body.exit.set_inputs(())
        for value in body.vars.values():
            self.dialect.rehome(value, op.block)
        body.vars.clear()
        for inner in body.ops:
            op.block.move(inner, op)
            self.revisit(inner)
        self.replace_op(op, results)
        if op.is_alive:
            self.erase(op)
        self.release(results)

    def move_to_front(self, op: Op) -> None:
        self.log_edit()
        op.block.move(op, op.block.exit.next)

    def erase(self, op: Op) -> None:
        """Remove an op whose results nothing reads, pure or not, and whatever only it needed."""
        reads = op.reads()
        self.remove_op(op)
        self.release([*reads, *op.outputs])

    def remove_op(self, op: Op) -> None:
        """Remove just the op. Its variables stay."""
        self.log_edit()
        op.block.remove_op(op)

    def remove_var(self, value: Value) -> None:
        self.log_edit()
        del value.block.vars[value.name]

    def note(self, kind: str, message: str, subject: str = "", before: str = "", after: str = "") -> None:
        """An edit that the user is told about."""
        self.log_edit()
        self.program.notes.append(Note(kind, message, subject, before, after))

    def warn(self, message: str) -> None:
        if message not in self.program.warnings:
            self.program.warnings.append(message)

    def log_edit(self, *changed: Op) -> None:
        """Every edit passes here first. Call it yourself only for a part of the file that the IR does not hold."""
        self._require_leave_to_round(changed)
        if not self.edit_count:
            self.history.edits.append(self.history.running)
        self.edit_count += 1

    def _require_leave_to_round(self, changed: Iterable[Op]) -> None:
        if self._rounds and not self.sensitivity.to_rounding.isdisjoint(changed):
            raise Declined("rounding matters here")

    # Bookkeeping.

    def _place(self, values: list[Value], sites: list[Op]) -> list[Value]:
        """Put the floating part of each value in front of its site, and return what was placed."""
        if self._floating.isdisjoint(values):
            return []
        placed: list[Value] = []
        if len(sites) == 1 and (self.root is None or self.root.block is sites[0].block):
            placed += self._place_before(values[0], sites[0], sites[0])
        else:
            needs: dict[Op, list[tuple[Value, Op]]] = defaultdict(list)
            for value, site, outer in zip(values, sites, within_one_block(sites, self.root), strict=True):
                needs[outer].append((value, site))
            for before in in_program_order(needs):
                for value, site in needs[before]:
                    placed += self._place_before(value, before, site)
        self._fresh.update(dict.fromkeys(placed))
        return placed

    def _place_before(self, value: Value, before: Op, site: Op) -> list[Value]:
        """Operands first."""
        pending, placed, floating = [value], [], self._floating
        while pending:
            if (last := pending[-1]) not in floating:
                pending.pop()
            elif last.writers and not floating.isdisjoint(operands := last.writers[0].inputs):
                pending += operands[::-1]
            else:
                placed += self._insert(pending.pop(), before, site)
        return placed

    def _insert(self, value: Value, before: Op, site: Op) -> list[Value]:
        op = value.writers[0] if value.writers else None
        made = op.outputs if op else [value]
        self._floating.difference_update(made)
        if op is None:
            self.dialect.declare_constant(value, before)
            return made
        for result in made:
            result.name = self.program.fresh_name(result.name)
            result.writers.clear()
            before.block.declare(result)
        self.dialect.admit(before.block.insert(op, before))
        for marked in self.sensitivity:
            if site in marked:
                marked.add(op)
        if self.history.running:
            self.history.made_types.add(op.type)
        self.revisit(op)
        return made

    def _discard(self, placed: list[Value], waiting: int) -> None:
        for value in reversed(placed):
            if value.writers and not value.data:
                op = value.writers[0]
                op.block.remove_op(op)
            self.release([value])
        while len(self.queue) > waiting:  # Else a rule that is refused would be tried again for ever.
            self.queued.discard(self.queue.pop())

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
                has_readers = len(op.outputs) > 1 and any(result.uses for result in op.outputs)
                if len(value.writers) == 1 and not has_readers and self.dialect.is_pure(op):
                    pending += (op.reads() if op.blocks else op.inputs) + op.outputs
                    op.block.remove_op(op)
            elif (
                value is not ABSENT and value.block.vars.get(value.name) is value and not self.dialect.is_needed(value)
            ):
                del value.block.vars[value.name]

    def revisit(self, op: Op) -> None:
        if op not in self.queued:
            self.queued.add(op)
            self.queue.append(op)
