"""What a lossy export cost, as its report tells it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import field
from typing import Literal, TypeAlias

from progopt.optimizers.errors import UsageError
from progopt.optimizers.host.records import FrozenRecord, Record

Origin: TypeAlias = Literal["sample", "held-out", "calibration", "generated"]

_BROKEN_ERROR = 0.5


class NoWeightsError(UsageError):
    """The model has nothing to quantize."""


class OutputCost(FrozenRecord):
    name: str
    error: float | None  # The relative L2 error, plain or without each row's mean. None unless the output is float.
    cosine: float | None = None
    top1: float | None = None  # How often a row of scores keeps its largest, or an integer its value.


class LayerCost(FrozenRecord):
    name: str
    form: str
    reason: str = ""  # Why it is more exact than was asked for.
    share: float | None = None  # Of the squared error, if that was measured.


class Cost(Record):
    mode: str  # int8, int4 or fp16.
    inputs: Origin  # What the figures were measured on.
    calibration_sets: int = 0
    layers: list[LayerCost] = field(default_factory=list)
    outputs: list[OutputCost] = field(default_factory=list)  # Empty if nothing was run.

    @property
    def error_l2(self) -> float | None:
        return worst_error(self.outputs) if self.outputs else None


def worst_error(outputs: Sequence[OutputCost]) -> float:
    """That of the worst float output. A model that has none is judged by how many of its elements changed."""
    errors = [output.error for output in outputs if output.error is not None]
    errors = errors or [1 - output.top1 for output in outputs if output.top1 is not None]
    return max((math.inf if math.isnan(error) else error for error in errors), default=0)


def breakage(outputs: Sequence[OutputCost], *, has_budget: bool) -> str:
    """Why a lossy result is of no use at all, if it is not. A budget takes the place of the fixed limit."""
    error = worst_error(outputs)
    if math.isfinite(error) and (has_budget or error <= _BROKEN_ERROR):
        return ""
    name = next(output.name for output in outputs if worst_error([output]) == error)
    if math.isinf(error):
        return f"Output '{name}' has another shape than the source's, or NaN or infinity where the source has none."
    return f"Output '{name}' has an error of {error:.2g}, and anything above {_BROKEN_ERROR} counts as broken."
