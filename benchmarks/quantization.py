"""progopt's quantization beside onnxruntime's, calibrated on some real inputs and judged on others."""

from pathlib import Path

from benchmarks.catalog import QUANTIZERS
from benchmarks.processes import Command, measure, size_of
from benchmarks.results import Rows
from benchmarks.workshop import RESULT, Workshop


def run(shop: Workshop, model: str) -> Rows:
    source, rows = shop.source(model), {}
    with shop.scratch() as scratch:
        for tool in QUANTIZERS[model]:
            rows[tool], _ = measure(_command(shop, tool, source), scratch / tool, runs=1)
        written = [tool for tool in rows if "failure" not in rows[tool]]
        judged = shop.peers.call("judge.fidelity", source, [scratch / tool / RESULT for tool in written])
        for tool, found in zip(written, judged, strict=True):
            rows[tool] |= found | {"share": size_of(scratch / tool) / size_of(source.parent)}
    return rows


def _command(shop: Workshop, tool: str, source: Path) -> Command:
    if tool.startswith("ort-"):
        return shop.peers.command(f"quantizers.{tool.removeprefix('ort-')}", source, RESULT)
    if tool == "int8-plain":
        return shop.export(source, "--no-verify", "--quantize", "int8")
    calibration = (f"--calibrate={path}" for path in sorted(source.parent.glob("calibration_*.npz")))
    return shop.export(source, "--no-verify", "--quantize", tool, "--target", "onnxruntime", *calibration)
