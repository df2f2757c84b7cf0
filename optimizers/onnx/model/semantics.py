"""What the standard says of one model: which ops are pure, how outputs keep their names, where constants go."""

from __future__ import annotations

import graphlib
from typing import TYPE_CHECKING, Any

from onnx import ModelProto

from progopt.optimizers.errors import ModelError
from progopt.optimizers.ir import Block, Dialect, DType, Op, Program, Value
from progopt.optimizers.ir.order import sort_ops
from progopt.optimizers.onnx.model import schemas
from progopt.optimizers.onnx.model.op_sets import CALL, QUANTIZATION_PAIR, RANDOM_OPS
from progopt.optimizers.onnx.model.types import is_float

if TYPE_CHECKING:
    from progopt.optimizers.rewriter import Rewriter


class OnnxSemantics(Dialect):
    name = "onnx"
    data_ops = frozenset(["Constant"])
    commutative_ops = frozenset(["Add", "Mul", "And", "Or", "Xor", "Equal"])

    def __init__(self, model: ModelProto) -> None:
        self.model = model
        self.opsets = _opsets(model) or {"": 1}
        self.functions: dict[tuple[str, str], Block] = {}  # By op type and overload.
        self.needed: set[Value] = set()  # Named by parts of the file that the IR does not enter.
        self.failing: dict[Op, str] = {}  # Ops that fail on every input, and why.
        self.unfoldable: set[Op] = set()
        self.unsorted: list[Block] = []
        self.is_edited = False
        self.analysis: Any = None  # The layers above keep these here, so that they last as long as the program.
        self.folder: Any = None

    @property
    def opset(self) -> int:
        return self.opsets.get("", 0)

    def signature(self, op_type: str) -> schemas.Signature | None:
        return schemas.signature(op_type, self.opsets.get(op_type.rpartition("::")[0], 0))

    def callee(self, op: Op) -> Block | None:
        return self.functions.get((op.type, op.record.node.overload if op.record else "")) if self.functions else None

    def classify(self, op: Op) -> None:
        """Set the op's `kind`, which is empty unless rules can rely on its meaning."""
        expected = self.signature(op.type)
        if expected is None:
            op.kind = CALL if self.callee(op) else ""
        elif (self.opset < schemas.OLDEST_OPSET and "::" not in op.type) or not self.shares_opsets(op):
            op.kind = ""
        else:
            op.kind = op.type if schemas.is_understood(op, expected) else ""

    def shares_opsets(self, op: Op) -> bool:
        if not self.functions or (root := op.block.root) is root.program.main:
            return True
        own = _opsets(root.record)
        return all(own.get(domain) == self.opsets.get(domain) for domain in ("", op.type.rpartition("::")[0]))

    def call_depth(self, program: Program) -> int:
        """The longest chain of function calls. Refuses recursion."""
        if not self.functions:
            return 0
        callees = {root: {body for op in root.walk() if (body := self.callee(op))} for root in program.roots}
        depths: dict[Block, int] = {}
        try:
            for root in graphlib.TopologicalSorter(callees).static_order():
                depths[root] = max((depths[body] + 1 for body in callees[root]), default=0)
        except graphlib.CycleError as error:
            raise ModelError(
                f"the function '{error.args[1][0].name}' calls itself, in a cycle", "ONNX allows no recursion."
            ) from error
        return max(depths.values())

    def describe(self, program: Program) -> str:
        return f"ONNX, opset {self.opset}" if self.opset else "ONNX"

    def is_pure(self, op: Op) -> bool:
        if self.needed and not self.needed.isdisjoint(op.outputs):  # An annotation would name nothing.
            return False
        if op.blocks:
            return bool(op.kind) and all(self.is_pure(inner) for block in op.blocks for inner in block.ops)
        return bool(op.kind) and (op.kind != CALL or self._is_deterministic_call(op))

    def is_deterministic(self, op: Op) -> bool:
        if op.kind == "Dropout":
            return not (training := op.optional(2)) or bool(training.constant and training.constant.is_all(0))
        if op.blocks and not all(self.is_deterministic(inner) for block in op.blocks for inner in block.ops):
            return False
        return bool(op.kind) and op.kind not in RANDOM_OPS and (op.kind != CALL or self._is_deterministic_call(op))

    def _is_deterministic_call(self, call: Op) -> bool:
        pending, seen = [self.callee(call)], set()
        while pending:
            if (body := pending.pop()) and body not in seen:
                seen.add(body)
                for op in body.walk():
                    if op.kind == CALL:
                        pending.append(self.callee(op))
                    elif not self.signature(op.type) or op.type in RANDOM_OPS or op.type == "Dropout":
                        return False
        return True

    def is_repeatable(self, op: Op) -> bool:
        # Quantizers give each reader a pair of its own on purpose. Overloads share a type.
        is_overload = op.kind == CALL and bool(op.record and op.record.node.overload)
        return op.kind not in QUANTIZATION_PAIR and not is_overload and self.is_deterministic(op)

    def telling_attrs(self, op: Op) -> dict[str, Any]:
        expected = self.signature(op.type) if op.attrs else None
        if expected is None or not expected.defaults:
            return op.attrs
        return {name: value for name, value in op.attrs.items() if expected.defaults.get(name) != value}

    def is_needed(self, value: Value) -> bool:
        return value.is_input or value in self.needed

    def check(self, program: Program) -> None:
        if not program.main.outputs:
            raise ModelError(
                "the model has no outputs", "Name them with --outputs. `progopt inspect --program` lists the names."
            )

    def check_rename(self, value: Value, name: str) -> None:
        if value in self.needed:
            raise ModelError(f"cannot rename '{value.name}': a sparse tensor or an annotation of the model names it")

    def sort(self) -> int:
        blocks, self.unsorted = self.unsorted, []
        return sum(map(sort_ops, blocks))

    def has_op(self, op_type: str) -> bool:
        if "::" in op_type:  # The target knows those.
            return True
        expected = self.signature(op_type)
        return expected is not None and not expected.is_deprecated

    def fault_of(self, op: Op) -> str | None:
        return schemas.fault_of(op, self.opset) if "::" not in op.type and self.signature(op.type) else None

    def admit(self, op: Op) -> None:
        if domain := op.type.rpartition("::")[0]:
            self.opsets.setdefault(domain, 1)

    def declare_constant(self, value: Value, before: Op) -> None:
        block, main = before.block, before.block.program.main
        is_in_function = block.root is not main
        super().declare_constant(value, main.exit if self.model.ir_version < 4 and not is_in_function else before)
        if is_in_function:
            _write_with_constant_op(value)

    def rehome(self, value: Value, block: Block) -> None:
        super().rehome(value, block)
        if block.parent is None and block is not block.program.main and value.data and not value.writers:
            _write_with_constant_op(value)

    def can_replace(self, old: Value, new: Value) -> bool:
        if old in self.needed:
            return False
        if not old.is_output:
            return True
        if new.data and not self.can_write_constant(new.dtype):
            return False
        if self._can_take_name(new, old):
            return True
        if old.dtype is None and self.opset < 16:  # It may be a sequence or an optional, which Identity cannot copy.
            return False
        return bool(old.producer and old.producer.kind not in ("Identity", "Constant"))

    def can_write_constant(self, dtype: DType | None) -> bool:
        """Whether a Constant op can hold this type. Before opset 9 it holds floats alone."""
        return self.opset >= 9 or (self.opset > 0 and is_float(dtype))

    def _can_take_name(self, new: Value, old: Value) -> bool:
        return new.block is old.block and not (self.is_needed(new) or new.is_output)

    def replace(self, old: Value, new: Value, *, is_fresh: bool) -> None:
        block = old.block
        heir = new if is_fresh and self._can_take_name(new, old) and (old.is_output or not new.data) else None
        if old.is_output:
            heir = new if self._can_take_name(new, old) else self._copy(new, block)
            for op, index in list(old.uses):
                if op is block.exit:
                    op.set_input(index, heir)
        old.replace_uses(new)
        if is_fresh and not new.data:  # What was proved of the old value also holds for the new one.
            new.dims = new.dims if old.dims is None else old.dims
            new.dtype = new.dtype if old.dtype is None else old.dtype
            new.content = new.content if old.content is None else old.content
        if heir:
            name, spare = old.name, heir.name
            del block.vars[name], block.vars[spare]
            old.name, heir.name = spare, name
            old.record, heir.record = None, old.record
            heir.shape = heir.shape if heir.data else old.shape
            block.declare(old)
            block.declare(heir)

    def _copy(self, value: Value, block: Block) -> Value:
        copy = block.declare(Value(block.program.fresh_name("identity"), value.dtype, value.shape))
        copy.dims, copy.content = value.dims, value.content
        block.insert(Op("Identity", [value], [copy]))
        return copy


def _write_with_constant_op(value: Value) -> None:
    """A function has no initializers."""
    value.block.insert(Op("Constant", (), [value], {"value": value.data}), value.block.exit.next)


def _opsets(record: ModelProto) -> dict[str, int]:
    return {"" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in record.opset_import}


def onnx_dialect(owner: Program | Rewriter) -> OnnxSemantics:
    assert isinstance(owner.dialect, OnnxSemantics)
    return owner.dialect
