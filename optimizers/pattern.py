"""Patterns, written in the shape of the expression that they match, as in `X * Tanh(Softplus(X))`.

The matcher tries both orders of operands that commute, and requires that an inner result has no other reader, so
that its op dies with the match. A name that stands twice must match the same thing twice.
"""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from progopt.optimizers.ir import Op, Value

Bindings: TypeAlias = dict[str, Any]
Operand: TypeAlias = "Pattern | float"

CONSTANT = "constant"  # Stands for the kind of op that makes an operand, where that operand is data.
_COMMUTATIVE = frozenset(["Add", "Mul", "And", "Or", "Xor", "Min", "Max", "Equal", "Sum"])


def maker_kind(value: Value) -> str:
    if value.data is not None and not (value.is_input or value.is_mutable):
        return CONSTANT
    return value.writers[0].kind if value.writers else ""


class Pattern(ABC):
    kinds: frozenset[str] | None = None  # Of the op that makes a matching value. None means any.

    @abstractmethod
    def bind(self, value: Value, reader: Op | None, bound: Bindings) -> Iterable[Bindings]:
        """Each way to match `value` that agrees with `bound`. Without a `reader`, others may read it too."""

    def match(self, value: Value) -> Bindings | None:
        return next(iter(self.bind(value, None, {})), None)

    def admits(self, kind: str, operands: frozenset[str]) -> bool:
        """Whether an op of this kind can match, given only the kinds of op that make its operands."""
        return self.kinds is None or kind in self.kinds

    @property
    def shared(self) -> Pattern:
        """The same, though other ops may read the result."""
        return _Refined(self, is_shared=True)

    def named(self, name: str) -> Pattern:
        """The same, and its op is bound to `name`."""
        return _Refined(self, name=name)

    def where(self, test: Callable[[Value], object]) -> Pattern:
        return _Refined(self, test=test)

    def __or__(self, other: Pattern) -> Pattern:
        return _Either(self, other)

    def __neg__(self) -> Pattern:
        return _Call(["Neg"], [self])

    def __add__(self, other: Operand) -> Pattern:
        return _Call(["Add"], [self, other])

    def __sub__(self, other: Operand) -> Pattern:
        return _Call(["Sub"], [self, other])

    def __mul__(self, other: Operand) -> Pattern:
        return _Call(["Mul"], [self, other])

    def __truediv__(self, other: Operand) -> Pattern:
        return _Call(["Div"], [self, other])

    def __rtruediv__(self, other: float) -> Pattern:
        return _Call(["Div"], [other, self])


class Var(Pattern):
    """Any value."""

    def __init__(self, name: str) -> None:
        self.name = name

    def bind(self, value: Value, reader: Op | None, bound: Bindings) -> Iterable[Bindings]:
        return _with(bound, self.name, value)


class Constant(Var):
    """A value whose data is known."""

    kinds = frozenset([CONSTANT])

    def bind(self, value: Value, reader: Op | None, bound: Bindings) -> Iterable[Bindings]:
        return () if value.constant is None else _with(bound, self.name, value)


class Number(Pattern):
    """A constant of one element that adds no axis to its reader's result: exactly this number, or any finite float."""

    kinds = frozenset([CONSTANT])

    def __init__(self, name_or_number: str | float) -> None:
        self._wanted = name_or_number

    def bind(self, value: Value, reader: Op | None, bound: Bindings) -> Iterable[Bindings]:
        data = value.constant
        if data is None or data.size != 1:
            return ()
        others = (other for other in (reader.inputs if reader else ()) if other is not value)
        if data.shape and not any(len(other.dims or ()) >= len(data.shape) for other in others):
            return ()
        if not isinstance(self._wanted, str):
            return (bound,) if data.item() == self._wanted else ()
        return _with(bound, self._wanted, data.item()) if data.dtype.kind == "f" and math.isfinite(data.item()) else ()


class Ops:
    """`Ops("Exp")(X)` matches the first result of an Exp of X. `...` stands for any further operands."""

    def __init__(self, *kinds: str) -> None:
        self._kinds = kinds

    def __call__(self, *operands: Operand | EllipsisType) -> Pattern:
        return _Call(self._kinds, operands)


class _Call(Pattern):
    kinds: frozenset[str]

    def __init__(self, kinds: Iterable[str], operands: Sequence[Operand | EllipsisType]) -> None:
        self.kinds = frozenset(kinds)
        self._is_open = operands[-1] is ...
        given = (each for each in operands if not isinstance(each, EllipsisType))
        self._operands = [each if isinstance(each, Pattern) else Number(each) for each in given]
        self._demands = [(index, each.kinds) for index, each in enumerate(self._operands) if each.kinds is not None]

    def admits(self, kind: str, operands: frozenset[str]) -> bool:
        return kind in self.kinds and all(kinds & operands for _, kinds in self._demands)

    def bind(self, value: Value, reader: Op | None, bound: Bindings) -> Iterable[Bindings]:
        op = value.producer
        if op is None or op.kind not in self.kinds or op.outputs[0] is not value or (reader and len(value.uses) > 1):
            return ()
        count = len(self._operands)
        if not (len(op.inputs) == count or (self._is_open and len(op.inputs) > count)):
            return ()
        found = self._bind_operands(op, op.inputs, 0, bound) if self._kinds_fit(op.inputs) else ()
        if len(op.inputs) == 2 and op.kind in _COMMUTATIVE and self._kinds_fit(swapped := op.inputs[::-1]):
            return itertools.chain(found, self._bind_operands(op, swapped, 0, bound))
        return found

    def _kinds_fit(self, values: list[Value]) -> bool:
        for index, kinds in self._demands:  # noqa: SIM110 - a generator would cost more than the test.
            if maker_kind(values[index]) not in kinds:
                return False
        return True

    def _bind_operands(self, op: Op, values: list[Value], start: int, bound: Bindings) -> Iterator[Bindings]:
        if start == len(self._operands):
            yield bound
            return
        for more in self._operands[start].bind(values[start], op, bound):
            yield from self._bind_operands(op, values, start + 1, more) if start + 1 < len(self._operands) else (more,)


class _Either(Pattern):
    def __init__(self, first: Pattern, second: Pattern) -> None:
        self._choices: tuple[Pattern, ...] = (*(first._choices if isinstance(first, _Either) else [first]), second)
        self.kinds = None if first.kinds is None or second.kinds is None else first.kinds | second.kinds

    def admits(self, kind: str, operands: frozenset[str]) -> bool:
        return any(choice.admits(kind, operands) for choice in self._choices)

    def bind(self, value: Value, reader: Op | None, bound: Bindings) -> Iterator[Bindings]:
        for choice in self._choices:
            yield from choice.bind(value, reader, bound)


class _Refined(Pattern):
    def __init__(
        self, inner: Pattern, *, is_shared: bool = False, name: str = "", test: Callable[[Value], object] | None = None
    ) -> None:
        self._inner, self._is_shared, self._name, self._test = inner, is_shared, name, test
        self.kinds = inner.kinds

    def admits(self, kind: str, operands: frozenset[str]) -> bool:
        return self._inner.admits(kind, operands)

    def bind(self, value: Value, reader: Op | None, bound: Bindings) -> Iterator[Bindings]:
        for found in self._inner.bind(value, None if self._is_shared else reader, bound):
            if self._test is None or self._test(value):
                yield from _with(found, self._name, value.producer) if self._name else (found,)


def _with(bound: Bindings, name: str, thing: object) -> Sequence[Bindings]:
    if name not in bound:
        return (bound | {name: thing},)
    return (bound,) if bound[name] == thing else ()
