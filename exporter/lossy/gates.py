"""The limits on a result's error: the budget, and the baseline's."""

from __future__ import annotations

from progopt.exporter.failures import MismatchError
from progopt.exporter.gates import Gate
from progopt.exporter.lossy.cost import breakage, worst_error
from progopt.exporter.options.fields import Options
from progopt.exporter.reports.baseline import Baseline
from progopt.exporter.reports.report import Report

_BASELINE_GROWTH = 0.1  # Another processor rounds a little differently.
_NEGLIGIBLE = 1e-4


def refuse_if_broken(report: Report) -> None:
    if not (cost := report.cost):
        return
    reason = breakage(cost.outputs, has_budget=report.options["max_error"] is not None)
    if reason := report.verification.reason if report.verification.status == "failed" else reason:
        raise MismatchError(
            f"the {cost.mode} model is broken, so nothing was written",
            reason,
            "That is on generated inputs, which the model may not be made for."
            if cost.inputs == "generated" and cost.outputs
            else "",
            "Give real inputs with --calibrate and a budget with --max-error, or spare some ops with --keep-float.",
        )


def apply_error_gates(report: Report, options: Options, baseline: Baseline | None) -> None:
    refuse_if_broken(report)  # Trials may have measured what no verification did.
    outputs = report.cost.outputs if report.cost else report.verification.outputs
    error = worst_error(outputs)
    if options.max_error is not None and outputs:
        is_met = error <= options.max_error
        message = f"error {error:.3g}, {'within' if is_met else 'over'} the budget of {options.max_error:g}"
        if report.cost and not is_met:
            message += "; that is the best that was reached with any layer converted"
        report.gates.append(Gate("max-error", is_met, error, options.max_error, message))
    if baseline is None or baseline.error_l2 is None or not (options.is_lossy or options.fp16):
        return
    if not outputs:
        report.warnings.append("the error was not measured, so it cannot be compared with the baseline's")
        return
    limit = baseline.error_l2 * (1 + _BASELINE_GROWTH) + _NEGLIGIBLE
    message = (
        f"error {error:.3g}, {'within' if error <= limit else 'over'} the limit of {limit:.3g}, "
        f"which is the baseline's {baseline.error_l2:.3g} plus {_BASELINE_GROWTH:.0%}"
    )
    report.gates.append(Gate("baseline-error", error <= limit, error, limit, message))
