"""One reader and writer for each format."""

import importlib
from pathlib import Path

from progopt.exporter.formats.base import Format
from progopt.optimizers.ir import Program

# By `Program.format`. Each module has a `FORMAT`, and is imported when it is first needed.
_MODULES = {"onnx": "onnx"}


def get(name: str) -> Format:
    found: Format = importlib.import_module(f"{__name__}.{_MODULES[name]}").FORMAT
    return found


def load(source: str | Path) -> Program:
    """Read a model from its file, its Paddle prefix or its folder."""
    return get("onnx").read(Path(source))
