"""A stored image at another size, as vision transformers ask of their position embeddings."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from progopt.optimizers.ir import Array, ArrayTensor, Op, Tensor
from progopt.optimizers.onnx.model.types import FLOAT32

_MOST_ELEMENTS = 1 << 21  # It works on whole tensors.
_LARGEST_NUMBER = 1e30  # No partial sum overflows, in whatever order.
_PLAIN = {"antialias": 0, "axes": None, "exclude_outside": 0, "keep_aspect_ratio_policy": "stretch"}
_CENTRED = ("half_pixel", "pytorch_half_pixel")


def resized(op: Op, data: Sequence[Tensor], shape: tuple[int, ...]) -> Tensor | None:
    """Linear or cubic, between the centres of pixels, on the last two of four axes."""
    x, given = data[0], data[-1]
    if len(op.inputs) < 3 or any(op.attrs.get(name, plain) != plain for name, plain in _PLAIN.items()):
        return None
    if op.attrs.get("mode") not in ("linear", "cubic"):
        return None
    if op.attrs.get("coordinate_transformation_mode", "half_pixel") not in _CENTRED:
        return None
    if x.dtype != FLOAT32 or len(shape) != 4 or given.shape != (4,) or min(shape[2:]) < 2 or shape == x.shape:
        return None
    if not 0 < x.size <= math.prod(map(max, shape, x.shape)) <= _MOST_ELEMENTS or not x.peak < _LARGEST_NUMBER:
        return None
    scales = given.array() if given.dtype == FLOAT32 else given.array().astype(FLOAT32) / np.array(x.shape, FLOAT32)
    if scales[0] != 1 or scales[1] != 1:
        return None
    image = x.array()
    for axis in (3, 2):
        places = (np.arange(shape[axis], dtype=FLOAT32) + 0.5) / scales[axis] - 0.5  # In float32, as runtimes do.
        image = _sampled(image.swapaxes(axis, 3), places, op).swapaxes(axis, 3)
    return ArrayTensor(np.ascontiguousarray(image))


def _sampled(rows: Array, places: Array, op: Op) -> Array:
    """Along the last axis. Past its ends, the outermost pixel repeats."""
    is_cubic, below = op.attrs["mode"] == "cubic", np.floor(places)
    total = np.zeros((*rows.shape[:-1], len(places)), FLOAT32)
    for step in (-1, 0, 1, 2) if is_cubic else (0, 1):
        distance = np.abs(places - below - step)
        share = _cubic_share(distance, op.attrs.get("cubic_coeff_a", -0.75)) if is_cubic else 1 - distance
        total += rows.take((below + step).astype(np.intp), -1, mode="clip") * share
    return total


def _cubic_share(distance: Array, a: float) -> Array:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return np.where(distance <= 1, near, far)
