"""Forms that any rule may bring about, by what it makes or by what it takes from between two ops."""

from __future__ import annotations

from collections.abc import Callable

from progopt.optimizers.ir import Op
from progopt.optimizers.onnx.model.op_sets import VIEWS
from progopt.optimizers.onnx.model.operands import axes_of, made_by, perm_of, rank
from progopt.optimizers.targets import Form

_PIXEL_SHUFFLES = ((0, 1, 4, 2, 5, 3), (0, 1, 3, 5, 2, 4))  # Channels into pixels, and back.


def _of_add(op: Op) -> Form | None:
    for product, bias in (op.inputs, op.inputs[::-1]):
        if bias.constant and made_by(product, "MatMul") and (rank(product) or 3) > 2:
            return Form.WIDE_BIAS if set(bias.constant.shape[:-1]) - {1} else None
    return None


def _of_view(op: Op) -> Form | None:
    if op.kind == "Unsqueeze" and len(axes_of(op) or ()) > 1:
        return Form.MULTI_AXIS_UNSQUEEZE
    if _reshapes_recurrence(op):
        return Form.RESHAPED_RECURRENCE
    if _shuffles_pixels(made_by(op.inputs[0], "Transpose")) and rank(op.output) != 4:
        return Form.LOPSIDED_PIXEL_SHUFFLE
    norm = made_by(op.inputs[0], "InstanceNormalization")
    return _of_group_norm(norm, op) if norm else None


def _reshapes_recurrence(view: Op) -> bool:
    """Converters know two ways to lose the axis of directions: a Squeeze, or a Transpose and a Reshape."""
    turn = made_by(view.inputs[0], "Transpose")
    layer = made_by((turn or view).inputs[0], "LSTM", "GRU", "RNN")
    if layer is None or len(dims := layer.output.dims or ()) != 4:
        return False
    is_merged = view.output.dims == (dims[0], dims[2], dims[1] * dims[3])
    return not is_merged or view.kind != ("Reshape" if turn else "Squeeze")


def _of_group_norm(norm: Op, last: Op | None = None) -> Form | None:
    first, last = made_by(norm.inputs[0], *VIEWS), last or norm.output.only_user
    is_lopsided = first and last and last.kind in VIEWS and rank(first.inputs[0]) != rank(last.output)
    return Form.LOPSIDED_GROUP_NORM if is_lopsided else None


def _shuffles_pixels(turn: Op | None) -> bool:
    return turn is not None and perm_of(turn) in _PIXEL_SHUFFLES


def _of_transpose(op: Op) -> Form | None:
    view = made_by(op.inputs[0], *VIEWS)
    return Form.LOPSIDED_PIXEL_SHUFFLE if view and _shuffles_pixels(op) and rank(view.inputs[0]) != 4 else None


def _of_prelu(op: Op) -> Form | None:
    slopes, count = op.inputs[1].dims, rank(op.inputs[0])
    if slopes is None or count is None:
        return Form.SLOPES_OFF_CHANNELS
    varying = {axis for axis, size in enumerate(slopes, count - len(slopes)) if size != 1}
    return Form.SLOPES_OFF_CHANNELS if varying - {1} else None


def _of_average(op: Op) -> Form | None:
    return Form.PADDED_AVERAGE if op.attrs.get("count_include_pad") and any(op.attrs.get("pads", ())) else None


def _of_conv(op: Op) -> Form | None:
    pads, dilations = op.attrs.get("pads", ()), op.attrs.get("dilations", ())
    is_uneven = len(pads) == 2 and pads[0] != pads[1]
    is_short = op.attrs.get("group", 1) > 1 and any(0 < pad < gap for pad, gap in zip(pads, dilations, strict=False))
    return Form.UNUSUAL_PADDING if is_uneven or is_short else None


def _of_gemm(op: Op) -> Form | None:
    bias = op.optional(2)
    is_row = bias is None or (bias.constant is not None and not set(bias.constant.shape[:-1]) - {1})
    return None if is_row else Form.WIDE_GEMM_BIAS


FORM_OF: dict[str, Callable[[Op], Form | None]] = {
    "Add": _of_add,
    "AveragePool": _of_average,
    "Conv": _of_conv,
    "Gemm": _of_gemm,
    "InstanceNormalization": _of_group_norm,
    "PRelu": _of_prelu,
    "Transpose": _of_transpose,
    **dict.fromkeys(VIEWS, _of_view),
}
