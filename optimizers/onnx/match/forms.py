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
    if op.kind == "Reshape" and made_by(op.inputs[0], "LSTM", "GRU", "RNN"):
        return Form.RESHAPED_RECURRENCE
    norm = made_by(op.inputs[0], "InstanceNormalization")
    return _of_group_norm(norm, op) if norm else None


def _of_group_norm(norm: Op, last: Op | None = None) -> Form | None:
    first, last = made_by(norm.inputs[0], *VIEWS), last or norm.output.only_user
    is_lopsided = first and last and last.kind in VIEWS and rank(first.inputs[0]) != rank(last.output)
    return Form.LOPSIDED_GROUP_NORM if is_lopsided else None


FORM_OF: dict[str, Callable[[Op], Form | None]] = {
    "Add": _of_add,
    "InstanceNormalization": _of_group_norm,
    **dict.fromkeys(VIEWS, _of_view),
}
