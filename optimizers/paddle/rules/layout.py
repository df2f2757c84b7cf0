"""Ops that only move elements."""

from progopt.optimizers.ir import Op, Value
from progopt.optimizers.ir.dims import static
from progopt.optimizers.paddle import predictor
from progopt.optimizers.paddle.family import PaddleFamily
from progopt.optimizers.paddle.semantics import paddle_dialect
from progopt.optimizers.paddle.shapes.tensors import permutation, reshape_target, slice_bounds
from progopt.optimizers.paddle.signatures import attribute, operand, position, spelled
from progopt.optimizers.registry import Phase
from progopt.optimizers.rewriter import Rewriter

family = PaddleFamily("layout")
RESHAPES = ("reshape", "flatten", "squeeze", "unsqueeze")


def source_op(value: Value, *kinds: str) -> Op | None:
    """The op of one of these kinds that makes `value`, if its own operand still holds the same later on."""
    op = value.producer
    return op if op and op.kind in kinds and value is op.output and not operand(op).is_mutable else None


def feed(op: Op, role: str, value: Value, rw: Rewriter) -> bool:
    """Give the op another operand, unless that would trip Paddle's predictor."""
    index = position(op, role)
    assert index is not None
    if predictor.trips(op.inputs[index], value, [op]):
        return False
    rw.set_input(op, index, value)
    return True


@family.rule("transpose")
def merge_transposes(op: Op, rw: Rewriter) -> Value | None:
    """transpose(transpose(x, p), q) -> transpose(x, p[q]), or x"""
    if (perm := permutation(op)) is None:
        return None
    x, inner = operand(op), source_op(operand(op), "transpose")
    if inner and inner.block is op.block and len(first := permutation(inner) or []) == len(perm):
        x, perm = operand(inner), [first[axis] for axis in perm]
    if perm == sorted(perm) and rw.dialect.can_replace(op.output, x):
        return x
    if x is operand(op) or not operand(op).only_user:
        return None
    return paddle_dialect(rw).build(rw, "transpose", x, perm=tuple(perm))


@family.rule("reshape")
def merge_reshapes(op: Op, rw: Rewriter) -> Value | None:
    """reshape(reshape(x), target) -> reshape(x, target)"""
    inner, target = source_op(operand(op), *RESHAPES), static(reshape_target(op))
    if inner is None or inner.block is not op.block or not inner.output.only_user:
        return None
    if not target or 0 in target or any(result.uses for result in op.outputs[1:]):  # A 0 copies a size of the operand.
        return None
    feed(op, "X", operand(inner), rw)
    return None


@family.rule("matmul", exact=False)
def fold_transpose_into_matmul(op: Op, rw: Rewriter) -> Value | None:
    """matmul(x, transpose(y, last two axes)) -> matmul(x, y, transpose_y), for a batch of matrices y"""
    # Paddle's predictor fuses a product with a matrix and its bias into `fc`, and then ignores the flags.
    if len(operand(op, "Y").dims or ()) < 3:
        return None
    for role, flag in (("X", "transpose_x"), ("Y", "transpose_y")):
        inner = source_op(operand(op, role), "transpose")
        if inner is None or inner.block is not op.block or not inner.output.only_user:
            continue
        perm = permutation(inner) or []
        swaps_last_two = perm == [*range(len(perm) - 2), len(perm) - 1, len(perm) - 2]
        if swaps_last_two and feed(op, role, operand(inner), rw):
            rw.set_attrs(op, **spelled(op.type, **{flag: not attribute(op, flag)}))
            break
    return None


@family.whole_pass(Phase.FUSE)
def merge_slices_into_unstack(rw: Rewriter) -> int:
    """x[0], x[1], ..., x[n-1] -> unstack(x)"""
    merged = 0
    for block in rw.program.blocks:
        groups: dict[tuple[Value, int], dict[int, Op]] = {}
        for op in block.ops:
            if op.kind == "slice" and (picked := _picked_index(op)):
                groups.setdefault((operand(op), picked[0]), {}).setdefault(picked[1], op)
        for (_, axis), slices in groups.items():
            first = next(iter(slices.values()))
            x = operand(first)  # An earlier merge may have replaced it.
            if len(slices) < 2 or (x.dims or ())[axis : axis + 1] != (len(slices),):
                continue
            parts = paddle_dialect(rw).build_unstack(rw, x, axis, len(slices))
            merged += rw.replace_all([(slices[index].output, part) for index, part in enumerate(parts)])
    return merged


def _picked_index(op: Op) -> tuple[int, int] | None:
    """The axis and the index, if the slice takes one index of a static axis and drops that axis."""
    x, bounds = operand(op), slice_bounds(op)
    dims = x.dims or ()
    if len(dims) < 2 or str(x.dtype) not in ("float32", "float64"):
        return None
    if not bounds or len(bounds) != 1 or attribute(op, "decrease_axis") != (bounds[0][0],):
        return None
    axis, start, end = bounds[0]
    if not 0 <= axis < len(dims) or not isinstance(size := dims[axis], int):
        return None
    picked = range(size)[start:end]
    return (axis, picked[0]) if len(picked) == 1 else None
