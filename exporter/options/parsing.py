"""Option values as people type them in flags, config files and Python calls, turned into `Options`."""

from __future__ import annotations

import math
import numbers
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from progopt.exporter.options.fields import Options
from progopt.exporter.options.names import comma_parts
from progopt.optimizers.errors import UsageError, suggest

_LARGEST_INTEGER = (1 << 63) - 1
_LARGEST_BATCH = 1 << 20
_SIZE = re.compile(r"(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?", re.IGNORECASE)
_RIVALS = {"only": "normalize_only", "normalize_only": "only"}  # Given one, the config's other one is dropped.


def _switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("Use true or false, without quotes.")
    return value


def _integer(value: object, least: int = 0) -> int:
    is_digits = isinstance(value, str) and re.fullmatch(r"\s*\d[\d_]{0,30}\s*", value)
    if is_digits or (isinstance(value, numbers.Integral) and not isinstance(value, bool)):
        number = int(str(value).replace("_", ""))
        if least <= number <= _LARGEST_INTEGER:
            return number
    raise ValueError(f"Give a whole number, {least} or more.")


def _tolerance(value: object) -> float:
    try:
        if 0 <= (number := float(str(value))) < math.inf:
            return number
    except ValueError:
        pass
    raise ValueError("Give a number, 0 or more, such as 1e-4.")


def _precision(value: object) -> str:
    if (name := str(value).strip().lower()) not in ("int8", "int4"):
        raise ValueError("Give int8 or int4. For float16, use --fp16.")
    return name


def _batch(value: object) -> int | str:
    if isinstance(value, str) and value.strip().isidentifier():
        return value.strip()
    try:
        if (size := _integer(value, 1)) <= _LARGEST_BATCH:
            return size
    except ValueError:
        pass
    raise ValueError(f"Give a size from 1 to {_LARGEST_BATCH:,}, or a name such as `batch` to leave it open.")


def _ratio(value: object) -> float:
    if not re.fullmatch(r"\d*\.?\d+", text := str(value).strip().lower().removesuffix("x")) or not float(text):
        raise ValueError("Give the most that the new time may be over the old, such as 1.05 for 5% slower.")
    return float(text)


def _byte_count(value: object) -> int:
    from decimal import Decimal

    if not (match := _SIZE.fullmatch(str(value).strip().replace("_", ""))):
        raise ValueError("Give a size such as 50MB, 1.5GB, 200MiB or a number of bytes.")
    amount, prefix, is_binary = match.groups()
    power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
    return int(Decimal(amount) * (1024 if is_binary else 1000) ** power)


def _items(value: object) -> list[Any]:
    """One value stands for a list of one."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping) else [value]


def _name_parts(value: object) -> tuple[str, ...]:
    """Repeats stay: only the model can tell whether a comma was part of a name."""
    items = _items(value)
    if not all(isinstance(item, str) and item.strip(", ") for item in items):
        raise ValueError("Give one or more names, separated by commas.")
    return tuple(part for item in items for part in comma_parts(item))


def _names(value: object) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_name_parts(value)))


def _path_text(value: object) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value) or "\0" in os.fspath(value):
        raise ValueError("Give a path.")
    return os.path.expanduser(value)  # noqa: PTH111 - Path would drop the slash that marks a folder.


def _path(value: object) -> Path:
    return Path(_path_text(value))


def _target(value: object) -> str:
    """A name in any case, or the path of a TOML file."""
    if not isinstance(value, str | os.PathLike) or not (text := os.fspath(value).strip()):
        raise ValueError("Give a name or a .toml file. `progopt targets` lists the names.")
    return _path_text(text) if text.lower().endswith(".toml") else text.lower().replace("_", "-")


def _paths(value: object) -> tuple[Path, ...]:
    return tuple(dict.fromkeys(map(_path, _items(value))))


def _named(value: object, split: Callable[[str], list[tuple[str, str]]], parse: Callable[[Any], Any]) -> dict[str, Any]:
    """A table, or texts that `split` takes apart."""
    found: dict[str, Any] = {}
    pairs = _flattened(value) if isinstance(value, Mapping) else [p for item in _items(value) for p in split(str(item))]
    for name, raw in pairs:
        parsed = parse(raw)
        if found.setdefault(name, parsed) != parsed:
            raise ValueError(f"'{name}' is given twice, with different sizes.")
    return found


def _flattened(table: Mapping[str, object], prefix: str = "") -> list[tuple[str, Any]]:
    """TOML reads a name with dots, such as `x.1`, as nested tables."""
    pairs: list[tuple[str, Any]] = []
    for key, value in table.items():
        pairs += _flattened(value, f"{prefix}{key}.") if isinstance(value, Mapping) else [(f"{prefix}{key}", value)]
    return pairs


def _split_dims(text: str) -> list[tuple[str, str]]:
    return _split(text, "=", r"=\s*\d+", "Write it as NAME=N, such as batch_size=1.")


def _split_shapes(text: str) -> list[tuple[str, str]]:
    advice = "Write it as NAME:SIZES, such as x:1,3,224,224. `progopt inspect` lists the inputs."
    return _split(text, ":", r":\s*[\[(]?\d+(?:[,x]\s*\d+)*+[\])]?", advice)


def _split(text: str, mark: str, ending: str, advice: str) -> list[tuple[str, str]]:
    """One or more entries. The last `mark` of each counts, because a name such as `input:0` holds one too."""
    entries = re.sub(rf"({ending})[,;\s]+(?=[^{mark}]+{mark})", "\\1\n", text).split("\n")
    parts = [entry.rpartition(mark) for entry in entries if entry.strip()]
    if not parts or not all(name.strip() for name, _, _ in parts):
        raise ValueError(advice)
    return [(name.strip(), sizes) for name, _, sizes in parts]


def _shape(value: object) -> tuple[int, ...]:
    if isinstance(value, str):
        if value.strip() in ("[]", "()"):
            return ()
        value = re.split("[,xX]", value.strip().strip("[]()").removesuffix(","))
    try:
        return tuple(_integer(size, 1) for size in _items(value))
    except ValueError as error:
        raise ValueError(
            "Each size is a whole number, 1 or more, as in x:1,3,224,224. To pin only some of them, use --dim."
        ) from error


PARSERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(["verify", "normalize_only", "keep_output_names", "keep_stack_traces"], _switch),
    **dict.fromkeys(["fp16", "external_data", "check", "json", "bench", "profile"], _switch),
    **dict.fromkeys(["skip", "only", "passes", "forbid_op"], _names),
    **dict.fromkeys(["inputs", "outputs", "keep_float"], _name_parts),
    **dict.fromkeys(["sample", "calibrate", "report", "custom_ops"], _paths),
    **dict.fromkeys(["atol", "rtol", "max_error"], _tolerance),
    **dict.fromkeys(["seed", "max_ops"], _integer),
    "opset": lambda value: _integer(value, 1),
    "dim": lambda value: _named(value, _split_dims, _integer),
    "input_shape": lambda value: _named(value, _split_shapes, _shape),
    **dict.fromkeys(["all", "update_baseline"], _switch),
    "batch": _batch,
    "target": _target,
    "quantize": _precision,
    "max_latency": _ratio,
    "max_size": _byte_count,
    "baseline": _path,
    "output": _path_text,
}


def option_name(key: str) -> str:
    """Each switch also has a negation, such as `no_verify`."""
    return name if PARSERS.get(name := key.removeprefix("no_")) is _switch else key


def parse_value(key: str, value: object, label: str = "") -> Any:
    """The value of the option that `key` sets. Messages call it by its `label`, by default its flag."""
    if (name := option_name(key)) not in PARSERS:
        raise UsageError(f"unknown option '{key}'", suggest(key, PARSERS))
    try:
        return PARSERS[name](value) if name == key else not _switch(value)
    except ValueError as error:
        shown = " ".join(map(str, _items(value)))
        raise UsageError(f"invalid value '{shown}' for {label or '--' + key.replace('_', '-')}", str(error)) from error


def parse_options(given: Mapping[str, object], defaults: Mapping[str, Any]) -> Options:
    """`given` wins over `defaults`, which are parsed already; pinned sizes do so name by name. None means not given."""
    values = {name: value for name, value in defaults.items() if not given.get(_RIVALS.get(name, ""))}
    for key, value in given.items():
        if value is not None or key not in PARSERS:
            name, parsed = option_name(key), parse_value(key, value)
            values[name] = values.get(name, {}) | parsed if isinstance(parsed, dict) else parsed
    options = Options(**values)
    if options.normalize_only and options.only:
        raise UsageError("--normalize-only and --only exclude each other", "Leave out one of them.")
    if options.check and options.max_latency is not None:
        raise UsageError("--check writes no result that --max-latency could time", "Leave out one of them.")
    if options.update_baseline and not options.baseline:
        raise UsageError("--update-baseline needs a baseline to update", "Add: --baseline FILE.json")
    return options
