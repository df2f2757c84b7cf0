"""Lists of a model's own names, which may hold the comma that separates them."""

from __future__ import annotations

from collections.abc import Container, Iterable


def split_names(items: Iterable[str], known: Container[str]) -> list[str]:
    """Read each item as a list. Parts are joined again only where that alone makes every name a known one."""
    return list(dict.fromkeys(name for item in items for name in _split(item.split(","), known)))


def _split(parts: list[str], known: Container[str]) -> list[str]:
    readings: dict[int, list[str]] = {len(parts): []}  # Of the parts from each place on.
    for start in reversed(range(len(parts))):
        for end in sorted(readings):
            name = ",".join(parts[start:end])
            if (name := name if name in known else name.strip()) in known or not name:
                readings[start] = [name] * bool(name) + readings[end]
                break
    return readings.get(0) or [name for part in parts if (name := part.strip())]
