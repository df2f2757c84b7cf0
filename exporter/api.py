"""The public functions."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable
from numbers import Integral
from pathlib import Path
from typing import Any, TypeAlias, TypeVar
from weakref import WeakKeyDictionary

from progopt.exporter import formats, pipeline
from progopt.exporter.output import destination as destinations
from progopt.exporter.output.staging import staged
from progopt.exporter.reports.report import Report
from progopt.exporter.run import Run
from progopt.optimizers import driver, registry
from progopt.optimizers.errors import UsageError, suggest
from progopt.optimizers.ir import Program
from progopt.optimizers.registry import EVERY_DIALECT, USER_FAMILY, Phase, Step
from progopt.optimizers.rewriter import Rewriter, Settings

StrPath: TypeAlias = str | os.PathLike[str]
UserPass = TypeVar("UserPass", bound=Callable[..., int | None])

_SETTINGS = ("keep_output_names", "keep_stack_traces")
_AS_LOADED: WeakKeyDictionary[Program, int] = WeakKeyDictionary()


def export(
    source: StrPath, destination: StrPath | None = None, *, config: StrPath | None = None, **options: Any
) -> Report:
    """Do what `progopt export` does. Its options are keywords, and a config file is read only if named."""
    if destination is not None:
        options["output"] = destination
    run = Run("export", os.fspath(source))
    pipeline.export(run, options, None if config is None else Path(config))
    return run.report


def load(source: StrPath) -> Program:
    """Read a model from its file, its Paddle prefix or its folder, just as it is. Weights stay in their files."""
    program = formats.load(source)
    _AS_LOADED[program] = _outline(program)
    return program


def save(program: Program, destination: StrPath, *, external_data: bool | None = None) -> Path:
    """Write a program whole or not at all, without optimizing or verifying it. Returns the model file's path."""
    driver.require_ops(program)
    if _AS_LOADED.get(program) != _outline(program):  # An unedited program comes back byte for byte.
        program.dialect.finish(program)
    target = destinations.resolve(program, destination, external_data=external_data)
    files = formats.get(program.format).plan(program, target.layout)
    with staged(target) as staging:
        staging.write(files)
        return staging.commit()[0]


def apply_pass(program: Program, name: str, /, **options: Any) -> int:
    """Run a pass once, or a rule or a family until nothing changes. Returns how much it changed."""
    steps = registry.find(program.dialect.name, name)
    is_pass = len(steps) == 1 and not steps[0].roots
    is_own = steps[0].family != USER_FAMILY
    settings = Settings(**{key: options.pop(key) for key in _SETTINGS if key in options and is_own})
    _check_options(name, steps[0].function if is_pass else lambda _: None, options)
    if is_pass:
        step = steps[0]._replace(function=functools.partial(steps[0].function, **options))
        return driver.run_once(program, step, settings, driver.History())
    return driver.run(program, steps, settings, driver.History())


def register_pass(name: str) -> Callable[[UserPass], UserPass]:
    """Name a function `(program, **options) -> how much it changed`, for `apply_pass` and `export(passes=...)`."""
    if not isinstance(name, str) or not name or "," in name or name != name.strip():
        raise UsageError(f"{name!r} cannot be the name of a pass", 'Write @progopt.register_pass("my-pass").')
    if any(name in (step.name, step.family) for step in registry.steps() if step.family != USER_FAMILY):
        raise UsageError(f"the name '{name}' belongs to one of progopt's own rules", "Choose another name.")

    def register(function: UserPass) -> UserPass:
        @functools.wraps(function)
        def run(rewriter: Rewriter, /, **options: Any) -> int:
            _check_options(name, function, options)
            changed = function(rewriter.program, **options)
            return int(changed) if isinstance(changed, Integral) else 1  # Otherwise it may have changed anything.

        registry.register(Step(name, USER_FAMILY, EVERY_DIALECT, Phase.ON_REQUEST, run))
        return function

    return register


def _outline(program: Program) -> int:
    """Changes with every edit of ops or variables."""
    ops = [(op.type, *(value.name for value in op.inputs + op.outputs)) for op in program.walk()]
    return hash((*ops, *(tuple(block.vars) for block in program.blocks)))


def _check_options(name: str, function: Callable[..., Any], options: dict[str, Any]) -> None:
    signature = inspect.signature(function)
    try:
        signature.bind(None, **options)
    except TypeError as error:
        known = list(signature.parameters)[1:]
        unknown = next((option for option in options if option not in known), "")
        raise UsageError(f"wrong options for '{name}': {error}", suggest(unknown, known) or "It takes none.") from error
