from tests.onnx.harness import KEEPS
from tests.onnx.tables import Graph, Row, table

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
}


@table(Graph(ROTARY), NEGATE_SHARED_FACTOR_ONCE_ROWS)
def test_negate_shared_factor_once(row):
    row.check("negate-shared-factor-once")
