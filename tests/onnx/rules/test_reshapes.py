from tests.onnx.harness import KEEPS
from tests.onnx.tables import Graph, Row, table

X, COLUMN = "float[N,3,4] x", "float[N,1] x"
WIDE = "float[N,1] x, float[N,4] z"
TALL, FILTER = "float[N,2,3,1] x", "float[3,2,1,1] w = {...}"
SQUEEZED = "c = Conv(x, w)  t = Squeeze(c, [3])"
SWAP = "s = Shape(x)  t = Gather(s, [1, 0])"

DROP_SAME_SHAPE_ROWS = {
    "reshape": Row("Relu", "t = Reshape(x, [0, 3, 4])  y = Relu(t)"),
    "expand": Row("Relu", "t = Expand(x, [1, 3, 1])  y = Relu(t)"),
    "tile": Row("Relu", "t = Tile(x, [1, 1, 1])  y = Relu(t)"),
    "slice": Row("Relu", "t = Slice(x, [0], [END], [0])  y = Relu(t)"),
    "pad": Row("Relu", "t = Pad(x, [0, 0, 0, 0, 0, 0])  y = Relu(t)"),
    "other shape": Row(KEEPS, "t = Reshape(x, [0, 4, 3])  y = Relu(t)"),
    "swapped dynamic dims": Row(KEEPS, f"{SWAP}  r = Reshape(x, t)  y = Relu(r)", inputs="float[N,M] x"),
    "reversed": Row(KEEPS, "t = Slice(x, [-1], [-END], [1], [-1])  y = Relu(t)"),
    "a dynamic dim may be longer": Row(KEEPS, "t = Slice(x, [0], [2], [0])  y = Relu(t)"),
    "pad that shifts": Row(KEEPS, "t = Pad(x, [0, 1, 0, 0, -1, 0])  y = Relu(t)"),
    "the shape of x is unknown": Row(KEEPS, like="slice", shapeless="x"),
    "a Pad by any amounts": Row(KEEPS, "t = Pad(x, p)  y = Relu(t)", inputs="float[N,2] x, int64[K] p", shapeless="p"),
}


@table(Graph(X), DROP_SAME_SHAPE_ROWS)
def test_drop_same_shape(row):
    row.check("drop-same-shape")


MERGE_RESHAPES_ROWS = {
    "two reshapes": Row("Reshape", "t = Reshape(x, [0, 12])  y = Reshape(t, [0, 6, 2])"),
    "there and back": Row("Relu", "t = Unsqueeze(x, [1])  u = Squeeze(t, [1])  y = Relu(u)"),
    "unsqueezes": Row("Unsqueeze", "t = Unsqueeze(x, [-1])  y = Unsqueeze(t, [-1])"),
    "axes as attributes": Row("Unsqueeze", "t = Unsqueeze<axes=[0]>(x)  y = Unsqueeze<axes=[2]>(t)", opset=11),
    "transpose of a size-1 axis": Row("Unsqueeze", "t = Unsqueeze(x, [0])  y = Transpose<perm=[1,0,2,3]>(t)"),
    "0 copies from the middle": Row(
        "Reshape", "t = Reshape(x, [4, 6])  y = Reshape(t, [0, 2, 3])", inputs="float[2,3,4] x"
    ),
    "a real transpose": Row(KEEPS, "t = Transpose<perm=[0,2,1]>(x)  y = Reshape(t, [0, 12])"),
    "the middle is needed": Row(KEEPS, "t = Reshape(x, [0, 12])  y = Reshape(t, [0, 6, 2])  y2 = Relu(t)"),
    "squeeze without axes": Row(KEEPS, "t = Unsqueeze(x, [0])  y = Squeeze(t)"),
    "no target fits": Row(KEEPS, "t = Unsqueeze(x, [0])  y = Reshape(t, [0, 0, 0, 2, 2])", inputs="float[N,M,4] x"),
    "[0] is fed": Row(KEEPS, like="transpose of a size-1 axis", fed="[0]"),
    "portable": Row("Reshape", like="transpose of a size-1 axis", target="portable"),
    "the shape of x is unknown": Row(KEEPS, like="unsqueezes", shapeless="x"),
    "unsqueezes, portable": Row(KEEPS, like="unsqueezes", target="portable"),
    "the Transpose moves elements": Row(KEEPS, {"[0]": "[-1]"}, like="transpose of a size-1 axis"),
    "the middle has other readers": Row(
        "Unsqueeze Relu Neg",
        "t = Unsqueeze(x, [0])  u = Squeeze(t, [0])  y = Relu(u)  y2 = Neg(t)",
        inputs="float[N,4] x",
    ),
    "two views of one view": Row(
        "Unsqueeze Unsqueeze",
        "t = Unsqueeze(x, [0])  y = Unsqueeze(t, [0])  y2 = Unsqueeze(t, [3])",
        inputs="float[N,4] x",
    ),
    "five views of one view": Row(
        KEEPS,
        "t = Unsqueeze(x, [0])  y = Unsqueeze(t, [0])  y2 = Unsqueeze(t, [1])  y3 = Unsqueeze(t, [2])  "
        "y4 = Unsqueeze(t, [3])  y5 = Unsqueeze(t, [0, 1])",
        inputs="float[N,4] x",
    ),
    "any target that copies nothing": Row(
        "Opaque Cast Shape Reshape",
        "s = Shape(z)  t = Unsqueeze(x, [0])  y = Reshape<allowzero=1>(t, s)",
        inputs="float[N,4] x, float[N,2,2] z",
        shapeless="z",
    ),
    "any target that may copy": Row(
        KEEPS,
        "s = Shape(z)  t = Unsqueeze(x, [0])  y = Reshape(t, s)",
        inputs="float[N,4] x, float[N,2,2] z",
        shapeless="z",
    ),
    "a target that copies after any shape": Row(
        KEEPS, "t = Unsqueeze(x, [0])  y = Reshape(t, [0, -1])", inputs="float[N,4] x", shapeless="x"
    ),
    "a size that may be 0 and copy another": Row(
        KEEPS,
        "s = Shape(x)  k = Gather(s, [1, 0])  t = Unsqueeze(x, [0])  y = Reshape(t, k)",
        inputs="float[N,M] x",
        opset=13,
    ),
    "after a recurrent layer for portable": Row(
        KEEPS,
        "h = RNN<hidden_size=2>(x, w, r)  s = Squeeze(h, [1])  y = Reshape(s, [6, 2])",
        inputs="float[3,2,4] x",
        constants="float[1,2,4] w = {...}, float[1,2,2] r = {...}",
        target="portable",
    ),
    "directions flattened for portable": Row(
        KEEPS,
        'h = RNN<hidden_size=2, direction="bidirectional">(x, w, r)  t = Transpose<perm=[0,2,1,3]>(h)  '
        "s = Reshape(t, [3, 2, 4])  y = Reshape(s, [24])",
        inputs="float[3,2,4] x",
        constants="float[2,2,4] w = {...}, float[2,2,2] r = {...}",
        target="portable",
    ),
    "a group norm would change the rank, for portable": Row(
        KEEPS,
        "a = Reshape(x, [2, 2, 6])  n = InstanceNormalization(a, g, g)  b = Reshape(n, [2, 4, 3])  "
        "y = Reshape(b, [2, 12])",
        inputs="float[2,4,3] x",
        constants="float[2] g = {...}",
        target="portable",
    ),
    "a group norm keeps the rank, for portable": Row(
        "Reshape InstanceNormalization Reshape",
        "a = Reshape(x, [2, 2, 6])  n = InstanceNormalization(a, g, g)  b = Reshape(n, [2, 12])  "
        "y = Reshape(b, [2, 4, 3])",
        inputs="float[2,4,3] x",
        constants="float[2] g = {...}",
        target="portable",
    ),
    "after an instance norm, for portable": Row(
        "InstanceNormalization Reshape",
        "n = InstanceNormalization(x, g, g)  b = Reshape(n, [2, 4, 3])  y = Reshape(b, [2, 12])",
        inputs="float[2,2,6] x",
        constants="float[2] g = {...}",
        target="portable",
    ),
    "before a group norm, for portable": Row(
        KEEPS,
        "t = Reshape(x, [2, 4, 3])  a = Reshape(t, [2, 2, 6])  n = InstanceNormalization(a, g, g)  "
        "y = Reshape(n, [2, 4, 3])",
        inputs="float[2,12] x",
        constants="float[2] g = {...}",
        target="portable",
    ),
    "before an instance norm, for portable": Row(
        "Reshape InstanceNormalization Relu",
        "t = Reshape(x, [2, 4, 3])  a = Reshape(t, [2, 2, 6])  n = InstanceNormalization(a, g, g)  y = Relu(n)",
        inputs="float[2,12] x",
        constants="float[2] g = {...}",
        target="portable",
    ),
    "before a shared instance norm, for portable": Row(
        "Reshape InstanceNormalization Relu Neg",
        "t = Reshape(x, [2, 4, 3])  a = Reshape(t, [2, 2, 6])  n = InstanceNormalization(a, g, g)  "
        "y = Relu(n)  y2 = Neg(n)",
        inputs="float[2,12] x",
        constants="float[2] g = {...}",
        target="portable",
    ),
    "a default order of an unknown rank": Row(
        KEEPS, "t = Transpose(x)  y = Reshape(t, [-1])", inputs="float[N,2] x", shapeless="x"
    ),
    "the target is a view": Row(KEEPS, "t = Squeeze(s, [0])  y = Reshape(x, t)", inputs="float[N,4] x, int64[1,1] s"),
    "a 0 past the rank of x": Row(
        KEEPS, "t = Unsqueeze(x, [1, 2]) c = Concat<axis=0>(k, [0]) y = Reshape(t, c)", inputs="float[N] x, int64[2] k"
    ),
}


@table(Graph(X), MERGE_RESHAPES_ROWS)
def test_merge_reshapes(row):
    row.check("merge-reshapes")


MERGE_RESHAPES_AROUND_POINTWISE_ROWS = {
    "relu": Row("Reshape Relu", "t = Reshape(x, [0, 12])  r = Relu(t)  y = Reshape(r, [0, 6, 2])"),
    "softmax": Row(KEEPS, "t = Reshape(x, [0, 12])  r = Softmax(t)  y = Reshape(r, [0, 6, 2])"),
    "shared": Row(KEEPS, "t = Reshape(x, [0, 12])  y2 = Relu(t)  y = Reshape(y2, [0, 6, 2])"),
    "[0, 6, 2] is fed": Row(KEEPS, like="relu", fed="[0, 6, 2]"),
    "sizes": Row(
        KEEPS,
        "s = Shape(x)  u = Unsqueeze(s, [0])  a = Abs(u)  t = Squeeze(a, [0])  y = ConstantOfShape(t)",
        inputs="float[N,M] x",
    ),
    "there and back, for portable": Row("Relu", {"[0, 6, 2]": "[0, 3, 4]"}, like="relu", target="portable"),
}


@table(Graph(X), MERGE_RESHAPES_AROUND_POINTWISE_ROWS)
def test_merge_reshapes_around_pointwise(row):
    row.check("merge-reshapes-around-pointwise")


SQUEEZE_AFTER_CHANNEL_OP_ROWS = {
    "bias": Row("Conv Add Squeeze", f"{SQUEEZED}  y = Add(b, t)"),
    "along the length": Row(KEEPS, f"{SQUEEZED}  y = Add(t, b)", constants=f"{FILTER}, float[3] b = {{...}}"),
    "shared": Row(KEEPS, f"{SQUEEZED}  y = Add(t, b)  y2 = Neg(c)"),
    "channels move": Row(KEEPS, "c = Conv(x, w)  t = Reshape(c, [-1, 3, 1])  y = Add(t, b)"),
    "[3] is fed": Row(KEEPS, like="bias", fed="[3]"),
    "b is an output": Row(KEEPS, like="bias", output="b"),
    "portable": Row("Conv Add Squeeze", like="bias", target="portable"),
    "no rank is known": Row(
        KEEPS, f"{SQUEEZED} y = Add(t, b)", inputs="float[] x, float[] w", constants="float[3,1] b = {...}"
    ),
}


@table(Graph(TALL, f"{FILTER}, float[3,1] b = {{...}}"), SQUEEZE_AFTER_CHANNEL_OP_ROWS)
def test_squeeze_after_channel_op(row):
    row.check("squeeze-after-channel-op")


MERGE_EXPANDS_ROWS = {
    "second covers the first": Row("Expand", "t = Expand(x, [1, 3])  y = Expand(t, [2, 1, 3])"),
    "only new axes": Row("Unsqueeze", "y = Expand(x, [1, 1, 1])"),
    "each widens another axis": Row(KEEPS, "t = Expand(x, [1, 3])  y = Expand(t, [2, 1, 1])"),
    "a target of any length": Row(KEEPS, "t = Expand(x, [1, 4])  y = Expand(t, s)", inputs="float[N,1] x, int64[K] s"),
}


@table(Graph(COLUMN), MERGE_EXPANDS_ROWS)
def test_merge_expands(row):
    row.check("merge-expands")


DROP_BROADCAST_OPERAND_EXPAND_ROWS = {
    "expand": Row("Add", "t = Expand(x, [1, 4])  y = Add(t, z)"),
    "leading axis": Row("Add", "t = Unsqueeze(x, [0])  y = Add(t, z)", inputs="float[4] x, float[N,4] z"),
    "filled": Row("Add", "s = Shape(z)  t = ConstantOfShape<value=float[1]{2}>(s)  y = Add(t, z)"),
    "nothing else is as wide": Row(KEEPS, "t = Expand(x, [1, 4])  y = Add(t, x)", inputs=COLUMN),
    "trailing axis": Row(KEEPS, "t = Unsqueeze(x, [1])  y = Add(t, z)", inputs="float[4] x, float[4,4] z"),
    "M may be 1": Row(KEEPS, "t = Expand(x, [1, 3])  y = Add(t, z)", inputs="float[N,1] x, float[N,M] z"),
    "the shape of z is unknown": Row(KEEPS, like="expand", shapeless="z"),
    "a quotient of floats": Row("Div", {"Add": "Div"}, like="leading axis"),
    "the fill widens": Row(KEEPS, {"Add(t, z)": "Add(t, x)"}, like="filled"),
    "a divisor that an empty result hides": Row(
        KEEPS, "s = Shape(x)  e = Expand(d, s)  q = Div(x, e)  y = Cast<to=1>(q)", inputs="int64[N] x, int64[1] d"
    ),
    "a divisor that nothing hides": Row(
        "Abs Add Div Cast",
        "a = Abs(d)  p = Add(a, #1)  e = Expand(p, [3])  q = Div(x, e)  y = Cast<to=1>(q)",
        inputs="int64[3] x, int64[1] d",
    ),
    "a divisor that is not zero": Row(
        "Div Cast", "s = Shape(x)  e = Expand([2], s)  q = Div(x, e)  y = Cast<to=1>(q)", inputs="int64[N] x"
    ),
    "a divisor of any shape": Row(
        KEEPS, "e = Expand(d, [3])  q = Div(x, e)  y = Cast<to=1>(q)", inputs="int64[N] x, int64[1] d", shapeless="x"
    ),
    "a view of any shape": Row(
        KEEPS, "e = Reshape(z, [2])  y = Add(x, e)", inputs="float[2] x, float[2] z", shapeless="z"
    ),
    "a fill as long as its shape": Row(KEEPS, "e = ConstantOfShape([1])  y = Add(x, e)", inputs="float x"),
    "a fill of bfloat16": Row(
        KEEPS,
        "s = Shape(z) t = ConstantOfShape<value=bfloat16[1]{2}>(s) y = Add(t, z)",
        inputs="bfloat16[N] z",
        dtype="bfloat16",
        opset=21,
        broken=True,
    ),
}


@table(Graph(WIDE), DROP_BROADCAST_OPERAND_EXPAND_ROWS)
def test_drop_broadcast_operand_expand(row):
    row.check("drop-broadcast-operand-expand")


EXPAND_LAST_ROWS = {
    "scalar": Row("Mul Expand", "t = Expand(x, [1, 4])  y = Mul(t, c)"),
    "wide constant": Row(KEEPS, "t = Expand(x, [1, 4])  y = Mul(t, c)", constants="float[4] c = {...}"),
    "shared": Row(KEEPS, "y2 = Expand(x, [1, 4])  y = Relu(y2)", constants=""),
    "c is fed": Row(KEEPS, like="scalar", fed="c"),
    "a Cast": Row("Cast Expand", "e = Expand(x, [1, 4])  y = Cast<to=1>(e)", inputs="int64[N,1] x", constants=""),
    "text that an empty result hides": Row(
        KEEPS, "s = Shape(z)  e = Expand(x, s)  y = Cast<to=1>(e)", inputs="string[1] x, float[N] z", constants=""
    ),
    "a Cast of an unknown type": Row(
        KEEPS,
        "s = Shape(z)  e = Expand(x, s)  y = Cast<to=1>(e)",
        inputs="int64[1] x, float[N] z",
        constants="",
        opaque="x",
    ),
    "sizes": Row(
        KEEPS,
        "s = Shape(x)  e = Expand(s, [2])  a = Add(e, #1)  y = ConstantOfShape(a)",
        inputs="float[N] x",
        constants="",
    ),
    "an omitted operand": Row(
        "Clip Expand", "e = Expand(x, [1, 4])  y = Clip(e, , #1.0)", inputs="float[N,1] x", constants=""
    ),
    "a type that Expand lacks": Row(
        KEEPS,
        "e = Expand(x, [1, 4])  c = Cast<to=16>(e)  y = Cast<to=1>(c)",
        inputs="float[N,1] x",
        constants="",
        opset=13,
    ),
    "the last operand is omitted": Row("Clip Expand", 't = Expand(x, [1, 4]) y = Clip(t, c, "")'),
}


@table(Graph(COLUMN, "float c = {2}"), EXPAND_LAST_ROWS)
def test_expand_last(row):
    row.check("expand-last")


DROP_REDUCTION_OF_ONE_ROWS = {
    "kept": Row("Relu", "t = ReduceMean<axes=[1]>(x)  y = Relu(t)"),
    "dropped": Row("Squeeze", "y = ReduceSum<keepdims=0>(x, [1])"),
    "dynamic axis": Row(KEEPS, "t = ReduceMean<axes=[0]>(x)  y = Relu(t)"),
    "no axes means all": Row(KEEPS, "t = ReduceSum(x)  y = Relu(t)"),
    "integers": Row(KEEPS, "t = ReduceSum(x, [1])  y = Cast<to=1>(t)", inputs="int64[N,1] x"),
    "[1] is fed": Row(KEEPS, like="dropped", fed="[1]"),
    "the shape of x is unknown": Row(KEEPS, like="dropped", shapeless="x"),
    "the sign of zero shows": Row(KEEPS, like="dropped", inverted=True),
    "an unknown type": Row(
        KEEPS, "r = Reshape(x, [2, 1])  t = ReduceSum(r, [1])  y = Relu(t)", inputs="float[N,1] x", opaque="x"
    ),
}


@table(Graph(COLUMN), DROP_REDUCTION_OF_ONE_ROWS)
def test_drop_reduction_of_one(row):
    row.check("drop-reduction-of-one")


MERGE_RESHAPE_INTO_REDUCTION_ROWS = {
    "unsqueeze": Row("ReduceSum", "t = ReduceSum<keepdims=0>(x, [1])  y = Unsqueeze(t, [1])"),
    "squeeze": Row("ReduceMax", "t = ReduceMax<axes=[1]>(x)  y = Squeeze(t, [1])"),
    "another axis": Row(KEEPS, "t = ReduceSum<keepdims=0>(x, [1])  y = Unsqueeze(t, [2])"),
    "shared": Row(KEEPS, "y2 = ReduceSum<keepdims=0>(x, [1])  y = Unsqueeze(y2, [1])"),
    "[1] is fed": Row(KEEPS, like="unsqueeze", fed="[1]"),
    "the shape of x is unknown": Row(KEEPS, like="unsqueeze", shapeless="x"),
}


@table(Graph(X), MERGE_RESHAPE_INTO_REDUCTION_ROWS)
def test_merge_reshape_into_reduction(row):
    row.check("merge-reshape-into-reduction")
