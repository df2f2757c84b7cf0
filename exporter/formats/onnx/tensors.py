"""TensorProtos as tensors whose large data stays in its file."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np
from google.protobuf.message import Message
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from progopt.exporter.formats.base import companion
from progopt.exporter.formats.mistakes import LFS_FIX, LFS_POINTER
from progopt.exporter.formats.onnx import wire
from progopt.optimizers import limits
from progopt.optimizers.errors import ModelError
from progopt.optimizers.ir import Array, ArrayTensor, DType, Tensor
from progopt.optimizers.ir.declared import type_text
from progopt.optimizers.ir.files import FileTensor, SourceFile
from progopt.optimizers.onnx.model.types import CODES, DTYPES, FLOAT32, FLOAT64, PACKED_BITS

EXTERNAL = TensorProto.EXTERNAL

_Kind = TypeVar("_Kind", bound=Message)
_WHOLE_TYPES = CODES - PACKED_BITS.keys()
_BYTE = np.dtype(np.uint8)
_DAMAGED = "The file is damaged. Copy or export the model again."
_PACKED_FIELDS: dict[str, DType] = {"float_data": FLOAT32, "double_data": FLOAT64}
_FIELDS_OF_FLOATS: dict[int, str] = {
    **dict.fromkeys([TensorProto.FLOAT, TensorProto.COMPLEX64], "float_data"),
    **dict.fromkeys([TensorProto.DOUBLE, TensorProto.COMPLEX128], "double_data"),
}
# Where the numbers stand as they are. Other types are packed into one of these fields.
_OWN_FIELDS: dict[int, str] = {
    TensorProto.FLOAT: "float_data",
    **dict.fromkeys([TensorProto.INT8, TensorProto.UINT8, TensorProto.INT32], "int32_data"),
    TensorProto.INT64: "int64_data",
}


def is_readable(proto: TensorProto) -> bool:
    """Other tensors are carried along as bytes."""
    return proto.data_type in _WHOLE_TYPES and not proto.HasField("segment")


class TensorReader:
    def __init__(self, path: Path, file: SourceFile, ranges: list[tuple[int, int]]) -> None:
        self._path, self._file, self._ranges = path, file, ranges
        self._is_claimed = [False] * len(ranges)
        self._held: list[tuple[TensorProto, str, Tensor]] = []
        self.data_files: dict[str, SourceFile] = {}

    def read(self, proto: TensorProto, name: str) -> Tensor:
        tensor = self._read(proto, name)
        tensor.record = proto
        return tensor

    def _check_all_claimed(self, model: Message) -> None:
        """No token may be left to be written. One that a later value of its field replaced is gone already."""
        if not all(self._is_claimed):
            left = (part for part in wire.between_tokens(model.SerializeToString()) if isinstance(part, int))
            if not all(self._is_claimed[index] for index in left):
                raise ModelError(f"{self._path.name} holds a tensor whose data is stored twice", _DAMAGED)

    def pull_in(self, message: Message) -> None:
        """Have `finish` fill in the tensors in the rare places that the IR does not enter, such as sparse ones."""
        for sparse in messages_in(message, SparseTensorProto):
            self._check_shape(TensorProto(dims=sparse.dims, data_type=sparse.values.data_type), sparse.values.name)
        for proto in messages_in(message, TensorProto):
            self._join_chunks(proto)
            field, data = inline_data(proto)
            if proto.data_location == EXTERNAL or wire.token_index(data) is not None:
                self._held.append((proto, field, self._read(proto, proto.name)))

    def finish(self, model: Message) -> None:
        """Call it after the last `read` and `pull_in`."""
        if (size := sum(tensor.nbytes for *_, tensor in self._held)) > limits.HELD_BYTES:
            raise ModelError(
                f"the sparse weights and other tensors of {self._path.name} that must be held in memory take "
                f"{size:,} bytes, past the limit of {limits.HELD_BYTES:,}",
                "Store them as ordinary weights, with external data.",
            )
        for proto, field, tensor in self._held:
            clear_data(proto)
            set_inline_data(proto, field, tensor.array().tobytes())
        self._check_all_claimed(model)

    def _check_shape(self, proto: TensorProto, name: str) -> tuple[int, ...]:
        shape = tuple(proto.dims[:])
        if len(shape) > limits.RANK:
            raise self._error(proto, name, f"Its rank is {len(shape)}, past the limit of {limits.RANK}.", "Reshape it.")
        if shape and (min(shape) < 0 or math.prod(filter(None, shape)) > limits.TENSOR_BYTES):
            raise self._error(proto, name, "That size is negative or past the limit for a tensor.", _DAMAGED)
        return shape

    def _join_chunks(self, proto: TensorProto) -> None:
        """A packed field may come in several chunks, of which the large ones are tokens by now."""
        for field, dtype in _PACKED_FIELDS.items():
            if len(numbers := getattr(proto, field)) * dtype.itemsize > wire.TOKEN_BYTES:
                parts = list(wire.between_tokens(np.array(numbers, dtype).tobytes()))
                if len(parts) > 1 and not proto.HasField("raw_data"):
                    del numbers[:]
                    proto.raw_data = b"".join(self._claim(part) if isinstance(part, int) else part for part in parts)

    def _typed_data(self, proto: TensorProto) -> bytes:
        self._join_chunks(proto)
        return inline_data(proto)[1]

    def _claim(self, index: int) -> bytes:
        self._is_claimed[index] = True
        return self._file.read(*self._ranges[index])

    def _read(self, proto: TensorProto, name: str) -> Tensor:
        shape, code = self._check_shape(proto, name), proto.data_type
        if not code:
            raise self._error(proto, name, "It has no element type.", _DAMAGED)
        is_plain = is_readable(proto)
        dtype = DTYPES[code] if is_plain else _BYTE
        needed = math.prod(shape) * dtype.itemsize if is_plain else None
        if code in PACKED_BITS:
            needed = -(-math.prod(shape) * PACKED_BITS[code] // 8)

        if proto.data_location == EXTERNAL:
            file, offset, length = self._external_range(proto, name, needed)
            proto.ClearField("raw_data")  # Some writers leave it behind, and runtimes ignore it.
        elif (index := wire.token_index(data := proto.raw_data or self._typed_data(proto))) is not None:
            self._is_claimed[index] = True
            file, (offset, length) = self._file, self._ranges[index]
        elif not is_plain:
            return ArrayTensor(np.frombuffer(proto.raw_data, _BYTE))
        elif proto.HasField("raw_data") and not dtype.hasobject:
            self._check_length(proto, name, len(data), needed)
            return ArrayTensor(np.ndarray(shape, dtype, data))
        else:
            return ArrayTensor(self._from_typed_field(proto, name, dtype))
        if dtype.hasobject:
            raise self._error(proto, name, "Strings cannot be stored as raw data.", _DAMAGED)
        self._check_length(proto, name, length, needed)
        return FileTensor(file, offset, dtype, shape if is_plain else (length,))

    def _from_typed_field(self, proto: TensorProto, name: str, dtype: DType) -> Array:
        own_field = _OWN_FIELDS.get(proto.data_type)
        stored = len(getattr(proto, own_field or helper.tensor_dtype_to_field(proto.data_type)))
        needed = math.prod(proto.dims) * (2 if dtype.kind == "c" else 1)
        if stored != needed:
            raise self._error(proto, name, f"It needs {needed:,} elements, but the file holds {stored:,}.", _DAMAGED)
        if dtype.hasobject:  # As bytes, since they need not be UTF-8.
            return np.array(list(proto.string_data), object).reshape(proto.dims)
        if own_field:
            return np.array(getattr(proto, own_field)[:]).astype(dtype).reshape(proto.dims[:])
        return numpy_helper.to_array(proto)

    def _external_range(self, proto: TensorProto, name: str, needed: int | None) -> tuple[SourceFile, int, int]:
        entries = {entry.key: entry.value for entry in proto.external_data}
        location = external_location(proto)
        if location not in self.data_files:
            self.data_files[location] = self._open(location)
        file = self.data_files[location]
        try:
            offset = int(entries.get("offset") or 0)
            length = int(entries.get("length") or 0) or (file.size - offset if needed is None else needed)
        except ValueError:
            offset = length = -1
        if offset < 0 or length < 0:
            raise self._error(proto, name, "Its offset or length in the external data is not a valid number.", _DAMAGED)
        if length and offset + length > file.size:
            raise self._error(
                proto,
                name,
                f"It needs {length:,} bytes, but the external data file {location} is too short: "
                f"it ends after {max(file.size - offset, 0):,} of them.",
                "Check that both files come from the same export, and that neither is truncated.",
            )
        return file, offset, length

    def _open(self, location: str) -> SourceFile:
        file = SourceFile(companion(self._path, location, "external data"))
        if file.read(0, min(file.size, len(LFS_POINTER))) == LFS_POINTER:  # It may be long enough to pass for data.
            raise ModelError(f"the external data file {file.path} is a Git LFS pointer", LFS_FIX)
        return file

    def _check_length(self, proto: TensorProto, name: str, length: int, needed: int | None) -> None:
        if needed not in (None, length):
            raise self._error(proto, name, f"It needs {needed:,} bytes, but {length:,} are stored for it.", _DAMAGED)

    def _error(self, proto: TensorProto, name: str, *hints: str) -> ModelError:
        described = type_text(DTYPES.get(proto.data_type), tuple(proto.dims[: limits.RANK]))
        return ModelError(f"cannot read weight '{name}' ({described}) of {self._path.name}", *hints)


def messages_in(message: Message, kind: type[_Kind]) -> Iterator[_Kind]:
    if isinstance(message, kind):
        yield message
        return
    for field, content in message.ListFields():
        if field.message_type:
            for inner in [content] if isinstance(content, Message) else content:
                yield from messages_in(inner, kind)


def external_location(proto: TensorProto) -> str:
    return os.fsdecode({entry.key: entry.value for entry in proto.external_data}.get("location", ""))


def inline_data(proto: TensorProto) -> tuple[str, bytes]:
    """The field that holds raw data or may hold a token, and its bytes."""
    if (field := _FIELDS_OF_FLOATS.get(proto.data_type)) and not proto.HasField("raw_data"):
        numbers = getattr(proto, field)
        if len(numbers) * _PACKED_FIELDS[field].itemsize == wire.TOKEN_BYTES:
            return field, np.array(numbers, _PACKED_FIELDS[field]).tobytes()
    return "raw_data", proto.raw_data


def set_inline_data(proto: TensorProto, field: str, data: bytes) -> None:
    if field == "raw_data":
        proto.raw_data = data
    else:
        getattr(proto, field)[:] = np.frombuffer(data, _PACKED_FIELDS[field]).tolist()


def clear_data(proto: TensorProto) -> None:
    proto.ClearField("raw_data")
    proto.ClearField("data_location")
    for field in ("float_data", "int32_data", "int64_data", "double_data", "uint64_data", "external_data"):
        del getattr(proto, field)[:]


def set_external_data(proto: TensorProto, location: str, offset: int, length: int) -> None:
    clear_data(proto)
    proto.data_location = EXTERNAL
    for key, value in (("location", location), ("offset", str(offset)), ("length", str(length))):
        proto.external_data.add(key=key, value=value)
