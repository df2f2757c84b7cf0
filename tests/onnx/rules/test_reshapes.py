import pytest

from tests.onnx.harness import KEEPS
from tests.onnx.rules.tables import check_row, rows

X, COLUMN = "float[N,3,4] x", "float[N,1] x"
WIDE = "float[N,1] x, float[N,4] z"
TALL, FILTER = "float[N,2,3,1] x", "float[3,2,1,1] w = {...}"
SQUEEZED = "c = Conv(x, w)  t = Squeeze(c, [3])"
SWAP = "s = Shape(x)  t = Gather(s, [1, 0])"

CASES = {
    "drop-same-shape": {
        "reshape": ("Relu", X, "", "t = Reshape(x, [0, 3, 4])  y = Relu(t)"),
        "expand": ("Relu", X, "", "t = Expand(x, [1, 3, 1])  y = Relu(t)"),
        "tile": ("Relu", X, "", "t = Tile(x, [1, 1, 1])  y = Relu(t)"),
        "slice": ("Relu", X, "", "t = Slice(x, [0], [END], [0])  y = Relu(t)"),
        "pad": ("Relu", X, "", "t = Pad(x, [0, 0, 0, 0, 0, 0])  y = Relu(t)"),
        "other shape": (KEEPS, X, "", "t = Reshape(x, [0, 4, 3])  y = Relu(t)"),
        "swapped dynamic dims": (KEEPS, "float[N,M] x", "", f"{SWAP}  r = Reshape(x, t)  y = Relu(r)"),
        "reversed": (KEEPS, X, "", "t = Slice(x, [-1], [-END], [1], [-1])  y = Relu(t)"),
        "a dynamic dim may be longer": (KEEPS, X, "", "t = Slice(x, [0], [2], [0])  y = Relu(t)"),
        "pad that shifts": (KEEPS, X, "", "t = Pad(x, [0, 1, 0, 0, -1, 0])  y = Relu(t)"),
    },
    "merge-reshapes": {
        "two reshapes": ("Reshape", X, "", "t = Reshape(x, [0, 12])  y = Reshape(t, [0, 6, 2])"),
        "there and back": ("Relu", X, "", "t = Unsqueeze(x, [1])  u = Squeeze(t, [1])  y = Relu(u)"),
        "unsqueezes": ("Unsqueeze", X, "", "t = Unsqueeze(x, [-1])  y = Unsqueeze(t, [-1])"),
        "axes as attributes": ("Unsqueeze", X, "", "t = Unsqueeze<axes=[0]>(x)  y = Unsqueeze<axes=[2]>(t)", 11),
        "transpose of a size-1 axis": ("Unsqueeze", X, "", "t = Unsqueeze(x, [0])  y = Transpose<perm=[1,0,2,3]>(t)"),
        "0 copies from the middle": (
            "Reshape",
            "float[2,3,4] x",
            "",
            "t = Reshape(x, [4, 6])  y = Reshape(t, [0, 2, 3])",
        ),
        "a real transpose": (KEEPS, X, "", "t = Transpose<perm=[0,2,1]>(x)  y = Reshape(t, [0, 12])"),
        "the middle is needed": (KEEPS, X, "", "t = Reshape(x, [0, 12])  y = Reshape(t, [0, 6, 2])  y2 = Relu(t)"),
        "squeeze without axes": (KEEPS, X, "", "t = Unsqueeze(x, [0])  y = Squeeze(t)"),
        "no target fits": (KEEPS, "float[N,M,4] x", "", "t = Unsqueeze(x, [0])  y = Reshape(t, [0, 0, 0, 2, 2])"),
    },
    "merge-reshapes-around-pointwise": {
        "relu": ("Reshape Relu", X, "", "t = Reshape(x, [0, 12])  r = Relu(t)  y = Reshape(r, [0, 6, 2])"),
        "softmax": (KEEPS, X, "", "t = Reshape(x, [0, 12])  r = Softmax(t)  y = Reshape(r, [0, 6, 2])"),
        "shared": (KEEPS, X, "", "t = Reshape(x, [0, 12])  y2 = Relu(t)  y = Reshape(y2, [0, 6, 2])"),
    },
    "squeeze-after-channel-op": {
        "bias": ("Conv Add Squeeze", TALL, f"{FILTER}, float[3,1] b = {{...}}", f"{SQUEEZED}  y = Add(b, t)"),
        "along the length": (KEEPS, TALL, f"{FILTER}, float[3] b = {{...}}", f"{SQUEEZED}  y = Add(t, b)"),
        "shared": (KEEPS, TALL, f"{FILTER}, float[3,1] b = {{...}}", f"{SQUEEZED}  y = Add(t, b)  y2 = Neg(c)"),
        "channels move": (
            KEEPS,
            TALL,
            f"{FILTER}, float[3,1] b = {{...}}",
            "c = Conv(x, w)  t = Reshape(c, [-1, 3, 1])  y = Add(t, b)",
        ),
    },
    "merge-expands": {
        "second covers the first": ("Expand", COLUMN, "", "t = Expand(x, [1, 3])  y = Expand(t, [2, 1, 3])"),
        "only new axes": ("Unsqueeze", COLUMN, "", "y = Expand(x, [1, 1, 1])"),
        "each widens another axis": (KEEPS, COLUMN, "", "t = Expand(x, [1, 3])  y = Expand(t, [2, 1, 1])"),
    },
    "drop-broadcast-operand-expand": {
        "expand": ("Add", WIDE, "", "t = Expand(x, [1, 4])  y = Add(t, z)"),
        "leading axis": ("Add", "float[4] x, float[N,4] z", "", "t = Unsqueeze(x, [0])  y = Add(t, z)"),
        "filled": ("Add", WIDE, "", "s = Shape(z)  t = ConstantOfShape<value=float[1]{2}>(s)  y = Add(t, z)"),
        "nothing else is as wide": (KEEPS, COLUMN, "", "t = Expand(x, [1, 4])  y = Add(t, x)"),
        "trailing axis": (KEEPS, "float[4] x, float[4,4] z", "", "t = Unsqueeze(x, [1])  y = Add(t, z)"),
        "M may be 1": (KEEPS, "float[N,1] x, float[N,M] z", "", "t = Expand(x, [1, 3])  y = Add(t, z)"),
    },
    "expand-last": {
        "scalar": ("Mul Expand", COLUMN, "float c = {2}", "t = Expand(x, [1, 4])  y = Mul(t, c)"),
        "wide constant": (KEEPS, COLUMN, "float[4] c = {...}", "t = Expand(x, [1, 4])  y = Mul(t, c)"),
        "shared": (KEEPS, COLUMN, "", "y2 = Expand(x, [1, 4])  y = Relu(y2)"),
    },
    "drop-reduction-of-one": {
        "kept": ("Relu", COLUMN, "", "t = ReduceMean<axes=[1]>(x)  y = Relu(t)"),
        "dropped": ("Squeeze", COLUMN, "", "y = ReduceSum<keepdims=0>(x, [1])"),
        "dynamic axis": (KEEPS, COLUMN, "", "t = ReduceMean<axes=[0]>(x)  y = Relu(t)"),
        "no axes means all": (KEEPS, COLUMN, "", "t = ReduceSum(x)  y = Relu(t)"),
        "integers": (KEEPS, "int64[N,1] x", "", "t = ReduceSum(x, [1])  y = Cast<to=1>(t)"),
    },
    "merge-reshape-into-reduction": {
        "unsqueeze": ("ReduceSum", X, "", "t = ReduceSum<keepdims=0>(x, [1])  y = Unsqueeze(t, [1])"),
        "squeeze": ("ReduceMax", X, "", "t = ReduceMax<axes=[1]>(x)  y = Squeeze(t, [1])"),
        "another axis": (KEEPS, X, "", "t = ReduceSum<keepdims=0>(x, [1])  y = Unsqueeze(t, [2])"),
        "shared": (KEEPS, X, "", "y2 = ReduceSum<keepdims=0>(x, [1])  y = Unsqueeze(y2, [1])"),
    },
}


@pytest.mark.parametrize(("rule", "case"), rows(CASES))
def test_rule(rule, case):
    check_row(rule, case)
