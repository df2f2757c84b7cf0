"""In which other runtimes each tool's result runs right."""

from functools import cache
from pathlib import Path

from benchmarks.catalog import FIXED_SIZES, REACHING, RUNTIME_SECONDS, RUNTIMES
from benchmarks.processes import Command, measure
from benchmarks.results import Row, Rows
from benchmarks.workshop import RESULT, Workshop

PIN_FLAGS = {"onnxsim": "--overwrite-input-shape", "onnxslim": "--input-shapes"}


def run(shop: Workshop, model: str) -> Rows:
    """For each tool, the runtimes that it `reached`, and why it `missed` each of the others."""
    source = shop.source(model)
    with shop.scratch() as scratch:
        shapes = shop.peers.call("judge.save_answers", source, scratch)

        @cache
        def optimized(*command: str | Path) -> tuple[Row, Path]:
            folder = scratch / str(optimized.cache_info().currsize)
            return measure(command, folder, runs=1)[0], folder / RESULT

        def failure(tool: str, runtime: str) -> str | None:
            row, result = Row(), source
            if tool != "source":
                row, result = optimized(*_command(shop, tool, runtime, source, shapes))
            if "failure" not in row:
                check = shop.peers.command("runtimes.check", runtime, source, result, scratch / RESULT)
                row, _ = measure(check, scratch / "check", runs=1, limit=RUNTIME_SECONDS)
            return row.get("failure")

        rows = {}
        for tool in REACHING:
            missed = {runtime: reason for runtime in RUNTIMES if (reason := failure(tool, runtime))}
            rows[tool] = {"reached": [runtime for runtime in RUNTIMES if runtime not in missed], "missed": missed}
    return rows


def _command(shop: Workshop, tool: str, runtime: str, source: Path, shapes: list[str]) -> Command:
    pins = shapes if runtime in FIXED_SIZES else []
    if tool in PIN_FLAGS:
        return shop.peer(tool, source, *([PIN_FLAGS[tool], *pins] if pins else []))
    target = ["--target", runtime] if tool == "for-target" else []
    return shop.export(source, "--no-verify", *target, *(f"--input-shape={pin}" for pin in pins))
