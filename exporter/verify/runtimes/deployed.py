"""A runtime as its users run it: from the model's files, with its own optimizations on."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from progopt.optimizers.ir import Array

Inference: TypeAlias = Callable[[Mapping[str, Any]], list["Array"]]


class Job(NamedTuple):
    """What `load` is given, in such a runtime's module. There, `start` imports the runtime and returns its version."""

    files: list[Path]  # The model file first.
    example: Mapping[str, Any]  # An input set, in the model's order.
    outputs: list[str]
    scratch: Path  # An empty folder.
    seconds: float  # For a converter.
    threads: int = 1
    custom_ops: Sequence[Path] = ()  # Libraries for onnxruntime.
    is_plain: bool = False  # In onnxruntime, compute each op as it is written.
