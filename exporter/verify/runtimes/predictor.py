"""Paddle Inference's predictor with its default settings, so with its own graph passes."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from progopt.exporter import formats
from progopt.exporter.verify.runtimes.deployed import Inference, Job


def start() -> str:
    import paddle

    paddle.disable_signal_handler()
    return str(paddle.__version__)


def load(job: Job) -> Inference:
    from paddle import inference

    model, storage = job.files[0], formats.load(job.files[0]).record
    config = inference.Config(
        *map(os.fsencode, [model.parent] if storage.separate else [model, storage.combined or ""])
    )
    config.disable_glog_info()
    config.set_cpu_math_library_num_threads(job.threads)
    predictor = inference.create_predictor(config)

    def infer(feed: Mapping[str, Any]) -> list[Any]:
        for name in predictor.get_input_names():
            predictor.get_input_handle(name).copy_from_cpu(feed[name])
        predictor.run()
        return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]

    return infer
