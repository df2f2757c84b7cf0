"""The values of an input at which something happens further on: a zero, a threshold, a whole number."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import field
from typing import NamedTuple

import numpy as np

from progopt.exporter.verify import vocabulary as ops
from progopt.exporter.verify.inputs.ports import Port
from progopt.exporter.verify.vocabulary import name_of, operand, small_array
from progopt.optimizers.host.records import Record
from progopt.optimizers.ir import ABSENT, Array, Block, Op, Tensor, Value

LARGEST_LANDMARK = 1 << 24
_RANGE_BY_BYTES = {2: (1e-3, 256)}  # Beyond it, a product may overflow or vanish in one model and not in the other.
_USUAL_RANGE = (1e-20, LARGEST_LANDMARK)
_MOST_FOLLOWED = 100
_MOST_PER_OP = 64
_LEVELS = np.array([*range(-3, 25), 0.5, 1.5, 2.5, 3.5])  # Where truncation and rounding step.
_FAR_OFFSET = 64  # From here on, an offset that cancels takes digits with it.
_PASSING = ops.LAYOUT | ops.JOINS | ops.SUMS | ops.KINKS | {"Neg"}


class Line(NamedTuple):
    """A value as `slope * input + offset`. Past a kink or a layer that is only a guess, which costs nothing."""

    slope: Array
    offset: Array

    def solve(self, level: Array | float) -> Array:
        return np.asarray((level - self.offset) / self.slope)

    def solve_each(self, levels: Array) -> Array:
        """For a few of its elements, the inputs that give each level."""
        slope, offset = (array.ravel()[:8] for array in np.broadcast_arrays(*self))
        return Line(slope, offset).solve(levels.reshape(-1, 1)).ravel()


_IDENTITY = Line(np.ones(()), np.zeros(()))


class Landmarks(Record):
    thresholds: list[Array] = field(default_factory=list)  # Where a value is 0, or equals a constant that it meets.
    steps: list[Array] = field(default_factory=list)  # Where a value is a whole number.
    constants: list[Array] = field(default_factory=list)
    centres: list[Line] = field(default_factory=list)  # Values with a large offset, the largest first.


def find_landmarks(port: Port, functions: Mapping[str, Block]) -> Landmarks:
    found = Landmarks()
    pending, seen = [(port.value, _IDENTITY)], {port.value}
    for value, line in pending:
        for op, position in value.uses:
            name, results, following = name_of(op), op.outputs[:1], None
            numbers = _numbers(op)
            found.constants.append(numbers)
            with contextlib.suppress(ValueError):  # A change of layout came between, and the constants do not fit.
                following = _next_line(op, value, line, len(port.shape or ()))
            if following:
                found.thresholds.append(following.solve_each(np.zeros(1)))
                found.steps.append(following.solve_each(_LEVELS))
                found.centres += [following] if np.abs(following.offset).max() >= _FAR_OFFSET else []
            elif op.type in functions:
                following, results = line, functions[op.type].inputs[position : position + 1]
            elif name in ops.LAYERS:  # Only a layer with few weights is likely to keep its inputs apart.
                following = line if any(small_array(other) is not None for other in op.inputs[1:2]) else None
            else:
                found.thresholds.append(line.solve_each(numbers))
                following = line if name in _PASSING else None
            for result in results:
                if following and result not in seen and result is not ABSENT and len(pending) < _MOST_FOLLOWED:
                    seen.add(result)
                    pending.append((result, following))
    found.centres.sort(key=lambda line: -np.abs(line.offset).max())
    return found


def pool_of(marks: list[Array], port: Port, generator: np.random.Generator) -> Array:
    """The landmarks in a random order, and after them their neighbours in the input's type."""
    assert port.dtype is not None
    least, most = _RANGE_BY_BYTES.get(port.dtype.itemsize, _USUAL_RANGE) if port.kind == "f" else _USUAL_RANGE
    exact = np.concatenate([np.zeros(0), *marks])
    exact = exact[(np.abs(exact) >= least) & (np.abs(exact) <= most)]
    exact = generator.permutation(_distinct(exact.astype(port.dtype) if port.kind == "f" else exact.round()))
    steps = np.spacing(exact) if port.kind == "f" else 1
    return np.concatenate([exact, exact - steps, exact + steps])


def fitting(pool: Array, port: Port) -> Array:
    """The numbers that the input's type can hold. The lowest integer has no negative, and is left out."""
    if port.kind == "f":
        return pool
    assert port.dtype is not None
    most = np.iinfo(port.dtype).max
    fits = (pool >= (-most if port.kind == "i" else 0)) & (pool <= most) & (pool % 1 == 0)
    return np.asarray(pool[fits], port.dtype)


def _next_line(op: Op, value: Value, line: Line, rank: int) -> Line | None:
    """The op's result, if the op only scales and shifts."""
    name, (slope, offset) = name_of(op), line
    if name == "Neg":
        return Line(-slope, -offset)
    if name == "scale":
        factor, bias = small_array(operand(op, 1, "ScaleTensor")), op.attrs.get("bias", 0)
        factor = np.asarray(op.attrs.get("scale", 1)) if factor is None else factor
        return Line(slope * factor, offset * factor + bias * (1 if op.attrs.get("bias_after_scale", 1) else factor))
    if name == "BatchNormalization":
        mean, variance = small_array(operand(op, 3)), small_array(operand(op, 4))
        if mean is None or variance is None:
            return None
        mean, spread = (array.reshape(-1, *[1] * (rank - 2)) for array in (mean, np.sqrt(variance)))
        return Line(slope / spread, (offset - mean) / spread)
    is_first = value is operand(op)
    if name not in ops.ARITHMETIC or (other := small_array(operand(op, 1, "Y") if is_first else operand(op))) is None:
        return None
    match name.lower().removeprefix("elementwise_")[:3]:
        case "add":
            return Line(slope, offset + other)
        case "sub":
            return Line(slope, offset - other) if is_first else Line(-slope, other - offset)
        case "mul":
            return Line(slope * other, offset * other)
    return Line(slope / other, offset / other) if is_first else None


def _numbers(op: Op) -> Array:
    """The constants among its operands and attributes. Those of a layer or a change of layout say nothing."""

    def parts() -> Iterator[Array]:
        yield np.zeros(0)
        if name_of(op) not in ops.LAYERS | ops.LAYOUT:
            yield from (array.ravel() for value in op.inputs if (array := small_array(value)) is not None)
            for item in op.attrs.values():
                items = item[: 16 * _MOST_PER_OP] if isinstance(item, tuple | list) else [item]
                yield np.array([number for number in items if isinstance(number, float)])
                if isinstance(item, Tensor) and item.dtype.kind == "f" and item.size <= ops.SMALL_ELEMENTS:
                    yield item.array().ravel()

    numbers = _distinct(np.concatenate(list(parts())))
    return numbers[:: 1 + numbers.size // _MOST_PER_OP]


def _distinct(numbers: Array) -> Array:
    """As `numpy.unique`, which would load the rest of numpy and its masked arrays."""
    ordered = np.sort(numbers)
    is_new = np.ones(ordered.size, bool)
    is_new[1:] = (ordered[1:] != ordered[:-1]) & ~np.isnan(ordered[:-1])
    return ordered[is_new]
