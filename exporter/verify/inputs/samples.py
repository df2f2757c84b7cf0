"""The user's own inputs, from .npz files."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from progopt.exporter.verify.inputs.ports import Feed, Port, describe_array, is_fixed
from progopt.optimizers.errors import ModelError, UsageError, suggest
from progopt.optimizers.ir import Array

_HOW = "Save one array for each input, under its name: numpy.savez('sample.npz', x=x)"


def read_sample(path: Path, ports: Sequence[Port]) -> Feed:
    """A sequence is stored stacked along axis 0. An optional input may be left out."""
    arrays = _read_arrays(path)
    by_name = {port.name: port for port in ports}
    for name in arrays:
        if name not in by_name:
            raise UsageError(f"the sample {path} holds '{name}', which is not an input", suggest(name, by_name), _HOW)
    for port in ports:
        if port.name not in arrays and not port.is_optional:
            raise UsageError(f"the sample {path} lacks the input '{port.name}'", _HOW)
    return {name: _fitted(path, by_name[name], array) for name, array in arrays.items()}


def _read_arrays(path: Path) -> dict[str, Array]:
    try:
        with path.open("rb") as file:
            if not zipfile.is_zipfile(file):
                raise ModelError(f"the sample {path} is not an .npz file, or is truncated", _HOW)
            file.seek(0)
            with np.load(file, allow_pickle=False) as archive:
                arrays = dict(archive)
    except OSError as error:
        raise UsageError(f"cannot read the sample {path}: {error.strerror or error}", "Check the path.") from error
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        if "pickle" in str(error):
            advice = "Save plain arrays. For text, use dtype=str."
            raise ModelError(f"the sample {path} holds pickled objects, which could run code", advice) from error
        raise ModelError(f"cannot read the sample {path}: {error}", _HOW) from error
    if not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise ModelError(f"the sample {path} is an archive of something other than arrays", _HOW)
    return arrays


def _fitted(path: Path, port: Port, array: Array) -> Array | list[Array]:
    if port.kind == "O" and array.dtype.kind in "US":
        array = (np.char.decode(array, errors="replace") if array.dtype.kind == "S" else array).astype(object)
    if port.dtype is not None and port.dtype.name == "bfloat16":  # An .npz file holds it as plain bytes, or as float32.
        array = array.view(port.dtype) if array.dtype == "V2" else array
        array = array.astype(port.dtype) if array.dtype == np.float32 else array
    array = array.astype(array.dtype.newbyteorder("="), order="C", copy=False)
    found = f"the sample {path} holds '{port.name}' as {describe_array(array)}"
    if port.dtype is not None and array.dtype != port.dtype:
        wanted = "str" if port.kind == "O" else port.dtype.name
        raise UsageError(f"{found}, but the model takes the dtype {wanted}", f"Convert it with .astype('{wanted}').")
    shape = array.shape[port.is_sequence :]
    if (port.is_sequence and not array.ndim) or not (port.shape is None or _admits(port.shape, shape)):
        wanted = ",".join("?" if dim in (None, -1) else str(dim) for dim in port.shape or ())
        raise UsageError(f"{found}, but the model takes the shape [{wanted}]", "Save an array of that shape.")
    return [np.asarray(item) for item in array] if port.is_sequence else array


def _admits(declared: Sequence[int | str | None], shape: tuple[int, ...]) -> bool:
    pairs = zip(declared, shape, strict=False)
    return len(declared) == len(shape) and all(dim == size or not is_fixed(dim) for dim, size in pairs)
