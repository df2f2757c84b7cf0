"""Seeded elements for an input, by its role."""

from __future__ import annotations

import enum
import math
from dataclasses import field

import numpy as np

from progopt.exporter.verify.inputs.ports import Feed, Port, Role
from progopt.exporter.verify.inputs.sizes import Plan, SizeSpace
from progopt.optimizers.host.records import FrozenRecord
from progopt.optimizers.ir import Array

_SEQUENCE_LENGTH = 3
_LARGEST_OVERRIDE = 1024
_MOST_SETTING_ELEMENTS = 4
_FEWEST_BESIDE_EXACT = 256
_EXACT_STRIDE = 29  # A prime, so that it meets every column.
_WORDS = ("a", "b", "Hello", "hello world", "", "1")


class Floats(enum.Enum):
    NORMAL = enum.auto()
    WIDE = enum.auto()
    POSITIVE = enum.auto()
    NEGATIVE = enum.auto()
    BLOCKS = enum.auto()  # Flat patches with sharp edges, which detectors answer to more than to noise.
    PIXELS = enum.auto()
    FAINT = enum.auto()


class Integers(enum.Enum):
    """From the most telling to the most harmless."""

    SIGNED = enum.auto()
    SMALL = enum.auto()
    ONES = enum.auto()
    ZEROS = enum.auto()


class Padding(enum.IntEnum):
    """The rows of a mask take these in turn."""

    RIGHT = 0
    LEFT = 1
    NONE = 2
    ALL = 3


class Recipe(FrozenRecord):
    space: SizeSpace
    plan: Plan
    floats: Floats = Floats.NORMAL
    integers: Integers = Integers.SIGNED
    switches: dict[str, float] = field(default_factory=dict)  # Scalars that choose a branch.
    feeds_optional: bool = False
    has_exact_values: bool = False  # Among the others, so that even a model too costly for edge sets meets some.


def switch_values(port: Port) -> list[float]:
    """For a scalar, a value on each side of every comparison that reads it."""
    if not port.is_scalar or port.kind not in ("b", "i", "u", "f"):
        return []
    if port.kind == "b":
        return [True, False]
    values = [pivot + step for step in (0, 1, -1) for pivot in port.pivots]
    if port.kind != "f" and port.dtype is not None:
        info = np.iinfo(port.dtype)
        values = [int(value) for value in values if info.min <= value <= info.max]
    return list(dict.fromkeys(values))


def make_feed(recipe: Recipe, generator: np.random.Generator, first_row: int) -> Feed:
    """`first_row` is how many rows of masks the earlier input sets had."""
    feed: Feed = {}
    for port in recipe.space.ports:
        default = port.value.data
        if port.is_optional and not (recipe.feeds_optional or port.name in recipe.switches):
            continue
        if default and port.name not in recipe.switches:
            if port.kind == "f" and default.size <= _LARGEST_OVERRIDE and port.dtype == default.dtype:
                feed[port.name] = np.asarray(default.array() * 1.25 + generator.random() / 8, port.dtype)
            continue
        shape = recipe.space.shape(port, recipe.plan)
        arrays = [
            np.asarray(_elements(port, shape, recipe, generator, first_row), port.dtype).reshape(shape)
            for _ in range(_SEQUENCE_LENGTH if port.is_sequence else 1)
        ]
        if recipe.has_exact_values:
            _plant_exact_values(port, arrays[0].reshape(-1))
        feed[port.name] = arrays if port.is_sequence else arrays[0]
    return feed


def _plant_exact_values(port: Port, flat: Array) -> None:
    if port.role is Role.INDEX and port.bound and flat.size > 4 and flat.max() > 1:
        flat[1:3] = 0, min(port.bound - 1, np.iinfo(flat.dtype).max)
    elif port.role is Role.DATA and port.kind == "f" and flat.size >= _FEWEST_BESIDE_EXACT:
        planted = flat[::_EXACT_STRIDE]
        planted[:] = np.array([0, 1, -1, 2])[np.arange(planted.size) % 4]


def _elements(
    port: Port, shape: tuple[int, ...], recipe: Recipe, generator: np.random.Generator, first_row: int
) -> Array:
    if port.name in recipe.switches:
        return np.full(shape, recipe.switches[port.name])
    if port.kind == "O":
        return generator.choice(np.array(_WORDS, object), shape)
    if port.role is Role.MASK and recipe.integers is not Integers.ONES:
        return _mask(shape, first_row)
    if port.kind == "b":
        return np.full(shape, True) if port.role is Role.MASK else generator.random(shape) < 0.5
    if port.kind in ("i", "u"):
        return _integers(port, shape, recipe, generator)
    # A few fixed numbers beside other inputs are settings, such as a temperature or a scale.
    is_setting = len(recipe.space.ports) > 1 and math.prod(shape) <= _MOST_SETTING_ELEMENTS and len(shape) <= 1
    if is_setting and recipe.floats is Floats.NORMAL:
        return generator.uniform(0.5, 1, shape)
    return _floats(recipe.floats, shape, generator)


def _mask(shape: tuple[int, ...], first_row: int) -> Array:
    mask = np.ones(shape, np.int8)
    padding = max(1, shape[-1] // 3) if shape[-1] > 1 else 0
    for index, row in enumerate(mask):
        match Padding((first_row + index) % len(Padding)):
            case Padding.RIGHT:
                row[..., shape[-1] - padding :] = 0
            case Padding.LEFT:
                row[..., :padding] = 0
            case Padding.ALL:
                row[...] = 0
    return mask


def _integers(port: Port, shape: tuple[int, ...], recipe: Recipe, generator: np.random.Generator) -> Array:
    assert port.dtype is not None
    if port.role is Role.LENGTH and recipe.integers in (Integers.SIGNED, Integers.SMALL):
        length = recipe.space.length(recipe.plan)
        lengths = generator.integers(max(1, length // 2), max(2, length), shape)
        lengths.reshape(-1)[:1] = length  # A padded batch is as long as its longest row.
        return lengths
    if port.role is Role.SHAPE and recipe.integers is Integers.SIGNED:
        return np.where(np.arange(math.prod(shape)) == 0, -1, 1)
    if recipe.integers in (Integers.ONES, Integers.ZEROS):
        return np.full(shape, recipe.integers is Integers.ONES)
    if port.role is Role.INDEX:
        bound = min(port.bound or 3, np.iinfo(port.dtype).max)
        return generator.integers(0, bound if recipe.integers is Integers.SIGNED else min(bound, 2), shape)
    if recipe.integers is Integers.SMALL or port.is_scalar:
        return generator.integers(2, 4, shape) if port.is_scalar else generator.integers(1, 4, shape)
    if port.dtype == np.uint8:
        return generator.integers(1, 256, shape)
    # Never 0: dividing by it would kill the runtime.
    return generator.integers(1, 10, shape) * (generator.choice([-1, 1], shape) if port.kind == "i" else 1)


def _floats(style: Floats, shape: tuple[int, ...], generator: np.random.Generator) -> Array:
    if style is Floats.BLOCKS and shape:
        steps = [1 if size < 16 else 8 for size in shape]
        coarse = generator.choice(
            np.array([-1, 1, 1], np.float32), [-(-n // s) for n, s in zip(shape, steps, strict=True)]
        )
        return coarse[np.ix_(*(np.arange(size) // step for size, step in zip(shape, steps, strict=True)))]
    if style in (Floats.POSITIVE, Floats.NEGATIVE, Floats.PIXELS):
        factor = {Floats.POSITIVE: 1, Floats.NEGATIVE: -1, Floats.PIXELS: 255}[style]
        return (generator.random(shape, np.float32) * 0.9 + 0.05) * factor
    return generator.standard_normal(shape, np.float32) * {Floats.WIDE: 6, Floats.FAINT: 0.02}.get(style, 1)
