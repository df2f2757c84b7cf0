"""The commands that take two models and write none."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from progopt.exporter.failures import GateError, MismatchError, UnverifiedError
from progopt.exporter.lossy.gates import apply_error_gates
from progopt.exporter.run import Run
from progopt.exporter.verify.verdict import INTERFACE_DIFFERS, Verification
from progopt.exporter.verify.verifier import RUNTIME_NAMES, Verifier
from progopt.optimizers import driver
from progopt.optimizers.errors import UsageError
from progopt.optimizers.ir import Program
from progopt.optimizers.targets.requirements import require_fixed_sizes, require_format


def diff(run: Run, new: str, given: Mapping[str, object]) -> None:
    with run.recording(given, None, run.report.source, new):
        run.report.verification = Verification("skipped", reason="diff runs no model")
        _read_both(run, new)
        run.conclude()


def verify(run: Run, new: str, given: Mapping[str, object]) -> None:
    old = run.report.source
    with run.recording(given, None, old, new), run.verifier() as verifier:
        first, second = _read_both(run, new)
        for program in (first, second):
            driver.require_ops(program)
        if (first.format in RUNTIME_NAMES) != (second.format in RUNTIME_NAMES):
            kinds = " and ".join(program.dialect.describe(program) for program in (first, second))
            raise UsageError(
                f"cannot verify {kinds}: they need different runtimes, and one has none", "Use `progopt diff`."
            )
        run.report.target = run.options.target and run.target.name
        require_format(second, run.target)
        require_fixed_sizes(second, run.target)
        verification = run.verify(verifier, second.files[0])
        if not run.failed_trial:
            verification.runtime = " and ".join(
                dict.fromkeys(RUNTIME_NAMES.get(one.format, "") for one in (first, second))
            )
        if verification.status == "failed":
            hints = _forgotten_flags(run, first, second)
            raise MismatchError(f"{new} does not match {old}", verification.reason, *hints)
        if verification.status != "passed":
            raise UnverifiedError(f"cannot verify {new} against {old}", verification.reason)
        apply_error_gates(run.report, run.options, None)
        if missed := [gate.message for gate in run.report.gates if not gate.passed]:
            raise GateError(f"{new} is too far from {old}", *missed)
        run.conclude()


def _forgotten_flags(run: Run, old: Program, new: Program) -> list[str]:
    if run.report.verification.reason.startswith(INTERFACE_DIFFERS):
        return ["If it was pinned or cut, give the same --dim, --input-shape, --batch, --inputs or --outputs here."]
    if not run.options.fp16 and _has_fp16_weights(new) and not _has_fp16_weights(old):
        with Verifier(old.files[0], old.format, replace(run.options, fp16=True)) as lenient:
            if lenient.check(new.files[0]).status == "passed":
                return ["Only the second model has float16 weights. For that tolerance, add: --fp16"]
    return []


def _has_fp16_weights(program: Program) -> bool:
    return any(
        value.data and value.data.dtype == "float16" for block in program.blocks for value in block.vars.values()
    )


def _read_both(run: Run, new: str) -> tuple[Program, Program]:
    first = run.read(run.report.source)
    run.report.before = run.summarize(first)
    second = run.read(new)
    run.report.after = run.summarize(second)
    return first, second
