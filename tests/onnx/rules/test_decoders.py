from tests.onnx.harness import KEEPS
from tests.onnx.tables import Graph, Row, repeat, table

KV = "float[N,2,3,4] x"
ROTARY = "float[N,4] x, float[N,4] z, float[N,4] s"
FIRST = "a, b = Split<axis=1>(x)  n = Neg(b)  c = Concat<axis=-1>(n, a)  y = Mul(c, s)"
SECOND = "d, e = Split<axis=1>(z)  m = Neg(e)"

GATHER_REPEATED_HEADS_ROWS = {
    "each head twice": Row(
        "Gather", "u = Unsqueeze(x, [2])  e = Expand(u, [1, 1, 2, 1, 1])  y = Reshape(e, [0, 4, 3, 4])"
    ),
    "all heads twice": Row(
        KEEPS, "u = Unsqueeze(x, [1])  e = Expand(u, [1, 2, 1, 1, 1])  y = Reshape(e, [0, 4, 3, 4])"
    ),
    "merged with the next axis": Row(
        KEEPS, "u = Unsqueeze(x, [2])  e = Expand(u, [1, 1, 2, 1, 1])  y = Reshape(e, [0, 2, 6, 4])"
    ),
    "last axis": Row(
        KEEPS, "u = Unsqueeze(x, [2])  e = Expand(u, [1, 1, 2])  y = Reshape(e, [0, 4])", inputs="float[N,2] x"
    ),
    "[1, 1, 2, 1, 1] is fed": Row(KEEPS, like="each head twice", fed="[1, 1, 2, 1, 1]"),
    "too many heads": Row(
        KEEPS,
        "u = Unsqueeze(x, [2])  e = Expand(u, [1, 1, 200, 1])  y = Reshape(e, [0, 400, 4])",
        inputs="float[N,2,4] x",
    ),
    "the shape of x is unknown": Row(
        KEEPS,
        "u = Reshape(x, [2, 2, 1, 4])  e = Expand(u, [1, 1, 2, 1])  y = Reshape(e, [2, 4, 4])",
        inputs="float[2,2,4] x",
        shapeless="x",
    ),
    "an Expand to any rank": Row(
        KEEPS, "u = Unsqueeze(x, [2])  e = Expand(u, s)  y = Reshape(e, [2, 4, 4])", inputs="float[2,2,4] x, int64[K] s"
    ),
}


@table(Graph(KV), GATHER_REPEATED_HEADS_ROWS)
def test_gather_repeated_heads(row):
    row.check("gather-repeated-heads")


NEGATE_SHARED_FACTOR_ONCE_ROWS = {
    "query and key": Row(
        "Split Split Concat Concat Mul Mul Mul", f"{FIRST}  {SECOND}  f = Concat<axis=1>(m, d)  y2 = Mul(s, f)"
    ),
    "one product": Row(KEEPS, FIRST),
    "other signs": Row(KEEPS, f"{FIRST}  {SECOND}  f = Concat<axis=1>(d, m)  y2 = Mul(f, s)"),
    "narrow factor": Row(
        KEEPS,
        f"{FIRST}  {SECOND}  f = Concat<axis=1>(m, d)  y2 = Mul(f, s)",
        inputs="float[N,4] x, float[N,4] z, float[N,1] s",
    ),
    "c is an output": Row(KEEPS, like="query and key", output="c"),
    "the shape of x is unknown": Row(KEEPS, like="query and key", shapeless="x"),
    "the shape of s is unknown": Row(KEEPS, like="query and key", shapeless="s"),
    "int64": Row(KEEPS, {"float": "int64"}, like="query and key", dtype="int64"),
    "another op reads the factor": Row("Split Concat Mul Mul Split Concat Mul", {"(x)": "(s)"}, like="query and key"),
    "a constant factor": Row(
        KEEPS,
        "n = Neg(x)  a = Concat<axis=1>(n, z)  y = Mul(a, s)  m = Neg(z)  b = Concat<axis=1>(m, x)  y2 = Mul(b, s)",
        inputs="float[N,2] x, float[N,2] z",
        constants="float[4] s = {...}",
    ),
    "joined along the rows": Row(
        KEEPS,
        "n = Neg(x)  a = Concat<axis=0>(n)  y = Mul(a, s)  m = Neg(z)  b = Concat<axis=0>(m)  y2 = Mul(b, s)",
        inputs="float[1,2] x, float[1,2] z, float[2,2] s",
    ),
    "parts of any width": Row(
        KEEPS,
        "n = Neg(x)  a = Concat<axis=1>(n, z)  y = Mul(a, s)  m = Neg(z)  b = Concat<axis=1>(m, x)  y2 = Mul(b, s)",
        inputs="float[N,K] x, float[N,K] z, float[N,4] s",
    ),
    "very wide": Row(
        KEEPS,
        "n = Neg(x)  a = Concat<axis=1>(n, z)  y = Mul(a, s)  m = Neg(z)  b = Concat<axis=1>(m, x)  y2 = Mul(b, s)",
        inputs="float[N,600] x, float[N,600] z, float[N,1200] s",
    ),
    "one product is in a branch": Row(
        KEEPS,
        "m = Neg(z)  b = Concat<axis=1>(m, x)  n = Neg(x)  a = Concat<axis=1>(n, z)  t = Mul(a, s)  y = Mul(b, s)",
        inputs="float[N,2] x, float[N,2] z, float[N,4] s",
        nested=1,
        output="t",
    ),
    "too many readers": Row(KEEPS, {"y2 =": repeat(1024, "u{n} = Neg(s)") + " y2 ="}, like="query and key"),
}


@table(Graph(ROTARY), NEGATE_SHARED_FACTOR_ONCE_ROWS)
def test_negate_shared_factor_once(row):
    row.check("negate-shared-factor-once")
