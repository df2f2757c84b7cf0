"""An export: read, transform, write aside, verify that file, apply the gates, put it in place."""

from __future__ import annotations

import gc
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from progopt.exporter import formats, gates
from progopt.exporter.failures import GateError, InternalError, MismatchError, UnverifiedError, explain
from progopt.exporter.formats.base import Layout, OutputFile
from progopt.exporter.output import destination as destinations
from progopt.exporter.output.destination import Destination
from progopt.exporter.output.staging import Staging, staged
from progopt.exporter.reports.report import RuleUse
from progopt.exporter.reports.summary import Summary, planned_files, summarize, summarize_stored
from progopt.exporter.reports.text import count_text
from progopt.exporter.run import Run
from progopt.exporter.transform import transform
from progopt.exporter.verify import Verification, Verifier, blame
from progopt.optimizers import registry
from progopt.optimizers.driver import History
from progopt.optimizers.errors import ModelError
from progopt.optimizers.ir import Program
from progopt.optimizers.registry import Phase

_OUR_FAULT = "This is a bug in progopt; please report it."
_SKIP_ADVICE = "To export without that rule, add: --skip {}"


def export(run: Run, given: Mapping[str, object], config: Path | None) -> None:
    """Fill in `run.report`, and raise unless the export succeeds."""
    with run.recording(given, config, run.report.source) as options:
        baseline = gates.read_baseline(options.baseline) if options.baseline else None
        if options.check:
            _check(run, baseline)
        else:
            _export(run, baseline)


def _export(run: Run, baseline: Summary | None) -> None:
    report, options = run.report, run.options
    with ExitStack() as stack:
        verifier = None if options.verify is False else stack.enter_context(run.verifier())
        program = run.read(report.source)
        target = destinations.resolve(
            program,
            options.output,
            source=report.source,
            external_data=options.external_data,
            positional=options if run.is_output_positional else None,
        )
        run.report_files.keep_off([target.path])
        report.before = run.summarize(program)
        history = History()
        files = _transform(run, program, target.layout, history)
        run.report_files.keep_off(target.folder / file.name for file in files)

        staging = stack.enter_context(staged(target))
        with run.stage("write", sum(file.size for file in files)):
            draft = staging.write(files, run.watcher.advance)
        report.after = _read_back(run, draft, target)
        if verifier:
            _verify(run, verifier, draft, staging, target, history)
        else:
            report.verification = Verification("skipped", reason="--no-verify was given")
        _apply_gates(run, report.after, baseline)
        with run.stage("commit"):
            run.sources.end()
            report.written = [str(path) for path in staging.commit()]
            report.warnings += staging.warnings
        run.conclude()  # Within the staging, which takes the model back if a report cannot be written.


def _transform(run: Run, program: Program, layout: Layout, history: History) -> list[OutputFile]:
    report = run.report
    steps = {step.name: step for step in registry.steps(program.dialect.name)}
    try:
        with run.stage("optimize"):
            transform(program, run.options, history)
        with run.stage("encode"):
            return formats.get(program.format).plan(program, layout)
    except Exception as failure:
        error, rule = explain(failure), history.running
        if rule and steps[rule].phase is not Phase.ON_REQUEST and isinstance(error, InternalError):
            raise InternalError(error.message, *error.hints, _SKIP_ADVICE.format(rule)) from failure
        raise
    finally:
        report.notes += program.notes
        report.warnings += program.warnings
        for name, tally in sorted(history.tallies.items(), key=lambda item: (-item[1].hits, item[0])):
            family, equation = (steps[name].family, steps[name].equation) if name in steps else ("", "")
            report.rules.append(RuleUse(name, family, equation, tally.hits, tally.seconds))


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


def _verify(run: Run, verifier: Verifier, draft: Path, staging: Staging, target: Destination, history: History) -> None:
    source = target.source_files[0]

    def build(stop_after: int) -> Path:
        gc.collect()  # The command turns the collector off, and each attempt leaves a whole graph behind.
        program = formats.load(source)
        transform(program, run.options, History(stop_after))
        return staging.write(formats.get(program.format).plan(program, target.layout))

    verification = run.verify(verifier, draft)
    if verification.status == "failed":
        with run.stage("blame"):
            verification.blamed_rule = blame(verifier, build, history.edits)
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


def _mismatch_advice(run: Run, rule: str | None) -> list[str]:
    options = run.options
    if rule in options.passes:
        return [f"The outputs first differ after the pass '{rule}'. Mend it, or take it out of `passes`."]
    if rule:
        is_custom = options.atol is not None or options.rtol is not None
        fault = "Check --atol and --rtol: rules may change float rounding." if is_custom else _OUR_FAULT
        return [
            f"{fault} The outputs first differ after rule '{rule}'.",
            _SKIP_ADVICE.format(rule),
        ]
    if options.fp16:
        return ["This model loses too much in float16. Leave out --fp16, or accept the error with a larger --rtol."]
    if options.opset is not None:
        return [f"No rule is at fault: the conversion alone changes the outputs. Leave out --opset {options.opset}."]
    return ["No rule is at fault. If the model's outputs vary from run to run, export it with --no-verify."]


def _apply_gates(run: Run, result: Summary, baseline: Summary | None) -> None:
    run.report.gates += gates.evaluate(result, run.options, baseline)
    run.report.warnings += gates.misspelled_ops(result, run.options.forbid_op)
    if failed := [gate for gate in run.report.gates if not gate.passed]:
        raise GateError(
            f"{count_text(len(failed), 'gate')} failed" + ("" if run.options.check else ", so no model was written"),
            *(f"{gate.name}: {gate.message}" for gate in failed),
        )


def _check(run: Run, baseline: Summary | None) -> None:
    """All of an export up to the writing."""
    report, options = run.report, run.options
    report.verification = Verification("skipped", reason="--check writes nothing to verify")
    program = run.read(report.source)
    report.before = run.summarize(program)
    source = program.files[0]
    files = _transform(run, program, Layout(source.name, options.external_data), History())
    with run.stage("summarize"):
        report.after = summarize(program, source, planned_files(files, with_hashes=run.wants_hashes))
        changes = [f"{rule.name} ({rule.hits})" for rule in report.fired] or _option_effects(run, source, files)
    report.gates.append(gates.check_gate(changes))
    _apply_gates(run, report.after, baseline)
    run.conclude()


def _option_effects(run: Run, source: Path, files: list[OutputFile]) -> list[str]:
    """The flags that may change a model without a rule, if its bytes show that they did."""
    names = ("dim", "input_shape", "inputs", "outputs", "opset", "fp16", "passes")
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
