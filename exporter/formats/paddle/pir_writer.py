"""IR to PIR. Each part starts from its record, so that unknown keys and their order survive."""

from __future__ import annotations

import json

from progopt.exporter.formats.paddle import pir_attributes
from progopt.exporter.formats.paddle.pir_attributes import Json
from progopt.exporter.formats.paddle.pir_reader import DENSE
from progopt.optimizers.errors import UsageError
from progopt.optimizers.ir import ABSENT, Block, Op, Program, Value
from progopt.optimizers.paddle import dtypes
from progopt.optimizers.paddle.pir import PARAMETER, SOURCES, PirDialect, external_name


def encode(program: Program) -> bytes:
    assert isinstance(program.dialect, PirDialect)
    document = program.dialect.document
    writer = _Writer(program.dialect)
    region = document["program"]["regions"][0] | {"blocks": [writer.block(program.main)]}
    document = document | {"program": document["program"] | {"regions": [region]}}
    # Each op becomes JSON only as it is written, so that they are not all in memory at once.
    text = json.dumps(document, separators=(",", ":"), ensure_ascii=False, check_circular=False, default=writer.op)
    return text.encode(errors="backslashreplace")


class _Writer:
    def __init__(self, dialect: PirDialect) -> None:
        self.dialect = dialect
        self.has_flags = dialect.document["base_code"].get("trainable", True)

    def block(self, block: Block) -> Json:
        arguments = [self._result(value, "#") for value in block.inputs]
        return {**block.record, "args": arguments, "ops": block.ops}

    def op(self, op: Op) -> Json:
        results = [self._result(value, "%") for value in op.outputs]
        node: Json = dict(op.record.node) if op.record else self._new_node(op)
        node["#"] = op.type
        if op.type == PARAMETER:
            return node | {"A": [*node["A"][:3], external_name(op), *node["A"][4:]], "O": results[0]}
        node |= {"A": _attributes(op, node["A"]), "I": [self._operand(op, value) for value in op.inputs], "O": results}
        if op.blocks:
            bodies = map(self.block, op.blocks)
            node["regions"] = [
                region | {"blocks": [next(bodies) for _ in region["blocks"]]} for region in node["regions"]
            ]
        return node

    def _new_node(self, op: Op) -> Json:
        if op.type == PARAMETER:
            flags = {"OA": [1, 1, 0]} if self.has_flags else {}
            return {"#": op.type, "A": [0, 1, 1, ""], "DA": [], "O": {}, **flags, "QA": []}
        entries = [_entry("persistable", (True,))] if op.type == "1.fetch" else []
        entries.append(_entry("stop_gradient", (not op.inputs,) * len(op.outputs)))
        return {"#": op.type, "A": [], "I": [], "O": [], **({"OA": entries} if self.has_flags else {})}

    def _operand(self, op: Op, value: Value) -> Json:
        if value is ABSENT:
            return {"%": 0}
        if not (value.writers or value.is_input):
            raise UsageError(
                f"cannot save the program: {op.label} reads '{value.name}', whose op was removed",
                "Remove its users too, or give them another operand.",
            )
        return {"%": self.dialect.result(value).id}

    def _result(self, value: Value, key: str) -> Json:
        result = self.dialect.result(value)
        return {**(result.node or {}), key: result.id, "TT": self._type(value)}

    def _type(self, value: Value) -> Json:
        node = self.dialect.result(value).node
        declared: Json = node["TT"] if node else {"#": DENSE, "D": [None, None, "NCHW", [], 0]}
        if value.dtype is not None and value.shape is not None:
            return declared | {"D": [{"#": dtypes.to_pir(value.dtype)}, value.shape, *declared["D"][2:]]}
        if self.dialect.is_edited and (elements := _elements(value)):  # Paddle checks a list against its elements.
            return {"#": "0.t_vec", "D": [self._type(element) for element in elements]}
        return declared


def _elements(value: Value) -> list[Value]:
    if value.writers and value.writers[0].type == "0.combine":
        elements = value.writers[0].inputs
    else:
        elements = next((user.outputs for user in value.users if user.type == "0.split"), [])
    return elements if all(element.dtype is not None for element in elements) else []


def _attributes(op: Op, entries: list[Json]) -> list[Json]:
    as_read = op.record.attrs if op.record else {}
    attrs = op.attrs | {"name": external_name(op)} if op.type in SOURCES else op.attrs
    written = []
    for entry in entries:
        name = entry["N"]
        if name == pir_attributes.SCOPE or (name in attrs and attrs[name] is as_read[name]):
            written.append(entry)
        elif name in attrs:
            written.append(entry | _entry(name, attrs[name], entry["AT"]))
    return written + [_entry(name, value) for name, value in attrs.items() if name not in as_read]


def _entry(name: str, value: object, like: Json | None = None) -> Json:
    return {"AT": pir_attributes.encode(name, value, like), "N": name}
