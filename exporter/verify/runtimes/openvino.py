"""OpenVINO's CPU plugin."""

from __future__ import annotations

import importlib
import sys
from typing import Any, cast

from progopt.exporter.verify.runtimes.deployed import Inference, Job


def start() -> str:
    # Importing the model converter, which openvino does if it can, sends a usage event.
    cast(dict[str, Any], sys.modules).update(dict.fromkeys(["openvino.tools.ovc", "openvino_telemetry"]))
    return str(importlib.import_module("openvino").__version__).partition("-")[0]


def load(job: Job) -> Inference:
    import openvino

    # Left to itself it computes in bfloat16 or float16 on processors that have them.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": job.threads}
    model = openvino.Core().compile_model(str(job.files[0]), "CPU", settings)
    request = model.create_infer_request()
    read = {name for port in model.inputs for name in port.get_names()}
    return lambda feed: list(request.infer({name: feed[name] for name in feed if name in read}).to_tuple())
