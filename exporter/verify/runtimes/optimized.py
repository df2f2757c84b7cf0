"""onnxruntime's CPU provider with its default settings, so with every graph optimization."""

from __future__ import annotations

import importlib

from progopt.exporter.verify.runtimes.deployed import Inference, Job


def start() -> str:
    return str(importlib.import_module("onnxruntime").__version__)


def load(job: Job) -> Inference:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = job.threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Or idle threads slow the other model.
    for library in job.custom_ops:
        options.register_custom_ops_library(str(library.resolve()))
    if job.is_plain:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(
        str(job.files[0]), options, providers=["CPUExecutionProvider"], enable_fallback=False
    )
    return lambda feed: list(session.run(None, feed))
