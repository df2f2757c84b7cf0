"""Sizes as integer polynomials over atoms. Two dims are equal only if they are equal for every input."""

from __future__ import annotations

import functools
import itertools
import math
import weakref
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any, TypeAlias

# No dynamic dim is taken to be longer. It fits int32, and TensorFlow conversions slice "to the end" with it.
MAX_SIZE = 10**9
_MOST_TERMS = 24
_MOST_FACTORS = 8
_DEEPEST_NESTING = 8
_LARGEST_BOUND = 1 << 63
_LARGEST_FACTOR = 1 << 62

Dim: TypeAlias = "int | Sym"
Dims: TypeAlias = "tuple[Dim, ...]"
Monomial: TypeAlias = "tuple[Atom, ...]"

_serials = itertools.count()
_derived: weakref.WeakValueDictionary[Hashable, Atom] = weakref.WeakValueDictionary()


class Atom:
    """An integer that polynomials cannot take apart: an input's size, or `kind` applied to `args`."""

    __slots__ = ("__weakref__", "args", "depth", "high", "kind", "low", "serial")

    def __init__(self, kind: str, args: tuple[Any, ...], low: float, high: float) -> None:
        self.kind, self.args = kind, args
        self.low = -math.inf if abs(low) > _LARGEST_BOUND else low
        self.high = math.inf if abs(high) > _LARGEST_BOUND else high
        inner = (atom for arg in args if isinstance(arg, Sym) for monomial in arg.terms for atom in monomial)
        self.depth: int = max((atom.depth + 1 for atom in inner), default=0)
        self.serial = next(_serials)

    def __lt__(self, other: Atom) -> bool:
        return self.serial < other.serial

    def __repr__(self) -> str:
        if self.kind == "input":
            return str(self.args[0])
        return f"{self.kind}({','.join(map(str, self.args))})" if self.args else "?"

    @property
    def dim(self) -> Sym:
        return Sym({(self,): 1})


class Sym:
    """A polynomial that is not a constant."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash = 0  # Most are steps of a computation, and are never asked.

    def __hash__(self) -> int:
        self._hash = self._hash or hash(frozenset(self.terms.items()))
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Sym) and self.terms == other.terms)

    def __repr__(self) -> str:
        def term(monomial: Monomial, factor: int) -> str:
            return "*".join(map(str, monomial if factor == 1 and monomial else (factor, *monomial)))

        return "+".join(term(*item) for item in sorted(self.terms.items(), reverse=True)).replace("+-", "-")

    def __add__(self, other: Dim) -> Dim:
        if not other:
            return self
        terms = self.terms.copy()
        for monomial, factor in other.terms.items() if isinstance(other, Sym) else (((), other),):
            terms[monomial] = terms.get(monomial, 0) + factor
        return polynomial(terms)

    def __mul__(self, other: Dim) -> Dim:
        if other == 1:
            return self
        if isinstance(other, int):
            return polynomial({monomial: factor * other for monomial, factor in self.terms.items()})
        terms: dict[Monomial, int] = {}
        for (left, a), (right, b) in itertools.product(self.terms.items(), terms_of(other).items()):
            if len(left) + len(right) > _MOST_FACTORS:
                return unknown_number()
            monomial = tuple(sorted(left + right))
            terms[monomial] = terms.get(monomial, 0) + a * b
        return polynomial(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other if isinstance(other, int) or self != other else 0

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    @property
    def atom(self) -> Atom | None:
        """The atom that it is, if it is nothing more."""
        if len(self.terms) == 1:
            [(monomial, factor)] = self.terms.items()
            if factor == 1 and len(monomial) == 1:
                return monomial[0]
        return None


def terms_of(dim: Dim) -> dict[Monomial, int]:
    return dim.terms if isinstance(dim, Sym) else {(): dim} if dim else {}


def polynomial(terms: dict[Monomial, int]) -> Dim:
    if 0 in terms.values():
        terms = {monomial: factor for monomial, factor in terms.items() if factor}
    if not any(terms):
        return terms.get((), 0)
    for factor in terms.values():
        if abs(factor) >= _LARGEST_FACTOR:
            return unknown_number()
    return Sym(terms) if len(terms) <= _MOST_TERMS else unknown_number()


def atoms_of(dim: Dim) -> list[Atom]:
    return sorted({atom for monomial in terms_of(dim) for atom in monomial})


def atom_of(dim: Dim, kind: str) -> Atom | None:
    atom = dim.atom if isinstance(dim, Sym) else None
    return atom if atom and atom.kind == kind else None


def input_size(label: str, low: float = 0) -> Sym:
    return Atom("input", (label,), low, MAX_SIZE).dim


def unknown_size() -> Sym:
    return Atom("size", (), 0, MAX_SIZE).dim


def unknown_number() -> Sym:
    return Atom("number", (), -math.inf, math.inf).dim


def derived(kind: str, *args: Any, low: float = 0, high: float = MAX_SIZE) -> Sym:
    """The result of a function that we do not model further. It is equal for equal arguments."""
    atom = _derived.get((kind, args))
    if atom is None:
        atom = Atom(kind, args, low, high)
        if atom.depth > _DEEPEST_NESTING:  # Only its bounds are kept, so that proofs and messages stay short.
            atom = Atom("size", (), low, high)
        _derived[kind, args] = atom
    return atom.dim


def product(dims: Iterable[Dim]) -> Dim:
    number = 1
    result: Dim | None = None
    for dim in dims:
        if isinstance(dim, int):
            number *= dim
        else:
            result = dim if result is None else result * dim
    return number if result is None else result * number


def static(dims: Iterable[Dim] | None) -> tuple[int, ...] | None:
    """The dims as numbers, if they all are."""
    if dims is None:
        return None
    given: tuple[Any, ...] = tuple(dims)
    for dim in given:
        if not isinstance(dim, int):
            return None
    return given


def bounds(dim: Dim) -> tuple[float, float]:
    if isinstance(dim, int):
        return dim, dim
    low: float = 0
    high: float = 0
    for monomial, factor in dim.terms.items():
        least: float = factor
        most: float = factor
        if len(monomial) == 1:
            least, most = factor * monomial[0].low, factor * monomial[0].high
            least, most = (least, most) if factor > 0 else (most, least)
        else:
            for atom in monomial:
                ends = (atom.low, atom.high)
                corners = [end * limit if end and limit else 0 for end in (least, most) for limit in ends]
                least, most = min(corners), max(corners)
        low, high = low + least, high + most
    return low, high


def largest(dim: Dim, shapes: Iterable[Dims]) -> float:
    """A bound on the magnitude of `dim`, given tensors of these shapes that hold from 1 to `MAX_SIZE` elements."""
    counts = [count for shape in shapes if isinstance(count := product(shape), Sym)]
    is_factor = any((rest := divide_exactly(count, dim)) is not None and at_least(rest, 0) for count in counts)
    covers = [term for count in counts if min(count.terms.values()) > 0 for term in count.terms.items()]

    def of_monomial(monomial: Monomial) -> float:
        least = math.prod(max(-atom.low, atom.high) for atom in monomial)
        for cover, factor in covers:
            rest = Counter(monomial) - Counter(cover)
            if rest.total() < len(monomial):
                least = min(least, MAX_SIZE / factor * math.prod(max(-a.low, a.high) for a in rest.elements()))
        return least

    by_terms = sum(abs(factor) * of_monomial(monomial) for monomial, factor in terms_of(dim).items())
    return min(by_terms, MAX_SIZE) if is_factor else by_terms


def substitute(dim: Dim, atom: Atom, value: Dim) -> Dim:
    total: Dim = 0
    for monomial, factor in terms_of(dim).items():
        total += product([factor, *(value if each is atom else each.dim for each in monomial)])
    return total


def at_least(dim: Dim, bound: Dim, effort: int = 3) -> bool:
    """Whether `dim >= bound` is proved."""
    gap = dim - bound
    if isinstance(gap, int):
        return gap >= 0
    low, high = bounds(gap)
    if low >= 0 or high < 0 or not effort:
        return low >= 0
    atoms = atoms_of(gap)
    if 1 < max(map(len, gap.terms)) <= 3 and all(atom.low >= 0 for atom in atoms):
        shifted: Dim = gap  # Counted from their lower bounds, the atoms may leave no negative term.
        for atom in atoms:
            shifted = substitute(shifted, atom, atom.dim + int(atom.low))
        if min(terms_of(shifted).values(), default=0) >= 0 and set(atoms_of(shifted)) <= set(atoms):
            return True
    for atom in reversed(atoms):
        factor = gap.terms.get((atom,), 0)
        if not factor or sum(atom in monomial for monomial in gap.terms) > 1:
            continue
        rest = gap - atom.dim * factor
        if atom.kind in ("min", "max"):
            cases = (at_least(rest + arg * factor, 0, effort - 1) for arg in atom.args)
            return any(cases) if (atom.kind == "min") == (factor < 0) else all(cases)
        if atom.kind == "floor":
            top, divisor = atom.args
            slack = divisor - 1
            return at_least(rest * divisor + (top - slack if factor > 0 else top) * factor, -slack, effort - 1)
    return False


def differ(first: Dim, second: Dim) -> bool:
    """Whether `first != second` is proved."""
    gap = first - second
    if isinstance(gap, int):
        return gap != 0
    step = math.gcd(*(factor for monomial, factor in gap.terms.items() if monomial))
    return bool(gap.terms.get((), 0) % step) or at_least(gap, 1) or at_least(0, gap + 1)


def assume_at_least(dim: Dim, bound: int) -> None:
    """Record what every accepted input satisfies, as far as the bounds of atoms can say it."""
    terms = dict(terms_of(dim))
    rest = terms.pop((), 0)
    if len(terms) != 1:
        return
    [(monomial, factor)] = terms.items()
    if factor < 0 or (len(monomial) > 1 and any(atom.low < 0 for atom in monomial)):
        return
    least = -((rest - bound) // factor)
    least = least if len(monomial) == 1 else min(least, 1)
    for atom in monomial:
        if atom.low < least <= atom.high:
            atom.low = least
            if atom.kind == "floor":
                assume_at_least(atom.args[0], least * atom.args[1])
            elif atom.kind == "min" or (atom.kind == "broadcast" and least == 1):
                for arg in atom.args:
                    assume_at_least(arg, least)


def minimum(first: Dim, second: Dim) -> Dim:
    if at_least(second, first):
        return first
    if at_least(first, second):
        return second
    lows, highs = zip(bounds(first), bounds(second), strict=True)
    return derived("min", *_ordered([first, second]), low=min(lows), high=min(highs))


def maximum(first: Dim, second: Dim) -> Dim:
    if at_least(first, second):
        return first
    if at_least(second, first):
        return second
    lows, highs = zip(bounds(first), bounds(second), strict=True)
    return derived("max", *_ordered([first, second]), low=max(lows), high=max(highs))


def _ordered(dims: Iterable[Dim]) -> list[Dim]:
    return sorted(dims, key=lambda dim: sorted(terms_of(dim).items()))


def floor_divide(dim: Dim, divisor: int) -> Dim:
    """For a positive divisor."""
    if isinstance(dim, int):
        return dim // divisor
    if divisor == 1:
        return dim
    whole = polynomial({monomial: factor // divisor for monomial, factor in dim.terms.items()})
    rest = polynomial({monomial: factor % divisor for monomial, factor in dim.terms.items()})
    if isinstance(rest, int):
        return whole
    offset = rest.terms.get((), 0)
    if inner := atom_of(rest - offset, "floor"):
        return whole + floor_divide(inner.args[0] + offset * inner.args[1], inner.args[1] * divisor)
    common = math.gcd(divisor, *(factor for monomial, factor in rest.terms.items() if monomial))
    rest, divisor = polynomial({key: factor // common for key, factor in rest.terms.items()}), divisor // common
    low, high = (end // divisor if math.isfinite(end) else end for end in bounds(rest))
    return whole + (int(low) if low == high else derived("floor", rest, divisor, low=low, high=high))


def divide_exactly(dim: Dim, divisor: Dim) -> Dim | None:
    """The polynomial that gives `dim` when multiplied by `divisor`, if there is one."""
    if divisor == 0:
        return None
    lead, lead_factor = _leading_term(divisor)
    quotient: Dim = 0
    for _ in range(_MOST_TERMS):
        if dim == 0:
            return quotient
        monomial, factor = _leading_term(dim)
        left = list(monomial)
        for atom in lead:
            if atom not in left:
                return None
            left.remove(atom)
        if factor % lead_factor:
            return None
        step = polynomial({tuple(left): factor // lead_factor})
        quotient, dim = quotient + step, dim - step * divisor
    return None


def _leading_term(dim: Dim) -> tuple[Monomial, int]:
    return max(terms_of(dim).items(), key=lambda term: (len(term[0]), term[0][::-1]))


def broadcast_dim(first: Dim, second: Dim) -> Dim | None:
    """The size that two sizes broadcast to wherever they do, or None if they never do."""
    if first == second or second == 1:
        return first
    if first == 1:
        return second
    if isinstance(first, int):
        return None if isinstance(second, int) else first
    if isinstance(second, int):
        return second
    members = {member for dim in (first, second) for member in _broadcast_members(dim)}
    kept = _ordered(member for member in members if not any(_yields_to(member, other) for other in members))
    decisive = next((member for member in kept if differ(member, 1)), kept[0] if len(kept) == 1 else None)
    if decisive is not None:
        return decisive
    if len(kept) > _MOST_FACTORS:
        return unknown_size()
    return derived("broadcast", *kept, low=functools.reduce(min, (max(bounds(member)[0], 0) for member in kept)))


def _broadcast_members(dim: Dim) -> tuple[Dim, ...]:
    atom = atom_of(dim, "broadcast")
    return atom.args if atom else (dim,)


def _yields_to(dim: Dim, other: Dim) -> bool:
    """Whether `dim` can only broadcast with `other` to give `other`."""
    if atom := atom_of(dim, "min"):  # Where min(n, k) is not n, n is above k, so it is not 1.
        return other in atom.args and all(arg == other or at_least(arg, 1) for arg in atom.args)
    atom = atom_of(dim, "nonzero_or")  # It is its first argument, unless that is 0.
    return bool(atom and atom.args[0] == other)
