"""Stored tensors and recipes, against numpy."""

import os

import ml_dtypes
import numpy as np
import pytest

from progopt.optimizers.errors import ModelError
from progopt.optimizers.ir import ArrayTensor, files, lazy, tensor
from progopt.optimizers.ir.files import FileTensor, SourceFile

DTYPES = [np.float32, np.float16, np.int64, np.uint8, np.bool_, np.complex128, ml_dtypes.bfloat16]


@pytest.fixture
def stored(tmp_path):
    def store(array):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.bin"
        path.write_bytes(b"pad" + array.tobytes())
        return FileTensor(SourceFile(path), 3, array.dtype, array.shape)

    return store


@pytest.fixture
def _small_pieces(monkeypatch):
    """Makes small tensors take every path that large ones do."""
    for module in (tensor, files):
        monkeypatch.setattr(module, "PIECE_BYTES", 96)
    for module in (tensor, lazy):
        monkeypatch.setattr(module, "SMALL_BYTES", 16)
    monkeypatch.setattr(tensor.Tensor, "piece_bytes", 96)
    monkeypatch.setattr(tensor.FlatTensor, "_GAP_BYTES", 16)


def random_array(rng, shape, dtype):
    return np.asarray(rng.integers(0, 100, shape)).astype(dtype)


def random_box(rng, shape):
    starts = [int(rng.integers(0, size)) if size else 0 for size in shape]
    return tuple(
        slice(start, int(rng.integers(start + (size > 0 and rng.random() < 0.95), size + 1)))
        for start, size in zip(starts, shape, strict=True)
    )


def random_step(rng, source, array, stored):
    """One recipe, and what numpy makes of the same."""
    match rng.integers(5) if array.ndim else 0:
        case 0:
            shape = (1, *(int(size) for size in rng.permutation(array.shape)))[-5 + (array.ndim > 4) :]
            shape = shape if np.prod(shape) == array.size else (array.size,)
            return lazy.reshaped(source, shape), array.reshape(shape)
        case 1:
            perm = rng.permutation(array.ndim).tolist()
            return lazy.transposed(source, perm), array.transpose(perm)
        case 2:
            box = random_box(rng, array.shape)
            return lazy.sliced(source, box), array[box]
        case 3:
            axis, shape = int(rng.integers(-array.ndim, array.ndim)), list(array.shape)
            shape[axis] = int(rng.integers(4))
            other = random_array(rng, shape, array.dtype)
            return lazy.concatenated([source, stored(other), source], axis), np.concatenate([array, other, array], axis)
    shape = [size if rng.random() < 0.5 else 1 for size in array.shape[rng.integers(array.ndim + 1) :]]
    other = random_array(rng, shape, array.dtype)
    return lazy.elementwise(np.add, array.dtype, source, stored(other)), array + other


@pytest.mark.usefixtures("_small_pieces")
@pytest.mark.parametrize("seed", range(150))
def test_recipes_match_numpy(seed, stored):
    rng = np.random.default_rng(seed)
    array = random_array(rng, rng.integers(seed % 10 > 0, 8, rng.integers(5)), DTYPES[seed % len(DTYPES)])
    source = stored(array)
    for _ in range(5):
        assert (source.shape, source.dtype, source.nbytes) == (array.shape, array.dtype, array.nbytes)
        assert b"".join(map(bytes, source.stream())) == source.array().tobytes() == array.tobytes()
        assert source.same_bits(ArrayTensor(array))
        for box in (random_box(rng, array.shape) for _ in range(4)):
            assert np.array_equal(source.read(box), array[box])
        source, array = random_step(rng, source, array, stored)


@pytest.mark.parametrize("shape", [(3, 700_000), (700_000, 3), (130, 130, 130)])
def test_pieces_of_a_large_tensor_are_bounded(stored, shape):
    array = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    assert max(piece.nbytes for piece in stored(array).pieces()) <= tensor.PIECE_BYTES
    flipped = lazy.transposed(stored(array), list(reversed(range(array.ndim))))
    assert b"".join(map(bytes, flipped.stream())) == array.T.tobytes()


@pytest.mark.parametrize("place", [0, 12_345, -1])
def test_one_element_anywhere_breaks_uniformity_and_equality(stored, place):
    ones = np.ones(400_000, np.float32)
    other = ones.copy()
    other[place] = np.nextafter(np.float32(1), 2)
    assert stored(ones).is_all(1)
    assert stored(other).uniform() is None
    assert not stored(ones).same_bits(stored(other))


@pytest.mark.parametrize("size", [1, 5000])
def test_equality_is_of_bits_type_and_shape(size):
    zeros, nans = np.zeros(size, np.float32), np.full(size, np.nan, np.float32)
    assert ArrayTensor(nans).same_bits(ArrayTensor(nans.copy()))
    for other in (-zeros, zeros.view(np.int32), zeros[None]):
        assert not ArrayTensor(zeros).same_bits(ArrayTensor(other))


def test_nothing_is_all_of_an_empty_tensor():
    assert not ArrayTensor(np.ones((0, 3))).is_all(1)


SCALINGS = {
    "ordinary": (True, np.float32, 2.0, 3.0),
    "zero weight": (True, np.float32, 0.0, 3.0),
    "zero factor": (True, np.float32, 2.0, 0.0),
    "zero times infinity": (False, np.float32, np.inf, 0.0),
    "factor beyond float32": (False, np.float32, 1e-10, 1e40),
    "infinite factor": (False, np.float32, 2.0, np.inf),
    "nan weight": (False, np.float32, np.nan, 3.0),
    "overflow": (False, np.float32, 1e30, 1e30),
    "underflow": (False, np.float32, 1e-30, 1e-30),
    "half": (True, np.float16, 2.0, 3.0),
    "half overflow": (False, np.float16, 300.0, 300.0),
    "half underflow": (False, np.float16, 1e-3, 1e-3),
}


@pytest.mark.parametrize(("is_safe", "dtype", "element", "factor"), SCALINGS.values(), ids=list(SCALINGS))
@pytest.mark.parametrize("factor_shape", [(), (4, 1)])
def test_scaling_declines_what_would_lose_the_weight(stored, is_safe, dtype, element, factor, factor_shape):
    array = np.full((4, 1000), element, dtype)
    product = lazy.scaled(stored(array), np.full(factor_shape, factor))
    assert (product is not None) == is_safe
    if is_safe:
        assert product.array().tobytes() == (array * dtype(factor)).tobytes()


def test_data_outlives_the_replacement_of_its_file(stored, tmp_path):
    source = stored(np.arange(5000))
    (tmp_path / "new").write_bytes(bytes(50_000))
    (tmp_path / "new").replace(source.file.path)
    assert np.array_equal(source.array(), np.arange(5000))


def test_a_file_that_shrinks_is_an_error_and_not_zeros(stored):
    source = stored(np.arange(5000))
    os.truncate(source.file.path, 100)
    with pytest.raises(ModelError, match="changed while"):
        source.array()


def test_a_file_that_was_closed_for_room_is_reopened_only_if_unchanged(stored, monkeypatch):
    monkeypatch.setattr(files, "_MOST_OPEN_FILES", 2)
    monkeypatch.setattr(SourceFile, "_open", type(SourceFile._open)())
    tensors = [stored(np.full(5000, index)) for index in range(6)]
    tensors[1].file.path.write_bytes(bytes(50_000))
    assert tensors[0].is_all(0)
    with pytest.raises(ModelError, match="changed while"):
        tensors[1].array()
