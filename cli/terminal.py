"""Lines of styled text: in colour on a terminal, and plain anywhere else."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TextIO, TypeAlias

from progopt.exporter.reports.text import plain
from progopt.optimizers.errors import ProgoptError, WriteError
from progopt.optimizers.host import system

Span: TypeAlias = tuple[str, str]  # Text and its rich style. The text is never read as markup.
Line: TypeAlias = Sequence[Span]


def columns(rows: Sequence[Line], align: str, indent: str = "  ") -> list[Line]:
    """A table. `align` has one `<` or `>` for each column."""
    cells = [[(plain(text), style) for text, style in row] for row in rows]
    widths = [max((len(row[index][0]) for row in cells if index < len(row)), default=0) for index in range(len(align))]
    return [
        [
            (f"{'  ' if index else indent}{text:{align[index]}{widths[index]}}", style)
            for index, (text, style) in enumerate(row)
        ]
        for row in cells
    ]


def heading(*titles: str) -> Line:
    return [(title, "dim") for title in titles]


def labelled(groups: Sequence[tuple[Span, Sequence[str]]]) -> list[Line]:
    """Each label, with its lines to the right of it."""
    width = max((len(label) for (label, _), _ in groups), default=0) + 2
    return [
        [(f"{'' if index else label:{width}}", style), (line, "")]
        for (label, style), lines in groups
        for index, line in enumerate(lines)
    ]


def print_lines(lines: Iterable[Line]) -> None:
    print_text(_render(lines, sys.stdout))


def print_text(text: str) -> None:
    try:
        _write(sys.stdout, text)
    except BrokenPipeError:
        pass  # The reader, such as `head`, has seen enough.
    except OSError as error:
        raise WriteError(f"cannot write to standard output: {error.strerror}") from error


def print_warnings(warnings: Iterable[str]) -> None:
    _print_aside([("warning: ", "bold yellow"), (warning, "")] for warning in dict.fromkeys(warnings))


def print_error(error: ProgoptError) -> None:
    _print_aside([[("error: ", "bold red"), (error.message, "")], *([(f"  {hint}", "")] for hint in error.hints)])


def is_styled(stream: TextIO | None) -> bool:
    return bool(stream and stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb")


def _print_aside(lines: Iterable[Line]) -> None:
    with suppress(OSError):
        _write(sys.stderr, _render(lines, sys.stderr))


def _render(lines: Iterable[Line], stream: TextIO | None) -> str:
    if not is_styled(stream):
        return "".join("".join(plain(text) for text, _ in line).rstrip() + "\n" for line in lines)
    from rich.console import Console
    from rich.text import Text

    console = Console(file=stream, no_color=False)  # Older releases heed NO_COLOR even when it is empty.
    with console.capture() as capture:
        for line in lines:
            styled = Text.assemble(*((plain(text), style) for text, style in line))
            styled.rstrip()
            console.print(styled, soft_wrap=True)
    return capture.get()


def _write(stream: TextIO | None, text: str) -> None:
    if stream is None:  # The process was started with it closed.
        return
    try:
        stream.write(text)
        stream.flush()
    except OSError:
        system.silence(stream.fileno())  # Or Python's own flush at exit fails again.
        raise
