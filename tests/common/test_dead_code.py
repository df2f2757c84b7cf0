import pytest

import progopt
from tests.onnx.harness import KEEPS, load, optimize, parse
from tests.onnx.tables import Row, table

BRANCHES = "If(c) <then_branch = a () => (float[] p) { p = Abs(d) }, else_branch = b () => (float[] q) { q = Neg(d) }>"


REMOVE_DEAD_OPS = "g (float[N] x, bool c) => (float[] y) { d = Exp(x)  e = Neg(d)  y = Relu(x) }"
REMOVE_DEAD_OPS_ROWS = {
    "a dead chain": Row("Relu"),
    "in a branch": Row("If Relu", nested=3),
    "a dead If": Row("Relu", {"Neg(d)": BRANCHES}),
    "the last op stays": Row("Exp", {"  y = Relu(x)": "", "float[] y": "float[N] x"}),
    "an output": Row(KEEPS, output="e"),
    "read by a branch": Row(KEEPS, {"Relu(x)": "Relu(e)"}, nested=1),
    "the last op of a branch goes": Row(
        "Exp If Neg", {"y = Relu(x)": f"y = {BRANCHES}", "(float[] p)": "(float[] w) <float w = {2}>"}
    ),
}


@table(REMOVE_DEAD_OPS, REMOVE_DEAD_OPS_ROWS)
def test_remove_dead_ops(row):
    row.check("remove-dead-ops")


def test_an_unknown_op_may_have_effects():
    source = parse("g (float[N] x) => (float[] y) { d = Exp(x)  e = local.Print(d)  y = Relu(x) }")
    assert optimize(source, "dead-code") == (source, [])
    del source.graph.node[1].output[:]
    assert optimize(source, "dead-code") == (source, [])


REMOVE_UNUSED_VARS = "g (float[N] x) => (float[] y) <float w = {2}> { y = Relu(x) }"
REMOVE_UNUSED_VARS_ROWS = {
    "a weight": Row("Relu"),
    "IR 3": Row("Relu", opset=9, ir_version=3),
    "a Constant": Row("Relu", {"<float w = {2}> {": "{ w = Constant<value_float = 2.0>()"}),
    "a default": Row(KEEPS, {"x) =>": "x, float w) =>"}),
    "an output": Row(KEEPS, output="w"),
    "read by a branch": Row(KEEPS, {"Relu(x)": "Mul(x, w)"}, nested=1),
    "a Constant of an opset that is too old": Row(KEEPS, like="a Constant", opset=6, broken=True),
    "a Constant that is the last op": Row(KEEPS, {"y = Relu(x)": "", "float[] y": "float[N] x"}, like="a Constant"),
}


@table(REMOVE_UNUSED_VARS, REMOVE_UNUSED_VARS_ROWS)
def test_remove_unused_vars(row):
    row.check("remove-unused-vars")


@pytest.mark.parametrize("keep", [["kept"], "kept"])
def test_variables_can_be_kept_by_name(keep):
    program = load(parse("g (float[N] x) => (float[] y) <float kept = {2}, float k = {3}> { y = Relu(x) }"))
    progopt.apply_pass(program, "remove-unused-vars", keep=keep)
    assert set(program.main.vars) == {"x", "y", "kept"}
