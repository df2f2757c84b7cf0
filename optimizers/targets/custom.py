"""A target that the user describes in a TOML file."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from progopt.optimizers.errors import UsageError, suggest
from progopt.optimizers.targets.target import Target

_KEYS = ("base", "opset", "ops", "with-ops", "without-ops", "types", "without-types", "fixed-sizes")
_OLDEST_OPSET = 7


def read_target(path: Path, bases: Mapping[str, Target]) -> Target:
    """Only onnxruntime checks its results: the device is not the base's runtime."""
    settings = _Settings(path)
    name = (settings.get("base", str, "the name of a target") or "portable").strip().lower().replace("_", "-")
    if name not in bases:
        raise UsageError(f"unknown base '{name}' in {path}", suggest(name, bases))
    base = bases[name]
    listed, added, removed = (settings.ops(key) for key in ("ops", "with-ops", "without-ops"))
    present = (listed or frozenset()) | (added or frozenset())
    if both := sorted(present & (removed or frozenset())):
        raise UsageError(f"{path} says both that the target runs {both[0]} and that it does not", "Remove one of them.")
    ops = base.ops if listed is None else listed | {"Constant"}
    dtypes = settings.dtypes("types") or base.dtypes
    if missing := settings.dtypes("without-types"):
        dtypes = (dtypes or frozenset(_dtype_names().values())) - missing
    is_fixed = settings.get("fixed-sizes", bool, "true or false")
    return base._replace(
        name=str(path),
        summary=f"{name}, as {path.name} changes it",
        runtime="",
        device="the device",
        table=path.name,
        avoids=base.avoids - present,
        lacks=(base.lacks - present) | (removed or frozenset()),
        ops=None if ops is None else ops | present,
        dtypes=dtypes,
        opsets=settings.opsets(base.opsets),
        falls_back=base.falls_back and listed is None and not removed,
        needs_fixed_sizes=base.needs_fixed_sizes if is_fixed is None else is_fixed,
    )


class _Settings:
    def __init__(self, path: Path) -> None:
        import tomllib

        self._path = path
        try:
            document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise UsageError(f"cannot read the target {path}: {error.strerror}", "Check the path.") from error
        except (ValueError, RecursionError) as error:
            raise UsageError(
                f"the target {path} is not TOML in UTF-8: {error}", "Mend it and save it again."
            ) from error
        self._values: dict[str, Any] = {}
        for key, value in document.items():
            name = key.replace("_", "-")
            if isinstance(value, dict):
                raise UsageError(f"unknown table [{key}] in {path}", "Remove that heading, and keep its keys.")
            if name not in _KEYS:
                raise UsageError(f"unknown key '{key}' in {path}", suggest(name, _KEYS))
            if name in self._values:
                raise UsageError(f"{path} sets '{name}' twice", f"Remove '{key}'.")
            self._values[name] = value
        if not self._values:
            raise UsageError(f"the target {path} is empty", f"Give some of: {', '.join(_KEYS)}")

    def get(self, key: str, kind: type, wanted: str) -> Any:
        value = self._values.get(key)
        if value is not None and type(value) is not kind:
            raise UsageError(f"'{key}' in {self._path} is {value!r}", f"It takes {wanted}.")
        return value

    def opsets(self, of_base: range) -> range:
        newest = self.get("opset", int, "the newest opset that the target reads, such as 13, without quotes")
        if newest is None:
            return of_base
        if newest < _OLDEST_OPSET:
            raise UsageError(f"'opset' in {self._path} is {newest}", f"The oldest that works is {_OLDEST_OPSET}.")
        return range(min(of_base.start, newest), newest + 1)

    def ops(self, key: str) -> frozenset[str] | None:
        """A slip in a list would pass for a gap in the device, so standard names are checked."""
        from onnx import defs

        names = self._names(key, '["Conv", "Relu", "com.microsoft::FastGelu"]')
        if names is None:
            return None
        known = {
            schema.name.casefold(): f"{schema.domain}::{schema.name}".removeprefix("::")
            for schema in sorted(defs.get_all_schemas(), key=lambda schema: schema.domain, reverse=True)
        }
        found = set()
        for name in (name.removeprefix("ai.onnx::") for name in names):
            if "::" not in name and name.casefold() not in known:
                advice = "Write an op of another domain as DOMAIN::OP."
                raise UsageError(
                    f"unknown op '{name}' in '{key}' of {self._path}", suggest(name, known.values()), advice
                )
            found.add(known.get(name.casefold(), name))
        return frozenset(found)

    def dtypes(self, key: str) -> frozenset[str] | None:
        names, known = self._names(key, '["float32", "int32"]'), _dtype_names()
        for name in names or ():
            if name.lower() not in known:
                raise UsageError(f"unknown type '{name}' in '{key}' of {self._path}", suggest(name, known))
        return None if names is None else frozenset(known[name.lower()] for name in names)

    def _names(self, key: str, example: str) -> list[str] | None:
        names = self.get(key, list, f"a list of names, such as {example}")
        if names is None:
            return None
        if not all(isinstance(name, str) for name in names):
            raise UsageError(f"'{key}' in {self._path} holds more than names", f"Write it as in {example}.")
        if not names and not key.startswith("with"):
            raise UsageError(f"'{key}' in {self._path} is empty, so nothing would run", "Fill it, or leave it out.")
        return [name.strip() for name in names]


def _dtype_names() -> dict[str, str]:
    """numpy's name of each type, by that name and by ONNX's."""
    from onnx import TensorProto, helper

    from progopt.optimizers.ir.declared import dtype_name

    names = {
        TensorProto.DataType.Name(code).lower(): str(dtype_name(helper.tensor_dtype_to_np_dtype(code)))
        for code in helper.get_all_tensor_dtypes()
    }
    return {name: name for name in names.values()} | names
