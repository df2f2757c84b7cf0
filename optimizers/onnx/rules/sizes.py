"""Size arithmetic: what is known becomes a constant, and the rest is computed once."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Hashable

import numpy as np

from progopt.optimizers.ir import Block, Op, Value
from progopt.optimizers.ir.dims import Dim, static
from progopt.optimizers.onnx.emit import build, views
from progopt.optimizers.onnx.facts.shapes.layout import clamped
from progopt.optimizers.onnx.model.operands import (
    INT64_MAX,
    Window,
    elements,
    have_ranks,
    known_dims,
    made_by,
    windows_of,
)
from progopt.optimizers.onnx.model.types import INT64
from progopt.optimizers.registry import Family, Phase
from progopt.optimizers.rewriter import Rewriter
from progopt.optimizers.targets import Form

family = Family("sizes", "onnx")

_MOST_SOURCES = 16


@family.rule("*")
def fold_known_sizes(op: Op, rw: Rewriter) -> Value | None:
    """Shape(x), and arithmetic on it -> constant, where the sizes involved are fixed"""
    result = op.outputs[0]
    if result.content is None or result.data or len(op.outputs) > 1 or op.kind == "Identity":
        return None
    if result.content.size > 8 or (numbers := static(result.content.flat)) is None:
        return None
    return rw.constant(np.array(numbers, result.dtype).reshape(result.content.shape))


@family.whole_pass()
def share_equal_sizes(rw: Rewriter) -> int:
    """Two small tensors that are proved to hold the same sizes are computed once."""

    def share(block: Block, outer: dict[Hashable, Value]) -> int:
        shared, seen = 0, outer.copy()
        for value in block.inputs:
            if value.content is not None:
                seen.setdefault(_content_key(value), value)
        for op in block.ops:
            for body in op.blocks:
                shared += share(body, seen)
            for value in op.outputs:
                if value.content is not None and value.uses and static(value.content.flat) is None:
                    first = seen.get(key := _content_key(value))
                    if first and (first.writers or first.is_input):
                        shared += rw.replace(value, first)
                    else:
                        seen[key] = value
        return shared

    return sum(share(root, {}) for root in rw.program.roots)


def _content_key(value: Value) -> Hashable:
    assert value.content is not None
    return value.dtype, value.dims, tuple(value.content.flat)


@family.rule("Reshape")
def make_reshape_target_constant(op: Op, rw: Rewriter) -> Value | None:
    """Reshape(x, Concat(B, S, H, D)) -> Reshape(x, [0, 0, H, D])"""
    x, target = op.inputs
    return None if target.constant else views.reshape(rw, x, op.output.dims)


@family.rule("Expand")
def make_expand_target_constant(op: Op, rw: Rewriter) -> Value | None:
    """Expand(x, Concat(B, 4, S)) -> Expand(x, [1, 4, 1]), where x has the sizes B and S"""
    x, target = op.inputs
    if target.constant or not have_ranks(x, op.output):
        return None
    dims = known_dims(op.output)
    own = (1,) * (len(dims) - len(known_dims(x))) + known_dims(x)
    sizes = static(1 if dim == had else dim for dim, had in zip(dims, own, strict=True))
    return None if sizes is None else rw.rebuild(op, x, rw.ints(sizes))


@family.rule("Slice")
def make_slice_bounds_constant(op: Op, rw: Rewriter) -> Value | None:
    """x[n - 2 : n] -> x[-2:], where n is the size of that axis"""
    x = op.inputs[0]
    if all(value.constant for value in op.inputs[1:3]) or x.dims is None or (windows := windows_of(op)) is None:
        return None
    fixed = {}
    for axis, (start, end, step) in windows.items():
        bounds = [_fixed_bound(index, x.dims[axis]) if step > 0 else index for index in (start, end)]
        fixed[axis] = Window(bounds[0], bounds[1], step)
    return build.static_slice(rw, x, fixed)


def _fixed_bound(index: Dim, size: Dim) -> Dim:
    if isinstance(index, int) or (place := clamped(index, size)) is None:
        return index
    from_end = place - size
    return index if not isinstance(from_end, int) else from_end if from_end < 0 else INT64_MAX


@family.rule("Gather", "Slice", "Unsqueeze", "Concat", "Reshape")
def read_sizes_directly(op: Op, rw: Rewriter) -> Value | None:
    """Unsqueeze(Gather(Shape(x), 1)) -> Shape(x, start=1, end=2), or a single Gather before opset 15"""
    if not (wanted := _size_vector(op.output)):
        return None
    sources, chain = _size_arithmetic(op)
    for shape in filter(None, (made_by(value, "Shape") for value in sources)):
        dims, held = list(shape.inputs[0].dims or ()), elements(shape.output) or []
        start = next((axis for axis in range(len(dims)) if dims[axis : axis + len(wanted)] == wanted), None)
        if start is not None and build.opset(rw) >= 15 and len(chain) > 1:
            return rw.op("Shape", shape.inputs[0], start=start, end=start + len(wanted))
        if set(wanted) <= set(held) and len(chain - {shape}) > 1:
            return rw.op("Gather", shape.output, rw.ints([held.index(size) for size in wanted]), axis=0)
    return None


@family.whole_pass(Phase.FOLD, makes=Form.GATHER_FOR_SLICE)
def gather_known_sizes(rw: Rewriter) -> int:
    """Concat(Shape(Range(0, h)), Shape(Range(0, w))) -> Gather(Shape(x), [2, 3]), where that Shape is there already"""
    gathered = 0
    for block in rw.program.blocks:
        shapes: dict[Dim, Op] = {}  # For each size, the latest Shape of several sizes that holds it.
        for op in block.ops:
            wanted = _size_vector(op.output) if op.kind in ("Shape", "Concat") else []
            if op.kind == "Shape":
                shapes |= {size: op for size in wanted if len(wanted) > 1}
            elif wanted and (shape := shapes.get(wanted[-1])) and shape.is_alive:
                held = _size_vector(shape.output)
                if set(wanted) <= set(held) and len(_size_arithmetic(op)[1] - {shape}) > 1:
                    with rw.attempt():
                        sizes = rw.op("Gather", shape.output, rw.ints([held.index(size) for size in wanted]), axis=0)
                        gathered += rw.replace(op.output, sizes)
    return gathered


@family.rule("Reshape", "Slice", "Gather", "Where")
def concat_sizes_in_order(op: Op, rw: Rewriter) -> Value | None:
    """A chain that only reorders a Concat of sizes, as the pads of PyTorch's exporter are -> one Concat"""
    if not (wanted := _size_vector(op.output)):
        return None
    sources, chain = _size_arithmetic(op)
    single = {sizes[0]: value for value in sources if len(sizes := _size_vector(value)) == 1}
    if not all(isinstance(size, int) or size in single for size in wanted):
        return None
    needed = [single[size].producer for size in wanted if not isinstance(size, int)]
    kept = {each for piece in needed if piece in chain for each in _size_arithmetic(piece)[1]}
    if len(chain - kept) < 2:
        return None
    parts: list[Value] = []
    for _, group in itertools.groupby(wanted, lambda size: isinstance(size, int)):
        numbers = static(run := list(group))
        parts += [rw.ints(numbers)] if numbers else [single[size] for size in run]
    return rw.op("Concat", *parts, axis=0)


def _size_vector(value: Value) -> list[Dim]:
    known = value.content
    return list(known) if known is not None and known.ndim == 1 and value.dtype == INT64 else []


def _size_arithmetic(op: Op) -> tuple[list[Value], set[Op]]:
    """The nearest sizes that the op's result is made from, and the ops that would die with it, itself included."""
    sources: dict[Value, None] = {}
    chain, pending = {op}, deque([op])
    while pending and len(sources) < _MOST_SOURCES:
        reader = pending.popleft()
        for value in reader.inputs[:_MOST_SOURCES]:
            if value.content is None or value.constant or (writer := value.producer) is None or writer.blocks:
                continue
            if len(writer.outputs) == 1 and all(user in chain for user, _ in value.uses):
                chain.add(writer)
            if value not in sources:
                sources[value] = None
                pending.append(writer)
    return list(sources), chain
