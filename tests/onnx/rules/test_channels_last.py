from tests.onnx.harness import KEEPS
from tests.onnx.tables import Graph, Row, table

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
})  # fmt: skip
def test_pad_after_transpose(row):
    row.check(["pad-after-transpose", "fold-pad-into-conv"])


@table(Graph("float[N,3,4,5] x", ops=f"a = {TO_CHANNELS_LAST}(x)  p = Pad(a, {PADS})  y = {TO_CHANNELS_FIRST}(p)"), {
    "zeros":          Row("Pad"),
    "reflects":       Row("Pad", {"Pad": 'Pad<mode = "reflect">'}),
    "another value":  Row("Pad", {PADS: f"{PADS}, #2.0"}),
    "computed pads":  Row(KEEPS, {PADS: "s", "x)  p": "x)  q = Shape(x)  s = Concat<axis = 0>(q, q)  p"}),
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
})  # fmt: skip
def test_reduce_before_transpose(row):
    row.check("reduce-before-transpose")
