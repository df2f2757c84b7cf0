"""Figures and names as people read them."""

from __future__ import annotations

_UNITS = ("kB", "MB", "GB", "TB")


def plain(text: str) -> str:
    """Text from a model, with whatever could steer a terminal or start a new line spelled out."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def size_text(size: int) -> str:
    if abs(size) < 1000:
        return f"{size} B"
    amount = size / 1000
    for unit in _UNITS:
        if abs(amount) < 999.95 or unit == _UNITS[-1]:
            break
        amount /= 1000
    return f"{amount:.1f} {unit}"


def count_text(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def change_text(before: int, after: int, *, is_size: bool = False) -> str:
    change = after - before
    return f"{'+' if change > 0 else ''}{size_text(change) if is_size else change}"


def percent_text(before: int, after: int) -> str:
    """Empty where the change rounds to nothing."""
    percent = round(100 * (after - before) / before) if before else 0
    if percent == -100 and after:
        percent = -99
    return f"({percent:+}%)" if percent else ""
