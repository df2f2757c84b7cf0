"""What Paddle's exporters leave behind: shims, damaged declarations and traces of the author's machine."""

from progopt.optimizers.errors import ModelError
from progopt.optimizers.ir import Op, Value
from progopt.optimizers.paddle import constants, dtypes, predictor, shapes
from progopt.optimizers.paddle.family import PaddleFamily
from progopt.optimizers.paddle.programdesc import Declaration
from progopt.optimizers.paddle.rules.no_ops import is_identity_scale
from progopt.optimizers.paddle.semantics import PaddleSemantics, paddle_dialect
from progopt.optimizers.paddle.signatures import operand
from progopt.optimizers.registry import Phase
from progopt.optimizers.rewriter import Rewriter

family = PaddleFamily("normalize", Phase.NORMALIZE)
_DAMAGED = "bool[], not persistable"


@family.whole_pass()
def repair_weights(rw: Rewriter) -> int:
    """Give a weight that a rename left as a non-persistable bool[] its true shape, dtype and persistable flag."""
    repaired = []
    for value in [value for block in rw.program.blocks for value in block.vars.values()]:
        declaration = value.record
        if not isinstance(declaration, Declaration) or not declaration.is_damaged:
            continue
        if data := (declaration.origin or value).data:
            rw.store(value, data)
            value.persistable, declaration.is_damaged, declaration.twins = True, False, ()
            repaired.append(value)
    if repaired:
        _require_fit(rw, repaired)
    for value in repaired:
        after = f"{dtypes.describe(value)}, persistable"
        rw.note("repaired-weight", f"repaired '{value.name}': {_DAMAGED} -> {after}", value.name, _DAMAGED, after)
    return len(repaired)


def _require_fit(rw: Rewriter, repaired: list[Value]) -> None:
    """Records have no names, so the ops that read a repaired weight are the only witnesses that it is the right one."""
    paddle_dialect(rw).survey(rw.program)
    conflicts = shapes.infer_all(rw.program, rw.dialect.inputs(rw.program))
    for value in repaired:
        for user in value.users:
            if reason := conflicts.get(user) or shapes.contradiction(user):
                raise ModelError(
                    f"cannot repair weight '{value.name}': its record cannot be matched beyond doubt",
                    f"The record in its place, {dtypes.describe(value)}, does not fit {user.label}: {reason}.",
                    "Check that the model and its parameters come from the same export.",
                )


@family.whole_pass()
def drop_fetch_shims(rw: Rewriter) -> int:
    """fetch(scale(x, 1.0)) -> fetch(x)"""
    dialect = paddle_dialect(rw)
    outputs = dialect.outputs(rw.program)
    if not any(op.type.endswith("scale") for _, value in outputs for op in value.writers):
        return 0
    dialect.survey(rw.program)
    keeps_last = dialect.names_outputs_by_variable and rw.settings.keep_output_names
    dropped = 0
    for fetch in dialect.fetches(rw.program):
        reader = _shim_before(fetch.inputs[0], dialect) if keeps_last else fetch
        while reader and (shim := _shim_before(reader.inputs[0] if reader is fetch else operand(reader), dialect)):
            if keeps_last and dialect.is_fetched(shim.output):
                break
            if predictor.shares_wrongly(shim.output, operand(shim), shim.output.users):
                break
            rw.set_inputs([(user, index, operand(shim)) for user, index in shim.output.uses])
            if shim.is_alive:
                rw.erase(shim)
            dropped += 1
    if dropped:
        rw.note("fetch-shim", f"dropped {dropped} fetch shim{'s' * (dropped > 1)}")
    for (old, _), (new, _) in zip(outputs, dialect.outputs(rw.program), strict=True):
        if old != new:
            rw.note("renamed-output", f"renamed output '{old}' to '{new}'", old, old, new)
    return dropped


def _shim_before(value: Value, dialect: PaddleSemantics) -> Op | None:
    op = value.producer
    if op and is_identity_scale(op) and dialect.writes.is_final_at(operand(op), op):
        return op
    return None


@family.whole_pass()
def strip_stack_traces(rw: Rewriter) -> int:
    """Remove `op_callstack`, which holds the author's paths and source lines, and clear `op_device`."""
    if rw.settings.keep_stack_traces:
        return 0
    traces = devices = 0
    for op in rw.program.walk():
        if "op_callstack" in op.attrs:
            rw.set_attrs(op, op_callstack=None)
            traces += 1
        if isinstance(device := op.attrs.get("op_device"), str) and device:
            rw.set_attrs(op, op_device="")
            devices += 1
    if traces:
        rw.note("stack-traces", f"stripped op_callstack from {traces} op{'s' * (traces > 1)}")
    if devices:
        rw.note("devices", f"cleared op_device of {devices} op{'s' * (devices > 1)}")
    return traces + devices


@family.whole_pass()
def warn_of_auc_state(rw: Rewriter) -> int:
    """Warn if an `auc` op starts from counts that are not zero. Changes nothing."""
    for op in rw.program.walk():
        if op.type not in ("auc", "1.auc"):
            continue
        state = op.slot("StatPos") + op.slot("StatNeg") if op.input_slots else op.inputs[2:4]
        if names := [f"'{value.name}'" for value in state if _starts_above_zero(value)]:
            warning = (
                f"the state of {op.label} is not zero ({', '.join(names)}), so its result includes earlier batches. "
                "Reset the metric before saving the model."
            )
            rw.warn(warning)
    return 0


def _starts_above_zero(state: Value) -> bool:
    if state.data:
        return bool(state.data.size) and not state.data.is_all(0)
    return any(op.kind == "full" and constants.fill_number(op) for op in state.writers)
