"""Each target, with its measured figure. A run that failed fails its targets; one that is missing leaves them open."""

import operator
from collections.abc import Callable, Iterator
from functools import partial
from statistics import geometric_mean
from typing import NamedTuple

from benchmarks.corpus import FLAGS, FLOAT_TRANSFORMERS, MODELS, PEERS, PYTHON_PEERS
from benchmarks.results import MB, Row, Rows
from benchmarks.scale import CAP, GROWTH, LARGE, OP_COUNTS

RELATIONS = {"<": operator.lt, "≤": operator.le, "≥": operator.ge}
GROWTH_SHARE, GROWTH_BYTES = 0.01, 32_000


class Target(NamedTuple):
    title: str
    figure: Callable[[], float]
    relation: str
    limit: float
    unit: str = ""

    def cells(self) -> list[str]:
        try:
            figure = self.figure()
        except KeyError:
            measured, verdict = "", "not run"
        except _Failed as failed:
            measured, verdict = f"{failed} failed", "FAIL"
        else:
            measured = f"{float(f'{figure:.3g}'):g} {self.unit}"
            verdict = "pass" if RELATIONS[self.relation](figure, self.limit) else "FAIL"
        return [self.title, measured.strip(), f"{self.relation} {self.limit:g} {self.unit}".strip(), verdict]


class _Failed(Exception):
    """The run of this key has no figures to judge."""


def targets(rows: Rows) -> list[Target]:
    return [*_speed_and_memory(rows), *_results(rows), *_scale(rows)]


def _figure(rows: Rows, key: str, field: str) -> float:
    if "failure" in rows[key]:
        raise _Failed(key)
    return float(rows[key][field])


def _speed_and_memory(rows: Rows) -> Iterator[Target]:
    def speedup(tool: str, peers: list[str]) -> float:
        """A peer's time counts even if its result is wrong."""
        return geometric_mean(
            min(rows[f"corpus/{model}/{peer}"]["seconds"] for peer in peers)
            / _figure(rows, f"corpus/{model}/{tool}", "seconds")
            for model in MODELS
        )

    def peak(model: str, tool: str) -> float:
        return _figure(rows, f"corpus/{model}/{tool}", "peak") / MB

    def beyond_weights() -> float:
        return max(peak(model, "verified") - _figure(rows, f"corpus/{model}/source", "size") / MB for model in MODELS)

    yield Target("Speed over the fastest Python peer, mean", lambda: speedup("progopt", PYTHON_PEERS), "≥", 5, "x")
    yield Target("Speed over ort-basic, mean", lambda: speedup("progopt", ["ort-basic"]), "≥", 1, "x")
    yield Target(
        "Verified speed over the fastest Python peer, mean", lambda: speedup("verified", PYTHON_PEERS), "≥", 1.5, "x"
    )
    yield Target("Peak memory, worst model", lambda: max(peak(model, "progopt") for model in MODELS), "<", 150, "MB")
    yield Target("Verified peak memory beyond the model's size, worst model", beyond_weights, "<", 400, "MB")
    yield Target("Time of `progopt --help`", partial(_figure, rows, "help", "seconds"), "<", 0.15, "s")
    yield Target("Imports of onnx or numpy by `--help`", partial(_figure, rows, "help", "heavy_imports"), "≤", 0)


def _results(rows: Rows) -> Iterator[Target]:
    def shares(tool: str, models: list[str]) -> Iterator[float]:
        for model in models:
            peers = [rows[f"corpus/{model}/{peer}"] for peer in PEERS]
            best = min(row["ops"] for row in [rows[f"corpus/{model}/source"], *peers] if "failure" not in row)
            yield _figure(rows, f"corpus/{model}/{tool}", "ops") / best

    def faults() -> float:
        ours = [rows[f"corpus/{model}/{tool}"] for model in MODELS for tool in FLAGS]
        return sum("failure" in row or not row["standard"] for row in ours if not _is_refusal(row))

    def size(model: str, tool: str = "progopt") -> float:
        return _figure(rows, f"corpus/{model}/{tool}", "size")

    def oversized() -> float:
        return sum(size(model) > size(model, "source") * (1 + GROWTH_SHARE) + GROWTH_BYTES for model in MODELS)

    def latencies() -> list[float]:
        return [_figure(rows, f"latency/{model}/progopt", "ratio") for model in MODELS]

    def converted() -> float:
        return geometric_mean(shares("opset-23", FLOAT_TRANSFORMERS))

    yield Target("Results that fail, are wrong or are not standard ONNX", faults, "≤", 0)
    yield Target("Ops over the best correct peer's, mean", lambda: geometric_mean(shares("progopt", MODELS)), "≤", 0.68)
    yield Target("Ops over the best correct peer's, worst model", lambda: max(shares("progopt", MODELS)), "≤", 1)
    yield Target("The same with `--opset 23`, mean of the six float transformers", converted, "≤", 0.4)
    yield Target("Inference time over the source's, mean", lambda: geometric_mean(latencies()), "≤", 0.94)
    yield Target("Inference time over the source's, worst model", lambda: max(latencies()), "≤", 1.05)
    yield Target("Models that grow by more than 1% plus 32 kB", oversized, "≤", 0)
    yield Target("Size of distilgpt2", lambda: size("distilgpt2") / MB, "<", 330, "MB")
    yield Target("Size of t5", lambda: size("t5") / MB, "<", 245, "MB")


def _is_refusal(row: Row) -> bool:
    """Of a conversion to an opset in which the runtime lacks an op."""
    return str(row.get("failure")).startswith("exit 2:")


def _scale(rows: Rows) -> Iterator[Target]:
    def over_copy() -> float:
        return _figure(rows, "large/layers", "seconds") / _figure(rows, "large/layers", "copy_seconds")

    def peak(case: str) -> float:
        return _figure(rows, f"large/{case}", "peak") / MB

    def growth(case: str) -> float:
        few, many = (_figure(rows, f"growth/{case}/{ops}", "seconds") for ops in OP_COUNTS)
        return many / few

    yield Target(f"{LARGE['layers'].title}: time over `cp`", over_copy, "≤", 2, "x")
    for case, large in LARGE.items():
        yield Target(f"{large.title}: right, with a peak of", partial(peak, case), "<", CAP / MB, "MB")
    for case, title in GROWTH.items():
        yield Target(f"{title}: time for ten times the ops", partial(growth, case), "≤", 12, "x")
