"""Tied weights, stored once."""

from collections import defaultdict

from progopt.optimizers.ir import Op, Value, lazy
from progopt.optimizers.ir.dialect import is_visible
from progopt.optimizers.registry import Family
from progopt.optimizers.rewriter import Rewriter

family = Family("weights", "onnx")

_WORTH_AN_OP_BYTES = 1 << 15
_MOST_CANDIDATES = 4


def is_tied_transpose(op: Op) -> bool:
    weight = op.inputs[0].constant
    return (
        op.kind == "Transpose"
        and weight is not None
        and weight.nbytes >= _WORTH_AN_OP_BYTES
        and len(op.inputs[0].uses) > 1
    )


@family.whole_pass()
def share_transposed_weights(rw: Rewriter) -> int:
    """W and a stored copy of its transpose -> W and Transpose(W)"""
    by_corners: dict[object, list[Value]] = defaultdict(list)
    for block in rw.program.blocks:
        for value in block.vars.values():
            tensor = value.constant
            if tensor and value.uses and len(tensor.shape) == 2 and tensor.nbytes >= _WORTH_AN_OP_BYTES:
                diagonal = [
                    tensor.read((slice(i, i + 1),) * 2) for i in {0, min(tensor.shape) // 2, min(tensor.shape) - 1}
                ]
                if not tensor.dtype.hasobject:
                    by_corners[tensor.dtype, *sorted(tensor.shape), *(each.tobytes() for each in diagonal)].append(
                        value
                    )
    shared = 0
    for values in by_corners.values():
        for copy in reversed(values) if len(values) > 1 else ():
            if all(user.kind in ("MatMul", "Gemm") for user in copy.users):
                originals = [value for value in values if value is not copy and value.uses][:_MOST_CANDIDATES]
                shared += any(_tie(copy, original, rw) for original in originals)
    return shared


def _tie(copy: Value, original: Value, rw: Rewriter) -> bool:
    stored, weight, users = copy.constant, original.constant, copy.users
    if not stored or not weight or stored.shape != weight.shape[::-1]:
        return False
    if not all(is_visible(original, user.block) for user in users) or not stored.same_bits(
        lazy.transposed(weight, (1, 0))
    ):
        return False
    if original.producer:  # A Constant op, which must now come before the copy's readers too.
        original.block.move(original.producer, original.block.exit.next)
    for user, index in list(copy.uses):
        rw.anchor = user
        rw.set_input(user, index, rw.op("Transpose", original, perm=(1, 0)))
    return True
