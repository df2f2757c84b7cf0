import pytest

from tests.onnx.harness import KEEPS
from tests.onnx.rules.tables import check_row, rows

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

CASES = {
    "drop-gather-of-everything": {
        "in order": ("Relu", X, "", f"{FLAT}  i = Add(o, j)  t = Gather(f, i)  y = Relu(t)"),
        "by columns": (KEEPS, X, "", f"{FLAT}  p = Mul(j, n)  i = Add(p, b)  y = Gather(f, i)"),
        "shifted": (KEEPS, X, "", f"{FLAT}  a = Add(o, j)  i = Sub(a, #1)  y = Gather(f, i)"),
        "one row only": (KEEPS, X, "", f"{FLAT}  y = Gather(f, j)"),
    },
    "drop-gather-nd-of-everything": {
        "in order": ("Relu", X, "", f"{GRID}  i = Concat<axis=-1>(eb, ej)  t = GatherND(x, i)  y = Relu(t)"),
        "transposed": (KEEPS, "float[3,3] x", "", f"{GRID}  i = Concat<axis=-1>(ej, eb)  y = GatherND(x, i)"),
        "part of a larger tensor": (
            KEEPS,
            f"{X}, float[9,9] z",
            "",
            f"{GRID}  i = Concat<axis=-1>(eb, ej)  y = GatherND(z, i)",
        ),
    },
    "slice-instead-of-gather": {
        "range": ("Shape Gather Unsqueeze Slice", X, TABLE, f"{POSITIONS}  y = Gather(w, j)"),
        "stored range": (
            "Shape Slice Unsqueeze",
            X,
            STORED,
            "m = Shape<start=1>(x)  j = Slice(p, [0], m, [1])  y = Gather(w, j)",
        ),
        "stride": (KEEPS, X, TABLE, f"{LENGTH}  j = Range(#0, m, #2)  y = Gather(w, j)"),
        "negative start": (KEEPS, X, TABLE, f"{LENGTH}  j = Range(#-1, m, #1)  y = Gather(w, j)"),
        "the range is needed": (
            KEEPS,
            X,
            TABLE,
            f"{POSITIONS}  y = Gather(w, j)  y2 = Cast<to=1>(j)",
        ),
        "shorter stored range": (
            KEEPS,
            X,
            f"{TABLE}, int64[1,3] p = {{0, 1, 2}}",
            "m = Shape<start=1>(x)  j = Slice(p, [0], m, [1])  y = Gather(w, j)",
        ),
    },
    "drop-true-comparison": {
        "fits": (
            "Cast Cast",
            X,
            "",
            f"{POSITIONS}  {MASK}  t = GreaterOrEqual(j, #0)  a = And(t, c)  y = Cast<to=1>(a)",
        ),
        "widens": (
            "Shape Gather Range Unsqueeze Shape Expand Cast Cast",
            X,
            "",
            f"{POSITIONS}  u = Unsqueeze(j, [1, 2])  {MASK} t = Less(#-1, u) a = And(c, t) y = Cast<to=1>(a)",
        ),
        "false at 0": (KEEPS, X, "", f"{RANGES}  {MASK}  t = Greater(j, #0)  a = And(t, c)  y = Cast<to=1>(a)"),
        "causal": (KEEPS, X, "", f"{RANGES}  {MASK}  t = LessOrEqual(j, b)  a = And(t, c)  y = Cast<to=1>(a)"),
    },
    "drop-true-condition": {
        "fits": ("Relu", X, "float e = {-9}", f"{POSITIONS}  t = Less(#-1, j)  w = Where(t, x, e)  y = Relu(w)"),
        "false at 0": (KEEPS, X, "float e = {-9}", f"{POSITIONS}  t = Less(#0, j)  y = Where(t, x, e)"),
        "the other branch widens": (KEEPS, X, "float e = {0}", f"{POSITIONS}  t = Less(#-1, j)  y = Where(t, e, x)"),
    },
    "merge-wheres": {
        "one mask": ("Where", CHOICE, "", "t = Where(c, z, x)  y = Where(c, x, t)"),
        "two masks": (KEEPS, CHOICE, "", "t = Where(d, z, x)  y = Where(c, x, t)"),
        "the dropped operand widens": (KEEPS, f"{CHOICE}, float[2,N] w", "", "t = Where(c, w, x)  y = Where(c, z, t)"),
    },
    "where-instead-of-scatter": {
        "column": (
            "Where",
            "float[N,4] x, float[N,1] v",
            "",
            f"{COLUMN}  i = Concat<axis=2>(b, j)  y = ScatterND(x, i, v)",
        ),
        "adds": (
            KEEPS,
            "float[N,4] x, float[N,1] v",
            "",
            f'{COLUMN}  i = Concat<axis=2>(b, j)  y = ScatterND<reduction="add">(x, i, v)',
        ),
        "diagonal": (
            KEEPS,
            "float[N,4] x, float[N,1] v",
            "",
            f"{COLUMN}  i = Concat<axis=2>(b, b)  y = ScatterND(x, i, v)",
        ),
        "dynamic width": (
            KEEPS,
            "float[N,M] x, float[N,1] v",
            "",
            f"{COLUMN}  i = Concat<axis=2>(b, j)  y = ScatterND(x, i, v)",
        ),
    },
}


@pytest.mark.parametrize(("rule", "case"), rows(CASES))
def test_rule(rule, case):
    check_row(rule, case)
