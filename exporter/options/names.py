"""Lists of a model's own names, which may hold the comma that separates them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence


def comma_parts(text: str) -> tuple[str, ...]:
    return tuple(name for part in text.split(",") if (name := part.strip()))


def rejoin_names(parts: Sequence[str], known: Iterable[str]) -> list[str]:
    """Parts of a list are joined again only where that alone makes every name a known one."""
    names = {comma_parts(name): name for name in sorted(known, key=len, reverse=True)} if parts else {}
    readings: dict[int, list[str]] = {len(parts): []}  # Of the parts from each place on.
    for start in reversed(range(len(parts))):
        for end in sorted(readings):
            if name := names.get(tuple(parts[start:end])):
                readings[start] = [name, *readings[end]]
                break
    return list(dict.fromkeys(readings.get(0, parts)))
