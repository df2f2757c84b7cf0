"""Declarations that say what the analysis has proved."""

from __future__ import annotations

from collections.abc import Callable, MutableSequence
from typing import TypeVar

from onnx import TypeProto

from progopt.optimizers.ir import Program, Shape
from progopt.optimizers.ir.dims import Dim
from progopt.optimizers.onnx.facts.shapes.analysis import Analysis
from progopt.optimizers.onnx.model.semantics import onnx_dialect

Entry = TypeVar("Entry")


def analyze_afresh(program: Program) -> Analysis:
    """Analyze without what was learned of the old inputs."""
    dialect = onnx_dialect(program)
    dialect.analysis = None
    dialect.analyze(program)
    analysis: Analysis = dialect.analysis
    return analysis


def input_dim_names(program: Program, analysis: Analysis) -> dict[Dim, str]:
    """The inputs' sizes that have a name which means just them."""
    declared = {size for value in program.main.inputs for size in value.shape or ()}
    return {size: label for label, size in analysis.sizes.items() if label in declared}


def set_shape(declared: TypeProto, shape: Shape) -> None:
    """Dims keep their denotations."""
    proto = declared.tensor_type.shape
    proto.SetInParent()
    if len(proto.dim) != len(shape):
        del proto.dim[:]
        for _ in shape:
            proto.dim.add()
    for dim, size in zip(proto.dim, shape, strict=True):
        if isinstance(size, int):
            dim.dim_value = size
        elif size:
            dim.dim_param = size
        else:
            dim.ClearField("value")


def keep_only(entries: MutableSequence[Entry], is_kept: Callable[[Entry], object]) -> None:
    """Filter a repeated field in place."""
    for index in reversed(range(len(entries))):
        if not is_kept(entries[index]):
            del entries[index]
