from tests.onnx.harness import KEEPS
from tests.onnx.tables import Row, repeat, table

MERGE_SIBLING_MATMULS = """
g (float[B,S,4] x) => (float[] q, float[] k, float[] v) <
    float[4,4] wq = {...}, float[4,2] wk = {...}, float[4,3] wv = {...}, float[4] bq = {...}, float[2] bk = {...}
> {
    q = MatMul(x, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)
}
"""
MERGE_SIBLING_MATMULS_ROWS = {
    "three": Row("MatMul Split"),
    "opset 9": Row("MatMul Split", opset=9, ir_version=3),
    "a vector": Row("MatMul Split", {"B,S,4": "4"}),
    "a reader between them": Row("MatMul Split Relu", {"q = MatMul(x, wq)": "t = MatMul(x, wq)  q = Relu(t)"}),
    "two with biases": Row(
        "MatMul Split Add Add Neg",
        {
            "MatMul(x, wv)": "Neg(x)",
            "q = MatMul(x, wq)": "a = MatMul(x, wq)  q = Add(a, bq)",
            "k = MatMul(x, wk)": "b = MatMul(x, wk)  k = Add(bk, b)",
        },
    ),
    "two": Row(KEEPS, {"MatMul(x, wv)": "Neg(x)"}),
    "a long sequence": Row(KEEPS, {"B,S,4": "B,200000,4"}),
    "a shared weight": Row(KEEPS, {"(x, wv)": "(x, wk)"}),
    "an overridable weight": Row(KEEPS, {"x) =>": "x, float[4,3] wv) =>"}),
    "a batched weight": Row(KEEPS, {"[4,3] wv": "[1,4,3] wv"}),
    "one is quantized": Row(KEEPS, quantized=True),
    "one is in a branch": Row(KEEPS, {"float[] q, float[] k, float[] v": "float[] v, float[] q, float[] k"}, nested=1),
    "wq is fed": Row(KEEPS, like="two with biases", fed="wq"),
    "bq is fed": Row(KEEPS, like="two with biases", fed="bq"),
    "a is an output": Row(KEEPS, like="two with biases", output="a"),
    "the shape of x is unknown": Row(KEEPS, like="two with biases", shapeless="x"),
    "the shape of wq is unknown": Row(KEEPS, like="two with biases", shapeless="wq"),
    "portable": Row("MatMul Split Add Add Neg", like="two with biases", target="portable"),
    "one is unread": Row(
        KEEPS,
        "y = MatMul(x, a)  y2 = MatMul(x, b)  t = MatMul(x, c)",
        inputs="float[N,2] x",
        constants="float[2,2] a = {...}, float[2,2] b = {...}, float[2,2] c = {...}",
    ),
    "two that are reshaped": Row(
        "MatMul Split Reshape Reshape",
        "p = MatMul(x, a)  q = MatMul(x, b)  y = Reshape(p, [-1])  y2 = Reshape(q, [-1])",
        inputs="float[N,2] x",
        constants="float[2,2] a = {...}, float[2,2] b = {...}",
    ),
    "too many readers": Row(
        KEEPS,
        "y = MatMul(x, a)  y2 = MatMul(x, b)  y3 = MatMul(x, c)  " + repeat(62, "t{n} = Relu(x)"),
        inputs="float[N,2] x",
        constants="float[2,2] a = {...}, float[2,2] b = {...}, float[2,2] c = {...}",
    ),
    "long and deep": Row(
        "MatMul Split",
        "y = MatMul(x, a)  y2 = MatMul(x, b)  y3 = MatMul(x, c)",
        inputs="float[1000,800] x",
        constants="float[800,1] a = {...}, float[800,1] b = {...}, float[800,1] c = {...}",
    ),
    "BERT's projections": Row(
        "MatMul Split Add Add Transpose Add MatMul Div Softmax MatMul",
        "q0 = MatMul(x, a)  q = Add(q0, d)  k0 = MatMul(x, b)  k1 = Add(k0, d)  k = Transpose(k1)  "
        "v0 = MatMul(x, c)  v = Add(v0, d)  s = MatMul(q, k)  t = Div(s, #8.0)  p = Softmax(t)  "
        "y = MatMul(p, v)",
        inputs="float[N,2] x",
        constants="float[2,2] a = {...}, float[2,2] b = {...}, float[2,2] c = {...}, float[2] d = {...}",
    ),
    "BERT's queries for portable": Row(
        KEEPS,
        "y2 = MatMul(x, b)  y3 = MatMul(x, c)  q0 = MatMul(x, a)  q = Add(q0, d)  s = MatMul(q, k)  "
        "t = Div(s, #8.0)  y = Softmax(t)",
        inputs="float[N,2] x, float[2,2] k",
        constants="float[2,2] a = {...}, float[2,2] b = {...}, float[2,2] c = {...}, float[2] d = {...}",
        target="portable",
    ),
    "BERT's values for portable": Row(
        KEEPS,
        "y2 = MatMul(x, b)  y3 = MatMul(x, c)  v0 = MatMul(x, a)  v = Add(v0, d)  s = MatMul(x, k)  "
        "t = Div(s, #8.0)  p = Softmax(t)  y = MatMul(p, v)",
        inputs="float[N,2] x, float[2,N] k",
        constants="float[2,2] a = {...}, float[2,2] b = {...}, float[2,2] c = {...}, float[2] d = {...}",
        target="portable",
    ),
    "queries without a bias for portable": Row(
        "MatMul Split MatMul Div Softmax",
        "y2 = MatMul(x, b)  y3 = MatMul(x, c)  q = MatMul(x, a)  s = MatMul(q, k)  t = Div(s, #8.0)  y = Softmax(t)",
        inputs="float[N,2] x, float[2,2] k",
        constants="float[2,2] a = {...}, float[2,2] b = {...}, float[2,2] c = {...}",
        target="portable",
    ),
    "no attention, for portable": Row(
        "MatMul Split Add MatMul Relu Add MatMul Add Neg Add Mul Neg",
        "p = MatMul(x, a)  q = Add(p, d)  s = MatMul(q, k)  y = Relu(s)  r = MatMul(x, b)  "
        "t = Add(r, d)  u = MatMul(t, k)  y2 = Add(u, u)  y4 = Neg(u)  v = MatMul(x, c)  w = Add(v, d)  "
        "y3 = Mul(w, w)  y5 = Neg(w)",
        inputs="float[N,2] x, float[2,2] k",
        constants="float[2,2] a = {...}, float[2,2] b = {...}, float[2,2] c = {...}, float[2] d = {...}",
        target="portable",
    ),
    "the fourth is annotated": Row(
        "MatMul Split MatMul Neg",
        {"float[4] bq": "float[4,1] wo", "v = MatMul(x, wv)": "v = MatMul(x, wv) o = MatMul(x, wo) z = Neg(o)"},
        annotated="o",
        output="z",
    ),
    "the fourth comes before a step": Row(
        "MatMul Split MatMul Floor",
        {"Neg(o)": "Floor(o)", "float[4,1] wo = {...}": "float[4,1] wo = {1, 2, 3, 4}"},
        like="the fourth is annotated",
        annotated="z",
    ),
    "one has two readers, for portable": Row(
        "MatMul Split Neg", {"k = MatMul": "z = Neg(q) k = MatMul"}, output="z", target="portable"
    ),
    "a product that is an output follows, for portable": Row(
        "MatMul Split Add MatMul",
        {"q = MatMul(x, wq)": "t = MatMul(x, wq) a = Add(t, bq) q = MatMul(a, m)", "x) =>": "x, float[4,4] m) =>"},
        target="portable",
    ),
}


@table(MERGE_SIBLING_MATMULS, MERGE_SIBLING_MATMULS_ROWS)
def test_merge_sibling_matmuls(row):
    row.check("merge-sibling-matmuls")


MERGE_SIBLING_GEMMS = """
g (float[N,3] x) => (float[] q, float[] k, float[] v) <
    float[3,3] wq = {...}, float[3,3] wk = {...}, float[3,3] wv = {...}, float[3] b = {...}, float c = {2}
> {
    q = Gemm(x, wq, b)  k = Gemm(x, wk, c)  v = Gemm(x, wv, b)
}
"""
MERGE_SIBLING_GEMMS_ROWS = {
    "row and scalar biases": Row("Gemm Split"),
    "transposed": Row("Gemm Split", {"Gemm": "Gemm<transB = 1, beta = 2.0>"}),
    "one is transposed": Row(KEEPS, {"v = Gemm": "v = Gemm<transB = 1>"}),
    "one has no bias": Row(KEEPS, {"wv, b)": 'wv, "")'}),
    "one has a residual": Row(KEEPS, {"wv, b)": "wv, x)"}),
    "the biases outgrow the budget": Row(KEEPS, {"[N,3]": "[N,1]", "[3,3]": "[1,4000]", ", b)": ", c)"}),
    "an unknown depth": Row("Gemm Split", {"[N,3] x": "[N,K] x"}),
    "no columns": Row(KEEPS, {"[3,3] wk": "[3,0] wk"}),
    "a bias with two axes": Row(KEEPS, {"[3] b": "[1,3] b"}),
}


@table(MERGE_SIBLING_GEMMS, MERGE_SIBLING_GEMMS_ROWS)
def test_merge_sibling_gemms(row):
    row.check("merge-sibling-matmuls")


MERGE_SIBLING_INTEGER_MATMULS = """
g (uint8[N,2] x, uint8 z) => (int32[] q, int32[] k, int32[] v) <
    int8[2,2] wq = {1, 2, 3, 4}, int8[2,2] wk = {-1, 5, 7, 2}, int8[2,1] wv = {9, -9},
    int8 a = {1}, int8[2] b = {2, -3}, uint8 other = {1}
> {
    q = MatMulInteger(x, wq, z, a)  k = MatMulInteger(x, wk, z, b)  v = MatMulInteger(x, wv, z, a)
}
"""
MERGE_SIBLING_INTEGER_MATMULS_ROWS = {
    "zero points": Row("MatMulInteger Split"),
    "none": Row("MatMulInteger Split", {", z, a)": ")", ", z, b)": ")"}),
    "another input zero point": Row(KEEPS, {"wv, z": "wv, other"}),
    "another weight type": Row(KEEPS, {"int8[2,1] wv = {9, -9}": "uint8[2,1] wv = {9, 8}", "wv, z, a": "wv, z, other"}),
    "a is fed": Row(KEEPS, fed="a"),
    "a weight with three axes": Row(KEEPS, {"[2,2] wq": "[2,2,1] wq"}, like="none"),
    "another type, without zero points": Row(
        KEEPS, {"int8[2,1] wv = {9, -9}": "uint8[2,1] wv = {9, 200}"}, like="none"
    ),
}


@table(MERGE_SIBLING_INTEGER_MATMULS, MERGE_SIBLING_INTEGER_MATMULS_ROWS)
def test_merge_sibling_integer_matmuls(row):
    row.check("merge-sibling-integer-matmuls")


SUM_SHARED_TERMS_ONCE = """
g (float[N,3] s, float[3] bias, float[N,1] mask) => (float[] y) {
    a = Add(s, bias)  b = Add(a, mask)  c = Softmax(b)
    d = Add(c, bias)  e = Add(d, mask)  y = Softmax(e)
}
"""
SUM_SHARED_TERMS_ONCE_ROWS = {
    "two layers": Row("Add Add Add Softmax Softmax"),
    "another bias": Row(KEEPS, {"Add(c, bias)": "Add(c, s)"}),
    "no Softmax": Row(KEEPS, {"Softmax(e)": "Relu(e)"}),
    "a partial sum is read": Row(KEEPS, output="d"),
    "one is in a branch": Row(KEEPS, nested=3),
    "before a quantizer": Row(KEEPS, quantized=True),
    "b is an output": Row(KEEPS, output="b"),
    "one layer subtracts": Row(KEEPS, {"b = Add": "b = Sub"}),
    "a constant bias": Row(
        KEEPS,
        "p = Add(x, b)  q = Add(p, m)  y = Softmax(q)  r = Add(z, b)  s = Add(r, m)  y2 = Softmax(s)",
        inputs="float[N,2] x, float[N,2] z, float[N,2] m",
        constants="float[2] b = {...}",
    ),
    "a constant mask": Row(
        KEEPS,
        "p = Add(x, b)  q = Add(p, m)  y = Softmax(q)  r = Add(z, b)  s = Add(r, m)  y2 = Softmax(s)",
        inputs="float[N,2] x, float[N,2] z, float[N,2] b",
        constants="float[2] m = {...}",
    ),
    "a mask that rounds the scores": Row(
        KEEPS,
        "m = Where(c, #0.0, #-10000.0)  p = Add(x, b)  q = Add(p, m)  y = Softmax(q)  r = Add(z, b)  "
        "s = Add(r, m)  y2 = Softmax(s)",
        inputs="float[N,2] x, float[N,2] z, float[N,2] b, bool[N,2] c",
    ),
    "too many readers": Row(KEEPS, {"y = Softmax(e)": "y = Softmax(e) " + repeat(256, "u{n} = Neg(mask)")}),
    "the third is annotated": Row(
        "Add Add Softmax Add Softmax Add Add Softmax",
        {"y = Softmax(e)": "y = Softmax(e) f = Add(s, bias) g = Add(f, mask) z = Softmax(g)"},
        output="z",
        annotated="g",
    ),
    "the third comes before a step": Row(
        "Add Add Softmax Add Softmax Add Add Softmax Floor",
        {"z = Softmax(g)": "h = Softmax(g) z = Floor(h)"},
        like="the third is annotated",
        annotated="z",
    ),
    "a mask that swamps the scores": Row(
        "Where Add Add Softmax Add Softmax",
        {"float[N,1] mask": "bool[N,1] keep", "a = Add(s": "mask = Where(keep, #0.0, #-1e38) a = Add(s"},
    ),
    "a small mask": Row("Where Add Add Softmax Add Softmax", {"#-1e38": "#-5.0"}, like="a mask that swamps the scores"),
}


@table(SUM_SHARED_TERMS_ONCE, SUM_SHARED_TERMS_ONCE_ROWS)
def test_sum_shared_terms_once(row):
    row.check("sum-shared-terms-once")
