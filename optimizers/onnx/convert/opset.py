"""`--opset`: each op is taken through its own versions, one at a time, and must then fit its new schema."""

from __future__ import annotations

import copy
import functools

from onnx import FunctionProto, ModelProto, defs, helper

from progopt.optimizers.errors import UsageError
from progopt.optimizers.ir import ABSENT, Block, Dialect, Note, Op, Program, Value
from progopt.optimizers.onnx.convert import signatures
from progopt.optimizers.onnx.convert.adapter import Edit, Inconvertible, require
from progopt.optimizers.onnx.convert.downgrades import DOWNGRADES
from progopt.optimizers.onnx.convert.ir_version import oldest_ir_version
from progopt.optimizers.onnx.convert.upgrades import OBSOLETE_ATTRIBUTES, UPGRADES
from progopt.optimizers.onnx.model import schemas
from progopt.optimizers.onnx.model.records import declarations, decode_plain
from progopt.optimizers.onnx.model.semantics import onnx_dialect
from progopt.optimizers.onnx.model.types import FLOAT64, same_dtype

_DEFAULT_DOMAIN = ("", "ai.onnx")
# Loading onnxruntime takes time and memory, so it is asked only about later opsets and the ops that it lags on.
_SETTLED_OPSET = 23
_LAGGING_OPS = ("Random", "Bernoulli", "Multinomial", "RoiAlign", "MaxRoiPool", "GlobalLpPool")
# It has no float64 kernel for these, and runs their definitions instead, which works only at these opsets.
_EXPANDED_IN_FLOAT64 = {"LeakyRelu": (16, 17, 18)} | dict.fromkeys(
    ["Elu", "HardSigmoid", "HardSwish", "Mish", "Selu", "Softplus", "Softsign", "ThresholdedRelu"], (18,)
)


def convert_opset(program: Program, opset: int) -> None:
    dialect = onnx_dialect(program)
    source = dialect.opset
    if opset == source:
        return
    _check_range(source, opset)
    dialect.analyze(program)
    stored = {value for block in program.blocks for value in block.vars.values() if value.uses}
    model: ModelProto = program.record
    dialect.opsets[""] = opset
    needed = helper.find_min_ir_version_for([helper.make_opsetid("", opset)])
    if needed > model.ir_version:
        _set_ir_version(
            program, needed, f"raised the IR version from {model.ir_version} to {needed}, as opset {opset} needs"
        )
    for root in program.roots:
        own = _import_opset(model if root is program.main else root.record, opset) or source
        _convert_ops(root, own, opset)
    _drop_unread_constants([value for value in stored if not value.uses])
    dialect.unfoldable.clear()
    dialect.analyze(program)
    dialect.finish(program)
    if opset < source and (oldest := oldest_ir_version(program)) < model.ir_version:
        _set_ir_version(
            program,
            oldest,
            f"lowered the IR version from {model.ir_version} to {oldest}, for runtimes of opset {opset}",
        )
    program.notes.append(Note("opset", f"opset {source} -> {opset}", before=str(source), after=str(opset)))


def ops_beyond(program: Program, opset: int) -> frozenset[str] | None:
    dialect = onnx_dialect(program)
    if not schemas.OLDEST_OPSET <= opset < dialect.opset <= defs.onnx_opset_version():
        return None
    dialect.analyze(program)
    if all(_converts(op, dialect.opset, opset) for op in program.walk() if op.kind == op.type and "::" not in op.type):
        return None
    newer = {name for name, versions in _versions().items() if min(versions) > opset}
    return frozenset(newer | ({"GroupNormalization"} if opset < 21 else set()))  # Its first version is deprecated.


def _converts(op: Op, source: int, target: int) -> bool:
    """Tried on a copy, in a program of its own."""
    block = Program(Dialect(), "").main

    def twin(value: Value) -> Value:
        if value is ABSENT:
            return value
        other = copy.copy(value)
        other.uses, other.writers = dict(value.uses), []
        return block.declare(other)

    try:
        pending = [(block.insert(Op(op.type, map(twin, op.inputs), map(twin, op.outputs), dict(op.attrs))), source)]
        while pending:
            pending += _convert(*pending.pop(), target, set())
    except Inconvertible:
        return False
    return True


def _set_ir_version(program: Program, version: int, message: str) -> None:
    program.notes.append(Note("opset-ir-version", message, before=str(program.record.ir_version), after=str(version)))
    program.record.ir_version = version


def _check_range(source: int, opset: int) -> None:
    newest = defs.onnx_opset_version()
    if source > newest:
        raise UsageError(f"cannot convert from opset {source}: the newest known is {newest}", "Upgrade onnx.")
    if opset > max(source, _SETTLED_OPSET):
        newest = min(newest, signatures.newest_runtime_opset())
    if not schemas.OLDEST_OPSET <= opset <= newest:
        raise UsageError(
            f"cannot convert to opset {opset}",
            f"Choose one from {schemas.OLDEST_OPSET} to {min(newest, signatures.newest_runtime_opset())}, "
            "which the installed onnx and onnxruntime know.",
        )


def _import_opset(record: ModelProto | FunctionProto, opset: int) -> int:
    """Set the version of the default domain, and return the one that it had."""
    entries = [entry for entry in record.opset_import if entry.domain in _DEFAULT_DOMAIN]
    before = entries[-1].version if entries else 0
    for entry in entries or [record.opset_import.add(domain="")]:
        entry.version = opset
    return before


def _convert_ops(root: Block, source: int, target: int) -> None:
    dialect = onnx_dialect(root.program)
    containers = _containers(root) if target < source else set()
    for original in list(root.walk()):
        label, pending, done = original.label, [(original, source)], []
        try:
            while pending:
                op, opset = pending.pop(0)
                if "::" not in op.type and schemas.signature(op.type, opset) and not dialect.callee(op):
                    pending += _convert(op, opset, target, containers)
                done.append(op)
        except Inconvertible as reason:
            raise UsageError(
                f"cannot convert {label} from opset {source} to {target}: {reason}",
                "Choose another opset, or leave out --opset.",
            ) from reason
        for op in (*done[1:], original):
            dialect.classify(op)
            if source < schemas.OLDEST_OPSET:  # Nothing is known of such ops, and later ones need their ranks.
                dialect.annotate(op)


def _convert(op: Op, source: int, target: int, containers: set[Value]) -> list[tuple[Op, int]]:
    _check_expansion(op, source, target)
    edit = Edit(op, source, target)
    old = _schema(op.type, source)
    while op.is_alive and (_step_up(edit) if edit.opset < target else _step_down(edit)):
        pass
    if op.is_alive and (new := _schema(op.type, target)) is not old:
        _check_fit(op, new, containers)
        if target > _SETTLED_OPSET or op.type.startswith(_LAGGING_OPS):
            _check_kernel(old, new)
    return edit.made


def _step_up(edit: Edit) -> bool:
    op = edit.op
    later = range(edit.opset + 1, edit.target + 1)
    version = next((each for each in later if each in _versions()[op.type] or (op.type, each) in UPGRADES), None)
    if version is None:
        return False
    edit.opset = version
    if adapter := UPGRADES.get((op.type, version)):
        adapter(edit)
    if version <= schemas.OLDEST_OPSET:
        known = _schema(op.type, version).attributes
        op.attrs = {name: value for name, value in op.attrs.items() if name in known or name not in OBSOLETE_ATTRIBUTES}
    return True


def _step_down(edit: Edit) -> bool:
    op = edit.op
    newer = _schema(op.type, edit.opset)
    if newer.since_version <= edit.target:
        return False
    edit.opset = newer.since_version - 1
    if adapter := DOWNGRADES.get((op.type, newer.since_version)):
        adapter(edit)
    older = schemas.signature(op.type, edit.opset)
    if older is None:
        raise Inconvertible(f"{op.type} came with opset {newer.since_version}")
    for name, added in newer.attributes.items():
        if name in op.attrs and name not in older.attribute_types:
            value = edit.take(name)
            is_neutral = set(value) <= {1} if name == "dilations" else value == decode_plain(added.default_value)
            require(is_neutral, f"its attribute '{name}' came with opset {newer.since_version}")
    for values, allowed in ((op.inputs, older.inputs), (op.outputs, older.outputs)):
        while len(values) >= allowed.stop and values[-1] is ABSENT:
            values.pop()
    return True


def _check_fit(op: Op, schema: defs.OpSchema, containers: set[Value]) -> None:
    require(schema.min_input <= len(op.inputs) <= schema.max_input, f"it cannot take {len(op.inputs)} inputs there")
    require(len(op.outputs) <= schema.max_output, f"it cannot have {len(op.outputs)} outputs there")
    bound: dict[str, str] = {}
    for value, variable, allowed in signatures.typed_operands(op, schema):
        if value in containers:
            require(not all(name.startswith("tensor") for name in allowed), f"'{value.name}' is not a tensor")
        elif value.dtype is not None and op.type != "Constant":
            name = signatures.type_name(value.dtype)
            fits = name in allowed and (not variable or bound.setdefault(variable, name) == name)
            require(fits, f"'{value.name}' cannot be of type {value.dtype} there")


def _check_expansion(op: Op, source: int, target: int) -> None:
    opsets = _EXPANDED_IN_FLOAT64.get(op.type, ())
    if source in opsets and target not in opsets and same_dtype(op.inputs[0].dtype, FLOAT64):
        raise Inconvertible(f"onnxruntime cannot run {op.type} in float64 at opset {target}")


def _check_kernel(old: defs.OpSchema, new: defs.OpSchema) -> None:
    name = "RandomUniformLike" if new.name == "Bernoulli" else new.name  # Which is how onnxruntime computes it.
    if signatures.runtime_lacks(name, new.since_version) and not signatures.runtime_lacks(old.name, old.since_version):
        raise Inconvertible(f"the installed onnxruntime cannot run {new.name} at opset {new.since_version}")


def _containers(root: Block) -> set[Value]:
    """The values that are known to be sequences or optionals."""
    ops = list(root.walk())
    found = {
        value
        for block in (root, *(block for op in ops for block in op.blocks))
        for _, value, entry in declarations(block)
        if entry.type.WhichOneof("value") not in (None, "tensor_type")
    }
    makers = ("SequenceConstruct", "SequenceEmpty", "SequenceErase", "SequenceInsert", "SplitToSequence", "Optional")
    return found | {op.output for op in ops if op.type in makers}


def _drop_unread_constants(values: list[Value]) -> None:
    for value in values:
        if value.constant and not value.block.program.dialect.is_needed(value):
            for op in list(value.writers):
                op.block.remove_op(op)
            del value.block.vars[value.name]


def _schema(op_type: str, opset: int) -> defs.OpSchema:
    versions = _versions()[op_type]
    return versions[max(version for version in versions if version <= opset)]


@functools.cache
def _versions() -> dict[str, dict[int, defs.OpSchema]]:
    versions: dict[str, dict[int, defs.OpSchema]] = {}
    for schema in sorted(defs.get_all_schemas_with_history(), key=lambda schema: schema.since_version):
        if not schema.domain:
            versions.setdefault(schema.name, {})[schema.since_version] = schema
    return versions
