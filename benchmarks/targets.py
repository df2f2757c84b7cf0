"""Each target, with its measured figure. A run that failed fails its targets; one that is missing leaves them open."""

import operator
from collections.abc import Callable, Iterator
from functools import partial
from statistics import geometric_mean
from typing import NamedTuple

from benchmarks.catalog import (
    CORPUS,
    COUNTED,
    FLAGS,
    FLOAT_TRANSFORMERS,
    PEERS,
    PYTHON_PEERS,
    QUANTIZED_TRANSFORMERS,
    RUNTIMES,
    ZOO,
)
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
    headline: str = ""  # Its words in the README, if it stands there.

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
    return [*_speed_and_memory(rows), *_ops(rows), *_results(rows), *_reach(rows), *_quantization(rows), *_scale(rows)]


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
            for model in CORPUS
        )

    def peak(model: str, tool: str) -> float:
        return _figure(rows, f"corpus/{model}/{tool}", "peak") / MB

    def beyond_weights() -> float:
        return max(peak(model, "verified") - _figure(rows, f"corpus/{model}/source", "size") / MB for model in CORPUS)

    yield Target(
        "Speed over the fastest Python peer, mean",
        lambda: speedup("progopt", PYTHON_PEERS),
        "≥",
        8,
        "x",
        "Export speed with `--no-verify`, over the fastest of onnxsim, onnxslim and onnxscript",
    )
    yield Target(
        "Verified speed over the fastest Python peer, mean",
        lambda: speedup("verified", PYTHON_PEERS),
        "≥",
        4,
        "x",
        "The same with verification",
    )
    yield Target("Speed over ort-basic, mean", lambda: speedup("progopt", ["ort-basic"]), "≥", 2, "x")
    yield Target(
        "Peak memory, worst model",
        lambda: max(peak(model, "progopt") for model in CORPUS),
        "<",
        150,
        "MB",
        "Peak memory with `--no-verify`, worst model",
    )
    yield Target(
        "Verified peak memory beyond the model's size, worst model",
        beyond_weights,
        "<",
        400,
        "MB",
        "With verification, beyond the model's size",
    )
    of_help = partial(_figure, rows, "start/help/progopt")
    yield Target("Time of `progopt --help`", partial(of_help, "seconds"), "<", 0.15, "s")
    yield Target("Imports of onnx or numpy by `--help`", partial(of_help, "heavy_imports"), "≤", 0)


def _ops(rows: Rows) -> Iterator[Target]:
    def share(tool: str, model: str) -> float:
        subject = f"{'zoo' if model in ZOO else 'corpus'}/{model}"
        others = [rows[f"{subject}/{peer}"] for peer in ["source", *PEERS]]
        best: int = min(row["ops"] for row in others if "failure" not in row)
        return _figure(rows, f"{subject}/{tool}", "ops") / best

    def mean(tool: str, models: list[str]) -> Callable[[], float]:
        return lambda: geometric_mean(share(tool, model) for model in models)

    def worst() -> float:
        return max(share("fewest-ops", model) for model in [*CORPUS, *ZOO])

    title = "Ops over the best correct peer's"
    yield Target(
        f"{title}, corpus",
        mean("progopt", CORPUS),
        "≤",
        0.72,
        headline="Ops left, over the best of those three, onnxoptimizer and onnxruntime",
    )
    yield Target(f"{title}, zoo", mean("progopt", ZOO), "≤", 0.78)
    yield Target(
        f"{title}, `fewest-ops`, corpus",
        mean("fewest-ops", CORPUS),
        "≤",
        0.62,
        headline="The same with `--target fewest-ops`",
    )
    yield Target(f"{title}, `fewest-ops`, zoo", mean("fewest-ops", ZOO), "≤", 0.69)
    yield Target(f"{title}, `fewest-ops`, worst model", worst, "≤", 1)
    yield Target(f"{title}, `opset-23`, the six float transformers", mean("opset-23", FLOAT_TRANSFORMERS), "≤", 0.32)


def _results(rows: Rows) -> Iterator[Target]:
    def faults() -> float:
        keys = [f"corpus/{model}/{tool}" for model in CORPUS for tool in FLAGS]
        keys += [f"zoo/{model}/{tool}" for model in ZOO for tool in FLAGS if tool in COUNTED]
        ours = [rows[key] for key in keys if not (key.endswith("opset-23") and _is_refusal(rows[key]))]
        return sum("failure" in row or not row["standard"] for row in ours)

    def size(model: str, tool: str = "progopt") -> float:
        return _figure(rows, f"corpus/{model}/{tool}", "size")

    def oversized() -> float:
        return sum(size(model) > size(model, "source") * (1 + GROWTH_SHARE) + GROWTH_BYTES for model in CORPUS)

    def latencies() -> list[float]:
        return [_figure(rows, f"corpus/{model}/progopt", "latency") for model in CORPUS]

    yield Target("Results that fail, are wrong or are not standard ONNX", faults, "≤", 0)
    yield Target(
        "Inference time over the source's, mean",
        lambda: geometric_mean(latencies()),
        "≤",
        0.94,
        headline="Inference time, over the source's",
    )
    yield Target("Inference time over the source's, worst model", lambda: max(latencies()), "≤", 1.05)
    yield Target("Models that grow by more than 1% plus 32 kB", oversized, "≤", 0)
    yield Target("Size of distilgpt2", lambda: size("distilgpt2") / MB, "<", 330, "MB")
    yield Target("Size of t5", lambda: size("t5") / MB, "<", 245, "MB")


def _reach(rows: Rows) -> Iterator[Target]:
    def pairs(*tools: str) -> set[tuple[str, str]]:
        return {(model, name) for model in ZOO for tool in tools for name in rows[f"reach/{model}/{tool}"]["reached"]}

    def lost(tool: str, *others: str) -> Callable[[], float]:
        return lambda: len(pairs(*others) - pairs(tool))

    title = f"Pairs of a zoo model and a runtime that run right with `--target`, of {len(ZOO) * len(RUNTIMES)}"
    yield Target(title, lambda: len(pairs("for-target")), "≥", 64, headline=title)
    yield Target("Pairs that a peer reaches and `--target` does not", lost("for-target", "onnxsim", "onnxslim"), "≤", 0)
    yield Target("Pairs that the source reaches and the default export does not", lost("progopt", "source"), "≤", 0)


def _quantization(rows: Rows) -> Iterator[Target]:
    def figures(field: str, tool: str, peer: str | None, models: list[str]) -> Iterator[float]:
        for model in models:
            base = _figure(rows, f"quantization/{model}/{peer}", field) if peer else 1
            yield _figure(rows, f"quantization/{model}/{tool}", field) / base

    def mean(field: str, tool: str, peer: str | None, models: list[str]) -> Callable[[], float]:
        return lambda: geometric_mean(figures(field, tool, peer, models))

    def worst() -> float:
        return max(figures("error", "int8", "ort-int8", QUANTIZED_TRANSFORMERS))

    for title, tool, peer, models, size, error, time in (
        ("int8 on transformers", "int8", "ort-int8", QUANTIZED_TRANSFORMERS, 0.29, 0.5, 1.25),
        ("int4 on transformers", "int4", "ort-int4", QUANTIZED_TRANSFORMERS, 0.22, 0.7, 1.1),
        ("int8 on resnet50", "int8", "ort-static", ["resnet50"], 0.29, 1, 1.1),
    ):
        headline = f"Error of calibrated {title}, over that of onnxruntime's quantizer" if len(models) > 1 else ""
        yield Target(f"{title}: size over the source's", mean("share", tool, None, models), "≤", size)
        yield Target(f"{title}: error over {peer}'s", mean("error", tool, peer, models), "≤", error, headline=headline)
        yield Target(f"{title}: inference time over {peer}'s", mean("latency", tool, peer, models), "≤", time)
    yield Target("int8: error over ort-int8's, worst transformer", worst, "≤", 1)
    yield Target(
        "int8-plain: error over ort-int8's", mean("error", "int8-plain", "ort-int8", QUANTIZED_TRANSFORMERS), "≤", 1
    )


def _is_refusal(row: Row) -> bool:
    """Of a conversion to an opset in which the runtime lacks an op."""
    return str(row.get("failure")).startswith("exit 2:")


def _scale(rows: Rows) -> Iterator[Target]:
    def over_copy() -> float:
        return _figure(rows, "large/layers/progopt", "seconds") / _figure(rows, "large/layers/progopt", "copy_seconds")

    def peak(case: str) -> float:
        return _figure(rows, f"large/{case}/progopt", "peak") / MB

    def growth(case: str) -> float:
        few, many = (_figure(rows, f"growth/{case}/{ops}", "seconds") for ops in OP_COUNTS)
        return many / few

    def most(field: str) -> float:
        return max(_figure(rows, f"growth/{case}/{OP_COUNTS[-1]}", field) for case in GROWTH)

    yield Target(f"{LARGE['layers'].title}: time over `cp`", over_copy, "≤", 2, "x")
    for case, large in LARGE.items():
        yield Target(f"{large.title}: right, with a peak of", partial(peak, case), "<", CAP / MB, "MB")
    for case, title in GROWTH.items():
        yield Target(f"{title}: time for ten times the ops", partial(growth, case), "≤", 12, "x")
    yield Target(f"{OP_COUNTS[-1]:,} ops: time, worst model", partial(most, "seconds"), "≤", 22.5, "s")
    yield Target(f"{OP_COUNTS[-1]:,} ops: peak memory, worst model", lambda: most("peak") / MB, "≤", 550, "MB")
