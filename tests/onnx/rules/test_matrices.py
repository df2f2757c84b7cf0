from tests.onnx.harness import KEEPS
from tests.onnx.tables import Row, table

FUSE_GEMM = "g (float[N,K] a, float[K,3] b, float[3] c) => (float[] y) { t = MatMul(a, b)  y = Add(t, c) }"
FUSE_GEMM_ROWS = {
    "row": Row("Gemm"),
    "on the left": Row("Gemm", {"(t, c)": "(c, t)"}),
    "matrix": Row("Gemm", {"[3] c": "[N,3] c"}),
    "scalar": Row("Gemm", {"[3] c": " c"}),
    "Gemm with an idle beta": Row("Gemm", {"MatMul": "Gemm<alpha = 2.0, beta = 3.0>"}),
    "opset 9": Row("Gemm", opset=9),
    "float16": Row("Gemm", half=True),
    "Gemm with a bias": Row(KEEPS, {"MatMul(a, b)": "Gemm(a, b, c)"}),
    "batched": Row(KEEPS, {"[N,K]": "[2,N,K]"}),
    "integers": Row(KEEPS, {"float": "int32"}),
    "the addend may be larger": Row(KEEPS, {"[3] c": "[M,3] c"}),
    "the product is read": Row(KEEPS, output="t"),
    "the product is outside the branch": Row(KEEPS, nested=1),
    "before a quantizer": Row(KEEPS, quantized=True),
    "portable": Row(KEEPS, target="portable"),
    "a Gemm of any shape": Row(
        "Opaque Cast Gemm",
        "g = Gemm(x, w)  y = Add(g, #1.0)",
        inputs="float[N,2] x",
        constants="float[2,2] w = {...}",
        shapeless="x",
    ),
}


@table(FUSE_GEMM, FUSE_GEMM_ROWS)
def test_fuse_gemm(row):
    row.check("fuse-gemm")


FOLD_TRANSPOSE_INTO_GEMM = "g (float[N,3] a, float[M,3] b) => (float[] y) { t = Transpose(b)  y = MatMul(a, t) }"
FOLD_TRANSPOSE_INTO_GEMM_ROWS = {
    "right": Row("Gemm"),
    "left": Row("Gemm", {"(a, t)": "(t, a)", "[N,3]": "[M,2]"}),
    "transposed twice": Row("Gemm", {"MatMul": "Gemm<transB = 1>", "[M,3]": "[3,M]"}),
    "opset 9": Row(KEEPS, opset=9),
    "batched": Row(KEEPS, {"[N,3]": "[2,N,3]"}),
    "keeps the order": Row(KEEPS, {"Transpose": "Transpose<perm = [0, 1]>", "[M,3]": "[3,M]"}),
    "dequantized": Row(KEEPS, {"float[M,3] b": "int8[M,3] q, float s", "t =": "b = DequantizeLinear(q, s)  t ="}),
}


@table(FOLD_TRANSPOSE_INTO_GEMM, FOLD_TRANSPOSE_INTO_GEMM_ROWS)
def test_fold_transpose_into_gemm(row):
    row.check("fold-transpose-into-gemm")


UNFLATTEN_GEMM = """
g (float[2,S,4] x) => (float[] y) <
    float[4,4] w = {...}, float[4] b = {...}, int64[2] flat = {-1, 4}, int64[3] back = {2, -1, 4}
> {
    f = Reshape(x, flat)  t = Gemm(f, w, b)  y = Reshape(t, back)
}
"""
UNFLATTEN_GEMM_ROWS = {
    "Gemm": Row("MatMul Add"),
    "MatMul": Row("MatMul", {"Gemm(f, w, b)": "MatMul(f, w)"}),
    "transposed weight": Row("MatMul Add", {"Gemm": "Gemm<transB = 1>"}),
    "transposed input weight": Row(KEEPS, {"Gemm": "Gemm<transB = 1>", "x) =>": "x, float[4,4] w) =>"}),
    "alpha": Row(KEEPS, {"Gemm": "Gemm<alpha = 2.0>"}),
    "transA": Row(KEEPS, {"Gemm": "Gemm<transA = 1>", "2,S,4": "2,2,4"}),
    "a bias for each row": Row(KEEPS, {"[4] b": "[6,4] b", "2,S,4": "2,3,4"}),
    "other leading dims": Row(KEEPS, {"{2, -1, 4}": "{-1, 2, 4}"}),
    "other rows": Row(KEEPS, {"2,S,4": "2,3,8", "{2, -1, 4}": "{2, 3, 8}"}),
    "the matrix is read": Row(KEEPS, output="f"),
    "the product is read": Row(KEEPS, output="t"),
    "before a quantizer": Row(KEEPS, quantized=True),
    "w is an output": Row(KEEPS, like="transposed weight", output="w"),
    "the shape of x is unknown": Row(KEEPS, like="transposed weight", shapeless="x"),
    "the shape of flat is unknown": Row(KEEPS, like="transposed weight", shapeless="flat"),
    "portable": Row("MatMul Add", like="transposed weight", target="portable"),
    "partly in a branch": Row(KEEPS, like="transposed weight", nested=1),
    "the shape of w is unknown": Row(KEEPS, shapeless="w"),
    "two rows in one": Row(KEEPS, {"S,4": "2,4", "[4,4] w": "[8,8] w", "[4] b": "[8] b", "{-1, 4}": "{-1, 8}"}),
}


@table(UNFLATTEN_GEMM, UNFLATTEN_GEMM_ROWS)
def test_unflatten_gemm(row):
    row.check("unflatten-gemm")


GEMM_BEFORE_BATCH_NORM = """
g (float[N,3] x) => (float[] y) <float[3,3] w = {...}, float[3] c = {+...}> {
    t = MatMul(x, w)  y = BatchNormalization(t, c, c, c, c)
}
"""
GEMM_BEFORE_BATCH_NORM_ROWS = {
    "matrix": Row("Gemm BatchNormalization"),
    "rank 3": Row(KEEPS, {"[N,3] x": "[N,3,3] x"}),
    "fed weight": Row(KEEPS, {"x) =>": "x, float[3,3] w) =>"}),
    "Gemm needs a bias": Row(KEEPS, opset=9),
    "the product is read": Row(KEEPS, output="t"),
}


@table(GEMM_BEFORE_BATCH_NORM, GEMM_BEFORE_BATCH_NORM_ROWS)
def test_gemm_before_batch_norm(row):
    row.check("gemm-before-batch-norm")
