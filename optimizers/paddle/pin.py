"""Fixing the sizes of inputs, and carrying them through the declared shapes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from progopt.optimizers.errors import UsageError, suggest
from progopt.optimizers.ir import Op, Program, Value
from progopt.optimizers.ir.dims import MAX_SIZE
from progopt.optimizers.paddle import dtypes, shapes
from progopt.optimizers.paddle.semantics import PaddleSemantics


def pin(
    program: Program, dialect: PaddleSemantics, dims: Mapping[str, int], sizes: Mapping[str, Sequence[int]]
) -> None:
    inputs = dict(dialect.inputs(program))
    if dims:
        dynamic = [f"{name}:{list(value.shape or ())}" for name, value in inputs.items() if -1 in (value.shape or ())]
        raise UsageError(
            f"the model has no dim named '{next(iter(dims))}': Paddle does not name its dims",
            f"Use --input-shape, with a size in place of each -1: {' '.join(dynamic)}" if dynamic else "",
        )
    for name, shape in sizes.items():
        if name not in inputs:
            raise UsageError(f"the model has no input '{name}'", suggest(name, inputs))
        if not all(-1 <= size <= MAX_SIZE for size in shape):
            raise UsageError(f"cannot pin '{name}' to {list(shape)}", f"Each size must be from 0 to {MAX_SIZE:,}.")
    dialect.survey(program)
    known_before = shapes.infer_all(program, inputs.items())
    misfits = [reason for name, shape in sizes.items() if (reason := _misfit(inputs[name], shape))]
    for name, shape in sizes.items():
        inputs[name].shape = tuple(shape)
    for op, reason in shapes.infer_all(program, inputs.items()).items():
        if op not in known_before and op.block is program.main:  # A sub-block need not run.
            asked = ", ".join(f"'{name}' to {list(shape)}" for name, shape in sizes.items())
            raise UsageError(f"cannot pin {asked}: {op.label} cannot take it", f"There, {reason}.", *misfits)
    if misfits:
        raise UsageError(f"cannot pin the shape. {misfits[0]}", *misfits[1:])
    for op in program.walk():
        _declare_results(op)
    dialect.finish(program)


def _misfit(value: Value, shape: Sequence[int]) -> str:
    declared = value.shape or ()
    if len(shape) != len(declared):
        fault = f"it needs rank {len(declared)}, not {len(shape)}"
    elif any(old not in (-1, new) for old, new in zip(declared, shape, strict=True)):
        fault = "only a size of -1 can be chosen"
    else:
        return ""
    reader = f" for {value.users[0].label}" if value.uses else ""
    return f"Input '{value.name}' is declared as {dtypes.describe(value)}{reader}: {fault}."


def _declare_results(op: Op) -> None:
    for value in op.outputs:
        if value.dims is None or value.shape is None or len(value.dims) != len(value.shape):
            continue
        if not any(user.type in ("1.while", "2.yield") for user in value.users):  # Their types must stay equal.
            pairs = zip(value.shape, shapes.declared(value.dims), strict=True)
            value.shape = tuple(old if new == -1 else new for old, new in pairs)
