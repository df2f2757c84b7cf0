from tests.onnx.harness import KEEPS
from tests.onnx.tables import Row, table

FOLD_SCALE_INTO_WEIGHTS = """
g (float[N,4] x) => (float[] y) <float[4,4] w = {...}, float[4] b = {...}, float s = {0.25}> {
    p = MatMul(x, w)  t = Add(p, b)  u = Transpose(t)
    y = Mul(u, s)
}
"""
FOLD_SCALE_INTO_WEIGHTS_ROWS = {
    "through Transpose and Add": Row("MatMul Add Transpose"),
    "Div": Row("MatMul Add Transpose", {"Mul(u": "Div(u"}),
    "Neg through Sub": Row("MatMul Sub Transpose", {"Mul(u, s)": "Neg(u)", "Add(p, b)": "Sub(b, p)"}),
    "through Relu": Row("MatMul Add Relu", {"Transpose": "Relu"}),
    "for each column": Row("MatMul Add Flatten", {"Transpose": "Flatten", "float s = {0.25}": "float[4] s = {...}"}),
    "transposed Gemm": Row(
        "Gemm Relu",
        {
            "p = MatMul(x, w)  t = Add(p, b)": "t = Gemm<transB = 1>(x, w, b)",
            "Transpose": "Relu",
            "float s = {0.25}": "float[4] s = {+...}",
        },
    ),
    "LayerNormalization": Row("LayerNormalization Add Transpose", {"MatMul(x, w)": "LayerNormalization(x, b, b)"}),
    "embedding": Row("Gather Add Transpose", {"float[N,4] x": "int64[N] x", "MatMul(x, w)": "Gather(w, x)"}),
    "one part of a Split": Row("MatMul Add Split", {"u = Transpose(t)": "u, v = Split<axis = 1>(t)"}, output="v"),
    "the other operand of a product": Row(
        "MatMul Add Transpose MatMul", {"y = Mul(u, s)": "a = Mul(x, s)  y = MatMul(a, u)"}
    ),
    "small shared weight": Row("MatMul MatMul Add Transpose", {"t = Add": "v = MatMul(x, w)  t = Add"}, output="v"),
    "out of a branch": Row("If Identity MatMul Add Transpose", nested=1),
    "float16": Row("MatMul Add Transpose", half=True),
    "large shared weight": Row(
        KEEPS, {"4] ": "64] ", "[4,": "[64,", "t = Add": "v = MatMul(x, w)  t = Add"}, output="v"
    ),
    "negative through Relu": Row(KEEPS, {"Transpose": "Relu", "0.25": "-0.25"}),
    "through Tanh": Row(KEEPS, {"Transpose": "Tanh"}),
    "for each column through Transpose": Row(KEEPS, {"[N,4]": "[4,4]", "float s = {0.25}": "float[4] s = {...}"}),
    "would widen a value": Row(
        KEEPS, {"MatMul(x, w)": "Mul(x, s)", "[N,4]": "[N,1]", "Transpose": "Flatten", "(u, s)": "(u, b)"}
    ),
    "a Split of rows": Row(KEEPS, {"[N,4]": "[4,4]", "u = Transpose(t)": "u, v = Split<axis = 0>(t)"}, output="v"),
    "a residual": Row(KEEPS, {"Add(p, b)": "Add(p, x)"}),
    "a value on the way is read": Row(KEEPS, output="t"),
    "huge": Row(KEEPS, {"0.25": "1e20"}),
    "an infinite mask": Row(KEEPS, {"b = {...}": "b = {0, 0, 0, -inf}"}),
    "overridable weight": Row(KEEPS, {"x) =>": "x, float[4,4] w) =>"}),
    "before a quantizer": Row(KEEPS, quantized=True),
    "the other part is quantized": Row(
        KEEPS, {"u = Transpose(t)": "u, v = Split<axis = 1>(t)", "(float[] y": "(float[] v, float[] y"}, quantized=True
    ),
    "the half of a GELU": Row(
        KEEPS,
        {"MatMul(x, w)  t = Add(p, b)": "Erf(x)  e = Mul(x, p)  t = Mul(e, h)", "float s": "float h = {0.5}, float s"},
    ),
}


@table(FOLD_SCALE_INTO_WEIGHTS, FOLD_SCALE_INTO_WEIGHTS_ROWS)
def test_fold_scale_into_weights(row):
    row.check("fold-scale-into-weights")


DIVIDE_INSTEAD_OF_RECIPROCAL = """
g (float[N,3] x, float[N,1] v) => (float[] y) <float one = {1}> {
    r = Sqrt(v)  t = Div(one, r)  y = Mul(x, t)
}
"""
DIVIDE_INSTEAD_OF_RECIPROCAL_ROWS = {
    "Div": Row("Sqrt Div"),
    "Reciprocal": Row("Sqrt Div", {"Div(one, r)": "Reciprocal(r)", "(x, t)": "(t, x)"}),
    "two over the root": Row(KEEPS, {"{1}": "{2}"}),
    "the one adds an axis": Row(KEEPS, {"float one": "float[1,1,1] one"}),
    "no root": Row(KEEPS, {"Sqrt": "Abs"}),
    "the reciprocal is read": Row(KEEPS, output="t"),
    "before a quantizer": Row(KEEPS, quantized=True),
}


@table(DIVIDE_INSTEAD_OF_RECIPROCAL, DIVIDE_INSTEAD_OF_RECIPROCAL_ROWS)
def test_divide_instead_of_reciprocal(row):
    row.check("divide-instead-of-reciprocal")
