"""Rules and passes by name, filed in families."""

from __future__ import annotations

import enum
import importlib
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from progopt.optimizers.errors import UsageError, suggest

if TYPE_CHECKING:
    from progopt.optimizers.ir import Op, Value
    from progopt.optimizers.rewriter import Rewriter

Replacement: TypeAlias = "Value | Sequence[Value] | None"
RuleFunction = TypeVar("RuleFunction", bound="Callable[[Op, Rewriter], Replacement]")
PassFunction = TypeVar("PassFunction", bound=Callable[..., Any])

EVERY_DIALECT = "all"
# The package of each dialect lists the modules of its families in `FAMILIES`, in the order in which they are tried.
_PACKAGES = {
    EVERY_DIALECT: "common",
    "onnx": "onnx",
    "graphengine": "graphengine",
    "programdesc": "paddle",
    "pir": "paddle",
}


class Phase(enum.IntEnum):
    """A phase starts when the earlier ones have nothing left to do. Their rules stay on."""

    NORMALIZE = 0
    CLEAN = 1
    FUSE = 2
    FOLD = 3
    RESTRUCTURE = 4
    FLATTEN = 5
    ON_REQUEST = 6


class Step(NamedTuple):
    """A rule, which is tried on the op kinds in `roots` ("*" for all), or a pass, which has no roots."""

    name: str
    family: str
    dialect: str
    phase: Phase
    function: Callable[..., Any]
    roots: tuple[str, ...] = ()
    is_exact: bool = True

    @property
    def equation(self) -> str:
        return (self.function.__doc__ or "").strip().partition("\n")[0]


_STEPS: dict[tuple[str, str], Step] = {}


def register(step: Step) -> None:
    _STEPS[step.dialect, step.name] = step


class Family(NamedTuple):
    """Its decorators register a function under its name, with dashes. The docstring's first line is the equation."""

    name: str
    dialect: str
    phase: Phase = Phase.CLEAN

    def rule(
        self, *roots: str, exact: bool = True, phase: Phase | None = None
    ) -> Callable[[RuleFunction], RuleFunction]:
        """A rule is `exact` unless it changes float rounding."""

        def decorate(function: RuleFunction) -> RuleFunction:
            self._register(function, roots, exact, phase)
            return function

        return decorate

    def whole_pass(self, phase: Phase | None = None) -> Callable[[PassFunction], PassFunction]:
        """A pass takes the rewriter and its own options, and returns how much it changed."""

        def decorate(function: PassFunction) -> PassFunction:
            self._register(function, (), True, phase)
            return function

        return decorate

    def _register(self, function: Callable[..., Any], roots: tuple[str, ...], exact: bool, phase: Phase | None) -> None:
        name = function.__name__.replace("_", "-")
        register(Step(name, self.name, self.dialect, self.phase if phase is None else phase, function, roots, exact))


def steps(dialect: str | None = None) -> list[Step]:
    """The rules and passes of one dialect, or of all, in a fixed order."""
    wanted = list(_PACKAGES) if dialect is None else [EVERY_DIALECT, dialect]
    rank: dict[str, int] = {}
    for package in dict.fromkeys(f"progopt.optimizers.{_PACKAGES[name]}" for name in wanted if name in _PACKAGES):
        for module in importlib.import_module(package).FAMILIES:
            rank[importlib.import_module(f"{package}.{module}").__name__] = len(rank)
    found = [step for step in _STEPS.values() if step.dialect in wanted]
    return sorted(found, key=lambda step: rank.get(step.function.__module__, len(rank)))


def check_names(names: Collection[str]) -> None:
    """Refuse a name that no dialect has. One config may serve models of several formats."""
    known = [name for step in steps() for name in (step.name, step.family)] if names else []
    for name in names:
        if name not in known:
            raise UsageError(f"unknown rule '{name}'", suggest(name, known), "`progopt rules` lists them all.")


def select(dialect: str, *, skip: Collection[str] = (), only: Collection[str] = ()) -> list[Step]:
    """The steps that an export runs. `only` narrows the optimizations; normalization goes only by `skip`."""
    check_names([*skip, *only])
    return [
        step
        for step in steps(dialect)
        if step.phase is not Phase.ON_REQUEST
        and not (step.name in skip or step.family in skip)
        and (not only or step.phase is Phase.NORMALIZE or step.name in only or step.family in only)
    ]


def find(dialect: str, name: str) -> list[Step]:
    """The step with this name, or the steps of the family with this name."""
    known = steps(dialect)
    found = [step for step in known if step.name == name] or [step for step in known if step.family == name]
    if not found:
        raise UsageError(f"unknown pass '{name}' for {dialect} programs", suggest(name, (step.name for step in known)))
    return found
