"""Types and shapes as models declare them. It imports nothing heavy, so that any layer can print one."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from progopt.optimizers.ir.tensor import DType

_PLACEHOLDERS = frozenset(["", "?", "*", "-1", "none", "dynamic", "unknown", "unk"])


def is_dim_name(dim: object) -> bool:
    """Whether a declared dim is a name, and not one of the placeholders that exporters write for any size."""
    return isinstance(dim, str) and dim.strip().lower() not in _PLACEHOLDERS


def dtype_name(dtype: DType | str | None) -> str | None:
    return dtype if dtype is None or isinstance(dtype, str) else _name_of(dtype)


@functools.cache  # numpy spells it anew each time.
def _name_of(dtype: DType) -> str:
    return "string" if dtype.kind in "OUS" else dtype.name


def type_text(dtype: DType | str | None, shape: Iterable[object] | None) -> str:
    """Such as `float32[batch,3]`. What is not declared shows as `?`."""
    dims = "" if shape is None else f"[{','.join('?' if size is None else str(size) for size in shape)}]"
    return f"{dtype_name(dtype) or '?'}{dims}"
