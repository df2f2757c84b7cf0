"""Large weights under a memory cap, and ten times the ops."""

import math
import os
import re
from pathlib import Path
from typing import NamedTuple

from benchmarks.processes import ENOUGH_SECONDS, Command, measure, size_of
from benchmarks.results import MB, Row, Rows
from benchmarks.workshop import Workshop

CAP = 500 * MB
OP_COUNTS = (10_000, 100_000)


class Large(NamedTuple):
    title: str
    size: int
    flags: tuple[str, ...] = ()
    says: str = ""


# By the name of the worker that writes the model.
LARGE = {
    "layers": Large("10 GB of external data", 10_000 * MB),
    "batch_norm": Large("BatchNormalization folded into one weight", 800 * MB),
    "transpose": Large("One weight transposed", 800 * MB),
    "fp16": Large("One weight converted by `--fp16`", 800 * MB, ("--fp16",)),
    "crossing": Large("A result that crosses 2 GB", 2**31, says="moved the weights to external data"),
}
GROWTH = {
    "graphs.chain": "Long chain",
    "graphs.fan_out": "Wide fan-out",
    "graphs.transformer": "Stacked transformer layers",
    "programs.program_desc": "Paddle ProgramDesc",
    "programs.pir": "Paddle PIR",
}


def run_large(shop: Workshop, case: str) -> Rows:
    large = LARGE[case]
    with shop.scratch() as source, shop.scratch() as scratch:
        shop.ours.call(f"large.{case}", source, large.size)
        model, result = source / "model.onnx", scratch / "result"
        files = [model] if case == "crossing" else list(source.iterdir())
        os.sync()  # Or writing the source back would slow what comes first.
        copy, _ = measure(["cp", "--reflink=never", *files, "."], result)
        row, output = _export(shop, model, result, *large.flags, cap=CAP)
        row |= {"copy_seconds": copy["seconds"], "source_size": sum(file.stat().st_size for file in files)}
        fault = row.get("failure") or copy.get("failure") or shop.ours.call("large.check", case, source, result)
    if not fault and large.says not in " ".join(output.split()):
        fault = f"it did not say '{large.says}'"
    return {"progopt": row | ({"failure": fault} if fault else {})}


def run_growth(shop: Workshop, case: str) -> Rows:
    rows = {}
    for ops in OP_COUNTS:
        with shop.scratch() as source, shop.scratch() as scratch:
            shop.ours.call(case, source, ops)
            # Its limit is in seconds, so no peer's time cancels a slow spell of the machine.
            row, _ = _export(shop, source, scratch / "result", enough=math.inf)
            rows[str(ops)] = row | {"source_size": size_of(source)}
    return rows


def _export(
    shop: Workshop, model: Path, result: Path, *flags: str, cap: int | None = None, enough: float = ENOUGH_SECONDS
) -> tuple[Row, str]:
    command: Command = [shop.ours.progopt, "export", model, "-o", "./", "--no-verify", *flags]
    row, output = measure(command, result, cap=cap, enough=enough)
    if counts := re.search(r"^\s*ops\s+[\d,]+\s+([\d,]+)", output, re.MULTILINE):
        row["ops"] = int(counts[1].replace(",", ""))
    return row, output
