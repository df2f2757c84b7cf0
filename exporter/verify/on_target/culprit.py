"""Find the op at which a runtime first fails, whether it refuses the model, crashes or computes something else."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from progopt.exporter import formats
from progopt.exporter.formats.base import Layout
from progopt.exporter.verify.on_target.trial import Trial
from progopt.optimizers.errors import ProgoptError
from progopt.optimizers.ir import Op, Program, Value

_SECONDS = 60
_LISTED = 8


def describe_culprit(trial: Trial, result: Path) -> str:
    """Bisect over cuts of a model that fails, as over a history. Cuts end at floats, which every runtime can give."""
    program = formats.load(result)
    program.dialect.analyze(program)
    deadline = time.monotonic() + _SECONDS
    varying = set(program.main.inputs)
    for op in program.main.ops:
        if any(value in varying for value in op.reads()):
            varying.update(op.outputs)
    suspects = [op for op in _ancestry(program, program.main.outputs) if op.outputs[0] in varying]
    untried = {op for op in suspects if _is_float(op.outputs[0])}
    while (ends := [op for op in suspects if op in untried]) and time.monotonic() < deadline:
        end = ends[len(ends) // 2]
        untried.remove(end)
        status, before = _try_cut(trial, result, end.outputs[0].name), set(_ancestry(program, end.outputs))
        if status != "unavailable":
            suspects = [op for op in suspects if (op in before) == (status == "failed")]
    if len(suspects) == 1:
        return f"The first op that fails there is {suspects[0].label}."
    kinds = list(dict.fromkeys(op.type for op in reversed(suspects)))
    rest = f" and {len(kinds) - _LISTED} more types" if len(kinds) > _LISTED else ""
    return f"The op that fails there is among: {', '.join(kinds[:_LISTED])}{rest}." if kinds else ""


def _is_float(value: Value) -> bool:
    return value.dtype is not None and value.dtype.kind == "f"


def _ancestry(program: Program, results: Iterable[Value]) -> list[Op]:
    """The ops that the results need, in order."""
    needed, ops = set(results), []
    for op in reversed(program.main.ops):
        if needed.intersection(op.outputs):
            needed.update(op.reads())
            ops.append(op)
    return ops[::-1]


def _try_cut(trial: Trial, result: Path, output: str) -> str:
    program = formats.load(result)
    try:
        program.dialect.cut(program, [], [output])
        with tempfile.TemporaryDirectory(prefix="progopt-") as folder:
            return trial.check(write_copy(program, Path(folder))).status
    except (ProgoptError, OSError):
        return "unavailable"


def write_copy(program: Program, folder: Path) -> Path:
    """Returns the model file."""
    files = formats.get(program.format).plan(program, Layout(program.files[0].name))
    for file in files:
        (folder / file.name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / file.name).open("wb") as stream:
            stream.writelines(file.stream())
    return folder / files[0].name
