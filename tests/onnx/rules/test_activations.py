import pytest

from tests.onnx.harness import KEEPS, check_rule
from tests.onnx.rules.spelling import graph, table


def model(body, dtype="float"):
    """`row` is a constant along the last axis, and `wide` a 3 that adds axes."""
    constants = f"{dtype}[4] row = {{0.1, -0.2, 3, 0.4}}, {dtype}[1,1,1,1] wide = {{3}}"
    return graph(f"{dtype}[N,M,4] x, {dtype}[N,M,4] z", body, constants, dtype)


@table({
    "max then min":    ("Clip", 17, "t = Max(x, #-1) y = Min(#2, t)"),
    "min then max":    ("Clip", 9,  "t = Min(x, #2) y = Max(t, #-1)"),
    "relu6":           ("Clip", 17, "t = Max(x, #0) y = Min(t, #6)"),
    "relu":            ("Relu", 17, "y = Max(#0, x)"),
    "one bound":       (KEEPS,  17, "y = Max(x, #1)"),
    "crossed bounds":  (KEEPS,  17, "t = Min(x, #-1) y = Max(t, #2)"),
    "bound adds axes": (KEEPS,  17, "t = Max(x, #-1) y = Min(t, wide)"),
    "bound is a row":  (KEEPS,  17, "t = Max(x, #-1) y = Min(t, row)"),
})  # fmt: skip
def test_fuse_clip(expected, opset, body):
    check_rule("fuse-clip", model(body), expected, opset=opset)


@table({
    "where above":      ("LeakyRelu", 17, "c = Greater(x, #0) t = Mul(x, #0.1) y = Where(c, x, t)"),
    "zero on the left": ("LeakyRelu", 17, "c = Greater(#0, x) t = Mul(x, #0.1) y = Where(c, t, x)"),
    "row of slopes":    ("PRelu",     17, "c = LessOrEqual(x, #0) t = Mul(row, x) y = Where(c, t, x)"),
    "relu":             ("Relu",      17, "c = Less(x, #0) y = Where(c, #0, x)"),
    "max":              ("LeakyRelu", 17, "t = Mul(x, #0.2) y = Max(t, x)"),
    "keras":            ("PRelu",     17, "p = Relu(x) n = Neg(x) r = Relu(n) t = Mul(row, r) y = Add(p, t)"),
    "sum with min":     ("LeakyRelu", 17, "p = Relu(x) n = Min(x, #0) t = Mul(n, #0.3) y = Add(t, p)"),
    "NaN becomes 0":    (KEEPS,       17, "c = Greater(x, #0) y = Where(c, x, #0)"),
    "other threshold":  (KEEPS,       17, "c = Greater(x, #1) t = Mul(x, #0.1) y = Where(c, x, t)"),
    "branches swapped": (KEEPS,       17, "c = Greater(x, #0) t = Mul(x, #0.1) y = Where(c, t, x)"),
    "tests another":    (KEEPS,       17, "c = Greater(z, #0) t = Mul(x, #0.1) y = Where(c, x, t)"),
    "slope adds axes":  (KEEPS,       17, "c = Greater(x, #0) t = Mul(x, wide) y = Where(c, x, t)"),
    "slope varies":     (KEEPS,       17, "c = Greater(x, #0) t = Mul(x, z) y = Where(c, x, t)"),
    "steep max":        (KEEPS,       17, "t = Mul(x, #2) y = Max(t, x)"),
    "sum of two":       (KEEPS,       17, "p = Relu(x) n = Min(z, #0) t = Mul(n, #0.3) y = Add(t, p)"),
})  # fmt: skip
def test_fuse_rectifier(expected, opset, body):
    check_rule("fuse-rectifier", model(body), expected, opset=opset)


RELU6 = "a = Add(x, #3) c = Clip(a, #0, #6)"


@table({
    "alone":           ("HardSigmoid",     12, f"{RELU6} y = Div(c, #6)"),
    "paddle swish":    ("HardSigmoid Mul", 12, f"{RELU6} m = Mul(x, c) y = Div(m, #6)"),
    "times a sixth":   ("HardSigmoid Mul", 12, f"{RELU6} m = Mul(x, #0.16666667) y = Mul(c, m)"),
    "gates another":   ("HardSigmoid Mul", 12, f"{RELU6} m = Mul(z, c) y = Div(m, #6)"),
    "keras":           ("HardSigmoid",     12, "m = Mul(x, #0.2) a = Add(m, #0.5) y = Clip(a, #0, #1)"),
    "falling":         ("HardSigmoid",     12, "a = Sub(#3, x) c = Clip(a, #0, #6) y = Div(c, #6)"),
    "nearly a sixth":  (KEEPS,             12, f"{RELU6} y = Mul(c, #0.1667)"),
    "other floor":     (KEEPS,             12, "a = Add(x, #3) c = Clip(a, #1, #6) y = Div(c, #6)"),
    "no ceiling":      (KEEPS,             12, "a = Add(x, #3) c = Clip(a, #0) y = Div(c, #6)"),
    "shift adds axes": (KEEPS,             12, "a = Add(x, wide) c = Clip(a, #0, #6) y = Div(c, #6)"),
    "clip is shared":  (KEEPS,             12, f"{RELU6} d = Div(c, #6) y = Add(c, d)"),
    "plain clip":      (KEEPS,             12, "y = Clip(x, #0, #1)"),
})  # fmt: skip
def test_fuse_hard_sigmoid(expected, opset, body):
    check_rule("fuse-hard-sigmoid", model(body), expected, opset=opset)


@table({
    "a sixth":       ("HardSwish", 14, "h = HardSigmoid<alpha=0.1666667>(x) y = Mul(h, x)"),
    "old opset":     (KEEPS,       13, "h = HardSigmoid<alpha=0.1666667>(x) y = Mul(h, x)"),
    "default slope": (KEEPS,       14, "h = HardSigmoid(x) y = Mul(h, x)"),
    "other shift":   (KEEPS,       14, "h = HardSigmoid<alpha=0.1666667, beta=0.4>(x) y = Mul(h, x)"),
    "gates another": (KEEPS,       14, "h = HardSigmoid<alpha=0.1666667>(x) y = Mul(h, z)"),
})  # fmt: skip
def test_fuse_hard_swish(expected, opset, body):
    check_rule("fuse-hard-swish", model(body), expected, opset=opset)


ERF = "d = Div(x, #1.4142135) e = Erf(d) a = Add(e, #1)"
HALF = "m = Mul(x, a) y = Mul(m, #0.5)"
TANH = f"s = Add(x, k) u = Mul(s, #0.7978846) t = Tanh(u) a = Add(t, #1) {HALF}"
FAST = "p = Mul(x, #0.044715) q = Mul(p, x) r = Add(q, #1) s = Mul(x, #0.7978846) u = Mul(s, r) t = Tanh(u)"


@table({
    "pytorch":        ("Gelu", 20, f"{ERF} {HALF}"),
    "half first":     ("Gelu", 20, f"{ERF} h = Mul(#0.5, x) y = Mul(h, a)"),
    "half the gate":  ("Gelu", 20, f"{ERF} h = Div(a, #2) y = Mul(x, h)"),
    "erfc":           ("Gelu", 20, f"n = Neg(x) d = Mul(n, #0.70710678) e = Erf(d) a = Sub(#1, e) {HALF}"),
    "tanh with pow":  ("Gelu", 20, f"p = Pow(x, #3) k = Mul(p, #0.044715) {TANH}"),
    "tanh with muls": ("Gelu", 20, f"q = Mul(x, x) p = Mul(x, q) k = Mul(#0.044715, p) {TANH}"),
    "tanh factored":  ("Gelu", 20, f"{FAST} a = Add(#1, t) {HALF}"),
    "old opset":      (KEEPS,  19, f"{ERF} {HALF}"),
    "rough root":     (KEEPS,  20, f"d = Div(x, #1.414) e = Erf(d) a = Add(e, #1) {HALF}"),
    "mirrored":       (KEEPS,  20, f"d = Div(x, #1.4142135) e = Erf(d) a = Sub(#1, e) {HALF}"),
    "not halved":     (KEEPS,  20, f"{ERF} y = Mul(x, a)"),
    "gates another":  (KEEPS,  20, f"{ERF} m = Mul(z, a) y = Mul(m, #0.5)"),
    "square":         (KEEPS,  20, f"p = Pow(x, #2) k = Mul(p, #0.044715) {TANH}"),
    "other cubic":    (KEEPS,  20, f"p = Pow(x, #3) k = Mul(p, #0.0447) {TANH}"),
})  # fmt: skip
def test_fuse_gelu(expected, opset, body):
    check_rule("fuse-gelu", model(body), expected, opset=opset)


@table({
    "silu":          ("Swish", 24, "s = Sigmoid(x) y = Mul(x, s)"),
    "quick gelu":    ("Swish", 24, "m = Mul(x, #1.702) s = Sigmoid(m) y = Mul(s, x)"),
    "old opset":     (KEEPS,   23, "s = Sigmoid(x) y = Mul(x, s)"),
    "no kernel":     (KEEPS,   25, "s = Sigmoid(x) y = Mul(x, s)"),
    "gates another": (KEEPS,   24, "s = Sigmoid(x) y = Mul(z, s)"),
})  # fmt: skip
def test_fuse_swish(expected, opset, body):
    check_rule("fuse-swish", model(body), expected, opset=opset)


SOFTPLUS = "e = Exp(x) a = Add(e, #1) s = Log(a)"


@table({
    "softplus":      ("Mish", 18, "s = Softplus(x) t = Tanh(s) y = Mul(x, t)"),
    "spelled out":   ("Mish", 18, f"{SOFTPLUS} t = Tanh(s) y = Mul(t, x)"),
    "old opset":     (KEEPS,  17, "s = Softplus(x) t = Tanh(s) y = Mul(x, t)"),
    "plus two":      (KEEPS,  18, "e = Exp(x) a = Add(e, #2) s = Log(a) t = Tanh(s) y = Mul(t, x)"),
    "gates another": (KEEPS,  18, "s = Softplus(x) t = Tanh(s) y = Mul(z, t)"),
})  # fmt: skip
def test_fuse_mish(expected, opset, body):
    check_rule("fuse-mish", model(body), expected, opset=opset)


@table({
    "threshold":      ("Softplus", 17, f"{SOFTPLUS} c = Greater(x, #20) y = Where(c, x, s)"),
    "pytorch":        ("Softplus", 17, "s = Softplus(x) c = Greater(x, #20) y = Where(c, x, s)"),
    "stable sum":     ("Softplus", 17, "b = Abs(x) n = Neg(b) s = Softplus(n) r = Relu(x) y = Add(r, s)"),
    "sum of two":     (KEEPS,      17, "b = Abs(z) n = Neg(b) s = Softplus(n) r = Relu(x) y = Add(r, s)"),
    "low threshold":  (KEEPS,      17, f"{SOFTPLUS} c = Greater(x, #2) y = Where(c, x, s)"),
    "overflows":      (KEEPS,      17, f"{SOFTPLUS} c = Greater(x, #100) y = Where(c, x, s)"),
    "another branch": (KEEPS,      17, f"{SOFTPLUS} c = Greater(x, #20) y = Where(c, z, s)"),
})  # fmt: skip
def test_fuse_softplus(expected, opset, body):
    check_rule("fuse-softplus", model(body), expected, opset=opset)


def softmax(peak, total):
    return f"m = ReduceMax{peak} d = Sub(x, m) e = Exp(d) s = ReduceSum{total} y = Div(e, s)"


@table({
    "last axis":         ("Softmax", 18, softmax("(x, @[-1])", "(e, @[-1])")),
    "middle axis":       ("Softmax", 18, softmax("(x, @[1])", "(e, @[1])")),
    "old, last axis":    ("Softmax", 11, softmax("<axes=[2]>(x)", "<axes=[-1]>(e)")),
    "old, middle axis":  (KEEPS,     11, softmax("<axes=[1]>(x)", "<axes=[1]>(e)")),
    "two axes":          (KEEPS,     18, softmax("(x, @[-1])", "(e, @[1])")),
    "peak of another":   (KEEPS,     18, softmax("(z, @[-1])", "(e, @[-1])")),
    "drops the axis":    (KEEPS,     18, softmax("(x, @[-1])", "<keepdims=0>(e, @[-1])")),
    "Exp may overflow":  (KEEPS,     18, "e = Exp(x) s = ReduceSum(e, @[-1]) y = Div(e, s)"),
})  # fmt: skip
def test_fuse_softmax(expected, opset, body):
    check_rule("fuse-softmax", model(body), expected, opset=opset)


@pytest.mark.parametrize(("dtype", "expected"), [("float", "HardSwish"), ("double", KEEPS)])
def test_only_types_that_the_runtime_has(dtype, expected):
    body = "a = Add(x, #3) r = Max(a, #0) c = Min(r, #6) m = Mul(x, c) y = Div(m, #6)"
    check_rule("activations", model(body, dtype), expected)
