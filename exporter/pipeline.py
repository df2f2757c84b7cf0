"""An export: read, transform, write aside, verify that file, apply the gates, put it in place."""

from __future__ import annotations

import gc
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from progopt.exporter import formats, gates
from progopt.exporter.attempts import SKIP_ADVICE, Result, for_the_gates, is_built_in, reread
from progopt.exporter.failures import GateError, InternalError, MismatchError, UnverifiedError
from progopt.exporter.formats.base import Layout, OutputFile
from progopt.exporter.options.fields import Options
from progopt.exporter.output import destination as destinations
from progopt.exporter.output.destination import Destination
from progopt.exporter.output.staging import Staging, staged
from progopt.exporter.reports.baseline import Baseline, read_baseline
from progopt.exporter.reports.summary import Summary, planned_files, summarize, summarize_stored
from progopt.exporter.reports.text import count_text
from progopt.exporter.run import Run
from progopt.exporter.transform import transform
from progopt.exporter.verify.verdict import Verification
from progopt.optimizers import targets
from progopt.optimizers.errors import ModelError
from progopt.optimizers.ir.history import History
from progopt.optimizers.targets.requirements import layout_for

if TYPE_CHECKING:
    from progopt.exporter.verify.verifier import Verifier

_OUR_FAULT = "This is a bug in progopt; please report it."
_NAMES_WORTH_FREEING = 30_000  # Their graph takes about 100 MB.
_MOST_SKIPPED_RULES = 8  # Each costs a search, and by then the fault lies elsewhere.


def export(run: Run, given: Mapping[str, object], config: Path | None) -> None:
    """Fill in `run.report`, and raise unless the export succeeds."""
    with run.recording(given, config, run.report.source) as options:
        if options.all:
            from progopt.exporter.release.export import export_release

            export_release(run, given, export_model)
        else:
            export_model(run, read_baseline(options))


def export_model(run: Run, baseline: Baseline | None) -> None:
    options = run.options
    with ExitStack() as stack:
        run.report.target = options.target or (baseline.target if baseline else targets.PORTABLE.name)
        external_data = layout_for(targets.find(run.report.target), options.external_data)
        run.options = replace(options, target=run.report.target, external_data=external_data)
        if options.is_lossy or options.calibrate:
            from progopt.exporter.lossy.conversion import Conversion

            run.lossy = stack.enter_context(Conversion(run.options, run.watcher))
        if options.check:
            _check(run, baseline)
        else:
            _export(run, baseline)


def _export(run: Run, baseline: Baseline | None) -> None:
    report, options = run.report, run.options
    with ExitStack() as stack:
        verifier = None if options.verify is False or run.lossy else stack.enter_context(run.verifier())
        program = run.read(report.source)
        target = destinations.resolve(
            program,
            options.output,
            source=report.source,
            external_data=options.external_data,
            positional=options if run.is_output_positional else None,
            reserved_names=run.reserved_names,
        )
        run.report_files.keep_off([target.path])
        report.before = run.summarize(program)
        files, history = _without_graph(for_the_gates(run, program, target.layout, baseline), target)
        del program
        if run.lossy and options.verify is not False:  # Only now is it known which inputs were set aside.
            verifier = stack.enter_context(run.verifier())
        run.report_files.keep_off(target.folder / file.name for file in files)

        staging = stack.enter_context(staged(target))
        while True:
            with run.stage("write", sum(file.size for file in files)):
                draft = staging.write(files, run.watcher.advance)
            report.after = _read_back(run, draft, target)
            if not verifier:
                report.verification = Verification("skipped", reason="--no-verify was given")
                break
            if not (faulty := _verify(run, verifier, draft, staging, target, history)):
                break
            report.skipped_rules.append(faulty)
            run.options = replace(run.options, skip=(*run.options.skip, faulty))
            files, history = _without_graph(for_the_gates(run, reread(run), target.layout, baseline), target)
        report.warnings += [_skip_warning(run, rule) for rule in report.skipped_rules]
        if options.bench or options.max_latency is not None:
            from progopt.exporter.bench.stage import time_export

            time_export(run, verifier or stack.enter_context(run.verifier()), target.source_files[0], draft)
        _apply_gates(run, report.after, baseline)
        with run.stage("commit"):
            run.sources.end()
            report.written = [str(path) for path in staging.commit()]
            report.warnings += staging.warnings
        run.conclude()  # Within the staging, which takes the model back if a report cannot be written.


def _without_graph(result: Result, target: Destination) -> tuple[list[OutputFile], History]:
    """A large graph goes before its written copy is read."""
    if target.occupant:
        target.occupant.let_go_of_program()
    if len(result.program.names) > _NAMES_WORTH_FREEING:
        result.program.dismantle()
        gc.collect()  # The command turns the collector off, and earlier attempts have left graphs too.
    return result.files, result.history


def _read_back(run: Run, draft: Path, target: Destination) -> Summary:
    """The report and the gates go by the written file, not by what was meant to be written."""
    with run.stage("summarize"):
        try:
            written = formats.load(draft)
        except ModelError as error:
            raise InternalError(
                "the result is not a valid model, so nothing was written", error.message, _OUR_FAULT
            ) from error
        return summarize_stored(written, with_hashes=run.wants_hashes, path=target.path)


def _verify(
    run: Run, verifier: Verifier, draft: Path, staging: Staging, target: Destination, history: History
) -> str | None:
    """Raises unless the draft may be written, or a built-in rule is at fault. Then it returns that rule."""
    source = target.source_files[0]

    def build(stop_after: int | None = None, without: Sequence[str] = ()) -> Path:
        program = reread(run)
        options = replace(run.options, skip=(*run.options.skip, *without))
        transform(program, options, History(stop_after, lowers_after_stop=bool(run.failed_trial)))
        return staging.write(formats.get(program.format).plan(program, target.layout))

    verification = run.verify(verifier, draft)
    if run.lossy:
        from progopt.exporter.lossy.gates import refuse_if_broken

        refuse_if_broken(run.report)
    if verification.status == "failed":
        with run.stage("blame"):
            if trial := run.failed_trial:
                from progopt.exporter.verify.on_target.stage import blame_on_target

                verification.blamed_rule = blame_on_target(trial, build, history.edits, source, verification.reason)
            else:
                from progopt.exporter.verify.bisection import blame

                verification.blamed_rule = blame(verifier, build, history.edits)
        rule = verification.blamed_rule
        may_skip = rule not in run.options.passes and len(run.report.skipped_rules) < _MOST_SKIPPED_RULES
        if may_skip and is_built_in(rule):
            return rule
        raise MismatchError(
            f"the optimized model does not match {source.name}, so nothing was written",
            verification.reason,
            *_mismatch_advice(run, verification.blamed_rule),
        )
    if verification.status != "passed" and run.options.verify:
        raise UnverifiedError(
            f"cannot verify {source.name}, so nothing was written",
            verification.reason,
            "To write it unverified, leave out --verify.",
        )
    return None


def _whose_fault(options: Options) -> str:
    is_custom = options.atol is not None or options.rtol is not None
    return "Check --atol and --rtol: rules may change float rounding." if is_custom else _OUR_FAULT


def _skip_warning(run: Run, rule: str) -> str:
    return f"left out the rule '{rule}', with which the result failed verification. {_whose_fault(run.options)}"


def _mismatch_advice(run: Run, rule: str | None) -> list[str]:
    options = run.options
    if rule in options.passes or (rule and not is_built_in(rule)):
        return [f"The outputs first differ after the pass '{rule}'. Mend it, or take it out of `passes`."]
    if rule:
        return [f"{_whose_fault(options)} The outputs first differ after rule '{rule}'.", SKIP_ADVICE.format(rule)]
    if options.fp16:
        rtol = run.report.verification.sufficient_rtol
        otherwise = f"accept the error with --rtol {rtol:g}" if rtol else "keep some ops in float32 with --keep-float"
        return [f"This model loses too much in float16. Leave out --fp16, or {otherwise}."]
    if options.opset is not None:
        return [f"No rule is at fault: the conversion alone changes the outputs. Leave out --opset {options.opset}."]
    return ["No rule is at fault. If the model's outputs vary from run to run, export it with --no-verify."]


def _apply_gates(run: Run, result: Summary, baseline: Baseline | None) -> None:
    run.report.gates += gates.evaluate(result, run.options, baseline)
    if run.lossy or run.options.fp16:
        from progopt.exporter.lossy.gates import apply_error_gates

        apply_error_gates(run.report, run.options, baseline)
    run.report.warnings += gates.misspelled_ops(result, run.options.forbid_op)
    run.report.gates = gates.with_update(run.report.gates, run.options)
    if baseline and gates.misses_baseline(run.report.gates):
        run.report.missed_baseline = baseline.result
    if failed := [gate for gate in run.report.gates if not gate.passed]:
        raise GateError(
            f"{count_text(len(failed), 'gate')} failed" + ("" if run.options.check else ", so no model was written"),
            *(f"{gate.name}: {gate.message}" for gate in failed),
            gates.UPDATE_ADVICE if run.report.missed_baseline else "",
        )


def _check(run: Run, baseline: Baseline | None) -> None:
    """All of an export up to the writing."""
    report, options = run.report, run.options
    report.verification = Verification("skipped", reason="--check writes nothing to verify")
    program = run.read(report.source)
    report.before = run.summarize(program)
    source = program.files[0]
    program, files, _ = for_the_gates(run, program, Layout(source.name, options.external_data), baseline)
    with run.stage("summarize"):
        report.after = summarize(program, source, planned_files(files, with_hashes=run.wants_hashes))
        changes = [f"{rule.name} ({rule.hits})" for rule in report.fired] or _option_effects(run, source, files)
    report.gates.append(gates.check_gate(changes))
    _apply_gates(run, report.after, baseline)
    run.conclude()


def _option_effects(run: Run, source: Path, files: list[OutputFile]) -> list[str]:
    """The flags that may change a model without a rule, if its bytes show that they did."""
    names = ("dim", "input_shape", "batch", "inputs", "outputs", "opset", "fp16", "quantize", "passes")
    flags = [f"--{name.replace('_', '-')}" for name in names if getattr(run.options, name)]
    if run.options.external_data is not None:
        flags.append("--external-data" if run.options.external_data else "--no-external-data")
    if not flags:
        return []
    # Against a plain copy and not the files themselves, whose data file may have another name or padding.
    untouched = formats.load(source)
    copy = formats.get(untouched.format).plan(untouched, Layout(source.name))
    is_same = all(
        planned_files(files, with_hashes=with_hashes) == planned_files(copy, with_hashes=with_hashes)
        for with_hashes in (False, True)
    )
    return [] if is_same else flags
