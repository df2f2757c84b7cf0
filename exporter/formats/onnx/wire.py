"""Cuts large tensor data out of a ModelProto's wire format, and splices it back in.

In between, a token stands in the data's own field, so protobuf only ever sees the small rest.
"""

from __future__ import annotations

import os
import re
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
_INDEX_BYTES = 8
TOKEN_BYTES = len(_MARK) + _INDEX_BYTES
_GROUP_START, _GROUP_END = 3, 4
_LEAST_NODE_BYTES = 2
_GRAPH_TYPE = re.compile(rb"\xa0\x01[\x05\x0a]")  # An attribute's type is GRAPH or GRAPHS.


class WireError(ValueError):
    """The bytes are not a protobuf message."""


class TruncatedError(WireError):
    def __init__(self, needed: int) -> None:
        self.needed = needed


class NestingError(WireError):
    """Subgraphs are nested beyond the limit."""


class TooManyOpsError(WireError):
    """There are more ops than the limit."""


def token(index: int) -> bytes:
    return _MARK + b"%08x" % index


def token_index(data: bytes) -> int | None:
    return int(data[len(_MARK) :], 16) if len(data) == TOKEN_BYTES and data.startswith(_MARK) else None


def between_tokens(data: bytes) -> Iterator[bytes | int]:
    """The parts of a field that was stored in several chunks: plain data, and the index of each token."""
    first, *others = data.split(_MARK)
    yield first
    for part in others:
        yield from (int(part[:_INDEX_BYTES], 16), part[_INDEX_BYTES:])


def cut(file: SourceFile) -> tuple[bytes, list[tuple[int, int]]]:
    """The model without its large data, and the offset and length that each token stands for."""
    ranges: list[tuple[int, int]] = []
    source, kept_bytes, safe_bytes = _Source(b"", file), 0, limits.OPS * _LEAST_NODE_BYTES

    def keep(start: int, end: int) -> bytes:
        nonlocal kept_bytes
        if kept_bytes <= safe_bytes < (kept_bytes := kept_bytes + end - start):
            _check_op_count(file)
        return source.held(start, end) or file.read(start, end - start)

    def copy(kind: str, start: int, end: int, depth: int) -> bytes:
        if depth > limits.NESTING_DEPTH:
            raise NestingError
        parts, copied = [], start
        for number, length_at, body, stop in source.fields(start, end, LARGE_BYTES):
            if inner := _FIELDS[kind].get(number):
                if inner == "data":
                    small = token(len(ranges))
                    ranges.append((body, stop - body))
                else:
                    small = copy(inner, body, stop, depth + (kind == "attribute" and inner == "graph"))
                parts += [keep(copied, length_at), _varint(len(small)), small]
                copied = stop
        return b"".join([*parts, keep(copied, end)])

    return copy("model", 0, file.size, 0), ranges


def _check_op_count(file: SourceFile) -> None:
    """Count the ops of a large graph in its file, before memory is spent on them."""
    source, count = _Source(b"", file), 0

    def walk(kind: str, start: int, end: int, depth: int) -> None:
        nonlocal count
        if depth > limits.NESTING_DEPTH:
            raise NestingError
        for number, _, body, stop in source.fields(start, end, 0):
            if (inner := _FIELDS[kind].get(number)) == "node":
                count += 1
                if count > limits.OPS:
                    raise TooManyOpsError
                if not source.may_hold(_GRAPH_TYPE, body, stop):
                    continue
            if inner not in (None, "tensor"):
                walk(inner, body, stop, depth + (kind == "attribute"))

    walk("model", 0, file.size, 0)


def splice(model: bytes, tensors: Sequence[Tensor]) -> list[bytes | Tensor]:
    """The serialized model, with each token replaced by its tensor."""
    source = _Source(model, None)

    def expand(kind: str, start: int, end: int) -> tuple[list[bytes | Tensor], int]:
        pieces: list[bytes | Tensor] = []
        size, copied = end - start, start
        for number, length_at, body, stop in source.fields(start, end, TOKEN_BYTES):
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
    if number < 0x80:
        return number.to_bytes()
    digits = bytearray()
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*digits, number])


class _Source:
    """Wire data that is all in `window`, or is read from `file` a window at a time."""

    def __init__(self, window: bytes, file: SourceFile | None) -> None:
        self._window, self._base, self._file = window, 0, file

    def fields(self, position: int, end: int, least: int) -> Iterator[tuple[int, int, int, int]]:
        """For each field of at least `least` bytes: its number, and where its length, its body and the next start."""
        while position < end:
            window, at = self._window, position - self._base
            key = window[at] if 0 <= at < len(window) - 2 else 0
            # Nearly always, a one-byte key and a short number or length.
            if key > 7 and not key & 0x85 and (low := window[at + 1]) & window[at + 2] < 0x80:
                length_at = position + 1
                length, body = (low, position + 2) if low < 0x80 else (low - 0x80 | window[at + 2] << 7, position + 3)
                length = length if key & 2 else 0
            else:
                key, length_at = self._varint(position)
                length, body = self._extent(key, length_at)
            position = body + length
            if position > end:
                raise TruncatedError(position) if self._file and end == self._file.size else WireError
            if length >= least:
                yield key >> 3, length_at, body, position

    def held(self, start: int, end: int) -> bytes:
        """The range, if the window has all of it."""
        start, end = start - self._base, end - self._base
        return self._window[start:end] if start >= 0 and end <= len(self._window) else b""

    def may_hold(self, pattern: re.Pattern[bytes], start: int, end: int) -> bool:
        start, end = start - self._base, end - self._base
        return start < 0 or end > len(self._window) or bool(pattern.search(self._window, start, end))

    def _extent(self, key: int, position: int) -> tuple[int, int]:
        """The length and the start of a field's body. A number has an empty one, at its end."""
        wire_type = key & 7
        if wire_type == _GROUP_START and key > 7:
            return 0, self._after_group(position)
        if key < 8 or wire_type not in (0, 2, *_FIXED_WIDTHS):
            raise WireError
        if wire_type in _FIXED_WIDTHS:
            return 0, position + _FIXED_WIDTHS[wire_type]
        number, after = self._varint(position)
        return number if wire_type == 2 else 0, after

    def _after_group(self, position: int) -> int:
        """ONNX has no groups, but a field that it does not know may be one."""
        depth = 1
        while depth:
            key, position = self._varint(position)
            if key & 7 in (_GROUP_START, _GROUP_END):
                depth += 1 if key & 7 == _GROUP_START else -1
            else:
                position = sum(self._extent(key, position))
                if self._file and position > self._file.size:
                    raise TruncatedError(position)
        return position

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
