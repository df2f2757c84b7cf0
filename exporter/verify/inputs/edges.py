"""Input sets at the edges, which ordinary noise never reaches: exact values, NaN, empty and long axes."""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from numpy.random import default_rng

from progopt.exporter.verify import vocabulary as ops
from progopt.exporter.verify.inputs.landmarks import LARGEST_LANDMARK, Landmarks, Line, find_landmarks, fitting, pool_of
from progopt.exporter.verify.inputs.ports import Feed, Port, Role
from progopt.exporter.verify.inputs.search import Case
from progopt.exporter.verify.inputs.sizes import Plan
from progopt.exporter.verify.inputs.traits import Traits
from progopt.exporter.verify.inputs.values import Recipe, make_feed
from progopt.exporter.verify.runtimes.base import CannotRun, Session
from progopt.exporter.verify.vocabulary import name_of
from progopt.optimizers.host.records import FrozenRecord
from progopt.optimizers.ir import Array, Program

# Work is estimated from sizes alone, so that the sets follow from the model and the seed. A unit is about 1 ns.
WORK = 60_000_000
_WORK_PER_SET = 500_000
_WORK_PER_OP = 10_000
_WORK_PER_ELEMENT = 8  # To draw and compare it.
_WEIGHT_BYTES_PER_UNIT = 128  # For each row of the input.

_ROOMY_ELEMENTS = 256
_MOST_SETS_PER_POOL = 8
_MOST_AXES = 4
_MOST_SUMS = 6
_LONG = (300, 5040)
_LONGER_THAN_FLOATS_COUNT = ((1 << 17) + 1, (1 << 20) + 1)  # Times a scale, these no longer fit a float32.
_WHOLE = np.array([0, -0.0, 1, -1, 2, -2, 3, 0.5, -0.5, 1.5, 2.5, *range(4, 17), -3, -4, -7])
_LARGE_INTEGERS = (127, 255, 2049, 32769, 65537, (1 << 24) + 1, (1 << 31) - 1, (1 << 32) + 5, (1 << 53) + 1)


class Edge(enum.Enum):
    """Each value is how a message names such a set."""

    WHOLE = "whole numbers"
    LANDMARKS = "values at the model's own constants and thresholds"
    LOUD = "values in the hundreds"
    LARGE_INTEGERS = "large integers"
    NOT_FINITE = "values that are not finite"
    MASKS = "scattered masks"
    EMPTY = "an empty axis"
    SIZES = "an axis that is long, or of size 1"


@dataclass
class EdgeCase(Case):
    edge: Edge


Fill: TypeAlias = Callable[[Port, Array], Array | None]  # From an input's ordinary elements to its own, if any.


class _Trial(FrozenRecord):
    edge: Edge
    plans: Sequence[Plan]  # The first that runs is taken.
    fill: Fill | None = None


class Edges:
    """Made before the program is handed to a runtime, which may change it."""

    def __init__(self, program: Program, ports: Sequence[Port], model_bytes: int, seed: int) -> None:
        self.traits = Traits.of(program, ports)
        self.has_discarded_runs = False
        self._ports, self._model_bytes = ports, model_bytes
        self._generator = default_rng([seed % 2**64, 1])
        self._work_left = WORK
        self._biases = [port for port in ports if _is_added_to_scores(port)]
        self._free = [port for port in ports if self._is_free(port)]
        functions = {root.name: root for root in program.roots[1:]}
        self._landmarks = {port.name: find_landmarks(port, functions) for port in self._free}

    def explore(self, session: Session, first: Recipe, second: Recipe) -> list[EdgeCase]:
        """The families take turns, so that a costly model gets a little of the first few."""
        self._recipe = second
        plans = self._roomy_plans(first.plan, second.plan)
        families = [
            self._empty_axes(first.plan, second.plan) if session.takes_empty_inputs else (),
            self._whole_numbers(plans),
            self._masks(plans),
            self._not_finite(plans),
            self._other_sizes(first.plan, second.plan),
            self._pooled(plans, lambda marks: marks.thresholds),
            self._pooled(plans, lambda marks: marks.steps),
            self._centres(plans),
            self._large_values(plans),
            self._pooled(plans, lambda marks: marks.constants),
        ]
        trials = (trial for turn in itertools.zip_longest(*families) for trial in turn if trial)
        return [case for trial in trials if (case := self._try(session, trial))]

    def _is_free(self, port: Port) -> bool:
        """Whether any number will do for it."""
        is_data = port.role is Role.DATA and port.kind in ("f", "i", "u") and not port.is_sequence
        return is_data and not port.is_optional and port.name not in self.traits.steering

    def _try(self, session: Session, trial: _Trial) -> EdgeCase | None:
        for plan in trial.plans:
            if (work := self._work(plan)) > self._work_left:
                continue
            feed = make_feed(replace(self._recipe, plan=plan), self._generator, first_row=0)
            if trial.fill:
                if not (changes := self._filled(feed, trial.fill)):
                    return None
                feed |= changes
            self._work_left -= work
            try:
                return EdgeCase(feed, session.run(feed), trial.edge)
            except CannotRun:
                self.has_discarded_runs = True
        return None

    def _filled(self, feed: Feed, fill: Fill) -> Feed:
        ports = (port for port in self._ports if isinstance(feed.get(port.name), np.ndarray) and feed[port.name].size)
        found = ((port, fill(port, feed[port.name])) for port in ports)
        return {port.name: np.asarray(array).astype(port.dtype) for port, array in found if array is not None}

    def _work(self, plan: Plan) -> int:
        space, op_count = self._recipe.space, self.traits.op_count
        sizes = [(port, math.prod(space.shape(port, plan))) for port in self._ports if not port.value.data]
        rows = max((size // (math.prod(port.widths.values()) or 1) for port, size in sizes), default=0)
        per_set = _WORK_PER_SET + _WORK_PER_OP * op_count + self._model_bytes
        elementwise = space.elements(plan) * (_WORK_PER_ELEMENT + op_count // 2)
        return per_set + elementwise + rows * (self._model_bytes // _WEIGHT_BYTES_PER_UNIT)

    def _roomy_plans(self, first: Plan, second: Plan) -> list[Plan]:
        """Plans with room for many values, if the model is cheap enough, and then those that are known to run."""
        space = self._recipe.space
        factor = _ROOMY_ELEMENTS // max(1, space.elements(second))
        if len(space.places) == len(space.symbols) - len(space.dictated):  # No batch.
            longer = {dim: second.size(dim) * factor for dim in list(space.places)[:1]}
            roomy = Plan(second.batch, second.sizes | longer)
        else:
            roomy = Plan(second.batch * factor, second.sizes)
        is_cheap = factor > 1 and self._work(roomy) < 2 * _WORK_PER_SET + self._work(second)
        return [roomy, second] if is_cheap else [second if self._work(second) < WORK // 8 else first]

    def _resized(self, plans: Iterable[Plan], size: int) -> Iterator[list[Plan]]:
        """For each open axis, the plans with only that one changed. The batch comes last."""
        space, plans = self._recipe.space, list(plans)
        for dim in list(space.places)[:_MOST_AXES]:
            yield [space.resized(plan, dim, size) for plan in plans]
        if any(dim not in space.places and dim not in space.dictated for dim in space.symbols):
            yield [Plan(size, plan.sizes) for plan in plans]

    def _empty_axes(self, first: Plan, second: Plan) -> Iterator[_Trial]:
        space = self._recipe.space
        if self.traits.names & ops.RECURRENT:  # onnxruntime aborts.
            return
        distinct = next(space.corners())
        for plans in self._resized([second], 0):
            yield _Trial(Edge.EMPTY, plans)
        if len(space.symbols) > 1:  # A runtime may let the other sizes of an empty tensor be anything.
            for port in self._ports[:_MOST_AXES]:
                if opened := [dim for dim in space.dims[port.name] if not isinstance(dim, int)]:
                    yield _Trial(Edge.EMPTY, [Plan(distinct.batch, distinct.sizes | {opened[0]: 0})])
                    yield _Trial(Edge.EMPTY, [Plan(first.batch, first.sizes | dict.fromkeys(opened, 0))])

    def _other_sizes(self, first: Plan, second: Plan) -> Iterator[_Trial]:
        names, space = self.traits.names, self._recipe.space
        for plans in self._resized([first], _LONG[0]):
            yield _Trial(Edge.SIZES, plans)
        for plans in self._resized([second], 1) if len(space.symbols) > 1 else ():
            yield _Trial(Edge.SIZES, plans)
        if len(space.symbols) > 1:
            yield _Trial(Edge.SIZES, [Plan(_LONG[0], space.dictated)])
        # These ops may take time by the square of a length, or a step for each element.
        if names & ops.SIZES and not names & (ops.LOOPS | ops.ATTENTION | ops.RECURRENT | ops.PRODUCTS):
            for size in (*_LONG[1:], *_LONGER_THAN_FLOATS_COUNT):
                for plans in self._resized([Plan(1, space.dictated), first], size):
                    yield _Trial(Edge.SIZES, plans)

    def _whole_numbers(self, plans: Sequence[Plan]) -> Iterator[_Trial]:
        def indices(port: Port, array: Array) -> Array | None:
            pool = np.array([0, (port.bound or 1) - 1, *port.pivots, *([-1] if port.kind == "i" else [])])
            return self._scattered(array, pool, 0.5) if port.role is Role.INDEX else None

        yield from self._dealt(Edge.WHOLE, plans, {port.name: _WHOLE for port in self._free})
        yield _Trial(Edge.WHOLE, plans, indices)
        for _ in range(2):
            yield _Trial(Edge.WHOLE, plans, self._of_free(lambda array: self._scattered(array, np.arange(2), 1)))
        for count in (0, 1):
            yield _Trial(Edge.WHOLE, plans[-1:], self._counts(count))

    def _counts(self, count: int) -> Fill:
        def fill(port: Port, array: Array) -> Array | None:
            is_count = port.role is Role.LENGTH or (port.role is Role.DATA and port.name in self.traits.steering)
            return np.full_like(array, count) if is_count and port.kind in ("i", "u") else None

        return fill

    def _masks(self, plans: Sequence[Plan]) -> Iterator[_Trial]:
        """Each mask is drawn on its own, so that two of them close some rows between them."""

        def drawn(share: float) -> Fill:
            def fill(port: Port, array: Array) -> Array | None:
                is_flags = port.role is Role.MASK or (port.kind == "b" and port.name not in self.traits.steering)
                if port in self._biases and array.dtype.kind == "f":
                    return np.where(self._generator.random(array.shape) < share, 0, np.finfo(array.dtype).min)
                return self._generator.random(array.shape) < share if is_flags else None

            return fill

        return (_Trial(Edge.MASKS, plans, drawn(share)) for share in (0.5, 0.25, 0.5))

    def _not_finite(self, plans: Sequence[Plan]) -> Iterator[_Trial]:
        """In a sum that was reordered, infinities may cancel in other places. NaN spreads the same in any order."""

        def planted(target: Port, number: float) -> Fill:
            def fill(port: Port, array: Array) -> Array | None:
                if port is not target:
                    return None
                array.flat[self._generator.integers(array.size)] = number
                return array

            return fill

        if self.traits.names & ops.RANKING:
            return
        has_sums = not self.traits.is_tame or self.traits.names & ops.LAYERS
        for number in (math.nan,) if has_sums else (math.nan, math.inf, -math.inf):
            for port in [port for port in self._free if port.kind == "f"][:_MOST_AXES]:
                yield _Trial(Edge.NOT_FINITE, plans[-1:], planted(port, number))

    def _large_values(self, plans: Sequence[Plan]) -> Iterator[_Trial]:
        def loud(port: Port, array: Array) -> Array | None:
            return array * 100 if port in self._free and port.kind == "f" and array.itemsize > 2 else None

        yield _Trial(Edge.LOUD, plans, loud)
        large = np.array([sign * number for sign in (1, -1) for number in reversed(_LARGE_INTEGERS)])
        yield from self._dealt(Edge.LARGE_INTEGERS, plans, {p.name: large for p in self._free if p.kind != "f"})

    def _centres(self, plans: Sequence[Plan]) -> Iterator[_Trial]:
        """Values close around a mean that the model takes away, where a fold would lose their digits."""

        def around(rank: int) -> Fill:
            def fill(port: Port, array: Array) -> Array | None:
                centres = self._landmarks[port.name].centres if port in self._free and array.itemsize > 2 else []
                if port.kind != "f" or rank >= len(centres):
                    return None
                line = Line(*(_spread(part, array.shape) for part in centres[rank]))
                values = line.solve(array)
                return np.where(np.abs(values) <= LARGEST_LANDMARK, values, array)

            return fill

        return (_Trial(Edge.LANDMARKS, plans, around(rank)) for rank in range(3))

    def _pooled(self, plans: Sequence[Plan], pick: Callable[[Landmarks], list[Array]]) -> Iterator[_Trial]:
        pools = {port.name: pool_of(pick(self._landmarks[port.name]), port, self._generator) for port in self._free}
        return self._dealt(Edge.LANDMARKS, plans, pools)

    def _dealt(self, edge: Edge, plans: Sequence[Plan], pools: dict[str, Array]) -> Iterator[_Trial]:
        """Deal out each input's pool, over as many sets as that takes."""
        fitted = ((port.name, fitting(pools[port.name], port)) for port in self._free if port.name in pools)
        decks = {name: pool for name, pool in fitted if pool.size}
        dealt = dict.fromkeys(decks, 0)

        def fill(port: Port, array: Array) -> Array | None:
            if port.name not in decks:
                return None
            deck, start = decks[port.name], dealt[port.name]
            dealt[port.name] += array.size
            cards = deck[np.arange(start, start + array.size) % deck.size]
            return self._generator.permutation(cards).reshape(array.shape)

        for _ in range(_MOST_SETS_PER_POOL):
            if any(dealt[name] < deck.size for name, deck in decks.items()):
                yield _Trial(edge, plans, fill)

    def _of_free(self, change: Callable[[Array], Array]) -> Fill:
        return lambda port, array: change(array) if port in self._free else None

    def _scattered(self, array: Array, pool: Array, share: float) -> Array:
        drawn = np.asarray(self._generator.choice(pool, array.shape)).astype(array.dtype)
        return np.where(self._generator.random(array.shape) < share, drawn, array)


def _is_added_to_scores(port: Port) -> bool:
    """Whether only sums lie between it and a softmax, on every path."""
    readers = port.value.users
    for _ in range(_MOST_SUMS):
        readers = [op for op in readers if name_of(op) not in ops.ATTENTION]
        if not all(name_of(op) in ops.REORDERING | {"Add"} for op in readers):
            return False
        readers = [user for op in readers for user in op.output.users]
    return port.kind == "f" and not readers and any(name_of(op) not in ops.ATTENTION for op in port.value.users)


def _spread(array: Array, shape: tuple[int, ...]) -> Array:
    try:
        return np.broadcast_to(array, shape)
    except ValueError:  # It belongs to another layout.
        return np.resize(array, shape)
