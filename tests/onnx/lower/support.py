"""Tables of lowerings. A row names the rule that must fire, or with `keeps` the one that must not."""

from typing import NamedTuple

import numpy as np
import onnx
import pytest

from progopt.optimizers import registry, targets
from progopt.optimizers.ir.history import History
from progopt.optimizers.ir.order import broken_links
from progopt.optimizers.registry import Phase
from progopt.optimizers.rewriter import Settings
from tests.onnx.harness import assert_same_outputs, assert_valid, feeds, load, op_types, parse, serialize
from tests.onnx.tables import model_text


class Case(NamedTuple):
    rule: str
    inputs: str
    ops: str
    constants: str = ""
    opset: int = 17
    lacks: str = ""  # Op types. By default that of the last op, unless the table has a target.
    keeps: bool = False
    condition: str = ""  # A word of what the user must be told. Such a model gets finite inputs.

    def model(self):
        text = model_text(self.inputs, self.constants, self.ops).replace("float[] ", "")
        return onnx.shape_inference.infer_shapes(parse(text, self.opset))


def cases(rows):
    return pytest.mark.parametrize("case", rows.values(), ids=list(rows))


def lowered(model, target):
    """With the rules that only remove ops, and so cannot hide what a lowering wrote."""
    program, history = load(model), History()
    steps = [step for step in registry.select("onnx") if step.phase is Phase.LOWER or step.family == "dead-code"]
    program.dialect.lower(program, steps, Settings(target=target), history)
    assert not broken_links(program)
    assert not any("settle" in warning for warning in program.warnings)
    return onnx.ModelProto.FromString(serialize(program)), program, history.edits


def finite_feeds(model):
    return [feed for feed in feeds(model) if all(data.size and np.isfinite(data).all() for data in feed.values())]


def check(case, target=None):
    source = case.model()
    if target is None:
        lacks = frozenset(case.lacks.split() or op_types(source)[-1:])
        target = targets.FEWEST_OPS._replace(name="device", table="device.toml", lacks=lacks)
    result, program, fired = lowered(source, target)
    assert (case.rule in fired) != case.keeps
    assert_valid(result)
    conditions = [warning for warning in program.warnings if "only if" in warning]
    aborts_when_empty = {"Einsum", "GRU", "LSTM"} & set(op_types(source))
    assert_same_outputs(source, result, finite_feeds(source) if conditions or aborts_when_empty else None)
    if not case.keeps:
        assert not program.dialect.gaps(program, target)
        assert any(case.condition in each for each in conditions) if case.condition else not conditions
    return result
