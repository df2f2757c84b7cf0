import pytest

from tests.onnx.harness import KEEPS
from tests.onnx.rules.tables import check_row, rows

X = "float[N,6] x"
PARTS = "float[N,2] x, float[N,4] z"
LEFT, JOINED = "a = Slice(x, [0], [2], [1])", "c = Concat<axis=1>(x, z)"

CASES = {
    "merge-slices": {
        "two axes": ("Slice", X, "", "t = Slice(x, [1], [END], [0])  y = Slice(t, [0], [3], [1])"),
        "steps": ("Slice", X, "", "t = Slice(x, [1], [END], [1], [2])  y = Slice(t, [-1], [-END], [1], [-1])"),
        "down to the front": ("Slice", X, "", "t = Slice(x, [0], [4], [1])  y = Slice(t, [2], [-9], [1], [-2])"),
        "dynamic axis": ("Slice", X, "", "t = Slice(x, [1], [END], [0])  y = Slice(t, [1], [END], [0])"),
        "attributes": (
            "Slice",
            X,
            "",
            "t = Slice<starts=[1],ends=[5],axes=[1]>(x)  y = Slice<starts=[1],ends=[9],axes=[1]>(t)",
            9,
        ),
        "from the end of a dynamic axis": (
            KEEPS,
            X,
            "",
            "t = Slice(x, [0], [-1], [0])  y = Slice(t, [-1], [END], [0])",
        ),
        "the first is needed": (KEEPS, X, "", "y2 = Slice(x, [1], [END], [0])  y = Slice(y2, [0], [3], [1])"),
    },
    "merge-reshape-into-pick": {
        "slice": ("Gather", X, "", "t = Slice(x, [-1], [END], [1])  y = Squeeze(t, [1])"),
        "gather": ("Gather", X, "", "t = Gather<axis=1>(x, #2)  y = Unsqueeze(t, [1])"),
        "dynamic axis": (KEEPS, X, "", "t = Slice(x, [1], [2], [0])  y = Squeeze(t, [0])"),
        "another axis": (KEEPS, X, "", "t = Gather<axis=1>(x, #2)  y = Unsqueeze(t, [0])"),
        "two indices": (KEEPS, X, "", "t = Slice(x, [0], [2], [1])  y = Unsqueeze(t, [1])"),
    },
    "split-instead-of-slices": {
        "halves": ("Split Relu Neg", X, "", f"b = Slice(x, [2], [END], [1])  y = Relu(b)  {LEFT}  y2 = Neg(a)"),
        "with a gather": ("Split", X, "", "y = Gather<axis=1>(x, [0])  y2 = Slice(x, [1], [6], [-1])", 11),
        "gap": (KEEPS, X, "", f"{LEFT}  y = Neg(a)  y2 = Slice(x, [3], [END], [1])"),
        "overlap": (KEEPS, X, "", f"{LEFT}  y = Neg(a)  y2 = Slice(x, [1], [END], [1])"),
        "step": (KEEPS, X, "", f"{LEFT}  y = Neg(a)  y2 = Slice(x, [2], [END], [1], [2])"),
        "dynamic axis": (KEEPS, X, "", "y = Slice(x, [0], [1], [0])  y2 = Slice(x, [1], [END], [0])"),
    },
    "pick-from-concat": {
        "slice": ("Relu", PARTS, "", f"{JOINED}  t = Slice(c, [2], [END], [1])  y = Relu(t)"),
        "gather": ("Squeeze", "float[N,1] x, float[N,4] z", "", f"{JOINED}  y = Gather<axis=1>(c, #0)"),
        "across the seam": (KEEPS, PARTS, "", f"{JOINED}  y = Slice(c, [1], [3], [1])"),
        "another axis": (KEEPS, "float[4,2] x, float[4,2] z", "", f"{JOINED}  y = Slice(c, [0], [2], [0])"),
    },
    "undo-concat": {
        "same seam": ("Relu Neg", PARTS, "", f"{JOINED}  a, b = Split<axis=1>(c, [2, 4])  y = Relu(a)  y2 = Neg(b)"),
        "another seam": (KEEPS, PARTS, "", f"{JOINED}  y, y2 = Split<axis=1>(c, [4, 2])"),
        "another axis": (KEEPS, "float[2,2] x, float[2,2] z", "", f"{JOINED}  y, y2 = Split<axis=0>(c)"),
    },
    "undo-split": {
        "in order": ("Relu", X, "", "a, b = Split<axis=1>(x)  c = Concat<axis=-1>(a, b)  y = Relu(c)"),
        "swapped": (KEEPS, X, "", "a, b = Split<axis=1>(x)  y = Concat<axis=1>(b, a)"),
        "another axis": (KEEPS, X, "", "a, b = Split<axis=1>(x)  y = Concat<axis=0>(a, b)"),
    },
    "merge-concats": {
        "nested": ("Concat", PARTS, "", f"{JOINED}  d = Concat<axis=1>(z, c)  y = Concat<axis=-1>(d, x)"),
        "empty operand": ("Concat", f"{PARTS}, float[N,0] e", "", "y = Concat<axis=1>(x, e, z)"),
        "another axis": (KEEPS, f"{PARTS}, float[M,6] w", "", f"{JOINED}  y = Concat<axis=0>(c, w)"),
        "shared": (KEEPS, PARTS, "", f"{JOINED}  y = Concat<axis=1>(c, x)  y2 = Relu(c)"),
    },
}


@pytest.mark.parametrize(("rule", "case"), rows(CASES))
def test_rule(rule, case):
    check_row(rule, case)
