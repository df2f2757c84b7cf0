"""A residual stream kept as a matrix, so that each MatMul and its Add become one Gemm."""

from __future__ import annotations

from progopt.optimizers.ir import Block, Op, Value, lazy
from progopt.optimizers.ir.dims import Dims, differ, product, static
from progopt.optimizers.onnx.emit import build, views
from progopt.optimizers.onnx.facts.shapes.reshape import constant_target
from progopt.optimizers.onnx.match.rows import (
    ON_AN_AXIS,
    connected_groups,
    copies_are_costly,
    leading_dims,
    row_operands,
    works_on_rows,
)
from progopt.optimizers.onnx.model.op_sets import REDUCTIONS, VIEWS
from progopt.optimizers.onnx.model.operands import axes_of, made_by, only_read_here, rank
from progopt.optimizers.registry import Family, Phase
from progopt.optimizers.rewriter import Rewriter
from progopt.optimizers.targets import Form

family = Family("restructure", "onnx", Phase.FLATTEN)

_MOST_VIEW_READERS = 4
_SIZE_OPS = 2  # What it takes to read the leading sizes at run time.


@family.whole_pass(makes=("Gemm", Form.GEMM_FOR_MATMUL), exact=False)
def flatten_residual_stream(rw: Rewriter) -> int:
    """Keep [B, S, C] as [B * S, C] through ops on the last axis, where the Gemms save more than the Reshapes cost."""
    flattened = 0
    for block in rw.program.blocks:
        if not any(op.kind == "MatMul" for op in block.ops):
            continue
        for ops in connected_groups(_stream_ops(block, rw)):
            stream = _Stream(ops, rw)
            if not copies_are_costly(stream.lead, stream.depth) and stream.can_flatten() and stream.saving() > 0:
                with rw.attempt():
                    flattened += stream.flatten()
    return flattened


def _stream_ops(block: Block, rw: Rewriter) -> dict[Op, None]:
    ops: dict[Op, None] = {}
    for op in block.ops:
        if not rw.may_round(op) or not works_on_rows(op):
            continue
        # A stream starts where it must: one Reshape after an op is never worse than some before it.
        if op.kind == "MatMul" or any(value.producer in ops or made_by(value, *VIEWS) for value in row_operands(op)):
            ops[op] = None
    # Likewise, one Reshape before a Split is better than one after each part.
    for op in [op for op in reversed(ops) if op.kind == "Split"]:
        if not any(user in ops or user.kind in VIEWS for value in op.outputs for user in value.users):
            del ops[op]
    return ops


def _depth(product: Op) -> int:
    return (static((product.inputs[0].dims or ())[-1:]) or (0,))[0]


class _Stream:
    """Connected ops on rows, in their order."""

    def __init__(self, ops: list[Op], rw: Rewriter) -> None:
        self.ops, self.members, self.rw = ops, set(ops), rw
        self.lead = leading_dims(ops[0].output) or ()
        self.depth = min((_depth(op) for op in ops if op.kind == "MatMul"), default=0)
        self.exits = {value: self._exits_of(value) for op in ops for value in op.outputs}
        self._targets: dict[Dims, Value] = {}
        self._lead_sizes: Value | None = None

    def _exits_of(self, value: Value) -> list[Value]:
        """The values that must get their shapes back: the results of the views that read `value`, or itself."""
        outside = [user for user in value.users if user not in self.members]
        for user in outside:
            if user.kind not in VIEWS or user.block is not value.block or not self._can_restore(value, user.output):
                return [value]
        return [user.output for user in outside]

    def _flat(self, value: Value) -> Dims:
        return product(self.lead), *(value.dims or ())[-1:]

    def _has_constant_target(self, value: Value, dims: Dims | None) -> bool:
        return constant_target(self._flat(value), dims, may_allow_zero=False) is not None

    def _can_restore(self, value: Value, result: Value) -> bool:
        """Whether one Reshape of the flat `value` can stand for `result` at every size."""
        dims = result.dims
        if dims is None or self.rw.dialect.is_needed(result):
            return False
        if self._has_constant_target(value, dims):
            return True
        if dims[: len(self.lead)] != self.lead or static(dims[len(self.lead) :]) is None or 0 in dims:
            return False
        # Without `allowzero`, an empty size copies a dim of the matrix, which is right for the first one alone.
        return build.opset(self.rw) >= 14 or all(differ(dim, 0) for dim in self.lead[1:])

    def can_flatten(self) -> bool:
        if not all(op.is_alive for op in self.ops):
            return False
        return all(self._can_restore(value, result) for value, results in self.exits.items() for result in results)

    def saving(self) -> int:
        """How many ops fewer there are once the other rules have made Gemms and merged Reshapes."""
        return self._gemm_saving() + self._entry_saving() + self._exit_saving()

    def _gemm_saving(self) -> int:
        adds, transposes = set(), 0
        for op in self.ops:
            if op.kind != "MatMul":
                continue
            user = op.output.only_user
            if user in self.members and user.kind == "Add" and user.output.dims == op.output.dims:
                adds.add(user)
            if only_read_here(op.inputs[1], "Transpose") and build.opset(self.rw) >= 11:
                transposes += 1
        return len(adds) + transposes

    def _entry_saving(self) -> int:
        saving = 0
        for value in {value for op in self.ops for value in row_operands(op) if value.producer not in self.members}:
            view = made_by(value, *VIEWS)
            if view is None or len(value.uses) > _MOST_VIEW_READERS or not self.members.issuperset(value.users):
                saving -= 1
            elif view.inputs[0].dims == self._flat(value):
                saving += 1
        return saving

    def _exit_saving(self) -> int:
        saving, computed_targets = 0, set()
        for value, results in self.exits.items():
            for result in results:
                if result is value:
                    saving -= 1
                elif result.dims == self._flat(value):
                    saving += 1
                if not self._has_constant_target(value, result.dims):
                    computed_targets.add(result.dims)
        return saving - len(computed_targets) - _SIZE_OPS if computed_targets else saving

    def flatten(self) -> bool:
        rw = self.rw
        flat: dict[Value, Value] = {}
        replacements = []
        for op in self.ops:
            for value in row_operands(op):
                if value not in flat:
                    flat[value] = rw.op("Reshape", value, rw.ints([-1, *(static(self._flat(value)[1:]) or ())]))
            flat.update(zip(op.outputs, self._on_matrices(op, flat).outputs, strict=True))
            for value in op.outputs:
                flat[value].dims = self._flat(value)
                replacements += [(old, self._restored(flat[value], old.dims or ())) for old in self.exits[value]]
        return bool(replacements) and rw.replace_all(replacements[::-1])

    def _on_matrices(self, op: Op, flat: dict[Value, Value]) -> Op:
        rw, rows = self.rw, set(row_operands(op))
        if op.kind in REDUCTIONS:
            # The sign stays as it is: onnxruntime's fusions look for -1, but it misreads -1 on an empty input.
            axis = -1 if axes_of(op) == (-1,) else 1
            return build.with_axes(rw, op.kind, flat[op.inputs[0]], [axis]).writers[0]
        operands = [flat[value] if value in rows else self._as_vector(op, value) for value in op.inputs]
        attrs = {"axis": -1 if build.opset(rw) >= 11 else 1} if op.kind in ON_AN_AXIS else {}
        return rw.rebuild(op, *operands, **attrs).writers[0]

    def _as_vector(self, op: Op, value: Value) -> Value:
        tensor = value.constant
        if op.kind == "MatMul" or tensor is None or len(tensor.shape) < 2:
            return value
        return self.rw.constant(lazy.reshaped(tensor, tensor.shape[-1:]))

    def _restored(self, rows: Value, dims: Dims) -> Value:
        rw = self.rw
        if restored := views.view(rw, rows, dims):
            return restored
        if dims not in self._targets:
            self._lead_sizes = self._lead_sizes or self._read_lead_sizes()
            rest = rw.ints(static(dims[len(self.lead) :]) or ())
            self._targets[dims] = rw.op("Concat", self._lead_sizes, rest, axis=0)
        attrs = {"allowzero": 1} if build.opset(rw) >= 14 else {}
        return rw.op("Reshape", rows, self._targets[dims], **attrs)

    def _read_lead_sizes(self) -> Value:
        rw, count = self.rw, len(self.lead)
        sources = [*self.ops[0].block.root.inputs, row_operands(self.ops[0])[0]]
        source = next(value for value in sources if value.dims and value.dims[:count] == self.lead)
        if rank(source) == count:
            return rw.op("Shape", source)
        if build.opset(rw) >= 15:
            return rw.op("Shape", source, end=count)
        return rw.op("Gather", rw.op("Shape", source), rw.ints(range(count)))
