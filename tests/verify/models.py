"""Small models in ONNX's text syntax, and a verifier that runs in the test's own process."""

import os
from unittest import mock

import numpy as np
import onnx
from onnx import numpy_helper

from progopt.exporter.options.fields import Options
from progopt.exporter.verify.budget import Budget
from progopt.exporter.verify.judge import Judge
from progopt.exporter.verify.reference import Reference

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def weights(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def save(path, text, *, opset=17, ir_version=8, **arrays):
    header = f'<ir_version: {ir_version}, opset_import: ["": {opset}, "ai.onnx.ml": 3, "local": 1]>'
    model = onnx.parser.parse_model(f"{header} {text}")
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in arrays.items())
    onnx.save(model, path)
    return path


def write(files, folder):
    for file in files:
        (folder / file.name).write_bytes(b"".join(map(bytes, file.stream())))
    return folder / files[0].name


def reference_of(source, **options):
    with mock.patch.object(Budget, "limit_memory"), np.errstate(all="ignore"):
        return Reference(source, Options(**options), source.parent / "scratch", seconds=60, memory=1 << 30)


def judged(reference, result):
    with mock.patch.object(Budget, "limit_memory"), np.errstate(all="ignore"):
        return Judge(reference).check(result)


def verify(source, result, **options):
    return judged(reference_of(source, **options), result)


def verify_edit(folder, text, old, new, *, arrays=None, opset=17, **options):
    """Verify a model against a copy in which the text `old` is replaced."""
    assert old in text
    source = save(folder / "source.onnx", text, opset=opset, **arrays or {})
    return verify(source, save(folder / "result.onnx", text.replace(old, new), opset=opset, **arrays or {}), **options)
