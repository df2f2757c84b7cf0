from tests.onnx.harness import KEEPS
from tests.onnx.tables import Row, repeat, table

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
    "w is fed": Row(KEEPS, like="one part of a Split", fed="w"),
    "s is fed": Row(KEEPS, like="one part of a Split", fed="s"),
    "w is an output": Row("MatMul Add Split", like="one part of a Split", output="v w"),
    "the shape of x is unknown": Row(KEEPS, like="one part of a Split", shapeless="x"),
    "the sign of zero shows": Row(KEEPS, like="one part of a Split", inverted=True),
    "portable": Row("MatMul Add Split", like="one part of a Split", target="portable"),
    "a is an output": Row(KEEPS, like="the other operand of a product", output="a"),
    "the other operand of a product, w is an output": Row(
        "MatMul Add Transpose MatMul", like="the other operand of a product", output="w"
    ),
    "by zero": Row(KEEPS, {"{0.25}": "{0.0}"}, like="one part of a Split"),
    "a Gemm before the Split": Row("Gemm Add Split", {"MatMul": "Gemm"}, like="one part of a Split"),
    "one factor as a vector": Row("Gemm Relu", {"[4] s": "[1] s"}, like="transposed Gemm"),
    "unread": Row(
        KEEPS,
        "t = MatMul(x, w)  u = Mul(t, #2.0)  y = Relu(x)",
        inputs="float[N,2] x",
        constants="float[2,2] w = {...}",
    ),
    "BERT's scores for portable": Row(
        KEEPS,
        "q = MatMul(x, w)  s = MatMul(q, k)  t = Div(s, #8.0)  y = Softmax(t)",
        inputs="float[N,2] x, float[2,N] k",
        constants="float[2,2] w = {...}",
        target="portable",
    ),
    "BERT's scores": Row(
        "MatMul MatMul Softmax",
        "q = MatMul(x, w)  s = MatMul(q, k)  t = Div(s, #8.0)  y = Softmax(t)",
        inputs="float[N,2] x, float[2,N] k",
        constants="float[2,2] w = {...}",
    ),
    "a bias of BERT's scores for portable": Row(
        "MatMul Div Gemm Add Softmax",
        "s = MatMul(x, k)  t = Div(s, #8.0)  p = Gemm(x, w)  m = Mul(p, #2.0)  a = Add(t, m)  y = Softmax(a)",
        inputs="float[N,2] x, float[2,2] k",
        constants="float[2,2] w = {...}",
        target="portable",
    ),
    "a row before a product": Row(
        KEEPS,
        "a = Mul(x, c)  b = MatMul(z, w)  y = MatMul(a, b)",
        inputs="float[N,2] x, float[2,2] z",
        constants="float[2,2] w = {...}, float[2] c = {...}",
    ),
    "a large weight of its own": Row(
        "MatMul", "t = MatMul(x, w)  y = Mul(t, #2.0)", inputs="float[N,50] x", constants="float[50,50] w = {...}"
    ),
    "a row and a column would make a table": Row(
        KEEPS,
        "t = Mul(x, a)  y = Mul(t, c)",
        inputs="float[2,2] x",
        constants="float[2,1] a = {...}, float[2] c = {...}",
    ),
    "too far back": Row(
        KEEPS,
        "t0 = MatMul(x, w)  " + repeat(12, "t{m} = Relu(t{n})") + "  y = Mul(t12, #2.0)",
        inputs="float[N,2] x",
        constants="float[2,2] w = {...}",
    ),
    "a norm that gives its mean": Row(
        KEEPS,
        "t, m = LayerNormalization(x, g)  y = Mul(m, #2.0)",
        inputs="float[N,2] x",
        constants="float[2] g = {...}",
    ),
    "a sum of two products": Row(
        KEEPS,
        "a = MatMul(x, w)  b = MatMul(x, v)  t = Add(a, b)  y = Mul(t, #2.0)",
        inputs="float[N,2] x",
        constants="float[2,2] w = {...}, float[2,2] v = {...}",
    ),
    "a product of two products": Row(
        KEEPS,
        "a = MatMul(x, w)  b = MatMul(x, v)  t = Mul(a, b)  y = Mul(t, #2.0)",
        inputs="float[N,2] x",
        constants="float[2,2] w = {...}, float[2,2] v = {...}",
    ),
    "a factor for each row": Row(
        KEEPS,
        "t = MatMul(x, w)  y = Mul(t, c)",
        inputs="float[3,2] x",
        constants="float[2,2] w = {...}, float[3,1] c = {...}",
    ),
    "the columns of a view of any shape": Row(
        KEEPS,
        "t = MatMul(x, w)  r = Reshape(t, [-1, 2])  y = Mul(r, c)",
        inputs="float[N,2] x",
        constants="float[2,2] w = {...}, float[2] c = {...}",
        shapeless="x",
    ),
    "the columns of a computed operand": Row(
        KEEPS,
        "k = MatMul(z, w)  t = MatMul(x, k)  y = Mul(t, c)",
        inputs="float[N,2] x, float[2,2] z",
        constants="float[2,2] w = {...}, float[2] c = {...}",
    ),
    "the columns of a product with a vector": Row(
        KEEPS,
        "t = MatMul(x, w)  y = Mul(t, c)",
        inputs="float[N,2,2] x",
        constants="float[2] w = {...}, float[2] c = {...}",
    ),
    "a row after a Split": Row(
        KEEPS,
        "t = MatMul(x, w)  a, y2 = Split<axis=1>(t)  y = Mul(a, c)",
        inputs="float[N,2] x",
        constants="float[2,4] w = {...}, float[2] c = {...}",
    ),
    "a Split into any sizes": Row(
        KEEPS,
        "t = MatMul(x, w)  a, y2 = Split<axis=1>(t, s)  y = Mul(a, #2.0)",
        inputs="float[N,2] x, int64[2] s",
        constants="float[2,4] w = {...}",
    ),
    "a weight of integers": Row(
        KEEPS,
        "t = MatMul(x, w)  y = Mul(t, #2.5)",
        inputs="float[N,2] x",
        constants="int64[2,2] w = {1, 2, 3, 4}",
        broken=True,
    ),
    "a large bias": Row(KEEPS, {"b = {...}": "b = {1, 2, 3, 1e6}", "0.25": "0.3"}),
    "only the last weight is scaled": Row(
        KEEPS, {"<float": "<float[4,600] v = {...}, float", "Transpose(t)": "MatMul(t, v)"}, output="v"
    ),
    "a view of a weight in other rows": Row(
        KEEPS, {"Transpose(t)": "Reshape(w, [8, 2])", "float s = {0.25}": "float[2] s = {2, 3}"}
    ),
    "a Split of a weight's rows": Row(KEEPS, {"u = Transpose(t)": "u, rest = Split(w)"}),
    "a large weight cancels nothing": Row(
        "MatMul Transpose",
        {
            "Add(p, b)": "Neg(b)",
            "Transpose(t)": "Transpose(p)",
            "t = Neg(b)": "",
            "w = {...}": "w = {" + "1e6, " * 15 + "0.5}",
            "0.25": "0.3",
        },
    ),
    "two readers, for portable": Row(
        "MatMul Add Transpose Neg", {"y = Mul(u, s)": "y = Mul(u, s) z = Neg(y)"}, output="z", target="portable"
    ),
    "a row of zeros": Row(
        KEEPS,
        "t = MatMul(x, w)  y = Mul(t, c)",
        inputs="float[N,2] x",
        constants="float[2,2] w = {...}, float[2] c = {0, 0}",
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
    "an RMS norm for portable": Row(
        KEEPS,
        "p = Pow(x, #2.0)  m = ReduceMean<axes=[-1]>(p)  e = Add(m, #0.1)  r = Sqrt(e)  "
        "v = Reciprocal(r)  y = Mul(x, v)",
        inputs="float[N,2] x",
        target="portable",
    ),
}


@table(DIVIDE_INSTEAD_OF_RECIPROCAL, DIVIDE_INSTEAD_OF_RECIPROCAL_ROWS)
def test_divide_instead_of_reciprocal(row):
    row.check("divide-instead-of-reciprocal")
