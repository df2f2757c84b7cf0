from tests.onnx.harness import KEEPS
from tests.onnx.tables import Row, table

FOLD_INTO_LAYER_AFTER = """
g (float[N,4,4] x) => (float[] y) <float[2,4,3] w = {...}, float[2] b = {...}, float[4,1] c = {...}> {
    t = Add(x, c)
    y = Conv(t, w, b)
}
"""
FOLD_INTO_LAYER_AFTER_ROWS = {
    "shift": Row("Conv"),
    "shift makes a bias": Row("Conv", {"w, b)": "w)"}),
    "scale": Row("Conv", {"Add": "Mul"}),
    "scale with padding": Row("Conv", {"Add": "Mul", "Conv": "Conv<pads = [1, 1]>"}),
    "a scale of zero": Row("Conv", {"Add": "Mul", "c = {...}": "c = {1, 0, 2, 3}"}),
    "grouped": Row("Conv", {"Add(x, c)": "Sub(c, x)", "Conv": "Conv<group = 2>", "[2,4,3]": "[2,2,3]"}),
    "scalar, for unknown channels": Row(
        "Conv", {"N,4,4": "N,4,W", "float[4,1] c = {...}": "float c = {2}", "2,4,3": "2,4,1"}
    ),
    "BatchNormalization": Row("Conv", {"Add(x, c)": "BatchNormalization(x, c, c, c, c)", "[4,1] c = {": "[4] c = {+"}),
    "into a branch": Row("If Conv", nested=1),
    "IR 3": Row("Conv", opset=9, ir_version=3),
    "float16 scale": Row("Conv", {"Add": "Mul"}, half=True),
    "float16 shift": Row(KEEPS, {"c = {...}": "c = {1, 2, 3, 100}"}, half=True),
    "float16 tiny scale": Row(KEEPS, {"Add": "Mul", "c = {...}": "c = {1, 2, 3, 0.0001}"}, half=True),
    "shift with padding": Row(KEEPS, {"Conv": "Conv<pads = [1, 0]>"}),
    "shift with automatic padding": Row(KEEPS, {"Conv": 'Conv<auto_pad = "SAME_UPPER">'}),
    "large shift": Row(KEEPS, {"c = {...}": "c = {1, 2, 3, 1e6}"}),
    "along the width": Row(KEEPS, {"[4,1] c": "[4] c"}),
    "the sum is read": Row(KEEPS, output="t"),
    "overridable filter": Row(KEEPS, {"x) =>": "x, float[2,4,3] w) =>"}),
    "overridable bias": Row(KEEPS, {"x) =>": "x, float[2] b) =>"}),
    "before a quantizer": Row(KEEPS, quantized=True),
    "w is fed": Row(KEEPS, like="BatchNormalization", fed="w"),
    "b is fed": Row(KEEPS, like="BatchNormalization", fed="b"),
    "b is an output": Row("Conv", like="BatchNormalization", output="b"),
    "the shape of x is unknown": Row(KEEPS, like="BatchNormalization", shapeless="x"),
    "a shift for each column": Row(KEEPS, {"[4,1] c": "[1,4] c"}, like="shift makes a bias"),
    "shifts a weight": Row(KEEPS, {"Add(x, c)": "Add(w, c)"}, like="shift makes a bias"),
    "the shift is unread": Row(KEEPS, {"Conv(t, w)": "Conv(x, w)"}, like="shift makes a bias"),
    "the gain of an RMS norm for portable": Row(
        KEEPS,
        "p = Pow(x, #2.0)  m = ReduceMean<axes=[-1]>(p)  e = Add(m, #0.1)  r = Sqrt(e)  n = Div(x, r)  "
        "t = Mul(n, g)  y = MatMul(t, w)",
        inputs="float[N,2] x",
        constants="float[2] g = {...}, float[2,2] w = {...}",
        target="portable",
    ),
    "the gain of an RMS norm": Row(
        "Pow ReduceMean Add Sqrt Div MatMul",
        "p = Pow(x, #2.0)  m = ReduceMean<axes=[-1]>(p)  e = Add(m, #0.1)  r = Sqrt(e)  n = Div(x, r)  "
        "t = Mul(n, g)  y = MatMul(t, w)",
        inputs="float[N,2] x",
        constants="float[2] g = {...}, float[2,2] w = {...}",
    ),
    "a shift after an RMS norm for portable": Row(
        "Pow ReduceMean Add Sqrt Div Gemm",
        "p = Pow(x, #2.0)  m = ReduceMean<axes=[-1]>(p)  e = Add(m, #0.1)  r = Sqrt(e)  n = Div(x, r)  "
        "t = Add(n, g)  y = Gemm(t, w)",
        inputs="float[N,2] x",
        constants="float[2] g = {...}, float[2,2] w = {...}",
        target="portable",
    ),
    "a large shift before small weights": Row(
        KEEPS,
        "t = Add(x, #1000.0)  y = Gemm(t, w)",
        inputs="float[N,2] x",
        constants="float[2,2] w = {0.001, 0.002, 0.003, 0.004}",
    ),
    "a shift whose terms are large and cancel": Row(
        KEEPS, "t = Add(x, #100.0)  y = Gemm(t, w)", inputs="float[N,2] x", constants="float[2,1] w = {100, -100}"
    ),
    "one number before any shape": Row(
        "Opaque Cast MatMul",
        "t = Mul(x, #2.0)  y = MatMul(t, w)",
        inputs="float[N,2] x",
        constants="float[2,2] w = {...}",
        shapeless="x",
    ),
    "a large shared bias": Row(
        KEEPS,
        "t = Add(x, #2.0)  y = Gemm(t, w, b)  y2 = Add(x, b)",
        inputs="float[N,1] x",
        constants="float[1,3000] w = {...}, float[3000] b = {...}",
    ),
    "a batch norm in training": Row(
        KEEPS,
        "t, y2, y3, y4, y5 = BatchNormalization(x, g, g, g, v)  y = Gemm(t, w, g)",
        inputs="float[N,2] x",
        constants="float[2,2] w = {...}, float[2] g = {...}, float[2] v = {+...}",
        opset=9,
    ),
    "an empty shift": Row(
        KEEPS, "t = Add(x, c)  y = Gemm(t, w)", inputs="float[N,0] x", constants="float[0,2] w = {}, float[0] c = {}"
    ),
}


@table(FOLD_INTO_LAYER_AFTER, FOLD_INTO_LAYER_AFTER_ROWS)
def test_fold_into_layer_after(row):
    row.check("fold-into-layer-after")


FOLD_INTO_SEVERAL_PRODUCTS = """
g (float[N,3] x) => (float[] y, float[] z) <
    float[3,3] v = {...}, float[3,3] w = {...}, float[3] b = {...}, float[3] c = {...}
> {
    t = Mul(x, c)
    p = MatMul(t, v)  y = Add(p, b)
    z = Gemm<transB = 1, alpha = 2.0>(t, w, b)
}
"""
FOLD_INTO_SEVERAL_PRODUCTS_ROWS = {
    "scale": Row("MatMul Add Gemm"),
    "shift into a shared bias": Row("MatMul Add Gemm", {"Mul(x, c)": "Add(x, c)"}),
    "shift with a shared weight": Row("MatMul Add Gemm", {"Mul(x, c)": "Add(x, c)", "(t, w": "(t, v"}),
    "scale with a shared weight": Row(KEEPS, {"(t, w": "(t, v"}),
    "shift without a bias": Row(KEEPS, {"Mul(x, c)": "Add(x, c)", "Add(p, b)": "Relu(p)"}),
    "shift before a residual": Row(KEEPS, {"Mul(x, c)": "Add(x, c)", "Add(p, b)": "Add(p, x)"}),
    "shift with beta": Row(KEEPS, {"Mul(x, c)": "Add(x, c)", "alpha": "beta"}),
    "transA": Row(KEEPS, {"[N,3]": "[3,3]", "transB": "transA"}),
    "read as the addend": Row(KEEPS, {"w, b)": "w, t)"}),
    "batched weight": Row(KEEPS, {"[3,3] v": "[2,3,3] v"}),
    "the second weight overflows": Row(
        KEEPS, {"w = {...}": "w = {3e38, 1, 1, 1, 1, 1, 1, 1, 1}", "c = {...}": "c = {2, 3, 4}"}
    ),
    "one reader is quantized": Row(KEEPS, quantized=True),
    "gain of a layer norm": Row(KEEPS, {"t = Mul(x, c)": "d = Sub(x, b)  r = Sqrt(x)  n = Div(d, r)  t = Mul(n, c)"}),
    "p is an output": Row(KEEPS, like="shift into a shared bias", output="p"),
    "v is an output": Row("MatMul Add Gemm", like="shift into a shared bias", output="v"),
    "the shape of p is unknown": Row(KEEPS, like="shift into a shared bias", shapeless="p"),
    "a batched weight": Row(KEEPS, {"[3,3] v": "[3,3,1] v"}, like="shift into a shared bias"),
    "a weight vector": Row(KEEPS, {"[3,3] v": "[3] v"}, like="shift into a shared bias"),
    "an infinite bias": Row(KEEPS, {"b = {...}": "b = {inf, inf, inf}"}, like="shift into a shared bias"),
    "the bias would be absorbed": Row(
        KEEPS, {"b = {...}": "b = {1e-30, 1e-30, 1e-30}"}, like="shift into a shared bias"
    ),
    "an infinite shift": Row(KEEPS, {"2.0": "inf"}, like="shift into a shared bias"),
}


@table(FOLD_INTO_SEVERAL_PRODUCTS, FOLD_INTO_SEVERAL_PRODUCTS_ROWS)
def test_fold_into_several_products(row):
    row.check("fold-into-layer-after")


FOLD_SCALE_PAST_SHIFT = """
g (float[N,2,4] x) => (float[] y) <float[2,2,3] w = {...}, float[2,1] s = {2, -3}, float c = {0.7}> {
    t = Mul(x, s)  u = Add(t, c)
    y = Conv<pads = [1, 1]>(u, w)
}
"""
FOLD_SCALE_PAST_SHIFT_ROWS = {
    "Mul and Add": Row("Add Conv"),
    "Div and Sub": Row("Add Conv", {"Mul": "Div", "Add(t, c)": "Sub(c, t)"}),
    "a scale of zero": Row(KEEPS, {"{2, -3}": "{2, 0}"}),
    "the product is read": Row(KEEPS, output="t"),
    "the sum is read": Row(KEEPS, output="u"),
    "along the width": Row(KEEPS, {"[2,1] s = {2, -3}": "[4] s = {...}"}),
    "w is fed": Row(KEEPS, fed="w"),
    "s is fed": Row(KEEPS, fed="s"),
    "c is fed": Row(KEEPS, fed="c"),
    "w is an output": Row(KEEPS, output="w"),
    "s is an output": Row("Add Conv", output="s"),
    "portable": Row("Add Conv", target="portable"),
    "no filters": Row(KEEPS, {"[2,2,3] w": "[0,2,3] w"}),
    "a huge factor": Row(KEEPS, {"{2, -3}": "{1e30, -3}"}),
    "the shift overflows": Row(
        KEEPS,
        "m = Mul(x, #0.02)  t = Add(m, #5000.0)  y = Conv<pads=[1,1]>(t, w)",
        inputs="float[N,2,3] x",
        constants="float[2,2,3] w = {...}",
        half=True,
    ),
}


@table(FOLD_SCALE_PAST_SHIFT, FOLD_SCALE_PAST_SHIFT_ROWS)
def test_fold_scale_past_shift(row):
    row.check("fold-scale-past-shift")
