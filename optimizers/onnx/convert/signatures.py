"""Whether an op's operands fit a schema, and whether onnxruntime has a kernel for it."""

from __future__ import annotations

import functools
import os
from collections import defaultdict
from collections.abc import Iterator

from onnx import TensorProto, defs

from progopt.optimizers.ir import ABSENT, DType, Op, Value
from progopt.optimizers.onnx.model.types import code_of

_OPEN_END = (1 << 31) - 1


def type_name(dtype: DType) -> str:
    return f"tensor({TensorProto.DataType.Name(code_of(dtype)).lower()})"


@functools.cache
def _formals(schema_key: tuple[str, int, str]) -> tuple[list[tuple[str, frozenset[str]]], ...]:
    schema = defs.get_schema(*schema_key)
    return tuple(
        [(formal.type_str if formal.is_homogeneous else "", frozenset(formal.types)) for formal in side]
        for side in (schema.inputs, schema.outputs)
    )


def typed_operands(op: Op, schema: defs.OpSchema) -> Iterator[tuple[Value, str, frozenset[str]]]:
    """Each input, then each output, with the type variable that it must agree with and the types that it may have."""
    sides = _formals((schema.name, schema.since_version, schema.domain))
    for values, formals in zip((op.inputs, op.outputs), sides, strict=True):
        for index, value in enumerate(values):
            if value is not ABSENT and formals:
                yield value, *formals[min(index, len(formals) - 1)]


def runtime_lacks(op_type: str, version: int) -> bool:
    """Whether onnxruntime has kernels for the op, but none for this version of it."""
    ranges = _kernel_versions().get(op_type, ())
    return bool(ranges) and not any(first == version or first < version <= last < _OPEN_END for first, last in ranges)


def newest_runtime_opset() -> int:
    return max(first for ranges in _kernel_versions().values() for first, _ in ranges)


@functools.cache
def _kernel_versions() -> dict[str, list[tuple[int, int]]]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from onnxruntime.capi import _pybind_state

    versions = defaultdict(list)
    for kernel in _pybind_state.get_all_opkernel_def():
        if not kernel.domain and kernel.provider == "CPUExecutionProvider":
            versions[kernel.op_name].append(kernel.version_range)
    return versions
