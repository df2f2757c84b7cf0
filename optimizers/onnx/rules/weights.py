"""Tied weights, stored once."""

import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable

import numpy as np

from progopt.optimizers.host import parallel
from progopt.optimizers.ir import Op, Tensor, Value
from progopt.optimizers.ir.dialect import is_visible
from progopt.optimizers.ir.dims import static
from progopt.optimizers.ir.tensor import Box
from progopt.optimizers.onnx.emit import build, views
from progopt.optimizers.onnx.model.operands import known_data, rank
from progopt.optimizers.registry import Family
from progopt.optimizers.rewriter import Rewriter
from progopt.optimizers.targets import Form

family = Family("weights", "onnx")

_WORTH_AN_OP_BYTES = 1 << 15
_COMPARED_BYTES = 10_000_000  # Not a power of two, or the rows of a piece would compete for the same cache lines.
_CACHED_BYTES = 750_000
_MOST_CANDIDATES = 4
_EMPTY_RESHAPE_OPSET = 14  # Before it, Reshape cannot give back a batch of empty sequences.
_keys: weakref.WeakKeyDictionary[Tensor, Hashable] = weakref.WeakKeyDictionary()


def is_tied_transpose(op: Op) -> bool:
    """Whether folding the op would store a large weight a second time."""
    if op.kind != "Transpose" or len(op.inputs[0].uses) == 1:
        return False
    weight = op.inputs[0].constant
    return weight is not None and weight.nbytes >= _WORTH_AN_OP_BYTES


@family.whole_pass(exact=False)
def share_transposed_weights(rw: Rewriter) -> int:
    """W and a stored copy of its transpose -> W and Transpose(W), or a Gemm that transposes it"""
    values = [value for block in rw.program.blocks for value in block.vars.values()]
    matrices = [value for value in values if value.constant and _is_large_matrix(value.constant) and value.uses]
    shared = 0
    for tied in (group for some in _alike(matrices, _corner) for group in _alike(some, _same_when_transposed)):
        originals = tied[:_MOST_CANDIDATES]
        for copy in reversed(tied):
            # A runtime may sum in another order when the weight is not stored as it is read.
            if all(user.kind in ("MatMul", "Gemm") and rw.may_round(user) for user in copy.users):
                shared += any(_tie(copy, original, rw) for original in originals)
    return shared


def _is_large_matrix(tensor: Tensor) -> bool:
    return len(tensor.shape) == 2 and tensor.nbytes >= _WORTH_AN_OP_BYTES


def _alike(matrices: list[Value], key: Callable[[Tensor], Hashable]) -> list[list[Value]]:
    groups: dict[Hashable, list[Value]] = defaultdict(list)
    for value in matrices:
        groups[key(known_data(value))].append(value)
    return [group for group in groups.values() if len(group) > 1]


def _corner(matrix: Tensor) -> Hashable:
    """It has been read already, and tells most matrices apart."""
    return matrix.head()[:1, :1].tobytes()


def _same_when_transposed(matrix: Tensor) -> Hashable:
    """Its type, its two sizes and a few elements of its diagonal."""
    if matrix not in _keys:
        short, long = sorted(matrix.shape)
        places = [slice(index, index + 1) for index in (short // 2, short - 1)]
        _keys[matrix] = matrix.dtype, short, long, *(matrix.read((place, place)).tobytes() for place in places)
    return _keys[matrix]


def _tie(copy: Value, original: Value, rw: Rewriter) -> bool:
    stored, weight = known_data(copy), known_data(original)
    if copy is original or not original.uses or stored.shape != weight.shape[::-1]:
        return False
    if not all(is_visible(original, user.block) for user in copy.users):
        return False
    as_gemm = not rw.target.allows(Form.TRANSPOSED_WEIGHT)
    if as_gemm and not all(_can_be_gemm(user, copy, rw) for user in copy.users):
        return False
    if not _is_transpose(stored, weight):
        return False
    if original.producer:  # A Constant op, which must now come before the copy's readers too.
        rw.move_to_front(original.producer)
    for user, index in list(copy.uses):
        if as_gemm:
            rw.replace(user.output, _product_with_transpose(user, original, rw))
        else:
            rw.set_input(user, index, rw.op("Transpose", original, perm=(1, 0)))
    return True


def _can_be_gemm(product: Op, weight: Value, rw: Rewriter) -> bool:
    if product.inputs.count(weight) > 1 or product.inputs[1] is not weight or not rw.can_make("Gemm", weight.dtype):
        return False
    return product.kind == "Gemm" or (build.opset(rw) >= _EMPTY_RESHAPE_OPSET and rank(product.inputs[0]) is not None)


def _product_with_transpose(product: Op, original: Value, rw: Rewriter) -> Value:
    """As a Gemm, for which onnxruntime's int8 quantizer makes the transposed copy again."""
    x, dims = product.inputs[0], product.output.dims
    if product.kind == "Gemm":
        return rw.rebuild(product, x, original, *product.inputs[2:], transB=int(not product.attrs.get("transB")))
    if rank(x) == 2:
        return rw.op("Gemm", x, original, transB=1)
    columns, depth = static(original.dims) or ()
    rows = rw.op("Gemm", rw.op("Reshape", x, rw.ints([-1, depth])), original, transB=1)
    lead = rw.op("Slice", rw.op("Shape", x), rw.ints([0]), rw.ints([-1]))
    target = rw.op("Concat", lead, rw.ints([columns]), axis=0)
    return views.reshape(rw, rows, dims) or rw.op("Reshape", rows, target, allowzero=1)


def _is_transpose(first: Tensor, second: Tensor) -> bool:
    wide, tall = sorted([first, second], key=lambda matrix: matrix.shape[0])  # So that both are read in long runs.
    bits = np.dtype(f"u{tall.dtype.itemsize}" if tall.dtype.itemsize <= 8 else "V16")
    differing: list[Box] = []

    def compare(box: Box) -> parallel.Job:
        if not differing:
            mirrored = wide.read(box[::-1]).view(bits).T
            step = max(1, _CACHED_BYTES * len(mirrored) // mirrored.nbytes)
            for start in range(0, len(mirrored), step):
                strip, top = mirrored[start : start + step], box[0].start + start
                if not np.array_equal(tall.read((slice(top, top + len(strip)), box[1])).view(bits), strip):
                    differing.append(box)
        yield

    parallel.run_jobs([compare((slice(0, min(wide.shape[0], 8)),) * 2)])  # A corner settles most pairs.
    parallel.run_jobs(map(compare, tall.boxes(_COMPARED_BYTES)))
    return not differing
