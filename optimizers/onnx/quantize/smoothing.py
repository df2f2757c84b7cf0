"""Evening out the channels of a product's input, since one outlying channel would take up its whole range.

    x @ w = ((x - shift) / scale) @ (scale * w) + shift @ w

The scale is SmoothQuant's: it moves a share of the unevenness into the weight.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from progopt.optimizers.ir import Array, Value
from progopt.optimizers.onnx.quantize.forms import BLOCK, Form
from progopt.optimizers.onnx.quantize.layers import Layer
from progopt.optimizers.onnx.quantize.rounding import in_blocks

_STRENGTHS = (0.25, 0.5, 0.7, 0.9)
_FLOORS = (0.2, 1.5)  # Of the typical channel. One that was quiet during calibration need not stay so.
_WORTH_AN_OP = 0.9  # The share of the squared error that may be left, for a shift or a scale to earn its time.
_LEFT_BY_FEEDBACK = 0.6  # Of a weight's squared error.
_SAMPLED_CHANNELS = 256
_SAMPLED_ROWS = 256
_TINY = np.float32(1e-20)
_OUTLYING = 4  # Times the median gain.
_LARGEST_GUESS = 8
_MOST_KERNEL_BYTES = 64 << 20  # It is read whole.
_GAIN_OPERANDS = {
    **dict.fromkeys(["Mul", "LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"], 1),
    **dict.fromkeys(["com.microsoft::SkipLayerNormalization", "com.microsoft::SkipSimplifiedLayerNormalization"], 2),
}


@dataclass(frozen=True, eq=False)
class Smoothing:
    shift: Array | None = None
    scale: Array | None = None

    def apply(self, rows: Array) -> Array:
        rows = rows if self.shift is None else rows - self.shift
        return rows if self.scale is None else rows / self.scale


UNSMOOTHED = Smoothing()


class _Recipe(NamedTuple):
    shifts: bool = False
    strength: float = 0
    floor: float = 0


def choose_smoothing(layers: Sequence[Layer], rows: Array, form: Form) -> Smoothing:
    """One for all the layers that read `rows`. Each recipe learns from one half of them and is judged on the other."""
    if len(rows) < 2:
        return UNSMOOTHED
    weights = np.concatenate([_sampled_channels(layer) for layer in layers])
    learned, judged = np.array_split(rows, 2)
    judged = telling_rows(judged, _SAMPLED_ROWS)
    half, whole = _Channels(learned, weights), _Channels(rows, weights)

    def loss(recipe: _Recipe) -> float:
        ops = recipe.shifts + bool(recipe.strength)
        return _loss(half.smoothing(recipe), judged, weights, form) / _WORTH_AN_OP**ops

    shifts = form.rounds_input and loss(_Recipe(True, 0.5, _FLOORS[0])) < loss(_Recipe(False, 0.5, _FLOORS[0]))
    scaling = [_Recipe(shifts, strength, floor) for strength in _STRENGTHS for floor in _FLOORS]
    return whole.smoothing(min([_Recipe(), _Recipe(shifts), *scaling], key=loss))


def guessed_smoothing(layer: Layer) -> Smoothing:
    """Without calibration: a norm in front shows by its gains which channels stand out."""
    sources = {op.inputs[0] for op in layer.products}
    reach = _norm_reach(sources.pop(), layer.depth) if len(sources) == 1 and not layer.others else None
    if reach is None or not np.isfinite(reach).all() or reach.max() <= _OUTLYING * np.median(reach):
        return UNSMOOTHED
    # A small gain may hold down a huge channel, so none is raised.
    return Smoothing(scale=np.maximum(reach / (2 * np.median(reach) + _TINY), 1).clip(max=_LARGEST_GUESS))


def evened_inputs(layer: Layer) -> Smoothing:
    """For a convolution that computes in float. Small weights of an input channel tend to meet large values."""
    width = layer.data.shape[1]
    if not layer.conv or layer.conv.attrs.get("group", 1) != 1 or width == 1 or layer.data.nbytes > _MOST_KERNEL_BYTES:
        return UNSMOOTHED
    kernels = np.abs(layer.data.array(), dtype=np.float32).reshape(layer.channels, width, -1).max(axis=2)
    sizes = np.sqrt(np.square(kernels / (kernels.max(axis=1, keepdims=True) + _TINY)).mean(axis=0))
    if sizes.max() <= _OUTLYING * sizes.min():
        return UNSMOOTHED
    scale = sizes.max() / np.maximum(sizes, sizes.max() / _LARGEST_GUESS**2)
    return Smoothing(scale=np.tile(scale, layer.depth // width))


def _norm_reach(value: Value, depth: int) -> Array | None:
    while value.producer and value.producer.kind in ("Reshape", "Cast"):
        value = value.producer.inputs[0]
    if value.producer and value.producer.kind == "Add" and value.producer.inputs[1].constant:
        value = value.producer.inputs[0]
    op = value.producer
    index = _GAIN_OPERANDS.get(op.type) if op and op.output is value else None
    gain = op.inputs[index].constant if op and index else None
    return np.abs(gain.array(), dtype=np.float32) if gain and gain.shape == (depth,) else None


def balancing_scale(reach: Array, weight_sizes: Array, strength: float, floor: float) -> Array:
    """What to divide each channel by. At a strength of 1 the inputs become even, and at 0 the weights."""
    reach = np.hypot(reach, floor * reach.mean()) + _TINY
    weight_sizes = weight_sizes + _FLOORS[0] * weight_sizes.mean() + _TINY
    scale = reach**strength / weight_sizes ** (1 - strength)
    return np.asarray(scale / np.median(scale), np.float32)


def telling_rows(rows: Array, count: int) -> Array:
    """At most `count` rows, evenly spread, and with them the few that set the range."""
    if len(rows) <= count:
        return rows
    peaks = np.argsort(-np.abs(rows).max(axis=1), kind="stable")[: max(1, count // 32)]
    chosen: Array = rows[np.union1d(peaks, np.linspace(0, len(rows) - 1, count - len(peaks), dtype=int))]
    return chosen


def _sampled_channels(layer: Layer) -> Array:
    runs, matrix = 4, layer.matrix
    length = min(_SAMPLED_CHANNELS // runs, layer.channels)
    starts = np.unique(np.linspace(0, layer.channels - length, runs, dtype=int)).tolist()
    parts = [matrix.read((slice(start, start + length), slice(0, layer.depth))) for start in starts]
    return np.concatenate(parts, dtype=np.float32)


class _Channels:
    def __init__(self, rows: Array, weights: Array) -> None:
        self._mean, self._low, self._high = rows.mean(axis=0), rows.min(axis=0), rows.max(axis=0)
        self._weight_sizes = np.sqrt(np.square(weights).mean(axis=0))

    def smoothing(self, recipe: _Recipe) -> Smoothing:
        shift = self._mean if recipe.shifts else None
        if not recipe.strength:
            return Smoothing(shift)
        centre = self._mean * recipe.shifts
        reach = np.maximum(self._high - centre, centre - self._low)
        return Smoothing(shift, balancing_scale(reach, self._weight_sizes, recipe.strength, recipe.floor))


def _loss(smoothing: Smoothing, rows: Array, weights: Array, form: Form) -> float:
    """The expected squared error of the product, if the errors of rounding are independent."""
    rows = smoothing.apply(rows)
    weights = weights if smoothing.scale is None else weights * smoothing.scale
    if form is Form.INT4:
        steps = np.abs(in_blocks(weights)).max(axis=2) / 8
        weight_noise = np.repeat(np.square(steps).sum(axis=0), BLOCK)[: weights.shape[1]] / 12
    else:
        weight_noise = np.square(np.abs(weights).max(axis=1) / (100 if form.rounds_input else 127)).sum() / 12
    loss = _LEFT_BY_FEEDBACK * float((rows.var(axis=0) * weight_noise).sum())
    if form.rounds_input:
        peaks = np.abs(rows).max(axis=1, keepdims=True) + _TINY if form is Form.ROWS else np.ones((1, 1), np.float32)
        rows = rows / peaks
        step = (rows.max(initial=0) - rows.min(initial=0)) / 255 + _TINY
        gaps = (rows - np.rint(rows / step) * step) * peaks
        loss += float(np.square(gaps).mean(axis=0) @ np.square(weights).sum(axis=0))
    return loss
