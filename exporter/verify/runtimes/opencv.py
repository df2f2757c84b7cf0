"""OpenCV's dnn module, in release 4 or 5."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from typing import Any

from progopt.exporter.verify.runtimes.deployed import Inference, Job


def start() -> str:
    return str(importlib.import_module("cv2").__version__)


def load(job: Job) -> Inference:
    import cv2

    cv2.setNumThreads(job.threads)
    net = cv2.dnn.readNetFromONNX(str(job.files[0]))

    def infer(feed: Mapping[str, Any]) -> list[Any]:
        for name, array in feed.items():
            net.setInput(array, name)
        return list(net.forward(job.outputs))

    return infer
