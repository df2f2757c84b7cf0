"""PIR to IR. A value that Paddle does not name is called by its id, as in `%42`."""

from __future__ import annotations

import json
import marshal
from collections import ChainMap
from pathlib import Path
from typing import Any, NamedTuple

from progopt.exporter.formats.paddle import pir_attributes
from progopt.exporter.formats.paddle.checks import check_depth, check_op_count, check_shape, damaged
from progopt.exporter.formats.paddle.pir_attributes import Json
from progopt.exporter.formats.paddle.storage import read_bytes
from progopt.optimizers.ir import ABSENT, Block, DType, Op, Program, Shape, Value
from progopt.optimizers.paddle import dtypes
from progopt.optimizers.paddle.pir import PARAMETER, SOURCES, PirDialect, Result

DENSE = "0.t_dtensor"
_KEYS_OF_LEAVES = frozenset(["#", "D", "AT", "N"])


class OpSource(NamedTuple):
    """Ops that differ only in their values share one."""

    node: Json
    attrs: dict[str, Any]  # As read. An attribute that still has this value is not encoded again.


def read_program(path: Path) -> tuple[Program, PirDialect]:
    alike: dict[bytes, Json] = {}

    def shared(node: Json) -> Json:
        """Most types and attributes are like an earlier one, and nothing changes them."""
        return alike.setdefault(_spelling(node), node) if node.keys() <= _KEYS_OF_LEAVES else node

    try:
        document = json.loads(read_bytes(path), object_hook=shared)
    except (ValueError, RecursionError) as error:
        raise damaged(path, f"it is truncated, or is not valid JSON ({error})") from error
    try:
        if document["base_code"]["magic"] != "pir":
            raise damaged(path, "it is not a PIR program")
        dialect = PirDialect(document)
        program = Program(dialect, "pir")
        (region,) = document["program"]["regions"]
        (block,) = region["blocks"]
        _Reader(path, program, dialect).read_block(program.main, block, ChainMap())
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        reason = f"it lacks the key {error}" if isinstance(error, KeyError) else str(error)
        raise damaged(path, f"it does not have the structure of a PIR program ({reason})") from error
    return program, dialect


class _Reader:
    def __init__(self, path: Path, program: Program, dialect: PirDialect) -> None:
        self.path = path
        self.program = program
        self.dialect = dialect
        self.ids: set[int] = {0}
        self.named: dict[str, Value] = {}
        self.op_count = 0
        self.types: dict[int, tuple[DType | None, Shape]] = {}
        self.sources: dict[bytes, OpSource] = {}
        self.results: dict[tuple[int | str, ...], Json] = {}

    def read_block(self, block: Block, node: Json, scope: ChainMap[int, Value]) -> Block:
        check_depth(self.path, len(scope.maps) - 1)
        self.op_count += len(node["ops"])
        check_op_count(self.path, self.op_count)
        block.record = node
        for argument in _typed(node["args"], list):
            block.add_input(self._define(block, argument["#"], argument, scope))
        pending = _typed(node["ops"], list)
        pending.reverse()
        while pending:  # The IR takes over the memory of each node.
            block.insert(self._read_op(block, pending.pop(), scope))
        return block

    def _read_op(self, block: Block, node: Json, scope: ChainMap[int, Value]) -> Op:
        if _typed(node["#"], str) == PARAMETER:
            name, operands, results = _typed(node["A"], list)[3], [], [node["O"]]
            node["A"] = [*node["A"][:3], None, *node["A"][4:]]
        else:
            name, operands, results = None, node["I"], node["O"]
        source = self._source(node)
        op = Op(source.node["#"], (), (), dict(source.attrs))
        op.record, name = source, op.attrs.get("name", name)
        op.inputs = [self._operand(op, operand["%"], scope) for operand in operands]
        for region in node.get("regions", ()):
            op.adopt(*(self.read_block(Block(self.program), body, scope.new_child()) for body in region["blocks"]))
        op.outputs = [self._define(block, result["%"], result, scope) for result in results]
        if op.type in SOURCES:
            (value,) = op.outputs
            value.persistable = _is_stored(op, node)
            self._name(value, _typed(name, str))
        return op

    def _source(self, node: Json) -> OpSource:
        node["O"] = None  # The writer fills these again.
        if "I" in node:
            node["I"] = None
        key = b"" if "regions" in node else _spelling(node)
        if not key or key not in self.sources:
            entries = () if node["#"] == PARAMETER else _typed(node["A"], list)
            named = (entry for entry in entries if entry["N"] != pir_attributes.SCOPE)
            attrs = {_typed(entry["N"], str): pir_attributes.decode(entry["AT"]) for entry in named}
            self.sources[key] = OpSource(node, attrs)
        return self.sources[key]

    def _operand(self, op: Op, number: int, scope: ChainMap[int, Value]) -> Value:
        if number == 0:
            return ABSENT
        for values in scope.maps:
            if number in values:
                return values[number]
        raise damaged(self.path, f"{op.type} reads %{number}, which nothing before it produces (is there a cycle?)")

    def _define(self, block: Block, number: int, node: Json, scope: ChainMap[int, Value]) -> Value:
        if _typed(number, int) in self.ids or f"%{number}" in self.named:
            raise damaged(self.path, f"the value %{number} is defined twice")
        self.ids.add(number)
        self.dialect.last_id = max(self.dialect.last_id, number)
        value = scope.maps[0][number] = Value(f"%{number}")
        # The writer sets the number again, so results of one type can share a node.
        alike = self.results.setdefault((id(node["TT"]), *node), node) if len(node) == 2 else node
        value.record = Result(number, alike)
        if known := self.types.get(id(node["TT"])):
            value.dtype, value.shape = known
        elif node["TT"]["#"] == DENSE:
            element, dims = _typed(node["TT"]["D"], list)[:2]
            value.dtype, value.shape = dtypes.from_pir(element["#"]), tuple(_typed(size, int) for size in dims)
            check_shape(self.path, value)
            self.types[id(node["TT"])] = value.dtype, value.shape
        return block.declare(value)

    def _name(self, value: Value, name: str) -> None:
        check_shape(self.path, value)
        if name in self.program.names or not name:  # It stays `%id`, and neither it nor its namesake is touched.
            value.record.shared_name = name
            self.dialect.pinned.update([value, self.named.get(name, value)])
        else:
            value.block.rename(value, name)
            self.named[name] = value


def _spelling(node: Json) -> bytes:
    """Equal only for nodes that are written alike. To `==`, 1 is true and 0.0 is -0.0."""
    return marshal.dumps(node, 2)


def _is_stored(source: Op, node: Json) -> bool:
    if source.type == PARAMETER:  # Some have no record, such as the dropout state of an LSTM.
        return bool(node.get("OA", [True])[0])
    flags = (pir_attributes.decode(entry["AT"]) for entry in node.get("OA", ()) if entry["N"] == "persistable")
    return source.type == "1.data" and next(flags, None) == (True,)


def _typed(item: Any, expected: type) -> Any:
    if type(item) is not expected:
        raise TypeError(f"found {type(item).__name__} in place of {expected.__name__}")
    return item
