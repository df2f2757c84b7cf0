from tests.onnx.harness import KEEPS
from tests.onnx.tables import Row, table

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
}


@table(SUM_SHARED_TERMS_ONCE, SUM_SHARED_TERMS_ONCE_ROWS)
def test_sum_shared_terms_once(row):
    row.check("sum-shared-terms-once")
