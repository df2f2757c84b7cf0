"""Families whose rules and passes serve both of Paddle's dialects."""

from collections.abc import Callable, Collection

from progopt.optimizers.registry import Family, PassFunction, Phase, RuleFunction


class PaddleFamily:
    def __init__(self, name: str, phase: Phase = Phase.CLEAN) -> None:
        self._programdesc, self._pir = (Family(name, dialect, phase) for dialect in ("programdesc", "pir"))

    def rule(
        self, *roots: str, reading: Collection[str] | None = None, exact: bool = True, phase: Phase | None = None
    ) -> Callable[[RuleFunction], RuleFunction]:
        families = self._programdesc, self._pir
        first, second = (family.rule(*roots, reading=reading, exact=exact, phase=phase) for family in families)
        return lambda function: second(first(function))

    def whole_pass(self, phase: Phase | None = None) -> Callable[[PassFunction], PassFunction]:
        return lambda function: self._pir.whole_pass(phase)(self._programdesc.whole_pass(phase)(function))
