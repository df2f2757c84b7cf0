from tests.onnx.harness import KEEPS
from tests.onnx.tables import Graph, Row, table

X = "float[N,M] x"
RANGES = (
    "s = Shape(x)  n = Gather(s, #0)  m = Gather(s, #1)  r = Range(#0, n, #1)  "
    "j = Range(#0, m, #1)  b = Unsqueeze(r, [1])"
)
FLAT = f"{RANGES}  f = Reshape(x, [-1])  o = Mul(b, m)"
GRID = f"{RANGES}  e = Expand(b, s)  g = Expand(j, s)  eb = Unsqueeze(e, [-1])  ej = Unsqueeze(g, [-1])"
TABLE, LENGTH = "float[8,2] w = {...}", "s = Shape(x)  m = Gather(s, #1)"
POSITIONS = f"{LENGTH}  j = Range(#0, m, #1)"
STORED = f"{TABLE}, int64[1,8] p = {{0, 1, 2, 3, 4, 5, 6, 7}}"
MASK = "c = Cast<to=9>(x)"
COLUMN = (
    "s = Shape(x)  n = Gather(s, #0)  r = Range(#0, n, #1)  b = Unsqueeze(r, [1, 2])  z = Mul(b, #0)  j = Add(z, #2)"
)
CHOICE = "bool[N] c, bool[N] d, float[N] x, float[N] z"

DROP_GATHER_OF_EVERYTHING_ROWS = {
    "in order": Row("Relu", f"{FLAT}  i = Add(o, j)  t = Gather(f, i)  y = Relu(t)"),
    "by columns": Row(KEEPS, f"{FLAT}  p = Mul(j, n)  i = Add(p, b)  y = Gather(f, i)"),
    "shifted": Row(KEEPS, f"{FLAT}  a = Add(o, j)  i = Sub(a, #1)  y = Gather(f, i)"),
    "one row only": Row(KEEPS, f"{FLAT}  y = Gather(f, j)"),
}


@table(Graph(X), DROP_GATHER_OF_EVERYTHING_ROWS)
def test_drop_gather_of_everything(row):
    row.check("drop-gather-of-everything")


DROP_GATHER_ND_OF_EVERYTHING_ROWS = {
    "in order": Row("Relu", f"{GRID}  i = Concat<axis=-1>(eb, ej)  t = GatherND(x, i)  y = Relu(t)"),
    "transposed": Row(KEEPS, f"{GRID}  i = Concat<axis=-1>(ej, eb)  y = GatherND(x, i)", inputs="float[3,3] x"),
    "part of a larger tensor": Row(
        KEEPS, f"{GRID}  i = Concat<axis=-1>(eb, ej)  y = GatherND(z, i)", inputs=f"{X}, float[9,9] z"
    ),
}


@table(Graph(X), DROP_GATHER_ND_OF_EVERYTHING_ROWS)
def test_drop_gather_nd_of_everything(row):
    row.check("drop-gather-nd-of-everything")


SLICE_INSTEAD_OF_GATHER_ROWS = {
    "range": Row("Shape Gather Unsqueeze Slice", f"{POSITIONS}  y = Gather(w, j)"),
    "stored range": Row(
        "Shape Slice Unsqueeze", "m = Shape<start=1>(x)  j = Slice(p, [0], m, [1])  y = Gather(w, j)", constants=STORED
    ),
    "stride": Row(KEEPS, f"{LENGTH}  j = Range(#0, m, #2)  y = Gather(w, j)"),
    "negative start": Row(KEEPS, f"{LENGTH}  j = Range(#-1, m, #1)  y = Gather(w, j)"),
    "the range is needed": Row(KEEPS, f"{POSITIONS}  y = Gather(w, j)  y2 = Cast<to=1>(j)"),
    "shorter stored range": Row(
        KEEPS,
        "m = Shape<start=1>(x)  j = Slice(p, [0], m, [1])  y = Gather(w, j)",
        constants=f"{TABLE}, int64[1,3] p = {{0, 1, 2}}",
    ),
}


@table(Graph(X, TABLE), SLICE_INSTEAD_OF_GATHER_ROWS)
def test_slice_instead_of_gather(row):
    row.check("slice-instead-of-gather")


DROP_TRUE_COMPARISON_ROWS = {
    "fits": Row("Cast Cast", f"{POSITIONS}  {MASK}  t = GreaterOrEqual(j, #0)  a = And(t, c)  y = Cast<to=1>(a)"),
    "widens": Row(
        "Shape Gather Range Unsqueeze Shape Expand Cast Cast",
        f"{POSITIONS}  u = Unsqueeze(j, [1, 2])  {MASK} t = Less(#-1, u) a = And(c, t) y = Cast<to=1>(a)",
    ),
    "false at 0": Row(KEEPS, f"{RANGES}  {MASK}  t = Greater(j, #0)  a = And(t, c)  y = Cast<to=1>(a)"),
    "causal": Row(KEEPS, f"{RANGES}  {MASK}  t = LessOrEqual(j, b)  a = And(t, c)  y = Cast<to=1>(a)"),
}


@table(Graph(X), DROP_TRUE_COMPARISON_ROWS)
def test_drop_true_comparison(row):
    row.check("drop-true-comparison")


DROP_TRUE_CONDITION_ROWS = {
    "fits": Row("Relu", f"{POSITIONS}  t = Less(#-1, j)  w = Where(t, x, e)  y = Relu(w)"),
    "false at 0": Row(KEEPS, f"{POSITIONS}  t = Less(#0, j)  y = Where(t, x, e)"),
    "the other branch widens": Row(
        KEEPS, f"{POSITIONS}  t = Less(#-1, j)  y = Where(t, e, x)", constants="float e = {0}"
    ),
}


@table(Graph(X, "float e = {-9}"), DROP_TRUE_CONDITION_ROWS)
def test_drop_true_condition(row):
    row.check("drop-true-condition")


MERGE_WHERES_ROWS = {
    "one mask": Row("Where", "t = Where(c, z, x)  y = Where(c, x, t)"),
    "two masks": Row(KEEPS, "t = Where(d, z, x)  y = Where(c, x, t)"),
    "the dropped operand widens": Row(
        KEEPS, "t = Where(c, w, x)  y = Where(c, z, t)", inputs=f"{CHOICE}, float[2,N] w"
    ),
}


@table(Graph(CHOICE), MERGE_WHERES_ROWS)
def test_merge_wheres(row):
    row.check("merge-wheres")


WHERE_INSTEAD_OF_SCATTER_ROWS = {
    "column": Row("Where", f"{COLUMN}  i = Concat<axis=2>(b, j)  y = ScatterND(x, i, v)"),
    "adds": Row(KEEPS, f'{COLUMN}  i = Concat<axis=2>(b, j)  y = ScatterND<reduction="add">(x, i, v)'),
    "diagonal": Row(KEEPS, f"{COLUMN}  i = Concat<axis=2>(b, b)  y = ScatterND(x, i, v)"),
    "dynamic width": Row(
        KEEPS, f"{COLUMN}  i = Concat<axis=2>(b, j)  y = ScatterND(x, i, v)", inputs="float[N,M] x, float[N,1] v"
    ),
}


@table(Graph("float[N,4] x, float[N,1] v"), WHERE_INSTEAD_OF_SCATTER_ROWS)
def test_where_instead_of_scatter(row):
    row.check("where-instead-of-scatter")
