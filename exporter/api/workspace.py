"""Models and arrays in memory, as temporary files: the runtimes run in other processes, and map their weights."""

from __future__ import annotations

import dataclasses
import os
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar

import numpy as np

from progopt.exporter import formats
from progopt.exporter.api.boundary import StrPath, wrong_type
from progopt.exporter.formats import detect
from progopt.exporter.output.swap import remove_tree
from progopt.optimizers.errors import ModelError, ProgoptError, UsageError, WriteError
from progopt.optimizers.ir import Array

if TYPE_CHECKING:
    from onnx import ModelProto

Bytes: TypeAlias = bytes | bytearray | memoryview
Model: TypeAlias = "StrPath | Bytes | ModelProto"
_Item = TypeVar("_Item")

_FOLDER_LABEL = "<memory>"
_FEED_OPTIONS = ("sample", "calibrate")
_FEED_FORM = "Give a dict from input names to numpy arrays, or a list of such dicts."


class Workspace:
    """Its folder is made when it is first needed. An error that leaves the block does not name that folder."""

    def __init__(self) -> None:
        self.folder: Path | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, failure: BaseException | None, trace: object) -> None:
        if self.folder:
            self.relabelled(failure)
            for file in self.folder.glob("*"):
                with suppress(OSError):
                    file.write_bytes(b"")  # A graph that awaits the collector has it open, and would keep its space.
            remove_tree(self.folder)

    def path(self, name: str) -> Path:
        with _explained():
            self.folder = self.folder or Path(tempfile.mkdtemp(prefix="progopt-"))
        return self.folder / name

    def model(self, role: str, model: Model) -> str:
        """The path of a model, which is written to a file named after its `role` if it is in memory."""
        if isinstance(model, str | os.PathLike):
            return os.fsdecode(model)
        path = self.path(f"{role}.onnx")
        with _explained():
            if isinstance(model, Bytes):
                path.write_bytes(model)
            else:
                _save(role, model, path)
        if detect.sniff(path) not in ("onnx", None):
            raise UsageError(f"`{role}` is not an ONNX model, and no other can be given as bytes", "Pass its path.")
        if absent := [file for file in formats.data_files(path) if file != _data_file(path) or not file.exists()]:
            raise ModelError(
                f"`{role}` has weights in the external data file '{absent[0].name}', which are not loaded",
                "Pass the model's path, or load it with its data: onnx.load(path)",
            )
        return str(path)

    def options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The options, with a file for each dict of arrays."""
        options = dict(given)
        for name in _FEED_OPTIONS:
            if (value := options.get(name)) is not None and not isinstance(value, str | os.PathLike):
                options[name] = [
                    self._feed(f"{name}-{index}.npz", feed) if isinstance(feed, dict) else feed
                    for index, feed in enumerate(_feeds(name, value))
                ]
        return options

    def _feed(self, file_name: str, arrays: Mapping[str, Array]) -> Path:
        path = self.path(file_name)
        with _explained(), zipfile.ZipFile(path, "w") as archive:  # numpy.savez cannot save an input named `file`.
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    np.save(entry, array, allow_pickle=False)
        return path

    def relabelled(self, item: _Item) -> _Item:
        """A report, an error or a part of one, with a label in place of the folder. Objects change in place."""
        return _replaced(item, str(self.folder)) if self.folder else item


def _replaced(item: Any, folder: str) -> Any:
    if isinstance(item, str | Path) and folder in str(item):
        return str(item).replace(folder + os.sep, f"{_FOLDER_LABEL}/").replace(folder, _FOLDER_LABEL)
    if type(item) in (list, tuple):
        return type(item)(_replaced(part, folder) for part in item)
    if isinstance(item, dict):
        return {key: _replaced(part, folder) for key, part in item.items()}
    if isinstance(item, ProgoptError):
        item.args, item.message, item.hints = _replaced((item.args, item.message, item.hints), folder)
    elif dataclasses.is_dataclass(item):
        for field in dataclasses.fields(item):
            object.__setattr__(item, field.name, _replaced(getattr(item, field.name), folder))
    return item


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WriteError(
            f"cannot write to a temporary folder: {error.strerror}",
            "Set TMPDIR to a folder that has room for two copies of the model.",
        ) from error


def _data_file(model: Path) -> Path:
    return model.with_suffix(".onnx.data")


def _save(role: str, model: object, path: Path) -> None:
    import onnx
    from google.protobuf.message import EncodeError

    from progopt.exporter.formats.onnx.layout import PROTOBUF_BYTES

    if not isinstance(model, onnx.ModelProto):
        hint = "Pass the `model_proto` of an ONNXProgram, or the `getvalue()` of a BytesIO."
        raise wrong_type(role, model, "a path, an onnx.ModelProto or its bytes", hint)
    with suppress(EncodeError, ValueError):  # How protobuf refuses a message past 2 GB.
        if path.write_bytes(model.SerializeToString()) <= PROTOBUF_BYTES:
            return
    copy = onnx.ModelProto()
    copy.CopyFrom(model)  # Saving takes the weights out of it.
    onnx.save(copy, path, save_as_external_data=True, location=_data_file(path).name, convert_attribute=True)


def _feeds(option: str, value: Any) -> Iterator[StrPath | dict[str, Array]]:
    """One at a time, since `value` may be a generator of a whole data set."""
    is_many = isinstance(value, Iterable) and not isinstance(value, Mapping | np.ndarray)
    try:
        for item in value if is_many else [value]:
            if isinstance(item, Mapping):
                yield {name: _array(option, name, data) for name, data in item.items()}
            elif isinstance(item, str | os.PathLike):
                yield item
            else:
                raise wrong_type(option, item, "a path or a dict", _FEED_FORM)
    except (ProgoptError, MemoryError):
        raise
    except Exception as error:  # The caller's own iterator or array type raised it.
        raise UsageError(f"cannot read `{option}`: {type(error).__name__}: {error}", _FEED_FORM) from error


def _array(option: str, name: object, data: Any) -> Array:
    array = np.asarray(data)
    if array.dtype.hasobject and all(isinstance(item, str | bytes) for item in array.flat):
        array = np.array(array.tolist()) if array.size else array.astype(str)
    if array.dtype.hasobject or not isinstance(name, str):
        raise UsageError(f"`{option}` holds {name!r}: {type(data).__name__}, which is no named array", _FEED_FORM)
    return array
