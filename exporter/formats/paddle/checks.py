"""The refusals that both Paddle readers share."""

import functools
import math
from pathlib import Path

from progopt.optimizers import limits
from progopt.optimizers.errors import ModelError
from progopt.optimizers.ir import Shape, Value


def damaged(path: Path, reason: str) -> ModelError:
    return ModelError(f"cannot read {path}: {reason}", "Check that it was copied in full, or export the model again.")


def check_op_count(path: Path, count: int) -> None:
    if count > limits.OPS:
        raise ModelError(f"{path} has more ops than the limit of {limits.OPS:,}", "Split the model.")


def check_depth(path: Path, depth: int) -> None:
    if depth > limits.NESTING_DEPTH:
        raise ModelError(
            f"{path} nests blocks deeper than the limit of {limits.NESTING_DEPTH}", "Flatten its control flow."
        )


def check_shape(path: Path, value: Value) -> None:
    width = value.dtype.itemsize if value.dtype is not None else 1
    if fault := _fault_of(value.shape or (), width if value.persistable else 0):
        raise damaged(path, f"'{value.name}' {fault}")


@functools.lru_cache
def _fault_of(shape: Shape, stored_bytes_per_element: int) -> str:
    if len(shape) > limits.RANK:
        return f"has {len(shape)} axes, and the limit is {limits.RANK}"
    sizes = [abs(int(size or 1)) for size in shape]
    if stored_bytes_per_element * math.prod(sizes) > limits.TENSOR_BYTES or max(sizes, default=0) >= 1 << 63:
        return f"is declared larger than the limit of {limits.TENSOR_BYTES:,} bytes"
    return ""
