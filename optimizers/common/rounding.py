"""What every dialect needs to tell where a change in the last place of a float can become a visible one."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from progopt.optimizers.ir import Array, Op, Tensor, Value

Handovers = Mapping[Value, list[Value]]  # Where values come from, at the edges of blocks.

_SAMPLE_BYTES = 1 << 12
_FEWEST_DISTINCT = 4
_ENOUGH_DISTINCT = 32
_WHOLE_WITHIN = 1e-5  # Published coefficients have about six decimals.
_verdicts: weakref.WeakKeyDictionary[Tensor, bool] = weakref.WeakKeyDictionary()


def ops_upstream(seeds: Iterable[Value], stops_at: Callable[[Value], bool], handovers: Handovers) -> set[Op]:
    """The ops whose results reach a seed."""
    found: set[Op] = set()
    pending, seen = list(seeds), set()
    while pending:
        value = pending.pop()
        if value in seen:
            continue
        seen.add(value)
        if not (value.constant or is_whole(value) or stops_at(value)):
            pending += handovers.get(value, ())
            found.update(value.writers)
            pending += [operand for op in value.writers for operand in op.inputs]
    return found


def is_whole(value: Value) -> bool:
    """Whether it holds integers, truth values or text, which only an op with a step can change."""
    return value.dtype is not None and value.dtype.kind in "iubO"


def looks_learned(weight: Tensor) -> bool:
    """Whether a layer with this weight makes exact ties implausible.

    Weights that a person wrote are few, repeat, are mostly zero, or are short numbers such as 8, 0.25, 0.299 or 1/41.
    Or they add up to whole numbers, as those of a blur or a change of colour space do.
    """
    if weight not in _verdicts:
        is_usable = weight.size > 0 and weight.dtype.kind not in "iubO"
        _verdicts[weight] = is_usable and _is_varied(weight) and not _has_whole_sums(weight)
    return _verdicts[weight]


def _has_whole_sums(weight: Tensor) -> bool:
    if weight.nbytes > _SAMPLE_BYTES:
        return False
    rows = weight.array().astype(np.float64).reshape(weight.shape[0], -1)
    with np.errstate(all="ignore"):
        return any(
            np.round(sums).any() and (np.abs(sums - np.round(sums)) <= _WHOLE_WITHIN).all()
            for sums in (rows.sum(0), rows.sum(1))
        )


def _is_varied(weight: Tensor) -> bool:
    # From the middle, since the first rows of a table are often padding.
    middle = tuple(
        slice(start := (size - part.stop) // 2, start + part.stop)
        for size, part in zip(weight.shape, next(weight.boxes(_SAMPLE_BYTES)), strict=True)
    )
    sample = np.abs(weight.read(middle).astype(np.float64)).reshape(-1)
    sizes = sample[(sample > 0) & (sample < np.inf)]
    if sizes.size * 3 <= sample.size:
        return False
    enough = max(_FEWEST_DISTINCT, min(sizes.size / 2, _ENOUGH_DISTINCT))
    return any(_count_long_numbers(part) >= enough for part in (sizes[: 2 * _ENOUGH_DISTINCT], sizes))


def _count_long_numbers(sizes: Array) -> int:
    """The distinct ones."""
    scaled = np.array([sizes * 1000, sizes * 256, 1 / sizes])
    is_short = ((np.abs(scaled - np.rint(scaled)) <= scaled * 2.0**-22) & (scaled < 2**16)).any(0) | (sizes % 1 == 0)
    return len(set(sizes[~is_short].tolist()))
