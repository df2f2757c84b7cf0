from tests.onnx.harness import KEEPS
from tests.onnx.tables import Graph, Row, table

X, W = "float[N,2,5] x", "float[2,2,3] w = {...}"
POOL = "AveragePool<kernel_shape=[3]"
RING = "p = Pad(x, [0, 0, 1, 0, 0, 2])"

FOLD_PAD_INTO_CONV_ROWS = {
    "zeros": Row("Conv", f"{RING}  y = Conv<pads=[1,0]>(p, w)"),
    "valid": Row("Conv", f'{RING}  y = Conv<auto_pad="VALID">(p, w)'),
    "attributes": Row("Conv", "p = Pad<pads=[0,0,1,0,0,1]>(x)  y = Conv(p, w)", opset=9),
    "axes": Row("Conv", "p = Pad(x, [1, 2], , [-1])  y = Conv(p, w)", opset=18),
    "same": Row(KEEPS, f'{RING}  y = Conv<auto_pad="SAME_UPPER">(p, w)'),
    "another value": Row(KEEPS, "p = Pad(x, [0, 0, 1, 0, 0, 1], v)  y = Conv(p, w)", constants=f"{W}, float v = {{1}}"),
    "reflect": Row(KEEPS, 'p = Pad<mode="reflect">(x, [0, 0, 1, 0, 0, 1])  y = Conv(p, w)'),
    "crop": Row(KEEPS, "p = Pad(x, [0, 0, -1, 0, 0, 1])  y = Conv(p, w)"),
    "channels": Row(KEEPS, "p = Pad(x, [0, 1, 0, 0, 0, 0])  y = Conv(p, w)", inputs="float[N,1,5] x"),
    "another reader": Row(KEEPS, f"{RING}  y = Conv(p, w)  y2 = Relu(p)"),
    "w is fed": Row("Conv", like="valid", fed="w"),
    "[0, 0, 1, 0, 0, 2] is fed": Row(KEEPS, like="valid", fed="[0, 0, 1, 0, 0, 2]"),
    "p is an output": Row(KEEPS, like="valid", output="p"),
    "pads beside a mode": Row(
        KEEPS,
        'p = Pad(x, [0, 0, 1, 0, 0, 1])  y = Conv<auto_pad="VALID", pads=[1,1]>(p, w)',
        inputs="float[N,2,5] x",
        constants="float[2,2,3] w = {...}",
        broken=True,
    ),
    "the filter is padded": Row(KEEPS, "p = Pad(w, [0, 0, 1, 0, 0, 0]) y = Conv(x, p)"),
}


@table(Graph(X, W), FOLD_PAD_INTO_CONV_ROWS)
def test_fold_pad_into_conv(row):
    row.check("fold-pad-into-conv")


FOLD_PAD_INTO_AVERAGE_POOL_ROWS = {
    "zeros": Row("AveragePool", f"{RING}  y = AveragePool<kernel_shape=[3]>(p)"),
    "own pads that count": Row("AveragePool", f"{RING}  y = {POOL},pads=[1,0],count_include_pad=1>(p)"),
    "own pads that do not": Row(KEEPS, f"{RING}  y = {POOL},pads=[1,0]>(p)"),
    "rounds up": Row(KEEPS, f"{RING}  y = {POOL},strides=[2],ceil_mode=1>(p)"),
    "as wide as the window": Row(KEEPS, f"{RING}  y = AveragePool<kernel_shape=[2]>(p)"),
    "the image may be empty": Row(KEEPS, f"{RING}  y = {POOL}>(p)", inputs="float[N,2,M] x"),
    "[0, 0, 1, 0, 0, 2] is fed": Row(KEEPS, like="zeros", fed="[0, 0, 1, 0, 0, 2]"),
    "the shape of x is unknown": Row(KEEPS, like="zeros", shapeless="x"),
}


@table(Graph(X), FOLD_PAD_INTO_AVERAGE_POOL_ROWS)
def test_fold_pad_into_average_pool(row):
    row.check("fold-pad-into-average-pool")


MERGE_PADS_ROWS = {
    "zeros": Row("Pad", f"{RING}  y = Pad(p, [0, 1, 1, 0, 0, 0])"),
    "crop first": Row(KEEPS, "p = Pad(x, [0, 0, -1, 0, 0, 0])  y = Pad(p, [0, 0, 1, 0, 0, 0])"),
    "edge": Row(KEEPS, f'{RING}  y = Pad<mode="edge">(p, [0, 0, 1, 0, 0, 0])'),
    "p is an output": Row(KEEPS, like="zeros", output="p"),
}


@table(Graph(X), MERGE_PADS_ROWS)
def test_merge_pads(row):
    row.check("merge-pads")
