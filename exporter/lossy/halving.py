"""`--fp16` within a budget: which stretches of the model stay in float32."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence

import numpy as np

from progopt.exporter.lossy.cost import LayerCost, OutputCost, worst_error
from progopt.exporter.lossy.search import Levels, Rung, Search, first_losses
from progopt.exporter.lossy.trials import Trials
from progopt.exporter.reports.watcher import Watcher
from progopt.optimizers.ir import Op, Program

_MOST_STRETCHES = 48  # Each takes a trial.


class Halving:
    def __init__(
        self, program: Program, kept_ops: Collection[str], convert: Callable[[Program, Collection[str]], None]
    ) -> None:
        """`convert` leaves out the ops whose first results have the given names."""
        self._kept_ops, self._convert = kept_ops, convert
        ops = [op for op in program.main.walk() if op.outputs and op.kind != "Constant" and not op.blocks]
        self._stretches = _stretches([op for op in ops if op.output.name not in kept_ops])
        self._levels: Levels = (0,) * len(self._stretches)
        self._losses: list[float] = []

    def choose(self, trials: Trials, limit: float, watcher: Watcher) -> list[OutputCost]:
        @functools.cache
        def outputs(levels: Levels) -> list[OutputCost]:
            return trials.outputs(lambda copy: self._convert(copy, self._kept(levels)))

        def probe(parts: Sequence[int]) -> float:
            levels = tuple(int(part not in parts) for part in range(len(self._stretches)))
            return trials.probe(lambda copy: self._convert(copy, self._kept(levels)))

        if worst_error(outputs(self._levels)) > limit:
            sizes = [sum(map(_weight_bytes, stretch)) for stretch in self._stretches]
            count = sum(map(len, self._stretches))
            costs = [
                size / max(sum(sizes), 1) + len(ops) / count for size, ops in zip(sizes, self._stretches, strict=True)
            ]
            ladders = [[Rung(0, 1), Rung(cost, 0)] for cost in costs]
            search = Search(ladders, first_losses(len(ladders), probe, watcher), lambda _part, _level: 0)
            watcher.begin("choose forms", None)

            def halves_a_weight(levels: Levels) -> bool:
                return any(not level and (size or not any(sizes)) for level, size in zip(levels, sizes, strict=True))

            self._levels = search.cheapest_meeting(limit, lambda levels: worst_error(outputs(levels)), halves_a_weight)
            self._losses = search.losses(self._levels)
        return outputs(self._levels)

    def finish(self, program: Program) -> list[LayerCost]:
        costs, total = [], sum(self._losses)
        for part, (ops, level) in enumerate(zip(self._stretches, self._levels, strict=True)):
            name = " to ".join(dict.fromkeys(op.name or op.output.name for op in (ops[0], ops[-1])))
            form, reason = ("exact", "the outputs are sensitive to it") if level else ("float16", "")
            costs.append(LayerCost(name, form, reason, self._losses[part] / total if total else None))
        self._convert(program, self._kept(self._levels))
        return costs

    def _kept(self, levels: Levels) -> set[str]:
        exact = [op for ops, level in zip(self._stretches, levels, strict=True) if level for op in ops]
        return {*self._kept_ops, *(op.output.name for op in exact)}


def _weight_bytes(op: Op) -> int:
    return sum(value.data.nbytes for value in op.inputs if value.data and len(value.data.shape) > 1)


def _stretches(ops: list[Op]) -> list[list[Op]]:
    """Runs of ops, each from one weight to the next, or to a later one in a deep model."""
    starts = [index for index, op in enumerate(ops) if _weight_bytes(op)]
    starts = starts if len(starts) > 1 else list(range(len(ops)))
    groups = np.array_split(np.array(starts, int), min(len(starts), _MOST_STRETCHES)) if starts else []
    cuts = [0, *(int(group[0]) for group in groups[1:]), len(ops)]
    return [ops[start:stop] for start, stop in zip(cuts, cuts[1:], strict=False) if start < stop]  # noqa: RUF007
