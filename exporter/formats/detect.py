"""Finds the model file that a path stands for, and tells its format from its first bytes."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path

from progopt.exporter.formats.mistakes import GE_PROTO, diagnose, unrecognized
from progopt.optimizers.errors import ModelError, closest
from progopt.optimizers.ir.files import SourceFile

SUFFIXES = {"onnx": ".onnx", "programdesc": ".pdmodel", "pir": ".json", "graphengine": ".pbtxt"}
PREFIX_SUFFIXES = (".pdmodel", ".json")

_HEAD_BYTES = 4096
_BOM = rb"(\xef\xbb\xbf)?"
_SIGNATURES = {
    # The IR version, then another field of ModelProto.
    "onnx": rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a\x42]",
    # The first block, whose index is 0 and whose parent is -1.
    "programdesc": rb"\x0a[\x80-\xff]{0,4}[\x00-\x7f]\x08\x00\x10(\xff{9}\x01|\x00)",
    "pir": _BOM + rb'\s*\{\s*("base_code"|"program"\s*:\s*\{\s*"regions")',
    "graphengine": _BOM
    + rb"(\s|#[^\n]*\n)*((ir_version|producer_name|model_version)\s*:|(graph|opset_import)\s*:?\s*\{)",
}
_MODEL_FIELD = rb"[\x08\x12\x1a\x22\x28\x32\x3a\x42\x72]|[\xa2\xca\xd2]\x01"
_WEIGHT_SUFFIXES = (".safetensors", ".pt", ".pth", ".ckpt", ".gguf")


def model_file(source: Path) -> Path:
    """The file that a model file's path, a Paddle prefix or a folder stands for."""
    try:
        prefixed = [path for suffix in PREFIX_SUFFIXES if (path := Path(f"{source}{suffix}")).is_file()]
        if source.is_dir():
            return _only(models_in(source) or _recognized(prefixed) or _suspect(source), f"the folder {source} holds")
        if source.exists():
            return source
        if prefixed:
            return _only(_recognized(prefixed) or prefixed[:1], f"the prefix {source} names")
        raise _missing(source)
    except OSError as error:
        raise ModelError(f"cannot read {source}: {error.strerror}", "Check the path and its permissions.") from error


def format_of(path: Path) -> str:
    """The name of a file's format. The error for any other file says what it is instead."""
    head = _head(path)
    if name := _match(head):
        return name
    if mistake := diagnose(path, head):
        raise mistake
    if re.match(_MODEL_FIELD, head) and (path.suffix == ".onnx" or not head.isascii()):
        return "onnx"  # Protobuf allows its fields in any order.
    if head.startswith(b"\x0a") and path.suffix == ".pdmodel":
        return "programdesc"
    raise unrecognized(path, head)


def sniff(path: Path) -> str | None:
    """The format of a file that clearly is a model."""
    try:
        return _match(_head(path)) if path.is_file() else None
    except (ModelError, OSError):
        return None


def models_in(folder: Path) -> list[Path]:
    return _recognized(_visible(folder))


def _head(path: Path) -> bytes:
    file = SourceFile(path)
    return file.read(0, min(file.size, _HEAD_BYTES))


def _match(head: bytes) -> str | None:
    if head[8:10] == b'{"' and head[4:8] == bytes(
        4
    ):  # The length that opens a safetensors file can look like anything.
        return None
    if re.match(GE_PROTO, head):  # It may open with `graph {`, as the dumps in ONNX's form do.
        return None
    return next((name for name, signature in _SIGNATURES.items() if re.match(signature, head)), None)


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))


def _recognized(paths: Iterable[Path]) -> list[Path]:
    return [path for path in paths if sniff(path)]


def _only(models: list[Path], subject: str) -> Path:
    if len(models) > 1:
        raise ModelError(
            f"{subject} several models: {_listed(models)}",
            f"Name one of them, such as {models[0]}, or export them all with --all.",
        )
    return models[0]


def _suspect(folder: Path) -> list[Path]:
    """In a folder with no sound model, the file that is named like one: reading it tells what is wrong."""
    paths = _visible(folder)
    for path in paths:
        if path.is_file() and (path.suffix in (".onnx", ".pdmodel") or path.name == "__model__"):
            return [path]
    hints = ["progopt reads .onnx files, Paddle's .pdmodel, .json and __model__ files, and GraphEngine's .pbtxt dumps."]
    if nested := [path for path in paths if path.is_dir() and os.access(path, os.R_OK) and models_in(path)]:
        hints = [f"There are models in its subfolders: {_listed(nested)}. Name one, such as {nested[0]}, or add --all."]
    elif weights := [path for path in paths if path.suffix in _WEIGHT_SUFFIXES]:
        hints.append(f"Export {weights[0].name} to ONNX first, from the framework that made it.")
    raise ModelError(f"the folder {folder} holds no model", *hints)


def _missing(source: Path) -> ModelError:
    if source.is_symlink():
        return ModelError(f"{source} is a broken link: {source.readlink()} does not exist", "Download the model again.")
    names = [path.name for path in source.parent.glob("*")]
    close = closest(source.name, names, 0.75)
    return ModelError(
        f"cannot read {source}: no such file or folder",
        f"Did you mean '{source.parent / close[0]}'?" if close else "Name a model file, a Paddle prefix or a folder.",
    )


def _listed(paths: list[Path]) -> str:
    return ", ".join(path.name for path in paths[:8]) + (", ..." if len(paths) > 8 else "")
