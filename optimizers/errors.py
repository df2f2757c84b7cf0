"""The errors that users see, each with the exit code that it stands for."""

from collections.abc import Iterable


class ProgoptError(Exception):
    """One line that says what is wrong, then lines that give the details and the fix."""

    exit_code = 3

    def __init__(self, message: str, *hints: str) -> None:
        super().__init__(message, *hints)
        self.message = message
        self.hints = [hint for hint in hints if hint]

    def __str__(self) -> str:
        return "\n  ".join([self.message, *self.hints])


class UsageError(ProgoptError):
    """A wrong option, name or edit."""

    exit_code = 2


class UnrunnableError(UsageError):
    """The target lacks ops that are left after lowering."""


class ModelError(ProgoptError):
    """The model cannot be read, or is invalid or empty."""

    exit_code = 3


class WriteError(ProgoptError):
    """The result cannot be written."""

    exit_code = 6


def closest(name: str, known: Iterable[str], likeness: float) -> list[str]:
    """The most similar name, if any is that alike."""
    import difflib

    return difflib.get_close_matches(name, known, n=1, cutoff=likeness)


def suggest(name: str, known: Iterable[str]) -> str:
    """A hint for a mistyped name: the closest known one, or the first few of them."""
    names = list(dict.fromkeys(known))
    by_folded = {each.casefold(): each for each in names}
    if close := closest(name.casefold(), by_folded, 0.5):
        return f"Did you mean '{by_folded[close[0]]}'?"
    return f"Choose from: {', '.join(names[:8])}{', ...' if len(names) > 8 else ''}" if names else ""
