"""The report files of a run: checked before the work, written after it, and never in a model's place."""

from __future__ import annotations

import importlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from progopt.exporter.formats import detect
from progopt.exporter.output.destination import check_writable
from progopt.exporter.output.staging import write_file
from progopt.optimizers.errors import UsageError, WriteError

if TYPE_CHECKING:
    from progopt.exporter.reports.report import Report

_RENDERERS = {".md": "markdown", ".markdown": "markdown", ".html": "page", ".htm": "page"}


class ReportFiles:
    def __init__(self, paths: Sequence[Path] = (), baseline: Path | None = None) -> None:
        for path in paths:
            if path.suffix.lower() not in (".json", *_RENDERERS):
                raise UsageError(f"cannot tell the format of the report {path}", "End its name in .json, .md or .html.")
            check_writable(path)
            if detect.sniff(path):
                raise _is_model(path)
        self._baseline = baseline
        # A report that renews the baseline goes last, when nothing else can fail any more.
        self.paths = sorted(paths, key=self._is_baseline)

    def renew_baseline(self) -> None:
        """A run that succeeds writes its report over the baseline."""
        if self._baseline and not any(map(self._is_baseline, self.paths)):
            check_writable(self._baseline)
            self.paths.append(self._baseline)

    def keep_off(self, models: Iterable[Path]) -> None:
        """Refuse a report at one of these paths, and do not write it even to tell of that."""
        paths = list(models) if self.paths else []
        # Paddle would load `x.json` in place of `x.pdmodel`.
        paths += [path.with_suffix(".json") for path in paths if path.suffix == ".pdmodel"]
        taken = set(map(os.path.realpath, paths))
        if clashes := [path for path in self.paths if os.path.realpath(path) in taken]:
            self.paths = [path for path in self.paths if path not in clashes]
            raise _is_model(clashes[0])

    def write(self, report: Report) -> None:
        for path in self.paths:
            write_file(path, report.to_json().encode() if self._is_baseline(path) else _render(report, path))

    def write_failure(self, report: Report) -> None:
        """The first error stays the run's error."""
        if any(map(self._is_baseline, self.paths)):
            report.warnings.append("the baseline was left as it is, because this run failed")
        for path in self.paths:
            try:
                if not self._is_baseline(path):
                    write_file(path, _render(report, path))
            except WriteError as error:
                report.warnings.append(error.message)

    def _is_baseline(self, path: Path) -> bool:
        return self._baseline is not None and os.path.realpath(path) == os.path.realpath(self._baseline)


def _is_model(path: Path) -> UsageError:
    return UsageError(f"the report {path} would take the place of a model file", "Give the report another name.")


def _render(report: Report, path: Path) -> bytes:
    module = _RENDERERS.get(path.suffix.lower())
    text: str = importlib.import_module(f"{__package__}.{module}").render(report) if module else report.to_json()
    return text.encode()
