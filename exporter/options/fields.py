"""The options of an export, as the command line and `progopt.export` take them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import field
from pathlib import Path

from progopt.optimizers.host.records import FrozenRecord


class Options(FrozenRecord):
    """With their defaults."""

    verify: bool | None = None  # None: where a runtime can run the source.
    sample: Sequence[Path] = ()
    atol: float | None = None
    rtol: float | None = None
    seed: int = 0
    custom_ops: Sequence[Path] = ()

    target: str | None = None  # None: the baseline's, else portable.
    avoid_op: Sequence[str] = ()  # No flag sets it: what a gate forbids and a rule turned out to make.
    normalize_only: bool = False
    skip: Sequence[str] = ()
    only: Sequence[str] = ()
    passes: Sequence[str] = ()
    keep_output_names: bool = False
    keep_stack_traces: bool = False

    dim: Mapping[str, int] = field(default_factory=dict)
    input_shape: Mapping[str, Sequence[int]] = field(default_factory=dict)
    batch: int | str | None = None  # A name opens it.
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    opset: int | None = None
    fp16: bool = False
    keep_float: Sequence[str] = ()
    quantize: str | None = None  # "int8" or "int4".
    calibrate: Sequence[Path] = ()
    max_error: float | None = None
    external_data: bool | None = None  # None: as the source, and external past 2 GB.

    check: bool = False
    max_ops: int | None = None
    max_size: int | None = None  # In bytes.
    max_latency: float | None = None  # The result's time over the source's.
    forbid_op: Sequence[str] = ()
    baseline: Path | None = None
    update_baseline: bool = False

    all: bool = False
    output: str | None = None  # Text, because a trailing slash names a folder.
    report: Sequence[Path] = ()
    json: bool = False
    bench: bool = False
    profile: bool = False

    @property
    def is_lossy(self) -> bool:
        """Whether the result is judged by its error, and not by a tolerance."""
        return self.quantize is not None or self.max_error is not None
