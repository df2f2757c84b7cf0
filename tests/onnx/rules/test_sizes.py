import pytest

from tests.onnx.harness import KEEPS
from tests.onnx.rules.tables import check_row, rows

X, PAIR = "float[N,M,4] x", "float[N,4] x, float[N,4] z"
FILL = "y = ConstantOfShape(t)"
SIZES = "s = Shape(x)  n = Gather(s, [0])  m = Gather(s, [1])"
PADS = f"{SIZES}  c = Concat<axis=0>(m, [0], [0], [1], [0], [0])  r = Reshape(c, [-1, 2])  u = Transpose(r)"

CASES = {
    "fold-known-sizes": {
        "fixed dim": ("ConstantOfShape", X, "", f"s = Shape(x)  t = Gather(s, [2])  {FILL}"),
        "start and end": ("ConstantOfShape", X, "", f"t = Shape<start=-1>(x)  {FILL}"),
        "sizes cancel": (
            "ConstantOfShape",
            X,
            "",
            f"s = Shape(x)  n = Gather(s, [0])  a = Add(n, [3])  t = Sub(a, n)  {FILL}",
        ),
        "dynamic dim": (KEEPS, X, "", f"s = Shape(x)  t = Gather(s, [1])  {FILL}"),
        "declared as -1": (KEEPS, "float[-1] x", "", f"t = Shape(x)  {FILL}"),
    },
    "share-equal-sizes": {
        "one dim name": ("Shape Add ConstantOfShape", PAIR, "", f"a = Shape(x)  b = Shape(z)  t = Add(a, b)  {FILL}"),
        "two dim names": (KEEPS, "float[N] x, float[M] z", "", f"a = Shape(x)  b = Shape(z)  t = Add(a, b)  {FILL}"),
        "no dim names": (KEEPS, "float[?] x, float[?] z", "", f"a = Shape(x)  b = Shape(z)  t = Add(a, b)  {FILL}"),
        "placeholder": (
            KEEPS,
            "float[None] x, float[None] z",
            "",
            f"a = Shape(x)  b = Shape(z)  t = Add(a, b)  {FILL}",
        ),
        "one name twice in an input": (KEEPS, "float[N,N] x", "", f"{SIZES}  t = Add(n, m)  {FILL}"),
    },
    "make-reshape-target-constant": {
        "heads": ("Reshape", X, "", f"{SIZES}  t = Concat<axis=0>(n, m, [-1], [2])  y = Reshape(x, t)"),
        "allowzero": ("Reshape", X, "", f"{SIZES}  t = Concat<axis=0>(n, m, [2, 2])  y = Reshape<allowzero=1>(x, t)"),
        "rows": ("Reshape", X, "", f"{SIZES}  p = Mul(n, m)  t = Concat<axis=0>(p, [4])  y = Reshape(x, t)"),
        "swapped dims": (KEEPS, X, "", f"{SIZES}  t = Concat<axis=0>(m, n, [4])  y = Reshape(x, t)"),
        "-1 beside a dim that may be empty": (
            KEEPS,
            X,
            "",
            f"{SIZES}  p = Mul(m, [4])  t = Concat<axis=0>(n, p)  y = Reshape(x, t)",
        ),
    },
    "make-expand-target-constant": {
        "own sizes": ("Expand", "float[N,M,1] x", "", f"{SIZES}  t = Concat<axis=0>(n, m, [3])  y = Expand(x, t)"),
        "a dynamic size": (KEEPS, "float[N,M,1] x", "", f"{SIZES}  t = Concat<axis=0>(n, m, m)  y = Expand(x, t)"),
    },
    "make-slice-bounds-constant": {
        "to the end": ("Slice", X, "", "m = Shape<start=1,end=2>(x)  y = Slice(x, [1], m, [1])"),
        "another axis's size": (KEEPS, X, "", f"{SIZES}  y = Slice(x, [1], n, [1])"),
        "start may be negative": (KEEPS, X, "", f"{SIZES}  a = Sub(m, [2])  y = Slice(x, a, [END], [1])"),
        "backwards": (KEEPS, X, "", f"{SIZES}  y = Slice(x, m, [0], [1], [-1])"),
    },
    "read-sizes-directly": {
        "opset 15": ("Shape ConstantOfShape", X, "", f"s = Shape(x)  g = Gather(s, #1)  t = Unsqueeze(g, [0])  {FILL}"),
        "opset 13": ("Shape Gather ConstantOfShape", X, "", f"{SIZES}  t = Concat<axis=0>(m, n)  {FILL}", 13),
        "nothing to save": (KEEPS, X, "", f"s = Shape(x)  t = Gather(s, [1])  {FILL}", 13),
        "not a dim of x": (
            KEEPS,
            X,
            "",
            f"s = Shape(x)  g = Gather(s, #1)  a = Add(g, #1)  t = Unsqueeze(a, [0])  {FILL}",
        ),
    },
    "concat-sizes-in-order": {
        "pads": ("Shape Gather Gather Concat Pad", X, "", f"{PADS}  t = Reshape(u, [-1])  y = Pad(x, t)"),
        "computed on the way": (KEEPS, X, "", f"{PADS}  d = Add(u, u)  t = Reshape(d, [-1])  y = Pad(x, t)"),
    },
}


@pytest.mark.parametrize(("rule", "case"), rows(CASES))
def test_rule(rule, case):
    check_row(rule, case)
