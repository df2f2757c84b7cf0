"""A residual stream kept as a matrix, so that each MatMul and its Add become one Gemm."""

from __future__ import annotations

from collections import defaultdict

from progopt.optimizers.ir import ABSENT, Block, Op, Value, lazy
from progopt.optimizers.ir.dims import Dims, product, static
from progopt.optimizers.onnx import build, views
from progopt.optimizers.onnx.operands import made_by, rank, reduced_axes, sole
from progopt.optimizers.onnx.patterns import VIEWS
from progopt.optimizers.onnx.shapes.elementwise import BROADCASTING, POINTWISE
from progopt.optimizers.onnx.shapes.network import REDUCTIONS
from progopt.optimizers.onnx.shapes.reshape import constant_target, reshaped_dims
from progopt.optimizers.onnx.types import is_float
from progopt.optimizers.registry import Family, Phase
from progopt.optimizers.rewriter import Rewriter

family = Family("restructure", "onnx", Phase.FLATTEN)

_ON_AN_AXIS = ("LayerNormalization", "RMSNormalization", "Softmax", "LogSoftmax", "Concat", "Split")


@family.whole_pass()
def flatten_residual_stream(rw: Rewriter) -> int:
    """Keep [B, S, C] as [B * S, C] through ops on the last axis, where the Gemms save more than the Reshapes cost."""
    flattened = 0
    for block in rw.program.blocks:
        if any(op.kind == "MatMul" for op in block.ops):
            streams = [_Stream(ops, rw) for ops in _connected_row_ops(block, rw)]
            for stream in streams:
                if stream.saving() > 0:
                    stream.flatten()
                    flattened += 1
    return flattened


def _lead(value: Value) -> Dims | None:
    """The leading dims of a tensor of rows."""
    dims = value.dims
    return dims[:-1] if dims and len(dims) > 2 and isinstance(dims[-1], int) and dims[-1] else None


def _is_one_row(value: Value) -> bool:
    if value is ABSENT or rank(value) in (0, 1):
        return True
    return value.constant is not None and set(value.constant.shape[:-1]) <= {1}


def _row_operands(op: Op) -> list[Value]:
    if op.kind == "Concat":
        return op.inputs
    return [value for value in op.inputs if not _is_one_row(value)] if op.kind in BROADCASTING else op.inputs[:1]


def _works_on_rows(op: Op) -> bool:
    """Whether each row of its results depends on the same row of its operands alone."""
    lead = _lead(op.outputs[0]) if op.kind else None
    if lead is None or not (rows := _row_operands(op)) or any(_lead(value) != lead for value in rows + op.outputs):
        return False
    if op.kind == "MatMul":
        return rank(op.inputs[1]) == 2 and is_float(op.output.dtype)
    if op.kind in REDUCTIONS:
        return reduced_axes(op) == (len(lead),)
    if op.kind in _ON_AN_AXIS:
        default = None if op.kind in ("Softmax", "LogSoftmax", "Split") else -1
        is_last = op.attrs.get("axis", default) in (-1, len(lead))
        return (
            is_last and all(map(_is_one_row, op.inputs[len(rows) :])) and (op.kind == "Split" or len(op.outputs) == 1)
        )
    return op.kind in POINTWISE or op.kind in BROADCASTING or op.kind == "Cast"


def _connected_row_ops(block: Block, rw: Rewriter) -> list[list[Op]]:
    ops = {op: None for op in block.ops if op not in rw.exact_ops and _works_on_rows(op)}
    for op in list(ops):  # A stream starts where it must: one Reshape after an op is never worse than some before it.
        operands = _row_operands(op)
        if op.kind != "MatMul" and not any(value.producer in ops or made_by(value, *VIEWS) for value in operands):
            del ops[op]
    for op in [op for op in reversed(ops) if op.kind == "Split"]:
        if not any(user in ops or user.kind in VIEWS for value in op.outputs for user in value.users):
            del ops[op]
    touching = defaultdict(list)
    for op in ops:
        for value in (*_row_operands(op), *op.outputs):
            touching[value].append(op)
    groups: dict[Op, list[Op]] = {}
    for seed in ops:
        pending, group = [seed], groups.get(seed, [])
        while pending:
            if (op := pending.pop()) not in groups:
                groups[op] = group
                pending += [other for value in (*_row_operands(op), *op.outputs) for other in touching.pop(value, ())]
        group.append(seed)
    return [group for op, group in groups.items() if group[0] is op]


class _Stream:
    """Connected ops on rows, in their order."""

    def __init__(self, ops: list[Op], rw: Rewriter) -> None:
        self.ops, self.members, self.rw = ops, set(ops), rw
        self.lead = _lead(ops[0].output) or ()
        self.targets: dict[Dims, Value] = {}
        self.lead_sizes: Value | None = None

    def entries(self) -> list[Value]:
        return list(
            {value: None for op in self.ops for value in _row_operands(op) if value.producer not in self.members}
        )

    def exits(self, value: Value) -> list[Value]:
        """The values that must get their shapes back: the results of the Reshapes that read `value`, or itself."""
        outside = [user for user in value.users if user not in self.members or value not in _row_operands(user)]
        is_reshaped = all(
            user.kind in VIEWS and user.block is value.block and self._can_restore(value, user.output.dims)
            for user in outside
        )
        return [user.output for user in outside] if is_reshaped else [value]

    def _flat(self, value: Value) -> Dims:
        return product(self.lead), *(value.dims or ())[-1:]

    def _has_constant_target(self, value: Value, dims: Dims | None) -> bool:
        return constant_target(self._flat(value), dims, may_allow_zero=False) is not None

    def _can_restore(self, value: Value, dims: Dims | None) -> bool:
        if dims is None or self._has_constant_target(value, dims):
            return dims is not None
        if dims[: len(self.lead)] != self.lead or static(dims[len(self.lead) :]) is None or 0 in dims:
            return False
        return build.opset(self.rw) >= 14 or reshaped_dims(self._flat(value), dims, False) == dims

    def saving(self) -> int:
        saving, adds, targets = 0, set(), set()
        for op in self.ops:
            if not op.is_alive:
                return 0
            if op.kind == "MatMul":
                user = op.output.only_user
                adds |= (
                    {user}
                    if user and user in self.members and user.kind == "Add" and user.output.dims == op.output.dims
                    else set()
                )
                saving += bool(sole(op.inputs[1], "Transpose")) and build.opset(self.rw) >= 11
            for value in op.outputs:
                for restored in self.exits(value):
                    if not self._can_restore(value, restored.dims):
                        return 0
                    saving += -1 if restored is value else restored.dims == self._flat(value)
                    targets |= set() if self._has_constant_target(value, restored.dims) else {restored.dims}
        for value in self.entries():
            view = made_by(value, *VIEWS)
            if view and len(value.uses) <= 4 and all(user in self.members for user in value.users):
                saving += view.inputs[0].dims == self._flat(value)
            else:
                saving -= 1
        return saving + len(adds) - (len(targets) + 2 if targets else 0)

    def flatten(self) -> None:
        rw = self.rw
        flat: dict[Value, Value] = {}
        replacements = []
        exits = {value: self.exits(value) for op in self.ops for value in op.outputs}
        for op in self.ops:
            rw.anchor = op
            rows = _row_operands(op)
            for value in rows:
                if value not in flat:
                    flat[value] = rw.op("Reshape", value, rw.ints([-1, *(static(self._flat(value)[1:]) or ())]))
            operands = [flat[value] if value in rows else self._as_vector(op, value) for value in op.inputs]
            if op.kind in REDUCTIONS:
                first = build.with_axes(rw, op.kind, operands[0], [-1 if build.opset(rw) >= 11 else 1])
            else:
                axis = (-1 if build.opset(rw) >= 11 else 1) if op.kind in _ON_AN_AXIS else None
                first = rw.rebuild(op, *operands, axis=axis)
            flat.update(zip(op.outputs, first.writers[0].outputs, strict=True))
            for value in op.outputs:
                replacements += [(old, self._restored(value, flat[value], old.dims or ())) for old in exits[value]]
        for old, new in reversed(replacements):
            rw.replace(old, new)

    def _as_vector(self, op: Op, value: Value) -> Value:
        tensor = value.constant
        if op.kind == "MatMul" or tensor is None or len(tensor.shape) < 2:
            return value
        return self.rw.constant(lazy.reshaped(tensor, tensor.shape[-1:]))

    def _restored(self, value: Value, rows: Value, dims: Dims) -> Value:
        rw = self.rw
        rows.dims = self._flat(value)
        if restored := views.view(rw, rows, dims):
            return restored
        if dims not in self.targets:
            rest = rw.ints(static(dims[len(self.lead) :]) or ())
            self.targets[dims] = rw.op("Concat", self._lead_sizes(), rest, axis=0)
        return rw.op("Reshape", rows, self.targets[dims], **({"allowzero": 1} if build.opset(rw) >= 14 else {}))

    def _lead_sizes(self) -> Value:
        if self.lead_sizes is None:
            rw, count = self.rw, len(self.lead)
            sources = [*self.ops[0].block.root.inputs, _row_operands(self.ops[0])[0]]
            source = next(value for value in sources if value.dims and value.dims[:count] == self.lead)
            if rank(source) == count:
                self.lead_sizes = rw.op("Shape", source)
            elif build.opset(rw) >= 15:
                self.lead_sizes = rw.op("Shape", source, end=count)
            else:
                self.lead_sizes = rw.op("Gather", rw.op("Shape", source), rw.ints(range(count)))
        return self.lead_sizes
