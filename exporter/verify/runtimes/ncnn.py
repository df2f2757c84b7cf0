"""ncnn, through its converter pnnx, which fixes the sizes."""

from __future__ import annotations

import importlib
import importlib.util
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from progopt.exporter.verify.runtimes.deployed import Inference, Job
from progopt.optimizers.host.programs import failure_of

_NO_BATCH_AXIS = 233
_LOW_PRECISION = ("use_fp16_storage", "use_fp16_packed", "use_fp16_arithmetic", "use_bf16_storage")


def start() -> str:
    _converter()
    return str(importlib.import_module("ncnn").__version__)


def load(job: Job) -> Inference:
    import ncnn

    layers, weights, script = _convert(job)
    net = ncnn.Net()
    net.opt.num_threads = job.threads
    for setting in _LOW_PRECISION:
        setattr(net.opt, setting, False)
    if net.load_param(str(layers)) or net.load_model(str(weights)):
        # pnnx leaves what it cannot convert under its name in PyTorch or ONNX.
        kinds = dict.fromkeys(re.findall(r"^[A-Za-z]\S*", layers.read_text(errors="replace"), re.MULTILINE))
        missing = ", ".join(kind for kind in kinds if ncnn.layer_to_index(kind) < 0)
        raise RuntimeError(f"it has no layer {missing}" if missing else "it does not load what pnnx wrote")
    # Only the example script says which axis of each port became ncnn's batch.
    found = re.findall(r"(\w+)\.numpy\(.*batch_index=(\d+)", script.read_text(errors="replace"))
    batch_axes = {port: int(axis) for port, axis in found}

    def infer(feed: Mapping[str, Any]) -> list[Any]:
        outputs = []
        with net.create_extractor() as extractor:
            for index, array in enumerate(feed.values()):
                port = f"in{index}"
                array = np.ascontiguousarray(array, np.float32 if array.dtype.kind == "f" else np.int32)
                extractor.input(port, ncnn.Mat(array, batch_axes.get(port, _NO_BATCH_AXIS)).clone())
            for index, name in enumerate(job.outputs):
                status, mat = extractor.extract(port := f"out{index}")
                if status:
                    raise RuntimeError(f"it cannot compute '{name}' (status {status})")
                outputs.append(mat.numpy(batch_index=batch_axes.get(port, _NO_BATCH_AXIS)).copy())
        return outputs

    return infer


def _converter() -> Path:
    """Importing its package would load PyTorch, which the program itself does not need."""
    package = importlib.util.find_spec("pnnx")
    program = package and package.origin and shutil.which("pnnx", path=Path(package.origin).parent)
    if not program:
        raise ModuleNotFoundError("No module named 'pnnx'", name="pnnx")
    return Path(program)


def _convert(job: Job) -> tuple[Path, Path, Path]:
    """pnnx writes beside the model, so it gets a copy."""
    source, folder = job.files[0], job.scratch
    stem = folder.name  # No data file has this name.
    shutil.copyfile(source, folder / f"{stem}.onnx")
    for file in job.files[1:]:
        copy = folder / file.relative_to(source.parent)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    shapes = ",".join(f"[{','.join(map(str, array.shape))}]{_type_name(array.dtype)}" for array in job.example.values())
    command = [str(_converter()), f"{stem}.onnx", f"inputshape={shapes}", "fp16=0"]
    written = {kind: f"{stem}.{kind}" for kind in ("param", "bin", "py")}
    command += [f"ncnn{kind}={name}" for kind, name in written.items()]
    if failure := failure_of(command, folder, job.seconds):
        raise RuntimeError(f"pnnx {failure}")
    layers, weights, script = (folder / name for name in written.values())
    return layers, weights, script


def _type_name(dtype: np.dtype[Any]) -> str:
    return "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"
