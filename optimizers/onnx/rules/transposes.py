"""Transposes that cancel, also across the ops between them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from progopt.optimizers.ir import Op, Value, lazy
from progopt.optimizers.ir.dims import Dim, Dims, product, static
from progopt.optimizers.ir.order import in_dependency_order
from progopt.optimizers.onnx.emit import build
from progopt.optimizers.onnx.facts.shapes.reshape import when_not_empty
from progopt.optimizers.onnx.model.op_sets import BROADCASTING, POINTWISE, REDUCTIONS
from progopt.optimizers.onnx.model.operands import (
    made_by,
    only_read_here,
    pads_of,
    perm_of,
    rank,
    reduced_axes,
)
from progopt.optimizers.registry import Family, Phase
from progopt.optimizers.rewriter import Rewriter

family = Family("layout", "onnx")

_MOST_OPS_BETWEEN = 48
_UNARY = POINTWISE | {"Cast", "IsNaN", "IsInf"}


def inverse(perm: Sequence[int]) -> tuple[int, ...]:
    return tuple(perm.index(axis) for axis in range(len(perm)))


@family.rule("Transpose")
def merge_transposes(op: Op, rw: Rewriter) -> Value | None:
    """Transpose(Transpose(x)) -> Transpose(x), and a Transpose that keeps the axes in order -> x"""
    x, perm = op.inputs[0], perm_of(op)
    if perm is None:
        return None
    inner = made_by(x, "Transpose")
    return _transposed(x, perm, rw) if list(perm) == sorted(perm) or (inner and perm_of(inner)) else None


def _transposed(x: Value, perm: Sequence[int], rw: Rewriter) -> Value:
    if (inner := made_by(x, "Transpose")) and (first := perm_of(inner)) is not None:
        return build.transpose(rw, inner.inputs[0], [first[axis] for axis in perm])
    return build.transpose(rw, x, perm)


@family.rule("Reshape", reading=["Transpose"])
def transpose_without_reshapes(op: Op, rw: Rewriter) -> Value | None:
    """Reshape(Transpose(Reshape(x))) -> Transpose(x), where the second Reshape splits the axes that the first merged"""
    if (middle := only_read_here(op.inputs[0], "Transpose")) is None:
        return None
    first = made_by(middle.inputs[0], "Reshape", "Flatten")
    if first is None or (dims := first.inputs[0].dims) is None or first.output.dims is None:
        return None
    groups = _merged_axes(dims, [when_not_empty(size) for size in first.output.dims])
    if groups is None:
        return None
    perm = [axis for group in perm_of(middle) or () for axis in groups[group]]
    return build.transpose(rw, first.inputs[0], perm) if op.output.dims == tuple(dims[axis] for axis in perm) else None


def _merged_axes(dims: Dims, merged: Sequence[Dim]) -> list[range] | None:
    """For each merged size, the run of axes whose product it is."""
    groups, start = [], 0
    for size in merged:
        stop = next((end for end in range(start + 1, len(dims) + 1) if product(dims[start:end]) == size), None)
        if stop is None:
            return None
        groups.append(range(start, stop))
        start = stop
    return groups if start == len(dims) else None


@family.rule("Transpose", reading=(*_UNARY, *BROADCASTING, "Concat", "Pad"))
def cancel_transposes(op: Op, rw: Rewriter) -> Value | None:
    """Transpose(f(Transpose(x), constants)) -> f(x, constants), for any number of elementwise ops"""
    return _cancel_around(op, rw, has_reductions=False)


@family.rule("Transpose", exact=False, phase=Phase.RESTRUCTURE)
def cancel_transposes_around_reductions(op: Op, rw: Rewriter) -> Value | None:
    """Transpose(f(Transpose(x))) -> f(x) on other axes, where f also reduces, as a spelled-out norm does"""
    return _cancel_around(op, rw, has_reductions=True)


def _cancel_around(last: Op, rw: Rewriter, *, has_reductions: bool) -> Value | None:
    perm, seed = perm_of(last), last.inputs[0].producer
    if perm is None or seed is None:
        return None

    def is_movable(op: Op) -> bool:
        return op.block is last.block and _moved_attrs(op, perm, rw, has_reductions) is not None

    region = _region(seed, is_movable) if is_movable(seed) else None
    if region is None or _saving(region, perm) <= 0 or (has_reductions and not all(map(rw.may_round, region))):
        return None
    moved = dict[Value, Value]()
    exits = []
    for op in in_dependency_order(region):
        operands = [moved.get(value) or _moved(value, perm, rw) for value in _data(op)]
        attrs = _moved_attrs(op, perm, rw, has_reductions) or {}
        if op.kind in REDUCTIONS:
            moved[op.output] = build.with_axes(rw, op.kind, operands[0], attrs["axes"])
        elif op.kind == "Pad":
            moved[op.output] = build.pad_transposed(rw, op, operands[0], perm)
        else:
            moved[op.output] = rw.rebuild(op, *operands, *op.inputs[len(operands) :], **attrs)
        outside = [user for user in op.output.users if user not in region]
        back = rw.op("Transpose", moved[op.output], perm=inverse(perm))
        transposes = [user for user in outside if user.kind == "Transpose"]
        exits += [(op.output, back)] if len(transposes) < len(outside) else []
        exits += [(user.output, _transposed(back, perm_of(user) or (), rw)) for user in transposes]
    rw.replace_all(exits[::-1])
    return None


def _data(op: Op) -> list[Value]:
    return op.inputs if op.kind in BROADCASTING or op.kind == "Concat" else op.inputs[:1]


def _moved_attrs(op: Op, perm: Sequence[int], rw: Rewriter, has_reductions: bool) -> dict[str, Any] | None:
    """The attributes with which the op works on transposed operands, or None if it cannot."""
    count = len(perm)
    if len(op.outputs) != 1 or rank(op.output) != count:
        return None
    if op.kind in _UNARY:
        return {}
    if op.kind in BROADCASTING:
        fits = all(value.constant or rank(value) == count or _is_one_element(value) for value in op.inputs)
        return {} if fits else None
    if op.kind == "Pad":
        return {} if (pads := pads_of(op)) is not None and static(itertools.chain(*pads)) is not None else None
    if op.kind == "Concat":
        return {"axis": inverse(perm)[op.attrs["axis"]]}
    if has_reductions and op.kind in REDUCTIONS and op.attrs.get("keepdims", 1) and (axes := reduced_axes(op)):
        return {"axes": sorted(perm.index(axis) for axis in axes)}
    return None


def _region(seed: Op, is_movable: Callable[[Op], bool]) -> dict[Op, None] | None:
    region, pending = {seed: None}, [seed]
    while pending:
        op = pending.pop()
        if len(op.inputs) + len(op.output.uses) + len(region) > _MOST_OPS_BETWEEN:
            return None
        for neighbour in [value.producer for value in _data(op)] + op.output.users:
            if neighbour and neighbour not in region and is_movable(neighbour):
                region[neighbour] = None
                pending.append(neighbour)
    return region


def _saving(region: dict[Op, None], perm: Sequence[int]) -> int:
    """How many fewer Transposes there are once the region works on transposed values."""
    saving = 0
    for value in {value: None for op in region for value in _data(op) if value.producer not in region}:
        if _is_one_element(value):
            continue
        if len(value.uses) > _MOST_OPS_BETWEEN:
            return 0
        is_private = all(user in region for user in value.users)
        if value.constant:
            if not is_private and value.constant.nbytes > 1024:
                return 0
        elif inner := made_by(value, "Transpose"):
            if inner.inputs[0].producer in region:
                return 0
            saving += is_private - (perm_of(inner) != inverse(perm))
        else:
            saving -= 1
    for op in region:
        outside = [user for user in op.output.users if user not in region]
        saving += sum(user.kind == "Transpose" and perm_of(user) == tuple(perm) for user in outside)
        saving -= any(user.kind != "Transpose" for user in outside)
    return saving


def _is_one_element(value: Value) -> bool:
    return value.dims is not None and set(value.dims) <= {1}


def _moved(value: Value, perm: Sequence[int], rw: Rewriter) -> Value:
    if _is_one_element(value):
        return value
    if (tensor := value.constant) is None:
        return _transposed(value, perm, rw)
    padded = lazy.reshaped(tensor, (1,) * (len(perm) - len(tensor.shape)) + tensor.shape)
    return rw.constant(lazy.transposed(padded, perm))
