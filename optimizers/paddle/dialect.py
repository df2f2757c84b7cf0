"""What both of Paddle's dialects build on: their semantics, joined with the conversions."""

from collections.abc import Mapping, Sequence

from progopt.optimizers.ir import Program
from progopt.optimizers.paddle.semantics import PaddleSemantics


class PaddleDialect(PaddleSemantics):
    def cut(self, program: Program, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        from progopt.optimizers.paddle.cut import cut

        cut(program, self, inputs, outputs)

    def pin(self, program: Program, dims: Mapping[str, int], shapes: Mapping[str, Sequence[int]]) -> None:
        from progopt.optimizers.paddle.pin import pin

        pin(program, self, dims, shapes)
