from tests.onnx.harness import KEEPS
from tests.onnx.tables import Row, table

FOLD_BATCH_NORM = """
g (float[N,4,5] x) => (float[] y) <
    float[4,4,3] w = {...}, float[4] b = {...},
    float[4] gain = {1, -2, 0.5, 3}, float[4] bias = {...}, float[4] mean = {...}, float[4] var = {+...}
> {
    t = Conv(x, w, b)
    y = BatchNormalization(t, gain, bias, mean, var)
}
"""
FOLD_BATCH_NORM_ROWS = {
    "Conv": Row("Conv"),
    "no bias": Row("Conv", {"w, b)": "w)"}),
    "padded": Row("Conv", {"Conv": "Conv<pads = [1, 1]>"}),
    "grouped": Row("Conv", {"Conv": "Conv<group = 2>", "[4,4,3]": "[4,2,3]"}),
    "ConvTranspose": Row("ConvTranspose", {"Conv": "ConvTranspose"}),
    "grouped ConvTranspose": Row("ConvTranspose", {"Conv": "ConvTranspose<group = 2>", "[4,4,3]": "[4,2,3]"}),
    "Gemm": Row("Gemm", {"Conv": "Gemm<alpha = 2.0, beta = 3.0>", "[N,4,5]": "[N,5]", "[4,4,3]": "[5,4]"}),
    "transposed Gemm": Row("Gemm", {"Conv": "Gemm<transB = 1>", "[N,4,5]": "[N,4]", "[4,4,3]": "[4,4]"}),
    "InstanceNormalization": Row("InstanceNormalization", {"Conv": "InstanceNormalization", "[4,4,3]": "[4]"}),
    "large epsilon": Row("Conv", {"Normalization": "Normalization<epsilon = 0.5>"}),
    "one gain is zero": Row("Conv", {"{1, -2,": "{0, -2,"}),
    "every gain is zero": Row("Conv", {"{1, -2, 0.5, 3}": "{0, 0, 0, 0}"}),
    "float16": Row("Conv", half=True),
    "IR 3": Row("Conv", opset=9, ir_version=3),
    "in a branch": Row("If Conv", nested=2),
    "small shared filter": Row("Conv Conv", {"    y =": "    u = Conv(x, w)  y ="}, output="u"),
    "large shared filter": Row(
        KEEPS, {"    y =": "    u = Conv(x, w)  y =", "4,3]": "4,200]", "4,5]": "4,200]"}, output="u"
    ),
    "the Conv is outside the branch": Row(KEEPS, nested=1),
    "the Conv is read": Row(KEEPS, output="t"),
    "before a quantizer": Row(KEEPS, quantized=True),
    "overridable filter": Row(KEEPS, {"x) =>": "x, float[4,4,3] w) =>"}),
    "overridable bias": Row(KEEPS, {"x) =>": "x, float[4] b) =>"}),
    "overridable mean": Row(KEEPS, {"x) =>": "x, float[4] mean) =>"}),
    "negative variance": Row(KEEPS, {"var = {+...}": "var = {1, 1, 1, -1}"}),
    "training": Row(KEEPS, {"y = BatchNormalization": "y, m, v = BatchNormalization<training_mode = 1>"}),
    "overflows float16": Row(KEEPS, {"{1, -2,": "{60000, -2,", "var = {+...}": "var = {0.01, 1, 1, 1}"}, half=True),
    "w is an output": Row("ConvTranspose", like="grouped ConvTranspose", output="w"),
    "the shape of x is unknown": Row(KEEPS, like="grouped ConvTranspose", shapeless="x"),
    "the shape of w is unknown": Row(KEEPS, like="grouped ConvTranspose", shapeless="w"),
    "portable": Row("InstanceNormalization", like="InstanceNormalization", target="portable"),
    "a huge mean": Row(KEEPS, {"mean = {...}": "mean = {1e30, 1e30, 1e30, 1e30}"}, like="small shared filter"),
    "the layer gives the gain": Row(
        KEEPS,
        "t = LayerNormalization(x, g)  y = BatchNormalization(z, t, g, g, v)",
        inputs="float[2] x, float[1,2] z",
        constants="float[2] g = {...}, float[2] v = {+...}",
    ),
    "in training with one result": Row(
        KEEPS,
        "t = Gemm(x, w)  y = BatchNormalization<training_mode=1>(t, g, g, g, v)",
        inputs="float[N,2] x",
        constants="float[2,2] w = {...}, float[2] g = {...}, float[2] v = {+...}",
        broken=True,
    ),
    "parameters with two axes": Row(
        KEEPS,
        "t = Gemm(x, w)  y = BatchNormalization(t, g, g, g, v)",
        inputs="float[N,2] x",
        constants="float[2,2] w = {...}, float[1,2] g = {...}, float[2] v = {+...}",
        broken=True,
    ),
    "parameters of two sizes": Row(
        KEEPS,
        "t = Gemm(x, w)  y = BatchNormalization(t, g, g, g, v)",
        inputs="float[N,2] x",
        constants="float[2,2] w = {...}, float[1] g = {...}, float[2] v = {+...}",
        broken=True,
    ),
}


@table(FOLD_BATCH_NORM, FOLD_BATCH_NORM_ROWS)
def test_fold_batch_norm(row):
    row.check("fold-batch-norm")


FOLD_INTO_LAYER_BEFORE = """
g (float[N,4,6] x) => (float[] y) <float[4,4,3] w = {...}, float[4] b = {...}, float[4,1] c = {...}> {
    t = Conv(x, w, b)
    y = Mul(t, c)
}
"""
FOLD_INTO_LAYER_BEFORE_ROWS = {
    "Mul": Row("Conv"),
    "on the left": Row("Conv", {"(t, c)": "(c, t)"}),
    "Div": Row("Conv", {"Mul": "Div"}),
    "Add makes a bias": Row("Conv", {"Mul": "Add", "w, b)": "w)"}),
    "Add with an omitted bias": Row("Conv", {"Mul": "Add", "w, b)": 'w, "")'}),
    "Add with any filter": Row("Conv", {"Mul": "Add", "x) =>": "x, float[4,4,3] w) =>"}),
    "subtracted from a constant": Row("Conv", {"Mul(t, c)": "Sub(c, t)"}),
    "Neg": Row("Conv", {"Mul(t, c)": "Neg(t)"}),
    "LayerNormalization": Row(
        "LayerNormalization", {"Conv": "LayerNormalization", "4,6]": "6,4]", "4,4,3": "4", "[4,1]": "[4]"}
    ),
    "Gemm with a bias for each row": Row(
        KEEPS, {"Conv": "Gemm", "N,4,6": "4,6", "4,4,3": "6,4", "[4] b": "[4,1] b", "[4,1] c": "[4] c"}
    ),
    "LayerNormalization of two axes": Row(
        KEEPS, {"Conv(x, w, b)": "LayerNormalization<axis = 1>(x, w)", "4,4,3": "4,6", "4,1]": "6]"}
    ),
    "along the width": Row(KEEPS, {"[4,1] c": "[4] c"}),
    "adds an axis": Row(KEEPS, {"[4,1] c": "[1,1,4,1] c"}),
    "divides a constant": Row(KEEPS, {"Mul(t, c)": "Div(c, t)"}),
    "divides by zero": Row(KEEPS, {"Mul": "Div", "c = {...}": "c = {1, 0, 1, 1}"}),
    "infinite": Row(KEEPS, {"c = {...}": "c = {1, inf, 1, 1}"}),
    "underflows": Row(KEEPS, {"c = {...}": "c = {1, 2e-38, 1, 1}"}),
    "overridable": Row(KEEPS, {"x) =>": "x, float[4,1] c) =>"}),
    "the shape of x is unknown": Row(KEEPS, like="LayerNormalization", shapeless="x"),
    "by infinity": Row(KEEPS, {"c = {...}": "c = {inf, inf, inf, inf}"}, like="Div"),
    "a norm over two axes": Row(KEEPS, {"LayerNormalization": "LayerNormalization<axis=1>"}, like="LayerNormalization"),
    "a large shared bias": Row(
        KEEPS,
        "t = Gemm(x, w, b)  y = Add(t, #2.0)  y2 = Add(x, b)",
        inputs="float[N,1] x",
        constants="float[1,3000] w = {...}, float[3000] b = {...}",
    ),
    "the norm gives its mean too": Row(
        KEEPS,
        "t, y2 = LayerNormalization(x, g)  y = Mul(t, #2.0)",
        inputs="float[N,4] x",
        constants="float[4] g = {...}",
    ),
    "a gain of one number": Row(
        KEEPS,
        "t = LayerNormalization(x, g)  y = Add(t, c)",
        inputs="float[N,4] x",
        constants="float[1] g = {...}, float[4] c = {...}",
    ),
    "a large weight of its own": Row(
        "Gemm", "t = Gemm(x, w)  y = Mul(t, #2.0)", inputs="float[N,50] x", constants="float[50,50] w = {...}"
    ),
    "a vector through a batch norm": Row(
        KEEPS,
        "t = BatchNormalization(x, g, g, g, v)  y = Mul(t, #2.0)",
        inputs="float[N] x",
        constants="float[1] g = {...}, float[1] v = {+...}",
    ),
    "no channels": Row(KEEPS, "t = Gemm(x, w)  y = Mul(t, #2.0)", inputs="float[N,2] x", constants="float[2,0] w = {}"),
    "too many filters for a table": Row(
        KEEPS,
        "t = ConvTranspose<group=2>(x, w)  y = Mul(t, c)",
        inputs="float[N,600,1] x",
        constants="float[600,500,1] w = {...}, float[1000,1] c = {...}",
    ),
    "a weight of integers": Row(
        KEEPS,
        "t = Gemm(x, w)  y = Mul(t, #2.5)",
        inputs="float[N,2] x",
        constants="int64[2,2] w = {1, 2, 3, 4}",
        broken=True,
    ),
    "a gain of the wrong size": Row(
        KEEPS,
        "t = InstanceNormalization(x, g, b)  y = Mul(t, c)",
        inputs="float[N,2,3] x",
        constants="float[3] g = {...}, float[2] b = {...}, float[2,1] c = {...}",
        broken=True,
    ),
    "groups that do not divide the filters": Row(
        KEEPS,
        "t = ConvTranspose<group=2>(x, w)  y = Mul(t, c)",
        inputs="float[N,3,3] x",
        constants="float[3,1,1] w = {...}, float[2,1] c = {...}",
        broken=True,
    ),
    "a bias that would absorb the shift": Row(
        KEEPS,
        "t = Gemm(x, w, b)  y = Add(t, #1e-9)",
        inputs="float[N,2] x",
        constants="float[2,2] w = {...}, float[2] b = {...}",
    ),
    "a norm with two results": Row(
        KEEPS,
        "t = GroupNormalization<num_groups=1>(x, [1], [1])  y = Add(t, #2.0)",
        inputs="float[N,2,2] x",
        constants="float[2] g = {...}",
        opset=18,
        broken=True,
    ),
    "a shift after a gain for each group": Row(
        KEEPS,
        "t = GroupNormalization<num_groups=1>(x, g, b)  y = Add(t, c)",
        inputs="float[N,4,2] x",
        constants="float[1] g = {...}, float[1] b = {...}, float[4,1] c = {...}",
        opset=18,
        broken=True,
    ),
}


@table(FOLD_INTO_LAYER_BEFORE, FOLD_INTO_LAYER_BEFORE_ROWS)
def test_fold_into_layer_before(row):
    row.check("fold-into-layer-before")


FOLD_INTO_OLD_BATCH_NORM = """
g (float[N,2,2] x) => (float[] y) <float[2,2] p = {+...}, float[2,2] b = {...}, float[2,1] c = {...}> {
    t = BatchNormalization<spatial = 0>(x, p, b, p, p)
    y = Add(t, c)
}
"""
FOLD_INTO_OLD_BATCH_NORM_ROWS = {
    "for each channel": Row("BatchNormalization", {"[2,2] ": "[2] ", "<spatial = 0>": ""}, opset=7),
    "for each element": Row(KEEPS, opset=7),
    "p is fed": Row("BatchNormalization", like="for each channel", fed="p"),
    "another rank": Row(KEEPS, {"[N,2,2] x": "[N,2,2,1] x"}, like="for each channel"),
}


@table(FOLD_INTO_OLD_BATCH_NORM, FOLD_INTO_OLD_BATCH_NORM_ROWS)
def test_fold_into_old_batch_norm(row):
    row.check("fold-into-layer-before")


MERGE_AFFINE_OPS = """
g (float[N,3] x) => (float[] y) <float[3] a = {2, 3, 4}, float b = {0.5}, float c = {3}> {
    t = Mul(x, a)  y = Mul(t, b)
}
"""
MERGE_AFFINE_OPS_ROWS = {
    "two factors": Row("Mul"),
    "two shifts": Row("Add", {"Mul": "Add"}),
    "factors that cancel": Row("Identity", {"{2, 3, 4}": "{2, 2, 2}"}),
    "scale, shift, scale": Row("Mul Add", {"y = Mul(t, b)": "u = Add(t, c)  y = Div(u, b)"}),
    "one factor is zero": Row("Mul", {"{2, 3, 4}": "{2, 0, 4}"}),
    "float16": Row("Mul", half=True),
    "across a branch": Row("If Mul", nested=1),
    "nothing to save": Row(KEEPS, {"Mul(t, b)": "Add(t, b)"}),
    "the first is read": Row(KEEPS, output="t"),
    "integers": Row(KEEPS, {"float": "int32", "0.5": "2"}),
    "outer product": Row(KEEPS, {"[N,3]": "[2,3]", "float b = {0.5}": "float[2,1] b = {2, 3}"}),
    "one huge factor": Row(KEEPS, {"{2, 3, 4}": "{2, 3, 1e30}"}),
    "one tiny factor": Row(KEEPS, {"{2, 3, 4}": "{2, 3, 1e-30}"}),
    "rounds by adding": Row(KEEPS, {"Mul": "Add", "{2, 3, 4}": "{200, 200, 200}", "{0.5}": "{-200}"}),
    "takes away a large mean": Row(KEEPS, {"Mul": "Add", "{2, 3, 4}": "{2, 3, -1e9}"}),
    "before a quantizer": Row(KEEPS, quantized=True),
    "before a Floor": Row(KEEPS, {"y = Mul(t, b)": "u = Mul(t, b)  y = Floor(u)"}),
    "the half of a GELU": Row(
        KEEPS, {"t = Mul(x, a)  y = Mul(t, b)": "e = Erf(x)  p = Mul(x, e)  t = Mul(p, b)  y = Mul(t, a)"}
    ),
    "times zero": Row(KEEPS, {"{0.5}": "{0.0}"}),
    "the shift would be absorbed": Row(KEEPS, "t = Add(x, #1.0)  y = Add(t, #1e-9)", inputs="float[N,2] x"),
    "a large shift that shrinks": Row(
        KEEPS, "t = Add(x, #1000.0)  u = Mul(t, #0.001)  y = Add(u, #1.0)", inputs="float[N,2] x"
    ),
    "the tail of a layer norm": Row(
        KEEPS,
        "d = Sub(x, z)  s = Sqrt(z)  q = Div(d, s)  t = Mul(q, g)  y = Mul(t, #2.0)",
        inputs="float[N,2] x, float[N,2] z",
        constants="float[2] g = {...}",
    ),
    "a quotient of something else": Row(
        "Sqrt Div Mul",
        "s = Sqrt(z)  q = Div(x, s)  t = Mul(q, g)  y = Mul(t, #2.0)",
        inputs="float[N,2] x, float[N,2] z",
        constants="float[2] g = {...}",
    ),
    "divided by something else": Row(
        "Sub Div Mul",
        "d = Sub(x, z)  q = Div(d, z)  t = Mul(q, g)  y = Mul(t, #2.0)",
        inputs="float[N,2] x, float[N,2] z",
        constants="float[2] g = {...}",
    ),
    "two factors after a layer norm's gain": Row(
        "Sub Sqrt Div Mul Mul",
        "d = Sub(x, z)  s = Sqrt(z)  q = Div(d, s)  t = Mul(q, g)  u = Mul(t, #3.0)  y = Mul(u, #2.0)",
        inputs="float[N,2] x, float[N,2] z",
        constants="float[2] g = {...}",
    ),
    "large shared constants": Row(
        KEEPS,
        "t = Mul(x, c)  y = Mul(t, #2.0)  y2 = Add(x, c)",
        inputs="float[N,3000] x",
        constants="float[3000] c = {...}",
    ),
    "an empty constant": Row(
        KEEPS, "t = Mul(x, c)  y = Mul(t, #2.0)", inputs="float[N,0] x", constants="float[0] c = {}"
    ),
    "a third beside an Erf": Row("Erf Mul", "e = Erf(x)  h = Mul(e, #0.3)  y = Mul(h, #3.0)", inputs="float[N,2] x"),
    "a half added to an Erf": Row("Erf Add", "e = Erf(x)  h = Add(e, #0.5)  y = Add(h, #3.0)", inputs="float[N,2] x"),
    "a half far from an Erf": Row(
        "Erf Relu Mul", "e = Erf(x)  r = Relu(e)  h = Mul(r, #0.5)  y = Mul(h, #3.0)", inputs="float[N,2] x"
    ),
    "a half that is added to an Erf": Row(
        "Erf Mul Add", "e = Erf(x)  t = Mul(x, #3.0)  h = Mul(t, #0.5)  y = Add(h, e)", inputs="float[N,2] x"
    ),
    "an empty factor": Row(
        KEEPS, "t = Mul(x, #2.0)  y = Mul(t, c)", inputs="float[N,0] x", constants="float[0] c = {}"
    ),
    "neither is constant": Row(KEEPS, "t = Mul(x, z)  y = Mul(t, #2.0)", inputs="float[N,2] x, float[N,2] z"),
}


@table(MERGE_AFFINE_OPS, MERGE_AFFINE_OPS_ROWS)
def test_merge_affine_ops(row):
    row.check("merge-affine-ops")
