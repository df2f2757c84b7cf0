"""What an operand or attribute is known to hold."""

from __future__ import annotations

import math

import numpy as np

from progopt.optimizers.ir import ArrayTensor, Op, Tensor, Value
from progopt.optimizers.ir.dims import Dims, static
from progopt.optimizers.paddle.signatures import SIGNATURES, attribute, operand_list, optional_operand

_MOST_FILLED = 1024
EXACT_INTEGERS = 1 << 24  # An attribute may hold the number as a float32.


def constant(value: Value) -> Tensor | None:
    """A weight, or the result of an op that fills a small tensor."""
    op = None if value.data else value.producer
    if not op or op.kind != "full" or value.dtype is None or value.dtype.kind not in "iuf":
        return value.constant
    shape, number = attribute(op, "shape"), fill_number(op)
    if number is None or min(shape, default=1) < 1 or math.prod(shape) > _MOST_FILLED or len(shape) > 8:
        return None
    if value.dtype.kind != "f" and not abs(number) <= EXACT_INTEGERS:
        return None
    with np.errstate(all="ignore"):
        return ArrayTensor(np.full(shape, number).astype(value.dtype))


def fill_number(full: Op) -> float | None:
    try:
        return float(attribute(full, "str_value") or attribute(full, "value"))
    except (ValueError, OverflowError):
        return None


def number(op: Op, role: str, name: str) -> float | None:
    """A setting that is the operand `role` if there is one, and else the attribute `name`."""
    value = optional_operand(op, role)
    if value is None:
        return None if SIGNATURES[op.type].is_pir and name not in op.attrs else attribute(op, name)
    tensor = constant(value)
    return float(tensor.item()) if tensor and tensor.size == 1 and tensor.dtype.kind in "iuf" else None


def sizes(op: Op, role: str, name: str, list_role: str = "") -> Dims | None:
    """Likewise for a list of integers, which may also be given as one operand for each."""
    value = optional_operand(op, role)
    parts = operand_list(op, list_role) if list_role else []
    if value and parts:  # Ops differ in which of the two they heed.
        return None
    if value and value.producer and value.producer.type == "0.combine":
        parts = value.producer.inputs
    elif value:
        return elements(value)
    if parts:
        known = [numbers[0] for part in parts if (numbers := elements(part)) and len(numbers) == 1]
        return tuple(known) if len(known) == len(parts) else None
    listed = attribute(op, name)
    return listed if isinstance(listed, tuple) else (listed,)


def integers(op: Op, role: str, name: str, list_role: str = "") -> tuple[int, ...] | None:
    return static(sizes(op, role, name, list_role))


def elements(value: Value) -> Dims | None:
    return None if value.content is None else tuple(value.content)
