"""The ProgramDesc dialect: named slots, variables that may be written many times, and outputs named after them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import TYPE_CHECKING, Any

from progopt.optimizers.errors import UsageError
from progopt.optimizers.ir import ABSENT, Array, Block, Op, Program, Value
from progopt.optimizers.paddle import dtypes
from progopt.optimizers.paddle.dialect import PaddleDialect
from progopt.optimizers.paddle.signatures import LEGACY_TYPES, SIGNATURES, operand, spelled

if TYPE_CHECKING:
    from progopt.optimizers.rewriter import Rewriter

# `paddle.jit.load` deletes the scale op that writes such a name, whatever it computes, and skips the fetch.
SHIM_PREFIX = "save_infer_model/scale_"
# At inference batch_norm lists these operands as results too, and leaves them alone. The IR has ABSENT there.
RUNNING_STATISTICS = {"MeanOut": "Mean", "VarianceOut": "Variance"}
_CONTROL_FLOW = ("while", "conditional_block")
_TRAINING_ROLES = 1 | 2 | 16  # Backward, optimizer and learning-rate schedule.


@dataclass(eq=False, slots=True)
class Declaration:
    """A variable's entry in the table of its block."""

    encoded: bytes | None = None
    position: float = math.inf
    kind: int = dtypes.DENSE
    is_fed: bool = False
    is_implicit: bool = False  # Ops name the variable, and the table does not.
    is_damaged: bool = False  # It, or a twin, is the non-persistable bool of shape () that a faulty rename leaves.
    twins: tuple[Declaration, ...] = ()  # More entries of the block with the same name.
    origin: Value | None = None  # The weight that a damaged one is named after, if only that has a record.


class ProgramDescDialect(PaddleDialect):
    name = "programdesc"
    feed_types = ("feed",)
    fetch_type = "fetch"
    names_outputs_by_variable = True

    def __init__(self, proto: Any) -> None:
        super().__init__()
        self.proto = proto
        self.names_are_files = False

    def describe(self, program: Program) -> str:
        version = self.proto.version.version
        release = f" {version // 1_000_000}.{version // 1000 % 1000}.{version % 1000}" if version >= 1_000_000 else ""
        return f"Paddle{release} ProgramDesc"

    def outputs(self, program: Program) -> list[tuple[str, Value]]:
        return [(op.inputs[0].name, op.inputs[0]) for op in self.fetches(program)]

    def survey_classified(self, program: Program) -> None:
        self.pinned = _tied_by_name(program)
        super().survey_classified(program)

    def classify(self, op: Op) -> None:
        super().classify(op)
        if op.kind == "batch_norm":
            index = 0
            for slot, count in op.output_slots:
                if count and slot in RUNNING_STATISTICS and op.outputs[index] is operand(op, RUNNING_STATISTICS[slot]):
                    op.set_output(index, ABSENT)
                index += count

    def is_given(self, value: Value) -> bool:
        return super().is_given(value) or bool(value.record and value.record.origin)

    def is_editable(self, op: Op) -> bool:
        return super().is_editable(op) and not op.output.name.startswith(SHIM_PREFIX)

    def can_replace(self, old: Value, new: Value) -> bool:
        # Paddle may free an outer variable that the op around a block does not list.
        owner = old.block.parent
        is_listed = new.block is old.block or bool(owner and new in owner.inputs)
        return is_listed and super().can_replace(old, new)

    def can_add_weights(self, op: Op) -> bool:
        return op.block is op.block.program.main and super().can_add_weights(op)

    def check_rename(self, value: Value, name: str) -> None:
        path = PureWindowsPath(name)
        if value in self.pinned:
            reason = "a sub-block refers to it by name alone"
        elif value.record and value.record.kind in (dtypes.FEED_LIST, dtypes.FETCH_LIST):
            reason = "Paddle's loaders expect that name"
        elif name.startswith(SHIM_PREFIX) and not value.name.startswith(SHIM_PREFIX):
            reason = "`paddle.jit.load` would drop the op that writes it"
        elif value.data and self.names_are_files and (path.anchor or ".." in path.parts or "\0" in name):
            reason = "a weight of this model is stored under its name, and that one leads out of the folder"
        elif value.data and self.names_are_files and name == value.block.program.files[0].name:
            reason = "a weight of this model is stored under its name, and that is the model file's"
        else:
            return
        raise UsageError(f"cannot rename '{value.name}' to '{name}': {reason}")

    def awaits_feed(self, value: Value) -> bool:
        if value.writers or self.is_given(value) or value.dtype is None:
            return False
        return not (value.record and value.record.is_damaged)

    def is_training_op(self, op: Op) -> bool:
        role = op.attrs.get("op_role", 0)
        return isinstance(role, int) and bool(role & _TRAINING_ROLES)

    def set_interface(self, program: Program, inputs: Sequence[Value], outputs: Sequence[tuple[str, Value]]) -> None:
        main = program.main
        feeds, fetches = _holder(main, "feed", dtypes.FEED_LIST), _holder(main, "fetch", dtypes.FETCH_LIST)
        for column, value in enumerate(inputs):
            value.record = value.record or Declaration()
            value.record.is_fed = True
            main.insert(_transfer("feed", feeds, value, column), main.exit.next)
        for column, (_, value) in enumerate(outputs):
            main.insert(_transfer("fetch", value, fetches, column))

    def build(self, rw: Rewriter, kind: str, *operands: Value, **attrs: Any) -> Value:
        return self._build(rw, kind, operands, 1, attrs)[0]

    def _build(
        self, rw: Rewriter, kind: str, operands: Sequence[Value], count: int, attrs: dict[str, Any]
    ) -> list[Value]:
        op = Op(LEGACY_TYPES[kind], operands, (), {"op_role": 0} | spelled(LEGACY_TYPES[kind], **attrs))
        signature = SIGNATURES[op.type]
        op.input_slots = tuple((role, 1) for role in signature.roles[: len(operands)])
        has_spare = kind in ("reshape", "transpose")  # Releases before 2.5 insist on it.
        op.output_slots = ((signature.result, count), *[("XShape", 1)] * has_spare)
        results = rw.add(op, count + has_spare)
        for result in results:
            result.dtype, result.shape = operands[0].dtype if operands else None, result.shape or ()
        if has_spare:
            results[1].shape = (0, *(operands[0].shape or ()))
        return results

    def build_scale(self, rw: Rewriter, x: Value, factor: float, shift: float) -> Value:
        return self.build(rw, "scale", x, scale=factor, bias=shift, bias_after_scale=True)

    def build_elementwise(self, rw: Rewriter, kind: str, x: Value, constant: Array) -> Value:
        long_axes = [axis for axis, size in enumerate(constant.shape) if size != 1]
        if x.dims is None or len(long_axes) != 1:
            return self.build(rw, kind, x, rw.constant(constant), axis=-1)
        axis = len(x.dims) - constant.ndim + long_axes[0]  # A vector and its axis is the form that predictors fuse.
        return self.build(rw, kind, x, rw.constant(constant.reshape(-1)), axis=axis)

    def build_reshape(self, rw: Rewriter, x: Value, target: Sequence[int]) -> Value:
        return self.build(rw, "reshape", x, shape=tuple(target))

    def build_unstack(self, rw: Rewriter, x: Value, axis: int, count: int) -> list[Value]:
        return self._build(rw, "unstack", [x], count, {"axis": axis, "num": count})

    def build_full(self, rw: Rewriter, like: Value, shape: tuple[int, ...], number: int) -> Value:
        assert like.dtype is not None
        code = dtypes.to_code(like.dtype)
        return self.build(rw, "full", shape=shape, value=float(number), str_value=str(number), dtype=code)


def _tied_by_name(program: Program) -> set[Value]:
    """Namesakes of several blocks, and what is within reach of control flow that progopt does not know."""
    pinned: set[Value] = set()
    namesakes = defaultdict(list)
    blocks = program.blocks
    for block in blocks if len(blocks) > 1 else ():
        for name, value in block.vars.items():
            namesakes[name].append(value)
        if block.parent and block.parent.type not in _CONTROL_FLOW:
            pinned.update(block.vars.values(), block.parent.reads(), block.parent.outputs)
    pinned.update(value for values in namesakes.values() if len(values) > 1 for value in values)
    return pinned - {ABSENT}


def _holder(block: Block, name: str, kind: int) -> Value:
    """The variable through which inputs or outputs pass."""
    if name not in block.vars:
        value = block.declare(Value(name))
        value.persistable, value.record = True, Declaration(kind=kind)
    return block.vars[name]


def _transfer(op_type: str, source: Value, target: Value, column: int) -> Op:
    op = Op(op_type, [source], [target], {"col": column, "op_role": 0})
    op.input_slots, op.output_slots = (("X", 1),), (("Out", 1),)
    return op
