"""The runtimes that run a program. Each is imported when it is first needed."""

import importlib

from progopt.exporter.verify.runtimes.base import Runtime
from progopt.optimizers.ir import Program


def runtime_for(program: Program) -> Runtime:
    module = "onnx" if program.format == "onnx" else "paddle"
    found: Runtime = importlib.import_module(f"{__name__}.{module}").RUNTIME
    return found
