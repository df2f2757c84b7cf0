from tests.onnx.harness import KEEPS
from tests.onnx.tables import Graph, Row, repeat, table

HEADS = Graph(
    "float[N,2,5] x",
    "float[3,2,2] w = {...}, float[3] b = {...}, float[4,2,2] v = {...}",
    "p = Conv(x, w, b)  y = Relu(p)  q = Conv(x, v)  y2 = Relu(q)",
)
CLIPS = {"Relu(p)": 'Clip(p, "", c)', "Relu(q)": 'Clip(q, "", c)'}
SILU = {"y = Relu(p)": "s = Sigmoid(p)  y = Mul(p, s)", "y2 = Relu(q)": "t = Sigmoid(q)  y2 = Mul(t, q)"}


MERGE_SIBLING_CONVS_ROWS = {
    "Relu": Row("Conv Relu Split"),
    "no bias": Row("Conv Relu Split", {"w, b)": "w)"}),
    "SiLU": Row("Conv Sigmoid Mul Split", SILU),
    "Clip": Row("Conv Clip Split", CLIPS | {"<float": "<float c = {1}, float"}),
    "other bounds": Row(KEEPS, {"Relu(p)": "Clip(p, #0.0)", "Relu(q)": "Clip(q, #1.0)"}),
    "a computed bound": Row(KEEPS, CLIPS | {"] x": "] x, float c"}),
    "gated by another": Row(KEEPS, SILU | {"Mul(t, q)": "Add(t, q)"}),
    "other activations": Row(KEEPS, {"Relu(q)": "Tanh(q)"}),
    "no activation": Row(KEEPS, "y = Conv(x, w, b)  y2 = Conv(x, v)"),
    "one is read before": Row(KEEPS, output="p"),
    "other windows": Row(KEEPS, {"[4,2,2]": "[4,2,3]"}),
    "other strides": Row(KEEPS, {"q = Conv": "q = Conv<strides = [2]>"}),
    "grouped": Row(KEEPS, {"Conv": "Conv<group = 2>", ",2,2]": ",1,2]", "[3": "[2"}),
    "overridable filter": Row(KEEPS, {"] x": "] x, float[4,2,2] v"}),
    "overridable bias": Row(KEEPS, {"] x": "] x, float[3] b"}),
    "before a quantizer": Row(KEEPS, quantized=True),
    "portable": Row(KEEPS, target="portable"),
    "w is fed": Row(KEEPS, like="SiLU", fed="w"),
    "b is fed": Row(KEEPS, like="SiLU", fed="b"),
    "p is an output": Row(KEEPS, like="SiLU", output="p"),
    "s is an output": Row(KEEPS, like="SiLU", output="s"),
    "w is an output": Row("Conv Sigmoid Mul Split", like="SiLU", output="w"),
    "the input is a filter": Row(KEEPS, {"Conv(x, w)": "Conv(v, w)"}, like="no bias"),
    "another op reads the input": Row(KEEPS, {"Relu(p)": "Relu(x)"}, like="no bias"),
    "large shared filters": Row(
        KEEPS,
        "y = Conv(x, a)  y2 = Conv(x, a)  y3 = Conv(x, a)",
        inputs="float[N,80,3] x",
        constants="float[80,80,1] a = {...}",
    ),
    "a Softmax after each": Row(
        KEEPS,
        "p = Conv(x, a)  q = Conv(x, b)  y = Softmax<axis=1>(p)  y2 = Softmax<axis=1>(q)",
        inputs="float[N,2,3] x",
        constants="float[2,2,1] a = {...}, float[2,2,1] b = {...}",
    ),
    "too many": Row(
        KEEPS,
        repeat(65, "t{n} = Conv(x, a)") + "  y = Relu(t0)",
        inputs="float[N,1,3] x",
        constants="float[1,1,1] a = {...}",
    ),
    "the filter is an input": Row(
        KEEPS,
        "y = Conv(x, a)  y2 = Conv(x, b)  y3 = Conv(x, c)",
        inputs="float[N,2,3] x, float[2,2,1] a",
        constants="float[2,2,1] b = {...}, float[2,2,1] c = {...}",
    ),
    "the third comes before a step": Row(
        "Conv Relu Split Conv Relu Floor",
        {
            "<float": "<float[1,2,2] u = {1, 2, 3, 4}, float",
            "y2 = Relu(q)": "y2 = Relu(q) r = Conv(x, u) a = Relu(r) z = Floor(a)",
        },
        output="z",
    ),
    "one bound, on two sides": Row(KEEPS, {'(p, "", c)': "(p, c)"}, like="Clip"),
    "the activations are in a branch": Row(
        KEEPS, "p = Conv(x, w, b) q = Conv(x, v) r = Relu(p) s = Relu(q) y = Concat<axis=1>(r, s)", nested=3
    ),
}


@table(HEADS, MERGE_SIBLING_CONVS_ROWS)
def test_merge_sibling_convs(row):
    row.check("merge-sibling-convs")
