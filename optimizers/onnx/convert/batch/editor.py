"""What `--batch` needs to know of an ONNX program."""

from __future__ import annotations

from functools import partial

from progopt.optimizers import driver, registry
from progopt.optimizers.common.batch.flows import UNKNOWN_OP, Flow, Obstacle, Operand, View, dims_of
from progopt.optimizers.ir import Op, Value
from progopt.optimizers.ir.history import History
from progopt.optimizers.onnx.convert.batch.ops import FLOWS
from progopt.optimizers.onnx.convert.batch.sized import SIZED
from progopt.optimizers.onnx.convert.batch.writer import Writer
from progopt.optimizers.onnx.model.op_sets import RANDOM_OPS, VIEWS
from progopt.optimizers.onnx.model.operands import axes_of, positive_axes
from progopt.optimizers.onnx.model.semantics import onnx_dialect
from progopt.optimizers.registry import Phase
from progopt.optimizers.rewriter import Settings
from progopt.optimizers.targets import PORTABLE

_LONGEST_WAY_TO_STATE = 64


class OnnxEditor(Writer):
    def prepare(self) -> None:
        """Calls are inlined, and branches that fixed sizes decide are taken. Rows of indices are folded to be read."""
        program = self.program
        families = {"control-flow"} if len(program.blocks) > 1 else set()
        if self.old_size > 1:
            families |= {"constants", "sizes"}
        onnx_dialect(program).analysis = None
        if families:
            steps = [step for step in registry.select("onnx", only=families) if step.phase is not Phase.NORMALIZE]
            driver.run(program, steps, Settings(keep_output_names=True, target=PORTABLE), History())
        super().prepare()

    def describe(self, op: Op) -> Flow | View:
        if op.kind in VIEWS:
            source = dims_of(op.inputs[0])
            ones = [axis for axis, size in enumerate(source) if size == 1]
            squeezed = (positive_axes(axes_of(op), len(source)) or ones) if op.kind == "Squeeze" else ()
            return View(Operand(op, 0, ()), squeezed, partial(_carries, op, len(source), len(dims_of(op.output))))
        if op.kind in SIZED:
            return SIZED[op.kind](op, self)
        is_foreign = not onnx_dialect(self.program).signature(op.type) and not op.kind
        if describe := FLOWS.get(op.type if is_foreign and op.inputs else op.kind):
            return describe(op)
        if reason := onnx_dialect(self.program).failing.get(op):
            raise Obstacle(f"cannot run as it is: {reason}")
        if op.kind == "DynamicQuantizeLinear":
            raise Obstacle("takes one scale from all rows, so rows would be mixed")
        raise Obstacle(UNKNOWN_OP)

    def is_random(self, op: Op) -> bool:
        return op.type in RANDOM_OPS or any(inner.type in RANDOM_OPS for block in op.blocks for inner in block.walk())

    def is_even_along(self, op: Op, axis: int) -> bool:
        if op.kind not in ("Expand", "Tile"):
            return op.kind == "ConstantOfShape"
        source = dims_of(op.inputs[0])
        index = axis - len(dims_of(op.output)) + len(source)
        return index < 0 or source[index] == 1

    def usual_axis(self, value: Value) -> int | None:
        """A recurrent layer takes its steps and its states with the batch second."""
        reached = [value] if len(value.shape or ()) == 3 else []
        for each in reached:
            for op, position in each.uses:
                if op.kind in ("LSTM", "GRU", "RNN") and position in (0, 5, 6):
                    return 0 if op.attrs.get("layout") else 1
                if op.kind in ("Identity", "Cast", "Slice", "Split") and len(reached) < _LONGEST_WAY_TO_STATE:
                    reached += op.outputs
        return None


def _carries(op: Op, rank: int, new_rank: int, axis: int) -> int | None:
    """The axis to which a view that names no size takes this one."""
    if op.kind == "Flatten":
        split = op.attrs.get("axis", 1)
        return int(axis >= (split + rank if split < 0 else split))
    if op.kind == "Unsqueeze" and (added := positive_axes(axes_of(op), new_rank)):
        return [each for each in range(new_rank) if each not in added][axis]
    if op.kind == "Squeeze" and (removed := positive_axes(axes_of(op), rank)) and axis not in removed:
        return axis - sum(each < axis for each in removed)
    return None
