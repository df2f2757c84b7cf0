import pytest

from tests.onnx.harness import KEEPS
from tests.onnx.rules.tables import check_row, rows

X, W = "float[N,2,5] x", "float[2,2,3] w = {...}"
POOL = "AveragePool<kernel_shape=[3]"
RING = "p = Pad(x, [0, 0, 1, 0, 0, 2])"

CASES = {
    "fold-pad-into-conv": {
        "zeros": ("Conv", X, W, f"{RING}  y = Conv<pads=[1,0]>(p, w)"),
        "valid": ("Conv", X, W, f'{RING}  y = Conv<auto_pad="VALID">(p, w)'),
        "attributes": ("Conv", X, W, "p = Pad<pads=[0,0,1,0,0,1]>(x)  y = Conv(p, w)", 9),
        "axes": ("Conv", X, W, "p = Pad(x, [1, 2], , [-1])  y = Conv(p, w)", 18),
        "same": (KEEPS, X, W, f'{RING}  y = Conv<auto_pad="SAME_UPPER">(p, w)'),
        "another value": (KEEPS, X, f"{W}, float v = {{1}}", "p = Pad(x, [0, 0, 1, 0, 0, 1], v)  y = Conv(p, w)"),
        "reflect": (KEEPS, X, W, 'p = Pad<mode="reflect">(x, [0, 0, 1, 0, 0, 1])  y = Conv(p, w)'),
        "crop": (KEEPS, X, W, "p = Pad(x, [0, 0, -1, 0, 0, 1])  y = Conv(p, w)"),
        "channels": (KEEPS, "float[N,1,5] x", W, "p = Pad(x, [0, 1, 0, 0, 0, 0])  y = Conv(p, w)"),
        "another reader": (KEEPS, X, W, f"{RING}  y = Conv(p, w)  y2 = Relu(p)"),
    },
    "fold-pad-into-average-pool": {
        "zeros": ("AveragePool", X, "", f"{RING}  y = AveragePool<kernel_shape=[3]>(p)"),
        "own pads that count": ("AveragePool", X, "", f"{RING}  y = {POOL},pads=[1,0],count_include_pad=1>(p)"),
        "own pads that do not": (KEEPS, X, "", f"{RING}  y = {POOL},pads=[1,0]>(p)"),
        "rounds up": (KEEPS, X, "", f"{RING}  y = {POOL},strides=[2],ceil_mode=1>(p)"),
        "as wide as the window": (KEEPS, X, "", f"{RING}  y = AveragePool<kernel_shape=[2]>(p)"),
        "the image may be empty": (KEEPS, "float[N,2,M] x", "", f"{RING}  y = {POOL}>(p)"),
    },
    "merge-pads": {
        "zeros": ("Pad", X, "", f"{RING}  y = Pad(p, [0, 1, 1, 0, 0, 0])"),
        "crop first": (KEEPS, X, "", "p = Pad(x, [0, 0, -1, 0, 0, 0])  y = Pad(p, [0, 0, 1, 0, 0, 0])"),
        "edge": (KEEPS, X, "", f'{RING}  y = Pad<mode="edge">(p, [0, 0, 1, 0, 0, 0])'),
    },
}


@pytest.mark.parametrize(("rule", "case"), rows(CASES))
def test_rule(rule, case):
    check_row(rule, case)
