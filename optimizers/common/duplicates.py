"""Weights that are stored twice, and ops that are computed twice."""

import hashlib
from collections import ChainMap
from collections.abc import Hashable
from typing import Any

from progopt.optimizers.ir import ABSENT, Block, Op, Tensor, Value
from progopt.optimizers.ir.tensor import SMALL_BYTES
from progopt.optimizers.registry import EVERY_DIALECT, Family
from progopt.optimizers.rewriter import Rewriter

weights = Family("weights", EVERY_DIALECT)
subexpressions = Family("subexpressions", EVERY_DIALECT)


@weights.whole_pass()
def share_equal_weights(rw: Rewriter) -> int:
    """Store constants with the same type, shape and bits once."""

    def share(block: Block, seen: ChainMap[Hashable, Value]) -> int:
        shared = 0

        def visit(value: Value) -> None:
            nonlocal shared
            if (tensor := value.constant) is None or not value.uses:
                return
            first = seen.setdefault(tensor.fingerprint(), value)
            if first is not value and not (first.constant and first.constant.same_bits(tensor)):
                first = seen.setdefault(_digest(tensor), value)  # Not pair by pair: many can begin alike.
            shared += rw.replace(value, first)

        for value in [value for value in block.vars.values() if not value.writers]:
            visit(value)
        for op in block.ops:
            if op.type in rw.dialect.data_ops:
                visit(op.output)
            for body in op.blocks:
                shared += share(body, seen.new_child())
        return shared

    return sum(share(root, ChainMap()) for root in rw.program.roots)


def _digest(tensor: Tensor) -> Hashable:
    digest = hashlib.sha256()
    for piece in tensor.stream():
        digest.update(piece)
    return tensor.dtype, tensor.shape, digest.digest()


@subexpressions.whole_pass()
def share_equal_ops(rw: Rewriter) -> int:
    """f(x), f(x) -> f(x), computed once"""

    def share(block: Block, outer: list[dict[Hashable, Op]]) -> int:
        shared = 0
        seen: dict[Hashable, Op] = {}
        for op in block.ops:
            if op.blocks:
                shared += sum(share(body, [*outer, seen]) for body in op.blocks)
            elif op.is_alive and op.type not in rw.dialect.data_ops and rw.dialect.is_repeatable(op):
                key = _signature(op)
                first = next((table[key] for table in outer if key in table), None) or seen.setdefault(key, op)
                if first is not op and first.is_alive:
                    shared += rw.replace_op(op, first.outputs)
        return shared

    return sum(share(root, []) for root in rw.program.roots)


def _signature(op: Op) -> Hashable:
    attributes = frozenset((name, _attribute_key(value)) for name, value in op.attrs.items()) if op.attrs else None
    results = tuple(value is ABSENT for value in op.outputs)
    return op.type, tuple(map(_operand_key, op.inputs)), results, op.input_slots, op.output_slots, attributes


def _operand_key(value: Value) -> Hashable:
    tensor = value.constant
    return tensor.fingerprint() if tensor and tensor.nbytes <= 128 else value


def _attribute_key(value: Any) -> Hashable:
    if isinstance(value, Tensor):
        return value.fingerprint() if value.nbytes <= SMALL_BYTES else value
    if isinstance(value, tuple | list):
        return tuple(map(_attribute_key, value))
    return value if isinstance(value, int | str | bytes) else repr(value)  # To `==`, 0.0 is -0.0.
