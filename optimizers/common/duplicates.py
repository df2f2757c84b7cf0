"""Weights that are stored twice, and ops that are computed twice."""

from collections import ChainMap
from collections.abc import Hashable
from typing import Any

from progopt.optimizers.ir import ABSENT, Block, Dialect, Op, Tensor, Value
from progopt.optimizers.ir.tensor import SMALL_BYTES
from progopt.optimizers.registry import EVERY_DIALECT, Family
from progopt.optimizers.rewriter import Rewriter
from progopt.optimizers.targets import Form

weights = Family("weights", EVERY_DIALECT)
subexpressions = Family("subexpressions", EVERY_DIALECT)

_MOST_COMPARED_BYTES = 128  # Operands up to this size are compared by value.


@weights.whole_pass()
def share_equal_weights(rw: Rewriter) -> int:
    """Store constants with the same type, shape and bits once."""
    return sum(_share_weights(root, ChainMap(), rw) for root in rw.program.roots)


def _share_weights(block: Block, seen: ChainMap[Hashable, Value], rw: Rewriter) -> int:
    """`seen` holds the constants that can be read at this point."""
    stored = [value for value in block.vars.values() if not value.writers]
    shared = sum(_share_weight(value, seen, rw) for value in stored)
    for op in block.ops:
        if op.type in rw.dialect.data_ops:
            shared += sum(_share_weight(value, seen, rw) for value in op.outputs)
        for body in op.blocks:
            shared += _share_weights(body, seen.new_child(), rw)
    return shared


def _share_weight(value: Value, seen: ChainMap[Hashable, Value], rw: Rewriter) -> bool:
    tensor = value.constant
    if tensor is None or not value.uses:
        return False
    if not rw.target.allows(Form.SHARED_QUANTIZATION) and any(op.type in rw.dialect.quantizers for op in value.users):
        return False
    first = seen.setdefault(tensor.fingerprint(), value)
    if first is not value and not (first.constant and first.constant.same_bits(tensor)):
        first = seen.setdefault(_digest(tensor), value)  # Not pair by pair: many can begin alike.
    return rw.replace(value, first)


def _digest(tensor: Tensor) -> Hashable:
    import hashlib

    digest = hashlib.sha256()
    for piece in tensor.stream():
        digest.update(piece)
    return tensor.dtype, tensor.shape, digest.digest()


@subexpressions.whole_pass()
def share_equal_ops(rw: Rewriter) -> int:
    """f(x), f(x) -> f(x), computed once"""
    return sum(_share_ops(root, [], rw) for root in rw.program.roots)


def _share_ops(block: Block, outer: list[dict[Hashable, Op]], rw: Rewriter) -> int:
    """`outer` holds the ops that have run before this block does."""
    shared = 0
    seen: dict[Hashable, Op] = {}
    for op in block.ops:
        if op.blocks:
            shared += sum(_share_ops(body, [*outer, seen], rw) for body in op.blocks)
            continue
        if not op.is_alive or op.type in rw.dialect.data_ops or not rw.dialect.is_repeatable(op):
            continue
        key = _signature(op, rw.dialect)
        first = next((table[key] for table in outer if key in table), None) or seen.setdefault(key, op)
        if first is not op and first.is_alive and rw.replace_op(op, first.outputs):
            shared += 1
    return shared


def _signature(op: Op, dialect: Dialect) -> Hashable:
    attrs = dialect.telling_attrs(op)
    attributes = frozenset((name, _attribute_key(value)) for name, value in attrs.items()) if attrs else None
    keys = map(_operand_key, op.inputs)
    operands = frozenset(keys) if op.kind in dialect.commutative_ops else tuple(keys)
    return (
        op.type,
        operands,
        tuple(value is ABSENT for value in op.outputs),
        op.input_slots,
        op.output_slots,
        attributes,
    )


def _operand_key(value: Value) -> Hashable:
    tensor = value.constant
    return tensor.fingerprint() if tensor and tensor.nbytes <= _MOST_COMPARED_BYTES else value


def _attribute_key(value: Any) -> Hashable:
    if isinstance(value, Tensor):
        return value.fingerprint() if value.nbytes <= SMALL_BYTES else value
    if isinstance(value, tuple | list):
        return tuple(map(_attribute_key, value))
    return value if isinstance(value, int | str | bytes) else repr(value)  # To `==`, 0.0 is -0.0.
