"""Options from `progopt.toml`, or from `[tool.progopt]` in `pyproject.toml`."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from progopt.exporter.formats import detect
from progopt.exporter.options.parsing import PARSERS, option_name, parse_value
from progopt.optimizers.errors import ModelError, UsageError, suggest

MODELS = "models"
_FOR_THE_WHOLE_RUN = ("all", "output", "report", "json", "baseline", "check")


def find_config() -> Path | None:
    """The working folder's config file, if it has one."""
    own, shared = Path("progopt.toml"), Path("pyproject.toml")
    if own.exists():
        return own
    # Another tool's broken settings are no reason to refuse an export.
    return shared if os.access(shared, os.R_OK) and shared.is_file() and b"progopt" in shared.read_bytes() else None


def read_config(path: Path) -> dict[str, Any]:
    """Parsed values by option name, and under `models` more of them by pattern. Paths start at the file's folder."""
    table = _read_table(path)
    patterns = table.pop(MODELS, {})
    if not isinstance(patterns, dict) or not all(_is_pattern_table(inner) for inner in patterns.values()):
        raise UsageError(
            f"'{MODELS}' in {path} must hold a table of options for each pattern",
            f'Write a heading such as [{MODELS}."decoder*.onnx"], with the quotes.',
        )
    by_pattern = {
        pattern.replace("\\", "/").removeprefix("./"): _values(inner, path) for pattern, inner in patterns.items()
    }
    for pattern, values in by_pattern.items():
        if misplaced := [name.replace("_", "-") for name in _FOR_THE_WHOLE_RUN if name in values]:
            raise UsageError(f"{path} sets '{misplaced[0]}' for '{pattern}' alone", "Move it above the first heading.")
    return _values(table, path) | ({MODELS: by_pattern} if by_pattern else {})


def matching(patterns: Iterable[str], spellings: Collection[str]) -> list[str]:
    return [pattern for pattern in patterns if any(fnmatchcase(spelling, pattern) for spelling in spellings)]


def overridden(config: Mapping[str, Any], tables: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """A later table wins. Pinned sizes do so name by name."""
    values = dict(config)
    for table in tables:
        for name, new in table.items():
            values[name] = values.get(name, {}) | new if isinstance(new, dict) else new
    return values


def for_lone_model(config: Mapping[str, Any], by_pattern: Mapping[str, Any], source: str) -> dict[str, Any]:
    """A model's gates hold outside its release too, whose folder may be any above it."""
    try:
        parts = detect.model_file(Path(source)).parts if by_pattern else ()
    except ModelError:  # Reading it will say so.
        parts = ()
    tails = ["/".join(parts[start:]) for start in range(len(parts))]
    return overridden(config, (by_pattern[pattern] for pattern in matching(by_pattern, tails)))


def _is_pattern_table(table: object) -> bool:
    """Without quotes, TOML reads `[models.encoder.onnx]` as a table within a table."""
    return isinstance(table, dict) and not any(
        isinstance(value, dict) and key.replace("-", "_") not in PARSERS for key, value in table.items()
    )


def _values(table: dict[str, Any], path: Path) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in table.items():
        spelled = key.replace("-", "_")
        name = option_name(spelled)
        if name not in PARSERS:
            if isinstance(value, dict) and any(inner.replace("-", "_") in PARSERS for inner in value):
                raise UsageError(f"unknown table [{key}] in {path}", "Remove that heading, and keep its keys.")
            known = (option.replace("_", "-") for option in PARSERS)
            raise UsageError(f"unknown key '{key}' in {path}", suggest(key.lower(), known))
        if name == "custom_ops":  # A config can come with a downloaded model, and a library is code.
            raise UsageError(f"{path} cannot name a library to load", f"Remove '{key}', and give --custom-ops LIB.")
        if name == "update_baseline":
            raise UsageError(f"{path} sets '{key}', so its baseline could never fail", "Remove it, and give the flag.")
        if name in values:
            raise UsageError(f"{path} sets '{name.replace('_', '-')}' twice", f"Remove '{key}'.")
        values[name] = _rebase(name, parse_value(spelled, value, f"'{key}' in {path}"), path.parent)
    return values


def _read_table(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read the config {path}: {error.strerror}", "Check the path.") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"the config {path} is not UTF-8 text", "Save it with the encoding UTF-8.") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"the config {path} is not valid TOML: {error}", "Mend that line.") from error
    tools = document.get("tool")
    table = tools.get("progopt") if isinstance(tools, dict) else None
    if path.name == "pyproject.toml":
        return table if isinstance(table, dict) else {}
    if not isinstance(table, dict):
        return document
    if stray := [key for key in document if key.replace("-", "_") in PARSERS]:
        raise UsageError(f"{path} has '{stray[0]}' outside its [tool.progopt] table", "Move it into the table.")
    return table


def _rebase(name: str, value: Any, folder: Path) -> Any:
    if name == "output":
        return os.path.join(folder, value).removeprefix("./") or "./"  # noqa: PTH118 - keeps a trailing slash.
    if name == "target" and value.lower().endswith(".toml"):
        return str(folder / value)
    if name in ("sample", "calibrate", "report"):
        return tuple(folder / path for path in value)
    return folder / value if name == "baseline" else value
