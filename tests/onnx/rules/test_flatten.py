from tests.onnx.harness import KEEPS, check_rule
from tests.onnx.tables import Row, table


def stream(layers=6):
    """Layers of `x @ w + b`, with a Relu after the first."""
    first = "p = MatMul(x, w)  h = Add(p, b)  h0 = Relu(h)"
    rest = [f"p{n} = MatMul(h{n - 1}, w)  h{n} = Add(p{n}, b)" for n in range(1, layers)]
    weights = "float[4,4] w = {...}, float[4] b = {...}, float[1,1,4] row = {...}"
    return f"g (float[B,S,4] x) => (float[] y) <{weights}> {{ {first}  {'  '.join(rest)}  y = Neg(h{layers - 1}) }}"


LAYERS = "MatMul Add " * 6 + "Neg Reshape Reshape"
SIZED = f"{LAYERS} Shape Concat"
ROWS = {
    "dynamic": Row(f"{SIZED} Relu"),
    "opset 14": Row(f"{SIZED} Gather Relu", opset=14),
    "one dynamic dim": Row(f"{LAYERS} Relu", {"B,S": "2,S"}),
    "one dynamic dim at opset 9": Row(f"{LAYERS} Relu", {"B,S": "B,3"}, opset=9, ir_version=3),
    "a long sequence": Row(KEEPS, {"B,S": "B,200000"}),
    "three leading dims": Row(f"{SIZED} Relu", {"B,S": "B,2,S"}),
    "a constant row": Row(f"{SIZED} Mul", {"Relu(h)": "Mul(h, row)"}),
    "a residual": Row(f"{SIZED} Add", {"Relu(h)": "Add(h, x)"}),
    "LayerNormalization": Row(f"{SIZED} LayerNormalization", {"Relu(h)": "LayerNormalization<axis = 2>(h, b)"}),
    "Softmax": Row(f"{SIZED} Softmax", {"Relu(h)": "Softmax<axis = 2>(h)"}),
    "a mean": Row(f"{SIZED} ReduceMean Sub", {"h0 = Relu(h)": "m = ReduceMean<axes = [2]>(h)  h0 = Sub(h, m)"}),
    "a mean from the back": Row(
        f"{SIZED} ReduceMean Sub", {"h0 = Relu(h)": "m = ReduceMean<axes = [-1]>(h)  h0 = Sub(h, m)"}
    ),
    "Split and Concat": Row(
        f"{SIZED} Split Concat", {"h0 = Relu(h)": "l, r = Split<axis = 2>(h)  h0 = Concat<axis = 2>(r, l)"}
    ),
    "a value on the way is read": Row(f"{LAYERS} Relu Reshape", {"B,S": "2,S"}, output="h2"),
    "in a branch": Row(f"{SIZED} Relu If", nested=14),
    "an empty size would be copied": Row(KEEPS, opset=13),
    "only the second size may be empty": Row(
        KEEPS,
        {
            "p = MatMul(x, w)": "more = Pad(x, pads)  p = MatMul(more, w)",
            "<float": "<int64[6] pads = {1, 0, 0, 0, 0, 0}, float",
        },
        opset=13,
    ),
    "a Softmax across rows": Row(KEEPS, {"Relu(h)": "Softmax<axis = 1>(h)"}),
    "a mean across rows": Row(KEEPS, {"h0 = Relu(h)": "m = ReduceMean<axes = [1]>(h)  h0 = Sub(h, m)"}),
    "a batched weight": Row(KEEPS, {"[4,4] w": "[1,4,4] w"}),
    "before a quantizer": Row(KEEPS, quantized=True),
    "w is fed": Row(
        "Reshape MatMul Add LayerNormalization MatMul Add MatMul Add MatMul Add MatMul Add "
        "MatMul Add Neg Shape Concat Reshape",
        like="LayerNormalization",
        fed="w",
    ),
    "b is fed": Row(
        "Reshape MatMul Add LayerNormalization MatMul Add MatMul Add MatMul Add MatMul Add "
        "MatMul Add Neg Shape Concat Reshape",
        like="LayerNormalization",
        fed="b",
    ),
    "p is an output": Row(KEEPS, like="LayerNormalization", output="p"),
    "the shape of x is unknown": Row(KEEPS, like="LayerNormalization", shapeless="x"),
    "partly in a branch": Row(KEEPS, like="LayerNormalization", nested=2),
    "opset 7": Row(KEEPS, like="a constant row", opset=7),
    "half of it is unread": Row(KEEPS, {"Add(p4, b)": "Add(w, b)"}, like="Softmax"),
    "a quotient for a bias": Row(KEEPS, {"h2 = Add": "h2 = Div"}, like="Softmax"),
    "the bias widens": Row(KEEPS, {"[4,4] w": "[4,1] w"}, like="Softmax"),
    "an empty batch": Row(KEEPS, {"[B,S,4] x": "[0,S,4] x"}, like="Softmax"),
    "the end is cut off": Row(KEEPS, {"Neg(h5)": "Neg(x)"}, like="Softmax"),
    "a bias for each row": Row(KEEPS, {"[4] b": "[2,4] b"}, like="Softmax"),
    "a gain for each row": Row(KEEPS, {"(h, b)": "(h, x)"}, like="LayerNormalization"),
    "a Cast": Row(f"{SIZED} Cast", {"Relu(h)": "Cast<to = 1>(h)"}),
    "a norm over its default axis": Row(f"{SIZED} LayerNormalization", {"Relu(h)": "LayerNormalization(h, b)"}),
    "a norm whose mean is read": Row(KEEPS, {"h0 = Relu(h)": "h0, mean = LayerNormalization(h, b)"}, output="mean"),
    "integers": Row(
        KEEPS,
        {
            "float[B": "int32[B",
            "float[] y": "int32[] y",
            "<float[4,4] w = {...}, float[4] b = {...},": "<int32[4,4] w = {" + "1, " * 15 + "1}, int32 b = {1},",
        },
    ),
    "rows of any length": Row(KEEPS, {"S,4]": "S,C]"}, opset=13),
    "no sequence is empty": Row(
        f"{SIZED} Relu Pad Gather",
        {"p = MatMul(x, w)": "more = Pad(x, [0, 1, 0, 0, 0, 0])  p = MatMul(more, w)"},
        opset=13,
    ),
    "the sizes are those of an input of ids": Row(
        f"{SIZED} Relu Gather",
        {"float[B,S,4] x": "float[K] other, int64[B,S] ids", "p = MatMul": "x = Gather(w, ids)  p = MatMul"},
        opset=14,
    ),
    "an input of any shape comes first": Row(f"{SIZED} Relu", {"(float[B": "(float[] other, float[B"}),
    "a view takes the result": Row(
        "MatMul Add " * 6 + "Neg Relu Reshape Reshape", {"y = Neg(h5)": "n = Neg(h5)  y = Reshape(n, [-1, 2])"}
    ),
    "another op takes the result": Row(f"{SIZED} Relu CumSum", {"y = Neg(h5)": "n = Neg(h5)  y = CumSum(n, #1)"}),
    "a view merges other axes": Row(f"{SIZED} Relu Flatten", {"y = Neg(h5)": "n = Neg(h5)  y = Flatten(n)"}),
    "a view in a branch takes the result": Row(f"{SIZED} Relu If Reshape", like="a view takes the result", nested=1),
    "one bias fewer": Row(KEEPS, {"Add(p1, b)": "Relu(p1)"}),
    "a view in front pays for it": Row(
        "Reshape Reshape Neg MatMul Add Relu MatMul Relu MatMul Add MatMul Add MatMul Add MatMul "
        "Add Neg Shape Concat Reshape",
        {"p = MatMul(x,": "r = Reshape(x, [0,0,4]) n = Neg(r) p = MatMul(n,"},
        like="one bias fewer",
    ),
    "that view is an output": Row(KEEPS, like="a view in front pays for it", output="r"),
    "that view has many readers": Row(KEEPS, {"Neg(r)": "Sum(r, r, r, r, r)"}, like="a view in front pays for it"),
    "a step reads the first op": Row(
        "Reshape Neg Floor Reshape MatMul Add Relu MatMul Add MatMul Add MatMul Add MatMul Add "
        "MatMul Add Neg Shape Concat Reshape",
        {"p = MatMul(x,": "r = Reshape(x, [0,0,4]) n = Neg(r) q = Floor(n) p = MatMul(n,"},
        output="q",
    ),
    "views take the parts of a Split": Row(
        "Reshape MatMul Add Relu MatMul Add MatMul Add MatMul Add MatMul Add MatMul Add Split "
        "Shape Concat Reshape Concat Reshape",
        {"y = Neg(h5)": "a, c = Split<axis=2>(h5) y = Reshape(a, [0,0,2,1]) v = Reshape(c, [0,0,1,2])"},
        output="v",
    ),
    "a view of any rank takes the result": Row(
        "Reshape MatMul Add Relu MatMul Add MatMul Add MatMul Add MatMul Add MatMul Add Shape Concat Reshape Squeeze",
        {"Neg(h5)": "Squeeze(h5)"},
    ),
    "an annotated view takes the result": Row(
        "Reshape MatMul Add Relu MatMul Add MatMul Add MatMul Add MatMul Add MatMul Add Shape Concat Reshape Reshape",
        {"Neg(h5)": "Reshape(h5, [0,0,2,2])"},
        annotated="y",
    ),
    "a view parts the rows by any size": Row(
        "Reshape MatMul Add Relu MatMul Add MatMul Add MatMul Add MatMul Add MatMul Add Shape "
        "Concat Reshape Shape Shape Concat Reshape",
        {
            "x) =>": "x, float[K] z) =>",
            "y = Neg(h5)": "l = Shape<end=2>(x) k = Shape(z) t = Concat<axis=0>(l, k, [-1]) "
            "y = Reshape<allowzero=1>(h5, t)",
        },
    ),
    "an old Gemm takes no Transpose": Row(
        KEEPS,
        "t = Transpose(w) p = MatMul(x, t) h = Add(p, b) q = MatMul(h, w) y = Add(q, b)",
        inputs="float[B,3,4] x, float[4,4] w, float[4] b",
        opset=9,
    ),
    "a narrow op on long sequences": Row(
        KEEPS, {"B,S": "B,200000", "h0 = Relu(h)": "m = ReduceMean<axes=[2]>(h) h0 = Mul(m, h)"}
    ),
}


@table(stream(), ROWS)
def test_flatten_residual_stream(row):
    row.check("flatten-residual-stream")


def test_a_short_stream_saves_less_than_its_reshapes_cost():
    check_rule("flatten-residual-stream", stream(layers=5), KEEPS)


def test_every_layer_ends_as_one_gemm():
    check_rule(["restructure", "matrices"], stream(), "Gemm " * 6 + "Relu Neg Reshape Reshape Shape Concat")


def test_vectors_are_not_copied():
    result = check_rule("flatten-residual-stream", stream(), f"{SIZED} Relu")
    assert {node.input[1] for node in result.graph.node if node.op_type == "Add"} == {"b"}
