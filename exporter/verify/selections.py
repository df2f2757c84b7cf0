"""Indices that swap on a near tie are no mismatch, and neither is what follows from them.

The source runs again and is made to go on with the result's indices. If they pick scores as good as its own, that run
is what the result should give.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from progopt.exporter.verify.compare import Tolerance, measure
from progopt.exporter.verify.probes import Probe, varying_values
from progopt.optimizers.ir import ABSENT, Array, Op, Program, Value

_INDEX_RESULT = {"TopK": 1, "ArgMax": 0, "ArgMin": 0}


class Selection(NamedTuple):
    """An op of the source that has been made to hand on the indices that it is fed."""

    input_name: str
    axis: int
    indices: Probe
    scores: Probe

    def is_near_tie(self, fed: Array, probes: dict[Probe, Array], tolerance: Tolerance) -> bool:
        """Rounding rarely leaves an exact tie, and which side of one an op takes is defined."""
        own, scores = probes.get(self.indices), probes.get(self.scores)
        if own is None or scores is None or own.shape != fed.shape:
            return False
        if np.array_equal(own, fed):
            return True
        if scores.dtype.kind != "f" or fed.min() < 0 or fed.max() >= scores.shape[self.axis]:
            return False
        if fed.ndim < scores.ndim:
            fed, own = np.expand_dims(fed, self.axis), np.expand_dims(own, self.axis)
        picked, best = np.take_along_axis(scores, fed, self.axis), np.take_along_axis(scores, own, self.axis)
        scale = float(np.abs(scores[np.isfinite(scores)]).mean()) if np.isfinite(scores).any() else 0
        return not np.array_equal(picked, best) and not measure(picked, best, tolerance, scale).mismatch


def index_probes(program: Program) -> dict[Probe, Value]:
    """The indices of each op that selects by score. Two models' are paired by their order."""
    return {_probe(number, op, 1): op.outputs[_INDEX_RESULT[op.type]] for number, op in enumerate(_selecting(program))}


def steer(program: Program, wanted: Sequence[Probe]) -> tuple[list[Selection], dict[Probe, Value]]:
    """Give the program an input for each of the indices, in their place. Also returns what to watch."""
    selections = []
    watched: dict[Probe, Value] = {}
    for number, op in enumerate(_selecting(program)):
        if (probe := _probe(number, op, 1)) in wanted:
            block, position = program.main, _INDEX_RESULT[op.type]
            indices = op.outputs[position]
            fed, own = (block.declare(Value(program.fresh_name("indices"), np.dtype(np.int64))) for _ in range(2))
            op.set_output(position, own)
            block.insert(Op("Identity", [block.add_input(fed)], [indices]), op)
            selection = Selection(fed.name, op.attrs.get("axis", -position), probe, _probe(number, op, 0))
            selections.append(selection)
            watched |= {selection.indices: own, selection.scores: op.inputs[0]}
    return selections, watched


def _selecting(program: Program) -> list[Op]:
    found = [op for op in program.main.ops if op.type in _INDEX_RESULT and len(op.outputs) > _INDEX_RESULT[op.type]]
    varying = varying_values(program) if found else set()
    return [op for op in found if (result := op.outputs[_INDEX_RESULT[op.type]]) is not ABSENT and result in varying]


def _probe(number: int, op: Op, position: int) -> Probe:
    return Probe(f"selection {number}", (op.type,), position)
