"""What a target cannot run."""

from __future__ import annotations

from collections import defaultdict

from progopt.optimizers.ir import ABSENT, Op, Program
from progopt.optimizers.ir.declared import dtype_name
from progopt.optimizers.onnx.model import schemas
from progopt.optimizers.onnx.model.semantics import onnx_dialect
from progopt.optimizers.onnx.model.types import is_integer
from progopt.optimizers.targets import Target
from progopt.optimizers.targets.gap import Gap


def lacks_op(target: Target, op_type: str) -> bool:
    return op_type in target.lacks or (target.ops is not None and op_type not in target.ops)


def gaps(program: Program, target: Target) -> list[Gap]:
    """By op type and cause, the most frequent first."""
    dialect = onnx_dialect(program)
    if target.dtypes is not None:
        dialect.analyze(program)
    found: dict[tuple[str, str], list[Op]] = defaultdict(list)
    for op in program.walk():
        if op.type in dialect.data_ops or dialect.callee(op):  # A function's body is judged by itself.
            continue
        if lacks_op(target, op.type):
            found[op.type, ""].append(op)
        elif dtype := _lacking_dtype(op, target):
            found[op.type, f"on {dtype}"].append(op)
        elif (first := _first_opset(op.type, dialect.opset, target.opsets.stop - 1)) is not None:
            found[op.type, f"from opset {first}"].append(op)
    return sorted((Gap(*key, ops) for key, ops in found.items()), key=lambda gap: (-len(gap.ops), gap.op_type))


def _lacking_dtype(op: Op, target: Target) -> str | None:
    """Constant integers are axes, sizes and the like, which a converter reads and no device computes with."""
    if target.dtypes is None:
        return None
    data = (value for value in (*op.inputs, *op.outputs) if not (value.constant and is_integer(value.dtype)))
    names = (dtype_name(value.dtype) for value in data if value is not ABSENT)
    return next((name for name in names if name and name not in target.dtypes), None)


def _first_opset(op_type: str, opset: int, newest: int) -> int | None:
    """The opset that brought an op of the model's `opset`, if that is past `newest`."""
    if opset <= newest or "::" in op_type or schemas.signature(op_type, newest):
        return None
    return next((each for each in range(newest, opset + 1) if schemas.signature(op_type, each)), None)
