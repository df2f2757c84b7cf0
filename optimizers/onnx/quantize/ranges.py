"""The fixed range of a tensor that passes a Quantize/Dequantize pair."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from progopt.optimizers.ir import Array

_CLIPS = np.geomspace(1, 0.15, 20)
_CLIPPING_WEIGHT = 4  # Clipping errs to one side, so sums do not average it out as they do rounding.


class Range(NamedTuple):
    step: float
    zero: int  # Of uint8. A symmetric range is int8, and has 0.
    is_symmetric: bool

    @classmethod
    def between(cls, low: float, high: float, *, is_symmetric: bool) -> Range:
        low, high = min(low, 0), max(high, 0)
        step = float(np.float32(max(high, -low) / 127 if is_symmetric else (high - low) / 255))
        step = step if step > 1e-20 else 1
        return cls(step, 0 if is_symmetric else round(-low / step), is_symmetric)


def fitted_range(values: Array, counts: Array, *, is_symmetric: bool) -> Range:
    """The range that loses least, between rounding and clipping. Each value stands for `counts` elements."""
    low, high = float(values.min(initial=0)), float(values.max(initial=0))

    def loss(ends: tuple[float, float]) -> float:
        candidate = Range.between(*ends, is_symmetric=is_symmetric)
        first = -127 if is_symmetric else -candidate.zero
        inside = values.clip(first * candidate.step, (first + 255 - is_symmetric) * candidate.step)
        rounding = inside - np.rint(inside / candidate.step) * candidate.step
        return float((np.square(rounding) + _CLIPPING_WEIGHT * np.square(values - inside)) @ counts)

    if is_symmetric:
        low, high = min(((low * clip, high * clip) for clip in _CLIPS.tolist()), key=loss)
    else:
        low, high = min(((low, high * clip) for clip in _CLIPS.tolist()), key=loss)
        low, high = min(((low * clip, high) for clip in _CLIPS.tolist()), key=loss) if low else (low, high)
    return Range.between(low, high, is_symmetric=is_symmetric)
