"""Find input sets that the source accepts, and that show as much of it as a few runs can."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from numpy.random import default_rng

from progopt.exporter.verify.inputs.ports import Feed, Port, Role, describe_feed
from progopt.exporter.verify.inputs.sizes import Plan, SizeSpace
from progopt.exporter.verify.inputs.values import Floats, Integers, Padding, Recipe, make_feed, switch_values
from progopt.exporter.verify.runtimes.base import CannotRun, OutOfMemory, Run, Session
from progopt.optimizers.host.records import FrozenRecord, Record

_BASIC_SETS = 2
_MOST_TRIES = 400
_MOST_LATER_TRIES = 60
_MOST_SWITCH_SETS = 8
_WIDE_BATCH = 12
_SMALL_INPUT_ELEMENTS = 4096
_TINY_MODEL_BYTES = 1 << 20
_LIGHT_MODEL_BYTES = 16 << 20


class Case(Record):
    feed: Feed
    run: Run


class Bounds(FrozenRecord):
    model_bytes: int
    input_elements: int
    seconds: float


class Search:
    """The sets follow from the model and the seed, unless failed tries and further sets use up the time."""

    def __init__(
        self, session: Session, ports: Sequence[Port], hints: Sequence[int], seed: int, bounds: Bounds
    ) -> None:
        self.cases: list[Case] = []
        self.has_discarded_runs = False
        self.recipes: tuple[Recipe, Recipe] | None = None  # The smallest that runs, and one with a larger batch.
        self._session, self._ports, self._hints, self._bounds = session, ports, hints, bounds
        self._seed = seed
        self._generator = default_rng(seed % 2**64)
        self._rows = 0
        self._seconds_spent = 0.0
        self._first_failure = ""
        self._switches = {port.name: values for port in ports if (values := switch_values(port))}

    def explore(self, count_weak: Callable[[list[Case]], int]) -> None:
        """`count_weak` tells how many outputs prove little on some cases."""
        for port in self._ports:
            if port.dtype is None and not port.is_optional:
                raise CannotRun(f"no data can be generated for the type of the input '{port.name}'")
        first = self._find(self._first_recipes(), _MOST_TRIES)
        if first is None:
            raise CannotRun(f"the source ran on none of the generated inputs; try --sample. {self._first_failure}")
        if not self._ports:
            return
        is_small = first.space.elements(first.plan) <= _SMALL_INPUT_ELEMENTS
        is_tiny = is_small and self._bounds.model_bytes <= _TINY_MODEL_BYTES
        has_masks = any(port.role is Role.MASK for port in self._ports)
        grown = [
            replace(first, plan=plan, has_exact_values=True)
            for plan in first.space.grown(first.plan, 3 if is_small and (has_masks or is_tiny) else 2)
        ]
        second = replace(self._find(grown) or first, has_exact_values=False)
        self.recipes = first, second
        while has_masks and is_small and self._rows < len(Padding) and self._find([second]):
            pass
        self._try_switches(first, second)
        if any(port.is_optional for port in self._ports):
            self._find(replace(recipe, feeds_optional=True) for recipe in (second, first))
        if is_tiny:
            self._try_corners(first, second)
        self._fill_gaps(first, count_weak)

    def _first_recipes(self) -> Iterator[Recipe]:
        has_integers = any(port.kind in ("i", "u") or port.role is Role.MASK for port in self._ports)
        ranks = (2, 1, 3, 4) if any(port.shape is None for port in self._ports) else (0,)
        spaces = [SizeSpace(self._ports, self._hints, rank) for rank in ranks]
        plans = [[(space, plan) for plan in space.plans(batch, self._seed)] for space in spaces for batch in (1, 2)]
        # The few likeliest plans of every kind, with every style of values, come before the unlikely plans.
        for part, styles in ((slice(3), 1), (slice(3, 40), 1), (slice(12), len(Integers)), (slice(40, None), 1)):
            for space, plan in itertools.chain.from_iterable(found[part] for found in plans):
                for turn in range(1 if styles > 1 else 0, styles if has_integers or self._switches else 1):
                    switches = {name: values[turn % len(values)] for name, values in self._switches.items()}
                    yield Recipe(space, plan, integers=list(Integers)[turn], switches=self._required(switches))
        yield from (replace(Recipe(*found[0]), floats=Floats.POSITIVE) for found in plans if found)

    def _required(self, switches: dict[str, float]) -> dict[str, float]:
        return {
            port.name: switches[port.name] for port in self._ports if port.name in switches and not port.is_optional
        }

    def _try_switches(self, first: Recipe, second: Recipe) -> None:
        """Change one scalar at a time, then all. Another branch may need other sizes."""
        settings = [
            first.switches | {name: values[turn]}
            for turn in range(_MOST_SWITCH_SETS)
            for name, values in self._switches.items()
            if turn < len(values) and first.switches.get(name) != values[turn]
        ]
        if len(self._switches) > 1:
            settings.insert(
                len(self._switches), {name: values[1] for name, values in self._switches.items() if values[1:]}
            )
        for switches in settings[:_MOST_SWITCH_SETS]:
            plans = itertools.chain([second.plan, first.plan], first.space.plans(second.plan.batch, self._seed))
            self._find(replace(first, plan=plan, switches=switches) for plan in plans)

    def _try_corners(self, first: Recipe, second: Recipe) -> None:
        for plan in first.space.corners() if first.space.places or len(first.space.symbols) > 1 else ():
            self._find([replace(first, plan=plan)])
        if any(port.kind == "f" for port in self._ports):
            self._find([replace(second, floats=Floats.WIDE)])

    def _fill_gaps(self, first: Recipe, count_weak: Callable[[list[Case]], int]) -> None:
        """While an output proves little or a branch is untaken, keep each further set that mends some of that."""

        def count_gaps() -> int:
            taken = {branch for case in self.cases for branch in case.run.branches}
            return count_weak(self.cases) + len(self._session.outer_branches - taken)

        has_floats = any(port.kind == "f" for port in self._ports)
        styles = (Floats.POSITIVE, Floats.NEGATIVE, Floats.BLOCKS, Floats.PIXELS, Floats.FAINT) if has_floats else ()
        recipes = [replace(first, floats=style) for style in styles]
        if self._bounds.model_bytes <= _LIGHT_MODEL_BYTES:
            recipes += [replace(first, plan=plan) for plan in itertools.islice(first.space.plans(2, self._seed), 6)]
            recipes += [replace(first, plan=Plan(_WIDE_BATCH, first.plan.sizes)), first, first]
        elif not count_weak(self.cases):
            recipes = recipes[:2]
        gaps = count_gaps()
        for recipe in recipes:
            if gaps and self._find([recipe]):
                before, gaps = gaps, count_gaps()
                if gaps >= before:
                    self.cases.pop()
                    self.has_discarded_runs, gaps = True, before

    def _find(self, recipes: Iterable[Recipe], most_tries: int = _MOST_LATER_TRIES) -> Recipe | None:
        """Add a case from the first recipe that runs."""
        failed: list[Recipe] = []
        for recipe in recipes:
            if len(failed) >= most_tries or self._seconds_spent > self._bounds.seconds:
                break
            if recipe not in failed:
                if self._try(recipe):
                    return recipe
                failed.append(recipe)
        return None

    def _try(self, recipe: Recipe) -> bool:
        if recipe.space.elements(recipe.plan) > self._bounds.input_elements:
            if not self.cases:
                raise OutOfMemory("its inputs alone would pass the memory limit for verification")
            return False
        began = time.monotonic()
        feed = make_feed(recipe, self._generator, self._rows)
        try:
            self.cases.append(Case(feed, self._session.run(feed)))
        except CannotRun as error:
            self._first_failure = self._first_failure or f"With {describe_feed(feed)}: {error}"
            self._seconds_spent += time.monotonic() - began
            self.has_discarded_runs = True
            return False
        if len(self.cases) > _BASIC_SETS:
            self._seconds_spent += time.monotonic() - began
        masks = (feed[port.name] for port in self._ports if port.role is Role.MASK and port.name in feed)
        self._rows += max(1, min(map(len, masks), default=1))
        return True
