"""What `export`, `diff` and `verify` share: options, timed stages, and a report however the run ends."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any

from progopt.exporter import formats
from progopt.exporter.failures import RejectedError, UnverifiedError, explain
from progopt.exporter.formats import detect
from progopt.exporter.options.config import MODELS, for_lone_model, read_config
from progopt.exporter.options.fields import Options
from progopt.exporter.options.parsing import PARSERS, parse_options
from progopt.exporter.reports.files import ReportFiles
from progopt.exporter.reports.report import Report
from progopt.exporter.reports.summary import Summary, summarize_stored
from progopt.exporter.reports.watcher import Watcher
from progopt.exporter.verify.verdict import RuntimeCheck, Verification
from progopt.optimizers import targets
from progopt.optimizers.errors import ModelError
from progopt.optimizers.ir import Program
from progopt.optimizers.ir.files import SourceWatch

if TYPE_CHECKING:
    from progopt.exporter.lossy.conversion import Conversion
    from progopt.exporter.verify.on_target.trial import Trial
    from progopt.exporter.verify.verifier import Verifier


def _early(options: Mapping[str, object]) -> dict[str, object]:
    """The options that are settled first, so that a mistake in any other still gets its report."""
    return {name: options[name] for name in ("report", "json", "baseline") if name in options}


class Run:
    def __init__(self, command: str, source: str, watcher: Watcher | None = None) -> None:
        self.report = Report(command, source)
        self.watcher = watcher or Watcher()
        self.options = Options()
        self.lossy: Conversion | None = None
        self.report_files = ReportFiles()
        self.sources = SourceWatch()
        self.config: dict[str, Any] = {}
        self.config_by_pattern: dict[str, dict[str, Any]] = {}
        self.reserved_names: frozenset[str] = frozenset()  # Other models of the release read data files of these names.
        self.is_output_positional = False
        self.failed_trial: Trial | None = None  # Set if the last result failed only in its target's runtime.

    @contextmanager
    def recording(self, given: Mapping[str, object], config: Path | None, *models: str) -> Iterator[Options]:
        """Parse the options, and guard the run. `models` are paths as typed."""
        with self.guarded():
            self.adopt(parse_options({"json": given.get("json")}, {}))
            try:
                self.config = read_config(config) if config else {}
                self.config_by_pattern = self.config.pop(MODELS, {})
            finally:  # A faulty config still gets the reports that the flags ask for.
                self._plan_reports(parse_options(_early(given), _early(self.config)), models)
            if not given.get("all", self.config.get("all")):
                self.config = for_lone_model(self.config, self.config_by_pattern, self.report.source)
            self.adopt(parse_options(given, self.config))
            if self.options.update_baseline:
                self.report_files.renew_baseline()
            yield self.options

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """On any failure, complete the report and write it."""
        try:
            try:
                yield
            except Exception:
                self.sources.check()  # A source that changed explains any failure.
                raise
        except BaseException as failure:
            self.watcher.settle()
            self.report.error, self.report.written = explain(failure), []
            self.report.seconds = self.watcher.elapsed
            self.report_files.write_failure(self.report)
            if isinstance(failure, RejectedError):
                failure.report = self.report
            raise

    def _plan_reports(self, options: Options, models: Sequence[str]) -> None:
        self.adopt(options)
        self.report_files = ReportFiles(options.report, options.baseline)
        for model in models:
            with suppress(ModelError):  # Reading it will say so.
                self.report_files.keep_off([detect.model_file(Path(model))])

    def adopt(self, options: Options) -> None:
        self.options = options
        self.report.options = {name: value for name, value in vars(options).items() if name in PARSERS}

    def conclude(self) -> None:
        """Write the reports of a run that succeeded."""
        self.sources.end()
        self.watcher.settle()
        self.report.seconds = self.watcher.elapsed
        self.report_files.write(self.report)

    @contextmanager
    def stage(self, name: str, total_bytes: int | None = None) -> Iterator[None]:
        self.watcher.begin(name, total_bytes)
        began = perf_counter()
        try:
            yield
        finally:
            self.report.stages[name] = self.report.stages.get(name, 0.0) + perf_counter() - began

    @property
    def target(self) -> targets.Target:
        return targets.find(self.options.target)

    @property
    def wants_hashes(self) -> bool:
        return self.options.json or bool(self.report_files.paths)

    def read(self, source: str) -> Program:
        with self.stage("read"):
            program = self.sources.read(lambda: formats.load(source))
        self.report_files.keep_off(program.files)
        return program

    def summarize(self, program: Program) -> Summary:
        with self.stage("summarize"):
            return summarize_stored(program, with_hashes=self.wants_hashes)

    def verifier(self) -> Verifier:
        """It can start on the source before this process has read that, or even imported its reader."""
        from progopt.exporter.verify.verifier import Verifier

        try:
            model = detect.model_file(Path(self.report.source))
        except ModelError:  # Reading can recover a model that a killed export had set aside.
            model = self.read(self.report.source).files[0]
        self.sources.add(model)
        options = replace(self.options, sample=self.lossy.samples) if self.lossy else self.options
        return Verifier(model, detect.format_of(model), options)

    def verify(self, verifier: Verifier, result: Path) -> Verification:
        from progopt.exporter.verify.verifier import RuntimeCrash

        with self.stage("verify"):
            try:
                verification = verifier.check(result)
            except RuntimeCrash as crash:
                self.report.verification = Verification("unavailable", reason=crash.message)
                raise UnverifiedError(crash.message, *crash.hints) from crash
            self._verify_on_target(verification, verifier, result)
        self.sources.check()  # Or the verdict is about two different sources.
        self.report.verification = verification
        if self.report.cost and verification.outputs:
            self.report.cost.outputs = verification.outputs
        return verification

    def _verify_on_target(self, verification: Verification, verifier: Verifier, result: Path) -> None:
        target, self.failed_trial = self.target, None
        if verification.runtime:
            verification.runtimes = [RuntimeCheck(verification.runtime.lower(), verification.status)]
        if target.runtime and verification.status == "passed":
            from progopt.exporter.verify.on_target import catalog, stage
            from progopt.exporter.verify.on_target.trial import Trial

            trial = Trial(catalog.RUNTIMES[target.runtime], verifier.feeds(), self.options)
            is_required = bool(self.options.verify) or self.report.command == "verify"
            stage.confirm(verification, trial, result, is_required=is_required)
            self.failed_trial = trial if verification.runtimes[-1].status == "failed" else None
        if target.device:
            basis = f"; the ops follow {target.table}" if target.table else ""
            reason = f"{target.device} itself was not run{basis}"
            verification.runtimes.append(RuntimeCheck(target.name, "skipped", reason))
