import numpy as np

from tests.onnx.harness import KEEPS, check_rule
from tests.onnx.tables import Row, table

ADD_BIASES_BEFORE_SPLIT = """
g (float[N,6] x) => (float[] q, float[] k, float[] v) <
    float[2] bq = {...}, float[2] bk = {...}, float[2] bv = {...}
> {
    a, b, c = Split<axis = 1>(x)
    q = Add(a, bq)  k = Add(bk, b)  v = Add(c, bv)
}
"""
ADD_BIASES_BEFORE_SPLIT_ROWS = {
    "three": Row("Add Split"),
    "opset 11": Row("Add Split", opset=11),
    "one is missing": Row("Add Split Neg", {"Add(c, bv)": "Neg(c)"}),
    "one part is an output": Row("Add Split Add", output="c"),
    "one is in a branch": Row(
        "Add Split If Add", {"float[] q, float[] k, float[] v": "float[] v, float[] q, float[] k"}, nested=1
    ),
    "before a quantizer": Row("Add Split DynamicQuantizeLinear", quantized=True),
    "only one": Row(KEEPS, {"Add(c, bv)": "Neg(c)", "Add(bk, b)": "Neg(b)"}),
    "shared": Row(KEEPS, {"(c, bv)": "(c, bq)"}),
    "adds an axis": Row(KEEPS, {"[2] b": "[1,1,2] b"}),
    "a Split of rows": Row(KEEPS, {"[N,6]": "[6,2]", "axis = 1": "axis = 0"}),
    "one bias of two": Row(
        KEEPS, "a, y2 = Split<axis=1>(x)  y = Add(a, c)", inputs="float[N,4] x", constants="float[2] c = {...}"
    ),
    "two biases of five": Row(
        KEEPS,
        "a, b, y3, y4, y5 = Split<axis=1>(x)  y = Add(a, c)  y2 = Add(b, d)",
        inputs="float[N,5] x",
        constants="float[1] c = {...}, float[1] d = {...}",
    ),
    "a long row of zeros": Row(
        KEEPS,
        "a, b, y3 = Split<axis=1>(x, [1, 1, 20000])  y = Add(a, c)  y2 = Add(b, d)",
        inputs="float[N,20002] x",
        constants="float[1] c = {...}, float[1] d = {...}",
    ),
}


@table(ADD_BIASES_BEFORE_SPLIT, ADD_BIASES_BEFORE_SPLIT_ROWS)
def test_add_biases_before_split(row):
    row.check("add-biases-before-split")


def test_a_missing_bias_keeps_the_sign_of_zero():
    model = Row("", {"Add(c, bv)": "Reciprocal(c)"}, base=ADD_BIASES_BEFORE_SPLIT).model()
    zeros = {"x": np.full((1, 6), -0.0, np.float32)}
    check_rule("add-biases-before-split", model, "Add Split Reciprocal", inputs=[zeros])


DEQUANTIZE_BEFORE_SPLIT = """
g (int32[N,4] x, float r) => (float[] q, float[] k) <float[2] cq = {...}, float ck = {0.3}> {
    a, b = Split<axis = 1>(x)
    fa = Cast<to = 1>(a)  s = Abs(r)  sa = Mul(s, cq)  q = Mul(fa, sa)
    fb = Cast<to = 1>(b)  sb = Mul(s, ck)  k = Mul(sb, fb)
}
"""
DEQUANTIZE_BEFORE_SPLIT_ROWS = {
    "the scale comes after the Split": Row("Abs Cast Mul Mul Split"),
    "another scale": Row(KEEPS, {"Mul(s, ck)": "Mul(r, ck)"}),
    "a scale for each row": Row(KEEPS, {"float r": "float[N,1] r"}),
    "the constant adds an axis": Row(KEEPS, {"float ck": "float[1,1,1] ck"}),
    "a Cast is read": Row(KEEPS, output="fa"),
    "a scale is read": Row(KEEPS, output="sa"),
    "outgrows the budget": Row(KEEPS, {"[N,4]": "[N,10000]", "float[2] cq = {...}": "float cq = {2}"}),
    "cq is fed": Row(KEEPS, fed="cq"),
    "a is an output": Row(KEEPS, output="a"),
    "the shape of x is unknown": Row(KEEPS, shapeless="x"),
    "the shape of fa is unknown": Row(KEEPS, shapeless="fa"),
    "one part": Row(
        KEEPS,
        "a = Split<axis=1>(x)  c = Cast<to=1>(a)  k = Mul(s, #2.0)  y = Mul(c, k)",
        inputs="int32[N,2] x, float s",
    ),
    "one product is in a branch": Row(
        KEEPS,
        "a, b = Split<axis=1>(x)  c = Cast<to=1>(a)  d = Cast<to=1>(b)  k = Mul(s, #2.0)  "
        "l = Mul(s, #3.0)  t = Mul(c, k)  y = Mul(d, l)",
        inputs="int32[N,2] x, float s",
        nested=1,
        output="t",
    ),
    "two types": Row(KEEPS, {"Cast<to = 1>(b)": "Cast<to = 11>(b)"}, broken=True),
    "two settings": Row(
        KEEPS,
        {"Cast<to = 1>(b)": "Cast<to = 1, saturate = 0>(b)", "Split<axis = 1": "Split<num_outputs = 2, axis = 1"},
        opset=19,
        broken=True,
    ),
}


@table(DEQUANTIZE_BEFORE_SPLIT, DEQUANTIZE_BEFORE_SPLIT_ROWS)
def test_dequantize_before_split(row):
    row.check("dequantize-before-split")


RESHAPE_BEFORE_SPLIT = """
g (float[B,S,12] x) => (float[] q, float[] k) <
    int64[2] sizes = {8, 4}, int64[4] hq = {0, 0, 4, 2}, int64[4] hk = {0, 0, 2, 2}
> {
    a, b = Split<axis = 2>(x, sizes)
    q = Reshape(a, hq)  k = Reshape(b, hk)
}
"""
RESHAPE_BEFORE_SPLIT_ROWS = {
    "grouped heads": Row("Reshape Split"),
    "opset 11": Row("Reshape Split", {"axis = 2>(x, sizes)": "axis = 2, split = [8, 4]>(x)"}, opset=11),
    "another head size": Row(KEEPS, {"{0, 0, 2, 2}": "{0, 0, 1, 4}"}),
    "other leading dims": Row(KEEPS, {"B,S,12": "2,3,12", "{0, 0, 2, 2}": "{3, 2, 2, 2}"}),
    "a part is read": Row(KEEPS, output="a"),
    "the shape of hq is unknown": Row(KEEPS, shapeless="hq"),
    "heads that do not divide a part": Row(
        KEEPS,
        "a, b = Split<axis=1>(x)  y = Reshape<allowzero=1>(a, [0, 1, 2])  y2 = Reshape<allowzero=1>(b, [0, 1, 2])",
        inputs="float[0,6] x",
    ),
    "empty heads": Row(
        KEEPS,
        "a, b = Split<axis=1>(x)  y = Reshape<allowzero=1>(a, [0, 1, 0])  y2 = Reshape<allowzero=1>(b, [0, 1, 0])",
        inputs="float[0,4] x",
    ),
    "one part is reshaped in a branch": Row(
        KEEPS,
        "a, b = Split<axis=1>(x)  t = Reshape(a, [0, 1, 2])  y = Reshape(b, [0, 1, 2])",
        inputs="float[N,4] x",
        nested=1,
        output="t",
    ),
    "very wide": Row(
        KEEPS, {"S,12": "S,300000", "{8, 4}": "{200000, 100000}", "0, 4, 2": "0, 100000, 2", "0, 2, 2": "0, 50000, 2"}
    ),
}


@table(RESHAPE_BEFORE_SPLIT, RESHAPE_BEFORE_SPLIT_ROWS)
def test_reshape_before_split(row):
    row.check("reshape-before-split")


TRANSPOSE_BEFORE_SPLIT = """
g (float[B,S,6,2] x) => (float[] q, float[] k, float[] v) {
    a, b, c = Split<axis = 2>(x)
    q = Transpose<perm = [0, 2, 1, 3]>(a)  k = Transpose<perm = [0, 2, 3, 1]>(b)  v = Transpose<perm = [0, 2, 1, 3]>(c)
}
"""
TRANSPOSE_BEFORE_SPLIT_ROWS = {
    "one is odd": Row("Transpose Split Transpose"),
    "all alike": Row("Transpose Split", {"[0, 2, 1, 3]": "[0, 2, 3, 1]"}),
    "all differ": Row(KEEPS, {"<perm = [0, 2, 1, 3]>(c)": "(c)"}),
    "a long sequence": Row(KEEPS, {"B,S": "B,200000"}),
    "unknown sizes": Row(KEEPS, {"S,6,2": "3,S,2"}),
    "a part is read": Row(KEEPS, output="a"),
    "a is an output": Row(KEEPS, output="a"),
    "the shape of x is unknown": Row(KEEPS, shapeless="x"),
    "the shape of b is unknown": Row(KEEPS, shapeless="b"),
    "empty parts": Row(KEEPS, {"[B,S,6,2] x": "[B,S,0,2] x"}),
}


@table(TRANSPOSE_BEFORE_SPLIT, TRANSPOSE_BEFORE_SPLIT_ROWS)
def test_transpose_before_split(row):
    row.check("transpose-before-split")
