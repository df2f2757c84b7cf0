"""Every optimizer on a model: ops, size and correctness, and on the corpus time and memory."""

from pathlib import Path

from benchmarks.catalog import COUNTED, FLAGS, TIMED, TOOLS
from benchmarks.processes import RUNS, Command, measure, size_of
from benchmarks.results import Rows
from benchmarks.workshop import RESULT, Workshop


def timed(shop: Workshop, model: str) -> Rows:
    source = shop.source(model)
    with source.open("rb") as file:  # Else the first tool alone would wait for the disk.
        while file.read(1 << 20):
            pass
    with shop.scratch() as scratch:
        rows = _compare(shop, source, {tool: RUNS if tool in TIMED else 1 for tool in TOOLS}, scratch)
        if "failure" not in rows["progopt"]:
            rows["progopt"]["latency"] = shop.peers.call("judge.latency", source, scratch / "progopt" / RESULT)
    return rows


def counted(shop: Workshop, model: str) -> Rows:
    with shop.scratch() as scratch:
        return _compare(shop, shop.source(model), dict.fromkeys(COUNTED, 1), scratch)


def start_up(shop: Workshop, _: str) -> Rows:
    ours = shop.ours
    with shop.scratch() as scratch:
        row, _ = measure([ours.progopt, "--help"], scratch / "help", runs=10)
        traced, log = measure([ours.python, "-X", "importtime", ours.progopt, "--help"], scratch / "help", runs=1)
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines() if line.startswith("import time:")}
    return {"progopt": traced | row | {"heavy_imports": len(imported & {"numpy", "onnx"})}}


def _compare(shop: Workshop, source: Path, runs: dict[str, int], scratch: Path) -> Rows:
    """All are timed before any result is examined, so that nothing runs beside them."""
    rows = {tool: measure(_command(shop, tool, source), scratch / tool, runs=runs[tool])[0] for tool in runs}
    written = [tool for tool in rows if "failure" not in rows[tool]]
    original, *facts = shop.peers.call("judge.examine", source, [scratch / tool / RESULT for tool in written])
    for tool, found in zip(written, facts, strict=True):
        rows[tool] |= found | {"size": size_of(scratch / tool)}
    return {"source": original | {"size": size_of(source.parent)}} | rows


def _command(shop: Workshop, tool: str, source: Path) -> Command:
    if tool in FLAGS:
        return shop.export(source, *FLAGS[tool])
    return ["cp", "--reflink=never", source, RESULT] if tool == "cp" else shop.peer(tool, source)
