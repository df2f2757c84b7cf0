"""The results of an op whose operands are all known."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from progopt.optimizers import limits
from progopt.optimizers.ir import ABSENT, Op, Tensor, Value
from progopt.optimizers.ir.dims import static
from progopt.optimizers.ir.spill import spilled
from progopt.optimizers.onnx.folding import pieces
from progopt.optimizers.onnx.folding.kernels import KERNELS, may_differ_in_last_place
from progopt.optimizers.onnx.model.op_sets import CALL, QUANTIZATION_PAIR
from progopt.optimizers.onnx.model.semantics import onnx_dialect
from progopt.optimizers.rewriter import Rewriter

if TYPE_CHECKING:
    from progopt.optimizers.onnx.folding.runtime import RuntimeFolder

_MOST_RECIPE_STEPS = 12  # A recipe that is read twice at each step doubles its cost each time.
_NOT_FOLDED = QUANTIZATION_PAIR | {"Constant", "Identity", CALL}
_ON_CONTAINERS = ("Sequence", "SplitToSequence", "ConcatFromSequence", "Optional")


def is_foldable(op: Op, rw: Rewriter) -> bool:
    dialect = onnx_dialect(rw)
    if op.blocks or op.kind in _NOT_FOLDED or op in dialect.unfoldable:
        return False
    if any(not dialect.can_write_constant(value.dtype) and value.is_output for value in op.outputs):
        return False
    return not op.kind.startswith(_ON_CONTAINERS) and dialect.is_deterministic(op)


def planned_bytes(value: Value) -> int | None:
    """The size that a result will have, if that is known before it is computed."""
    shape = static(value.dims)
    if shape is None or value.dtype is None or value.dtype.hasobject:
        return None
    return math.prod(shape) * value.dtype.itemsize


def evaluate(op: Op, data: Mapping[Value, Tensor], rw: Rewriter) -> dict[Value, Tensor] | None:
    """The data of the results that are read. An op that cannot be evaluated is not tried again."""
    results = _from_table(op, data, rw) or _from_runtime(op, data, rw) or []
    found = {value: tensor for value, tensor in zip(op.outputs, results, strict=False) if value.uses and tensor}
    if all(value in found and _is_as_inferred(value, found[value]) for value in op.outputs if value.uses):
        return found
    onnx_dialect(rw).unfoldable.add(op)
    return None


def _is_as_inferred(value: Value, tensor: Tensor) -> bool:
    return (value.dtype is None or value.dtype == tensor.dtype) and static(value.dims) in (None, tensor.shape)


def _has_kernel(op: Op, operands: Sequence[Tensor], rw: Rewriter) -> bool:
    if op.kind not in KERNELS or any(tensor.dtype.hasobject for tensor in operands):
        return False
    return rw.may_round(op) or not may_differ_in_last_place(op, operands)


def _from_table(op: Op, data: Mapping[Value, Tensor], rw: Rewriter) -> list[Tensor | None] | None:
    shape = static(op.output.dims)
    operands = [data[value] for value in op.inputs if value is not ABSENT]
    if not _has_kernel(op, operands, rw) or shape is None or math.prod(filter(None, shape)) > limits.TENSOR_BYTES:
        return None
    result = KERNELS[op.kind](op, operands, shape)
    results = [] if result is None else [result] if isinstance(result, Tensor) else result
    reads_often = op.kind == "Gather" and operands[0].depth  # It would run that recipe for each run of indices.
    if sum(tensor.depth for tensor in operands) <= _MOST_RECIPE_STEPS and not reads_often:
        return [*results]
    return [spilled(tensor) if tensor.nbytes <= most_result_bytes(rw) else None for tensor in results]


def _from_runtime(op: Op, data: Mapping[Value, Tensor], rw: Rewriter) -> list[Tensor | None] | None:
    operands = {value: data[value] for value in op.inputs if value is not ABSENT}
    is_cut = pieces.is_worth_cutting(op, operands)
    if any(
        (planned_bytes(value) or 0) > (most_result_bytes(rw) if is_cut else limits.FOLD_BYTES) for value in op.outputs
    ):
        return None
    folder = _folder(rw)
    if is_cut:
        return [pieces.in_pieces(op, operands, folder.run)]
    return [tensor and spilled(tensor) for tensor in folder.run(op, operands) or ()]


def start_runtime_if_needed(rw: Rewriter) -> None:
    """Where an op on constants plainly has no kernel. The runtime takes longer to start than most rules to run."""
    for op in rw.program.main.ops:
        if (
            op.inputs
            and op.inputs[0].data
            and op.kind
            and op.output.uses
            and all(value.constant for value in op.inputs)
        ):
            operands = [value.data for value in op.inputs if value.data]
            if op.output.content is None and not _has_kernel(op, operands, rw) and is_foldable(op, rw):
                with suppress(OSError, MemoryError):  # The fold itself would meet the same, and deal with it.
                    _folder(rw).start()
                return


def _folder(rw: Rewriter) -> RuntimeFolder:
    from progopt.optimizers.onnx.folding.runtime import RuntimeFolder

    dialect = onnx_dialect(rw)
    folder: RuntimeFolder = dialect.folder or RuntimeFolder(dialect.opsets, most_result_bytes(rw))
    dialect.folder = folder
    return folder


def most_result_bytes(rw: Rewriter) -> float:
    """About the size of all the weights. A larger result could not be stored, so it is not worth computing."""
    return max(limits.FOLD_BYTES, rw.growth_allowance / limits.GROWTH_SHARE)
