"""Disturb a model and its inputs by a little more than rounding does, to see how much rounding can matter to it."""

from __future__ import annotations

import numpy as np

from progopt.exporter.verify.inputs.ports import Feed
from progopt.optimizers.ir import Array, ArrayTensor, Program

_STEP_BY_BYTES = {2: 1e-3, 4: 4e-6, 8: 1e-14}
_MOST_WEIGHT_BYTES = 16 << 20
_FEWEST_ELEMENTS = 5  # Smaller constants are exponents, bounds and scales of sizes.


class Jitter:
    """Two jitters that differ only in `sign` are opposites, so one of them tips any near tie."""

    def __init__(self, seed: int, sign: int, *, as_fp16: bool) -> None:
        self._generator = np.random.default_rng(seed % 2**64)
        self._sign = sign
        self._least_step = _STEP_BY_BYTES[2] if as_fp16 else 0

    def shake_weights(self, program: Program) -> None:
        """The smallest first, as many as fit in a little memory."""
        weights = [
            (value, value.data)
            for block in program.blocks
            for value in block.vars.values()
            if value.data and value.data.dtype.kind == "f" and value.data.size >= _FEWEST_ELEMENTS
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
        return {
            name: self._shaken(data) if isinstance(data, np.ndarray) and data.dtype.kind == "f" else data
            for name, data in feed.items()
        }

    def _shaken(self, array: Array) -> Array:
        step = self._sign * max(self._least_step, _STEP_BY_BYTES.get(array.dtype.itemsize, 0))
        factors = 1 + step * self._generator.uniform(-1.5, 1.5, array.shape)
        is_exact = array * 4 == np.round(array * 4)  # Masks, counts and halves, which no rounding touches.
        return np.where(is_exact, array, array * factors).astype(array.dtype)
