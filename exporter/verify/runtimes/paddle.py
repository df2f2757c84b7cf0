"""Paddle Inference's predictor, the one loader that reads both formats and unpickles nothing."""

from __future__ import annotations

import contextlib
import importlib
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from progopt.exporter import formats
from progopt.exporter.formats.base import Layout, OutputFile
from progopt.exporter.verify.inputs.ports import Feed
from progopt.exporter.verify.runtimes.base import CannotRun, Run, Runtime, Session, Setup
from progopt.exporter.verify.vocabulary import name_of, operand
from progopt.optimizers.errors import ProgoptError
from progopt.optimizers.host import late_imports
from progopt.optimizers.ir import Array, Program, Value

_GIST = re.compile(r"(?:\([A-Z]\w+\)|\w+Error:) (.*?)(?: \[Hint: | \(at |$)")
_SIDES = {"conditional_block": {True: "taken"}, "if": {True: "then", False: "else"}}


class PaddleRuntime(Runtime):
    names_outputs = False  # Dropping a fetch shim renames its output.
    optimized_title = "Paddle's default predictor"
    can_watch_any_value = False
    paddle: Any = None

    def start(self) -> None:
        late_imports.finish_numpy()
        try:
            self.paddle = importlib.import_module("paddle")
        except ImportError as error:
            state = "is not installed" if error.name == "paddle" else f"cannot be loaded ({error})"
            raise CannotRun(f"Paddle {state}; install it with: pip install 'progopt[paddle]'") from error
        self.paddle.disable_signal_handler()

    def open(self, program: Program, setup: Setup) -> Session:
        return _Session(self, program, setup)

    def explain(self, message: str) -> CannotRun:
        return CannotRun(found[1] if (found := _GIST.search(message)) else message)


class _Session(Session):
    """The model runs from its own files. A second predictor, of a cut, gives the tensors that are watched."""

    is_stateful = True  # Ops such as `auc` count in their parameters.

    def __init__(self, runtime: PaddleRuntime, program: Program, setup: Setup) -> None:
        self._model = _Predictor(runtime, program, setup, is_edited=setup.is_edited)
        self._probes = list(setup.probes)
        conditions = _conditions(program) if setup.traces_branches else []
        self._sides = [sides for _, sides in conditions]
        watched = [value.name for value in (*setup.probes.values(), *(value for value, _ in conditions))]
        self._watched = list(dict.fromkeys(watched))
        self._places = [self._watched.index(name) for name in watched]
        self._watcher = None
        if watched:
            with contextlib.suppress(CannotRun, ProgoptError):  # The outputs can be compared without it.
                program.dialect.cut(program, [], self._watched)
                self._watcher = _Predictor(runtime, program, setup, is_edited=True)
                self.outer_branches = frozenset(label for sides in self._sides for label in sides.values())
                self.branch_count = len(self.outer_branches)

    def run(self, feed: Feed) -> Run:
        run = Run(self._model.run(feed))
        if self._watcher:
            with contextlib.suppress(CannotRun):
                found = self._watcher.run(feed)
                arrays = [found[place] for place in self._places]
                run.probes = dict(zip(self._probes, arrays, strict=False))
                outcomes = zip(self._sides, arrays[len(self._probes) :], strict=True)
                run.branches = {label for sides, array in outcomes if (label := sides.get(bool(array.all())))}
        return run

    def restart(self) -> None:
        for predictor in filter(None, [self._model, self._watcher]):
            predictor.restart()


class _Predictor:
    def __init__(self, runtime: PaddleRuntime, program: Program, setup: Setup, *, is_edited: bool) -> None:
        self._runtime, self._setup = runtime, setup
        self._files = program.files
        name = "model.json" if program.format == "pir" else "model.pdmodel"
        storage = program.record
        self._params: Path | None = storage.combined
        self._is_folder = bool(storage.separate)
        # Paddle tells PIR by the suffix, and finds separate parameters only beside a file named __model__.
        is_misnamed = (program.format == "pir") != (self._files[0].suffix == ".json")
        is_misnamed |= self._is_folder and self._files[0].name != "__model__"
        self._plan = formats.get(program.format).plan(program, Layout(name)) if is_edited or is_misnamed else []
        self._uses_onednn = False
        self._may_retry = program.format == "pir" and not setup.is_optimized
        self.restart()

    def restart(self) -> None:
        self._predictor = self._load(uses_onednn=self._uses_onednn)

    def run(self, feed: Feed) -> list[Array]:
        may_retry, self._may_retry = self._may_retry, False
        try:
            return self._run(self._predictor, feed)
        except CannotRun:
            if not may_retry:
                raise
        # Without oneDNN, the predictor refuses a PIR program that fetches one tensor twice.
        predictor = self._load(uses_onednn=True)
        outputs = self._run(predictor, feed)
        self._predictor, self._uses_onednn = predictor, True
        return outputs

    def _load(self, *, uses_onednn: bool) -> Any:
        inference = self._runtime.paddle.inference
        with self._on_disk() as paths, self._runtime.guarded(self._setup.budget):
            config = inference.Config(*map(os.fsencode, paths))
            config.disable_glog_info()
            if not self._setup.is_optimized:
                config.switch_ir_optim(False)
                if not uses_onednn:
                    config.disable_onednn()
            return inference.create_predictor(config)

    def _run(self, predictor: Any, feed: Feed) -> list[Array]:
        with self._runtime.guarded(self._setup.budget):
            self._runtime.paddle.seed(self._setup.seed % (1 << 31) + 1)
            for name in predictor.get_input_names():
                predictor.get_input_handle(name).copy_from_cpu(feed[name])
            predictor.run()
            return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]

    @contextlib.contextmanager
    def _on_disk(self) -> Iterator[list[Path | str]]:
        """The arguments of a `Config`: a folder, or the model and its parameter file."""
        if not self._plan:
            yield [self._files[0].parent] if self._is_folder else [self._files[0], self._params or ""]
            return
        with _written(self._plan, self._setup.scratch) as paths:
            yield [*paths] if paths[1:] else [paths[0], ""]


@contextlib.contextmanager
def _written(files: Sequence[OutputFile], folder: Path) -> Iterator[list[Path]]:
    """Paddle reads only files."""
    try:
        try:
            folder.mkdir(mode=0o700)
            for file in files[:2]:
                with (folder / file.name).open("wb") as stream:
                    stream.writelines(file.stream())
        except OSError as error:
            raise CannotRun(f"cannot write a copy of the model to {folder.parent}: {error.strerror}") from error
        yield [folder / file.name for file in files[:2]]
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _conditions(program: Program) -> list[tuple[Value, dict[bool, str]]]:
    """The condition of each branching op of the main block, and the branch that each outcome stands for."""
    branching = [op for op in program.main.ops if name_of(op) in _SIDES]
    return [
        (condition, {outcome: f"{op.label}: {side}" for outcome, side in _SIDES[name_of(op)].items()})
        for op in branching
        if (condition := operand(op, 0, "Cond")).producer
    ]


RUNTIME = PaddleRuntime()
