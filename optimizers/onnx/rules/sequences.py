"""Sequences whose items are known when the model is exported."""

from progopt.optimizers.ir import Op, Value
from progopt.optimizers.onnx.emit import build
from progopt.optimizers.onnx.model.operands import axis_of, ints, made_by, rank
from progopt.optimizers.registry import Family
from progopt.optimizers.rewriter import Rewriter

family = Family("layout", "onnx")

_MOST_ITEMS = 256


def _items(sequence: Value) -> list[Value] | None:
    """The tensors of a sequence that was built by listing and appending them."""
    appended: list[Value] = []
    while (op := made_by(sequence, "SequenceInsert")) and not op.optional(2) and len(appended) < _MOST_ITEMS:
        appended.append(op.inputs[1])
        sequence = op.inputs[0]
    start = made_by(sequence, "SequenceConstruct", "SequenceEmpty")
    return [*start.inputs, *reversed(appended)] if start else None


@family.rule("SequenceAt")
def pick_from_sequence(op: Op, rw: Rewriter) -> Value | None:
    """SequenceAt(SequenceConstruct(a, b), 1) -> b"""
    items, position = _items(op.inputs[0]), ints(op.inputs[1])
    return items[position[0]] if items and position and -len(items) <= position[0] < len(items) else None


@family.rule("ConcatFromSequence")
def concat_listed_items(op: Op, rw: Rewriter) -> Value | None:
    """ConcatFromSequence(SequenceConstruct(a, b)) -> Concat(a, b)"""
    items = _items(op.inputs[0])
    return rw.op("Concat", *items, axis=op.attrs["axis"]) if items and not op.attrs.get("new_axis") else None


@family.rule("SplitToSequence")
def split_without_sequence(op: Op, rw: Rewriter) -> Value | None:
    """SplitToSequence(x), of which single items are taken -> Split(x)"""
    x, given = op.inputs[0], op.optional(1)
    axis = axis_of(op, rank(x))
    if x.dims is None or axis is None or not isinstance(size := x.dims[axis], int):
        return None
    if not op.attrs.get("keepdims", 1):  # With sizes, the standard ignores it and onnxruntime does not.
        return None
    sizes = ints(given) if given else (1,)
    if not sizes or min(sizes) < 1:
        return None
    if not given or rank(given) == 0:
        if size > sizes[0] * _MOST_ITEMS:
            return None
        sizes = tuple(min(sizes[0], size - start) for start in range(0, size, sizes[0]))
    positions = [ints(user.inputs[1]) if user.kind == "SequenceAt" else None for user in op.output.users]
    if sum(sizes) != size or not all(position and -len(sizes) <= position[0] < len(sizes) for position in positions):
        return None
    return rw.op("SequenceConstruct", *build.split(rw, x, sizes, axis))
