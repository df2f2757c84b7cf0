"""The refusals that both Paddle readers share."""

import math
from pathlib import Path

from progopt.optimizers import limits
from progopt.optimizers.errors import ModelError
from progopt.optimizers.ir import Value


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
    shape = value.shape or ()
    if len(shape) > limits.RANK:
        raise damaged(path, f"'{value.name}' has {len(shape)} axes, and the limit is {limits.RANK}")
    width = value.dtype.itemsize if value.dtype is not None else 1
    sizes = [abs(int(size or 1)) for size in shape]
    is_too_large = value.persistable and width * math.prod(sizes) > limits.TENSOR_BYTES
    if is_too_large or max(sizes, default=0) >= 1 << 63:
        raise damaged(path, f"'{value.name}' is declared larger than the limit of {limits.TENSOR_BYTES:,} bytes")
