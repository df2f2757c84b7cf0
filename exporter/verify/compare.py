"""How far a tensor is from the one expected, and whether an output can show a difference at all."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from progopt.exporter.verify.inputs.ports import describe_array, kind_of
from progopt.optimizers.host.records import FrozenRecord
from progopt.optimizers.ir import Array, DType

RTOL_BY_BYTES = {2: 5e-3, 4: 1e-4, 8: 1e-9}
FP16_RTOL = 2e-2
_BFLOAT16_RTOL = 4e-2
_ABOVE_MEDIAN = 64  # How far above the median magnitude a scale may lie.
_ABOVE_SLICE = 16  # How far above the largest magnitude of a row or column.
_FEWEST_IN_SLICE = 4
_MOST_SAMPLED = 4096
_LEAST_SLICE_SHARE = 0.05  # Of the tensor's scale. A slice may be small because large terms cancel in it.
_PIECE = 1 << 17
_MARKER = 5e3  # From here on, a value far above all others is a marker, as for a masked score.
_SATURATED = 1e-3


class Tolerance(FrozenRecord):
    """An element may be off by atol + rtol * its scale: its own magnitude, or that of the elements around it."""

    atol: float
    rtol: float
    follows_dtype: bool  # Whether a coarser dtype raises rtol to its own.
    ignores_sign_of_infinity: bool = False

    def rtol_for(self, array: Array) -> float:
        return max(self.rtol, rtol_of(array.real.dtype)) if self.follows_dtype else self.rtol


def rtol_of(dtype: DType) -> float:
    return _BFLOAT16_RTOL if dtype.name == "bfloat16" else RTOL_BY_BYTES.get(dtype.itemsize, 0)


class Difference(FrozenRecord):
    """Errors are shares of the tensor's scale: infinite for another shape, and 1 for each unequal integer."""

    largest: float = 0
    mean: float = 0
    rtol: float = 0
    mismatch: str = ""  # Set if it is past the tolerance. It follows the tensor's name in a sentence.
    is_continuous: bool = False


def measure(found: Any, expected: Any, tolerance: Tolerance, least_scale: float = 0) -> Difference:
    """Compare two outputs of a runtime: arrays, or lists and maps of them."""
    if isinstance(found, np.ndarray) and isinstance(expected, np.ndarray):
        return _measure_arrays(found, expected, tolerance, least_scale)
    if _structure(found) != _structure(expected):
        return _incomparable(f"is {_structure(found)}, expected {_structure(expected)}")
    worst = Difference()
    for index, pair in enumerate(zip(_items(found), _items(expected), strict=True)):
        part = measure(*pair, tolerance, least_scale)
        if (bool(part.mismatch), part.largest, part.rtol) > (bool(worst.mismatch), worst.largest, worst.rtol):
            mismatch = part.mismatch and f"(item {index}) {part.mismatch}"
            worst = Difference(part.largest, part.mean, part.rtol, mismatch, part.is_continuous)
    return worst


def largest_magnitude(result: Any) -> float:
    """Of the finite floats in an output, leaving out markers."""
    return max((_scale(array) for array in _arrays(result) if array.dtype.kind == "f"), default=0)


def weakness(results: Sequence[Any], is_bounded: bool) -> str:
    """Why an output with these results, one for each input set, proves little. Empty if it does not."""
    arrays = [array for result in results for array in _arrays(result) if array.size]
    if not arrays:
        return "empty"
    if any(array.dtype.kind not in "biuf" for array in arrays):
        return ""
    spans = [(array.size, found) for array in arrays if (found := list(_extremes(array)))]
    extremes = [pair for _, found in spans for pair in found]
    if not extremes:
        return "all NaN or infinite"
    if min(low for low, _ in extremes) == max(high for _, high in extremes):
        return "constant" if sum(size for size, _ in spans) > 1 else ""
    if is_bounded and all(np.abs(piece - piece.round()).max() < _SATURATED for a in arrays for piece in _pieces(a)):
        return "saturated"
    return ""


def _measure_arrays(found: Array, expected: Array, tolerance: Tolerance, least_scale: float) -> Difference:
    if found.shape != expected.shape or found.dtype != expected.dtype:
        return _incomparable(f"is {describe_array(found)}, expected {describe_array(expected)}")
    is_float = kind_of(expected.dtype) in "fc"
    rtol = tolerance.rtol_for(expected) if is_float else 0
    unequal = found != expected
    if not unequal.any():
        return Difference(rtol=rtol)
    if not is_float:
        return Difference(1, float(unequal.mean()), 0, _describe(found, expected, int(unequal.argmax())))
    found, expected = _native(found), _native(expected)
    if tolerance.ignores_sign_of_infinity:
        found = np.where(np.isinf(found) & np.isinf(expected), expected, found)
    # A tolerance that is coarse, or the user's own, is meant for the tensor as a whole.
    is_fine = tolerance.follows_dtype and rtol <= RTOL_BY_BYTES[4]
    scales = np.maximum(_local_scales(expected) if is_fine else _scale(expected), least_scale)
    pieces = zip(_pieces(found), _pieces(expected), _spread(scales, expected.shape), strict=True)
    largest = total = worst_excess = 0.0
    worst, allowed = None, 0.0
    for number, (ours, theirs, scale) in enumerate(pieces):
        error, magnitude = _errors(ours, theirs, scale)
        share = np.divide(error, magnitude, out=np.zeros_like(error), where=error > 0)
        largest, total = max(largest, float(share.max())), total + float(share.sum())
        excess = error - (tolerance.atol + rtol * magnitude)
        if excess[index := int(excess.argmax())] > worst_excess:
            worst, worst_excess = number * _PIECE + index, float(excess[index])
            allowed = tolerance.atol + rtol * float(magnitude[index] if np.isfinite(error[index]) else scales.max())
    mismatch = "" if worst is None else f"{_describe(found, expected, worst)} (tolerance {allowed:.2g})"
    return Difference(largest, total / expected.size, rtol, mismatch, math.isfinite(largest))


def _errors(found: Array, expected: Array, scale: Array) -> tuple[Array, Array]:
    """Each element's error, and the magnitude to hold it against. NaN and infinities must match exactly."""
    wide = np.promote_types(expected.dtype, np.float64)
    error = np.abs(found.astype(wide) - expected)
    magnitude = np.maximum(np.abs(expected), scale, dtype=np.float64)
    if not (is_finite := np.isfinite(error)).all():
        is_same = (found == expected) | (np.isnan(found) & np.isnan(expected))
        error = np.where(is_finite, error, np.where(is_same, 0, np.inf))
        magnitude = np.where(is_finite, magnitude, 1)
    return error, magnitude


def _local_scales(array: Array) -> Array:
    """Scales that broadcast to the array. Neither a few large entries nor a large column raise those of the rest."""
    scale = _scale(array)
    sample = np.abs(array.reshape(-1)[:: (array.size // _MOST_SAMPLED) | 1])
    sample = np.sort(sample[np.isfinite(sample) & (sample > 0)])
    typical = _ABOVE_MEDIAN * float(sample[(sample.size - 1) // 2]) if sample.size else scale
    least = min(_LEAST_SLICE_SHARE * scale, 1)
    scales = np.full((), min(scale, max(typical, least)))
    axes = [axis for axis, size in enumerate(array.shape) if 1 < size <= array.size // _FEWEST_IN_SLICE]
    for axis in axes:
        others = tuple(other for other in range(array.ndim) if other != axis)
        peaks = np.abs(array).max(others, keepdims=True) if array.dtype.kind == "c" else _peaks(array, others)
        if (_ABOVE_SLICE * peaks < scales.max()).any():
            scales = np.fmin(scales, np.maximum(_ABOVE_SLICE * peaks, least), dtype=peaks.dtype)
    return scales


def _peaks(array: Array, axes: tuple[int, ...]) -> Array:
    return np.asarray(np.maximum(array.max(axes, keepdims=True), -array.min(axes, keepdims=True)))


def _spread(scales: Array, shape: tuple[int, ...]) -> Iterator[Array]:
    """The scales that go with each of `_pieces`."""
    flat = np.broadcast_to(scales, shape).flat
    return (flat[start : start + _PIECE] if scales.ndim else scales for start in range(0, math.prod(shape), _PIECE))


def _native(array: Array) -> Array:
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def _scale(array: Array) -> float:
    """The largest finite magnitude, leaving out markers."""
    ordinary, least_marker, largest = 0.0, math.inf, 0.0
    for piece in _pieces(array):
        sizes = np.abs(piece)
        if not (peak := float(sizes.max())) < _MARKER:
            sizes = sizes[np.isfinite(sizes)]
            largest = max(largest, float(sizes.max(initial=0)))
            least_marker = min(least_marker, float(sizes[sizes >= _MARKER].min(initial=np.inf)))
            peak = float(sizes[sizes < _MARKER].max(initial=0))
        ordinary = max(ordinary, peak)
    return ordinary if 0 < ordinary < least_marker / 50 else max(ordinary, largest)


def _describe(found: Array, expected: Array, flat_index: int) -> str:
    index = tuple(map(int, np.unravel_index(flat_index, expected.shape)))
    pair = found.item(flat_index), expected.item(flat_index)
    texts = [repr(item)[:60] for item in pair]
    if expected.dtype.kind == "f":  # With as few digits as tell them apart.
        digits = next((n for n in range(3, 17) if f"{pair[0]:.{n}g}" != f"{pair[1]:.{n}g}"), 17)
        texts = [f"{item:.{digits}g}" for item in pair]
    place = f"at [{','.join(map(str, index))}] " if index else ""
    return f"{place}is {texts[0]}, expected {texts[1]}"


def _incomparable(mismatch: str) -> Difference:
    return Difference(math.inf, math.inf, 0, mismatch)


def _pieces(array: Array) -> Iterator[Array]:
    flat = array.reshape(-1)
    return (flat[start : start + _PIECE] for start in range(0, flat.size, _PIECE))


def _extremes(array: Array) -> Iterator[tuple[Any, Any]]:
    for piece in _pieces(array):
        if not (np.isfinite(low := piece.min()) and np.isfinite(high := piece.max())):
            if not (finite := piece[np.isfinite(piece)]).size:
                continue
            low, high = finite.min(), finite.max()
        yield low, high


def _structure(result: Any) -> str:
    if isinstance(result, list):
        return f"a sequence of {len(result)}"
    if isinstance(result, dict):
        return f"a map with the keys {sorted(result)}"
    return "absent" if result is None else describe_array(np.asarray(result))


def _items(result: Any) -> list[Any]:
    if isinstance(result, dict):
        return [np.array([result[key] for key in sorted(result)], np.float32)]
    return result if isinstance(result, list) else []


def _arrays(result: Any) -> list[Array]:
    if isinstance(result, np.ndarray):
        return [_native(result)]
    return [array for item in _items(result) for array in _arrays(item)]
