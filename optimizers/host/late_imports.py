"""Spares a process of our own the modules that its libraries import and an export seldom uses.

Importing one of them only puts it in place. Its code runs when something asks for a name that it lacks, so nothing is
missing, only late. Together they take longer than optimizing a small model.
"""

from __future__ import annotations

import importlib
import os
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from types import ModuleType
from typing import Any, TypeAlias

from progopt.optimizers.host import system

Opening: TypeAlias = Callable[[ModuleType], bool]  # Gives a module its first names. False if the rest cannot wait.

# The releases whose core is known to work without the rest of `__init__`. Up to 2.3, that sets up `finfo`.
_SEPARABLE_NUMPY: tuple[str, ...] = ("2.4.",)
_DOCSTRINGS_OF_NUMPY = ("numpy._core._add_newdocs", "numpy._core._add_newdocs_scalars")


def _nothing(module: ModuleType) -> bool:
    return True


def _messages_of_onnx(onnx: ModuleType) -> bool:
    """The rest is text formats, an archive reader and its own metadata."""
    if system.PACKAGE_INIT_FINDS_LIBRARIES:
        return False
    _adopt(onnx, "onnx.onnx_pb")
    parts = ("_mapping", "checker", "defs", "external_data_helper", "helper", "numpy_helper", "shape_inference")
    defer(modules := dict.fromkeys([f"onnx.{part}" for part in parts], _nothing))
    for name in modules:  # Asking the package for one of them would run it.
        importlib.import_module(name)
    return True


def _core_of_numpy(numpy: ModuleType) -> bool:
    """The first half of its `__init__`. The rest is linear algebra, polynomials, files and the like."""
    version = importlib.import_module("numpy.version").version
    if system.PACKAGE_INIT_FINDS_LIBRARIES or not version.startswith(_SEPARABLE_NUMPY):
        return False
    defer(dict.fromkeys(_DOCSTRINGS_OF_NUMPY, _nothing) | {"numpy.lib": _what_extensions_ask})
    vars(numpy)["__version__"] = version
    _adopt(numpy, "numpy._globals")
    importlib.import_module("numpy._distributor_init")
    for source in ("numpy._core", "numpy.lib._stride_tricks_impl", "numpy.lib._function_base_impl"):
        _adopt(numpy, source)
    # An export reuses a few buffers, so huge pages gain nothing, and a virtual machine can be slow to find them.
    importlib.import_module("numpy._core.multiarray")._set_madvise_hugepage(False)
    return True


def _what_extensions_ask(lib: ModuleType) -> bool:
    """Those built with pybind11, such as onnxruntime's, compare versions."""
    _adopt(lib, "numpy.lib._version")
    return True


def _types_of_datetime(datetime: ModuleType) -> bool:
    """Python 3.11 first defines them all in Python, and then takes these."""
    _adopt(datetime, "_datetime")
    return True


def _what_pathlib_imports(parse: ModuleType) -> bool:
    def quote_from_bytes(*arguments: Any, **keywords: Any) -> Any:
        _ = parse.quote  # This runs the module, which puts its own function in the place of this one.
        return parse.quote_from_bytes(*arguments, **keywords)

    vars(parse)["quote_from_bytes"] = quote_from_bytes
    return True


def _adopt(package: ModuleType, source: str) -> None:
    names = vars(importlib.import_module(source))
    public = names.get("__all__") or [name for name in names if not name.startswith("_")]
    vars(package).update({name: names[name] for name in public})


_OF_THE_STANDARD_LIBRARY = (
    "bz2", "calendar", "ctypes", "graphlib", "ipaddress", "linecache", "lzma", "pickle", "pkgutil",
    "subprocess", "tempfile", "token", "tokenize", "traceback",
)  # fmt: skip
_OF_PROTOBUF = ("descriptor_database", "descriptor_pb2", "internal.python_message", "text_encoding")
FOR_EVERY_PROCESS: Mapping[str, Opening] = {
    "datetime": _types_of_datetime,
    "onnx": _messages_of_onnx,
    "urllib.parse": _what_pathlib_imports,
    **dict.fromkeys([f"google.protobuf.{name}" for name in _OF_PROTOBUF], _nothing),
    **dict.fromkeys(_OF_THE_STANDARD_LIBRARY, _nothing),
}
# Any runtime but onnxruntime would load the rest of numpy at once, and its libraries may build on the docstrings.
FOR_A_LEAN_PROCESS: Mapping[str, Opening] = {**FOR_EVERY_PROCESS, "numpy": _core_of_numpy, "numpy.typing": _nothing}


def defer(modules: Mapping[str, Opening]) -> None:
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    _FINDER.modules.update(modules)


def finish_numpy() -> None:
    """Make it whole, docstrings and all, before a library is imported that may rely on that."""
    for name in (*_DOCSTRINGS_OF_NUMPY, "numpy"):
        hasattr(sys.modules.get(name), "__all__")


class _Finder:
    def __init__(self) -> None:
        self.modules: dict[str, Opening] = {}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if path and name.startswith("progopt."):
            return _own_module(name, path[-1])
        spec = PathFinder.find_spec(name, path) if name in self.modules else None
        if spec and type(spec.loader) is SourceFileLoader:
            spec.loader = _Loader(name, spec.loader.path, self.modules[name])
            return spec
        return None


_FINDER = _Finder()


def _own_module(name: str, folder: str) -> ModuleSpec | None:
    """It is a plain file, or else a package. The usual search for all of them would take a thirtieth of the start."""
    file = f"{folder}{os.sep}{name.rpartition('.')[2]}.py"
    if not os.access(file, os.R_OK):
        return None
    return spec_from_file_location(name, file, loader=SourceFileLoader(name, file), submodule_search_locations=None)


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, opening: Opening) -> None:
        super().__init__(name, path)
        self._opening = opening

    def exec_module(self, module: ModuleType) -> None:
        run, lock, has_begun = super().exec_module, threading.RLock(), False

        def find(name: str) -> Any:
            nonlocal has_begun
            if name == "__path__":  # `from` asks this of every module, and a package has it from the start.
                raise AttributeError(name)
            with lock:  # Another thread waits for the whole module.
                if not has_begun:
                    has_begun = True
                    run(module)
                    if vars(module).get("__getattr__") is find:
                        del vars(module)["__getattr__"]
                elif vars(module).get("__getattr__") is find:  # The module's own code is asking.
                    raise AttributeError(f"module {self.name!r} has no attribute {name!r}")
            return getattr(module, name)

        if self._opening(module):
            vars(module)["__getattr__"] = find
        else:
            run(module)
