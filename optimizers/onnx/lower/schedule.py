"""The order in which lowerings and the other rules run."""

from __future__ import annotations

from collections.abc import Sequence

from progopt.optimizers import driver
from progopt.optimizers.ir import Program
from progopt.optimizers.onnx.lower.gaps import lacks_op
from progopt.optimizers.registry import Phase, Step
from progopt.optimizers.rewriter import History, Settings
from progopt.optimizers.targets.spellings import Spelling

# They remove ops and choose no spelling, so they cannot undo one.
_TIDYING = frozenset([
    "remove-dead-ops", "remove-unused-vars", "share-equal-weights", "share-equal-ops", "fold-constants",
    "fold-known-sizes", "drop-same-type-cast",
])  # fmt: skip


def lower(program: Program, steps: Sequence[Step], settings: Settings, history: History) -> None:
    """Op types go first, with all rules on: none may make an op that the target lacks. Spellings go last."""
    target = settings.target
    spellings = frozenset(each for each in target.lacks if isinstance(each, Spelling))
    if any(lacks_op(target, op_type) for op_type in program.op_counts()):
        of_ops = target._replace(lacks=target.lacks - spellings, avoids=target.avoids | spellings)
        driver.run(program, steps, settings._replace(target=of_ops), history)
    if spellings:
        last = [step for step in steps if step.phase is Phase.LOWER or step.name in _TIDYING]
        driver.run(program, last, settings, history)
