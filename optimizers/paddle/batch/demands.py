"""The sizes that must be equal for an op to run."""

from __future__ import annotations

from progopt.optimizers.ir import Op
from progopt.optimizers.ir.dims import Dim, product
from progopt.optimizers.paddle import constants
from progopt.optimizers.paddle.shapes.tensors import listed_dims, reshape_target
from progopt.optimizers.paddle.signatures import attribute, operand


def equal_sizes(op: Op) -> list[tuple[Dim, Dim]]:
    if op.kind == "concat" and (parts := listed_dims(op)) and (axes := constants.integers(op, "AxisTensor", "axis")):
        others = [axis for axis in range(len(parts[0])) if axis != axes[0] % len(parts[0])]
        return [(parts[0][axis], part[axis]) for part in parts for axis in others]
    if op.kind not in ("reshape", "matmul") or not (x := operand(op).dims):
        return []
    if op.kind == "reshape":
        return (
            [(product(x), product(op.output.dims))] if op.output.dims and -1 not in (reshape_target(op) or [-1]) else []
        )
    if len(x) < 2 or len(y := operand(op, "Y").dims or ()) < 2:
        return []
    return [(x[-2 if attribute(op, "transpose_x") else -1], y[-1 if attribute(op, "transpose_y") else -2])]
