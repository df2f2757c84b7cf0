"""Rounding a strip of output channels to integers. Each row of `strip` is one channel."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from progopt.optimizers.ir import Array
from progopt.optimizers.onnx.quantize.forms import BLOCK

_TINY = np.float32(1e-30)
_LARGEST_PAIR = 128  # 255 * 128 fits the 16 bits in which x86 without VNNI adds two neighbouring products.
_CLIPS = (1.0, 0.94, 0.88, 0.82, 1.06, 1.13)  # Of the step that puts a block's peak on the grid's last level.
_BATCH = 64  # How many columns share one matrix product of error feedback.
_LEAST_DAMPING = 0.05
_DAMPING_PER_RANK = 0.1  # With fewer rows than columns, most of a covariance is chance.


class Grid(NamedTuple):
    low: int
    high: int
    bounds_pairs: bool = False  # Whether an integer kernel multiplies these.


class Feedback(NamedTuple):
    """How the rounding error of each column is made up for in the columns that are rounded later (GPTQ)."""

    order: Array
    shares: Array  # In that order: row j holds what column j takes of each earlier column's error.


def channel_steps(strip: Array, grid: Grid) -> Array:
    """One step for each row, as a column."""
    peak = np.abs(strip).max(axis=1, keepdims=True)
    if grid.bounds_pairs and strip.shape[1] > 1:
        peak = np.maximum(peak, np.abs(strip[:, :-1:2] + strip[:, 1::2]).max(axis=1, keepdims=True))
    steps: Array = np.maximum(peak / np.float32(grid.high), _TINY)
    return steps


def in_blocks(strip: Array) -> Array:
    padded = np.pad(strip, ((0, 0), (0, -strip.shape[1] % BLOCK))) if strip.shape[1] % BLOCK else strip
    return padded.reshape(len(strip), -1, BLOCK)


def block_steps(strip: Array, grid: Grid, importance: Array | None, *, may_be_negative: bool) -> Array:
    """For each block the step that loses least. A negative one turns the longer side of the grid to the peak."""
    blocks = np.ascontiguousarray(in_blocks(strip).transpose(2, 0, 1))  # Reducing along the first axis is fastest.
    weights = None if importance is None else in_blocks(importance[None]).transpose(2, 0, 1)
    top, bottom = blocks.max(axis=0), blocks.min(axis=0)
    if may_be_negative:
        whole = np.where(top > -bottom, top, bottom) / np.float32(grid.low)
    else:
        whole = np.maximum(top / np.float32(grid.high + 0.4), bottom / np.float32(grid.low))
    whole = np.where(np.abs(whole) < _TINY, _TINY, whole)
    blocks /= whole
    best, least = np.ones_like(whole), np.full_like(whole, np.inf)
    for clip in map(np.float32, _CLIPS):
        gaps = blocks / clip
        gaps -= np.rint(gaps).clip(grid.low, grid.high)
        gaps *= gaps
        loss = (gaps if weights is None else gaps * weights).sum(axis=0) * clip**2
        best, least = np.where(loss < least, clip, best), np.minimum(loss, least)
    steps: Array = whole * best
    return steps


def feedback_for(centred: Array) -> Feedback:
    """From a layer's inputs, one in each row."""
    count, depth = centred.shape
    energy = np.square(centred).sum(axis=0)
    rising = np.argsort(energy, kind="stable")
    ordered = centred[:, rising]
    covariance = ordered.T @ ordered
    damping = _LEAST_DAMPING + _DAMPING_PER_RANK * depth / count
    covariance[np.diag_indices(depth)] += damping * (energy[rising] + energy.mean()) + _TINY
    factor = np.linalg.cholesky(covariance)
    factor /= factor.diagonal().copy()
    return Feedback(rising[::-1], np.ascontiguousarray(factor[::-1, ::-1].T))


def rounded(strip: Array, steps: Array, grid: Grid, feedback: Feedback | None) -> Array:
    """The codes, as floats. `steps` broadcasts to the strip."""
    if feedback is None:
        nearest: Array = np.rint(strip / steps).clip(grid.low, grid.high)
        return nearest
    depth = strip.shape[1]
    columns, steps = np.ascontiguousarray(strip.T), np.broadcast_to(np.ascontiguousarray(steps.T), strip.T.shape)
    codes = np.zeros((depth + 1, len(strip)), np.float32)  # The spare one is the neighbour of an odd last column.
    errors = np.empty_like(columns)
    for start in range(0, depth, _BATCH):
        batch = feedback.order[start : start + _BATCH]
        wanted = columns[batch] + feedback.shares[start : start + _BATCH, :start] @ errors[:start]
        for place, column in enumerate(batch.tolist(), start):
            code = wanted[place - start] + feedback.shares[place, start:place] @ errors[start:place]
            code = np.rint(code / steps[column])
            if grid.bounds_pairs:
                neighbour = codes[column ^ 1]
                code = np.minimum(np.maximum(code, -_LARGEST_PAIR - neighbour), _LARGEST_PAIR - neighbour)
            codes[column] = np.minimum(np.maximum(code, grid.low), grid.high)
            errors[place] = columns[column] - codes[column] * steps[column]
    return codes[:depth].T
