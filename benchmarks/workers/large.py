"""ONNX models with weights of any size, written piece by piece, and checks of their results on samples."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnx.external_data_helper import ExternalDataInfo

import progopt
from benchmarks.workers.builder import Builder

SAMPLES = 10_000
PIECE = 1_000_003  # A prime, so that no two rows of a weight are alike.
EPSILON = 1e-3
LAYERS = 40
LOW_RANK = 1024
Array = NDArray[Any]


def layers(folder: str, size: int) -> None:
    """Dense layers with about `size` bytes of external data."""
    g, x = Builder(), "x"
    width = math.ceil(math.sqrt(size / 4 / LAYERS))
    for _ in range(LAYERS):
        product = g.op("MatMul", g.op("Identity", x), _external(g, folder, width, width))
        x = g.op("Relu", g.op("Add", product, g.weight(width)))
    g.save(f"{folder}/model.onnx", ["batch", width], ["batch", width])


def batch_norm(folder: str, size: int) -> None:
    g, (rows, columns) = Builder(), _sides(size)
    product = g.op("Gemm", "x", _external(g, folder, rows, columns), g.weight(columns))
    statistics = g.gain(columns), g.weight(columns), g.weight(columns), g.gain(columns)
    g.op("BatchNormalization", product, *statistics, epsilon=EPSILON)
    g.save(f"{folder}/model.onnx", ["batch", rows], ["batch", columns])


def transpose(folder: str, size: int) -> None:
    """The input has three axes, so that a Gemm cannot take the Transpose over."""
    g, (rows, columns) = Builder(), _sides(size)
    g.op("MatMul", "x", g.op("Transpose", _external(g, folder, rows, columns), perm=[1, 0]))
    g.save(f"{folder}/model.onnx", ["batch", "length", columns], ["batch", "length", rows])


def fp16(folder: str, size: int) -> None:
    g, (rows, columns) = Builder(), _sides(size)
    g.op("MatMul", "x", _external(g, folder, rows, columns))
    g.save(f"{folder}/model.onnx", ["batch", rows], ["batch", columns])


def crossing(folder: str, size: int) -> None:
    """One file a little under `size` bytes. Folding its product of two vectors takes it over."""
    g = Builder()
    columns = (size - LOW_RANK**2) // 4 // LOW_RANK
    square = g.op("MatMul", g.weight(LOW_RANK, 1), g.weight(1, LOW_RANK))
    g.op("MatMul", g.op("Relu", g.op("MatMul", "x", square)), _external(g, folder, LOW_RANK, columns))
    g.save(f"{folder}/split.onnx", ["batch", LOW_RANK], ["batch", columns])
    progopt.export(
        f"{folder}/split.onnx", f"{folder}/model.onnx", external_data=False, normalize_only=True, verify=False
    )


def check(case: str, source: str, result: str) -> str | None:
    """What is wrong with the large weights of the result, if anything."""
    original = Path(source, "split.onnx" if case == "crossing" else "model.onnx")
    wanted, found = _mapped(original), _mapped(Path(result, "model.onnx"))
    if case == "crossing":
        found = found[-1:]  # The folded product comes first.
    if len(found) != len(wanted):
        return f"{len(found)} external weights in place of {len(wanted)}"
    random = np.random.default_rng(0)
    for old, new in zip(wanted, found, strict=True):
        old = old.T if case == "transpose" else old
        if (new.dtype, new.shape) != (np.dtype("float16" if case == "fp16" else "float32"), old.shape):
            return f"a weight is {new.dtype}{list(new.shape)}"
        rows, columns = (np.append(random.integers(side, size=SAMPLES), [0, side - 1]) for side in old.shape)
        expected, tolerance = old[rows, columns].astype(new.dtype), 0.0
        if case == "batch_norm":
            expected, tolerance = expected * _norm_factors(original)[columns], 1e-6
        if not np.allclose(new[rows, columns], expected, rtol=tolerance, atol=0):
            return "a weight has wrong values"
    return None


def _sides(size: int) -> tuple[int, int]:
    side = math.ceil(math.sqrt(size / 4 / 12))
    return 3 * side, 4 * side


def _external(g: Builder, folder: str, *shape: int) -> str:
    """Append a weight of noise to the data file."""
    count = math.prod(shape)
    noise = g.random.uniform(-0.02, 0.02, min(count, PIECE)).astype(np.float32)
    with Path(folder, "weights.bin").open("ab") as file:
        place = {"location": "weights.bin", "offset": file.tell(), "length": 4 * count}
        for start in range(0, count, PIECE):
            file.write((noise[: count - start] * np.float32(g.random.uniform(0.5, 1))).data)
    tensor = g.graph.initializer.add(name=f"w{place['offset']}", dims=shape, data_type=onnx.TensorProto.FLOAT)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in place.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor.name


def _mapped(model: Path) -> list[Array]:
    """The external matrices, in the order of their use."""
    graph = onnx.load(model, load_external_data=False).graph
    external = {tensor.name: tensor for tensor in graph.initializer if tensor.external_data and len(tensor.dims) == 2}
    arrays: list[Array] = []
    for tensor in (external[name] for node in graph.node for name in node.input if name in external):
        place, dtype = ExternalDataInfo(tensor), helper.tensor_dtype_to_np_dtype(tensor.data_type)
        arrays.append(np.memmap(model.parent / place.location, dtype, "r", place.offset or 0, tuple(tensor.dims)))
    return arrays


def _norm_factors(model: Path) -> Array:
    graph = onnx.load(model, load_external_data=False).graph
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    gain, _, _, variance = (numpy_helper.to_array(tensors[name]) for name in graph.node[-1].input[1:])
    return np.asarray(gain / np.sqrt(variance.astype(np.float64) + EPSILON))
