"""Spending exactness where it helps most. Each part of a model has a ladder, whose rungs cost more and lose less."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from progopt.exporter.reports.watcher import Watcher

Levels: TypeAlias = tuple[int, ...]  # The rung of each part.

_WORST_LOSS = 1e6  # Stands for an infinite one, so that gains can still be subtracted.
_MOST_TRIED_ALONE = 60
_LEAST_COST = 1e-9
_SLACK_SHARES = (0.9, 0.4)
_SHORTEST_STRIDE = 0.9  # Of the expected loss. After a miss, the next try is at least this much better.


class Rung(NamedTuple):
    cost: float  # As a share of the whole model on its first rungs.
    hope: float  # The share of the first rung's loss that is left at best. It is measured unless it is 0.


def first_losses(count: int, probe: Callable[[Sequence[int]], float], watcher: Watcher) -> list[float]:
    """The loss of each part. Those of a deep model are tried in groups, and alone only where a group stands out."""
    size = 1 if count <= _MOST_TRIED_ALONE else math.ceil(2 * count / _MOST_TRIED_ALONE)
    groups = [range(start, min(start + size, count)) for start in range(0, count, size)]

    def shares(groups: Sequence[Sequence[int]]) -> dict[int, float]:
        watcher.begin("try layers", len(groups))
        found: dict[int, float] = {}
        for group in groups:
            found |= dict.fromkeys(group, min(probe(group), _WORST_LOSS) / len(group))
            watcher.advance(1)
        return found

    losses = shares(groups)
    mean = sum(losses.values()) / count
    if size > 1:
        losses |= shares([[part] for part, loss in losses.items() if loss > mean])
    return list(losses.values())


class Search:
    """A loss is the squared error of the model's outputs. Those of different parts nearly add up."""

    def __init__(
        self, ladders: Sequence[Sequence[Rung]], losses: Sequence[float], probe: Callable[[int, int], float]
    ) -> None:
        """`losses` are those of the first rungs, and `probe` measures one part alone on a rung."""
        self._ladders, self._probe = ladders, probe
        self._losses = {(part, 0): loss for part, loss in enumerate(losses)}
        self.start: Levels = (0,) * len(ladders)

    def losses(self, levels: Levels) -> list[float]:
        return [self._loss(part, level) for part, level in enumerate(levels)]

    def best_within(self, allowance: float) -> Levels:
        """Take the steps that lessen the error by a larger share than they cost."""
        levels = self.start
        for levels in self._climb(allowance, least_yield=2):  # noqa: B007
            pass
        return levels

    def cheapest_meeting(
        self, limit: float, error_of: Callable[[Levels], float], is_allowed: Callable[[Levels], bool]
    ) -> Levels:
        """The first levels on the climb whose measured error is within the limit, or else the best that were tried."""
        path: list[Levels] = [self.start]
        errors = {0: error_of(self.start)}
        steps, missed = filter(is_allowed, self._climb(math.inf, least_yield=0)), 0
        while errors[last := len(path) - 1] > limit:
            expected = sum(self.losses(path[-1]))
            goal = expected * min(max((limit / errors[last]) ** 2, 1 - _SHORTEST_STRIDE), _SHORTEST_STRIDE)
            for levels in steps:
                path.append(levels)
                if sum(self.losses(levels)) <= goal:
                    break
            if len(path) - 1 == last:
                return path[min(errors, key=errors.__getitem__)]
            missed, errors[len(path) - 1] = last, error_of(path[-1])
        between = range(missed + 1, len(path) - 1)
        first = bisect.bisect_left(between, True, key=lambda index: error_of(path[index]) <= limit)
        levels = path[between[first] if first < len(between) else -1]
        slack = limit**2 - error_of(levels) ** 2
        trimmed = (self._trimmed(levels, share * slack) for share in _SLACK_SHARES)
        return next((cheaper for cheaper in trimmed if error_of(cheaper) <= limit), levels)

    def _trimmed(self, levels: Levels, slack: float) -> Levels:
        """A late, large step may have made early ones needless."""
        lowered = list(levels)
        while True:
            steps = []
            for part, level in self._losses:
                saving = self._ladders[part][lowered[part]].cost - self._ladders[part][level].cost
                loss = self._loss(part, level) - self._loss(part, lowered[part])
                if level < lowered[part] and loss <= slack:
                    steps.append((loss / max(saving, _LEAST_COST), loss, part, level))
            if not steps:
                return tuple(lowered)
            _, loss, part, level = min(steps)
            lowered[part], slack = level, slack - loss

    def _climb(self, allowance: float, least_yield: float) -> Iterator[Levels]:
        """Always the step with the most gain for its cost. A rung is measured only once it looks like the best."""
        levels = list(self.start)
        while True:
            total, steps = sum(self.losses(tuple(levels))), []
            for part, ladder in enumerate(self._ladders):
                for level in range(levels[part] + 1, len(ladder)):
                    cost = max(ladder[level].cost - ladder[levels[part]].cost, _LEAST_COST)
                    gain = self._loss(part, levels[part]) - self._loss(part, level)
                    if cost <= allowance and gain >= least_yield * cost * total and (gain or not least_yield):
                        steps.append((-gain / cost, cost, part, level))
            if not steps:
                return
            _, cost, part, level = min(steps)
            if (part, level) not in self._losses and self._loss(part, level):
                self._losses[part, level] = min(self._probe(part, level), _WORST_LOSS)
            else:
                levels[part], allowance = level, allowance - cost
                yield tuple(levels)

    def _loss(self, part: int, level: int) -> float:
        return self._losses.get((part, level), self._losses[part, 0] * self._ladders[part][level].hope)
