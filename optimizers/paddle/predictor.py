"""Ops that Paddle's default predictor gets wrong when they meet, so that no rule may bring them together.

An op that does nothing may be all that keeps them apart. These are faults of Paddle 3.3.1 with oneDNN.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from progopt.optimizers.ir import Op, Value
from progopt.optimizers.paddle.shapes.images import is_channels_last
from progopt.optimizers.paddle.shapes.tensors import aligned
from progopt.optimizers.paddle.signatures import (
    CONVOLUTIONS,
    TRANSPOSED_CONVOLUTIONS,
    UNARY,
    attribute,
    operand,
    plain_name,
)

_CONVOLUTIONS = frozenset([*CONVOLUTIONS, *TRANSPOSED_CONVOLUTIONS, "conv3d", "conv3d_transpose"])
_PRODUCTS = ("matmul", "old_matmul")
_REORDERS = ("assign", "dropout", "reshape", "flatten", "transpose")
# Their results do not take over the memory layout of their operands.
_OWN_LAYOUT = frozenset([*_CONVOLUTIONS, *_PRODUCTS, *_REORDERS])
_CHANNELS_LAST = ("NHWC", "NDHWC")
_MOST_STEPS = 6


def trips_on_replacement(old: Value, new: Value) -> bool:
    if maker := None if new.uses else new.producer:  # A rule has just made it.
        for value in maker.inputs:
            readers = [user for user in value.users if not _only_serves(user, old)]
            if _fuses_wrongly(value, value, maker) or _is_shared_wrongly(value, [maker, *readers]):
                return True
    if _is_fixed(new) and not _is_fixed(old) and _joins_a_convolution(old):
        return True
    return trips(old, new, old.users)


def trips(old: Value, new: Value, readers: Iterable[Op]) -> bool:
    """Whether the predictor may go wrong once these ops read `new` in place of `old`."""
    readers = list(readers)
    if any(_fuses_wrongly(old, new, reader) for reader in readers):
        return True
    return shares_wrongly(old, new, readers) or _misreads_layout(new, readers) or _mixes_formats(old)


def shares_wrongly(old: Value, new: Value, readers: Iterable[Op]) -> bool:
    """The part of `trips` that is about the other readers of `new`."""
    return _is_shared_wrongly(new, [*readers, *(user for user in new.users if not _only_serves(user, old))])


def _only_serves(op: Op, old: Value) -> bool:
    """Whether it goes when `old` does."""
    return op is old.producer or bool(op.outputs and old.producer and op.output.only_user is old.producer)


def _is_shared_wrongly(value: Value, readers: list[Op]) -> bool:
    # PIR's dropout scales its operand in place, whoever else needs it.
    for op in readers:
        if op.type == "1.dropout" and op.attrs.get("mode") != "upscale_in_train":
            return len(set(readers)) > 1 or value.data is not None
    # In ProgramDesc, a factor is fused into a product whose own result is an output too.
    if "fetch" not in [op.type for op in readers] or not _made_by(value, *_PRODUCTS):
        return False
    return any(op.kind in ("scale", "dropout") and not _is_fetched_copy(op) for op in readers)


def _is_fetched_copy(op: Op) -> bool:
    return op.kind == "scale" and attribute(op, "scale") == 1 and any(user.type == "fetch" for user in op.output.users)


def _made_by(value: Value, *kinds: str) -> Op | None:
    return op if (op := value.producer) and op.kind in kinds else None


def _misreads_layout(value: Value, readers: list[Op]) -> bool:
    """A convolution leaves its result in a layout of its own. Most ops pass that on, and some ignore it."""
    sources = _layout_sources(value)
    reached = _layout_readers(readers) if sources else []
    if any(_is_product(op, ("reshape", "transpose")) or plain_name(op) in _PRODUCTS for op in reached):
        return True
    # The layout of a transposed convolution does not go with slices.
    if sources.intersection(TRANSPOSED_CONVOLUTIONS) and any(
        op.kind == "slice" or any(_made_by(each, "slice") and _may_be_image(each) for each in op.inputs)
        for op in reached
    ):
        return True
    if _made_by(value, "slice") and _may_be_image(value):
        others = [each for op in readers for each in op.inputs]
        return any(_layout_sources(each).intersection(TRANSPOSED_CONVOLUTIONS) for each in others)
    # A reshape and a transpose in front of a product are fused into it, so the edit may complete that chain.
    ahead: tuple[str, ...] = ("transpose",)
    if scale := _made_by(value, "scale"):
        value = operand(scale)
    if transpose := _made_by(value, "transpose"):
        value, ahead = operand(transpose), ()
    reshape = _made_by(value, "reshape")
    return bool(reshape and any(_is_product(op, ahead) for op in readers) and _layout_sources(operand(reshape)))


def _is_product(op: Op, after: tuple[str, ...]) -> bool:
    """Whether ops of these kinds lead from this one to a product, with perhaps a factor in front of that."""
    if after:
        return op.kind == after[0] and any(_is_product(user, after[1:]) for user in op.output.users)
    return any(plain_name(each) in _PRODUCTS for each in (op.output.users if op.kind == "scale" else [op]))


def _mixes_formats(old: Value) -> bool:
    """An op that works channels last takes the result of any other oneDNN op for its own format."""
    op = old.producer
    if op is None or not _may_be_image(old) or not getattr(op.block.program.dialect, "has_channels_last", False):
        return False
    return op.kind in _REORDERS or any(_made_by(value, "dropout") for value in op.inputs)


def works_channels_last(op: Op) -> bool:
    return op.attrs.get("data_format") in _CHANNELS_LAST or op.attrs.get("data_layout") in _CHANNELS_LAST


def _may_be_image(value: Value) -> bool:
    return value.dtype is None or (value.dtype.kind not in "iub" and (value.dims is None or len(value.dims) > 3))


def _layout_sources(value: Value) -> set[str]:
    """The kinds of convolution whose layout it may have."""

    def makers(values: list[Value]) -> list[Op]:
        return [maker for each in values if _may_be_image(each) for maker in each.writers]

    if not _may_be_image(value):
        return set()
    return {plain_name(op) for op in _walk(value.writers, lambda op: makers(op.inputs))} & _CONVOLUTIONS


def _layout_readers(readers: list[Op]) -> list[Op]:
    return list(_walk(readers, lambda op: [user for each in op.outputs if _may_be_image(each) for user in each.users]))


def _walk(first: list[Op], onward: Callable[[Op], list[Op]]) -> Iterator[Op]:
    pending, seen = list(first), set()
    while pending:
        if (op := pending.pop()) not in seen:
            seen.add(op)
            yield op
            pending += [] if plain_name(op) in _OWN_LAYOUT else onward(op)


def _fuses_wrongly(old: Value, new: Value, reader: Op) -> bool:
    maker = new.producer
    if maker is None:
        return False
    if reader.kind == "add":
        other = operand(reader, "Y" if operand(reader) is old else "X")
        if plain_name(maker) in _CONVOLUTIONS:  # Any constant is taken for its bias.
            return _is_fixed(other) and not _is_bias(other, maker, reader)
        if maker.kind in _PRODUCTS and len(operand(maker, "Y").dims or ()) < 3:  # They become `fc`, which has no flags.
            return bool(attribute(maker, "transpose_x") or attribute(maker, "transpose_y"))
    # In ProgramDesc, a factor is fused into the weight of an `fc`, and not into its bias.
    return bool(reader.input_slots) and _leads_to_factor(reader) and _is_dense_layer(maker)


def _leads_to_factor(op: Op | None) -> bool:
    if op and op.kind in UNARY:
        op = op.output.only_user
    return bool(op and op.kind == "scale" and attribute(op, "bias") == 0)


def _is_dense_layer(op: Op | None) -> bool:
    if op and op.kind in UNARY:
        op = operand(op).producer
    product = operand(op).producer if op and op.kind == "add" and _is_fixed(operand(op, "Y")) else None
    return bool(product and product.kind in (*_PRODUCTS, "mul"))


def _is_bias(value: Value, convolution: Op, adder: Op) -> bool:
    result = convolution.output.dims
    if not convolution.kind or result is None or value.dims is None or (dims := aligned(adder, value.dims, 4)) is None:
        return False
    wanted = (1, 1, 1, result[3]) if is_channels_last(convolution) else (1, result[1], 1, 1)
    return (1,) * (4 - len(dims)) + dims == wanted


def _is_fixed(value: Value, reach: int = _MOST_STEPS) -> bool:
    """Whether it follows from weights and literals alone."""
    if value.data is not None or not reach or (op := value.producer) is None:
        return value.data is not None
    for each in op.inputs:
        if each.writers and not _is_fixed(each, reach - 1):
            return False
    return plain_name(op) not in ("data", "feed")


def _joins_a_convolution(value: Value, reach: int = _MOST_STEPS) -> bool:
    for user in value.users if reach else ():
        makers = [each.producer for each in user.inputs if each is not value and each.producer]
        if user.kind == "add" and any(plain_name(maker) in _CONVOLUTIONS for maker in makers):
            return True
        others = [each for each in user.inputs if each is not value and each.writers]
        if all(map(_is_fixed, others)) and any(_joins_a_convolution(each, reach - 1) for each in user.outputs):
            return True
    return False
