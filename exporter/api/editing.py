"""The public functions that read, edit and write a program."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from numbers import Integral
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from progopt.exporter import formats
from progopt.exporter.api.boundary import StrPath, path_text, public, wrong_type
from progopt.exporter.options.parsing import parse_value
from progopt.exporter.output import destination as destinations
from progopt.exporter.output.staging import staged
from progopt.optimizers import driver, registry
from progopt.optimizers.errors import ProgoptError, UsageError, suggest
from progopt.optimizers.ir import Program
from progopt.optimizers.ir.history import History
from progopt.optimizers.registry import EVERY_DIALECT, USER_FAMILY, Phase, Step
from progopt.optimizers.rewriter import Rewriter, Settings

UserPass = TypeVar("UserPass", bound=Callable[..., int | None])

_SETTINGS = ("keep_output_names", "keep_stack_traces")
_AS_LOADED: WeakKeyDictionary[Program, int] = WeakKeyDictionary()


@public
def load(source: StrPath) -> Program:
    """Read a model from its file, its Paddle prefix or its folder, just as it is. Weights stay in their files."""
    program = formats.load(path_text("source", source))
    _AS_LOADED[program] = _outline(program)
    return program


@public
def save(program: Program, destination: StrPath, *, external_data: bool | None = None) -> Path:
    """Write a program whole or not at all, without optimizing or verifying it. Returns the model file's path."""
    _check_program(program)
    if not isinstance(external_data, bool | None):
        raise wrong_type("external_data", external_data, "True, False or None")
    driver.require_ops(program)
    if _AS_LOADED.get(program) != _outline(program):  # An unedited program comes back byte for byte.
        program.dialect.finish(program)
    target = destinations.resolve(program, path_text("destination", destination), external_data=external_data)
    files = formats.get(program.format).plan(program, target.layout)
    with staged(target) as staging:
        staging.write(files)
        return staging.commit()[0]


@public
def apply_pass(program: Program, name: str, /, **options: Any) -> int:
    """Run a pass once, or a rule or a family until nothing changes. Returns how much it changed."""
    _check_program(program)
    if not isinstance(name, str):
        raise wrong_type("name", name, "the name of a pass", "Name a function with @progopt.register_pass first.")
    steps = registry.find(program.dialect.name, name)
    is_pass = len(steps) == 1 and not steps[0].roots
    is_own = steps[0].family != USER_FAMILY
    switches = {key: parse_value(key, options.pop(key), f"`{key}`") for key in _SETTINGS if key in options and is_own}
    settings = Settings(**switches)
    _check_options(name, steps[0].function if is_pass else lambda _: None, options)
    if is_own and "keep" in options:
        options["keep"] = _variable_names(options["keep"])
    if is_pass:
        step = steps[0]._replace(function=functools.partial(steps[0].function, **options))
        return driver.run_once(program, step, settings, History())
    return driver.run(program, steps, settings, History())


@public
def register_pass(name: str) -> Callable[[UserPass], UserPass]:
    """Name a function `(program, **options) -> how much it changed`, for `apply_pass` and `export(passes=...)`."""
    if not isinstance(name, str) or not name or "," in name or name != name.strip():
        raise UsageError(f"{name!r} cannot be the name of a pass", 'Write @progopt.register_pass("my-pass").')
    if any(name in (step.name, step.family) for step in registry.steps() if step.family != USER_FAMILY):
        raise UsageError(f"the name '{name}' belongs to one of progopt's own rules", "Choose another name.")

    def register(function: UserPass) -> UserPass:
        if not callable(function):
            raise wrong_type(name, function, "a function")

        @functools.wraps(function)
        def run(rewriter: Rewriter, /, **options: Any) -> int:
            _check_options(name, function, options)
            try:
                changed = function(rewriter.program, **options)
            except (ProgoptError, MemoryError):
                raise
            except Exception as error:
                raise UsageError(f"the pass '{name}' raised {type(error).__name__}: {error}", "Mend it.") from error
            return int(changed) if isinstance(changed, Integral) else 1  # Otherwise it may have changed anything.

        registry.register(Step(name, USER_FAMILY, EVERY_DIALECT, Phase.ON_REQUEST, run))
        return function

    return register


def _check_program(program: object) -> None:
    if not isinstance(program, Program):
        raise wrong_type("program", program, "a Program", "Read one with progopt.load.")


def _variable_names(keep: object) -> list[str]:
    items = [] if keep is None else list(keep) if isinstance(keep, Iterable) and not isinstance(keep, str) else [keep]
    for item in items:
        if not isinstance(item, str):
            raise wrong_type("keep", item, "a variable's name or a list of names")
    return list(map(str, items))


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
