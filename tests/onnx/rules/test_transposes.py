import pytest

from tests.onnx.harness import KEEPS
from tests.onnx.rules.tables import check_row, rows

X = "float[N,3,4] x"
THERE, BACK = "t = Transpose<perm=[0,2,1]>(x)", "y = Transpose<perm=[0,2,1]>(u)"
HEADS = "float[N,2,M,4] x"
MERGED = (
    "s = Shape(x)  m = Gather(s, [2])  a = Concat<axis=0>([-1], m, [4])  "
    "r = Reshape(x, a)  t = Transpose<perm=[0,2,1]>(r)"
)

CASES = {
    "merge-transposes": {
        "two": ("Transpose", X, "", f"{THERE}  y = Transpose<perm=[1,0,2]>(t)"),
        "default perms cancel": ("Relu", X, "", "t = Transpose(x)  u = Transpose(t)  y = Relu(u)"),
        "in order": ("Relu", X, "", "t = Transpose<perm=[0,1,2]>(x)  y = Relu(t)"),
        "alone": (KEEPS, X, "", f"{THERE}  y = Relu(t)"),
    },
    "transpose-without-reshapes": {
        "keys": ("Transpose", HEADS, "", f"{MERGED}  b = Gather(s, [0, 1, 3, 2])  y = Reshape(t, b)"),
        "split another way": (KEEPS, HEADS, "", f"{MERGED}  b = Gather(s, [1, 0, 3, 2])  y = Reshape(t, b)"),
        "not a merge of axes": (
            KEEPS,
            "float[2,3,4] x",
            "",
            "r = Reshape(x, [3, 8])  t = Transpose(r)  y = Reshape(t, [4, 2, 3])",
        ),
    },
    "cancel-transposes": {
        "constants": ("Mul Relu", X, "float[3] c = {...}", f"{THERE}  m = Mul(t, c)  u = Relu(m)  {BACK}"),
        "two inputs": (
            "Add",
            f"{X}, float[N,3,4] z",
            "",
            f"{THERE}  v = Transpose<perm=[0,2,1]>(z)  u = Add(t, v)  {BACK}",
        ),
        "concat": ("Concat", X, "", f"{THERE}  u = Concat<axis=-1>(t, t)  {BACK}"),
        "other perm": ("Relu Transpose", X, "", f"{THERE}  u = Relu(t)  y = Transpose<perm=[1,0,2]>(u)"),
        "nothing saved": (KEEPS, f"{X}, float[N,4,3] z", "", f"{THERE}  u = Add(t, z)  {BACK}  y2 = Neg(u)"),
        "operand of lower rank": (KEEPS, f"{X}, float[3] z", "", f"{THERE}  u = Add(t, z)  {BACK}"),
        "softmax": (KEEPS, X, "", f"{THERE}  u = Softmax(t)  {BACK}"),
        "reduction": (KEEPS, X, "", f"{THERE}  u = ReduceSum(t, [2])  {BACK}"),
    },
    "cancel-transposes-around-reductions": {
        "centering": ("ReduceMean Sub", X, "", f"{THERE}  m = ReduceMean<axes=[-1]>(t)  u = Sub(t, m)  {BACK}"),
        "axes as an input": ("ReduceMean Sub", X, "", f"{THERE}  m = ReduceMean(t, [-1])  u = Sub(t, m)  {BACK}", 18),
        "drops the axis": (KEEPS, X, "", f"{THERE}  u = ReduceSum<keepdims=0>(t, [2])  y = Transpose(u)"),
    },
}


@pytest.mark.parametrize(("rule", "case"), rows(CASES))
def test_rule(rule, case):
    check_row(rule, case)
