"""The algebra of `x * scale + shift` with constants, and the bound on what merging them may lose.

Moving a shift past a scale or a layer makes two terms that may cancel: in `(x - m) * s`, written `x * s - m * s`, each
is rounded at the size of `m * s`, where the source subtracted exactly. The result is then off by about one unit in the
last place of that carried term. A fold is declined where this could pass the tolerance for results of size 1.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from progopt.optimizers.ir import Array, DType, Tensor, Value, lazy
from progopt.optimizers.ir.tensor import SMALL_BYTES, peak_of

MOST_ELEMENTS = 1 << 18  # Of a scale or a shift.
ONE, ZERO = np.ones(()), np.zeros(())

_CARRIED_IN_FLOAT32 = 256  # 256 * 2**-24 is 1.5e-5.
_CARRIED_IN_FLOAT16 = 4  # 4 * 2**-11 is 2e-3.
_LAYER_SLACK = 2  # A layer's own sums are off by a few units already.
_KEPT_BITS = 12  # Of a small shift that joins a large one, as an epsilon does.
_CANCELLED_BITS = 4
_PROBE_BYTES = 1 << 14  # A learned weight tells within its first piece.


class Affine(NamedTuple):
    """`scale` and `shift` are float64 arrays that broadcast into `x`."""

    x: Value
    scale: Array = ONE
    shift: Array = ZERO

    @property
    def scales(self) -> bool:
        return bool(np.count_nonzero(self.scale != 1)) if self.scale.ndim else float(self.scale) != 1

    @property
    def shifts(self) -> bool:
        return peak_of(self.shift) != 0

    @property
    def is_finite(self) -> bool:
        return math.isfinite(peak_of(self.scale)) and math.isfinite(peak_of(self.shift))

    def then(self, outer: Affine) -> Affine | None:
        """This and then `outer` as one, unless that takes larger constants or loses digits."""
        dtype = self.x.dtype
        if not (is_moderate(self.scale, dtype) and is_moderate(outer.scale, dtype) and may_carry(self.shift, dtype)):
            return None
        shapes = {part.shape for part in (self.scale, self.shift, outer.scale, outer.shift) if part.ndim}
        if len(shapes) > 1 and math.prod(np.broadcast_shapes(*shapes)) > max(map(math.prod, shapes)):
            return None  # A row and a column would make a table.
        carried = self.shift * outer.scale
        shift = joined_shift(carried, outer.shift, dtype)
        # Adding a number and taking it away again is a way to round, and must stay.
        if shift is None or peak_of(shift) * 2**_CANCELLED_BITS < peak_of(carried):
            return None
        return Affine(self.x, np.asarray(self.scale * outer.scale), shift)


def normalizing(x: Value, mean: Array, variance: Array, epsilon: float, gain: Array, bias: Array) -> Affine | None:
    """A batch norm, unless its mean is so far above its spread that it must come off first."""
    scale = gain / np.sqrt(variance + epsilon)
    carried = mean * scale
    return Affine(x, scale, bias - carried) if may_carry(carried, x.dtype, by_layer=True) else None


def joined_shift(carried: Array, added: Array, dtype: DType | None, *, by_layer: bool = False) -> Array | None:
    """One constant for a shift that was carried forward and one that is added there, if both keep their digits."""
    # Among a layer's many channels, some shift is tiny by chance.
    small, large = (peak_of(added), peak_of(carried)) if by_layer else (np.abs(added), np.abs(carried))
    is_absorbed = np.count_nonzero((small > 0) & (small * 2**_KEPT_BITS < large))
    return None if is_absorbed or not may_carry(carried, dtype, by_layer=by_layer) else np.asarray(carried + added)


def may_carry(term: Array | float, dtype: DType | None, *, by_layer: bool = False) -> bool:
    """Whether a term this large may cancel against the data only after both were rounded."""
    limit = _CARRIED_IN_FLOAT16 if _is_half(dtype) else _CARRIED_IN_FLOAT32
    return peak_of(term) <= limit * (_LAYER_SLACK if by_layer else 1)


def may_scale_shift(shift: Tensor, factor: Array) -> bool:
    """Whether `(x + shift) * factor` may become `x * factor + shift * factor`. A power of two rounds nothing."""
    if _is_power_of_two(factor):
        return True
    return may_carry(factor * shift.peak, shift.dtype, by_layer=True)


def with_scaled_results(weight: Tensor, factor: Array) -> Tensor | None:
    """The weight of a layer whose results come out scaled, unless it takes exact differences, as [1, -1] does."""
    if len(weight.shape) > 1 and not _is_power_of_two(factor) and _takes_differences(weight):
        return None
    return lazy.scaled(weight, factor)


def _takes_differences(weight: Tensor) -> bool:
    """Whether it holds only whole numbers, of both signs."""
    low = high = 0.0
    for piece in [weight.array()] if weight.nbytes <= SMALL_BYTES else map(weight.read, weight.boxes(_PROBE_BYTES)):
        if np.count_nonzero(np.trunc(piece) != piece):
            return False
        low, high = min(low, piece.min(initial=0)), max(high, piece.max(initial=0))
    return bool(low < 0 < high)


def _is_power_of_two(factor: Array) -> bool:
    return not np.count_nonzero(np.abs(np.frexp(factor)[0]) != 0.5)


def is_moderate(scale: Array, dtype: DType | None) -> bool:
    """Whether scaling earlier or later than the source does leaves values far from overflow and underflow."""
    limit = 2.0**6 if _is_half(dtype) else 2.0**24
    if not scale.ndim:
        return 1 / limit <= abs(float(scale)) <= limit
    sizes = np.abs(scale if np.count_nonzero(scale) == scale.size else scale[scale != 0]).ravel()
    return bool(sizes.size and 1 / limit <= sizes[sizes.argmin()] and sizes[sizes.argmax()] <= limit)


def response(weight: Tensor, shift: Array, axis: int) -> Array | None:
    """What a layer makes of a shift of its input, for each index of the weight's `axis`, if it may carry that."""
    sums, squares = np.zeros((2, weight.shape[axis]))
    spread = np.broadcast_to(shift, weight.shape)
    others = tuple(each for each in range(len(weight.shape)) if each != axis)
    with np.errstate(all="ignore"):
        for box in weight.boxes():
            terms = weight.read(box) * spread[box]
            sums[box[axis]] += terms.sum(others)
            squares[box[axis]] += np.square(terms).sum(others)
    # The terms are rounded one by one, so they count even where their sum is small.
    return sums if may_carry(np.maximum(np.abs(sums), np.sqrt(squares)), weight.dtype, by_layer=True) else None


def _is_half(dtype: DType | None) -> bool:
    return dtype is not None and dtype.itemsize == 2
