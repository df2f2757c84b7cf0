"""Ops, correctness and latency of results. It uses nothing of progopt, which is one of the judged."""

import filecmp
import statistics
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import onnx
import onnxruntime

from benchmarks.results import Row
from benchmarks.workers import cases
from benchmarks.workers.cases import Array, Feeds
from benchmarks.workers.errors import TOLERANCE, centred_error, deviation

LATENCY_SECONDS, LATENCY_PAIRS = 2.0, 5


def examine(source: str, results: list[str]) -> list[Row]:
    """A row for the source, and one for each result. Files that are equal are run once."""
    paths = [source, *results]
    firsts = [next(other for other in paths if filecmp.cmp(other, path, shallow=False)) for path in paths]
    distinct = list(dict.fromkeys(firsts))
    inputs = cases.load(source, "inputs")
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


def latency(source: str, result: str) -> float:
    old, new = (_session(path, "ORT_ENABLE_ALL") for path in (source, result))
    return _time_ratio(old, new, cases.load(source, "inputs")[1])


def fidelity(source: str, results: list[str]) -> list[Row]:
    """What each lossy result costs in its first output and gains in time, on the test sets."""
    tests, old = cases.load(source, "test"), _session(source, "ORT_ENABLE_ALL")
    wanted = [old.run(None, feeds)[0] for feeds in tests]

    def judged(result: str) -> Row:
        try:
            new = _session(result, "ORT_ENABLE_ALL")
            found = [new.run(None, feeds)[0] for feeds in tests]
        except Exception as failure:  # onnxruntime's errors have no closer base class.
            return {"failure": f"does not run: {str(failure)[:200]}"}
        return {"error": centred_error(wanted, found), "latency": _time_ratio(old, new, tests[0])}

    return [judged(result) for result in results]


def save_answers(source: str, folder: str) -> list[str]:
    """Save the source's outputs for each input set, and return the first set's shapes as the tools' flags take them."""
    session, inputs = _session(source, "ORT_DISABLE_ALL"), cases.load(source, "inputs")
    names = [output.name for output in session.get_outputs()]
    cases.save(Path(folder), "answers", [dict(zip(names, session.run(None, feeds), strict=True)) for feeds in inputs])
    return [f"{name}:{','.join(map(str, array.shape))}" for name, array in inputs[0].items() if array.ndim]


def _time_ratio(old: Any, new: Any, feeds: Feeds) -> float:
    """The sessions take turns, so that noise hits both."""

    def seconds(session: Any) -> float:
        start = time.process_time()
        session.run(None, feeds)
        return time.process_time() - start

    for session in (old, new):
        seconds(session)  # The first run allocates.
    ratios: list[float] = []
    end = time.monotonic() + LATENCY_SECONDS
    while len(ratios) < LATENCY_PAIRS or time.monotonic() < end:
        ratios.append(seconds(new) / seconds(old))
    return statistics.median(ratios)


def _session(path: str, level: str) -> Any:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
    settings.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    return onnxruntime.InferenceSession(path, settings)


def _outputs(path: str, inputs: list[Feeds]) -> list[Array]:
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
