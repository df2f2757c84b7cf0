"""Operands of recurrent layers that only spell out the default."""

from progopt.optimizers.ir import ABSENT, Op
from progopt.optimizers.onnx.facts.elements import uniform
from progopt.optimizers.registry import Family
from progopt.optimizers.rewriter import Rewriter
from progopt.optimizers.targets import Form

family = Family("no-ops", "onnx")

_FIRST_STATES = (5, 6)  # The hidden one, and an LSTM's cell.


@family.rule("LSTM", "GRU", "RNN", makes=Form.OMITTED_STATE)
def drop_zero_state(op: Op, rw: Rewriter) -> None:
    """LSTM(x, W, R, b, initial state of zeros) -> LSTM(x, W, R, b), and the same for GRU and RNN"""
    states = {index: state for index in _FIRST_STATES if (state := op.optional(index))}
    # Converters take both states or neither.
    if states and all(uniform(state) == 0 for state in states.values()):
        rw.set_inputs([(op, index, ABSENT) for index in states])
