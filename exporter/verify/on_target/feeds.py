"""Input sets as a deployed model meets them.

Verification also tries corners, such as a row that is all padding. There runtimes differ whatever the model's spelling.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from progopt.exporter.verify.inputs.ports import Feed

_MOST_OF_A_SIZE = 2
_LARGEST_FLOAT = 8


def ordinary_feeds(feeds: Sequence[Feed]) -> Iterator[Feed]:
    """Of generated input sets, the plainest of which is the first. Taming one may make the model reject it."""
    seen: Counter[object] = Counter()
    for number, feed in enumerate(feeds):
        if number and (feed.keys() != feeds[0].keys() or any(map(_is_corner, feed.values()))):
            continue
        sizes = tuple(_size_or_switch(data) for data in feed.values())
        seen[sizes] += 1
        if seen[sizes] <= _MOST_OF_A_SIZE:
            yield {name: _tamed(data) for name, data in feed.items()}


def _size_or_switch(data: Any) -> object:
    if not isinstance(data, np.ndarray):
        return len(data)
    return (data.shape, data.item()) if data.size == 1 and data.dtype.kind in "biu" else data.shape


def _is_corner(data: Any) -> bool:
    if not isinstance(data, np.ndarray):
        return False
    return not data.size or (data.dtype.kind == "f" and not np.abs(data).max() <= _LARGEST_FLOAT)


def _tamed(data: Any) -> Any:
    """No negative integer, and no mask that hides the first position, so that attention has no empty row."""
    if not isinstance(data, np.ndarray) or not data.size or data.dtype.kind not in "biuf":
        return data
    if data.ndim >= 2 and ((data == 0) | (data == 1)).all():
        return np.where(data[..., :1] == 0, np.ones_like(data), data)
    return np.asarray(np.abs(data)) if data.dtype.kind == "i" else data
