"""Recipes for changed weights. A large one is computed piece by piece when it is written."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from progopt.optimizers import limits
from progopt.optimizers.ir.files import FileTensor
from progopt.optimizers.ir.tensor import SMALL_BYTES, Array, ArrayTensor, Box, DType, FlatTensor, Tensor, peak_of

_WINDOW_BYTES = 4 << 20
_GAP_BYTES = 1 << 16  # Reading over a gap this small is cheaper than a second read.
broadcast_shape = functools.lru_cache(np.broadcast_shapes)


def elementwise(function: Callable[..., Array], dtype: DType, *operands: Tensor) -> Tensor:
    """`function` of the broadcast operands, as `dtype`."""
    shape = broadcast_shape(*[operand.shape for operand in operands])

    def compute(arrays: list[Array]) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(function(*arrays)).astype(dtype, copy=False)

    if 0 < math.prod(shape) * dtype.itemsize <= SMALL_BYTES:
        return ArrayTensor(compute([operand.array() for operand in operands]))
    return _settled(
        Recipe(dtype, shape, operands, lambda box: compute([each.read(within(box, each.shape)) for each in operands]))
    )


def transposed(tensor: Tensor, perm: Sequence[int]) -> Tensor:
    def read(box: Box) -> Array:
        source = tensor.read(tuple(box[perm.index(axis)] for axis in range(len(perm)))).transpose(perm)
        out = np.empty(source.shape, source.dtype)
        for start in range(0, box[-1].stop - box[-1].start, 256):  # Strips that fit the cache.
            out[..., start : start + 256] = source[..., start : start + 256]
        return out

    if not tensor.shape:
        return tensor
    recipe = Recipe(tensor.dtype, tuple(tensor.shape[axis] for axis in perm), [tensor], read)
    # Each piece visits every row of the source, so take few.
    recipe.piece_bytes = min(max(8 << 20, tensor.nbytes // 32), 64 << 20)
    return _settled(recipe)


def sliced(tensor: Tensor, window: Box) -> Tensor:
    def read(box: Box) -> Array:
        pairs = zip(window, box, strict=True)
        return tensor.read(tuple(slice(outer.start + part.start, outer.start + part.stop) for outer, part in pairs))

    return _settled(Recipe(tensor.dtype, tuple(part.stop - part.start for part in window), [tensor], read))


def concatenated(tensors: Sequence[Tensor], axis: int) -> Tensor:
    shape = list(tensors[0].shape)
    axis %= len(shape)
    shape[axis] = sum(tensor.shape[axis] for tensor in tensors)

    def read(box: Box) -> Array:
        parts, offset = [], 0
        for tensor in tensors:
            start, stop = (min(max(end - offset, 0), tensor.shape[axis]) for end in (box[axis].start, box[axis].stop))
            parts.append(tensor.read((*box[:axis], slice(start, stop), *box[axis + 1 :])))
            offset += tensor.shape[axis]
        return np.concatenate(parts, axis)

    return _settled(Recipe(tensors[0].dtype, tuple(shape), tensors, read))


def broadcast(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    if tensor.nbytes <= SMALL_BYTES:
        return ArrayTensor(np.broadcast_to(tensor.array(), shape))

    def read(box: Box) -> Array:
        return np.broadcast_to(tensor.read(within(box, tensor.shape)), [part.stop - part.start for part in box])

    return _settled(Recipe(tensor.dtype, shape, [tensor], read))


def gathered(tensor: Tensor, indices: Tensor, axis: int) -> Tensor:
    """As `numpy.take`. The indices must be in range."""
    rank, length = len(indices.shape), tensor.shape[axis]
    stride = math.prod(tensor.shape[axis + 1 :]) * tensor.dtype.itemsize

    def read(box: Box) -> Array:
        before, after = box[:axis], box[axis + rank :]
        wanted = np.asarray(indices.read(box[axis : axis + rank]), np.int64).reshape(-1) % length
        out = np.empty([part.stop - part.start for part in (*before, slice(0, wanted.size), *after)], tensor.dtype)
        if out.size:
            order = wanted.argsort()
            ordered = wanted[order]
            # Neighbours are read together, in windows of bounded size.
            windows = ordered // max(1, _WINDOW_BYTES * wanted.size // out.nbytes)
            cuts = (np.diff(windows) | (np.diff(ordered) > 1 + _GAP_BYTES // stride)).nonzero()[0] + 1
            for start, stop in itertools.pairwise([0, *cuts.tolist(), wanted.size]):
                first, last = int(ordered[start]), int(ordered[stop - 1])
                rows = tensor.read((*before, slice(first, last + 1), *after))
                out[(slice(None),) * axis + (order[start:stop],)] = rows.take(ordered[start:stop] - first, axis)
        return out.reshape([part.stop - part.start for part in box])

    shape = (*tensor.shape[:axis], *indices.shape, *tensor.shape[axis + 1 :])
    return _settled(Recipe(tensor.dtype, shape, [tensor, indices], read))


def reshaped(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    if tensor.shape == tuple(shape):
        return tensor
    if isinstance(tensor, FileTensor):
        return FileTensor(tensor.file, tensor.offset, tensor.dtype, tuple(shape))
    if isinstance(tensor, ArrayTensor):
        return ArrayTensor(tensor.array().reshape(shape))
    return _settled(_Reshaped(tensor, tuple(shape)))


def scaled(weight: Tensor, factor: Array) -> Tensor | None:
    """`weight * factor`, or None if an element is not finite, or the product overflows or underflows."""
    with np.errstate(all="ignore"):
        factors = factor.astype(np.promote_types(weight.dtype, np.float32))
    sizes = np.abs(factor[factor != 0])  # A factor of 0 is exact.
    if weight.depth >= limits.RECIPE_DEPTH or not peak_of(factors) < math.inf or np.count_nonzero(factors) < sizes.size:
        return None
    product = elementwise(np.multiply, weight.dtype, weight, ArrayTensor(factors))
    largest = product.peak if factor.size > 1 else weight.peak * abs(factor.item())
    if not largest:
        return product if not sizes.size or weight.is_all(0) else None
    info = np.finfo(weight.dtype)
    if not largest < float(info.max):  # Also true of NaN.
        return None
    # An underflow errs by at most the smallest subnormal, which must be far below the weight's own rounding.
    smallest = largest * float(sizes[sizes.argmin()] / sizes[sizes.argmax()]) if info.bits > 16 else largest
    return product if smallest > float(info.smallest_normal) * 64 else None


class Recipe(Tensor):
    """A tensor whose boxes are computed by `read`, from `sources`."""

    def __init__(
        self, dtype: DType, shape: tuple[int, ...], sources: Sequence[Tensor], read: Callable[[Box], Array]
    ) -> None:
        super().__init__(dtype, shape)
        self._read = read
        self.depth = 1 + max(source.depth for source in sources)
        self.piece_bytes = max(source.piece_bytes for source in sources)

    def read(self, box: Box) -> Array:
        return self._read(box)


class _Reshaped(FlatTensor):
    def __init__(self, source: Tensor, shape: tuple[int, ...]) -> None:
        super().__init__(source.dtype, shape)
        self._source = source
        self.depth = source.depth + 1
        self.piece_bytes = source.piece_bytes

    def read_flat(self, start: int, out: Array) -> None:
        flat, filled = out.reshape(-1), 0
        for box in _covering(self._source.shape, start, start + out.size):
            part = self._source.read(box)
            flat[filled : filled + part.size] = part.reshape(-1)
            filled += part.size


def _covering(shape: tuple[int, ...], start: int, stop: int) -> Iterator[Box]:
    """Boxes that hold exactly the row-major positions from `start` to `stop`."""
    if not shape:
        yield ()
        return
    row = math.prod(shape[1:])
    while start < stop:
        index, inner = divmod(start, row)
        if rows := 0 if inner else (stop - start) // row:
            yield (slice(index, index + rows), *(slice(0, size) for size in shape[1:]))
            start += rows * row
        else:
            end = min(row, stop - index * row)
            yield from ((slice(index, index + 1), *box) for box in _covering(shape[1:], inner, end))
            start = index * row + end


def within(box: Box, shape: tuple[int, ...]) -> Box:
    """The part of a broadcast operand that `box` of the result reads."""
    parts = box[len(box) - len(shape) :]
    pairs = zip(parts, shape, strict=True)
    return tuple(slice(0, min(1, part.stop - part.start)) if size == 1 else part for part, size in pairs)


def _settled(tensor: Tensor) -> Tensor:
    return ArrayTensor(tensor.array()) if tensor.nbytes <= SMALL_BYTES else tensor
