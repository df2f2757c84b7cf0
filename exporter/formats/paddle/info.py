"""`.pdiparams.info`, a pickle of plain data about each parameter. It is never unpickled: a pickle can run code."""

from __future__ import annotations

import pickle
import pickletools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from progopt.optimizers.errors import ModelError

_LITERALS = frozenset(["BINUNICODE", "SHORT_BINUNICODE", "BININT", "BININT1", "BININT2", "NONE"])
_MARK = object()


class Info:
    def __init__(self, path: Path, raw: bytes) -> None:
        self.raw = raw
        try:
            self.entries = _interpret(raw)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise ModelError(
                f"cannot read {path}: it is not a pickle of plain data ({error})",
                "progopt runs no code from a model. Delete the file, which Paddle can do without, or export again.",
            ) from error

    def updated(self, old_names: Mapping[str, str]) -> bytes:
        """The file for these parameters, each given with the name that it was read under."""
        entries = {}
        for name, old in old_names.items():
            entries[name] = self.entries.get(old) or {"structured_name": name, "stop_gradient": True}
        return pickle.dumps(entries, protocol=2)


def _interpret(raw: bytes) -> dict[str, dict[str, Any]]:
    stack: list[Any] = []
    memo: dict[Any, Any] = {}
    for opcode, argument, _ in pickletools.genops(raw):
        match opcode.name:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case name if name in _LITERALS:
                stack.append(argument)
            case "NEWTRUE" | "NEWFALSE":
                stack.append(opcode.name == "NEWTRUE")
            case "EMPTY_DICT":
                stack.append({})
            case "MARK":
                stack.append(_MARK)
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                memo[len(memo) if argument is None else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case "SETITEM":
                value, key = stack.pop(), stack.pop()
                stack[-1][key] = value
            case "SETITEMS":
                items = list(iter(stack.pop, _MARK))[::-1]
                stack[-1].update(zip(items[::2], items[1::2], strict=True))
            case name:
                raise ValueError(f"it uses the opcode {name}")
    (entries,) = stack
    if not all(isinstance(item, str | int | None) for entry in entries.values() for item in entry.values()):
        raise ValueError("it is nested too deeply")
    return dict(entries)
