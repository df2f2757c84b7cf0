"""One reader and writer for each format."""

import importlib
import os
from contextlib import suppress
from pathlib import Path

from progopt.exporter.formats import detect
from progopt.exporter.formats.base import Format
from progopt.exporter.output.swap import clear_abandoned
from progopt.optimizers.errors import ModelError
from progopt.optimizers.ir import Program

# By `Program.format`. Each module has a `FORMAT`, and is imported when it is first needed.
_MODULES = {"onnx": "onnx", "programdesc": "paddle.programdesc", "pir": "paddle.pir", "graphengine": "graphengine"}


def get(name: str) -> Format:
    found: Format = importlib.import_module(f"{__name__}.{_MODULES[name]}").FORMAT
    return found


def load(source: str | os.PathLike[str]) -> Program:
    """Read a model from its file, its Paddle prefix or its folder."""
    path = Path(source)
    try:
        model = detect.model_file(path)
    except ModelError:  # An export onto the source may have been killed while the model file was set aside.
        with suppress(OSError, ValueError):
            clear_abandoned(path if path.is_dir() else path.parent)
        model = detect.model_file(path)
    return get(detect.format_of(model)).read(model)


def data_files(model: Path) -> list[Path]:
    """The files in which a model keeps its weights, as far as can be told: it may be missing or damaged."""
    name = detect.sniff(model)
    is_prefixed = name != "onnx" and model.suffix in detect.PREFIX_SUFFIXES
    usual = [model.with_suffix(".pdiparams"), model.with_suffix(".pdiparams.info")] if is_prefixed else []
    with suppress(ModelError):
        if name == "onnx":
            from progopt.exporter.formats.onnx.reader import external_files

            return external_files(model)
        if name == "programdesc" and not (usual and usual[0].exists()):
            return [*get(name).read(model).files[1:], *usual]
    return usual
