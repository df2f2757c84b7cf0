"""Cuts large tensor data out of a ModelProto's wire format, and splices it back in.

In between, a token stands in the data's own field, so protobuf only ever sees the small rest.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from progopt.optimizers import limits
from progopt.optimizers.ir import Tensor
from progopt.optimizers.ir.files import SourceFile

LARGE_BYTES = 1024

# The fields that can lead to tensor data. Packed floats and doubles are laid out like raw data.
_FIELDS = {
    "model": {7: "graph", 25: "function"},
    "graph": {1: "node", 5: "tensor"},
    "function": {7: "node"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph"},
    "tensor": {4: "data", 9: "data", 10: "data"},
}
_FIXED_WIDTHS = {1: 8, 5: 4}
_WINDOW_BYTES = 1 << 14
# Random, so that no model can forge a token. As hex digits it is also a row of finite floats.
_MARK = os.urandom(12).hex().encode()
TOKEN_BYTES = len(_MARK) + 8


class WireError(ValueError):
    """The bytes are not a protobuf message."""


class TruncatedError(WireError):
    def __init__(self, needed: int) -> None:
        self.needed = needed


class NestingError(WireError):
    """Subgraphs are nested beyond the limit."""


def token(index: int) -> bytes:
    return _MARK + b"%08x" % index


def token_index(data: bytes) -> int | None:
    return int(data[len(_MARK) :], 16) if len(data) == TOKEN_BYTES and data.startswith(_MARK) else None


def cut(file: SourceFile) -> tuple[bytes, list[tuple[int, int]]]:
    """The model without its large data, and the offset and length that each token stands for."""
    ranges: list[tuple[int, int]] = []
    source = _Source(b"", file)

    def copy(kind: str, start: int, end: int, depth: int) -> bytes:
        if depth > limits.NESTING_DEPTH:
            raise NestingError
        parts, copied = [], start
        for number, length_at, body, stop in source.fields(start, end):
            if stop - body >= LARGE_BYTES and (inner := _FIELDS[kind].get(number)):
                if inner == "data":
                    small = token(len(ranges))
                    ranges.append((body, stop - body))
                else:
                    small = copy(inner, body, stop, depth + (kind == "attribute" and inner == "graph"))
                parts += [file.read(copied, length_at - copied), _varint(len(small)), small]
                copied = stop
        return b"".join([*parts, file.read(copied, end - copied)])

    return copy("model", 0, file.size, 0), ranges


def splice(model: bytes, tensors: Sequence[Tensor]) -> list[bytes | Tensor]:
    """The serialized model, with each token replaced by its tensor."""
    source = _Source(model, None)

    def expand(kind: str, start: int, end: int) -> tuple[list[bytes | Tensor], int]:
        pieces: list[bytes | Tensor] = []
        size, copied = end - start, start
        for number, length_at, body, stop in source.fields(start, end):
            if (inner := _FIELDS[kind].get(number)) and model.find(_MARK, body, stop) >= 0:
                if inner == "data":
                    tensor = tensors[int(model[body + len(_MARK) : stop], 16)]
                    content, length = list[bytes | Tensor]([tensor]), tensor.nbytes
                else:
                    content, length = expand(inner, body, stop)
                prefix = _varint(length)
                pieces += [model[copied:length_at] + prefix, *content]
                size += len(prefix) + length - (stop - length_at)
                copied = stop
        return [*pieces, model[copied:end]], size

    return expand("model", 0, len(model))[0] if tensors else [model]


def _varint(number: int) -> bytes:
    digits = bytearray()
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*digits, number])


class _Source:
    """Wire data that is all in `window`, or is read from `file` a window at a time."""

    def __init__(self, window: bytes, file: SourceFile | None) -> None:
        self._window, self._base, self._file = window, 0, file

    def fields(self, position: int, end: int) -> Iterator[tuple[int, int, int, int]]:
        """For each length-delimited field: its number, and where its length, its body and the next field start."""
        while position < end:
            key, length_at = self._varint(position)
            wire_type = key & 7
            if key < 8 or wire_type not in (0, 1, 2, 5):
                raise WireError
            if wire_type in _FIXED_WIDTHS:
                position = length_at + _FIXED_WIDTHS[wire_type]
            else:
                length, body = self._varint(length_at)
                position = body + length if wire_type == 2 else body
            if position > end:
                raise TruncatedError(position) if self._file and end == self._file.size else WireError
            if wire_type == 2:
                yield key >> 3, length_at, body, position

    def _varint(self, position: int) -> tuple[int, int]:
        if self._file and not self._base <= position <= self._base + len(self._window) - 10:
            self._base = position
            self._window = self._file.read(position, min(_WINDOW_BYTES, self._file.size - position))
        start = position - self._base
        number = count = 0
        for byte in self._window[start : start + 10]:
            number |= (byte & 0x7F) << 7 * count
            count += 1
            if byte < 0x80:
                return number, position + count
        raise WireError if count == 10 else TruncatedError(position + count + 1)
