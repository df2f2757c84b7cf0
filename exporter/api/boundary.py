"""What every public function does at its edge: it checks its arguments, and raises nothing but a `ProgoptError`."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable
from typing import ParamSpec, TypeAlias, TypeVar

from progopt.exporter.failures import explain
from progopt.optimizers.errors import UsageError

StrPath: TypeAlias = str | os.PathLike[str]
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def public(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        try:
            signature.bind(*arguments, **keywords)
        except TypeError as error:
            names = ", ".join(signature.parameters)
            raise UsageError(f"wrong call of progopt.{function.__name__}: {error}", f"It takes: {names}") from error
        try:
            return function(*arguments, **keywords)
        except Exception as failure:
            if (explained := explain(failure)) is failure:
                raise
            raise explained from failure

    return call


def wrong_type(role: str, value: object, wanted: str, *hints: str) -> UsageError:
    return UsageError(f"`{role}` must be {wanted}, not {type(value).__name__}", *hints)


def path_text(role: str, value: object) -> str:
    if not isinstance(value, str | os.PathLike):
        raise wrong_type(role, value, "a path", "Pass a str or a pathlib.Path.")
    return os.fsdecode(value)
