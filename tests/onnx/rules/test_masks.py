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
    "[1] is fed": Row(KEEPS, like="in order", fed="[1]"),
    "the shape of s is unknown": Row(KEEPS, like="in order", shapeless="s"),
    "an axis of size 1 is left": Row("Unsqueeze Relu", {"[-1]": "[-1, 1]"}, like="in order"),
    "a quotient among the indices": Row(KEEPS, {"Mul": "Div"}, like="in order"),
    "a view that is no help": Row(
        "Reshape Relu",
        "t = Reshape(x, [-1])  s = Shape(t)  n = Gather(s, #0)  r = Range(#0, n, #1)  g = Gather(t, r)  y = Relu(g)",
        inputs="float[N,M] x",
    ),
    "two more axes for portable": Row(
        "Reshape Relu",
        "s = Shape(x)  n = Gather(s, #0)  r = Range(#0, n, #1)  u = Unsqueeze(r, [0, 2])  "
        "g = Gather(x, u)  y = Relu(g)",
        inputs="float[N] x",
        target="portable",
    ),
    "the view swaps two sizes": Row(
        "Shape Transpose Reshape Relu",
        f"{POSITIONS} t = Transpose(x) f = Reshape<allowzero=1>(t, s) g = Gather<axis=1>(f, j) y = Relu(g)",
    ),
    "a view of any shape": Row(
        "Opaque Cast Reshape",
        "f = Reshape(x, [6]) y = Gather(f, i)",
        inputs="float[3,2] x",
        constants="int64[2,3] i = {0, 1, 2, 3, 4, 5}",
        shapeless="x",
    ),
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
    "0 is fed": Row(KEEPS, like="in order", fed="#0"),
    "portable": Row("Relu", like="in order", target="portable"),
    "axes of size 1 in front": Row(KEEPS, {"[N,M] x": "[1,1,N,M] x"}, like="in order"),
    "one row": Row("Relu", {"[N,M] x": "[1,M] x"}, like="in order"),
    "one coordinate": Row(KEEPS, {"GatherND(x, i)": "GatherND(x, eb)"}, like="in order"),
    "a batch of its own": Row(
        KEEPS, "r = Range(#0, #2, #1)  j = Unsqueeze(r, [1])  y = GatherND<batch_dims=1>(x, j)", inputs="float[2,2] x"
    ),
    "the shape of x is unknown": Row(
        KEEPS, "r = Range(#0, #2, #1)  j = Unsqueeze(r, [1])  y = GatherND(x, j)", inputs="float[2,2] x", shapeless="x"
    ),
    "fewer rows": Row(KEEPS, "r = Range(#0, #2, #1)  j = Unsqueeze(r, [1])  y = GatherND(x, j)", inputs="float[3,2] x"),
    "each row twice": Row(
        KEEPS,
        "r = Range(#0, #2, #1)  u = Unsqueeze(r, [1, 2])  j = Expand(u, [2, 2, 1])  y = GatherND(x, j)",
        inputs="float[2,2] x",
    ),
    "the indices are joined as rows": Row(
        KEEPS,
        "r = Range(#0, #2, #1)  u = Unsqueeze(r, [1])  j = Concat<axis=0>(u)  y = GatherND(x, j)",
        inputs="float[2,2] x",
    ),
    "two coordinates in one constant": Row(
        KEEPS, "r = Range(#0, #2, #1)  j = Unsqueeze(r, [0])  y = GatherND(x, j)", inputs="float[1,2] x, float[N] z"
    ),
    "one index for a long axis": Row(KEEPS, "r = Range(#0, #1, #1)  y = GatherND(x, r)", inputs="float[2,2] x"),
    "the shape of i is unknown": Row(KEEPS, like="in order", shapeless="i"),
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
    "w is fed": Row(KEEPS, like="stored range", fed="w"),
    "p is fed": Row(KEEPS, like="stored range", fed="p"),
    "portable": Row(KEEPS, like="stored range", target="portable"),
    "the shape of x is unknown": Row(KEEPS, like="range", shapeless="x"),
    "range, portable": Row("Shape Gather Unsqueeze Slice", like="range", target="portable"),
    "the shape of s is unknown": Row(KEEPS, like="range", shapeless="s"),
    "the indices are a column": Row(KEEPS, {"[1,8] p": "[1,8,1] p"}, like="stored range"),
    "cut from the end": Row(KEEPS, {"[0]": "[-1]"}, like="stored range"),
    "gathers columns": Row(KEEPS, {"Gather": "Gather<axis=1>"}, like="stored range"),
    "the limit is a vector": Row(KEEPS, {"s, #1": "s, [1]"}, like="range"),
    "a dynamic start": Row(KEEPS, {"Range(#0, m, #1)": "Range(m, #0, #1)"}, like="range"),
    "positions in int32": Row(
        KEEPS,
        "s = Shape(x)  n = Gather(s, #0)  c = Cast<to=6>(n)  r = Range(a, c, b)  y = Gather(w, r)",
        inputs="float[N] x",
        constants="float[20,2] w = {...}, int32 a = {0}, int32 b = {1}",
    ),
    "cut with int32": Row(
        KEEPS,
        "s = Shape(x)  c = Cast<to=6>(s)  j = Slice(p, a, c)  y = Gather(w, j)",
        inputs="float[N] x",
        constants="float[8,2] w = {...}, int64[8] p = {0, 1, 2, 3, 4, 5, 6, 7}, int32[1] a = {0}",
    ),
    "cut on two axes": Row(
        KEEPS,
        "s = Shape(x)  e = Concat<axis=0>([1], s)  j = Slice(p, [0, 0], e)  y = Gather(w, j)",
        inputs="float[N] x",
        constants="float[8,2] w = {...}, int64[1,8] p = {0, 1, 2, 3, 4, 5, 6, 7}",
    ),
    "cut from a computed range": Row(
        KEEPS,
        "s = Shape(x)  p = Range(#0, #8, #1)  j = Slice(p, [0], s)  y = Gather(w, j)",
        inputs="float[N] x",
        constants="float[8,2] w = {...}",
    ),
    "cut across the range": Row(
        KEEPS,
        "j = Slice(p, [0], [1], [0])  y = Gather(w, j)",
        inputs="float[N] x",
        constants="float[4,2] w = {...}, int64[1,4] p = {0, 1, 2, 3}",
    ),
    "one row in a long step": Row(
        KEEPS, "r = Range(#0, #3, #5)  y = Gather(w, r)", inputs="float[N] x", constants="float[20,2] w = {...}"
    ),
    "one index": Row(
        KEEPS,
        "r = Range(#0, #1, #1)  j = Squeeze(r, [0])  y = Gather(w, j)",
        inputs="float[N] x",
        constants="float[20,2] w = {...}",
    ),
    "a stored range in steps": Row(
        KEEPS,
        "s = Shape(x)  j = Slice(p, [0], s)  y = Gather(w, j)",
        inputs="float[N] x",
        constants="float[4,2] w = {...}, int64[4] p = {0, 2, 4, 6}",
    ),
    "cut by attributes": Row(
        KEEPS, "j = Slice<starts=[0], ends=[3], axes=[1]>(p) y = Gather(w, j)", constants=STORED, opset=9
    ),
    "indices of any rank": Row(
        KEEPS, f"{POSITIONS} i = Reshape(j, sizes) y = Gather(w, i)", inputs=f"{X}, int64[R] sizes"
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
    "1 is fed": Row(KEEPS, like="widens", fed="#1"),
    "[1, 2] is fed": Row(KEEPS, like="widens", fed="[1, 2]"),
    "-1 is fed": Row(KEEPS, like="widens", fed="#-1"),
    "t is an output": Row(KEEPS, like="widens", output="t"),
    "both sides widen it": Row(
        KEEPS, f"{RANGES} c = Cast<to=9>(j) o = Sub(#-1, b) t = Greater(j, o) a = And(t, c) y = Cast<to=1>(a)"
    ),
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
    "t is an output": Row(KEEPS, like="fits", output="t"),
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
    "the shape of c is unknown": Row(KEEPS, like="one mask", shapeless="c"),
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
    "0 is fed": Row(KEEPS, like="column", fed="#0"),
    "the shape of x is unknown": Row(KEEPS, like="column", shapeless="x"),
    "the shape of v is unknown": Row(KEEPS, like="column", shapeless="v"),
    "float16": Row(KEEPS, like="column", half=True),
    "the column is out of range": Row(KEEPS, {"[N,4] x": "[N,1] x"}, like="column"),
    "always the first row": Row(KEEPS, {"(b, j)": "(z, j)"}, like="column"),
    "very wide": Row(
        KEEPS,
        "r = Range(#0, #2, #1)  b = Unsqueeze(r, [1, 2])  j = Expand([1], [2, 1, 1])  "
        "k = Concat<axis=2>(b, j)  y = ScatterND(x, k, v)",
        inputs="float[2,300] x, float[2,1] v",
    ),
    "only the first rows": Row(
        KEEPS,
        "r = Range(#0, #2, #1)  b = Unsqueeze(r, [1, 2])  j = Expand([1], [2, 1, 1])  "
        "k = Concat<axis=2>(b, j)  y = ScatterND(x, k, v)",
        inputs="float[3,4] x, float[2,1] v",
    ),
    "one row": Row(
        "Where",
        "r = Range(#0, #1, #1)  b = Unsqueeze(r, [1, 2])  j = Expand([1], [1, 1, 1])  "
        "k = Concat<axis=2>(b, j)  y = ScatterND(x, k, v)",
        inputs="float[1,4] x, float[1,1] v",
    ),
    "the column is a size": Row(
        KEEPS,
        "r = Range(#0, #2, #1)  b = Unsqueeze(r, [1, 2])  s = Shape(z)  j = Expand(s, [2, 1, 1])  "
        "k = Concat<axis=2>(b, j)  y = ScatterND(x, k, v)",
        inputs="float[2,9] x, float[2,1] v, float[N] z",
    ),
    "too few coordinates": Row(KEEPS, f"{COLUMN} y = ScatterND(x, j, v)", broken=True),
}


@table(Graph("float[N,4] x, float[N,1] v"), WHERE_INSTEAD_OF_SCATTER_ROWS)
def test_where_instead_of_scatter(row):
    row.check("where-instead-of-scatter")
