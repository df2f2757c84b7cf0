import pytest

from tests.onnx.harness import KEEPS
from tests.onnx.rules.tables import check_row, rows

KV = "float[N,2,3,4] x"
ROTARY = "float[N,4] x, float[N,4] z, float[N,4] s"
FIRST = "a, b = Split<axis=1>(x)  n = Neg(b)  c = Concat<axis=-1>(n, a)  y = Mul(c, s)"
SECOND = "d, e = Split<axis=1>(z)  m = Neg(e)"

CASES = {
    "gather-repeated-heads": {
        "each head twice": (
            "Gather",
            KV,
            "",
            "u = Unsqueeze(x, [2])  e = Expand(u, [1, 1, 2, 1, 1])  y = Reshape(e, [0, 4, 3, 4])",
        ),
        "all heads twice": (
            KEEPS,
            KV,
            "",
            "u = Unsqueeze(x, [1])  e = Expand(u, [1, 2, 1, 1, 1])  y = Reshape(e, [0, 4, 3, 4])",
        ),
        "merged with the next axis": (
            KEEPS,
            KV,
            "",
            "u = Unsqueeze(x, [2])  e = Expand(u, [1, 1, 2, 1, 1])  y = Reshape(e, [0, 2, 6, 4])",
        ),
        "last axis": (
            KEEPS,
            "float[N,2] x",
            "",
            "u = Unsqueeze(x, [2])  e = Expand(u, [1, 1, 2])  y = Reshape(e, [0, 4])",
        ),
    },
    "negate-shared-factor-once": {
        "query and key": (
            "Split Split Concat Concat Mul Mul Mul",
            ROTARY,
            "",
            f"{FIRST}  {SECOND}  f = Concat<axis=1>(m, d)  y2 = Mul(s, f)",
        ),
        "one product": (KEEPS, ROTARY, "", FIRST),
        "other signs": (KEEPS, ROTARY, "", f"{FIRST}  {SECOND}  f = Concat<axis=1>(d, m)  y2 = Mul(f, s)"),
        "narrow factor": (
            KEEPS,
            "float[N,4] x, float[N,4] z, float[N,1] s",
            "",
            f"{FIRST}  {SECOND}  f = Concat<axis=1>(m, d)  y2 = Mul(f, s)",
        ),
    },
}


@pytest.mark.parametrize(("rule", "case"), rows(CASES))
def test_rule(rule, case):
    check_row(rule, case)
