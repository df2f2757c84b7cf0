"""The ONNX dialect: the standard, joined with the analysis and the conversions."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING

from progopt.optimizers.ir import Op, Program
from progopt.optimizers.ir.dialect import Sensitivity
from progopt.optimizers.ir.dims import Dim
from progopt.optimizers.ir.history import History
from progopt.optimizers.onnx.facts.demands import equal_sizes
from progopt.optimizers.onnx.facts.rounding import QUANTIZERS, sensitivity
from progopt.optimizers.onnx.match.forms import FORM_OF
from progopt.optimizers.onnx.model.semantics import OnnxSemantics
from progopt.optimizers.onnx.model.tidy import tidy
from progopt.optimizers.registry import Step
from progopt.optimizers.rewriter import Rewriter, Settings
from progopt.optimizers.targets import Target

if TYPE_CHECKING:
    from progopt.optimizers.ir.rows import Batching
    from progopt.optimizers.targets.gap import Gap


class OnnxDialect(OnnxSemantics):
    """Its imports are late, so that a run pays only for what it uses."""

    quantizers = QUANTIZERS
    kinds_with_forms = FORM_OF.keys()

    def sensitivity(self, program: Program) -> Sensitivity:
        return sensitivity(program)

    def form_of(self, op: Op) -> str | None:
        return FORM_OF[op.kind](op) if op.kind in FORM_OF else None

    def analyze(self, program: Program) -> None:
        from progopt.optimizers.onnx.facts.shapes.analysis import Analysis

        self.sort()
        self.analysis = Analysis(program, self, self.analysis)
        self.analysis.run()

    def anticipate(self, rw: Rewriter) -> None:
        from progopt.optimizers.onnx.folding.evaluate import start_runtime_if_needed

        start_runtime_if_needed(rw)

    def annotate(self, op: Op) -> None:
        if self.analysis:
            self.analysis.infer(op)

    def finish(self, program: Program) -> None:
        self.is_edited = True
        tidy(program)

    def cut(self, program: Program, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        from progopt.optimizers.onnx.convert.cut import cut

        cut(program, inputs, outputs)

    def pin(self, program: Program, dims: Mapping[str, int], shapes: Mapping[str, Sequence[int]]) -> None:
        from progopt.optimizers.onnx.convert.pin import pin

        pin(program, dims, shapes)

    def change_batch(self, program: Program, batch: int | str) -> Batching | None:
        from progopt.optimizers.common.batch.change import change_batch
        from progopt.optimizers.onnx.convert.batch.editor import OnnxEditor

        return change_batch(OnnxEditor(program, batch))

    def equal_sizes(self, op: Op) -> Sequence[tuple[Dim, Dim]]:
        return equal_sizes(op)

    def convert_opset(self, program: Program, opset: int) -> None:
        from progopt.optimizers.onnx.convert.opset import convert_opset

        convert_opset(program, opset)

    def ops_beyond(self, program: Program, opset: int) -> frozenset[str] | None:
        from progopt.optimizers.onnx.convert.opset import ops_beyond

        return ops_beyond(program, opset)

    def lower(self, program: Program, steps: Sequence[Step], settings: Settings, history: History) -> None:
        from progopt.optimizers.onnx.lower.schedule import lower

        lower(program, steps, settings, history)

    def gaps(self, program: Program, target: Target) -> list[Gap]:
        from progopt.optimizers.onnx.lower.gaps import gaps

        return gaps(program, target)

    def follow_ops(self, program: Program, names: Sequence[str]) -> Callable[[Program], set[Op]]:
        from progopt.optimizers.onnx.convert.kept import KeptOps

        return KeptOps(program, names).find

    def convert_to_fp16(
        self, program: Program, keep: Collection[Op] = (), seen: Mapping[str, tuple[float, float]] | None = None
    ) -> None:
        from progopt.optimizers.onnx.convert.fp16 import convert_to_fp16

        convert_to_fp16(program, keep, seen)

    def close(self) -> None:
        if self.folder:
            self.folder.close()
