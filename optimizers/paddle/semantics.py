"""What ProgramDesc and PIR have in common: when an op may go, and when one value may stand for another."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from progopt.optimizers.errors import ModelError
from progopt.optimizers.ir import ABSENT, Array, Dialect, Op, Program, Value
from progopt.optimizers.ir.dialect import Sensitivity
from progopt.optimizers.paddle import effects, predictor, rounding, shapes, signatures
from progopt.optimizers.paddle.writes import Writes

if TYPE_CHECKING:
    from progopt.optimizers.rewriter import Rewriter


class PaddleSemantics(Dialect, ABC):
    quantizers = frozenset(each for name in signatures.QUANTIZERS for each in (name, f"1.{name}", f"1.{name}_"))
    may_share_weights = False  # Paddle's predictor edits them in place when it fuses ops.
    feed_types: ClassVar[tuple[str, ...]]
    fetch_type: ClassVar[str]
    names_outputs_by_variable: ClassVar[bool]

    def __init__(self) -> None:
        self.pinned: set[Value] = set()  # Tied to others by name, in ways that the IR does not show.
        self.has_parameters = False
        self.has_channels_last = False
        self.writes: Writes

    def feeds(self, program: Program) -> list[Op]:
        ops = [op for op in program.main.ops if op.type in self.feed_types and op.outputs]
        return _by_column([op for op in ops if op.output_slots or not op.output.persistable])

    def fetches(self, program: Program) -> list[Op]:
        return _by_column([op for op in program.main.ops if op.type == self.fetch_type and op.inputs])

    def inputs(self, program: Program) -> list[tuple[str, Value]]:
        return [(op.output.name, op.output) for op in self.feeds(program)]

    def is_fetched(self, value: Value) -> bool:
        return any(user.type == self.fetch_type for user, _ in value.uses)

    def survey(self, program: Program) -> None:
        """Work out each op's kind, and which values are overwritten."""
        for op in program.walk():
            self.classify(op)
        self.survey_classified(program)

    def survey_classified(self, program: Program) -> None:
        self.has_channels_last = _works_channels_last(program)
        self.writes = Writes(program, self.pinned)

    def classify(self, op: Op) -> None:
        op.kind = signatures.classify(op)

    def analyze(self, program: Program) -> None:
        self.survey(program)
        shapes.infer_all(program, self.inputs(program))

    def reanalyze(self, program: Program) -> None:
        if self.writes.has_mutable_operands:  # Rules give a kind to each op that they make, and overwrite nothing.
            self.survey_classified(program)
        else:
            self.has_channels_last = self.has_channels_last and _works_channels_last(program)
        shapes.infer_all(program, self.inputs(program))

    def annotate(self, op: Op) -> None:
        self.classify(op)
        shapes.infer(op)
        for value in op.outputs:
            value.shape = None if value.dims is None else shapes.declared(value.dims)

    def admit(self, op: Op) -> None:
        self.writes.add(op)

    def sensitivity(self, program: Program) -> Sensitivity:
        return rounding.sensitivity(program)

    def check(self, program: Program) -> None:
        """Reading and cutting leave the survey current."""
        if not self.fetches(program):
            raise ModelError(
                "the program has no outputs: it has no fetch op, as is usual for a training program",
                "Name its outputs with --outputs, and its inputs with --inputs, to cut an inference model from it.",
                "`progopt inspect --program` lists the names.",
            )
        for op in program.main.ops:
            for value in op.inputs if op.kind or op.type == self.fetch_type else ():
                if self.is_given(value) or not self.writes.is_read_before_written(value, op):
                    continue
                fault = "is produced only later (is there a cycle?)" if value.writers else "nothing produces"
                raise ModelError(
                    f"{op.label} reads '{value.name}', which {fault}",
                    "The file is damaged or was edited wrongly. Export the model again.",
                )

    def is_given(self, value: Value) -> bool:
        """Whether it holds something before any op has written it."""
        return value is ABSENT or value.persistable or value.data is not None or value in self.pinned

    def is_pure(self, op: Op) -> bool:
        for value in op.outputs:
            if value is not ABSENT and (value.persistable or value in self.pinned or value.block is not op.block):
                return False
        return effects.only_computes(op)

    def is_repeatable(self, op: Op) -> bool:
        if not effects.only_computes(op) or any(value.is_mutable for value in (*op.inputs, *op.outputs)):
            return False
        return self.is_pure(op)

    def is_needed(self, value: Value) -> bool:
        return value.is_input or value in self.pinned

    def is_editable(self, op: Op) -> bool:
        """Whether a rule may put a new op in its place."""
        result = op.outputs[0]
        return not (result.is_mutable or result.persistable)

    def can_replace(self, old: Value, new: Value) -> bool:
        if not (op := old.producer) or not self.is_editable(op) or not self.writes.is_final_at(new, op):
            return False
        if self._is_exposed(old) and not self._can_take_over(new, old):
            return False
        return not predictor.trips_on_replacement(old, new)

    def _is_exposed(self, value: Value) -> bool:
        """Whether it is handed to the caller or to control flow, where it must be a tensor of its own."""
        return any(
            user.blocks or user.type in (self.fetch_type, "2.yield", "0.shadow_output", "0.set_parameter")
            for user, _ in value.uses
        )

    def _can_take_over(self, new: Value, old: Value) -> bool:
        is_computed = bool(new.producer and effects.only_computes(new.producer)) and not new.persistable
        return is_computed and new.block is old.block and not self._is_exposed(new)

    def replace(self, old: Value, new: Value, *, is_fresh: bool) -> None:
        if not new.persistable and (is_fresh or self._is_exposed(old)):
            new.dtype, new.shape = old.dtype, old.shape
            if is_fresh or (self.names_outputs_by_variable and self.is_fetched(old)):
                _swap_identities(old, new)
        old.replace_uses(new)

    def can_add_weights(self, op: Op) -> bool:
        """A model without a parameter file is loaded differently, so it must not gain one."""
        return self.has_parameters

    def declare_constant(self, value: Value, before: Op) -> None:
        super().declare_constant(value, before.block.program.main.exit)
        shapes.describe_weight(value)

    def names(self, program: Program) -> dict[str, Value]:
        """The main block's values, by every name that a user may give them."""
        return program.main.vars | dict(self.outputs(program))

    def awaits_feed(self, value: Value) -> bool:
        """Whether it is an input of a training program, which has no feed op for it."""
        return False

    @abstractmethod
    def is_training_op(self, op: Op) -> bool:
        """Whether it computes gradients or updates weights."""

    @abstractmethod
    def set_interface(self, program: Program, inputs: Sequence[Value], outputs: Sequence[tuple[str, Value]]) -> None:
        """Add feed and fetch ops to a program that has none. An output has its old name, or none if it is new."""

    @abstractmethod
    def build(self, rw: Rewriter, kind: str, *operands: Value, **attrs: Any) -> Value:
        """Make an op whose result has the dtype of its first operand."""

    @abstractmethod
    def build_scale(self, rw: Rewriter, x: Value, factor: float, shift: float) -> Value:
        """x * factor + shift"""

    @abstractmethod
    def build_elementwise(self, rw: Rewriter, kind: str, x: Value, constant: Array) -> Value:
        """`constant` broadcasts into `x` as in numpy."""

    @abstractmethod
    def build_reshape(self, rw: Rewriter, x: Value, target: Sequence[int]) -> Value:
        """A reshape with a constant target."""

    @abstractmethod
    def build_unstack(self, rw: Rewriter, x: Value, axis: int, count: int) -> list[Value]:
        """One value for each index of the axis."""

    @abstractmethod
    def build_full(self, rw: Rewriter, like: Value, shape: tuple[int, ...], number: int) -> Value:
        """A tensor of one number, with the dtype of `like`."""


def _works_channels_last(program: Program) -> bool:
    return any(map(predictor.works_channels_last, program.walk()))


def _swap_identities(first: Value, second: Value) -> None:
    block = first.block
    del block.vars[first.name], block.vars[second.name]
    first.name, second.name = second.name, first.name
    first.record, second.record = second.record, first.record
    block.declare(first)
    block.declare(second)


def _by_column(ops: list[Op]) -> list[Op]:
    return sorted(ops, key=lambda op: column if isinstance(column := op.attrs.get("col"), int) else 0)


def paddle_dialect(rw: Rewriter) -> PaddleSemantics:
    assert isinstance(rw.dialect, PaddleSemantics)
    return rw.dialect
