"""Disturb a model and its inputs by a little more than rounding does, to see how much rounding can matter to it."""

from __future__ import annotations

import enum

import numpy as np

from progopt.exporter.verify.inputs.ports import Feed
from progopt.exporter.verify.vocabulary import ARITHMETIC, COMPARISONS, LAYERS, name_of
from progopt.optimizers.ir import Array, ArrayTensor, Program, Tensor, Value

_STEP_BY_BYTES = {2: 1e-3, 4: 4e-6, 8: 1e-14}
_ELEMENTWISE = ARITHMETIC | COMPARISONS | {"BatchNormalization"}
_MOST_WEIGHT_BYTES = 16 << 20
_FEWEST_ELEMENTS = 5  # Smaller constants are exponents, bounds and scales of sizes.


class Reach(enum.Enum):
    """What is disturbed. An edge set sits on the graph's constants by design, so for it those stay."""

    INEXACT = enum.auto()  # Weights and inputs, except for numbers that no rounding touches.
    LAYERS = enum.auto()  # Only the weights of layers.
    LAYERS_AND_INPUTS = enum.auto()  # Also all inputs other than 0, 1 and -1.


class Jitter:
    """Two jitters that differ only in `sign` are opposites, so one of them tips any near tie."""

    def __init__(self, seed: int, sign: int, *, as_fp16: bool, reach: Reach = Reach.INEXACT) -> None:
        self._reach = reach
        self._generator = np.random.default_rng(seed % 2**64)
        self._sign = sign
        self._least_step = _STEP_BY_BYTES[2] if as_fp16 else 0

    def shake_weights(self, program: Program) -> None:
        """The smallest first, as many as fit in a little memory."""
        weights = [
            (value, value.data)
            for block in program.blocks
            for value in block.vars.values()
            if value.data and value.data.dtype.kind == "f" and self._is_shaken(value, value.data)
        ]
        room = _MOST_WEIGHT_BYTES
        for value, data in sorted(weights, key=lambda pair: pair[1].nbytes):
            if (room := room - data.nbytes) < 0:
                break
            value.data = ArrayTensor(self._shaken(data.array()))
            value.data.record = data.record if program.format != "onnx" else None
            for op in value.writers:
                op.attrs.update({name: value.data for name, item in op.attrs.items() if item is data})

    def shake_feed(self, feed: Feed) -> Feed:
        if self._reach is Reach.LAYERS:
            return feed
        floats = {name: data for name, data in feed.items() if isinstance(data, np.ndarray) and data.dtype.kind == "f"}
        is_thorough = self._reach is Reach.LAYERS_AND_INPUTS
        return feed | {name: self._shaken(data, is_thorough=is_thorough) for name, data in floats.items()}

    def _is_shaken(self, value: Value, data: Tensor) -> bool:
        if self._reach is Reach.INEXACT:
            return data.size >= _FEWEST_ELEMENTS
        readers = set(map(name_of, value.users))
        return bool(readers & LAYERS) or (data.size >= _FEWEST_ELEMENTS and not readers <= _ELEMENTWISE)

    def _shaken(self, array: Array, *, is_thorough: bool = False) -> Array:
        step = self._sign * max(self._least_step, _STEP_BY_BYTES.get(array.dtype.itemsize, 0))
        factors = 1 + step * self._generator.uniform(-1.5, 1.5, array.shape)
        # Masks, counts and halves, which no rounding touches.
        is_exact = np.abs(array) == 1 if is_thorough else array * 4 == np.round(array * 4)
        return np.where(is_exact, array, array * factors).astype(array.dtype)
