"""tract, through its Python bindings. It computes on one thread."""

from __future__ import annotations

import importlib

from progopt.exporter.verify.runtimes.deployed import Inference, Job


def start() -> str:
    return str(importlib.import_module("tract").version())


def load(job: Job) -> Inference:
    import tract

    model = tract.onnx().load(str(job.files[0]))
    names = list(map(model.input_name, range(model.input_count())))
    plan = model.into_model().into_runnable()
    # The arrays are views of memory that tract frees with its tensors.
    return lambda feed: [tensor.to_numpy().copy() for tensor in plan.run([feed[name] for name in names])]
