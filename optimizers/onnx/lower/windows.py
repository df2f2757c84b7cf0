"""Pools and convolutions whose windows reach past their input."""

from __future__ import annotations

import functools

import numpy as np

from progopt.optimizers.ir import Op, Value
from progopt.optimizers.onnx.emit import build
from progopt.optimizers.onnx.lower.words import calc, lowers, rank_of, shape_of
from progopt.optimizers.rewriter import Rewriter
from progopt.optimizers.targets.spellings import Spelling


def _is_plain(op: Op) -> bool:
    return op.attrs.get("auto_pad", "NOTSET") == "NOTSET" and set(op.attrs.get("dilations", ())) <= {1}


def _padded(rw: Rewriter, op: Op) -> Value:
    x, pads = op.inputs[0], op.attrs["pads"]
    amounts = (0, 0, *pads[: len(pads) // 2], 0, 0, *pads[len(pads) // 2 :])
    return rw.op("Pad", x, pads=amounts) if build.opset(rw) < 11 else rw.op("Pad", x, rw.ints(amounts))


@lowers("AveragePool", form=Spelling.OVERHANGING_POOL, exact=False)
def pool_globally(op: Op, rw: Rewriter) -> Value | None:
    """An AveragePool whose one window is larger than the image -> GlobalAveragePool"""
    sizes, kernel = shape_of(op.inputs[0])[2:], op.attrs["kernel_shape"]
    if not _is_plain(op) or any(op.attrs.get("pads", ())) or not op.attrs.get("ceil_mode"):
        return None
    overhang = np.subtract(kernel, sizes)
    is_one_window = (overhang >= 0) & (overhang < op.attrs.get("strides", 1))
    return rw.op("GlobalAveragePool", op.inputs[0]) if overhang.any() and is_one_window.all() else None


@lowers("AveragePool", form=Spelling.PADDED_AVERAGE, exact=False)
def pad_before_averaging(op: Op, rw: Rewriter) -> Value | None:
    """A padded AveragePool -> Pad and AveragePool, times what makes up for the zeros if they do not count"""
    pads, kernel = op.attrs.get("pads", ()), op.attrs["kernel_shape"]
    if not _is_plain(op) or not any(pads) or op.attrs.get("ceil_mode"):
        return None
    pooled = rw.rebuild(op, _padded(rw, op), pads=None)
    if op.attrs.get("count_include_pad"):
        return pooled
    strides, shares = op.attrs.get("strides", (1,) * len(kernel)), []
    for axis, (size, count) in enumerate(zip(shape_of(op.inputs[0])[2:], shape_of(op.output)[2:], strict=True)):
        starts = np.arange(count) * strides[axis] - pads[axis]
        shares.append((np.minimum(starts + kernel[axis], size) - np.maximum(starts, 0)) / kernel[axis])
    return calc(rw, "Div", pooled, functools.reduce(np.multiply.outer, shares)[None, None])


@lowers("Conv", form=Spelling.UNEVENLY_PADDED_SEQUENCE)
def pad_before_convolving(op: Op, rw: Rewriter) -> Value | None:
    """A Conv along one axis that pads its two ends unequally -> Pad and Conv"""
    if rank_of(op.output) != 3 or len(set(op.attrs.get("pads", ()))) < 2:
        return None
    return rw.rebuild(op, _padded(rw, op), *op.inputs[1:], pads=(0, 0))
