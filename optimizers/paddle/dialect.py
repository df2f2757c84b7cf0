"""What both of Paddle's dialects build on: their semantics, joined with the conversions."""

from collections.abc import Mapping, Sequence

from progopt.optimizers.ir import Op, Program
from progopt.optimizers.ir.dims import Dim
from progopt.optimizers.ir.rows import Batching
from progopt.optimizers.paddle.batch.demands import equal_sizes
from progopt.optimizers.paddle.semantics import PaddleSemantics


class PaddleDialect(PaddleSemantics):
    def cut(self, program: Program, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        from progopt.optimizers.paddle.cut import cut

        cut(program, self, inputs, outputs)

    def change_batch(self, program: Program, batch: int | str) -> Batching | None:
        from progopt.optimizers.common.batch.change import change_batch
        from progopt.optimizers.paddle.batch.editor import PaddleEditor

        return change_batch(PaddleEditor(program, batch))

    def equal_sizes(self, op: Op) -> Sequence[tuple[Dim, Dim]]:
        return equal_sizes(op)

    def pin(self, program: Program, dims: Mapping[str, int], shapes: Mapping[str, Sequence[int]]) -> None:
        from progopt.optimizers.paddle.pin import pin

        pin(program, self, dims, shapes)
