"""Ops as the model's opset spells them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from progopt.optimizers.ir import Op, Value
from progopt.optimizers.ir.dims import static
from progopt.optimizers.onnx.model.operands import Window, pads_of
from progopt.optimizers.onnx.model.semantics import onnx_dialect
from progopt.optimizers.rewriter import Rewriter


def opset(rw: Rewriter) -> int:
    return rw.dialect.opset


def with_axes(rw: Rewriter, op_type: str, x: Value, axes: Sequence[int], **attrs: Any) -> Value:
    """A Squeeze, Unsqueeze or Reduce op."""
    expected = onnx_dialect(rw).signature(op_type)
    assert expected
    if "axes" in expected.attribute_types:
        return rw.op(op_type, x, axes=tuple(axes), **attrs)
    return rw.op(op_type, x, rw.ints(axes), **attrs)


def squeeze(rw: Rewriter, x: Value, axes: Sequence[int]) -> Value:
    return with_axes(rw, "Squeeze", x, sorted(axes)) if axes else x


def unsqueeze(rw: Rewriter, x: Value, axes: Sequence[int]) -> Value:
    return with_axes(rw, "Unsqueeze", x, sorted(axes)) if axes else x


def transpose(rw: Rewriter, x: Value, perm: Sequence[int]) -> Value:
    return x if list(perm) == sorted(perm) else rw.op("Transpose", x, perm=tuple(perm))


def split(rw: Rewriter, x: Value, sizes: Sequence[int], axis: int) -> list[Value]:
    if opset(rw) < 13:
        return rw.ops("Split", [x], len(sizes), {"axis": axis, "split": tuple(sizes)})
    return rw.ops("Split", [x, rw.ints(sizes)], len(sizes), {"axis": axis})


def static_slice(rw: Rewriter, x: Value, windows: Mapping[int, Window]) -> Value | None:
    """A Slice, if the windows are numbers."""
    axes = tuple(sorted(windows))
    if not axes:
        return x
    starts, ends = (static(windows[axis][part] for axis in axes) for part in range(2))
    steps = [windows[axis].step for axis in axes]
    if starts is None or ends is None:
        return None
    if opset(rw) < 10:
        assert set(steps) == {1}  # As in every Slice that the windows can come from.
        return rw.op("Slice", x, starts=starts, ends=ends, axes=axes)
    return rw.op("Slice", x, *map(rw.ints, (starts, ends, axes, steps)))


def pad_transposed(rw: Rewriter, pad: Op, x: Value, perm: Sequence[int]) -> Value:
    """What a Pad by fixed amounts does, for an operand that is transposed by `perm`."""
    pairs = pads_of(pad) or []
    amounts = static(pairs[axis][side] for side in (0, 1) for axis in perm) or ()
    if "pads" in pad.attrs:
        return rw.rebuild(pad, x, pads=amounts)
    return rw.rebuild(pad, x, rw.ints(amounts), *pad.inputs[2:3])
