"""The elements of small integer results, which hold sizes."""

from __future__ import annotations

import operator
from collections.abc import Callable

from progopt.optimizers.ir import Op
from progopt.optimizers.ir.dims import Dims, static
from progopt.optimizers.paddle import constants
from progopt.optimizers.paddle.shapes.tensors import slice_bounds
from progopt.optimizers.paddle.signatures import attribute, operand, operand_list


def _filled_content(op: Op) -> Dims | None:
    tensor = constants.constant(op.output) if op.output.dtype is not None and op.output.dtype.kind == "i" else None
    return tuple(tensor.array().reshape(-1).tolist()) if tensor and len(tensor.shape) <= 1 else None


def _sliced_content(op: Op) -> Dims | None:
    content, bounds = constants.elements(operand(op)), slice_bounds(op)
    return content[bounds[0][1] : bounds[0][2]] if content and bounds and len(bounds) == 1 else None


def _joined_content(op: Op) -> Dims | None:
    parts = [constants.elements(part) for part in operand_list(op, "X") or ()]
    if not parts or not all(parts) or len(op.output.dims or ()) != 1:
        return None
    return tuple(size for part in parts for size in part or ())


def _cast_content(op: Op) -> Dims | None:
    content, dtype = constants.elements(operand(op)), op.output.dtype
    if content is None or dtype is None or dtype.name not in ("int32", "int64"):
        return None
    return content if all(abs(size) < 1 << 31 for size in content if isinstance(size, int)) else None


def _reshaped_content(op: Op) -> Dims | None:
    return constants.elements(operand(op)) if op.output.dims is not None and len(op.output.dims) <= 1 else None


def _computed_content(op: Op) -> Dims | None:
    """Only of known numbers, and only where no integer type or float32 attribute would give another result."""
    if not (x := static(constants.elements(operand(op)))):
        return None
    if op.kind == "scale":
        factor, bias = constants.number(op, "ScaleTensor", "scale"), attribute(op, "bias")
        if factor is None or factor % 1 or bias % 1:
            return None
        shift = bias if attribute(op, "bias_after_scale") else bias * factor
        numbers = [number * int(factor) + int(shift) for number in x]
    else:
        y = static(constants.elements(operand(op, "Y")))
        if not y or (len(x) != len(y) and 1 not in (len(x), len(y))):
            return None
        if op.kind in ("floor_divide", "remainder") and (min(x) < 0 or min(y) <= 0):  # Releases round differently.
            return None
        numbers = [_ARITHMETIC[op.kind](x[i % len(x)], y[i % len(y)]) for i in range(max(len(x), len(y)))]
    is_wide = op.output.dtype is not None and op.output.dtype.name in ("int32", "int64")
    return tuple(numbers) if is_wide and max(map(abs, (*x, *numbers))) <= constants.EXACT_INTEGERS else None


_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "maximum": max,
    "minimum": min,
}
CONTENTS: dict[str, Callable[[Op], Dims | None]] = {
    "shape": lambda op: operand(op).dims,
    "full": _filled_content,
    "full_int_array": lambda op: attribute(op, "value"),
    "slice": _sliced_content,
    "cast": _cast_content,
    **dict.fromkeys([*_ARITHMETIC, "scale"], _computed_content),
    **dict.fromkeys(["concat", "stack"], _joined_content),
    **dict.fromkeys(["assign", "reshape", "squeeze", "unsqueeze"], _reshaped_content),
}
