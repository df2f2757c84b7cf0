"""What a target cannot run of a model."""

from typing import NamedTuple

from progopt.optimizers.ir import Op


class Gap(NamedTuple):
    """Ops of one type that a target cannot run."""

    op_type: str
    detail: str  # Such as "on int64" or "from opset 17". Empty if it lacks the op altogether.
    ops: list[Op]

    def __str__(self) -> str:
        return " ".join(filter(None, [self.op_type, self.detail, f"({len(self.ops)})"]))
