"""The ways in which exporters split, transpose and repeat heads. Split heads are [batch, heads, length, size]."""

from __future__ import annotations

from progopt.optimizers.ir import Value
from progopt.optimizers.ir.dims import Dim, Dims, static
from progopt.optimizers.onnx.emit import build, views
from progopt.optimizers.onnx.facts.shapes.reshape import when_not_empty
from progopt.optimizers.onnx.model.operands import elements, known_dims, made_by, only_read_here, perm_of
from progopt.optimizers.rewriter import Rewriter

HEADS_FIRST = (0, 2, 1, 3)  # It is its own inverse.
ROTATIONS = ("RotaryEmbedding", "com.microsoft::RotaryEmbedding")
_LOOK_BACK = 8


def last_two_swapped(count: int) -> tuple[int, ...]:
    return (*range(count - 2), count - 1, count - 2)


def untransposed(rw: Rewriter, keys: Value) -> Value:
    """The keys with their last two axes swapped back."""
    if found := _transposed_as_batch(keys):
        return found
    perm = last_two_swapped(len(keys.dims or ()))
    op = made_by(keys, "Transpose")
    return op.inputs[0] if op and perm_of(op) == perm else build.transpose(rw, keys, perm)


def _transposed_as_batch(keys: Value) -> Value | None:
    """PyTorch merges batch and heads to transpose. That is a plain Transpose unless the input is empty."""
    if (outer := made_by(keys, "Reshape")) is None:
        return None
    turn = made_by(outer.inputs[0], "Transpose")
    inner = made_by(turn.inputs[0], "Reshape") if turn and perm_of(turn) == (0, 2, 1) else None
    if inner is None or len(dims := inner.inputs[0].dims or ()) != 4:
        return None
    batch, heads, length, size = dims
    is_merged = _has_sizes(inner.inputs[1], inner.output, (batch * heads, length, size))
    return inner.inputs[0] if is_merged and _has_sizes(outer.inputs[1], keys, (batch, heads, size, length)) else None


def _has_sizes(target: Value, result: Value, wanted: Dims) -> bool:
    """Whether a Reshape of as many elements as `wanted` holds, none of them 0, gives that shape."""
    asked, proved = elements(target) or (), result.dims or ()
    if not len(asked) == len(proved) == len(wanted):
        return False
    return all(entry in (size, -1) or dim == size for entry, dim, size in zip(asked, proved, wanted, strict=True))


def unrepeated(rw: Rewriter, x: Value) -> Value | None:
    """The heads of which `x` holds each several times in a row."""
    merge = made_by(x, "Reshape")
    repeat = made_by(merge.inputs[0], "Expand", "Tile") if merge else None
    if repeat is None or len(dims := repeat.output.dims or ()) != 5:
        return None
    batch, groups, copies, length, size = dims
    if x.dims != (batch, groups * copies, length, size) or repeat.inputs[0].dims != (batch, groups, 1, length, size):
        return None
    view = made_by(repeat.inputs[0], "Unsqueeze", "Reshape")
    if view and view.inputs[0].dims == (batch, groups, length, size):
        return view.inputs[0]
    return build.squeeze(rw, repeat.inputs[0], [2])


def merged_heads(rw: Rewriter, x: Value) -> Value | None:
    """`x` as [batch, length, heads * size], if that takes the place of a Transpose."""
    rotary = only_read_here(x, *ROTATIONS)
    turn = only_read_here(rotary.inputs[0] if rotary else x, "Transpose")
    if turn is None or perm_of(turn) != HEADS_FIRST or static(known_dims(x)[1::2]) is None:
        return None
    batch, heads, length, size = known_dims(x)
    merged = views.needed(views.reshape(rw, turn.inputs[0], (batch, length, heads * size)))
    return rw.rebuild(rotary, merged, *rotary.inputs[1:], num_heads=heads) if rotary else merged


def joined(rw: Rewriter, x: Value) -> Value:
    """Split heads as [batch, length, heads * size]. Other rules cancel this against the split."""
    batch, heads, length, size = known_dims(x)
    dims = batch, length, heads * size
    return merged_heads(rw, x) or views.needed(views.reshape(rw, build.transpose(rw, x, HEADS_FIRST), dims))


def parted(rw: Rewriter, x: Value, dims: Dims) -> Value:
    """[batch, length, heads * size] as split heads of the shape `dims`."""
    split = views.reshape(rw, x, tuple(dims[axis] for axis in HEADS_FIRST))
    return build.transpose(rw, views.needed(split), HEADS_FIRST)


def holds_heads(x: Value, dims: Dims) -> bool:
    """Whether, unless it is empty, `x` has the four `dims`, or those with batch and heads on one axis."""
    return tuple(map(when_not_empty, x.dims or ())) in (dims, (dims[0] * dims[1], *dims[2:]))


def unbatched(rw: Rewriter, x: Value, lead: Dims) -> Value:
    """[batch * heads, length, size] as split heads, unless it is empty. `lead` is [batch, heads]."""
    dims = (*lead, *map(when_not_empty, (x.dims or ())[1:]))
    merge = made_by(x, "Reshape")
    return views.needed(views.view(rw, merge.inputs[0] if merge else x, dims) if holds_heads(x, dims) else None)


def expanded(rw: Rewriter, x: Value, sizes: Dims, *holders: Value) -> Value:
    """`x`, broadcast to `sizes`. Each is a number, or a dim of one of `holders`."""
    own = (1,) * len(sizes) + (x.dims or ())
    missing = [1 if had == size else size for had, size in zip(own[-len(sizes) :], sizes, strict=True)]
    if all(size == 1 for size in missing) and len(x.dims or ()) >= len(sizes):
        return x
    if (numbers := static(missing)) is not None:
        return rw.op("Expand", x, rw.ints(numbers))
    return rw.op("Expand", x, rw.op("Concat", *(_size(rw, size, holders) for size in missing), axis=0))


def _size(rw: Rewriter, size: Dim, holders: tuple[Value, ...]) -> Value:
    """The size as a vector. It is read far upstream, since a second reader would keep a value from being fused."""
    if isinstance(size, int):
        return rw.ints([size])
    holder = next(value for value in (*holders[0].block.root.inputs, *holders) if size in (value.dims or ()))
    for _ in range(_LOOK_BACK):
        earlier = holder.producer.inputs if holder.producer else []
        holder = next((value for value in earlier if size in (value.dims or ())), holder)
    axis = (holder.dims or ()).index(size)
    if build.opset(rw) < 15:
        return rw.op("Gather", rw.op("Shape", holder), rw.ints([axis]))
    return rw.op("Shape", holder, start=axis, end=axis + 1)
