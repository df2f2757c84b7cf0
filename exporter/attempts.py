"""Transforms a model, and again where the gates would refuse what the rules made of it."""

from __future__ import annotations

import gc
from dataclasses import replace
from typing import NamedTuple

from progopt.exporter import formats, gates
from progopt.exporter.failures import InternalError, explain
from progopt.exporter.formats.base import Layout, OutputFile
from progopt.exporter.reports.baseline import Baseline
from progopt.exporter.reports.report import RuleUse
from progopt.exporter.reports.summary import planned_files, summarize
from progopt.exporter.run import Run
from progopt.exporter.transform import transform
from progopt.optimizers import registry, targets
from progopt.optimizers.ir import Program
from progopt.optimizers.ir.history import History
from progopt.optimizers.targets import FEWEST_OPS

SKIP_ADVICE = "To export without that rule, add: --skip {}"
_LIMITS = ("max-ops", "max-size", "forbid-op")


class Result(NamedTuple):
    program: Program
    files: list[OutputFile]
    history: History


def reread(run: Run) -> Program:
    gc.collect()  # The command turns the collector off, and each attempt leaves a whole graph behind.
    return run.read(run.report.source)


def for_the_gates(run: Run, program: Program, layout: Layout, baseline: Baseline | None) -> Result:
    """The result for the target or, if none was named and only that meets the limits, the one with fewest ops."""

    def failed_gates(result: Result) -> list[str]:
        planned = summarize(result.program, result.program.files[0], planned_files(result.files, with_hashes=False))
        return [gate.name for gate in gates.evaluate(planned, run.options, baseline) if not gate.passed]

    first, asked = _without_refused_types(run, program, layout, baseline), run.options
    has_limits = asked.max_ops is not None or asked.max_size is not None or asked.forbid_op
    if not has_limits or run.report.options["target"] or asked.target != targets.PORTABLE.name:
        return first
    if not (missed := [f"--{name}" for name in dict.fromkeys(failed_gates(first)) if name in _LIMITS]):
        return first
    run.options = replace(asked, target=FEWEST_OPS.name)
    second = _without_refused_types(run, reread(run), layout, baseline)
    if failed_gates(second):
        run.options = asked
        _record(run, first.program, first.history)
        return first
    run.report.target = FEWEST_OPS.name
    run.report.warnings.append(
        f"used --target fewest-ops, since only that meets {' and '.join(missed)}. Some runtimes and quantizers handle "
        "its result worse than the source. To choose yourself, add --target fewest-ops or --target portable."
    )
    return second


def _without_refused_types(run: Run, program: Program, layout: Layout, baseline: Baseline | None) -> Result:
    """Rules may pass through any op type. If one that a gate refuses is left, they start again without it."""
    while True:
        result = _transform(run, program, layout)
        refused = gates.refused_types(result.history.made_types, run.options, baseline) - set(run.options.avoid_op)
        if not refused or not (left := sorted(refused & program.op_counts().keys())):
            return result
        run.options = replace(run.options, avoid_op=(*run.options.avoid_op, *left))
        program = reread(run)


def _transform(run: Run, program: Program, layout: Layout) -> Result:
    history = History()
    try:
        with run.stage("optimize"):
            transform(program, run.options, history, run.lossy)
        with run.stage("encode"):
            return Result(program, formats.get(program.format).plan(program, layout), history)
    except Exception as failure:
        error, rule = explain(failure), history.running
        if is_built_in(rule) and isinstance(error, InternalError):
            raise InternalError(error.message, *error.hints, SKIP_ADVICE.format(rule)) from failure
        raise
    finally:
        _record(run, program, history)


def _record(run: Run, program: Program, history: History) -> None:
    """The report tells of this attempt alone."""
    report, steps = run.report, {step.name: step for step in registry.loaded(program.dialect.name)}
    report.notes, report.warnings, report.rules = list(program.notes), list(program.warnings), []
    report.cost = run.lossy.costs.get(program) if run.lossy else None
    for name, tally in sorted(history.tallies.items(), key=lambda item: (-item[1].hits, item[0])):
        family, equation = (steps[name].family, steps[name].equation) if name in steps else ("", "")
        report.rules.append(RuleUse(name, family, equation, tally.hits, tally.seconds))


def is_built_in(rule: str | None) -> bool:
    return any(step.name == rule and step.family != registry.USER_FAMILY for step in registry.steps())
