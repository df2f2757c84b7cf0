"""The attributes of a PIR op as plain Python values."""

from __future__ import annotations

import json
import math
from typing import Any, TypeAlias

from progopt.optimizers.errors import UsageError

Json: TypeAlias = dict[str, Any]

SCOPE = "struct_name"  # Only a label. It stays in the record, so that it does not make equal ops differ.
_ARRAY = "0.a_array"
_TYPES_BY_CLASS = {bool: "0.a_bool", int: "0.a_i32", float: "0.a_f32", str: "0.a_str"}
_TYPES_BY_NAME = {"shape": "1.a_intarray", "dtype": "1.a_dtype", "place": "1.a_place"}


def decode(attribute: Json) -> Any:
    if "VD" in attribute:
        return float(attribute["VD"])
    data = attribute.get("D")
    if attribute["#"] == _ARRAY:
        return tuple(map(decode, attribute["D"]))
    items = data if isinstance(data, list) else [data]
    if any(isinstance(item, list | dict) for item in items):
        return json.dumps(data)
    return tuple(data) if isinstance(data, list) else data


def encode(name: str, value: Any, like: Json | None = None) -> Json:
    """An attribute with the type of `like`, or else with the type that Paddle's ops give to this name."""
    is_list = isinstance(value, tuple | list)
    if like:
        kind = like["#"]
    elif name == "value" and not is_list:
        kind = "0.a_f64"
    else:
        kind = _TYPES_BY_NAME.get(name) or (_ARRAY if is_list else _TYPES_BY_CLASS.get(type(value)))
    if kind is None or (kind == _ARRAY and not is_list):
        raise UsageError(f"the attribute '{name}' cannot hold {value!r}", "Give it a value of its type.")
    if kind == _ARRAY:
        element = like["D"][0] if like and like["D"] else {"#": "0.a_i64"} if name == "value" else None
        return {"#": kind, "D": [encode("", item, element) for item in value]}
    if isinstance(value, float) and not math.isfinite(value):
        return {"#": kind, "VD": "NaN" if math.isnan(value) else str(value).upper()}
    return {"#": kind, "D": value}
