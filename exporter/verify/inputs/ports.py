"""A model's inputs, and what its graph says about the values that each can take."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from progopt.exporter.verify import vocabulary as ops
from progopt.exporter.verify.vocabulary import name_of, number_of, operand
from progopt.optimizers.ir import ABSENT, DType, Op, Program, Shape, Value
from progopt.optimizers.ir.declared import type_text

Feed: TypeAlias = dict[str, Any]  # By input name: an array, or a list of them for a sequence.

_MOST_FOLLOWED = 2000


class Role(enum.Enum):
    DATA = enum.auto()
    INDEX = enum.auto()
    MASK = enum.auto()
    LENGTH = enum.auto()
    SHAPE = enum.auto()


@dataclass(eq=False)
class Port:
    name: str
    value: Value
    dtype: DType | None  # None if no array can stand for it.
    shape: Shape | None
    is_sequence: bool = False
    is_optional: bool = False  # It has a default, or an optional type.
    role: Role = Role.DATA
    bound: int | None = None  # The size of the smallest table that it indexes.
    pivots: list[float] = field(default_factory=list)  # The constants that it is compared with.
    widths: dict[int, int] = field(default_factory=dict)  # By axis, sizes that a weight dictates.

    @property
    def kind(self) -> str:
        return "" if self.dtype is None else kind_of(self.dtype)

    @property
    def is_scalar(self) -> bool:
        return self.shape is not None and all(size == 1 for size in self.shape) and not self.is_sequence


def kind_of(dtype: DType) -> str:
    """numpy's letter for it, to which bfloat16 is no float."""
    return "f" if dtype.name == "bfloat16" else dtype.kind


def is_fixed(size: int | str | None) -> bool:
    return isinstance(size, int) and size >= 0


def describe_feed(feed: Mapping[str, Any], most_shown: int = 0) -> str:
    """As in `ids int64[2,7], rate int64[] = 8000`."""
    parts = []
    for name, data in feed.items():
        if isinstance(data, list):
            parts.append(f"{name} sequence of {len(data)}")
        else:
            shown = f" = {data.item():g}" if data.ndim == 0 and data.dtype.kind in "biuf" else ""
            if data.ndim and 0 < data.size <= most_shown and data.dtype.kind in "biuf":
                shown = f" = [{', '.join(map(str, data.flat))}]"
            parts.append(f"{name} {describe_array(data)}{shown}")
    rest = f" and {len(parts) - 8} more" if len(parts) > 8 else ""
    return ", ".join(parts[:8]) + rest if parts else "no inputs"


def describe_array(array: np.ndarray[Any, Any]) -> str:
    return type_text(array.dtype, array.shape)


def assign_roles(program: Program, ports: list[Port]) -> None:
    attends = any(name_of(op) in ops.ATTENTION for op in program.walk())
    functions = {root.name: root for root in program.roots[1:]}
    for port in ports:
        if port.is_optional and port.value.data and port.value.data.size > 1:
            continue  # A weight, most likely.
        is_cast = False
        for op, value, is_exact in _readers(port, functions):
            is_cast |= _learn(port, op, value, is_exact)
        rank = len(port.shape or ())
        looks_like_mask = attends and (port.kind == "b" or (port.kind == "i" and is_cast))
        if port.role is Role.DATA and rank >= 2 and ("mask" in port.name.lower() or looks_like_mask):
            port.role = Role.MASK
        # One integer for each row of a batch of sequences is nearly always its length.
        if port.role is Role.DATA and port.kind == "i" and rank == 1 and "len" in port.name.lower():
            port.role = Role.LENGTH


def _readers(port: Port, functions: Mapping[str, Any]) -> Iterator[tuple[Op, Value, bool]]:
    """Each op that reads the input or something close to it, what it reads, and whether no arithmetic lies between."""
    passing = ops.LAYOUT | ops.JOINS if port.kind != "f" or port.is_scalar else ops.CASTS | {"Identity", "assign"}
    pending, seen = [(port.value, True)], {port.value}
    for value, is_exact in pending:
        for op, position in value.uses:
            yield op, value, is_exact
            name = name_of(op)
            if op.type in functions:
                following = [(inner, is_exact) for inner in functions[op.type].inputs[position : position + 1]]
            elif name in passing and (name in ops.JOINS or value is operand(op)):
                following = [(result, is_exact) for result in op.outputs]
            elif name in ops.ARITHMETIC and (name == "scale" or any(other.data for other in op.inputs)):
                following = [(result, False) for result in op.outputs]
            else:
                continue
            if len(pending) < _MOST_FOLLOWED:
                pending += [entry for entry in following if entry[0] not in seen and entry[0] is not ABSENT]
                seen.update(result for result, _ in following)


def _learn(port: Port, op: Op, value: Value, is_exact: bool) -> bool:
    """Note what one reader says about the input. True if it is read the way a mask is."""
    name = name_of(op)
    if port.kind in ("i", "u"):
        if name in ops.LOOKUPS and value is operand(op, *ops.LOOKUPS[name][1]):
            _learn_table(port, op, operand(op, *ops.LOOKUPS[name][0]), is_exact)
        elif name in ops.LENGTHS and value is operand(op, *ops.LENGTHS[name]):
            port.role = Role.LENGTH
        elif name == "Reshape" and port.value is operand(op, 1) and port.role is Role.DATA:
            port.role = Role.SHAPE
    if name in ops.COMPARISONS and is_exact:
        pivot = next((number for other in op.inputs if (number := number_of(other)) is not None), None)
        if pivot is not None and math.isfinite(pivot) and pivot not in port.pivots:
            port.pivots.append(pivot)
        elif pivot is None and port.role is Role.DATA and port.kind == "i" and len(port.shape or ()) == 1:
            port.role = Role.LENGTH if any(_counts_up(other) for other in op.inputs) else Role.DATA
    elif port.kind == "f" and value is operand(op):
        weight = ops.origin(operand(op, 1, "Filter" if name in ops.CONVOLUTIONS else "Y")).data
        groups = op.attrs.get("group", op.attrs.get("groups", 1))
        if weight and name in ops.CONVOLUTIONS and len(weight.shape) > 2 and isinstance(groups, int):
            port.widths[3 if op.attrs.get("data_format") == "NHWC" else 1] = weight.shape[1] * groups
        elif weight and name in ops.PRODUCTS and len(weight.shape) == 2 and port.shape:
            port.widths[len(port.shape) - 1] = weight.shape[0]
    return name in ops.CASTS | ops.COMPARISONS


def _learn_table(port: Port, op: Op, table: Value, is_exact: bool) -> None:
    port.role = Role.INDEX if port.role is not Role.MASK and "mask" not in port.name.lower() else port.role
    shape, axis = ops.origin(table).shape or (), op.attrs.get("axis", 0)
    size = shape[axis] if isinstance(axis, int) and -len(shape) <= axis < len(shape) else None
    if isinstance(size, int) and size > 0:
        size = size if is_exact else max(1, size // 2)  # Leaves room for an offset.
        port.bound = min(size, port.bound or size)


def _counts_up(value: Value) -> bool:
    for _ in range(8):
        op = value.producer
        if not op or name_of(op) not in ops.LAYOUT:
            break
        value = operand(op)
    return bool(value.data or (value.producer and name_of(value.producer) in ("Range", "range", "arange")))
