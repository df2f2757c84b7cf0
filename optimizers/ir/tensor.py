"""Tensors that are read a piece at a time, so that memory follows the graph and not the weights."""

from __future__ import annotations

import functools
import itertools
import math
from abc import abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Array: TypeAlias = np.ndarray[tuple[Any, ...], np.dtype[Any]]
DType: TypeAlias = np.dtype[Any]
Box: TypeAlias = tuple[slice, ...]  # One slice for each axis, with a start, a stop and no step.

PIECE_BYTES = 1 << 20
SMALL_BYTES = 1 << 12
_HEAD_BYTES = 128


class Tensor:  # With `ABC`, each `isinstance` would be slower.
    """Immutable data. Its dtype and shape are known without reading it."""

    piece_bytes = PIECE_BYTES
    depth = 0  # How many recipes lie between this tensor and stored data.
    record: Any = None  # What the format stored beside the data.
    _fingerprint: Hashable = None
    _first: Array | None = None
    _peak: float | None = None  # `cached_property` takes a lock in Python 3.11.

    def __init__(self, dtype: DType, shape: tuple[int, ...]) -> None:
        self.dtype = dtype
        self.shape = shape
        self.size = math.prod(shape)
        self.nbytes = self.size * dtype.itemsize
        self._small: Array | None = None

    @abstractmethod
    def read(self, box: Box) -> Array:
        """The elements within `box`. The caller must not change them."""

    def array(self) -> Array:
        """All elements at once. Check `nbytes` first, or use `pieces`."""
        if self._small is not None:
            return self._small
        array = np.asarray(self._run((0,) * len(self.shape), self.shape), self.dtype)
        if self.nbytes <= SMALL_BYTES:
            self._small = array
        return array

    def boxes(self, piece_bytes: int = 0) -> Iterator[Box]:
        """Boxes of bounded size that cover the tensor in row-major order."""
        if not self.size:
            return iter(())
        steps = self._steps(piece_bytes or self.piece_bytes)
        cuts = [
            [slice(start, min(start + step, size)) for start in range(0, size, step)]
            for size, step in zip(self.shape, steps, strict=True)
        ]
        return itertools.product(*cuts)

    def _steps(self, piece_bytes: int) -> list[int]:
        room, steps = max(1, piece_bytes // self.dtype.itemsize), []
        for size in reversed(self.shape):
            steps.append(max(1, min(size, room)))
            room //= max(size, 1)
        return steps[::-1]

    def head(self) -> Array:
        """The first few elements, which settle most questions."""
        if self.nbytes <= SMALL_BYTES:
            return self.array()
        if self._first is None:
            self._first = self._run((0,) * len(self.shape), self._steps(_HEAD_BYTES))
        return self._first

    def _run(self, corner: Sequence[int], sizes: Sequence[int]) -> Array:
        """As `read`, for a box whose elements follow each other in row-major order."""
        return self.read(tuple(slice(start, start + size) for start, size in zip(corner, sizes, strict=True)))

    def pieces(self) -> Iterator[Array]:
        if self.nbytes <= SMALL_BYTES:
            return iter([self.array()])
        return map(self.read, self.boxes())

    def stream(self) -> Iterator[bytes | memoryview]:
        """The raw little-endian bytes."""
        return (as_bytes(piece).data for piece in self.pieces())

    def item(self) -> Any:
        """The only element as a Python value, or None if there is not exactly one."""
        return self.array().item() if self.size == 1 else None

    def uniform(self) -> Any:
        """The value that every element has, or None."""
        return self._uniform

    @functools.cached_property
    def _uniform(self) -> Any:
        if self.size <= 1:
            return self.item()
        head = self.head()
        if head.item(0) != head.item(-1):
            return None
        first = head.flat[0]
        if (head == first).all() and all((piece == first).all() for piece in self.pieces()):
            return head.item(0)
        return None

    @property
    def peak(self) -> float:
        """The largest magnitude of its numbers, or NaN if one is."""
        if self._peak is None:
            self._peak = self._find_peak()
        return self._peak

    def _find_peak(self) -> float:
        if self.size == 1:
            return float(abs(self.item()))
        if self.nbytes <= SMALL_BYTES:
            return peak_of(self.array()) if self.size else 0.0
        ends = [(piece.max(initial=0), piece.min(initial=0)) for piece in self.pieces()]
        return float(np.abs(ends).max(initial=0))

    def is_all(self, number: float) -> bool:
        return bool(self.uniform() == number)

    def fingerprint(self) -> Hashable:
        """Equal for tensors with the same bits. It holds all of a small tensor, and samples of a large one."""
        if self._fingerprint is None:
            self._fingerprint = self.dtype, self.shape, self._sample()
        return self._fingerprint

    def _sample(self) -> Hashable:
        if self.dtype.hasobject:
            return tuple(self.array().flat)
        if self.nbytes <= SMALL_BYTES:
            return self.array().tobytes()
        middle = [size // 2 for size in self.shape]
        sample = self._run(middle, [*[1] * (len(middle) - 1), min(self.shape[-1] - middle[-1], 32)])
        return self.head().tobytes() + sample.tobytes()

    def same_bits(self, other: Tensor) -> bool:
        if self.fingerprint() != other.fingerprint():
            return False
        if self.nbytes <= SMALL_BYTES or self.dtype.hasobject or self is other:
            return True
        bits = np.dtype(f"u{min(self.dtype.itemsize, 8)}")
        return all(
            np.array_equal(as_bytes(self.read(box)).view(bits), as_bytes(other.read(box)).view(bits))
            for box in self.boxes(max(self.piece_bytes, other.piece_bytes))
        )


class ArrayTensor(Tensor):
    """Data held in memory."""

    def __init__(self, array: npt.ArrayLike) -> None:
        self._array = np.asarray(array)
        super().__init__(self._array.dtype, self._array.shape)
        self._small = self._array
        if self.dtype.hasobject:
            self.nbytes = sum(len(text) + 2 for text in self._array.flat)

    def read(self, box: Box) -> Array:
        return self._array[box] if box else self._array


class FlatTensor(Tensor):
    """A tensor whose elements can be fetched by their row-major position."""

    _GAP_BYTES = 1 << 13  # Reading over a gap this small is cheaper than a second read.

    @abstractmethod
    def read_flat(self, start: int, out: Array) -> None:
        """Fill the contiguous array `out` with the elements from position `start` on."""

    def read_runs(self, start: int, stride: int, out: Array) -> None:
        """Fill each row of `out` from a position that lies `stride` after the last one."""
        for index, row in enumerate(out):
            self.read_flat(start + index * stride, row)

    def read(self, box: Box) -> Array:
        out = np.empty([part.stop - part.start for part in box], self.dtype)
        if 0 < out.size == self.size:
            self.read_flat(0, out)
        elif out.size:
            strides = [math.prod(self.shape[axis + 1 :]) for axis in range(len(box))]
            self._gather(sum(part.start * stride for part, stride in zip(box, strides, strict=True)), strides, out)
        return out

    def _run(self, corner: Sequence[int], sizes: Sequence[int]) -> Array:
        start, out = 0, np.empty(sizes, self.dtype)
        for index, size in zip(corner, self.shape, strict=True):
            start = start * size + index
        if out.size:
            self.read_flat(start, out)
        return out

    def _gather(self, start: int, strides: list[int], out: Array) -> None:
        span = 1 + sum((size - 1) * stride for size, stride in zip(out.shape, strides, strict=True))
        if span == out.size:
            self.read_flat(start, out)
            return
        width = self.dtype.itemsize
        row_size = out.size // len(out)
        has_whole_rows = len(out) > 1 and span - (len(out) - 1) * strides[0] == row_size
        if has_whole_rows and (strides[0] - row_size) * width > self._GAP_BYTES:
            self.read_runs(start, strides[0], out.reshape(len(out), -1))
        elif span * width <= PIECE_BYTES:
            flat = np.empty(span, self.dtype)
            self.read_flat(start, flat)
            out[...] = np.ndarray(out.shape, self.dtype, flat.view(np.uint8), 0, [step * width for step in strides])
        elif (rows := PIECE_BYTES // (strides[0] * width)) > 1:
            for index in range(0, len(out), rows):
                self._gather(start + index * strides[0], strides, out[index : index + rows])
        else:
            for index, row in enumerate(out):
                self._gather(start + index * strides[0], strides[1:], row)


def peak_of(numbers: Array | float) -> float:
    """The largest magnitude, or NaN if there is one."""
    if isinstance(numbers, float) or not getattr(numbers, "ndim", 0):
        return abs(float(numbers))
    sizes = np.abs(numbers)
    return float(sizes.item(sizes.argmax()))  # On few numbers, `max` takes three times as long.


def as_bytes(array: Array) -> npt.NDArray[np.uint8]:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
