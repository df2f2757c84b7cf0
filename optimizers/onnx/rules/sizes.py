"""Size arithmetic: what is known becomes a constant, and the rest is computed once."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from progopt.optimizers.ir import Block, Op, Value
from progopt.optimizers.ir.dims import Dim, static
from progopt.optimizers.onnx import build, views
from progopt.optimizers.onnx.operands import INT64_MAX, Window, elements, made_by, rank, windows_of
from progopt.optimizers.onnx.shapes.layout import clamped
from progopt.optimizers.registry import Family
from progopt.optimizers.rewriter import Rewriter

family = Family("sizes", "onnx")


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
                seen.setdefault(content_key(value), value)
        for op in block.ops:
            shared += sum(share(body, seen) for body in op.blocks)
            for value in op.outputs:
                if value.content is not None and value.uses and static(value.content.flat) is None:
                    first = seen.get(key := content_key(value))
                    if first and (first.writers or first.is_input):
                        shared += rw.replace(value, first)
                    else:
                        seen[key] = value
        return shared

    return sum(share(root, {}) for root in rw.program.roots)


def content_key(value: Value) -> Hashable:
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
    if target.constant or x.dims is None or (dims := op.output.dims) is None:
        return None
    own = (1,) * (len(dims) - len(x.dims)) + x.dims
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
    if op.output.content is None or rank(op.output) != 1 or not (wanted := elements(op.output)):
        return None
    chain, pending = {op: None}, [op]
    shapes = []
    while pending and len(chain) < 16:
        for value in pending.pop().inputs:
            if shape := made_by(value, "Shape"):
                shapes.append(shape)
            if value.content is not None and not value.constant and (producer := value.producer):
                if all(user in chain for user, _ in value.uses) and not producer.blocks:
                    chain[producer] = None
                if producer.kind != "Shape" and len(shapes) < 8:
                    pending.append(producer)
    for shape in shapes if op.output.dtype == np.int64 else ():
        x, held = shape.inputs[0], elements(shape.output) or []
        if x.dims is None or not set(wanted) <= set(x.dims):
            continue
        start = next((i for i in range(len(x.dims)) if list(x.dims[i : i + len(wanted)]) == wanted), None)
        if start is not None and build.opset(rw) >= 15 and len(chain) > 1:
            return rw.op("Shape", x, start=start, end=start + len(wanted))
        if set(wanted) <= set(held) and len(chain.keys() - {shape}) > 1:
            return rw.op("Gather", shape.output, rw.ints([held.index(size) for size in wanted]), axis=0)
    return None
