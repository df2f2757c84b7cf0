"""Parameter files: nameless records back to back, each a short header and raw elements."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator, Sequence

from google.protobuf.message import DecodeError

from progopt.exporter.formats.mistakes import LFS_FIX, LFS_POINTER
from progopt.exporter.formats.paddle.schema import TensorDesc
from progopt.optimizers import limits
from progopt.optimizers.errors import ModelError
from progopt.optimizers.ir import Tensor, Value
from progopt.optimizers.ir.files import FileTensor, SourceFile
from progopt.optimizers.paddle import dtypes
from progopt.optimizers.paddle.signatures import plain_name

SAME_EXPORT = "Check that the files come from the same export and were copied in full."
_PLAIN_START = bytes(16)  # Version 0, no LoD levels, version 0.
_USUAL_HEADER_BYTES = 64
_MOST_HEADER_BYTES = 1 << 20
_LINEAR_QUANTIZERS = ("quantize_linear", "dequantize_linear")


class _NoRecord(Exception):
    """The bytes are not a record's header."""


def scan(file: SourceFile) -> Iterator[FileTensor]:
    """The records of a file, each with its header as `record`. The last one may reach past the file's end."""
    offset, known = 0, dict[bytes, FileTensor]()
    while offset < file.size:
        head = file.read(offset, min(_USUAL_HEADER_BYTES, file.size - offset))
        start = len(_PLAIN_START)
        twin = known.get(head[: start + 4 + int.from_bytes(head[start : start + 4], "little")])
        try:
            tensor = _like(twin, offset) if twin else _read_header(file, offset)
        except EOFError:
            return
        except (_NoRecord, DecodeError) as error:
            raise _not_parameters(file, offset) from error
        known[tensor.record] = tensor
        yield tensor
        offset = tensor.offset + tensor.nbytes


def _like(twin: FileTensor, start: int) -> FileTensor:
    """A record with the same header, as most are."""
    tensor = FileTensor(twin.file, start + len(twin.record), twin.dtype, twin.shape)
    tensor.record = twin.record
    return tensor


def _read_header(file: SourceFile, start: int) -> FileTensor:
    header = bytearray()

    def take(count: int) -> bytes:
        if not 0 <= count <= _MOST_HEADER_BYTES - len(header):
            raise _NoRecord
        if start + len(header) + count > file.size:
            raise EOFError
        header.extend(piece := file.read(start + len(header), count))
        return piece

    version, levels = struct.unpack("<IQ", take(12))
    if version or levels > limits.RANK:
        raise _NoRecord
    for _ in range(levels):
        take(*struct.unpack("<Q", take(8)))
    version, length = struct.unpack("<Ii", take(8))
    desc = TensorDesc.FromString(take(length))
    dtype, shape = dtypes.from_code(desc.dtype), tuple(desc.dims)
    if version or dtype is None or not length or len(shape) > limits.RANK or min(shape, default=0) < 0:
        raise _NoRecord
    tensor = FileTensor(file, start + len(header), dtype, shape)
    tensor.record = bytes(header)
    return tensor


def _not_parameters(file: SourceFile, offset: int) -> ModelError:
    if not offset and file.read(0, min(file.size, 64)).startswith(LFS_POINTER):
        return ModelError(f"{file.path} is a Git LFS pointer, not the parameters", LFS_FIX)
    where = f"it is damaged at byte {offset:,}" if offset else "it is not a Paddle parameter file"
    return ModelError(f"cannot read {file.path}: {where}", SAME_EXPORT)


def attach(file: SourceFile, tensors: Sequence[FileTensor], values: Sequence[Value], model: str) -> None:
    """Give each value the record in its position. Refuses a file that does not hold exactly these values."""
    for value, tensor in zip(values, tensors, strict=False):
        if value.persistable and not _fits(value, tensor):
            raise ModelError(
                f"the parameters in {file.path.name} are from another export than {model}",
                f"Weight '{value.name}' is declared as {dtypes.describe(value)}, "
                f"but its record holds {dtypes.describe(tensor)}.",
                SAME_EXPORT,
            )
        if tensor.offset + tensor.nbytes > file.size:
            raise ModelError(
                f"cannot read weight '{value.name}' ({dtypes.describe(tensor)}) of {model}",
                f"It needs {tensor.nbytes:,} bytes, but {file.path.name} is truncated: "
                f"it ends after {file.size - tensor.offset:,} of them.",
                SAME_EXPORT,
            )
        value.data = tensor
    if len(tensors) < len(values):
        raise ModelError(
            f"cannot read weight '{values[len(tensors)].name}' of {model}",
            f"{file.path.name} is {'too short' if file.size else 'empty'}: it ends after {len(tensors)} of "
            f"{len(values)} weights, so it is truncated or from another export.",
            SAME_EXPORT,
        )
    if len(tensors) > len(values) or (tensors and tensors[-1].offset + tensors[-1].nbytes < file.size):
        raise ModelError(
            f"the parameters in {file.path.name} are from another export than {model}",
            f"The file goes on after the {len(values)} weights that the model declares.",
            SAME_EXPORT,
        )


def _fits(value: Value, tensor: Tensor) -> bool:
    shape = value.shape or ()
    if value.uses and all(plain_name(user) in _LINEAR_QUANTIZERS for user in value.users):
        # These ops go by the record. PaddleSlim declares int8 levels as floats, and a row of scales as a vector.
        return math.prod(int(size or 0) for size in shape) in (1, tensor.size)
    if value.dtype is None or value.dtype != tensor.dtype:
        return False
    if not shape or (shape == (1,) and not tensor.shape):  # Releases differ on rank 0, and leave state unshaped.
        return tensor.size <= 1
    return len(shape) == len(tensor.shape) and all(a in (b, -1) for a, b in zip(shape, tensor.shape, strict=True))


def pieces(tensor: Tensor) -> list[bytes | Tensor]:
    """One record."""
    if isinstance(tensor.record, bytes):
        return [tensor.record, tensor]
    desc = TensorDesc(dtype=dtypes.to_code(tensor.dtype), dims=tensor.shape).SerializeToString()
    return [_PLAIN_START + struct.pack("<i", len(desc)) + desc, tensor]
