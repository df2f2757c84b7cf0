from tests.onnx.harness import KEEPS
from tests.onnx.tables import Graph, Row, table

TO_CHANNELS_FIRST = "Transpose<perm = [0, 3, 1, 2]>"
TO_CHANNELS_LAST = "Transpose<perm = [0, 2, 3, 1]>"
PADS = "[0, 0, 1, 0, 0, 1, 2, 0]"
PADDED_CONV = f"p = Pad(x, {PADS})  t = {TO_CHANNELS_FIRST}(p)  y = Conv(t, w)"
POOLING = f"t = {TO_CHANNELS_LAST}(x)  r = Relu(t)  y = ReduceMean<axes = [1, 2], keepdims = 0>(r)"


PAD_AFTER_TRANSPOSE_ROWS = {
    "fires": Row("Transpose Conv"),
    "at opset 10": Row("Transpose Conv", {f"Pad(x, {PADS})": f"Pad<pads = {PADS}>(x)"}, opset=10),
    "with axes": Row("Transpose Conv", {PADS: '[1, 2], "", [-2]'}, opset=18),
    "reflects": Row(KEEPS, {"Pad": 'Pad<mode = "reflect">'}),
    "no Conv reads it": Row(KEEPS, {"Conv(t, w)": "Relu(t)"}),
    "the Pad is read": Row(KEEPS, output="p"),
    "w is fed": Row("Transpose Conv", fed="w"),
    "[0, 0, 1, 0, 0, 1, 2, 0] is fed": Row(KEEPS, fed="[0, 0, 1, 0, 0, 1, 2, 0]"),
    "t is an output": Row(KEEPS, output="t"),
    "a default order of an unknown rank": Row(
        KEEPS,
        "p = Pad(x, [0, 0, 1, 0, 0, 1])  t = Transpose(p)  y = Conv(t, w)",
        inputs="float[N,3,3] x",
        constants="float[1,3,1] w = {...}",
        shapeless="x",
    ),
}


@table(Graph("float[N,4,5,3] x", "float[2,3,2,2] w = {...}", PADDED_CONV), PAD_AFTER_TRANSPOSE_ROWS)
def test_pad_after_transpose(row):
    row.check(["pad-after-transpose", "fold-pad-into-conv"])


TRANSPOSES_CANCEL_AROUND_A_PAD_ROWS = {
    "zeros": Row("Pad"),
    "reflects": Row("Pad", {"Pad": 'Pad<mode = "reflect">'}),
    "another value": Row("Pad", {PADS: f"{PADS}, #2.0"}),
    "computed pads": Row(KEEPS, {PADS: "s", "x)  p": "x)  q = Shape(x)  s = Concat<axis = 0>(q, q)  p"}),
    "[0, 0, 1, 0, 0, 1, 2, 0] is fed": Row(KEEPS, fed="[0, 0, 1, 0, 0, 1, 2, 0]"),
    "a is an output": Row("Transpose Pad", output="a"),
}


@table(
    Graph("float[N,3,4,5] x", ops=f"a = {TO_CHANNELS_LAST}(x)  p = Pad(a, {PADS})  y = {TO_CHANNELS_FIRST}(p)"),
    TRANSPOSES_CANCEL_AROUND_A_PAD_ROWS,
)
def test_transposes_cancel_around_a_pad(row):
    row.check("cancel-transposes")


REDUCE_BEFORE_TRANSPOSE_ROWS = {
    "after an activation": Row("Relu ReduceMean"),
    "directly": Row("ReduceMean", {"r = Relu(t)": "", "(r)": "(t)"}),
    "axes as an input": Row("Relu ReduceSum", {"Mean<axes = [1, 2], ": "Sum<", "(r)": "(r, [-2, 1])"}),
    "keeps its axes": Row(KEEPS, {"keepdims = 0": "keepdims = 1"}),
    "the rest is reordered": Row(KEEPS, {"[1, 2]": "[1]"}),
    "reduces nothing": Row(KEEPS, {"Mean<axes = [1, 2],": "Sum<noop_with_empty_axes = 1,"}),
    "the Transpose is read": Row(KEEPS, output="t"),
    "before a quantizer": Row(KEEPS, quantized=True),
    "an axis named twice": Row(KEEPS, {"[1, 2]": "[2, 2]"}, like="directly"),
    "a default order of an unknown rank": Row(
        KEEPS, "t = Transpose(x)  y = ReduceSum<keepdims=0>(t, [1, 2])", inputs="float[N,3,3] x", shapeless="x"
    ),
}


@table(Graph("float[N,3,4,5] x", ops=POOLING), REDUCE_BEFORE_TRANSPOSE_ROWS)
def test_reduce_before_transpose(row):
    row.check("reduce-before-transpose")
