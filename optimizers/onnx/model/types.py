"""ONNX element types and declared shapes, as numpy dtypes and tuples."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
from onnx import TensorProto, TypeProto, helper

from progopt.optimizers.ir import DType, Shape

_NATIVE_NAMES = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 complex64 complex128".split()  # noqa: SIM905
_NATIVE: dict[int, DType] = {
    **{TensorProto.DataType.Value(name.upper()): np.dtype(name) for name in _NATIVE_NAMES},
    TensorProto.FLOAT: np.dtype(np.float32),
    TensorProto.DOUBLE: np.dtype(np.float64),
    TensorProto.STRING: np.dtype(object),
}
_NATIVE_CODES = {dtype: code for code, dtype in _NATIVE.items()}
CODES = frozenset(TensorProto.DataType.values()) - {TensorProto.UNDEFINED}


class _Dtypes(Mapping[int, DType]):
    """By code. Those that numpy lacks come from a library, which most runs need not load."""

    def __getitem__(self, code: int) -> DType:
        return helper.tensor_dtype_to_np_dtype(code) if code not in _NATIVE and code in CODES else _NATIVE[code]

    def __iter__(self) -> Iterator[int]:
        return iter(CODES)

    def __len__(self) -> int:
        return len(CODES)


DTYPES = _Dtypes()
# Types with several elements in a byte, such as INT4 and FLOAT6E2M3.
PACKED_BITS = {
    code: bits
    for name, code in TensorProto.DataType.items()
    for bits in (2, 4, 6)
    if name.endswith(f"INT{bits}") or name.startswith(f"FLOAT{bits}E")
}

BOOL, UINT8, INT32, INT64 = np.dtype(np.bool_), np.dtype(np.uint8), np.dtype(np.int32), np.dtype(np.int64)
FLOAT16, FLOAT32, FLOAT64 = np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.float64)


def code_of(dtype: DType) -> int:
    return _NATIVE_CODES.get(dtype) or helper.np_dtype_to_tensor_dtype(dtype)


def is_float(dtype: DType | None) -> bool:
    """Whether it is float16, float32 or float64."""
    return dtype is not None and dtype.char in "efd"


def is_integer(dtype: DType | None) -> bool:
    return dtype is not None and dtype.kind in "iu"


def is_plain_number(dtype: DType | None) -> bool:
    """Whether it is bool, or an integer or float that numpy has itself."""
    return dtype is not None and dtype.char in "?bBhHiIlLqQefd"


def same_dtype(first: DType | None, second: DType | None) -> bool:
    return first is not None and second is not None and first == second


def declared_type(declared: TypeProto) -> tuple[DType | None, Shape | None]:
    """The dtype and shape of a tensor type. Other types, such as sequences, have neither."""
    tensor = declared.tensor_type
    dtype = DTYPES.get(tensor.elem_type)
    if not tensor.HasField("shape"):
        return dtype, None
    return dtype, tuple(
        dim.dim_value if dim.HasField("dim_value") else str(dim.dim_param) or None for dim in tensor.shape.dim
    )


def type_proto(dtype: DType, shape: Shape | None) -> TypeProto:
    return helper.make_tensor_type_proto(code_of(dtype), shape)
