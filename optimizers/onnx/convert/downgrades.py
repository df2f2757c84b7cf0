"""From an op's version to the one before. Where nothing is listed, the op must not use what that version added."""

from __future__ import annotations

import numpy as np

from progopt.optimizers.ir import ABSENT, ArrayTensor, Value
from progopt.optimizers.ir.dims import differ, divide_exactly, static
from progopt.optimizers.onnx.convert.adapter import REDUCTIONS, SOFTMAXES, Adapters, Edit, Inconvertible, require
from progopt.optimizers.onnx.convert.older_shapes import SHAPE_DOWNGRADES
from progopt.optimizers.onnx.convert.upgrades import drop_mask
from progopt.optimizers.onnx.facts.indices import linear
from progopt.optimizers.onnx.model import operands
from progopt.optimizers.onnx.model.op_sets import MOVES
from progopt.optimizers.onnx.model.types import FLOAT32, INT64, code_of, is_integer

DOWNGRADES = Adapters({("Dropout", 10): drop_mask, **SHAPE_DOWNGRADES})


def _take_input(edit: Edit, index: int) -> list[float] | None:
    """Remove an operand, which must be constant, and give its elements."""
    if (value := edit.op.optional(index)) is None:
        return None
    known = value.constant.array().ravel().tolist() if value.constant else operands.ints(value)
    if known is None:
        raise Inconvertible(f"its input '{value.name}' is computed, and opset {edit.opset} needs a constant")
    edit.set_input(index, ABSENT)
    return list(known)


def _list_to_attribute(edit: Edit, name: str, index: int) -> None:
    if numbers := _take_input(edit, index):
        edit.op.attrs[name] = tuple(numbers)


def _number_to_attribute(edit: Edit, name: str, index: int) -> None:
    if numbers := _take_input(edit, index):
        require(np.float32(numbers[0]).item() == numbers[0], f"its {name} of {numbers[0]} is not a float32")
        edit.op.attrs[name] = float(numbers[0])


def _become_identity(edit: Edit) -> None:
    edit.op.attrs.clear()
    edit.rename("Identity")


@DOWNGRADES.at(8, "Max Min Mean Sum")
def require_equal_shapes(edit: Edit) -> None:
    shapes = {value.dims for value in edit.op.inputs}
    require(len(shapes) == 1 and None not in shapes, "it may broadcast")


@DOWNGRADES.at(9, "Constant")
def constant_to_initializer(edit: Edit) -> None:
    """The first Constant held only floats."""
    op = edit.op
    if op.output.data and not op.output.is_output and op.block is op.block.program.main:
        op.output.persistable = True
        op.block.remove_op(op)


@DOWNGRADES.at(9, "Upsample")
def scales_to_attribute(edit: Edit) -> None:
    _list_to_attribute(edit, "scales", 1)


@DOWNGRADES.at(9, "Scan")
def refuse_batched_scan(edit: Edit) -> None:
    raise Inconvertible("opset 8 gives its inputs another meaning")


@DOWNGRADES.at(10, "Slice")
def windows_to_attributes(edit: Edit) -> None:
    require(set(_take_input(edit, 4) or ()) <= {1}, "it has steps")
    for index, name in enumerate(("starts", "ends", "axes"), 1):
        _list_to_attribute(edit, name, index)


@DOWNGRADES.at(10, "TopK")
def k_to_attribute(edit: Edit) -> None:
    edit.op.attrs["k"] = (_take_input(edit, 1) or [0])[0]


@DOWNGRADES.at(11, [*REDUCTIONS, *SOFTMAXES, "ReduceSum", "ArgMax", "ArgMin", "Compress", "Concat", "Flatten"])
@DOWNGRADES.at(11, "Split Squeeze Unsqueeze TopK")
def count_axes_from_the_front(edit: Edit) -> None:
    attrs = edit.op.attrs
    if edit.attribute("axis", 0) < 0:
        attrs["axis"] += edit.rank()
    if min(axes := edit.attribute("axes", ()), default=0) < 0:
        count = edit.rank() + len(axes) * (edit.op.type == "Unsqueeze")
        attrs["axes"] = tuple(axis % count for axis in axes)
    attrs.pop("sorted", None)  # Sorted is one of the orders that `sorted=0` allows.


@DOWNGRADES.at(11, "Slice")
def count_sliced_axes_from_the_front(edit: Edit) -> None:
    axes = _take_input(edit, 3)
    if axes is not None:
        axes = [axis if axis >= 0 else axis + edit.rank() for axis in axes]
        edit.set_input(3, edit.constant(axes, edit.op.inputs[1].dtype or np.dtype(np.int64)))


@DOWNGRADES.at(11, "Clip")
def bounds_to_attributes(edit: Edit) -> None:
    if any(value is not ABSENT and not value.constant for value in edit.op.inputs[1:]):
        x, low, high = edit.op.inputs[0], edit.op.optional(1), edit.op.optional(2)
        edit.op.set_inputs([edit.before("Max", x, low) if low and high else x, high or edit.op.inputs[1]])
        edit.rename("Min" if high else "Max")
        return
    _number_to_attribute(edit, "min", 1)
    _number_to_attribute(edit, "max", 2)
    if edit.attribute("min", -np.inf) > edit.attribute("max", np.inf):  # Then every element becomes `max`.
        edit.op.attrs["min"] = edit.op.attrs["max"]


@DOWNGRADES.at(11, "Gemm")
def add_zero_bias(edit: Edit) -> None:
    if edit.op.optional(2) is None:
        edit.set_input(2, edit.constant([0], edit.dtype()))
        edit.op.attrs.pop("beta", None)


@DOWNGRADES.at(11, "OneHot")
def refuse_negative_indices(edit: Edit) -> None:
    indices = edit.op.inputs[0].constant
    require(not indices or all((piece >= 0).all() for piece in indices.pieces()), "it has negative indices")


@DOWNGRADES.at(11, "Pad")
def pads_to_attribute(edit: Edit) -> None:
    _list_to_attribute(edit, "pads", 1)
    _number_to_attribute(edit, "value", 2)


@DOWNGRADES.at(11, "Gather")
def count_indices_from_the_front(edit: Edit) -> None:
    """What a caller feeds stays as it is: to the caller, the opset says what is allowed."""
    x, indices = edit.op.inputs[:2]
    axis, dtype = edit.attribute("axis", 0), INT64 if indices.dtype is None else indices.dtype
    size = x.dims[axis] if x.dims and -len(x.dims) <= axis < len(x.dims) else None
    if not _may_be_negative(indices):
        return
    if indices.constant and isinstance(size, int):
        numbers = indices.constant.array()
        edit.set_input(1, edit.constant(np.where(numbers < 0, numbers + size, numbers), dtype))
        return
    if isinstance(size, int):
        length = edit.constant(size, dtype)
    else:
        place = edit.constant(axis if axis >= 0 else axis + edit.rank())
        length = edit.before("Cast", edit.before("Gather", edit.before("Shape", x), place), to=code_of(dtype))
    if indices.constant:
        wraps = edit.constant(indices.constant.array() < 0, dtype)
    else:  # Before opset 9, only floats can be compared.
        is_negative = edit.before("Less", edit.before("Cast", indices, to=code_of(FLOAT32)), edit.constant(0, FLOAT32))
        wraps = edit.before("Cast", is_negative, to=code_of(dtype))
    edit.set_input(1, edit.before("Add", indices, edit.before("Mul", wraps, length)))


def _may_be_negative(indices: Value) -> bool:
    while mover := operands.made_by(indices, *MOVES, "Cast"):
        indices = mover.inputs[0]
    if indices.constant:
        return any((piece < 0).any() for piece in indices.constant.pieces())
    if indices.producer is None or indices.producer.kind in ("Shape", "NonZero", "ArgMax", "ArgMin", "TopK"):
        return False
    formula = linear(indices)
    return not (formula and formula.is_at_least(0, indices.dims or ()))


@DOWNGRADES.at(11, "ScatterElements")
def rename_scatter(edit: Edit) -> None:
    count_indices_from_the_front(edit)
    edit.rename("Scatter")


@DOWNGRADES.at(12, "Constant")
def spell_as_tensor(edit: Edit) -> None:
    attrs = edit.op.attrs
    if text := attrs.keys() & {"value_string", "value_strings"}:
        given = edit.take(text.pop())
        attrs["value"] = ArrayTensor(
            np.array(given.encode(errors="surrogateescape") if isinstance(given, str) else given, object)
        )
    elif "value" not in attrs and edit.op.output.data:
        edit.op.attrs = {"value": edit.op.output.data}


@DOWNGRADES.at(12, "Clip Max Min")
def choose_between_integers(edit: Edit) -> None:
    """Before, these took only floats."""
    op = edit.op
    if not is_integer(op.inputs[0].dtype):
        return
    kinds = ("Max", "Min") if op.type == "Clip" else [op.type] * len(op.inputs)
    x, choice = op.inputs[0], list[Value]()
    for kind, other in zip(kinds, op.inputs[1:], strict=False):
        if other is not ABSENT:
            x = edit.before("Where", *choice) if choice else x
            choice = [edit.before("Less" if kind == "Max" else "Greater", x, other), other, x]
    op.set_inputs(choice or [x])
    edit.rename("Where" if choice else "Identity")


@DOWNGRADES.at(12, "Dropout")
def drop_ratio(edit: Edit) -> None:
    require(not any(_take_input(edit, 2) or ()), "it is in training mode")
    require(not any(mask.uses for mask in edit.op.outputs[1:]), "its mask is read, which opset 11 leaves undefined")
    edit.set_input(1, ABSENT)  # Outside training it has no effect.
    edit.op.attrs.pop("seed", None)


@DOWNGRADES.at(13, "QuantizeLinear DequantizeLinear")
def require_one_scale(edit: Edit) -> None:
    require(edit.op.inputs[1].dims in ((), (1,)), "it has a scale for each channel")
    edit.op.attrs.pop("axis", None)


@DOWNGRADES.at(13, "ReduceSum Squeeze Unsqueeze")
@DOWNGRADES.at(18, REDUCTIONS)
def axes_to_attribute(edit: Edit) -> None:
    op = edit.op
    _list_to_attribute(edit, "axes", 1)
    if (edit.take("noop_with_empty_axes") or op.type == "Unsqueeze") and "axes" not in op.attrs:
        require(not op.type.startswith(("ReduceL", "ReduceSumSquare")), "it reduces no axis")
        _become_identity(edit)


@DOWNGRADES.at(13, "Split")
def sizes_to_attribute(edit: Edit) -> None:
    _list_to_attribute(edit, "split", 1)


@DOWNGRADES.at(13, SOFTMAXES)
def work_on_the_last_axis(edit: Edit) -> None:
    axis = edit.op.attrs["axis"] = edit.attribute("axis", -1)
    if axis == -1 or axis == edit.rank() - 1:
        return
    perm, x = list(range(edit.rank())), edit.op.inputs[0]
    perm[axis], perm[-1] = perm[-1], perm[axis]
    edit.op.attrs["axis"] = len(perm) - 1
    edit.set_input(0, edit.before("Transpose", x, perm=tuple(perm)))
    edit.after("Transpose", perm=tuple(perm))


@DOWNGRADES.at(15, "Shape")
def slice_the_shape(edit: Edit) -> None:
    start, end = edit.take("start", 0), edit.take("end", operands.INT64_MAX)
    if start or end != operands.INT64_MAX:
        edit.after("Slice", edit.constant([start]), edit.constant([end]))


@DOWNGRADES.at(16, "RoiAlign")
def require_roi_corners(edit: Edit) -> None:
    require(edit.take("coordinate_transformation_mode") == "output_half_pixel", "it shifts its boxes by half a pixel")


@DOWNGRADES.at(18, "Pad")
def pad_every_axis(edit: Edit) -> None:
    if edit.op.optional(3) is not None:
        pairs = operands.pads_of(edit.op)
        amounts = pairs and static(pair[side] for side in (0, 1) for pair in pairs)
        if not amounts:
            raise Inconvertible("its pads or axes are computed")
        edit.set_input(3, ABSENT)
        edit.set_input(1, edit.constant(amounts))


@DOWNGRADES.at(18, "ScatterElements ScatterND")
@DOWNGRADES.at(19, "Pad Resize")
def refuse_new_modes(edit: Edit) -> None:
    for name in ("reduction", "mode", "coordinate_transformation_mode"):
        mode = edit.attribute(name)
        require(mode not in ("max", "min", "wrap", "half_pixel_symmetric"), f"opset {edit.opset} has no mode '{mode}'")


@DOWNGRADES.at(18, "Split")
def state_sizes(edit: Edit) -> None:
    if count := edit.take("num_outputs"):
        size = (edit.op.inputs[0].dims or ())[edit.attribute("axis", 0) % edit.rank()]
        if divide_exactly(size, count) is not None:
            return
        if not isinstance(size, int):
            raise Inconvertible("its parts may be of unequal sizes")
        part = -(-size // count)
        edit.set_input(1, edit.constant([part] * (count - 1) + [size - part * (count - 1)]))


@DOWNGRADES.at(19, "Cast CastLike QuantizeLinear")
def drop_saturate(edit: Edit) -> None:
    edit.op.attrs.pop("saturate", None)  # It is for float8, which the check of types refuses.


@DOWNGRADES.at(20, "DFT")
def axis_to_attribute(edit: Edit) -> None:
    [axis] = _take_input(edit, 2) or [-2]
    edit.op.attrs["axis"] = axis if axis >= 0 else axis + edit.rank()


@DOWNGRADES.at(20, "GridSample")
def rename_modes(edit: Edit) -> None:
    require(edit.rank() == 4, "it does not sample an image")
    if (mode := edit.attribute("mode")) in ("linear", "cubic"):
        edit.op.attrs["mode"] = f"bi{mode}"


@DOWNGRADES.at(21, "GroupNormalization")
def refuse_deprecated(edit: Edit) -> None:
    raise Inconvertible("its earlier version is deprecated")


@DOWNGRADES.at(22, "AveragePool MaxPool")
def require_windows_on_data(edit: Edit) -> None:
    """With `ceil_mode`, opset 22 leaves out a last window that would start in the padding."""
    if not edit.attribute("ceil_mode"):
        return
    kernel = edit.attribute("kernel_shape")
    strides, dilations = (edit.attribute(name) or (1,) * len(kernel) for name in ("strides", "dilations"))
    pads = edit.attribute("pads") or (0,) * 2 * len(kernel)
    for axis, size in enumerate((edit.op.inputs[0].dims or ())[2 : 2 + len(kernel)]):
        if isinstance(size, int):
            room = size + pads[axis] + pads[axis + len(kernel)] - (kernel[axis] - 1) * dilations[axis] - 1
            require(room + -room % strides[axis] < size + pads[axis], "its last window would start in the padding")


@DOWNGRADES.at(24, "Attention")
def require_whole_mask(edit: Edit) -> None:
    mask, keys, past = edit.op.optional(3), edit.op.inputs[1], edit.op.optional(4)
    if mask and mask.dims and keys.dims:
        length = keys.dims[-2] + (past.dims[-2] if past and past.dims else 0)
        require(not differ(mask.dims[-1], length), "its mask is shorter than its keys")


@DOWNGRADES.at(28, "Mod")
def require_old_remainder(edit: Edit) -> None:
    require(edit.attribute("fmod") or is_integer(edit.dtype()), "it takes the floored remainder of floats")


@DOWNGRADES.at(29, "Gemm")
def require_matrix(edit: Edit) -> None:
    require(edit.rank() == 2, "its first input is not a matrix")


@DOWNGRADES.at(29, "HammingWindow")
def require_old_window_weights(edit: Edit) -> None:
    weights = edit.take("alpha", 0.54), edit.take("beta", 0.46)
    require(np.allclose(weights, (25 / 46, 21 / 46), rtol=1e-7, atol=0), "its earlier version has other weights")
