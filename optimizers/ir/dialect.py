"""What the shared driver and passes need to know about a family of ops."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from progopt.optimizers.errors import UsageError
from progopt.optimizers.ir.graph import Block, Op, Value

if TYPE_CHECKING:
    from progopt.optimizers.ir.dims import Dim
    from progopt.optimizers.ir.history import History
    from progopt.optimizers.ir.program import Program
    from progopt.optimizers.ir.rows import Batching
    from progopt.optimizers.ir.tensor import Tensor
    from progopt.optimizers.registry import Step
    from progopt.optimizers.rewriter import Rewriter, Settings
    from progopt.optimizers.targets import Target
    from progopt.optimizers.targets.gap import Gap


class Sensitivity(NamedTuple):
    """The ops at which a change that is invisible elsewhere can show in an output."""

    to_rounding: set[Op]
    to_sign_of_zero: set[Op]


class Dialect:
    """One instance belongs to one program. The defaults assume nothing, so they allow no rewrite."""

    name = ""
    data_ops: frozenset[str] = frozenset()  # Types that only hold data, and are not counted as ops.
    commutative_ops: frozenset[str] = frozenset()  # Kinds whose two operands may swap places.
    may_share_weights = True
    quantizers: frozenset[str] = frozenset()
    kinds_with_forms: Collection[str] = ()

    @property
    def opset(self) -> int:
        """The version of its standard ops, where the format has one."""
        return 0

    def describe(self, program: Program) -> str:
        """The format and its version, for people."""
        return program.format

    def inputs(self, program: Program) -> list[tuple[str, Value]]:
        """What a caller feeds, by the names that the caller uses."""
        return [(value.name, value) for value in program.main.inputs]

    def outputs(self, program: Program) -> list[tuple[str, Value]]:
        return [(value.name, value) for value in program.main.outputs]

    def is_pure(self, op: Op) -> bool:
        """Whether the op may go when nothing reads its results."""
        return False

    def is_repeatable(self, op: Op) -> bool:
        """Whether an earlier op with the same operands and attributes can stand in for it."""
        return False

    def telling_attrs(self, op: Op) -> dict[str, Any]:
        """The op's attributes, without those that only spell out a default."""
        return op.attrs

    def is_needed(self, value: Value) -> bool:
        """Whether a variable must stay declared though no op uses it."""
        return value.is_input

    def sensitivity(self, program: Program) -> Sensitivity:
        ops = set(program.walk())
        return Sensitivity(ops, ops)

    def has_op(self, op_type: str) -> bool:
        """Whether the program's version of the format has this op."""
        return True

    def fault_of(self, op: Op) -> str | None:
        """Why the format would not take an op that a rule has made."""
        return None

    def form_of(self, op: Op) -> str | None:
        """The form, if any, that the op makes with its neighbours, of those that a target can avoid."""
        return None

    def check(self, program: Program) -> None:
        """Refuse a program that cannot be exported."""

    def check_rename(self, value: Value, name: str) -> None:
        """Refuse a name that the format cannot store for this variable."""

    def analyze(self, program: Program) -> None:
        """Work out afresh the facts that rules rely on."""

    def reanalyze(self, program: Program) -> None:
        """As `analyze`, when only rules have edited the program since that."""
        self.analyze(program)

    def anticipate(self, rw: Rewriter) -> None:
        """Before the first rule: start on a spare core what the rules would otherwise wait for."""

    def annotate(self, op: Op) -> None:
        """Work out the facts of an op that a rule has just made."""

    def admit(self, op: Op) -> None:
        """Take note of an op that a rule has just put into the program."""

    def make_constant(self, tensor: Tensor, before: Op) -> Value:
        value = Value("const")
        value.store(tensor)
        self.declare_constant(value, before)
        return value

    def declare_constant(self, value: Value, before: Op) -> None:
        """Name and declare new data, so that `before` and later ops can read it."""
        value.name, value.persistable = before.block.program.fresh_name(value.name), True
        before.block.declare(value)

    def rehome(self, value: Value, block: Block) -> None:
        """Declare in `block` a variable of a block within it."""
        if value.name in block.vars:
            value.name = block.program.fresh_name(value.name)
        value.record = None
        block.declare(value)

    def can_replace(self, old: Value, new: Value) -> bool:
        """Whether the readers of `old` may read `new` instead."""
        return False

    def replace(self, old: Value, new: Value, *, is_fresh: bool) -> None:
        """Move the readers of `old` to `new`, which `is_fresh` if the running rule made it."""
        old.replace_uses(new)

    def finish(self, program: Program) -> None:
        """Bring an edited program into a form that its format can store."""

    def cut(self, program: Program, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        """Keep only what computes `outputs` from `inputs`. An empty list means those that the program has."""
        raise self._unsupported(program, "--inputs and --outputs")

    def pin(self, program: Program, dims: Mapping[str, int], shapes: Mapping[str, Sequence[int]]) -> None:
        """Fix sizes of the inputs, by dim name or by input name."""
        raise self._unsupported(program, "--dim and --input-shape")

    def change_batch(self, program: Program, batch: int | str) -> Batching | None:
        """Give the batch another size, or open it under a name. None if the source itself can run that batch."""
        raise self._unsupported(program, "--batch")

    def equal_sizes(self, op: Op) -> Sequence[tuple[Dim, Dim]]:
        """Pairs of sizes that must be equal for the op to run."""
        return ()

    def convert_opset(self, program: Program, opset: int) -> None:
        raise self._unsupported(program, "--opset")

    def ops_beyond(self, program: Program, opset: int) -> frozenset[str] | None:
        """The op types that an older opset lacks, or None if the program can be converted as it is."""
        return None

    def lower(self, program: Program, steps: Sequence[Step], settings: Settings, history: History) -> None:
        """Write what the target lacks with what it has, as far as the lowerings among `steps` can."""

    def gaps(self, program: Program, target: Target) -> list[Gap]:
        """What the target cannot run."""
        return []

    def follow_ops(self, program: Program, names: Sequence[str]) -> Callable[[Program], set[Op]]:
        """A function that finds the ops of these names or types, whatever the rules have made of them by then."""
        return lambda _: set()

    def convert_to_fp16(
        self, program: Program, keep: Collection[Op] = (), seen: Mapping[str, tuple[float, float]] | None = None
    ) -> None:
        """`seen` has the root mean square and the peak of values on real inputs, by name."""
        raise self._unsupported(program, "--fp16")

    def _unsupported(self, program: Program, flags: str) -> UsageError:
        return UsageError(f"{flags} cannot be used on this model ({self.describe(program)})", f"Leave out {flags}.")

    def close(self) -> None:
        """Release what the rules acquired, such as a child process."""


def is_visible(value: Value, block: Block) -> bool:
    """Whether `value` is declared in `block` or in one around it."""
    while value.block is not block:
        if block.parent is None:
            return False
        block = block.parent.block
    return True
