"""`--fp16`: retype what `precision.Plan` chose, and put one Cast wherever a value is needed in both types."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection

import numpy as np

from progopt.optimizers.ir import DType, Note, Op, Program, Tensor, Value, lazy
from progopt.optimizers.onnx.convert.exactness import SIZE_READERS
from progopt.optimizers.onnx.convert.magnitudes import Seen
from progopt.optimizers.onnx.convert.precision import Plan, Reason
from progopt.optimizers.onnx.facts.elements import keeps_every_value
from progopt.optimizers.onnx.model.operands import made_by
from progopt.optimizers.onnx.model.records import declarations
from progopt.optimizers.onnx.model.semantics import onnx_dialect
from progopt.optimizers.onnx.model.types import FLOAT16, FLOAT32, code_of, same_dtype

_WORTH_A_CAST_BYTES = 1 << 13
_MATRIX_WORTH_A_CAST_BYTES = 1 << 10
_NAMES_SHOWN = 3


def convert_to_fp16(program: Program, keep: Collection[Op] = (), seen: Seen | None = None) -> None:
    """The ops in `keep` stay as they are, and so do their weights. What was `seen` replaces estimates."""
    program.dialect.analyze(program)
    plan = Plan(program, keep, seen or {})
    values = [value for block in program.blocks if block.root is program.main for value in block.vars.values()]
    floats = [value for value in values if same_dtype(value.dtype, FLOAT32)]
    stored = {value for value in floats if _is_stored_narrow(value, plan)}
    if plan.narrow or stored:
        program.notes += _notes(plan, len(stored))
        for value in floats:
            _convert(value, plan, value in stored)
        _redeclare(program)
        program.dialect.finish(program)
    elif not any(same_dtype(value.dtype, FLOAT16) for value in values):
        reasons = [reason.value for reason, _ in Counter(plan.kept.values()).most_common(1)]
        program.warnings.append(f"--fp16 changed nothing ({reasons[0] if reasons else 'no op would gain by it'})")


def _is_stored_narrow(value: Value, plan: Plan) -> bool:
    """Whether it is a weight that float32 ops read, but that is stored in float16 behind a Cast."""
    weight = value.constant
    if weight is None or value.block.program.dialect.is_needed(value):
        return False
    is_matrix = sum(size > 1 for size in weight.shape) > 1
    if weight.nbytes < (_MATRIX_WORTH_A_CAST_BYTES if is_matrix else _WORTH_A_CAST_BYTES):
        return False
    wide_readers = [user for user in value.users if value not in plan.narrow.get(user, ())]
    is_exact = any(not user.is_alive or user.blocks or plan.is_exact(user) for user in wide_readers)
    return bool(wide_readers) and not is_exact and plan.fits(value)


def _convert(value: Value, plan: Plan, is_stored_narrow: bool) -> None:
    narrow_uses = [(op, index) for op, index in value.uses if value in plan.narrow.get(op, ())]
    is_narrow = is_stored_narrow or any(value in plan.narrow.get(op, ()) for op in value.writers)
    if not narrow_uses and not is_narrow:
        return
    if is_narrow or value.constant:
        narrow_uses += [(op, index) for op, index in value.uses if op.kind in SIZE_READERS]
    dialect = value.block.program.dialect
    needs_both = len(narrow_uses) < len(value.uses) or dialect.is_needed(value)
    if not needs_both and (is_narrow or value.constant):
        _retype(value)
        return
    half = _narrow_twin(value, is_narrow)
    for op, index in narrow_uses:
        op.set_input(index, half)
    if (writer := value.producer) and not value.uses and not dialect.is_needed(value):
        value.block.remove_op(writer)
        del value.block.vars[value.name]


def _retype(value: Value) -> None:
    value.dtype = FLOAT16
    if value.constant:
        value.store(_rounded(value.constant))
        for op in value.writers:
            op.attrs = {"value": value.constant}


def _rounded(weight: Tensor) -> Tensor:
    return lazy.elementwise(np.asarray, FLOAT16, weight)


def _narrow_twin(value: Value, is_narrow: bool) -> Value:
    """The float16 form of a value that also stays in float32. If `is_narrow`, that form is now the original."""
    block, writer = value.block, value.writers[0] if value.writers else None
    place = writer.next if writer else block.exit.next
    name = block.program.fresh_name(f"{value.name}_fp16")
    if value.constant:
        half = block.program.dialect.make_constant(_rounded(value.constant), place)
        half.block.rename(half, name)
        if is_narrow:
            if writer:
                block.remove_op(writer)
            value.data, value.persistable = None, False
            onnx_dialect(block.program).unfoldable.add(_cast(half, value, FLOAT32, place))
        return half
    half = block.declare(Value(name, FLOAT16))
    if is_narrow and writer:
        writer.set_output(writer.outputs.index(value), half)
        _cast(half, value, FLOAT32, place)
    else:
        cast = made_by(value, "Cast")
        is_direct = cast is not None and (keeps_every_value(cast.inputs[0], FLOAT32) or len(value.uses) == 1)
        _cast(cast.inputs[0] if cast and is_direct else value, half, FLOAT16, place)
    return half


def _cast(source: Value, result: Value, dtype: DType, place: Op) -> Op:
    return result.block.insert(Op("Cast", [source], [result], {"to": code_of(dtype)}), place)


def _redeclare(program: Program) -> None:
    for block in program.blocks:
        for _, value, entry in declarations(block):
            if same_dtype(value.dtype, FLOAT16) and entry.type.tensor_type.elem_type == code_of(FLOAT32):
                entry.type.tensor_type.elem_type = code_of(FLOAT16)


def _notes(plan: Plan, stored: int) -> list[Note]:
    summary = f"{_count(len(plan.narrow), 'op')} to float16"
    if stored:
        summary += f"; {_count(stored, 'weight')} of float32 ops stored in float16"
    notes = [Note("fp16", summary, before="float32", after="float16")]
    groups: dict[Reason, list[Op]] = defaultdict(list)
    for op, reason in plan.kept.items():
        groups[reason].append(op)
    for reason, ops in groups.items():
        names = [op.name or op.output.name for op in ops if op.outputs]
        if reason is Reason.CONSTANT:
            names = list({v.name: None for op in ops for v in plan.misfits(op)})
        types = ", ".join(f"{count} {name}" for name, count in Counter(op.type for op in ops).most_common())
        shown = ", ".join(f"'{name}'" for name in names[:_NAMES_SHOWN]) + ", ..." * (len(names) > _NAMES_SHOWN)
        message = f"kept in float32 ({reason.value}): {types} ({shown})"
        notes.append(Note("fp16", message, ", ".join(names), "float32", "float32"))
    return notes


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
