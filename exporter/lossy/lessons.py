"""Calibration: what the inputs of each layer look like, read back for one layer at a time."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from progopt.exporter.lossy.observations import Tap
from progopt.exporter.lossy.shelf import Shelf
from progopt.exporter.lossy.trials import Trials
from progopt.optimizers.ir import Array, Program
from progopt.optimizers.onnx.model.types import FLOAT32
from progopt.optimizers.onnx.quantize import qdq
from progopt.optimizers.onnx.quantize.encode import Lesson
from progopt.optimizers.onnx.quantize.forms import Form
from progopt.optimizers.onnx.quantize.layers import Layer
from progopt.optimizers.onnx.quantize.ranges import Range, fitted_range
from progopt.optimizers.onnx.quantize.smoothing import Smoothing, choose_smoothing, telling_rows
from progopt.optimizers.targets.quantized import Reads

_MOST_ROWS = 8192


class Lessons:
    def __init__(self, program: Program, layers: list[Layer], reads: Reads, trials: Trials, shelf: Shelf) -> None:
        self._is_symmetric = Reads.SYMMETRIC_ONLY in reads
        self._siblings: dict[tuple[str, ...], list[Layer]] = defaultdict(list)
        self._smoothings: dict[tuple[tuple[str, ...], Form], Smoothing] = {}
        convs = {layer.conv: layer for layer in layers if layer.conv and layer.data.dtype == FLOAT32}
        self._rows: dict[str, Tap] = {}
        for layer in layers:
            self._siblings[_input_names(layer)].append(layer)
            self._rows |= {name: Tap("rows", layer.depth, shelf.new_path(".rows")) for name in _input_names(layer)}
        self._channels = {
            layer: Tap("channels", layer.data.shape[1] * conv.attrs.get("group", 1), shelf.new_path(".channels"))
            for conv, layer in convs.items()
        }
        values = {
            value.name: Tap("values", 2, shelf.new_path(".values")) for value in qdq.ranged_values(program, convs)
        }
        names = {tap: name for name, tap in (*self._rows.items(), *values.items())}
        counts = trials.observe(names | {self._channels[layer]: conv.inputs[0].name for conv, layer in convs.items()})
        self.ranges = {
            name: fitted_range(*found.T, is_symmetric=self._is_symmetric)
            for name, tap in values.items()
            if (found := tap.read()) is not None
        }
        # How many rows or pixels each layer computed. A layer that was not seen has none.
        self.work = {
            layer: sum(counts.get(self._rows[name], 0) for name in _input_names(layer)) / layer.depth
            for layer in layers
        }
        for conv, layer in convs.items():
            self.work[layer] = counts.get(values[qdq.activated(conv).name], 0) / layer.channels

    def peaks(self) -> dict[Layer, Array]:
        """The largest magnitude in each input channel of the convolutions."""
        found = {layer: tap.read() for layer, tap in self._channels.items()}
        return {layer: rows[1::2].max(axis=0) for layer, rows in found.items() if rows is not None}

    def about(self, layer: Layer, form: Form, *, is_plain: bool) -> Lesson:
        """A plain lesson holds only what the form cannot do without."""
        if not self.work[layer] or not form.is_integer or (is_plain and form is not Form.PAIRS):
            return Lesson()
        if conv := layer.conv:
            found = self._channels[layer].read()
            if form is not Form.PAIRS or found is None:
                return Lesson()
            fixed = self.ranges[qdq.range_source(conv.inputs[0]).name]
            return Lesson(mean=found[::2].mean(axis=0), range=fixed)
        names = _input_names(layer)
        rows = np.concatenate([found for name in names if (found := self._rows[name].read()) is not None])
        rows = telling_rows(rows, _MOST_ROWS)
        if is_plain or layer.others:  # Those would suffer from errors that only a product makes up for.
            return Lesson(range=self._whole_range(rows) if form is Form.PAIRS else None)
        if (names, form) not in self._smoothings:
            self._smoothings[names, form] = choose_smoothing(self._siblings[names], rows, form)
        smoothing = self._smoothings[names, form]
        return Lesson(rows, smoothing, range=self._whole_range(smoothing.apply(rows)) if form is Form.PAIRS else None)

    def _whole_range(self, rows: Array) -> Range:
        """A transformer's outliers carry meaning, so a product's input is not clipped."""
        return Range.between(float(rows.min()), float(rows.max()), is_symmetric=self._is_symmetric)


def _input_names(layer: Layer) -> tuple[str, ...]:
    return tuple(sorted({op.inputs[0].name for op in layer.products}))
