import numpy as np
import onnx
import pytest

from progopt.optimizers import driver, registry
from progopt.optimizers.errors import UsageError
from progopt.optimizers.ir.history import History
from progopt.optimizers.ir.order import broken_links
from progopt.optimizers.onnx import NEEDS
from progopt.optimizers.pattern import CONSTANT
from progopt.optimizers.registry import Phase, Step
from progopt.optimizers.rewriter import Settings
from tests.onnx.harness import load, parse

CHAIN = "g (float[N] x) => (float[N] y) { a = Identity(x)  b = Neg(a)  c = Neg(b)  d = Abs(c)  y = Relu(d) }"


def run(steps, text=CHAIN, stop_after=None):
    program, history = load(parse(text)), History(stop_after)
    driver.run(program, steps, Settings(), history)
    assert not broken_links(program)
    return program, history


def planted(function, root):
    return Step("planted", "test", "onnx", Phase.CLEAN, function, (root,))


def test_a_run_can_be_replayed_edit_by_edit():
    edits = run(registry.select("onnx"))[1].edits
    assert edits == ["drop-identity", "drop-double-negation"]
    left = [run(registry.select("onnx"), stop_after=count)[0].op_counts().total() for count in range(3)]
    assert left == [5, 4, 2]


def test_rules_that_never_settle_are_stopped_with_a_warning():
    program, _ = run([planted(lambda op, rw: rw.rebuild(op, *op.inputs), "Abs")])
    assert "did not settle" in program.warnings[0]
    assert program.op_counts().total() == 5


def test_what_a_rule_makes_and_does_not_use_is_dropped():
    def give_up(op, rw):
        rw.op("Add", op.inputs[0], rw.constant([1.0]))

    program, history = run([planted(give_up, "Abs")])
    assert not history.edits
    assert sorted(program.main.vars) == ["a", "b", "c", "d", "x", "y"]


def test_a_replacement_takes_over_the_name():
    program, _ = run([planted(lambda op, rw: rw.op("Sign", op.inputs[0]), "Abs")])
    assert program.main.vars["d"].producer.type == "Sign"


def test_a_long_chain_needs_no_recursion():
    ops = "  ".join(f"v{index + 1} = Identity(v{index})" for index in range(3000))
    program, _ = run(registry.select("onnx"), f"g (float[N] v0) => (float[N] y) {{ {ops}  y = Relu(v3000) }}")
    assert program.op_counts() == {"Relu": 1}


def test_skip_and_only_take_rules_and_families():
    def names(**choice):
        return {step.name for step in registry.select("onnx", **choice)}

    assert "drop-identity" not in names(skip=["no-ops"]) | names(skip=["drop-identity"])
    assert {"drop-identity", "repair-weights"} <= names(only=["no-ops"])
    assert "fold-constants" not in names(only=["no-ops"])
    with pytest.raises(UsageError, match="Did you mean 'drop-identity'"):
        names(skip=["drop-identiy"])


def test_the_checker_finds_a_broken_link():
    program = load(parse(CHAIN))
    program.main.vars["a"].uses.clear()
    assert broken_links(program) == ["Neg that writes 'b' is not among the users of 'a'"]


@pytest.mark.parametrize(("module", "needs"), NEEDS.items())
def test_a_family_that_is_left_unloaded_would_be_idle(module, needs):
    steps = [step for step in registry.steps("onnx") if step.function.__module__.endswith(f"onnx.{module}")]
    other_kinds = frozenset({CONSTANT, "", *(schema.name for schema in onnx.defs.get_all_schemas())} - set(needs))
    assert steps
    for step in steps:
        may_be_tried = not step.roots or any(
            root not in needs and (step.admits is None or step.admits(root, other_kinds)) for root in step.roots
        )
        assert not may_be_tried or set(step.makes) & set(needs), step.name


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("ops", ["y = Mul(x, c)", "y = Add(x, c)", "y = BatchNormalization(x, c, c, c, c)"])
def test_a_signalling_nan_in_a_weight_causes_no_warning(ops):
    model = parse(f"g (float[N,2] z) => (float[] y) {{ x = Add(z, c)  {ops} }}")
    bits = np.array([0x7F800001, 0x3F800000], np.uint32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(bits.view(np.float32), "c"))
    assert driver.run(load(model), registry.select("onnx"), Settings(), History()) == 0
