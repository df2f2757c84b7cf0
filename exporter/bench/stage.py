"""`progopt bench` and `export --bench`: choose the runtime and the inputs, time the models, and judge the ratio."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from progopt.exporter import formats
from progopt.exporter.bench.latency import Latency
from progopt.exporter.bench.turns import time_models
from progopt.exporter.failures import GateError, UnverifiedError
from progopt.exporter.gates import Gate
from progopt.exporter.run import Run
from progopt.exporter.transform import adapt
from progopt.exporter.verify.on_target.catalog import ONNXRUNTIME, PADDLE, RUNTIMES
from progopt.exporter.verify.on_target.culprit import write_copy
from progopt.exporter.verify.on_target.runner import Model
from progopt.exporter.verify.verdict import Verification
from progopt.exporter.verify.verifier import RUNTIME_NAMES, Verifier
from progopt.optimizers.errors import UsageError
from progopt.optimizers.ir import Program
from progopt.optimizers.targets.requirements import free_inputs, require_format


def bench(run: Run, new: str | None, given: Mapping[str, object], threads: int) -> None:
    report = run.report
    names = [report.source] if new is None else [report.source, new]
    with run.recording(given, None, *names) as options:
        report.verification = Verification("skipped", reason="bench compares no outputs")
        if options.max_latency is not None and new is None:
            raise UsageError("--max-latency is a ratio of two models' times", "Give the old model and the new one.")
        report.target = options.target and run.target.name
        programs = [run.read(name) for name in names]
        report.before = run.summarize(programs[0])
        report.after = run.summarize(programs[1]) if new else None
        if len({RUNTIME_NAMES.get(program.format) for program in programs}) > 1:
            kinds = " and ".join(program.dialect.describe(program) for program in programs)
            raise UsageError(f"cannot compare models that need different runtimes: {kinds}", "Time each by itself.")
        require_format(programs[0], run.target)
        strictest = min(programs, key=lambda program: len(free_inputs(program)))  # Its inputs suit both.
        with Verifier(strictest.files[0], strictest.format, options) as verifier:
            latency = _measure(run, list(zip(names, programs, strict=True)), verifier, threads)
        if latency.reason:
            raise UnverifiedError(f"cannot time {' and '.join(names)}", latency.reason)
        _add_gate(run, latency)
        if failed := [gate for gate in report.gates if not gate.passed]:
            raise GateError("1 gate failed", f"{failed[0].name}: {failed[0].message}")
        run.conclude()


def time_export(run: Run, verifier: Verifier, source: Path, result: Path) -> None:
    """Fill in the report's latency and its gate. A gate that cannot be measured does not pass."""
    old, options = formats.load(source), run.options
    with tempfile.TemporaryDirectory(prefix="progopt-") as folder:
        if options.inputs or options.outputs or options.batch:  # The source must take the same inputs.
            adapt(old, options)
            old = formats.load(write_copy(old, Path(folder)))
        latency = _measure(run, [("the source", old), ("the result", formats.load(result))], verifier, threads=1)
    if latency.reason and options.max_latency is not None:
        raise UnverifiedError(
            f"cannot measure --max-latency for {source.name}, so nothing was written",
            latency.reason,
            "To write it without that gate, give --bench in its place.",
        )
    _add_gate(run, latency)


def _measure(run: Run, programs: Sequence[tuple[str, Program]], verifier: Verifier, threads: int) -> Latency:
    first, options, target = programs[0][1], run.options, run.target
    runtime = RUNTIMES.get(target.runtime, ONNXRUNTIME) if first.format == "onnx" else PADDLE
    with run.stage("bench"):
        if feeds := verifier.feeds():
            models = [(name, Model.of(program)) for name, program in programs]
            latency = time_models(runtime, models, feeds[0], threads, options.custom_ops)
        else:
            latency = Latency(runtime.title, threads, reason=verifier.check(first.files[0]).reason)
    is_sized = options.sample or options.dim or options.input_shape
    if not is_sized and all(free_inputs(program) for _, program in programs):
        latency.caveats.append("these sizes are only a guess; give yours with --sample or --input-shape")
    if target.device:
        latency.caveats.append(f"this is the CPU's time, and says little about {target.device}")
    run.report.latency = latency
    return latency


def _add_gate(run: Run, latency: Latency) -> None:
    """It fails only if the whole spread is over the limit."""
    limit, ratio, low = run.options.max_latency, latency.ratio, latency.ratio_low
    if limit is None or ratio is None or low is None:
        return
    place = "within" if ratio <= limit else "within noise of" if low <= limit else "over"
    message = f"{latency.ratio_text}, {place} the limit of {limit:g}"
    run.report.gates.append(Gate("max-latency", low <= limit, ratio, limit, message))
