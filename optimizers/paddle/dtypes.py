"""Paddle's names and numbers for element types."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from progopt.optimizers.errors import UsageError
from progopt.optimizers.ir import DType, Tensor, Value
from progopt.optimizers.ir.declared import type_text

# Kinds of variable. In ProgramDesc they share one enum with the element types.
DENSE, FEED_LIST, FETCH_LIST = 7, 9, 10
UNSTORED_KINDS = frozenset([FEED_LIST, FETCH_LIST, 15, 17])  # The last two are readers and raw variables.

_TYPES = [
    (0, "bool", np.bool_), (1, "i16", np.int16), (2, "i32", np.int32), (3, "i64", np.int64), (4, "f16", np.float16),
    (5, "f32", np.float32), (6, "f64", np.float64), (20, "ui8", np.uint8), (21, "i8", np.int8),
    (22, "bf16", ml_dtypes.bfloat16), (23, "c64", np.complex64), (24, "c128", np.complex128),
    (32, "f8e4m3fn", ml_dtypes.float8_e4m3fn), (33, "f8e5m2", ml_dtypes.float8_e5m2), (36, "ui16", np.uint16),
    (37, "ui32", np.uint32), (38, "ui64", np.uint64),
]  # fmt: skip
_BY_CODE: dict[int, DType] = {code: np.dtype(scalar) for code, _, scalar in _TYPES}
_BY_PIR: dict[str, DType] = {f"0.t_{name}": np.dtype(scalar) for _, name, scalar in _TYPES}
_CODES = {dtype: code for code, dtype in _BY_CODE.items()}
_PIR_NAMES = {dtype: name for name, dtype in _BY_PIR.items()}

from_code = _BY_CODE.get
from_pir = _BY_PIR.get


def to_code(dtype: DType) -> int:
    return _CODES[_known(dtype)]


def to_pir(dtype: DType) -> str:
    return _PIR_NAMES[_known(dtype)]


def _known(dtype: DType) -> DType:
    if dtype not in _CODES:
        raise UsageError(f"Paddle cannot store the type {dtype}", "Use a numpy dtype of numbers or booleans.")
    return dtype


def describe(tensor: Tensor | Value) -> str:
    return type_text(tensor.dtype, tensor.shape or ())
