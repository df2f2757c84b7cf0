"""From an op's older version to the next. Where nothing is listed, the newer version only adds to the older."""

from __future__ import annotations

import numpy as np
from onnx import AttributeProto, TensorProto

from progopt.optimizers.ir import ABSENT, Value
from progopt.optimizers.ir.dims import at_least
from progopt.optimizers.onnx.convert.adapter import REDUCTIONS, SOFTMAXES, Adapters, Edit, Inconvertible, require
from progopt.optimizers.onnx.model.operands import rank
from progopt.optimizers.onnx.model.types import FLOAT32

UPGRADES = Adapters()
OBSOLETE_ATTRIBUTES = ("consumed_inputs", "broadcast", "output_sequence")  # They went, and nothing took their place.


def _list_to_input(edit: Edit, name: str, index: int) -> None:
    if value := edit.reference_as_constant(name):
        edit.set_input(index, value)
    elif (numbers := edit.take(name)) is not None and (numbers or name in ("shape", "pads")):
        edit.set_input(index, edit.constant(numbers))


@UPGRADES.at(2, "Pad")
def rename_paddings(edit: Edit) -> None:
    edit.op.attrs["pads"] = edit.take("paddings")


@UPGRADES.at(2, "LpPool GlobalLpPool")
def make_p_an_integer(edit: Edit) -> None:
    p = edit.take("p", 2.0)
    require(p == int(p), f"its p is {p}, and must now be an integer")
    edit.op.attrs["p"] = int(p)


@UPGRADES.at(2, "Split")
@UPGRADES.at(6, "Tile")
@UPGRADES.at(9, "Scan")
def refuse_redesigned(edit: Edit) -> None:
    require(edit.op.type == "Split" and len(edit.op.inputs) == 1, f"opset {edit.opset} gives its inputs a new meaning")


@UPGRADES.at(4, "Concat")
def state_concat_axis(edit: Edit) -> None:
    edit.op.attrs.setdefault("axis", 1)


@UPGRADES.at(5, "Reshape")
def shape_to_input(edit: Edit) -> None:
    _list_to_input(edit, "shape", 1)


@UPGRADES.at(6, "Cast")
def number_the_type(edit: Edit) -> None:
    name = edit.take("to")
    require(name in TensorProto.DataType.keys(), f"'{name}' is not a type")  # noqa: SIM118  It is not a dict.
    edit.op.attrs["to"] = TensorProto.DataType.Value(name)


@UPGRADES.at(6, "Selu")
def keep_selu_defaults(edit: Edit) -> None:
    edit.op.attrs = {"alpha": 1.6732, "gamma": 1.0507} | edit.op.attrs


@UPGRADES.at(7, "Add Sub Mul Div Pow And Or Xor Equal Greater Less")
def align_second_operand(edit: Edit) -> None:
    if (axis := edit.take("axis")) is not None and edit.attribute("broadcast"):
        _align(edit, axis % max(edit.rank(), 1))


@UPGRADES.at(7, "PRelu")
def align_slope(edit: Edit) -> None:
    if edit.rank(1) == 1 and edit.op.inputs[1].dims != (1,):  # One slope for each channel.
        _align(edit, 1)


def _align(edit: Edit, axis: int) -> None:
    if axes := tuple(range(edit.rank(1), edit.rank() - axis)):
        edit.set_input(1, edit.before("Unsqueeze", edit.op.inputs[1], axes=axes))


@UPGRADES.at(7, "BatchNormalization Dropout")
def drop_is_test(edit: Edit) -> None:
    require(edit.take("is_test", 1), "it is in training mode")


@UPGRADES.at(7, "Upsample")
def gather_scales(edit: Edit) -> None:
    edit.op.attrs["scales"] = (1.0, 1.0, edit.take("height_scale"), edit.take("width_scale"))
    if edit.attribute("mode") == "bilinear":
        edit.op.attrs["mode"] = "linear"


@UPGRADES.at(9, "BatchNormalization")
def drop_spatial(edit: Edit) -> None:
    require(edit.take("spatial", 1), "it has statistics for each position (spatial=0)")


@UPGRADES.at(9, "Upsample")
def scales_to_input(edit: Edit) -> None:
    edit.set_input(1, edit.constant(edit.take("scales"), FLOAT32))


@UPGRADES.at(10, "Upsample")
def upsample_to_resize(edit: Edit) -> None:
    edit.rename("Resize")
    if edit.target > 10:  # Its scales are at least 1, which only this step knows.
        edit.opset = 11
        _spell_resize(edit, edit.op.inputs[1], "floor")


@UPGRADES.at(10, "Dropout")
def drop_mask(edit: Edit) -> None:
    for mask in edit.op.outputs[1:]:
        require(not mask.uses, "its mask is read, and has another type from opset 10 on")
        edit.op.set_output(1, ABSENT)
    del edit.op.outputs[1:]


@UPGRADES.at(10, "Slice")
def windows_to_inputs(edit: Edit) -> None:
    for index, name in enumerate(("starts", "ends", "axes"), 1):
        _list_to_input(edit, name, index)


@UPGRADES.at(10, "TopK")
def k_to_input(edit: Edit) -> None:
    edit.set_input(1, edit.constant([edit.take("k")]))


@UPGRADES.at(11, "Clip")
def bounds_to_inputs(edit: Edit) -> None:
    for index, name in enumerate(("min", "max"), 1):
        if (bound := edit.take(name)) is not None:
            with np.errstate(over="ignore"):
                edit.set_input(index, edit.constant(bound, edit.dtype()))


@UPGRADES.at(11, "Pad")
def pads_to_input(edit: Edit) -> None:
    _list_to_input(edit, "pads", 1)
    if fill := edit.take("value"):
        edit.set_input(2, edit.constant(fill, edit.dtype()))


@UPGRADES.at(11, "Resize")
def state_resize_modes(edit: Edit) -> None:
    """At opset 10, onnxruntime's nearest mode rounds down where an axis grows, and up where it shrinks."""
    x, scales = edit.op.inputs
    known = scales.constant.array() if scales.constant else np.array(np.nan)
    if edit.attribute("mode", "nearest") != "nearest" or (known >= 1).all():
        _spell_resize(edit, scales, "floor")
        return
    if not (known <= 1).all():
        one = edit.constant(1, FLOAT32)
        operands = x, edit.constant([], FLOAT32), edit.before("Max", scales, one)
        modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        edit.set_input(0, edit.before("Resize", *operands, opset=11, **modes))
        scales = edit.before("Min", scales, one)
    _spell_resize(edit, scales, "ceil")


def _spell_resize(edit: Edit, scales: Value, rounding: str) -> None:
    edit.op.set_inputs([edit.op.inputs[0], edit.constant([], FLOAT32), scales])
    edit.op.attrs |= {"coordinate_transformation_mode": "asymmetric", "nearest_mode": rounding}


@UPGRADES.at(11, "Scatter")
def rename_scatter(edit: Edit) -> None:
    edit.rename("ScatterElements")


@UPGRADES.at(12, "Dropout")
def ratio_to_input(edit: Edit) -> None:
    require(not any(mask.uses for mask in edit.op.outputs[1:]), "its mask is read, and opset 12 fills it differently")
    if (ratio := edit.take("ratio")) is not None:
        edit.set_input(1, edit.constant(ratio, FLOAT32))


@UPGRADES.at(13, "Resize")
def leave_out_empty_operands(edit: Edit) -> None:
    mode = edit.attribute("coordinate_transformation_mode")
    require(mode != "tf_half_pixel_for_nn", f"opset 13 removed its mode '{mode}'")
    for index in (1, 2):
        if (operand := edit.op.optional(index)) and operand.dims == (0,):
            edit.set_input(index, ABSENT)


@UPGRADES.at(13, "ReduceSum Squeeze Unsqueeze")
@UPGRADES.at(18, REDUCTIONS)
def axes_to_input(edit: Edit) -> None:
    _list_to_input(edit, "axes", 1)


@UPGRADES.at(13, "Split")
def sizes_to_input(edit: Edit) -> None:
    _list_to_input(edit, "split", 1)


@UPGRADES.at(13, SOFTMAXES)
def work_on_one_axis(edit: Edit) -> None:
    """Before, these worked on all axes from `axis` on, taken as one."""
    op, x = edit.op, edit.op.inputs[0]
    axis = op.attrs.get("axis", 1)
    if axis == -1:
        return
    if x.dims and not isinstance(axis, AttributeProto):
        axes = [each for each in range(axis % len(x.dims), len(x.dims)) if x.dims[each] != 1] or [len(x.dims) - 1]
        if len(axes) == 1:
            op.attrs["axis"] = -1 if axes[0] == len(x.dims) - 1 else axes[0]
            return
    may_be_empty = x.dims is None or not all(at_least(dim, 1) for dim in x.dims[bool(axis) :])
    if may_be_empty and edit.target == 13:  # Its Reshape cannot make an axis empty.
        _spell_out_softmax(edit)
        return
    shape = edit.before("Shape", x)
    edit.set_input(0, edit.before("Flatten", x, axis=axis))
    op.attrs["axis"] = -1
    edit.after("Reshape", shape, opset=edit.target, **({"allowzero": 1} if may_be_empty else {}))


def _spell_out_softmax(edit: Edit) -> None:
    op, x = edit.op, edit.op.inputs[0]
    if op.type == "Hardmax" or not (count := rank(x)):
        raise Inconvertible("it works on several axes that may be empty, which takes opset 14 or later")
    axes = tuple(range(edit.take("axis", 1) % count, count))
    shifted = edit.before("Sub", x, edit.before("ReduceMax", x, axes=axes))
    powers = edit.before("Exp", shifted)
    total = edit.before("ReduceSum", powers, edit.constant(axes))
    op.set_inputs([powers, total] if op.type == "Softmax" else [shifted, edit.before("Log", total)])
    edit.rename("Div" if op.type == "Softmax" else "Sub")


@UPGRADES.at(14, "BatchNormalization")
def require_inference(edit: Edit) -> None:
    require(len(edit.op.outputs) == 1, "it is in training mode")


@UPGRADES.at(16, "RoiAlign")
def keep_roi_corners(edit: Edit) -> None:
    edit.op.attrs["coordinate_transformation_mode"] = "output_half_pixel"


@UPGRADES.at(18, "Split")
def count_outputs(edit: Edit) -> None:
    if edit.op.optional(1) is None:
        edit.op.attrs["num_outputs"] = len(edit.op.outputs)


@UPGRADES.at(20, "DFT")
def axis_to_input(edit: Edit) -> None:
    edit.set_input(2, edit.constant(edit.take("axis", 1)))


@UPGRADES.at(20, "GridSample")
def rename_modes(edit: Edit) -> None:
    if mode := edit.attribute("mode"):
        edit.op.attrs["mode"] = mode.removeprefix("bi")


@UPGRADES.at(21, "GroupNormalization")
def scale_each_channel(edit: Edit) -> None:
    """Before, scale and bias had one element for each group."""
    groups = edit.attribute("num_groups")
    channels = edit.before("Shape", edit.op.inputs[0], start=1, end=2)
    spread = edit.before("Concat", edit.constant([1]), edit.before("Div", channels, edit.constant([groups])), axis=0)
    for index in (1, 2):
        column = edit.before("Reshape", edit.op.inputs[index], edit.constant([groups, 1]))
        edit.set_input(index, edit.before("Reshape", edit.before("Expand", column, spread), edit.constant([-1])))


@UPGRADES.at(25, "Swish")
def spell_out_swish(edit: Edit) -> None:
    """Swish did not change, but onnxruntime can run it only at the opset that brought it."""
    x, alpha = edit.op.inputs[0], edit.take("alpha", 1)
    scaled = x if alpha == 1 else edit.before("Mul", x, edit.constant(alpha, edit.dtype()))
    edit.set_input(1, edit.before("Sigmoid", scaled))
    edit.rename("Mul")


@UPGRADES.at(29, "HammingWindow")
def keep_window_weights(edit: Edit) -> None:
    edit.op.attrs |= {"alpha": 25 / 46, "beta": 21 / 46}
