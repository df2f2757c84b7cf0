"""`export --all`: every model is exported aside, and then the whole tree is put in place."""

from __future__ import annotations

import filecmp
import os
import shutil
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from progopt.exporter import formats, gates
from progopt.exporter.failures import GateError
from progopt.exporter.formats import detect
from progopt.exporter.formats.base import Layout
from progopt.exporter.lossy.cost import NoWeightsError
from progopt.exporter.output.destination import Destination, check_writable, write_errors
from progopt.exporter.output.replaced import is_no_result
from progopt.exporter.output.staging import staged
from progopt.exporter.output.swap import entry
from progopt.exporter.release import workers
from progopt.exporter.release.contents import models_under, survey
from progopt.exporter.release.fitting import Fitter
from progopt.exporter.release.workers import ExportOne, Job
from progopt.exporter.reports.baseline import Baseline, read_release_baseline
from progopt.exporter.reports.report import Report
from progopt.exporter.reports.text import count_text
from progopt.exporter.run import Run
from progopt.exporter.verify.verdict import Verification
from progopt.optimizers.errors import UsageError, WriteError


def export_release(run: Run, given: Mapping[str, object], export_one: ExportOne) -> None:
    report, options = run.report, run.options
    source = Path(report.source)
    out = _destination(source, options.output)
    contents = survey(source, [out.resolve(), *run.report_files.paths, *filter(None, [options.baseline])])
    baselines = read_release_baseline(options)
    jobs, data = _jobs(run, given, contents.models, baselines or {})
    others = [name for name in contents.others if name not in data]
    report.models = {}
    if baselines is not None:
        report.gates = gates.with_update([gates.models_gate(contents.models, baselines)], options)
    if options.check:
        _export_all(run, jobs, export_one)
        run.conclude()
        return
    check_writable(out / contents.models[0])
    run.report_files.keep_off(out / name for name in (*contents.models, *others))
    with staged(Destination(out, Layout(contents.models[0]))) as staging:
        homes = {name: staging.workshop / str(index) for index, name in enumerate(jobs)}
        aside = {
            name: job._replace(options=replace(job.options, output=f"{homes[name]}/")) for name, job in jobs.items()
        }
        try:
            _export_all(run, aside, export_one)
        finally:
            made = {name: _relocate(model, homes[name], out / name) for name, model in report.models.items()}
        is_in_place = out.resolve() == source.resolve()
        with run.stage("commit"), write_errors(out):
            names = _gather(staging.tree, homes, made)
            for name in others:
                if name in names and not filecmp.cmp(source / name, staging.tree / name, shallow=False):
                    raise _clash(name)
                if name not in names and not is_in_place:
                    (staging.tree / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy(source / name, staging.tree / name)
                    names.append(name)
            stale = _stale(out, contents.models, names, staging.tree)
            kept = [] if is_in_place else _to_keep(run, jobs, out, [*names, *stale], staging.tree)
            run.sources.end()
            report.written = [str(path) for path in staging.commit_tree(names, stale, kept)]
        for name, model in report.models.items():
            model.written = [str((out / name).parent / file) for file in made[name]]
        if left := [name for name in baselines or () if name not in jobs and (out / name).exists()]:
            report.warnings.append(f"{out} still holds models that the release no longer has: {', '.join(left)}")
        run.conclude()


def _destination(source: Path, output: str | None) -> Path:
    if output is None:
        return source.resolve().with_name(f"{source.resolve().name}.opt")
    if output == "-" or Path(output).is_file():
        raise UsageError(f"with --all the destination is a folder, and '{output}' is none", "Name a folder.")
    return Path(output)


def _jobs(
    run: Run, given: Mapping[str, object], models: list[str], baselines: Mapping[str, Baseline]
) -> tuple[dict[str, Job], set[str]]:
    """A job for each model, and the names of all the models' data files."""
    source, fitter = Path(run.report.source), Fitter(given, run.config, run.config_by_pattern)
    found = {}
    for name in models:
        program = run.read(str(source / name))
        options = replace(fitter.options_for(name, program), all=False, report=(), json=run.wants_hashes)
        found[name] = options, program.files
    run.report.warnings += fitter.warnings
    fitter.require_all_used()
    readers = Counter(entry(file) for _, files in found.values() for file in files[1:])
    jobs, data = {}, set()
    for name, (options, files) in found.items():
        data |= {Path(os.path.relpath(file, source)).as_posix() for file in files[1:]}
        shared = (os.path.relpath(file, files[0].parent) for file in files[1:] if readers[entry(file)] > 1)
        size = sum(file.stat().st_size for file in files)
        jobs[name] = Job(str(source / name), size, options, baselines.get(name), frozenset(shared))
    return jobs, data


def _export_all(run: Run, jobs: Mapping[str, Job], export_one: ExportOne) -> None:
    """Fill in the models' reports, and raise unless all succeeded."""
    report = run.report
    with run.stage("export", sum(job.size for job in jobs.values())):
        found = workers.reports(list(jobs.values()), export_one, lambda job: run.watcher.advance(job.size))
        report.models = dict(zip(jobs, found, strict=True))
        report.models |= _left_in_float(jobs, report.models, export_one)
    found = list(report.models.values())
    report.warnings += [f"{name}: {text}" for name, model in report.models.items() for text in model.warnings]
    report.target = found[0].target if len({model.target for model in found}) == 1 else None
    unverified = [model.verification for model in found if model.verification.status != "passed"]
    weakest = next((each for each in unverified if each.status == "failed"), unverified[0] if unverified else None)
    report.verification = Verification(weakest.status, reason=weakest.reason) if weakest else Verification("passed")
    errors = {name: model.error for name, model in report.models.items() if model.error}
    lines = [f"{gate.name}: {gate.message}" for gate in report.gates if not gate.passed]
    if not (errors or lines):
        return
    for name, error in errors.items():
        lines += [f"{name}: {error.message}", *(f"  {hint}" for hint in error.hints if hint != gates.UPDATE_ADVICE)]
    failure = next((error for error in errors.values() if not isinstance(error, GateError)), GateError(""))
    if isinstance(failure, GateError) and any(map(gates.misses_baseline, [report.gates, *(m.gates for m in found)])):
        lines.append(gates.UPDATE_ADVICE)
    subject = f"{len(errors)} of {count_text(len(found), 'model')}" if errors else "a gate"
    raise type(failure)(f"{subject} failed" + ("" if run.options.check else ", so nothing was written"), *lines)


def _left_in_float(jobs: Mapping[str, Job], found: Mapping[str, Report], export_one: ExportOne) -> dict[str, Report]:
    """Export again the models that --quantize does not fit, if it fits others. Only folding can show which."""
    asked = [name for name, job in jobs.items() if job.options.quantize]
    unfit = [name for name in asked if isinstance(found[name].error, NoWeightsError)]
    if unfit == asked:
        return {}
    plain = []
    for job in map(jobs.__getitem__, unfit):
        max_error = job.options.max_error if job.options.fp16 else None
        plain.append(job._replace(options=replace(job.options, quantize=None, calibrate=(), max_error=max_error)))
    again = dict(zip(unfit, workers.reports(plain, export_one, lambda _: None), strict=True))
    for model in again.values():
        model.warnings.append("it is not quantized, since it has no weight to quantize")
    return again


def _relocate(model: Report, home: Path, path: Path) -> list[str]:
    """Make the report tell of the model's place in the release. Returns the names of the files made aside."""
    made, model.written = [Path(file).relative_to(home).as_posix() for file in model.written], []
    model.options = {**model.options, "output": str(path), "json": False}
    model.after = model.after and replace(model.after, path=str(path))
    return made


def _gather(tree: Path, homes: Mapping[str, Path], made: Mapping[str, list[str]]) -> list[str]:
    """Move each model's files to their places in the tree, and return those, a model first."""
    names = []
    for model, files in made.items():
        for file in files:
            name = (Path(model).parent / file).as_posix()
            if name not in names:
                (tree / name).parent.mkdir(parents=True, exist_ok=True)
                (homes[model] / file).replace(tree / name)
                names.append(name)
            elif not filecmp.cmp(homes[model] / file, tree / name, shallow=False):
                raise _clash(name)
    return names


def _clash(name: str) -> WriteError:
    return WriteError(
        f"cannot write {name}: two different files of the release would have that name",
        "Nothing was written. Give each model a name or a folder of its own.",
    )


def _changes(old: Path, new: Path) -> bool:
    return old.is_file() and not (new.is_file() and filecmp.cmp(old, new, shallow=False))


def _to_keep(run: Run, jobs: Mapping[str, Job], out: Path, leaving: list[str], tree: Path) -> list[str]:
    """What would be lost of another release that a wildcard made the destination, or of a part of the source."""
    source, folder = Path(run.report.source).resolve(), out.resolve()
    if not (folder.is_relative_to(source) or (run.is_output_positional and folder.parent == source.parent)):
        return []

    def is_foreign(name: str) -> bool:
        if not (model := (run.report.models or {}).get(name)):
            return is_no_result(out / name, [], run.options)
        interfaces = [summary for summary in (model.before, model.after) if summary]
        return is_no_result(out / name, interfaces, replace(jobs[name].options, target=model.target))

    kept = [name for name in leaving if _changes(out / name, tree / name)]
    if not kept or not any(map(is_foreign, models_under(out))):
        return []
    run.report.warnings.append(
        f"{out} held other models, so what was replaced is kept as NAME.replaced: {', '.join(kept)}. "
        "To overwrite a folder, name it with -o, and keep it outside the source."
    )
    return kept


def _stale(out: Path, models: list[str], names: list[str], tree: Path) -> list[str]:
    """The data files of the models that are replaced. Those of a model that stays are neither removed nor changed."""
    replaced = [out / name for name in models]
    folders = {path.parent for path in replaced if path.parent.is_dir()}
    staying = [path for folder in folders for path in detect.models_in(folder) if path not in replaced]
    old, needed = (
        {entry(file) for path in paths for file in formats.data_files(path)} for paths in (replaced, staying)
    )
    for name in names:
        if entry(out / name) in needed and _changes(out / name, tree / name):
            raise WriteError(
                f"cannot write {out / name}: a model in that folder, which is not of this release, needs it",
                "Nothing was written. Remove that model, or choose another folder.",
            )
    within = (path.relative_to(out.resolve()).as_posix() for path in old - needed if path.is_relative_to(out.resolve()))
    return sorted(name for name in within if name not in names and (out / name).is_file())
