"""Normalize, optimize and verify saved inference models."""

import importlib
import os.path

TYPE_CHECKING = False  # Importing typing would leave Ctrl-C unhandled for longer.
if TYPE_CHECKING:
    from progopt.exporter.api import apply_pass, diff, export, inspect, load, optimize, register_pass, save, verify
    from progopt.exporter.failures import GateError, MismatchError, UnverifiedError
    from progopt.exporter.reports.report import Report
    from progopt.optimizers.errors import ModelError, ProgoptError, UsageError, WriteError
    from progopt.optimizers.ir import Block, Op, Program, Value

# A wheel holds cli/, exporter/ and optimizers/ in this folder. In a checkout or an sdist they stand at its top.
if not os.path.isdir(os.path.join(__path__[0], "optimizers")):  # noqa: PTH112, PTH118 - pathlib is slow to import.
    __path__.append(os.path.dirname(os.path.dirname(__path__[0])))  # noqa: PTH120

__version__ = "0.2.0"
__all__ = [
    "Block",
    "GateError",
    "MismatchError",
    "ModelError",
    "Op",
    "ProgoptError",
    "Program",
    "Report",
    "UnverifiedError",
    "UsageError",
    "Value",
    "WriteError",
    "apply_pass",
    "diff",
    "export",
    "inspect",
    "load",
    "optimize",
    "register_pass",
    "save",
    "verify",
]

# The names load on first use, lightest module first, so that `progopt --help` imports neither numpy nor onnx.
_HOMES = ("optimizers.errors", "exporter.failures", "optimizers.ir", "exporter.api")

if not TYPE_CHECKING:

    def __getattr__(name):
        for home in _HOMES if name in __all__ else ():
            if hasattr(module := importlib.import_module(f"{__name__}.{home}"), name):
                return getattr(module, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return [*__all__, "__version__"]
