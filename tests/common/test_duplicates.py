import numpy as np
from onnx import numpy_helper

import progopt
from tests.onnx.harness import KEEPS, check_rule, load, parse
from tests.onnx.tables import Row, table

SHARE_EQUAL_WEIGHTS = """
g (float[N,2] x) => (float[] y) <float[2] a = {0, 2}, float[2] b = {0, 2}> {
    t = Add(x, a)  y = Div(t, b)
}
"""
SHARE_EQUAL_WEIGHTS_ROWS = {
    "equal": Row("Add Div"),
    "with a NaN": Row("Add Div", {"{0, 2}": "{nan, 2}"}),
    "IR 3": Row("Add Div", opset=9, ir_version=3),
    "a Constant": Row(
        "Add Div", {", float[2] b = {0, 2}": "", "y = Div": "b = Constant<value_floats = [0.0, 2.0]>()  y = Div"}
    ),
    "a Constant in a branch": Row(
        "Add If Div",
        {", float[2] b = {0, 2}": "", "y = Div": "b = Constant<value_floats = [0.0, 2.0]>()  y = Div"},
        nested=2,
    ),
    "one is an output": Row("Add Div", output="b"),
    "the sign of a zero": Row(KEEPS, {"b = {0": "b = {-0.0"}),
    "another shape": Row(KEEPS, {"[2] b": "[1,2] b"}),
    "overridable": Row(KEEPS, {"x) =>": "x, float[2] b) =>"}),
    "portable": Row("Add Div", like="with a NaN", target="portable"),
    "the twin is unread": Row(KEEPS, {"Add(x, a)": "Add(x, x)"}, like="with a NaN"),
    "a quantizer's scales for portable": Row(
        KEEPS,
        "p = QuantizeLinear(x, a)  q = QuantizeLinear(x, b)  s = Max(p, q)  y = Cast<to=1>(s)",
        inputs="float[N] x",
        constants="float a = {2}, float b = {2}",
        target="portable",
    ),
    "a quantizer's scales": Row(
        "QuantizeLinear QuantizeLinear Max Cast",
        "p = QuantizeLinear(x, a)  q = QuantizeLinear(x, b)  s = Max(p, q)  y = Cast<to=1>(s)",
        inputs="float[N] x",
        constants="float a = {2}, float b = {2}",
    ),
    "a Constant after a branch": Row(
        KEEPS,
        {
            " <float[2] a = {0, 2}, float[2] b = {0, 2}>": "",
            "x) =>": "x, bool c) =>",
            "t = Add(x, a)": "t = If(c) <then_branch = p () => (float[] u) <float[2] a = {0, 2}> { u = Add(x, a) }, "
            "else_branch = q () => (float[] v) { v = Neg(x) }> b = Constant<value_floats = [0.0, 2.0]>()",
        },
    ),
}


@table(SHARE_EQUAL_WEIGHTS, SHARE_EQUAL_WEIGHTS_ROWS)
def test_share_equal_weights(row):
    row.check("share-equal-weights")


def test_large_weights_that_begin_alike_are_compared_in_full():
    source = parse("g (float[N,1] x) => (float[] y) { y = Sum(x, a, b, c, d) }")
    for name, last in zip("abcd", (1, 2, 1, 2), strict=True):
        source.graph.initializer.append(numpy_helper.from_array(np.float32([0] * 4000 + [last]), name))
    result = check_rule("share-equal-weights", source, "Sum")
    assert result.graph.node[0].input == ["x", "a", "b", "a", "b"]


SHARE_EQUAL_OPS = """
g (float[N,2] x) => (float[] y) <float c = {2}, float d = {2}> {
    a = Elu<alpha = 0.0>(x)  b = Elu<alpha = 0.0>(x)  y = Div(a, b)
}
"""
SHARE_EQUAL_OPS_ROWS = {
    "equal": Row("Elu Div"),
    "constants by value": Row(
        "Mul Div", {"a = Elu<alpha = 0.0>(x)": "a = Mul(x, c)", "Elu<alpha = 0.0>(x)": "Mul(x, d)"}
    ),
    "swapped factors": Row("Mul Div", {"a = Elu<alpha = 0.0>(x)": "a = Mul(x, c)", "Elu<alpha = 0.0>(x)": "Mul(c, x)"}),
    "swapped terms": Row(KEEPS, {"a = Elu<alpha = 0.0>(x)": "a = Sub(x, c)", "Elu<alpha = 0.0>(x)": "Sub(c, x)"}),
    "a default spelled out": Row(
        "Flatten Div", {"a = Elu<alpha = 0.0>": "a = Flatten", "Elu<alpha = 0.0>": "Flatten<axis = 1>"}
    ),
    "not the default": Row(KEEPS, {"a = Elu<alpha = 0.0>": "a = Flatten", "Elu<alpha = 0.0>": "Flatten<axis = 0>"}),
    "a chain at once": Row("Elu Neg Div", {"y = Div(a, b)": "p = Neg(a)  q = Neg(b)  y = Div(p, q)"}),
    "other results": Row(
        "Split Div",
        {"a = Elu<alpha = 0.0>": "a, p = Split<axis = 1>", "b = Elu<alpha = 0.0>": "q, b = Split<axis = 1>"},
    ),
    "the second is in a branch": Row("Elu If Div", nested=2),
    "the second is an output": Row("Elu Div", output="b"),
    "both are outputs": Row("Elu Identity Div", {"float[] y": "float[] y, float[] a, float[] b"}),
    "the sign of an attribute": Row(KEEPS, {"b = Elu<alpha = 0": "b = Elu<alpha = -0"}),
    "an overridable constant": Row(
        KEEPS,
        {"a = Elu<alpha = 0.0>(x)": "a = Mul(x, c)", "Elu<alpha = 0.0>(x)": "Mul(x, d)", "x) =>": "x, float d) =>"},
    ),
    "another number of results": Row(
        KEEPS, {"a = Elu<alpha = 0.0>": "a, p = Split<axis = 1>", "Elu<alpha = 0.0>": "Split<axis = 1>"}
    ),
    "random": Row(KEEPS, {"Elu<alpha = 0.0>": "RandomUniformLike"}),
    "quantization pairs": Row(KEEPS, {"float[N,2] x": "int8[N,2] x", "Elu<alpha = 0.0>(x)": "DequantizeLinear(x, c)"}),
    "the twin is unread": Row(KEEPS, {"Div(a, b)": "Div(a, x)"}, like="constants by value"),
    "equal Constants": Row(
        KEEPS,
        "a = Constant<value = float {1}>()  b = Constant<value = float {1}>()  y = Sum(x, a, b)",
        inputs="float[N] x",
    ),
    "equal tensors as attributes": Row(
        "ConstantOfShape Add",
        "a = ConstantOfShape<value = float[1] {1}>(x)  b = ConstantOfShape<value = float[1] {1}>(x)  y = Add(a, b)",
        inputs="int64[1] x",
    ),
    "zeros of two signs in a list": Row(
        KEEPS, "a = Constant<value_floats=[0.0]>()  y = Add(x, a)", inputs="float[N,1] x"
    ),
}


@table(SHARE_EQUAL_OPS, SHARE_EQUAL_OPS_ROWS)
def test_share_equal_ops(row):
    row.check("share-equal-ops")


def test_ops_of_two_branches_are_not_shared():
    model = """g (float[N] x, bool c) => (float[] y) {
        t = If(c) <then_branch = a () => (float[] p) { p = Neg(x) }, else_branch = b () => (float[] q) { q = Neg(x) }>
        u = Neg(x)  y = Add(t, u)
    }"""
    check_rule("share-equal-ops", model, KEEPS)


def test_ops_on_large_weights_that_begin_alike_are_not_shared():
    source = parse("g (float[N,1] x) => (float[] y) { s = Add(x, a) t = Add(x, b) y = Mul(s, t) }")
    for name, last in zip("ab", (1, 2), strict=True):
        source.graph.initializer.append(numpy_helper.from_array(np.float32([0] * 4000 + [last]), name))
    check_rule("share-equal-ops", source, KEEPS)


def test_each_shared_op_is_counted():
    program = load(parse("g (float[N] x) => (float[] y) { a = Neg(x) b = Neg(x) c = Neg(x) y = Sum(a, b, c) }"))
    assert progopt.apply_pass(program, "share-equal-ops") == 2
