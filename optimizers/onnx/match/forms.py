"""Forms that any rule may bring about, by what it makes or by what it takes from between two ops."""

from __future__ import annotations

from collections.abc import Callable

from progopt.optimizers.ir import Op
from progopt.optimizers.onnx.model.op_sets import VIEWS
from progopt.optimizers.onnx.model.operands import axes_of, made_by, rank
from progopt.optimizers.targets import Form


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
    norm = made_by(op.inputs[0], "InstanceNormalization")
    return _of_group_norm(norm, op) if norm else None


def _reshapes_recurrence(view: Op) -> bool:
    """Converters know two ways to lose the axis of directions: a Squeeze, or a Transpose and a Reshape."""
    turn = made_by(view.inputs[0], "Transpose")
    layer = made_by((turn or view).inputs[0], "LSTM", "GRU", "RNN")
    if layer is None or not (dims := layer.output.dims) or len(dims) != 4:
        return False
    is_merged = view.output.dims == (dims[0], dims[2], dims[1] * dims[3])
    return not is_merged or view.kind != ("Reshape" if turn else "Squeeze")


def _of_group_norm(norm: Op, last: Op | None = None) -> Form | None:
    first, last = made_by(norm.inputs[0], *VIEWS), last or norm.output.only_user
    is_lopsided = first and last and last.kind in VIEWS and rank(first.inputs[0]) != rank(last.output)
    return Form.LOPSIDED_GROUP_NORM if is_lopsided else None


FORM_OF: dict[str, Callable[[Op], Form | None]] = {
    "Add": _of_add,
    "InstanceNormalization": _of_group_norm,
    **dict.fromkeys(VIEWS, _of_view),
}
