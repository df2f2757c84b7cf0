"""The commands as functions, for models in files and in memory."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from progopt.exporter import pipeline
from progopt.exporter.api.boundary import StrPath, path_text, public
from progopt.exporter.api.workspace import Bytes, Model, Workspace
from progopt.exporter.examine import two_models
from progopt.exporter.examine.inspection import Inspection, inspect_model
from progopt.exporter.formats import detect
from progopt.exporter.reports.report import Report
from progopt.exporter.run import Run
from progopt.optimizers.errors import UsageError, suggest

if TYPE_CHECKING:
    from onnx import ModelProto

_USE_EXPORT = "To write files, use progopt.export."
_PINS = ("dim", "input_shape")
_RUNNING = ("target", "sample", "atol", "rtol", "seed", "custom_ops", "fp16", "max_error")
_KEYWORDS = {
    "verify": (*_RUNNING, *_PINS, "batch", "inputs", "outputs", "json", "report"),
    "diff": ("json", "report"),
    "inspect": ("target", *_PINS, "program", "json"),
}


@public
def export(
    source: Model, destination: StrPath | None = None, *, config: StrPath | None = None, **options: Any
) -> Report:
    """Do what `progopt export` does. Its options are keywords, and a config file is read only if named."""
    if destination is not None:
        options["output"] = destination
    with Workspace() as workspace:
        run = Run("export", workspace.model("model", source))
        if workspace.folder and options.get("output") is None and not options.get("check"):
            raise UsageError("a model in memory needs a destination", "To get a model back, use progopt.optimize.")
        return _reported(run, workspace, lambda: _export(run, workspace.options(options), config))


@overload
def optimize(model: Bytes, *, config: StrPath | None = None, **options: Any) -> tuple[bytes, Report]: ...
@overload
def optimize(
    model: ModelProto | StrPath, *, config: StrPath | None = None, **options: Any
) -> tuple[ModelProto, Report]: ...
@public
def optimize(model: Model, *, config: StrPath | None = None, **options: Any) -> tuple[ModelProto | bytes, Report]:
    """Export an ONNX model to memory. Bytes give bytes; a ModelProto, which stays as it is, or a path a ModelProto."""
    import onnx

    for name in ("output", "external_data", "all"):
        if options.get(name):
            raise UsageError(f"`{name}` does not apply to a result in memory", _USE_EXPORT)
    is_bytes = isinstance(model, Bytes)
    with Workspace() as workspace:
        run, result = Run("export", workspace.model("model", model)), workspace.path("result.onnx")
        source = detect.model_file(Path(run.report.source))
        if detect.format_of(source) != "onnx":
            raise UsageError(f"{source} is not an ONNX model, and no other can be returned in memory", _USE_EXPORT)
        options |= {"output": result, **({"external_data": False} if is_bytes else {})}

        def work() -> None:
            _export(run, workspace.options(options), config)
            run.report.written = []
            run.report.notes = [note for note in run.report.notes if note.kind != "external-data"]

        report = _reported(run, workspace, work)
        result = source if run.options.check else result
        return result.read_bytes() if is_bytes else onnx.load(result, "protobuf"), report


@public
def verify(old: Model, new: Model, **options: Any) -> Report:
    """Do what `progopt verify` does. It returns only if the two models compute the same."""
    return _compare("verify", two_models.verify, old, new, options)


@public
def diff(old: Model, new: Model, **options: Any) -> Report:
    """Do what `progopt diff` does: see the report's `before`, `after` and `interface_changes`."""
    return _compare("diff", two_models.diff, old, new, options)


@public
def inspect(model: Model, *, program: bool = False, json: bool = False, **options: Any) -> Inspection:
    """Do what `progopt inspect` does."""
    _check_keywords("inspect", options)
    with Workspace() as workspace:
        path = workspace.model("model", model)
        return workspace.relabelled(inspect_model(path, with_program=program, with_hashes=json, **options))


def _check_keywords(command: str, options: Mapping[str, Any]) -> None:
    """An export's gate would be ignored here, and so would seem to pass."""
    for name in options:
        if name not in _KEYWORDS[command]:
            raise UsageError(f"unknown option '{name}' for progopt.{command}", suggest(name, _KEYWORDS[command]))


def _export(run: Run, options: dict[str, Any], config: StrPath | None) -> None:
    pipeline.export(run, options, None if config is None else Path(path_text("config", config)))


def _compare(
    command: str, compare: Callable[[Run, str, dict[str, Any]], None], old: Model, new: Model, options: dict[str, Any]
) -> Report:
    _check_keywords(command, options)
    with Workspace() as workspace:
        run, second = Run(command, workspace.model("old", old)), workspace.model("new", new)
        return _reported(run, workspace, lambda: compare(run, second, workspace.options(options)))


def _reported(run: Run, workspace: Workspace, work: Callable[[], None]) -> Report:
    """Do the work. If that named temporary files, write its reports again without them."""
    try:
        work()
    except Exception:
        if workspace.folder and run.report.error:
            run.report_files.write_failure(workspace.relabelled(run.report))
            run.report.warnings = list(dict.fromkeys(run.report.warnings))
        raise
    if workspace.folder:
        run.report_files.write(workspace.relabelled(run.report))
    return run.report
