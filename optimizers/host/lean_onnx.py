"""Spares a process of our own the half of `import onnx` that an export never uses.

The package's `__init__` loads text formats, an archive reader and its own metadata, which takes longer than
optimizing a small model. Its other modules work without all that.
"""

from __future__ import annotations

import importlib
import importlib.util
import sys
from typing import Any

from progopt.optimizers.host import system


def defer_package_init() -> None:
    """It then runs when something asks for a name that is neither a submodule nor part of the format."""
    spec = None if "onnx" in sys.modules or system.PACKAGE_INIT_FINDS_LIBRARIES else importlib.util.find_spec("onnx")
    if spec is None or spec.loader is None:
        return
    package, loader = importlib.util.module_from_spec(spec), spec.loader

    def find(name: str) -> Any:
        if not name.startswith("__"):
            if hasattr(messages := importlib.import_module("onnx.onnx_pb"), name):
                return getattr(messages, name)
            if importlib.util.find_spec(f"onnx.{name}"):
                return importlib.import_module(f"onnx.{name}")
        del vars(package)["__getattr__"]
        loader.exec_module(package)
        return getattr(package, name)

    vars(package)["__getattr__"] = find
    sys.modules["onnx"] = package
