"""Ops, correctness and latency of results. It uses nothing of progopt, which is one of the judged."""

import filecmp
import math
import statistics
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

from benchmarks.results import Row

TOLERANCE = 1e-3
READINGS, READING_SECONDS, READING_PAIRS = 3, 1.0, 3
Array = NDArray[Any]


def examine(source: str, results: list[str]) -> list[Row]:
    """A row for the source, and one for each result. Files that are equal are run once."""
    paths = [source, *results]
    firsts = [next(other for other in paths if filecmp.cmp(other, path, shallow=False)) for path in paths]
    distinct = list(dict.fromkeys(firsts))
    inputs = [dict(np.load(path)) for path in sorted(Path(source).parent.glob("inputs_*.npz"))]
    with ThreadPoolExecutor(2) as pool:
        runs = {path: pool.submit(_outputs, path, inputs) for path in distinct}
        rows = {path: _facts(path) for path in distinct}
    wanted = runs[source].result()
    for path, run in runs.items():
        if failure := run.exception():
            rows[path]["failure"] = f"does not run: {str(failure)[:200]}"
        elif (error := deviation(wanted, run.result())) > TOLERANCE:
            rows[path]["failure"] = f"wrong by {error:.0e}"
        else:
            rows[path]["error"] = error
    return [rows[path] for path in firsts]


def deviation(wanted: list[Array], found: list[Array]) -> float:
    """The largest difference, as a share of the largest finite magnitude in its output."""
    if [(array.dtype, array.shape) for array in wanted] != [(array.dtype, array.shape) for array in found]:
        return math.inf
    worst = 0.0
    for old, new in zip(wanted, found, strict=True):
        finite = np.isfinite(old)
        if not np.array_equal(old[~finite], new[~finite], equal_nan=True) or not np.isfinite(new[finite]).all():
            return math.inf
        values = old[finite].astype(np.float64)
        worst = max(worst, np.abs(values - new[finite]).max(initial=0) / np.abs(values).max(initial=1e-30))
    return float(worst)


def latency(source: str, result: str) -> list[float]:
    """Readings of the result's inference time over the source's. They take turns, so that noise hits both."""
    feeds = dict(np.load(Path(source).with_name("inputs_1.npz")))
    old, new = (_session(path, "ORT_ENABLE_ALL") for path in (source, result))

    def seconds(session: Any) -> float:
        start = time.process_time()
        session.run(None, feeds)
        return time.process_time() - start

    def reading() -> float:
        ratios: list[float] = []
        end = time.monotonic() + READING_SECONDS
        while len(ratios) < READING_PAIRS or time.monotonic() < end:
            ratios.append(seconds(new) / seconds(old))
        return statistics.median(ratios)

    for session in (old, new):
        seconds(session)  # The first run allocates.
    return [reading() for _ in range(READINGS)]


def _session(path: str, level: str) -> Any:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
    settings.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    return onnxruntime.InferenceSession(path, settings)


def _outputs(path: str, inputs: list[dict[str, Array]]) -> list[Array]:
    session = _session(path, "ORT_DISABLE_ALL")
    return [output for feeds in inputs for output in session.run(None, feeds)]


def _facts(path: str) -> Row:
    model = onnx.load(path, load_external_data=False)
    nodes = _ops([*model.graph.node, *(node for function in model.functions for node in function.node)])
    is_standard = all(not node.domain.startswith("com.microsoft") for node in nodes)
    try:
        onnx.checker.check_model(path)
    except onnx.checker.ValidationError:
        is_standard = False
    return {"ops": len(nodes), "standard": is_standard}


def _ops(nodes: Iterable[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """With those of subgraphs, and without Constant, which is data."""
    found = [node for node in nodes if node.op_type != "Constant"]
    bodies = [body for node in found for attribute in node.attribute for body in (attribute.g, *attribute.graphs)]
    return found + [node for body in bodies for node in _ops(body.node)]
