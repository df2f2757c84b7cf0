"""Downgrades of the ops that are given a shape: Resize and Reshape."""

from __future__ import annotations

import numpy as np

from progopt.optimizers.ir import ABSENT, Value
from progopt.optimizers.ir.dims import Dims, at_least, differ, divide_exactly, static
from progopt.optimizers.onnx.convert.adapter import Adapters, Edit, Inconvertible, require
from progopt.optimizers.onnx.model import operands
from progopt.optimizers.onnx.model.types import FLOAT32, INT64, code_of

SHAPE_DOWNGRADES = Adapters()


@SHAPE_DOWNGRADES.at(10, "Resize")
def resize_to_upsample(edit: Edit) -> None:
    scales = edit.op.inputs[1].constant
    require(scales and (scales.array() >= 1).all(), "it may shrink its input, which Upsample cannot")
    edit.rename("Upsample")


@SHAPE_DOWNGRADES.at(11, "Resize")
def drop_resize_modes(edit: Edit) -> None:
    op, mode = edit.op, edit.attribute("mode", "nearest")
    require(mode != "cubic", "opset 10 has only the asymmetric nearest and linear modes")
    scales = _scales_for_sizes(edit) if op.optional(3) else op.inputs[2]
    factors = scales.constant.array() if scales.constant else np.array([np.nan])
    spelled = edit.take("coordinate_transformation_mode", "half_pixel"), edit.take("nearest_mode", "round_prefer_floor")
    repeats = spelled[0] in ("half_pixel", "pytorch_half_pixel") and spelled[1].startswith("round")
    if not (mode == "nearest" and repeats and (factors % 1 == 0).all()):  # Each pixel is then repeated, either way.
        require(spelled[0] == "asymmetric", "opset 10 has only the asymmetric nearest and linear modes")
        is_floored = (factors >= 1).all() and spelled[1] == "floor"
        require(mode == "linear" or is_floored, "opset 10 rounds to the nearest in another way")
    op.set_inputs([op.inputs[0], scales])
    op.attrs = {"mode": mode}


def _scales_for_sizes(edit: Edit) -> Value:
    """Scales that give exactly the sizes asked for."""
    before, after = edit.op.inputs[0].dims, operands.elements(edit.op.inputs[3])
    scales = []
    for old, new in zip(before or (), after or (), strict=False):
        if isinstance(old, int) and isinstance(new, int) and old:
            scale = np.float32(new) / np.float32(old)
            scales += [scale] if int(scale * np.float32(old)) == int(float(scale) * old) == new else []
        elif isinstance(factor := divide_exactly(new, old), int):
            scales.append(np.float32(factor))
    require(before and len(scales) == len(before), "it is given sizes, and opset 10 takes only scales")
    return edit.constant(scales, FLOAT32)


@SHAPE_DOWNGRADES.at(13, "Resize")
def fill_in_empty_operands(edit: Edit) -> None:
    for index in (1, 2):
        if edit.op.optional(index) is None:
            edit.set_input(index, edit.constant([], FLOAT32))


@SHAPE_DOWNGRADES.at(18, "Resize")
def resize_every_axis(edit: Edit) -> None:
    op = edit.op
    if op.optional(3) is None:
        op.attrs.pop("keep_aspect_ratio_policy", None)  # It is about sizes.
    if not (axes := edit.take("axes")):
        return
    count = edit.rank()
    places = {axis % count: place for place, axis in enumerate(axes)}
    is_cropped = edit.attribute("coordinate_transformation_mode") == "tf_crop_and_resize"
    if not is_cropped:
        edit.set_input(1, ABSENT)
    for index, filler in ((1, [0] * count + [1] * count), (2, [1] * count), (3, None)):
        if (given := op.optional(index)) is None or given.dims == (0,):
            continue
        length = count if filler is None else len(filler)
        order = [
            length + places[each % count] + each // count * len(axes) if each % count in places else each
            for each in range(length)
        ]
        dtype = FLOAT32 if given.dtype is None else given.dtype
        others = filler or static(1 if axis in places else dim for axis, dim in enumerate(op.inputs[0].dims or ()))
        if given.constant and others:
            edit.set_input(index, edit.constant(np.append(others, given.constant.array())[order], dtype))
        else:
            start = edit.constant(others, dtype) if others else edit.before("Shape", op.inputs[0])
            edit.set_input(
                index, edit.before("Gather", edit.before("Concat", start, given, axis=0), edit.constant(order))
            )


@SHAPE_DOWNGRADES.at(14, "Reshape")
def drop_allowzero(edit: Edit) -> None:
    """Before, a 0 always copied the size at its place."""
    if not edit.take("allowzero"):
        return
    sizes, dims = operands.elements(edit.op.inputs[1]), edit.op.inputs[0].dims or ()
    if sizes is not None and (-1 in sizes or all(differ(n, 0) or (n,) == dims[i : i + 1] for i, n in enumerate(sizes))):
        return  # No 0 may stand beside a -1.
    if sizes is None or not all(at_least(size, 0) for size in sizes):
        raise Inconvertible("it may make an axis empty (allowzero=1)")
    if not _copy_free_sizes(edit, dims, tuple(sizes)):
        _fill_empty_axes(edit, len(sizes))


def _copy_free_sizes(edit: Edit, old: Dims, new: Dims) -> bool:
    """With axes of 1 put in on both sides, each size that may be 0 stands where the input has it."""
    added: list[int] = []
    dropped: list[int] = []
    target: list[int] = []
    used = 0
    for size in new:
        if isinstance(size, int) and size:
            target.append(size)
            continue
        if size not in old[used:]:
            return False
        used = old.index(size, used) + 1
        place = used - 1 + len(added)
        added += range(place, len(target))
        dropped += range(len(target), place)
        target += [1] * (place - len(target)) + [0]
    if added:
        edit.set_input(0, edit.before("Unsqueeze", edit.op.inputs[0], edit.constant(added)))
    edit.set_input(1, edit.constant(target))
    if dropped:
        edit.after("Squeeze", edit.constant(dropped))
    return True


def _fill_empty_axes(edit: Edit, count: int) -> None:
    """An axis that is to be empty gets one place, which is then cut off. Data is added only to an empty tensor."""
    x, sizes = edit.op.inputs
    filled = edit.before(
        "Add", sizes, edit.before("Cast", edit.before("Equal", sizes, edit.constant(0)), to=code_of(INT64))
    )
    missing = edit.before("Sub", edit.before("ReduceProd", filled), edit.before("Size", x))
    filler = edit.before("Expand", edit.constant(0, edit.dtype()), missing)
    edit.set_input(0, edit.before("Concat", edit.before("Reshape", x, edit.constant([-1])), filler, axis=0))
    edit.set_input(1, filled)
    edit.after("Slice", edit.constant([0] * count), sizes)
