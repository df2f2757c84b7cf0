from tests.onnx.harness import KEEPS
from tests.onnx.tables import Graph, Row, repeat, table

TO_CHANNELS_FIRST = "Transpose<perm = [0, 3, 1, 2]>"
TO_CHANNELS_LAST = "Transpose<perm = [0, 2, 3, 1]>"
PADS = "[0, 0, 1, 0, 0, 1, 2, 0]"
PADDED_CONV = f"p = Pad(x, {PADS})  t = {TO_CHANNELS_FIRST}(p)  y = Conv(t, w)"
POOLING = f"t = {TO_CHANNELS_LAST}(x)  r = Relu(t)  y = ReduceMean<axes = [1, 2], keepdims = 0>(r)"


@table(Graph("float[N,4,5,3] x", "float[2,3,2,2] w = {...}", PADDED_CONV), {
    "fires":             Row("Transpose Conv"),
    "at opset 10":       Row("Transpose Conv", {f"Pad(x, {PADS})": f"Pad<pads = {PADS}>(x)"}, opset=10),
    "with axes":         Row("Transpose Conv", {PADS: '[1, 2], "", [-2]'}, opset=18),
    "reflects":          Row(KEEPS, {"Pad": 'Pad<mode = "reflect">'}),
    "no Conv reads it":  Row(KEEPS, {"Conv(t, w)": "Relu(t)"}),
    "the Pad is read":   Row(KEEPS, output="p"),
    "w is fed": Row("Transpose Conv", fed="w"),
    "[0, 0, 1, 0, 0, 1, 2, 0] is fed": Row(KEEPS, fed="[0, 0, 1, 0, 0, 1, 2, 0]"),
    "t is an output": Row(KEEPS, output="t"),
})  # fmt: skip
def test_pad_after_transpose(row):
    row.check(["pad-after-transpose", "fold-pad-into-conv"])


@table(Graph("float[N,3,4,5] x", ops=f"a = {TO_CHANNELS_LAST}(x)  p = Pad(a, {PADS})  y = {TO_CHANNELS_FIRST}(p)"), {
    "zeros":          Row("Pad"),
    "reflects":       Row("Pad", {"Pad": 'Pad<mode = "reflect">'}),
    "another value":  Row("Pad", {PADS: f"{PADS}, #2.0"}),
    "computed pads":  Row(KEEPS, {PADS: "s", "x)  p": "x)  q = Shape(x)  s = Concat<axis = 0>(q, q)  p"}),
    "[0, 0, 1, 0, 0, 1, 2, 0] is fed": Row(KEEPS, fed="[0, 0, 1, 0, 0, 1, 2, 0]"),
    "a is an output": Row("Transpose Pad", output="a"),
    "a default order of an unknown rank": Row(KEEPS, "t = Relu(x)  y = Transpose(t)", inputs="float[N,2] x", shapeless="x"),
    "one computed number": Row("Mul Neg", "t = Transpose(x)  u = Mul(t, s)  y = Transpose(u)  y2 = Neg(s)", inputs="float[N,2] x, float s"),
    "a Pad by any amounts": Row(KEEPS, "t = Transpose(x)  u = Pad(t, p)  y = Transpose<perm=[1,0]>(u)", inputs="float[N,2] x, int64[K] p"),
    "a reduction among them": Row(KEEPS, "t = Transpose(x)  m = ReduceSum(t, [0])  u = Relu(m)  y = Transpose(u)", inputs="float[N,2] x"),
    "too many ops": Row(KEEPS, "t0 = Transpose(x)  " + repeat(50, "t{m} = Relu(t{n})") + "  y = Transpose(t50)", inputs="float[N,2] x"),
    "too many readers": Row(KEEPS, "t = Transpose(x)  " + repeat(48, "r{n} = Softmax(t)") + "  u = Relu(t)  y = Transpose(u)", inputs="float[N,2] x"),
    "one number with many readers": Row("Neg " * 49 + "Mul ", "t = Transpose(x)  " + repeat(49, "r{n} = Neg(s)") + "  u = Mul(t, s)  y = Transpose(u)", inputs="float[N,2] x, float s"),
    "a large constant of its own": Row("Mul", "t = Transpose(x)  u = Mul(t, c)  y = Transpose(u)", inputs="float[300,2] x", constants="float[2,300] c = {...}"),
    "a Transpose inside": Row(KEEPS, "t = Transpose(x)  a = Relu(t)  b = Transpose(a)  u = Add(a, b)  y = Transpose(u)", inputs="float[2,2] x"),
    "another order comes out": Row(KEEPS, "t = Transpose<perm=[0,2,1]>(x)  a = Add(t, z)  y = Transpose<perm=[1,0,2]>(a)  " "y2 = Transpose<perm=[2,1,0]>(a)", inputs="float[2,3,4] x, float[2,4,3] z"),
    "the other reader is no Transpose": Row(KEEPS, "u = Relu(x)  y = Transpose(u)  y2 = Softmax(u)  y3 = Softmax<axis=0>(u)", inputs="float[N,2] x"),
})  # fmt: skip
def test_transposes_cancel_around_a_pad(row):
    row.check("cancel-transposes")


@table(Graph("float[N,3,4,5] x", ops=POOLING), {
    "after an activation":   Row("Relu ReduceMean"),
    "directly":              Row("ReduceMean", {"r = Relu(t)": "", "(r)": "(t)"}),
    "axes as an input":      Row("Relu ReduceSum", {"Mean<axes = [1, 2], ": "Sum<", "(r)": "(r, [-2, 1])"}),
    "keeps its axes":        Row(KEEPS, {"keepdims = 0": "keepdims = 1"}),
    "the rest is reordered": Row(KEEPS, {"[1, 2]": "[1]"}),
    "reduces nothing":       Row(KEEPS, {"Mean<axes = [1, 2],": "Sum<noop_with_empty_axes = 1,"}),
    "the Transpose is read": Row(KEEPS, output="t"),
    "before a quantizer":    Row(KEEPS, quantized=True),
    "an axis named twice": Row(KEEPS, {"[1, 2]": "[2, 2]"}, like="directly"),
    "a default order of an unknown rank": Row(KEEPS, "t = Transpose(x)  y = ReduceSum<keepdims=0>(t, [1, 2])", inputs="float[N,3,3] x", shapeless="x"),
})  # fmt: skip
def test_reduce_before_transpose(row):
    row.check("reduce-before-transpose")
