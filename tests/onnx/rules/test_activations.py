from tests.onnx.harness import KEEPS
from tests.onnx.tables import Graph, Row, repeat, table

# `row` is a constant along the last axis, and `wide` a 3 that adds axes.
MODEL = Graph("float[N,M,4] x, float[N,M,4] z", "float[4] row = {0.1, -0.2, 3, 0.4}, float[1,1,1,1] wide = {3}")


FUSE_CLIP_ROWS = {
    "max then min": Row("Clip", "t = Max(x, #-1.0) y = Min(#2.0, t)"),
    "min then max": Row("Clip", "t = Min(x, #2.0) y = Max(t, #-1.0)", opset=9),
    "relu6": Row("Clip", "t = Max(x, #0.0) y = Min(t, #6.0)"),
    "relu": Row("Relu", "y = Max(#0.0, x)"),
    "one bound": Row(KEEPS, "y = Max(x, #1.0)"),
    "crossed bounds": Row(KEEPS, "t = Min(x, #-1.0) y = Max(t, #2.0)"),
    "bound adds axes": Row(KEEPS, "t = Max(x, #-1.0) y = Min(t, wide)"),
    "bound is a row": Row(KEEPS, "t = Max(x, #-1.0) y = Min(t, row)"),
}


@table(MODEL, FUSE_CLIP_ROWS)
def test_fuse_clip(row):
    row.check("fuse-clip")


FUSE_RECTIFIER_ROWS = {
    "where above": Row("LeakyRelu", "c = Greater(x, #0.0) t = Mul(x, #0.1) y = Where(c, x, t)"),
    "zero on the left": Row("LeakyRelu", "c = Greater(#0.0, x) t = Mul(x, #0.1) y = Where(c, t, x)"),
    "row of slopes": Row("PRelu", "c = LessOrEqual(x, #0.0) t = Mul(row, x) y = Where(c, t, x)"),
    "relu": Row("Relu", "c = Less(x, #0.0) y = Where(c, #0.0, x)"),
    "max": Row("LeakyRelu", "t = Mul(x, #0.2) y = Max(t, x)"),
    "keras": Row("PRelu", "p = Relu(x) n = Neg(x) r = Relu(n) t = Mul(row, r) y = Add(p, t)"),
    "sum with min": Row("LeakyRelu", "p = Relu(x) n = Min(x, #0.0) t = Mul(n, #0.3) y = Add(t, p)"),
    "NaN becomes 0": Row(KEEPS, "c = Greater(x, #0.0) y = Where(c, x, #0.0)"),
    "other threshold": Row(KEEPS, "c = Greater(x, #1.0) t = Mul(x, #0.1) y = Where(c, x, t)"),
    "branches swapped": Row(KEEPS, "c = Greater(x, #0.0) t = Mul(x, #0.1) y = Where(c, t, x)"),
    "tests another": Row(KEEPS, "c = Greater(z, #0.0) t = Mul(x, #0.1) y = Where(c, x, t)"),
    "slope adds axes": Row(KEEPS, "c = Greater(x, #0.0) t = Mul(x, wide) y = Where(c, x, t)"),
    "slope varies": Row(KEEPS, "c = Greater(x, #0.0) t = Mul(x, z) y = Where(c, x, t)"),
    "steep max": Row(KEEPS, "t = Mul(x, #2.0) y = Max(t, x)"),
    "sum of two": Row(KEEPS, "p = Relu(x) n = Min(z, #0.0) t = Mul(n, #0.3) y = Add(t, p)"),
    "the sign of zero shows": Row(KEEPS, like="where above", inverted=True),
    "a slope of zero": Row(KEEPS, {"#0.1": "#0.0"}, like="where above"),
    "an infinite slope": Row(KEEPS, {"#0.1": "#inf"}, like="where above"),
}


@table(MODEL, FUSE_RECTIFIER_ROWS)
def test_fuse_rectifier(row):
    row.check("fuse-rectifier")


RELU6 = "a = Add(x, #3.0) c = Clip(a, #0.0, #6.0)"


FUSE_HARD_SIGMOID_ROWS = {
    "alone": Row("HardSigmoid", f"{RELU6} y = Div(c, #6.0)"),
    "paddle swish": Row("HardSigmoid Mul", f"{RELU6} m = Mul(x, c) y = Div(m, #6.0)"),
    "times a sixth": Row("HardSigmoid Mul", f"{RELU6} m = Mul(x, #0.16666667) y = Mul(c, m)"),
    "gates another": Row("HardSigmoid Mul", f"{RELU6} m = Mul(z, c) y = Div(m, #6.0)"),
    "keras": Row("HardSigmoid", "m = Mul(x, #0.2) a = Add(m, #0.5) y = Clip(a, #0.0, #1.0)"),
    "falling": Row("HardSigmoid", "a = Sub(#3.0, x) c = Clip(a, #0.0, #6.0) y = Div(c, #6.0)"),
    "nearly a sixth": Row(KEEPS, f"{RELU6} y = Mul(c, #0.1667)"),
    "other floor": Row(KEEPS, "a = Add(x, #3.0) c = Clip(a, #1.0, #6.0) y = Div(c, #6.0)"),
    "no ceiling": Row(KEEPS, "a = Add(x, #3.0) c = Clip(a, #0.0) y = Div(c, #6.0)"),
    "shift adds axes": Row(KEEPS, "a = Add(x, wide) c = Clip(a, #0.0, #6.0) y = Div(c, #6.0)"),
    "clip is shared": Row(KEEPS, f"{RELU6} d = Div(c, #6.0) y = Add(c, d)"),
    "plain clip": Row(KEEPS, "y = Clip(x, #0.0, #1.0)"),
    "0.0 is fed": Row(KEEPS, like="falling", fed="#0.0"),
    "an empty range": Row(KEEPS, {"c, #6.0": "c, #0.0"}, like="falling"),
    "falls from a constant that adds axes": Row(KEEPS, {"Sub(#3.0, x)": "Sub(wide, x)"}, like="falling"),
    "three factors": Row(
        KEEPS,
        "a = Add(x, #3.0)  c = Clip(a, #0.0, #6.0)  m = Mul(x, c)  p = Mul(m, z)  y = Div(p, #6.0)",
        inputs="float[N,4] x, float[N,4] z",
        constants="",
        opset=17,
    ),
    "a range below zero": Row(
        KEEPS,
        "a = Add(x, #-3.0)  c = Clip(a, #0.0, #-6.0)  y = Div(c, #-6.0)",
        inputs="float[N,4] x",
        constants="",
        opset=17,
    ),
    "the slope underflows": Row(
        KEEPS,
        "m = Mul(x, #1e-30)  p = Mul(m, #1e-30)  a = Add(p, #0.5)  y = Clip(a, #0.0, #1.0)",
        inputs="float[N,4] x",
        constants="",
        opset=17,
    ),
    "a long product": Row(
        KEEPS,
        "a = Add(x, #3.0)  m0 = Clip(a, #0.0, #6.0)  " + repeat(7, "m{m} = Mul(m{n}, #1.0)") + "  y = Div(m7, #6.0)",
        inputs="float[N,4] x",
        constants="",
        opset=17,
    ),
}


@table(MODEL, FUSE_HARD_SIGMOID_ROWS, opset=12)
def test_fuse_hard_sigmoid(row):
    row.check("fuse-hard-sigmoid")


FUSE_HARD_SWISH_ROWS = {
    "a sixth": Row("HardSwish", "h = HardSigmoid<alpha=0.1666667>(x) y = Mul(h, x)"),
    "old opset": Row(KEEPS, "h = HardSigmoid<alpha=0.1666667>(x) y = Mul(h, x)", opset=13),
    "default slope": Row(KEEPS, "h = HardSigmoid(x) y = Mul(h, x)"),
    "other shift": Row(KEEPS, "h = HardSigmoid<alpha=0.1666667, beta=0.4>(x) y = Mul(h, x)"),
    "gates another": Row(KEEPS, "h = HardSigmoid<alpha=0.1666667>(x) y = Mul(h, z)"),
}


@table(MODEL, FUSE_HARD_SWISH_ROWS, opset=14)
def test_fuse_hard_swish(row):
    row.check("fuse-hard-swish")


ERF = "d = Div(x, #1.4142135) e = Erf(d) a = Add(e, #1.0)"
HALF = "m = Mul(x, a) y = Mul(m, #0.5)"
TANH = f"s = Add(x, k) u = Mul(s, #0.7978846) t = Tanh(u) a = Add(t, #1.0) {HALF}"
FAST = "p = Mul(x, #0.044715) q = Mul(p, x) r = Add(q, #1.0) s = Mul(x, #0.7978846) u = Mul(s, r) t = Tanh(u)"


FUSE_GELU_ROWS = {
    "pytorch": Row("Gelu", f"{ERF} {HALF}"),
    "half first": Row("Gelu", f"{ERF} h = Mul(#0.5, x) y = Mul(h, a)"),
    "half the gate": Row("Gelu", f"{ERF} h = Div(a, #2.0) y = Mul(x, h)"),
    "erfc": Row("Gelu", f"n = Neg(x) d = Mul(n, #0.70710678) e = Erf(d) a = Sub(#1.0, e) {HALF}"),
    "tanh with pow": Row("Gelu", f"p = Pow(x, #3.0) k = Mul(p, #0.044715) {TANH}"),
    "tanh with muls": Row("Gelu", f"q = Mul(x, x) p = Mul(x, q) k = Mul(#0.044715, p) {TANH}"),
    "tanh factored": Row("Gelu", f"{FAST} a = Add(#1.0, t) {HALF}"),
    "old opset": Row(KEEPS, f"{ERF} {HALF}", opset=19),
    "rough root": Row(KEEPS, f"d = Div(x, #1.414) e = Erf(d) a = Add(e, #1.0) {HALF}"),
    "mirrored": Row(KEEPS, f"d = Div(x, #1.4142135) e = Erf(d) a = Sub(#1.0, e) {HALF}"),
    "not halved": Row(KEEPS, f"{ERF} y = Mul(x, a)"),
    "gates another": Row(KEEPS, f"{ERF} m = Mul(z, a) y = Mul(m, #0.5)"),
    "square": Row(KEEPS, f"p = Pow(x, #2.0) k = Mul(p, #0.044715) {TANH}"),
    "other cubic": Row(KEEPS, f"p = Pow(x, #3.0) k = Mul(p, #0.0447) {TANH}"),
    "3.0 is fed": Row(KEEPS, like="tanh with pow", fed="#3.0"),
    "t is an output": Row(KEEPS, like="tanh factored", output="t"),
    "the exponent adds axes": Row(KEEPS, {"Pow(x, #3.0)": "Pow(x, wide)"}, like="tanh with pow"),
    "a quotient for the sum": Row(KEEPS, {"s = Add": "s = Div"}, like="tanh with pow"),
    "terms that meet": Row(
        KEEPS,
        "p = Mul(x, #5.0)  q = Mul(x, #0.70710678)  d = Add(p, q)  e = Erf(d)  a = Add(e, #1.0)  "
        "m = Mul(x, a)  y = Mul(m, #0.5)",
        inputs="float[N,4] x",
        constants="",
        opset=20,
    ),
    "a deep argument": Row(
        KEEPS,
        "d0 = Mul(x, #0.70710678)  "
        + repeat(6, "d{m} = Mul(d{n}, #1.0)")
        + "  e = Erf(d6)  a = Add(e, #1.0)  m = Mul(x, a)  y = Mul(m, #0.5)",
        inputs="float[N,4] x",
        constants="",
        opset=20,
    ),
}


@table(MODEL, FUSE_GELU_ROWS, opset=20)
def test_fuse_gelu(row):
    row.check("fuse-gelu")


FUSE_SWISH_ROWS = {
    "silu": Row("Swish", "s = Sigmoid(x) y = Mul(x, s)"),
    "quick gelu": Row("Swish", "m = Mul(x, #1.702) s = Sigmoid(m) y = Mul(s, x)"),
    "old opset": Row(KEEPS, "s = Sigmoid(x) y = Mul(x, s)", opset=23),
    "no kernel": Row(KEEPS, "s = Sigmoid(x) y = Mul(x, s)", opset=25),
    "gates another": Row(KEEPS, "s = Sigmoid(x) y = Mul(z, s)"),
    "the slope underflows": Row(
        KEEPS,
        "m = Mul(x, #1e-30)  p = Mul(m, #1e-30)  s = Sigmoid(p)  y = Mul(s, x)",
        inputs="float[N,4] x",
        constants="",
        opset=24,
    ),
}


@table(MODEL, FUSE_SWISH_ROWS, opset=24)
def test_fuse_swish(row):
    row.check("fuse-swish")


SOFTPLUS = "e = Exp(x) a = Add(e, #1.0) s = Log(a)"


FUSE_MISH_ROWS = {
    "softplus": Row("Mish", "s = Softplus(x) t = Tanh(s) y = Mul(x, t)"),
    "spelled out": Row("Mish", f"{SOFTPLUS} t = Tanh(s) y = Mul(t, x)"),
    "old opset": Row(KEEPS, "s = Softplus(x) t = Tanh(s) y = Mul(x, t)", opset=17),
    "plus two": Row(KEEPS, "e = Exp(x) a = Add(e, #2.0) s = Log(a) t = Tanh(s) y = Mul(t, x)"),
    "gates another": Row(KEEPS, "s = Softplus(x) t = Tanh(s) y = Mul(z, t)"),
}


@table(MODEL, FUSE_MISH_ROWS, opset=18)
def test_fuse_mish(row):
    row.check("fuse-mish")


FUSE_SOFTPLUS_ROWS = {
    "threshold": Row("Softplus", f"{SOFTPLUS} c = Greater(x, #20.0) y = Where(c, x, s)"),
    "pytorch": Row("Softplus", "s = Softplus(x) c = Greater(x, #20.0) y = Where(c, x, s)"),
    "stable sum": Row("Softplus", "b = Abs(x) n = Neg(b) s = Softplus(n) r = Relu(x) y = Add(r, s)"),
    "sum of two": Row(KEEPS, "b = Abs(z) n = Neg(b) s = Softplus(n) r = Relu(x) y = Add(r, s)"),
    "low threshold": Row(KEEPS, f"{SOFTPLUS} c = Greater(x, #2.0) y = Where(c, x, s)"),
    "overflows": Row(KEEPS, f"{SOFTPLUS} c = Greater(x, #100.0) y = Where(c, x, s)"),
    "another branch": Row(KEEPS, f"{SOFTPLUS} c = Greater(x, #20.0) y = Where(c, z, s)"),
    "float16": Row(KEEPS, like="threshold", half=True),
}


@table(MODEL, FUSE_SOFTPLUS_ROWS)
def test_fuse_softplus(row):
    row.check("fuse-softplus")


def softmax(peak, total):
    return f"m = ReduceMax{peak} d = Sub(x, m) e = Exp(d) s = ReduceSum{total} y = Div(e, s)"


FUSE_SOFTMAX_ROWS = {
    "last axis": Row("Softmax", softmax("(x, [-1])", "(e, [-1])")),
    "middle axis": Row("Softmax", softmax("(x, [1])", "(e, [1])")),
    "old, last axis": Row("Softmax", softmax("<axes=[2]>(x)", "<axes=[-1]>(e)"), opset=11),
    "old, middle axis": Row(KEEPS, softmax("<axes=[1]>(x)", "<axes=[1]>(e)"), opset=11),
    "two axes": Row(KEEPS, softmax("(x, [-1])", "(e, [1])")),
    "peak of another": Row(KEEPS, softmax("(z, [-1])", "(e, [-1])")),
    "drops the axis": Row(KEEPS, softmax("(x, [-1])", "<keepdims=0>(e, [-1])")),
    "Exp may overflow": Row(KEEPS, "e = Exp(x) s = ReduceSum(e, [-1]) y = Div(e, s)"),
    "[-1] is fed": Row(KEEPS, like="last axis", fed="[-1]"),
    "e is an output": Row(KEEPS, like="last axis", output="e"),
    "both over two axes": Row(
        KEEPS,
        "m = ReduceMax(x, [1, 2])  d = Sub(x, m)  e = Exp(d)  s = ReduceSum(e, [1, 2])  y = Div(e, s)",
        inputs="float[N,3,4] x",
        constants="",
        opset=18,
    ),
}


@table(MODEL, FUSE_SOFTMAX_ROWS, opset=18)
def test_fuse_softmax(row):
    row.check("fuse-softmax")


HARD_SWISH = "a = Add(x, #3.0) r = Max(a, #0.0) c = Min(r, #6.0) m = Mul(x, c) y = Div(m, #6.0)"
TYPES_ROWS = {
    "float": Row("HardSwish"),
    "double": Row(KEEPS, {"float": "double"}, dtype="double"),
    "the sign of zero shows": Row(KEEPS, inverted=True),
}


@table(MODEL._replace(ops=HARD_SWISH), TYPES_ROWS)
def test_only_types_that_the_runtime_has(row):
    row.check("activations")
