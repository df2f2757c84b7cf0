from tests.onnx.harness import KEEPS
from tests.onnx.tables import Row, table

FUNCTION = """
<domain: "local", opset_import: ["" : 17]>
"""


ROUNDING_STAYS_BEFORE_STEPS = """
g (float[N,3] x) => (float[] y) <float a = {0.1}, float b = {7}, float[3,3] w = {...}, int64 n = {2}> {
    t = Mul(x, a)  u = Mul(t, b)  y = Relu(u)
}
"""
ROUNDING_STAYS_BEFORE_STEPS_ROWS = {
    "no step": Row("Mul Relu"),
    "a layer lies between": Row("Mul MatMul Floor", {"y = Relu(u)": "p = MatMul(u, w)  y = Floor(p)"}),
    "a layer and its bias lie between": Row(
        "Mul MatMul Add Floor", {"y = Relu(u)": "p = MatMul(u, w)  s = Add(p, a)  y = Floor(s)"}
    ),
    "a Cast that keeps fractions": Row("Mul Cast", {"Relu": "Cast<to = 1>"}),
    "Floor": Row(KEEPS, {"Relu": "Floor"}),
    "a comparison": Row(KEEPS, {"Relu(u)": "Less(u, a)", "float[] y": "bool[] y"}),
    "a Cast to integers": Row(KEEPS, {"Relu": "Cast<to = 7>", "float[] y": "int64[] y"}),
    "CastLike": Row(KEEPS, {"Relu(u)": "CastLike(u, n)", "float[] y": "int64[] y"}),
    "in a branch": Row(KEEPS, {"Relu": "Floor"}, nested=1),
    "in a loop": Row(
        KEEPS,
        {"Relu(u)": 'Loop(n, "", u) <body = g (int64 i, bool c, float[] v) => (bool c, float[] r) { r = Floor(v) }>'},
    ),
    "in a function": Row(KEEPS, {"Relu(u)\n}": "local.f(u) }" + FUNCTION + "f (v) => (r) { r = Floor(v) }"}),
    "the step reads only its sizes": Row(
        "Mul Shape Cast Floor", {"y = Relu(u)": "s = Shape(u) f = Cast<to = 1>(s) y = Floor(f)"}
    ),
}


@table(ROUNDING_STAYS_BEFORE_STEPS, ROUNDING_STAYS_BEFORE_STEPS_ROWS)
def test_rounding_stays_before_steps(row):
    row.check("merge-affine-ops")
