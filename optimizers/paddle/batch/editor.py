"""What `--batch` needs to know of a Paddle program."""

from __future__ import annotations

from functools import partial

from progopt.optimizers.common.batch.flows import UNKNOWN_OP, Flow, Obstacle, View, dims_of
from progopt.optimizers.ir import Op, Tensor, Value
from progopt.optimizers.paddle import constants
from progopt.optimizers.paddle.batch.ops import FLOWS, first, main_results
from progopt.optimizers.paddle.batch.writer import Writer
from progopt.optimizers.paddle.signatures import attribute, is_training, operand, plain_name, shape_kind

_RANDOM = ("gaussian", "uniform", "rand", "truncated_gaussian", "bernoulli", "multinomial", "poisson", "exponential")


class PaddleEditor(Writer):
    def reads(self, op: Op) -> list[Value]:
        """PIR packs operands into a list. The op that takes the list stands for the one that packs it."""
        if op.type == "0.combine" and op.output.only_user and not op.output.only_user.blocks:
            return []
        if op.type == "fetch":  # It declares nothing.
            return []
        lists = {
            value: value.producer.inputs for value in op.inputs if value.producer and value.producer.type == "0.combine"
        }
        return [part for value in op.reads() for part in lists.get(value, [value])]

    def constant(self, value: Value) -> Tensor | None:
        return constants.constant(value)

    def describe(self, op: Op) -> Flow | View:
        kind = shape_kind(op) or ("" if op.blocks or op.kind else f"plain {plain_name(op)}")
        if is_training(op, kind):
            raise Obstacle("is in training mode")
        if kind in ("reshape", "flatten", "flatten2", "squeeze", "unsqueeze"):
            source, squeezed = dims_of(operand(op)), []
            if kind == "squeeze":
                axes = constants.integers(op, "AxesTensor", "axes") or range(len(source))
                squeezed = [axis % len(source) for axis in axes if source[axis] == 1]
            found: Flow | View = View(
                first(op, ()), squeezed, partial(_carries, op, len(source), len(dims_of(op.output)))
            )
            followed = [op.output]
        elif describe := FLOWS.get(kind):
            found = flow = describe(op, self)
            followed = [value for value, _ in flow.results] if kind != "shape" else op.outputs
        else:
            raise Obstacle(UNKNOWN_OP)
        if any(value.uses and value not in followed and not value.persistable for value in main_results(op)):
            raise Obstacle(UNKNOWN_OP)
        return found

    def is_random(self, op: Op) -> bool:
        inner = [each for block in op.blocks for each in block.walk()]
        return any(plain_name(each).startswith(_RANDOM) for each in (op, *inner))

    def is_even_along(self, op: Op, axis: int) -> bool:
        if op.kind not in ("expand", "tile"):
            return shape_kind(op) in ("full", "full_with_tensor")
        source = dims_of(operand(op))
        index = axis - len(dims_of(op.output)) + len(source)
        return index < 0 or source[index] == 1

    def usual_axis(self, value: Value) -> int | None:
        """A recurrent layer takes its steps and its states with the batch second."""
        readers = [each for op in value.users for each in (op.output.users if op.type == "0.combine" else [op])]
        return 1 if len(value.shape or ()) == 3 and any(plain_name(op) == "rnn" for op in readers) else None


def _carries(op: Op, rank: int, new_rank: int, axis: int) -> int | None:
    """The axis to which a view that names no size takes this one."""
    kind = plain_name(op)
    if kind == "flatten":
        start, stop = (attribute(op, name) % rank for name in ("start_axis", "stop_axis"))
        return min(axis, start) if axis <= stop else axis - stop + start
    if kind not in ("squeeze", "unsqueeze") or not (axes := constants.integers(op, "AxesTensor", "axes")):
        return None
    if kind == "unsqueeze":
        for count, added in enumerate(axes, rank + 1):
            axis += added % count <= axis
        return axis
    removed = {each % rank for each in axes}
    return None if axis in removed or len(removed) != rank - new_rank else axis - sum(each < axis for each in removed)
