"""Rules and passes by name, filed in families."""

from __future__ import annotations

import enum
import functools
import importlib
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from progopt.optimizers.errors import UsageError, suggest
from progopt.optimizers.pattern import CONSTANT, Pattern

if TYPE_CHECKING:
    from progopt.optimizers.ir import Op, Value
    from progopt.optimizers.rewriter import Rewriter

Replacement: TypeAlias = "Value | Sequence[Value] | None"
RuleFunction = TypeVar("RuleFunction", bound="Callable[[Op, Rewriter], Replacement]")
RewriteFunction = TypeVar("RewriteFunction", bound="Callable[..., Replacement]")
PassFunction = TypeVar("PassFunction", bound=Callable[..., Any])

EVERY_DIALECT = "all"
USER_FAMILY = "user"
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
    LOWER = 6
    ON_REQUEST = 7


class Step(NamedTuple):
    """A rule, which is tried on the op kinds in `roots` ("*" for all), or a pass, which has no roots."""

    name: str
    family: str
    dialect: str
    phase: Phase
    function: Callable[..., Any]
    roots: tuple[str, ...] = ()
    is_exact: bool = True
    makes: tuple[str, ...] = ()  # Op types and forms. The step runs only if the opset and the target allow them all.
    # Whether to try an op of some kind, given the kinds of op that make its operands.
    admits: Callable[[str, frozenset[str]], bool] | None = None

    @property
    def needs_leave_to_round(self) -> bool:
        """A lowering does not: without it, the model would not run at all."""
        return not self.is_exact and self.phase is not Phase.LOWER

    @property
    def equation(self) -> str:
        return (self.function.__doc__ or "").strip().partition("\n")[0]


_STEPS: dict[tuple[str, str], Step] = {}


def register(step: Step) -> None:
    """A user's pass may be defined again, as in a notebook. Two built-in steps with one name are a bug."""
    rivals = _PACKAGES if step.dialect == EVERY_DIALECT else (step.dialect, EVERY_DIALECT)
    if step.family != USER_FAMILY and any((dialect, step.name) in _STEPS for dialect in rivals):
        raise ValueError(f"two rules are named '{step.name}'")
    _STEPS[step.dialect, step.name] = step


def only_constants(kind: str, operands: frozenset[str]) -> bool:
    return operands == {CONSTANT}


class Family(NamedTuple):
    """Its decorators register a function under its name, with dashes. The docstring's first line is the equation.

    A step is `exact` unless it changes float rounding. `makes` names the op types and forms that it cannot do without.
    """

    name: str
    dialect: str
    phase: Phase = Phase.CLEAN

    def rewrite(
        self, pattern: Pattern, *, makes: str | Sequence[str] = (), exact: bool = True, phase: Phase | None = None
    ) -> Callable[[RewriteFunction], RewriteFunction]:
        """A rule that gets the rewriter and, by name, what the pattern binds. `op` names the root."""

        def decorate(function: RewriteFunction) -> RewriteFunction:
            wanted = function.__code__.co_varnames[1 : function.__code__.co_argcount]

            @functools.wraps(function)
            def on_each_match(op: Op, rw: Rewriter) -> Replacement:
                for bound in pattern.bind(op.outputs[0], None, {"op": op}):
                    result = function(rw, **{name: bound[name] for name in wanted if name in bound})
                    if result is not None or rw.edit_count:
                        return result
                return None

            self._register(on_each_match, sorted(pattern.kinds or "*"), makes, exact, phase, pattern.admits)
            return function

        return decorate

    def rule(
        self,
        *roots: str,
        reading: Collection[str] | Callable[[str, frozenset[str]], bool] | None = None,
        makes: str | Sequence[str] = (),
        exact: bool = True,
        phase: Phase | None = None,
    ) -> Callable[[RuleFunction], RuleFunction]:
        """A rule for what no pattern shows, such as a chain. An operand must come from a kind in `reading`."""
        kinds = frozenset(reading if isinstance(reading, Collection) else ())
        admits = reading if callable(reading) else (lambda _, operands: bool(kinds & operands)) if kinds else None

        def decorate(function: RuleFunction) -> RuleFunction:
            self._register(function, roots, makes, exact, phase, admits)
            return function

        return decorate

    def whole_pass(
        self, phase: Phase | None = None, *, makes: str | Sequence[str] = (), exact: bool = True
    ) -> Callable[[PassFunction], PassFunction]:
        """A pass takes the rewriter and its own options, and returns how much it changed."""

        def decorate(function: PassFunction) -> PassFunction:
            self._register(function, (), makes, exact, phase, None)
            return function

        return decorate

    def _register(
        self,
        function: Callable[..., Any],
        roots: Sequence[str],
        makes: str | Sequence[str],
        exact: bool,
        phase: Phase | None,
        admits: Callable[[str, frozenset[str]], bool] | None,
    ) -> None:
        name, when = function.__name__.replace("_", "-"), self.phase if phase is None else phase
        made = (makes,) if isinstance(makes, str) else tuple(makes)
        register(Step(name, self.name, self.dialect, when, function, tuple(roots), exact, made, admits))


def steps(dialect: str | None = None, *, can_occur: Callable[[str], bool] | None = None) -> list[Step]:
    """The rules and passes of one dialect, or of all, in a fixed order.

    A plain export says which op types and forms `can_occur`. Families that would be idle are then not loaded.
    """
    wanted = list(_PACKAGES) if dialect is None else [EVERY_DIALECT, dialect]
    rank: dict[str, int] = {}
    for package in dict.fromkeys(f"progopt.optimizers.{_PACKAGES[name]}" for name in wanted if name in _PACKAGES):
        listing = importlib.import_module(package)
        for_targets = getattr(listing, "FOR_TARGETS", ())
        needs = getattr(listing, "NEEDS", {}) | dict.fromkeys(for_targets, ())
        for module in (*listing.FAMILIES, *for_targets):
            rank[name := f"{package}.{module}"] = len(rank)
            if can_occur is None or module not in needs or any(map(can_occur, needs[module])):
                importlib.import_module(name)
    found = [step for step in _STEPS.values() if step.dialect in wanted]
    return sorted(found, key=lambda step: rank.get(step.function.__module__, len(rank)))


def loaded(dialect: str) -> list[Step]:
    """Those that have been loaded so far, the user's own among them."""
    return [step for step in _STEPS.values() if step.dialect in (EVERY_DIALECT, dialect)]


def normalizations(dialect: str) -> list[Step]:
    """The dialect's own, which are its first family. No other is loaded for them."""
    package = f"progopt.optimizers.{_PACKAGES[dialect]}"
    importlib.import_module(f"{package}.{importlib.import_module(package).FAMILIES[0]}")
    return [step for step in _STEPS.values() if step.dialect == dialect and step.phase is Phase.NORMALIZE]


def check_names(names: Collection[str]) -> None:
    """Refuse a name that no dialect has. One config may serve models of several formats."""
    known = [name for step in steps() for name in (step.name, step.family)] if names else []
    for name in names:
        if name not in known:
            raise UsageError(f"unknown rule '{name}'", suggest(name, known), "`progopt rules` lists them all.")


def select(
    dialect: str,
    *,
    skip: Collection[str] = (),
    only: Collection[str] = (),
    can_occur: Callable[[str], bool] | None = None,
) -> list[Step]:
    """The steps that an export runs. `only` narrows the optimizations; normalization goes only by `skip`."""
    check_names([*skip, *only])
    return [
        step
        for step in steps(dialect, can_occur=can_occur)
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
