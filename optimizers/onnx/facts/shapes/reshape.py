"""What a Reshape gives. A 0 in its target copies a dim, also when the 0 is a size that happens to be empty."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from progopt.optimizers.ir import dims as algebra
from progopt.optimizers.ir.dims import Dim, Dims, at_least, differ, product, unknown_size
from progopt.optimizers.onnx.facts.shapes.inference import Impossible, show

_MOST_EMPTY_FACTORS = 6


def reshaped_dims(source: Dims | None, target: Sequence[Dim], allow_zero: bool) -> Dims:
    if any(isinstance(size, int) and size < -1 for size in target) or target.count(-1) > 1:
        raise Impossible(f"{show(target)} is not a valid target shape")
    sizes: list[Dim] = []
    is_readable = True
    for axis, size in enumerate(target):
        if size == 0 and not allow_zero:
            if source is not None and axis >= len(source):
                raise Impossible(f"its target {show(target)} copies a dim that {show(source)} does not have")
            size = unknown_size() if source is None else source[axis]
        elif not (isinstance(size, int) or at_least(size, 0) or size in (source or ())):
            size, is_readable = unknown_size(), False  # It may be -1 or 0 when it runs.
        elif source is None and not (allow_zero or differ(size, 0)):
            size = unknown_size()
        sizes.append(size)
    if source is None:
        return tuple(unknown_size() if size == -1 else size for size in sizes)
    if not allow_zero:
        for axis in _misread_axes(source, sizes, is_readable):
            sizes[axis] = algebra.derived("nonzero_or", sizes[axis], source[axis], low=int(differ(source[axis], 0)))
    if -1 in sizes:
        sizes[sizes.index(-1)] = _remaining(source, sizes)
    elif differ(product(source), product(sizes)):
        raise Impossible(f"{show(source)} cannot be reshaped to {show(target)}")
    return tuple(sizes)


def _remaining(source: Dims, sizes: list[Dim]) -> Dim:
    left, others = list(source), []
    for size in sizes:
        if size in left:
            left.remove(size)
        elif size != -1:
            others.append(size)
    total, divisor = product(left), product(others)
    if (quotient := algebra.divide_exactly(total, divisor)) is not None:
        return quotient
    if not isinstance(divisor, int):
        return algebra.derived("quotient", total, divisor)
    if divisor and algebra.static(source) is not None and product(source) != 0:
        raise Impossible(f"{show(source)} cannot be reshaped to {show(sizes)}")
    return algebra.floor_divide(total, divisor) if divisor else unknown_size()


def _misread_axes(source: Dims, sizes: Sequence[Dim], is_readable: bool) -> set[int]:
    """The axes where, for some input that the op accepts, an empty size is taken as an order to copy."""
    doubtful = [
        axis
        for axis, size in enumerate(sizes[: len(source)])
        if size != source[axis] and not isinstance(size, int) and not differ(size, 0)
    ]
    if not doubtful:
        return set()
    source_factors, target_factors = ([empty_factors(size) for size in dims] for dims in (source, sizes))
    factors = list({factor: None for each in source_factors + target_factors for factor in each})
    if len(factors) > _MOST_EMPTY_FACTORS or not is_readable:
        return set(doubtful)
    misread: set[int] = set()
    for empty in _subsets(factors):
        source_empty = [size == 0 or bool(empty & each) for size, each in zip(source, source_factors, strict=True)]
        zeros = [axis for axis, each in enumerate(target_factors) if sizes[axis] == 0 or empty & each]
        if any(axis >= len(source) for axis in zeros):
            continue
        result_empty = any(source_empty[axis] for axis in zeros)
        if not result_empty if -1 in sizes else result_empty == any(source_empty):
            misread.update(axis for axis in zeros if not source_empty[axis])
    return misread


def _subsets(items: list[Dim]) -> Iterator[set[Dim]]:
    for count in range(1, len(items) + 1):
        yield from map(set, itertools.combinations(items, count))


def empty_factors(size: Dim) -> set[Dim]:
    """Factors of a size such that it is 0 exactly when one of them is."""
    if isinstance(size, int) or differ(size, 0):
        return set()
    factors: set[Dim] = set()
    for atom in algebra.atoms_of(size):
        while (rest := algebra.divide_exactly(size, atom.dim)) is not None:
            factors |= empty_factors(atom.args[0]) if atom.kind == "quotient" else {atom.dim}
            size = rest
    return {factor for factor in (*factors, size) if not differ(factor, 0)}


def when_not_empty(size: Dim) -> Dim:
    """What a dim that a Reshape gave is, if the tensor holds any element."""
    if atom := algebra.atom_of(size, "nonzero_or"):
        return when_not_empty(atom.args[0])
    if atom := algebra.atom_of(size, "quotient"):
        total, divisor = atom.args
        for inner in algebra.atoms_of(divisor):
            divisor = algebra.substitute(divisor, inner, when_not_empty(inner.dim))
        return algebra.divide_exactly(total, divisor) or size
    return size


def constant_target(source: Dims | None, result: Dims | None, *, may_allow_zero: bool) -> tuple[list[int], bool] | None:
    """A constant target, and its `allowzero`, that takes `source` to `result` at every size."""
    if result is None:
        return None
    if 0 in result and (numbers := algebra.static(result)) is not None and may_allow_zero:
        return list(numbers), True
    target = []
    for axis, size in enumerate(result):
        if isinstance(size, int) and size > 0:
            target.append(size)
        else:
            target.append(0 if source is not None and axis < len(source) and source[axis] == size else -1)
    # Beside a dim that may be empty, -1 is ambiguous.
    is_ambiguous = -1 in target and not all(differ(result[axis], 0) for axis, size in enumerate(target) if size == 0)
    return None if target.count(-1) > 1 or is_ambiguous else (target, False)
