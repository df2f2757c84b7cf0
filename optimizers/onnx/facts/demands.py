"""The sizes that must be equal for an op to run."""

from __future__ import annotations

from progopt.optimizers.ir import Op
from progopt.optimizers.ir.dims import Dim, product
from progopt.optimizers.onnx.facts.shapes.reshape import when_not_empty


def equal_sizes(op: Op) -> list[tuple[Dim, Dim]]:
    if op.kind not in ("Reshape", "MatMul", "Gemm", "Concat", "LSTM", "GRU", "RNN"):
        return []
    x, *others = (tuple(map(when_not_empty, value.dims or ())) for value in op.inputs)
    if not x or not others:
        return []
    if op.kind == "Reshape":
        return [(product(x), product(map(when_not_empty, op.output.dims)))] if op.output.dims else []
    if op.kind == "Concat":
        axes = set(range(len(x))) - {op.attrs.get("axis", 1) % len(x)}
        return [(x[axis], other[axis]) for other in others if len(other) == len(x) for axis in axes]
    if op.kind in ("MatMul", "Gemm"):
        y, inner = others[0], x[0 if op.attrs.get("transA") else -1]
        return [(inner, y[-1 if op.attrs.get("transB") else -2])] if len(y) > 1 else []
    axis = 0 if op.attrs.get("layout") else 1
    return [(x[axis], state[axis]) for state in others[4:6] if len(state) == len(x) == 3]
