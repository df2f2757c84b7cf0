"""Runs a model in a runtime other than onnxruntime, on one thread and in float32. It uses nothing of progopt."""

import importlib.metadata
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.catalog import FIXED_SIZES, RUNTIME_SECONDS
from benchmarks.workers import cases
from benchmarks.workers.cases import Array, Feeds
from benchmarks.workers.errors import TOLERANCE, deviation

PNNX_TYPES = {"float32": "f32", "int64": "i64", "int32": "i32", "bool": "bool"}


def check(runtime: str, source: str, model: str, answers: str) -> None:
    """Fails unless the model gives the answers that `judge.save_answers` left. It writes into the working folder."""
    input_sets, by_name = cases.load(source, "inputs"), cases.load(answers, "answers")
    if runtime in FIXED_SIZES:
        input_sets, by_name = input_sets[:1], by_name[:1]
    wanted = [array for outputs in by_name for array in outputs.values()]
    found = RUNNERS[runtime](model, input_sets, list(by_name[0]))
    if runtime in FIXED_SIZES:  # These keep neither axes of size 1 nor integer types.
        found = [new.reshape(old.shape).astype(old.dtype) for old, new in zip(wanted, found, strict=True)]
    if (error := deviation(wanted, found)) > TOLERANCE:
        sys.exit(f"wrong by {error:.0e}")


def _openvino(model: str, input_sets: list[Feeds], _: list[str]) -> list[Array]:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # Or the import sends a usage event.
    import openvino

    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    compiled = openvino.Core().compile_model(model, "CPU", settings)
    return [array for feeds in input_sets for array in compiled(feeds).to_tuple()]


def _opencv(model: str, input_sets: list[Feeds], outputs: list[str]) -> list[Array]:
    import cv2

    cv2.setNumThreads(1)
    net, found = cv2.dnn.readNetFromONNX(model), []
    for feeds in input_sets:
        for name, array in feeds.items():
            net.setInput(array, name)
        found += [array.copy() for array in net.forward(outputs)]
    return found


def _opencv4(model: str, input_sets: list[Feeds], outputs: list[str]) -> list[Array]:
    sys.path.insert(0, str(Path(sys.prefix, "opencv4")))
    if not importlib.metadata.version("opencv-python-headless").startswith("4."):
        sys.exit("OpenCV 4 is not installed")
    return _opencv(model, input_sets, outputs)


def _ncnn(model: str, input_sets: list[Feeds], outputs: list[str]) -> list[Array]:
    """Through its converter, pnnx, whose example script is the only place that names each batch axis."""
    import ncnn

    inputs = list(input_sets[0].values())
    shapes = ",".join(f"[{','.join(map(str, array.shape))}]{PNNX_TYPES[array.dtype.name]}" for array in inputs)
    converter = str(importlib.metadata.distribution("pnnx").locate_file("pnnx/pnnx"))
    options = [f"inputshape={shapes}", "fp16=0", "ncnnparam=param", "ncnnbin=bin", "ncnnpy=py"]
    shutil.copyfile(model, "model.onnx")
    subprocess.run([converter, "model.onnx", *options], capture_output=True, check=True, timeout=RUNTIME_SECONDS - 5)
    script = Path("py").read_text(encoding="utf-8")

    def batch_axis(name: str) -> dict[str, int]:
        found = re.search(rf"{name}\.numpy\(.*batch_index=(\d+)", script)
        return {"batch_index": int(found[1])} if found else {}

    net = ncnn.Net()
    net.opt.num_threads = 1
    for switch in ("fp16_storage", "fp16_packed", "fp16_arithmetic", "bf16_storage"):
        setattr(net.opt, f"use_{switch}", False)
    if net.load_param("param") or net.load_model("bin"):
        sys.exit("ncnn does not load it")
    extractor = net.create_extractor()
    for index, array in enumerate(inputs):
        narrow = array.astype(np.float32 if array.dtype.kind == "f" else np.int32)
        extractor.input(f"in{index}", ncnn.Mat(narrow, **batch_axis(f"in{index}")).clone())
    results = {f"out{index}": extractor.extract(f"out{index}")[1] for index in range(len(outputs))}
    return [result.numpy(**batch_axis(name)).copy() for name, result in results.items()]


def _tract(model: str, input_sets: list[Feeds], _: list[str]) -> list[Array]:
    import tract

    loaded = tract.onnx().load(model)
    names = [loaded.input_name(index) for index in range(loaded.input_count())]
    plan = loaded.into_model().into_runnable()
    return [value.to_numpy().copy() for feeds in input_sets for value in plan.run([feeds[name] for name in names])]


RUNNERS = {"openvino": _openvino, "opencv": _opencv, "opencv4": _opencv4, "ncnn": _ncnn, "tract": _tract}
