"""The order in which lowerings and the other rules run."""

from __future__ import annotations

from collections.abc import Sequence

from progopt.optimizers import driver
from progopt.optimizers.ir import Program
from progopt.optimizers.ir.history import History
from progopt.optimizers.onnx.lower.gaps import lacks_op
from progopt.optimizers.registry import Phase, Step
from progopt.optimizers.rewriter import Settings
from progopt.optimizers.targets.spellings import Spelling

# They remove ops and choose no spelling, so they cannot undo one.
_TIDYING = frozenset([
    "remove-dead-ops", "remove-unused-vars", "share-equal-weights", "share-equal-ops", "fold-constants",
    "fold-known-sizes", "drop-same-type-cast",
])  # fmt: skip
_LEAVES_DEAD_OPS = "read-every-input"


def lower(program: Program, steps: Sequence[Step], settings: Settings, history: History) -> None:
    """No rule makes an op type that the target lacks, so all may clean up. But many would undo a spelling."""
    target = settings.target
    spellings = any(isinstance(each, Spelling) for each in target.lacks)
    if not spellings and any(lacks_op(target, op_type) for op_type in program.op_counts()):
        driver.run(program, steps, settings, history)
    if spellings:
        last = [step for step in steps if step.phase is Phase.LOWER or step.name in _TIDYING]
        driver.run(program, [step for step in last if step.name != _LEAVES_DEAD_OPS], settings, history)
        driver.run(program, [step for step in last if step.name == _LEAVES_DEAD_OPS], settings, history)
