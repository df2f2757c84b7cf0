"""What the IR keeps of an ONNX file.

`Program.record` is the ModelProto, `Block.record` a GraphProto or FunctionProto, `Tensor.record` a TensorProto, and
`Value.record` the name under which the block's record declares the value. An op of another domain has the type
`domain::Name`. An attribute that has no plain Python form stays an AttributeProto.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from onnx import AttributeProto, GraphProto, NodeProto, ValueInfoProto, helper

from progopt.optimizers.ir import ArrayTensor, Block, Tensor, Value

AttributeTypes: TypeAlias = tuple[tuple[str, int], ...]  # Each name, and the code of its type.

_CONSTANT_FORMS = {"value_float": (float, np.float32), "value_int": (int, np.int64)}
_DECODERS: dict[int, Callable[[AttributeProto], Any]] = {
    AttributeProto.INT: lambda attribute: attribute.i,
    AttributeProto.INTS: lambda attribute: tuple(attribute.ints[:]),
    AttributeProto.FLOAT: lambda attribute: attribute.f,
    AttributeProto.FLOATS: lambda attribute: tuple(attribute.floats),
    AttributeProto.STRING: lambda attribute: attribute.s.decode(errors="surrogateescape"),
    AttributeProto.STRINGS: lambda attribute: tuple(attribute.strings),
}


class NodeRecord(NamedTuple):
    node: NodeProto
    attrs: dict[str, Any]  # As decoded, to tell which have been changed since.
    types: AttributeTypes = ()


def qualified(domain: str, op_type: str) -> str:
    return op_type if domain in ("", "ai.onnx") else f"{domain}::{op_type}"


def set_op_type(node: NodeProto, op_type: str) -> None:
    domain, _, node.op_type = op_type.rpartition("::")
    if domain:
        node.domain = domain


def decode_plain(attribute: AttributeProto) -> Any:
    decode = None if attribute.ref_attr_name else _DECODERS.get(attribute.type)
    return decode(attribute) if decode else attribute


def encode_plain(name: str, value: Any) -> AttributeProto:
    if isinstance(value, AttributeProto):
        attribute = AttributeProto()
        attribute.CopyFrom(value)
        attribute.name = name
        return attribute
    # Rules write little else than these, so most runs need not load `helper`.
    if type(value) is int:
        return AttributeProto(name=name, type=AttributeProto.INT, i=value)
    if type(value) is float:
        return AttributeProto(name=name, type=AttributeProto.FLOAT, f=value)
    if isinstance(value, tuple | list) and all(type(item) is int for item in value):
        return AttributeProto(name=name, type=AttributeProto.INTS, ints=value)
    return helper.make_attribute(name, value.encode(errors="surrogateescape") if isinstance(value, str) else value)


def constant_data(attrs: dict[str, Any]) -> Tensor | None:
    """The data of a Constant op, unless it is text, sparse or left to a function's caller."""
    if len(attrs) != 1:
        return None
    [(form, content)] = attrs.items()
    if isinstance(content, Tensor):
        return content
    number_type, dtype = _CONSTANT_FORMS.get(form.removesuffix("s"), (type(None), None))
    numbers = content if isinstance(content, tuple) else (content,)
    fits = (
        dtype
        and isinstance(content, tuple) == form.endswith("s")
        and all(type(each) is number_type for each in numbers)
    )
    return ArrayTensor(np.array(content, dtype)) if fits else None


def declarations(block: Block) -> Iterator[tuple[str, Value, ValueInfoProto]]:
    """Each entry of the block's record that describes a value: its role (a field's name), the value and the entry."""
    if block.record is None:
        return
    current = {value.record: value for value in block.vars.values()}
    for role in ("input", "value_info", "output") if isinstance(block.record, GraphProto) else ("value_info",):
        for entry in getattr(block.record, role):
            if value := current.get(entry.name):
                yield role, value, entry
