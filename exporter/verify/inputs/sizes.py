"""Sizes to try for the dims that a model leaves open, the likeliest and cheapest first."""

from __future__ import annotations

import itertools
import math
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from progopt.exporter.verify import vocabulary as ops
from progopt.exporter.verify.inputs.ports import Port, Role, is_fixed
from progopt.optimizers.host.records import FrozenRecord
from progopt.optimizers.ir import Program
from progopt.optimizers.ir.declared import is_dim_name
from progopt.optimizers.ir.formulas import with_sizes

Symbol: TypeAlias = str | tuple[str, int]  # A shared dim's name, or one axis of one input.
Sizes: TypeAlias = dict[Symbol, int]  # What is left out has the size of the batch.

_LADDER = (8, 32, 2, 3, 4, 16, 48, 64, 128, 224, 256, 512, 384, 320, 640, 1024, 4096, 16000, 1)
_MOST_OPEN_ELEMENTS = 1 << 22
_MOST_HINTS = 24
_RANDOM_TRIES = 150
_FRESH_TRIES = 6


class Plan(FrozenRecord):
    batch: int
    sizes: Sizes

    def size(self, dim: Symbol | int) -> int:
        return dim if isinstance(dim, int) else self.sizes.get(dim, self.batch)


class SizeSpace:
    def __init__(self, ports: Sequence[Port], hints: Sequence[int], unknown_rank: int) -> None:
        self.ports = ports
        self.hints = hints
        self.dims = {port.name: _symbols(port, ports, unknown_rank) for port in ports}
        places: dict[Symbol, list[tuple[Port, int]]] = {}
        for port in ports:
            for axis, dim in enumerate(self.dims[port.name]):
                if not isinstance(dim, int):
                    places.setdefault(dim, []).append((port, axis))
        self.symbols = list(places)
        self.dictated = {dim: port.widths[axis] for dim in places for port, axis in places[dim] if axis in port.widths}
        batches = self._batches(places)
        self.places = {dim: found for dim, found in places.items() if dim not in batches and dim not in self.dictated}

    def shape(self, port: Port, plan: Plan) -> tuple[int, ...]:
        return tuple(map(plan.size, self.dims[port.name]))

    def elements(self, plan: Plan) -> int:
        return sum(math.prod(self.shape(port, plan)) for port in self.ports if not port.value.data)

    def length(self, plan: Plan) -> int:
        """The size of the axis that a length most likely refers to."""
        fixed = (dims[1] for dims in self.dims.values() if len(dims) > 1)
        return plan.size(next(iter(self.places), next(fixed, 1)))

    def plans(self, batch: int, seed: int) -> Iterator[Plan]:
        """Every plan worth trying, each once."""
        most = max(_MOST_OPEN_ELEMENTS, 4 * self.elements(Plan(batch, {})))
        seen = set()
        for sizes in self._guesses(seed):
            for plan in self._variants(batch, sizes):
                key = tuple(map(plan.size, self.symbols))
                if key not in seen and self.elements(plan) <= most:
                    seen.add(key)
                    yield plan
        if batch == 1 and self.dictated:  # The weight may have been read along another axis.
            yield Plan(batch, dict.fromkeys(self.symbols, 4))

    def grown(self, plan: Plan, batch: int) -> Iterator[Plan]:
        """Plans close to one that works: with other sizes and another batch if possible, at last the same."""
        dims = [dim for dim in self.places if dim in plan.sizes]
        for size in dict.fromkeys([batch, 2, plan.batch]):
            if size == 1:
                yield from itertools.islice(self.plans(2, seed=0), _FRESH_TRIES)
            for changed in (dims, dims[-1:], []):
                sizes = plan.sizes | {dim: _step_up(plan.sizes[dim]) for dim in changed}
                yield from itertools.islice(self._variants(size, sizes), 2 if self._total() else 1)

    def resized(self, plan: Plan, dim: Symbol, size: int) -> Plan:
        """With one size changed. A mask that spans a cache and the new tokens still does."""
        sizes, total = plan.sizes | {dim: size}, self._total()
        if total and dim in total[1:] and plan.size(total[0]) == sum(map(plan.size, total[1:])):
            sizes[total[0]] = plan.size(total[0]) - plan.size(dim) + size
        resized = Plan(plan.batch, sizes)
        return self._with_formulas(resized) if self._with_formulas(plan) == plan else resized

    def corners(self) -> Iterator[Plan]:
        """Sizes that reveal a confusion of axes: all different, and all 1."""
        yield Plan(2, {dim: 4 + index % 5 for index, dim in enumerate(self.symbols)} | self.dictated)
        yield Plan(1, self.dictated)

    def _batches(self, places: dict[Symbol, list[tuple[Port, int]]]) -> set[Symbol]:
        def leads(port: Port, axis: int) -> bool:
            return axis == 0 and (len(self.dims[port.name]) > 1 or port.role is Role.LENGTH)

        named: set[Symbol] = {dim for dim in places if isinstance(dim, str) and "batch" in dim.lower()}
        return named or {
            dim
            for dim, found in places.items()
            if any(leads(*place) for place in found) and all(axis == 0 or port.is_optional for port, axis in found)
        }

    def _guesses(self, seed: int) -> Iterator[Sizes]:
        yield {dim: self._usual(index, *found[0]) for index, (dim, found) in enumerate(self.places.items())}
        ladder = list(dict.fromkeys([*_LADDER, *self.hints]))
        for size in ladder:
            yield dict.fromkeys(self.places, size)
        generator = random.Random(seed)
        for _ in range(_RANDOM_TRIES if len(self.places) > 1 else 0):
            yield {dim: generator.choice(ladder) for dim in self.places}

    def _usual(self, index: int, port: Port, axis: int) -> int:
        dims = self.dims[port.name]
        if port.kind in ("f", "u") and len(dims) == 4:  # An image, unless its last axis is fixed and wide.
            if axis == 1:
                return 3
            if not isinstance(dims[3], int) or dims[3] <= 4:
                return 96 if axis == 3 else 64
        if port.kind == "f" and port.widths.get(1) and axis > 1:  # A signal or a volume, which strides will shrink.
            return 96 if len(dims) == 3 else 16
        return (6, 4, 5)[index % 3]

    def _variants(self, batch: int, sizes: Sizes) -> Iterator[Plan]:
        sizes = sizes | self.dictated
        if (followed := self._with_formulas(Plan(batch, sizes))).sizes != sizes:
            yield followed
        yield Plan(batch, sizes)  # Exporters also write formulas that are untrue.
        if total := self._total():
            yield Plan(batch, sizes | {total[0]: sum(sizes.get(dim, batch) for dim in total[1:])})
        # The state of a recurrent net has the batch on an inner axis, often with no name.
        inner = {dim for dim, found in self.places.items() if found[0][1] == 0 or self._is_state(found[0][0])}
        yield Plan(batch, {dim: size for dim, size in sizes.items() if dim not in inner})

    def _with_formulas(self, plan: Plan) -> Plan:
        """A dim such as `past + length` follows its terms."""
        named = {dim: plan.size(dim) for dim in self.symbols if isinstance(dim, str)}
        found: Sizes = {dim: size for dim in named if isinstance(size := with_sizes(dim, named), int)}
        return Plan(plan.batch, plan.sizes | found)

    def _is_state(self, port: Port) -> bool:
        return port is not self.ports[0] and sum(not isinstance(dim, int) for dim in self.dims[port.name]) == 1

    def _total(self) -> list[Symbol]:
        """With a cache of past keys, a mask's length, then the two lengths that it is the sum of."""
        first: dict[Role, Symbol] = {}
        for dim, found in self.places.items():
            first.setdefault(found[0][0].role, dim)
        roles = (Role.MASK, Role.INDEX, Role.DATA)
        return [first[role] for role in roles] if first.keys() >= set(roles) else []


def size_hints(program: Program) -> list[int]:
    """Sizes that the graph mentions: in the targets of reshapes and in the shapes of what it adds, as to positions."""
    hints: dict[int, None] = {}
    for op in program.walk():
        name = ops.name_of(op)
        sizes: list[int] = []
        if name.lower().startswith("reshape"):
            target = ops.operand(op, 1, "Shape").constant
            listed = target.array().ravel().tolist() if target and target.size <= 8 else op.attrs.get("shape")
            sizes = [size for size in listed if isinstance(size, int)] if isinstance(listed, list | tuple) else []
            sizes.append(math.prod(size for size in sizes if size > 0))
        elif name in ops.ARITHMETIC | ops.PRODUCTS | {"Gemm"}:
            sizes = [
                size * stride for value in op.inputs if value.data for size in value.data.shape for stride in (1, 2)
            ]
        hints.update(dict.fromkeys(size for size in sizes if size > 1))
        if len(hints) >= _MOST_HINTS:
            break
    return list(hints)


def _symbols(port: Port, ports: Sequence[Port], unknown_rank: int) -> list[Symbol | int]:
    shape = (None,) * unknown_rank if port.shape is None else port.shape
    counts = Counter(shape)
    dims: list[Symbol | int] = []
    for axis, dim in enumerate(shape):
        if isinstance(dim, int) and is_fixed(dim):
            dims.append(dim)
        elif not isinstance(dim, str) or not is_dim_name(dim):
            dims.append((port.name, axis))
        else:  # Exporters reuse one label for height and width.
            is_reused = counts[dim] > 1 and not any(dim in (other.shape or ()) for other in ports if other is not port)
            dims.append((port.name, axis) if is_reused else dim)
    return dims


def _step_up(size: int) -> int:
    """A larger size that the same strides are likely to divide."""
    if size % 32 == 0:
        return size + 32
    return size + 3 if size < 8 else size * 2
