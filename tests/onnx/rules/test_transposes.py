from tests.onnx.harness import KEEPS
from tests.onnx.tables import Graph, Row, repeat, table

X = "float[N,3,4] x"
THERE, BACK = "t = Transpose<perm=[0,2,1]>(x)", "y = Transpose<perm=[0,2,1]>(u)"
HEADS = "float[N,2,M,4] x"
MERGED = (
    "s = Shape(x)  m = Gather(s, [2])  a = Concat<axis=0>([-1], m, [4])  "
    "r = Reshape(x, a)  t = Transpose<perm=[0,2,1]>(r)"
)

MERGE_TRANSPOSES_ROWS = {
    "two": Row("Transpose", f"{THERE}  y = Transpose<perm=[1,0,2]>(t)"),
    "default perms cancel": Row("Relu", "t = Transpose(x)  u = Transpose(t)  y = Relu(u)"),
    "in order": Row("Relu", "t = Transpose<perm=[0,1,2]>(x)  y = Relu(t)"),
    "alone": Row(KEEPS, f"{THERE}  y = Relu(t)"),
    "a default order of an unknown rank": Row(
        KEEPS, "t = Transpose(x)  y = Transpose<perm=[1,0]>(t)", inputs="float[N,2] x", shapeless="x"
    ),
    "in order after an unknown order": Row(
        "Opaque Cast Transpose Relu",
        "t = Transpose(x)  u = Transpose<perm=[0,1]>(t)  y = Relu(u)",
        inputs="float[N,2] x",
        shapeless="x",
    ),
}


@table(Graph(X), MERGE_TRANSPOSES_ROWS)
def test_merge_transposes(row):
    row.check("merge-transposes")


TRANSPOSE_WITHOUT_RESHAPES_ROWS = {
    "keys": Row("Transpose", f"{MERGED}  b = Gather(s, [0, 1, 3, 2])  y = Reshape(t, b)"),
    "split another way": Row(KEEPS, f"{MERGED}  b = Gather(s, [1, 0, 3, 2])  y = Reshape(t, b)"),
    "not a merge of axes": Row(
        KEEPS, "r = Reshape(x, [3, 8])  t = Transpose(r)  y = Reshape(t, [4, 2, 3])", inputs="float[2,3,4] x"
    ),
    "t is an output": Row(KEEPS, like="keys", output="t"),
    "the shape of x is unknown": Row(KEEPS, like="keys", shapeless="x"),
    "the shape of s is unknown": Row(KEEPS, like="keys", shapeless="s"),
    "an axis is left over": Row(KEEPS, {"[N,2,M,4] x": "[N,2,M,4,1] x"}, like="keys"),
}


@table(Graph(HEADS), TRANSPOSE_WITHOUT_RESHAPES_ROWS)
def test_transpose_without_reshapes(row):
    row.check("transpose-without-reshapes")


CANCEL_TRANSPOSES_ROWS = {
    "constants": Row("Mul Relu", f"{THERE}  m = Mul(t, c)  u = Relu(m)  {BACK}", constants="float[3] c = {...}"),
    "two inputs": Row(
        "Add", f"{THERE}  v = Transpose<perm=[0,2,1]>(z)  u = Add(t, v)  {BACK}", inputs=f"{X}, float[N,3,4] z"
    ),
    "concat": Row("Concat", f"{THERE}  u = Concat<axis=-1>(t, t)  {BACK}"),
    "other perm": Row("Relu Transpose", f"{THERE}  u = Relu(t)  y = Transpose<perm=[1,0,2]>(u)"),
    "nothing saved": Row(KEEPS, f"{THERE}  u = Add(t, z)  {BACK}  y2 = Neg(u)", inputs=f"{X}, float[N,4,3] z"),
    "operand of lower rank": Row(KEEPS, f"{THERE}  u = Add(t, z)  {BACK}", inputs=f"{X}, float[3] z"),
    "softmax": Row(KEEPS, f"{THERE}  u = Softmax(t)  {BACK}"),
    "reduction": Row(KEEPS, f"{THERE}  u = ReduceSum(t, [2])  {BACK}"),
    "c is fed": Row(KEEPS, like="constants", fed="c"),
    "t is an output": Row("Transpose Mul Relu", like="constants", output="t"),
    "c is an output": Row("Mul Relu", like="constants", output="c"),
    "before a quantizer": Row("Mul Relu DynamicQuantizeLinear", like="constants", quantized=True),
    "a default order of an unknown rank": Row(
        KEEPS, "t = Relu(x)  y = Transpose(t)", inputs="float[N,2] x", shapeless="x"
    ),
    "one computed number": Row(
        "Mul Neg", "t = Transpose(x)  u = Mul(t, s)  y = Transpose(u)  y2 = Neg(s)", inputs="float[N,2] x, float s"
    ),
    "a Pad by any amounts": Row(
        KEEPS, "t = Transpose(x)  u = Pad(t, p)  y = Transpose<perm=[1,0]>(u)", inputs="float[N,2] x, int64[K] p"
    ),
    "a reduction among them": Row(
        KEEPS, "t = Transpose(x)  m = ReduceSum(t, [0])  u = Relu(m)  y = Transpose(u)", inputs="float[N,2] x"
    ),
    "too many ops": Row(
        KEEPS, "t0 = Transpose(x)  " + repeat(50, "t{m} = Relu(t{n})") + "  y = Transpose(t50)", inputs="float[N,2] x"
    ),
    "too many readers": Row(
        KEEPS,
        "t = Transpose(x)  " + repeat(48, "r{n} = Softmax(t)") + "  u = Relu(t)  y = Transpose(u)",
        inputs="float[N,2] x",
    ),
    "one number with many readers": Row(
        "Neg " * 49 + "Mul ",
        "t = Transpose(x)  " + repeat(49, "r{n} = Neg(s)") + "  u = Mul(t, s)  y = Transpose(u)",
        inputs="float[N,2] x, float s",
    ),
    "a large constant of its own": Row(
        "Mul",
        "t = Transpose(x)  u = Mul(t, c)  y = Transpose(u)",
        inputs="float[300,2] x",
        constants="float[2,300] c = {...}",
    ),
    "a Transpose inside": Row(
        KEEPS, "t = Transpose(x)  a = Relu(t)  b = Transpose(a)  u = Add(a, b)  y = Transpose(u)", inputs="float[2,2] x"
    ),
    "another order comes out": Row(
        KEEPS,
        "t = Transpose<perm=[0,2,1]>(x)  a = Add(t, z)  y = Transpose<perm=[1,0,2]>(a)  "
        "y2 = Transpose<perm=[2,1,0]>(a)",
        inputs="float[2,3,4] x, float[2,4,3] z",
    ),
    "the other reader is no Transpose": Row(
        KEEPS, "u = Relu(x)  y = Transpose(u)  y2 = Softmax(u)  y3 = Softmax<axis=0>(u)", inputs="float[N,2] x"
    ),
    "the result gains an axis": Row(
        "Relu Transpose Add",
        "t = Transpose(x)  u = Relu(t)  y = Transpose(u)  y2 = Add(u, c)",
        inputs="float[N,2] x",
        constants="float[1,1,1] c = {...}",
    ),
}


@table(Graph(X), CANCEL_TRANSPOSES_ROWS)
def test_cancel_transposes(row):
    row.check("cancel-transposes")


CANCEL_TRANSPOSES_AROUND_REDUCTIONS_ROWS = {
    "centering": Row("ReduceMean Sub", f"{THERE}  m = ReduceMean<axes=[-1]>(t)  u = Sub(t, m)  {BACK}"),
    "axes as an input": Row("ReduceMean Sub", f"{THERE}  m = ReduceMean(t, [-1])  u = Sub(t, m)  {BACK}", opset=18),
    "drops the axis": Row(KEEPS, f"{THERE}  u = ReduceSum<keepdims=0>(t, [2])  y = Transpose(u)"),
    "t is an output": Row("Transpose ReduceMean Sub", like="centering", output="t"),
    "m is an output": Row("ReduceMean Transpose Sub", like="centering", output="m"),
    "the shape of x is unknown": Row("Opaque Cast ReduceMean Sub", like="centering", shapeless="x"),
    "partly in a branch": Row(KEEPS, like="centering", nested=2),
    "[-1] is fed": Row(KEEPS, like="axes as an input", fed="[-1]"),
    "a quotient that may magnify": Row(KEEPS, {"Sub": "Div"}, like="axes as an input"),
    "only the mean goes back": Row("Transpose ReduceMean Sub ReduceMean", {"(u)": "(m)"}, like="axes as an input"),
}


@table(Graph(X), CANCEL_TRANSPOSES_AROUND_REDUCTIONS_ROWS)
def test_cancel_transposes_around_reductions(row):
    row.check("cancel-transposes-around-reductions")
