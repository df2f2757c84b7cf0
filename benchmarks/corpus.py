"""Every tool on real models, and the start of the command."""

import tempfile
from pathlib import Path

from benchmarks.environments import ROOT, Environment
from benchmarks.processes import Command, measure, size_of
from benchmarks.results import Results

FLOAT_TRANSFORMERS = ["dinov2", "distilbert-dynamo", "distilgpt2", "minilm", "t5", "whisper"]
MODELS = sorted([*FLOAT_TRANSFORMERS, "minilm-int8", "ocr-det", "ocr-rec", "piper", "resnet50", "silero-vad"])
FLAGS = {"progopt": ["--no-verify"], "verified": ["--verify"], "opset-23": ["--no-verify", "--opset", "23"]}
PYTHON_PEERS = ["onnxsim", "onnxslim", "onnxscript"]
PEERS = [*PYTHON_PEERS, "onnxoptimizer", "ort-basic"]
TOOLS = [*FLAGS, *PEERS, "cp"]
RESULT = "model.onnx"


def run_tools(source: Path, tools: list[str], ours: Environment, peers: Path, work: Path, results: Results) -> None:
    """All are timed before any result is examined, so that nothing runs beside them."""
    prefix = f"corpus/{source.parent.name}"
    with tempfile.TemporaryDirectory(dir=work) as scratch:
        folders = {tool: Path(scratch, tool) for tool in tools if results.lacks(f"{prefix}/{tool}")}
        if not folders:
            return
        with source.open("rb") as file:  # Else the first tool alone would wait for the disk.
            while file.read(1 << 20):
                pass
        rows = {tool: measure(_command(tool, source, ours, peers), folder)[0] for tool, folder in folders.items()}
        written = {tool: folder / RESULT for tool, folder in folders.items() if "failure" not in rows[tool]}
        original, *facts = ours.call("judge.examine", source, list(written.values()))
        results.add(f"{prefix}/source", original | {"size": size_of(source.parent)})
        for tool, found in zip(written, facts, strict=True):
            rows[tool] |= found | {"size": size_of(folders[tool])}
        for tool, row in rows.items():
            results.add(f"{prefix}/{tool}", row)


def run_latency(source: Path, tool: str, ours: Environment, peers: Path, work: Path, results: Results) -> None:
    if not results.lacks(key := f"latency/{source.parent.name}/{tool}"):
        return
    with tempfile.TemporaryDirectory(dir=work) as scratch:
        folder = Path(scratch, tool)
        row, _ = measure(_command(tool, source, ours, peers), folder, runs=1)
        if "failure" not in row:
            readings = ours.call("judge.latency", source, folder / RESULT)
            row = {"ratio": min(readings), "readings": readings}
        results.add(key, row)


def run_help(ours: Environment, work: Path, results: Results) -> None:
    if not results.lacks("help"):
        return
    with tempfile.TemporaryDirectory(dir=work) as scratch:
        row, _ = measure([ours.progopt, "--help"], Path(scratch, "help"), runs=10)
        traced, log = measure([ours.python, "-X", "importtime", ours.progopt, "--help"], Path(scratch, "help"), runs=1)
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines() if line.startswith("import time:")}
    results.add("help", traced | row | {"heavy_imports": len(imported & {"numpy", "onnx"})})


def _command(tool: str, source: Path, ours: Environment, peers: Path) -> Command:
    if tool in FLAGS:
        return [ours.progopt, "export", source, "-o", RESULT, *FLAGS[tool]]
    if tool == "cp":
        return ["cp", "--reflink=never", source, RESULT]
    if tool in ("onnxsim", "onnxslim"):
        return [peers / "bin/python", "-m", tool, source, RESULT]
    return [peers / "bin/python", ROOT / "benchmarks/workers/peers.py", tool, source, RESULT]
