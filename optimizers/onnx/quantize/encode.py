"""A layer's weight in one form. It is read, rounded and put away a strip of channels at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from progopt.optimizers.ir import Array, DType, Tensor, lazy
from progopt.optimizers.onnx.model.types import FLOAT16, FLOAT32, UINT8
from progopt.optimizers.onnx.quantize import rounding
from progopt.optimizers.onnx.quantize.forms import BLOCK, Form
from progopt.optimizers.onnx.quantize.layers import Layer, permuted
from progopt.optimizers.onnx.quantize.ranges import Range
from progopt.optimizers.onnx.quantize.smoothing import UNSMOOTHED, Smoothing
from progopt.optimizers.targets.quantized import Reads

# Stores pieces, which come in row-major order, outside of memory.
Shelve: TypeAlias = Callable[[Iterable[Array], DType, tuple[int, ...]], Tensor]

_INT8 = np.dtype(np.int8)
_STRIP_ELEMENTS = 1 << 21
_LARGEST_BIAS = 1 << 30  # In steps. It is added to an int32 sum.
_LEAST_HALF_STEP = float(np.finfo(FLOAT16).smallest_subnormal)


class Lesson(NamedTuple):
    """What calibration found out about a layer's input."""

    rows: Array | None = None  # Inputs of a product, as they were before smoothing.
    smoothing: Smoothing = UNSMOOTHED
    mean: Array | None = None  # Of each of a convolution's input channels.
    range: Range | None = None  # After smoothing.


@dataclass
class Encoded:
    """weight * smoothing.scale is about codes * steps."""

    form: Form
    codes: Tensor
    steps: Tensor | None = None
    axis: int = 0  # Of the output channels in `codes`.
    smoothing: Smoothing = UNSMOOTHED
    bias: Array | None = None  # To be added to the layer's result: the shift's part, and the mean error.
    range: Range | None = None


def fits(layer: Layer, form: Form) -> bool:
    """No integer stands for NaN or infinity, and float16 has its limit."""
    limit = float(np.finfo(FLOAT16).max if form is Form.HALF else np.finfo(FLOAT32).max / 4)
    return all(float(np.abs(piece).max()) <= limit for piece in layer.data.pieces())


def encode(layer: Layer, form: Form, lesson: Lesson, reads: Reads, shelve: Shelve) -> Encoded:
    if form is Form.HALF:
        half = lazy.elementwise(np.asarray, FLOAT16, layer.data)
        return Encoded(form, shelve(half.pieces(), FLOAT16, half.shape))
    rounder = _Rounder(layer, form, lesson, reads)
    codes = shelve(rounder.strips(), _INT8, (layer.channels, layer.depth))
    steps, axis = np.concatenate(rounder.steps), 1
    if form is Form.INT4 and Reads.FUSED_OPS in reads:
        blocks = -(-layer.depth // BLOCK)
        pieces = (_packed(rounding.in_blocks(strip) + 8) for strip in _strips(codes))
        codes, axis = shelve(pieces, UINT8, (layer.channels, blocks, BLOCK // 2)), 0
    elif form is Form.INT4:
        pieces = (_packed(strip) for strip in _strips(permuted(codes, [1, 0])))
        codes, steps = shelve(pieces, UINT8, (layer.data.size // 2,)), steps.T
    else:
        if layer.lookups or layer.others:
            shaped = lazy.reshaped(codes, [layer.data.shape[axis] for axis in layer.order])
            laid_out, axis = permuted(shaped, np.argsort(layer.order).tolist()), layer.axis
        else:
            laid_out = permuted(codes, [1, 0])
        codes = codes if laid_out is codes else shelve(laid_out.pieces(), _INT8, laid_out.shape)
        steps = steps[:, 0]
    bias = np.concatenate(rounder.biases) if rounder.biases else None
    return Encoded(form, codes, shelve([steps], FLOAT32, steps.shape), axis, lesson.smoothing, bias, lesson.range)


def _strips(matrix: Tensor) -> Iterator[Array]:
    """An even number of whole rows at a time."""
    count, length = matrix.shape
    height = 2 * max(1, _STRIP_ELEMENTS // length // 2)
    for start in range(0, count, height):
        yield matrix.read((slice(start, min(start + height, count)), slice(0, length)))


def _packed(codes: Array) -> Array:
    """Two codes in each byte, the first in the low half."""
    halves = (codes.reshape(-1) & 15).astype(UINT8)
    packed: Array = halves[::2] | halves[1::2] << 4
    return packed


class _Rounder:
    def __init__(self, layer: Layer, form: Form, lesson: Lesson, reads: Reads) -> None:
        self._layer, self._form, self._lesson, self._reads = layer, form, lesson, reads
        self._grid = rounding.Grid(-8, 7) if form is Form.INT4 else rounding.Grid(-127, 127, form.rounds_input)
        self._feedback = self._importance = self._mean = None
        if lesson.rows is not None:
            rows = lesson.smoothing.apply(lesson.rows)
            self._mean = rows.mean(axis=0) * np.float32(len(rows) / (len(rows) + 1))  # One row proves no mean.
            centred = rows - self._mean
            self._feedback = rounding.feedback_for(centred)
            energy = np.square(centred).mean(axis=0)
            self._importance = energy + energy.mean()
        self.steps: list[Array] = []
        self.biases: list[Array] = []

    def strips(self) -> Iterator[Array]:
        """The codes. Their steps and biases are gathered on the way."""
        start, smoothing = 0, self._lesson.smoothing
        for stored in _strips(self._layer.matrix):
            channels = np.arange(start, start := start + len(stored))
            exact = stored.astype(FLOAT32, copy=False)
            strip = exact if smoothing.scale is None else exact * smoothing.scale
            self.steps.append(steps := self._steps(strip, channels))
            if self._form is Form.INT4:
                steps = np.repeat(steps, BLOCK, axis=1)[:, : strip.shape[1]]
            codes = rounding.rounded(strip, steps, self._grid, self._feedback)
            if self._mean is not None:
                bias = (strip - codes * steps) @ self._mean
                self.biases.append(bias if smoothing.shift is None else bias + exact @ smoothing.shift)
            elif self._lesson.mean is not None:
                self.biases.append(self._mean_error(strip - codes * steps, self._lesson.mean, channels))
            yield codes.astype(_INT8)

    def _steps(self, strip: Array, channels: Array) -> Array:
        if self._form is Form.INT4:
            steps = rounding.block_steps(
                strip, self._grid, self._importance, may_be_negative=Reads.SYMMETRIC_ONLY not in self._reads
            )
        else:
            steps = rounding.channel_steps(strip, self._grid)
        conv, fixed = self._layer.conv, self._lesson.range
        if conv and fixed and (bias := conv.optional(2)) and bias.constant:
            least = np.abs(bias.constant.array()[channels, None]) / np.float32(fixed.step * _LARGEST_BIAS)
            steps = np.maximum(steps, least)
        if self._layer.data.dtype == FLOAT16 and not self._form.rounds_input:  # The steps will be float16 too.
            sizes = np.maximum(np.abs(steps), _LEAST_HALF_STEP).astype(FLOAT16)
            steps = np.copysign(sizes, steps, dtype=FLOAT32)
        return steps

    def _mean_error(self, errors: Array, mean: Array, channels: Array) -> Array:
        """What a convolution's rounded weight takes from each output channel on average."""
        by_group = mean.reshape(-1, self._layer.data.shape[1])
        groups = channels // (self._layer.channels // len(by_group))
        by_input = errors.reshape(len(errors), -1, by_group.shape[1]).sum(axis=1)
        taken: Array = (by_input * by_group[groups]).sum(axis=1)
        return taken
