"""Weights that are stored twice, and ops that are computed twice."""

from collections import ChainMap
from collections.abc import Hashable, MutableMapping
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
    roots = rw.program.roots if rw.dialect.may_share_weights else []
    return sum(_share_weights(root, {}, rw) for root in roots)


def _share_weights(block: Block, seen: MutableMapping[Hashable, Value], rw: Rewriter) -> int:
    """`seen` holds the constants that can be read at this point."""
    stored = [value for value in block.vars.values() if not value.writers]
    shared, data_ops = sum([_share_weight(value, seen, rw) for value in stored]), rw.dialect.data_ops
    for op in block.ops:
        if op.type in data_ops:
            for value in op.outputs:
                shared += _share_weight(value, seen, rw)
        for body in op.blocks:
            shared += _share_weights(body, ChainMap({}, seen), rw)
    return shared


def _share_weight(value: Value, seen: MutableMapping[Hashable, Value], rw: Rewriter) -> bool:
    tensor = value.constant
    if tensor is None or not value.uses:
        return False
    if (first := seen.setdefault(tensor.fingerprint(), value)) is value:
        return False
    for op, _ in value.uses:
        if op.type in rw.dialect.quantizers and not rw.target.allows(Form.SHARED_QUANTIZATION):
            return False
    assert first.data
    if not first.data.same_bits(tensor):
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


class _Seen:
    """The ops of a block so far. Most differ in type or operands, so their attributes are never looked at."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._unexamined: dict[Hashable, list[Op]] = {}
        self._by_settings: dict[Hashable, Op] = {}
        self.sole_readers: dict[Value, Op] = {}  # They can have no twin until that operand gains a reader.

    def add(self, key: Hashable, op: Op) -> None:
        self._unexamined.setdefault(key, []).append(op)

    def recall_readers(self, values: list[Value]) -> None:
        for value in values:
            if op := self.sole_readers.pop(value, None):
                self.add(_key(op, self._dialect), op)

    def twin(self, key: Hashable, op: Op) -> Op | None:
        if (waiting := self._unexamined.get(key)) is None or not self._dialect.is_repeatable(op):
            return None
        for earlier in filter(self._dialect.is_repeatable, waiting):
            self._by_settings.setdefault((key, _settings(earlier, self._dialect)), earlier)
        waiting.clear()
        return self._by_settings.get((key, _settings(op, self._dialect)))


def _share_ops(block: Block, outer: list[_Seen], rw: Rewriter) -> int:
    """`outer` holds the ops that have run before this block does."""
    shared, dialect = 0, rw.dialect
    scopes = [*outer, _Seen(dialect)]
    for op in block.ops:
        if op.blocks:
            shared += sum(_share_ops(body, scopes, rw) for body in op.blocks)
        elif op.type not in dialect.data_ops:
            if operand := _private_operand(op):
                scopes[-1].sole_readers[operand] = op
                continue
            key = _key(op, dialect)
            for seen in scopes:
                seen.recall_readers(op.inputs)
                if (first := seen.twin(key, op)) and first.is_alive and rw.replace_op(op, first.outputs):
                    shared += 1
                    break
            else:
                scopes[-1].add(key, op)
    return shared


def _private_operand(op: Op) -> Value | None:
    for value in op.inputs:
        if len(value.uses) == 1 and value.data is None:
            return value
    return None


def _key(op: Op, dialect: Dialect) -> Hashable:
    keys = [value if value.data is None else _operand_key(value) for value in op.inputs]
    return op.type, frozenset(keys) if op.kind in dialect.commutative_ops else tuple(keys)


def _settings(op: Op, dialect: Dialect) -> Hashable:
    attributes = frozenset((name, _attribute_key(value)) for name, value in dialect.telling_attrs(op).items())
    return tuple(value is ABSENT for value in op.outputs), op.input_slots, op.output_slots, attributes


def _operand_key(value: Value) -> Hashable:
    tensor = value.constant
    return tensor.fingerprint() if tensor and tensor.nbytes <= _MOST_COMPARED_BYTES else value


def _attribute_key(value: Any) -> Hashable:
    if isinstance(value, Tensor):
        return value.fingerprint() if value.nbytes <= SMALL_BYTES else value
    return value if isinstance(value, int | str | bytes) else repr(value)  # To `==`, 0.0 is -0.0.
