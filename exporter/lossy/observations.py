"""A bounded record of what passes through a tensor during calibration. Each lies in a file of its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from progopt.exporter.lossy.shelf import scratch_errors
from progopt.optimizers.errors import UsageError
from progopt.optimizers.ir import Array
from progopt.optimizers.onnx.quantize.smoothing import telling_rows

_MOST_ROWS = 8192
_MOST_VALUES = 1 << 13
_FEWEST_ROWS, _FEWEST_VALUES = 4, 64  # Of one input set.


class Tap(NamedTuple):
    """`rows` lie along the last axis, `channels` are means and peaks along axis 1, and `values` each have a count."""

    kind: Literal["rows", "channels", "values"]
    width: int
    path: Path

    def read(self) -> Array | None:
        """None if nothing passed, as in a branch that was not taken."""
        return np.fromfile(self.path, np.float32).reshape(-1, self.width) if self.path.exists() else None


class Observer:
    def __init__(self, taps: Mapping[str, Tap], set_count: int) -> None:
        self._taps, self._set_count = taps, set_count
        self.counts = dict.fromkeys(taps, 0)

    def add(self, arrays: Sequence[Array], origin: Path) -> None:
        for (name, tap), array in zip(self._taps.items(), arrays, strict=True):
            if not array.size:
                continue
            if not np.isfinite(array).all():
                raise UsageError(
                    f"the inputs in {origin} lead to NaN or infinity inside the model",
                    "Calibrate with inputs that the model handles, prepared as they are in production.",
                )
            self.counts[name] += array.size
            with scratch_errors(), tap.path.open("ab") as file:
                file.write(self._gist(tap, array).astype(np.float32).tobytes())

    def _gist(self, tap: Tap, array: Array) -> Array:
        if tap.kind == "rows":
            return telling_rows(array.reshape(-1, tap.width), max(_MOST_ROWS // self._set_count, _FEWEST_ROWS))
        if tap.kind == "channels":
            planes = array.reshape(len(array), tap.width, -1)
            return np.stack([planes.mean(axis=(0, 2)), np.abs(planes).max(axis=(0, 2))])
        return _quantiles(array, max(_MOST_VALUES // self._set_count, _FEWEST_VALUES))


def _quantiles(array: Array, count: int) -> Array:
    """Values with the number of elements that each stands for. They crowd at both ends, which decide a range."""
    ordered = np.sort(array, axis=None)
    half = np.geomspace(1, ordered.size / 2 + 1, count // 2).astype(np.int64) - 1
    edges = np.unique(np.concatenate([half, ordered.size - half]))
    return np.stack([ordered[(edges[:-1] + edges[1:]) // 2], np.diff(edges)], axis=1)
