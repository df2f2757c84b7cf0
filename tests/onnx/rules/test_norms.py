from tests.onnx.harness import KEEPS
from tests.onnx.tables import Graph, Row, table

WEIGHTS = "float[4] g = {...}, float[4] b = {...}, float[3,1] column = {...}, float[1,1,1,4] wide = {...}"
LAYER, RMS = "LayerNormalization", "RMSNormalization"


MODEL = Graph("float[N,3,4] x, float[N,3,4] z", f"{WEIGHTS}, float[4] ones = {{1, 1, 1, 1}}")


def radicand(x, axes="-1", square="Pow({}, #2.0)", epsilon="0.001"):
    return f"q = {square.format(x, x)} v = ReduceMean(q, [{axes}]) e = Add(v, #{epsilon})"


def centered(axes="-1", **options):
    return f"m = ReduceMean(x, [{axes}]) d = Sub(x, m) {radicand('d', axes, **options)}"


DIVIDE = "s = Sqrt(e) y = Div(d, s)"
INVERT = "s = Sqrt(e) r = Reciprocal(s)"
POOLED = "m = GlobalAveragePool(x) d = Sub(x, m) q = Mul(d, d) v = GlobalAveragePool(q) e = Add(v, #0.001)"


FUSE_LAYER_NORM_ROWS = {
    "pytorch": Row(LAYER, f"{centered()} {DIVIDE}"),
    "reciprocal": Row(LAYER, f"{centered(square='Mul({}, {})')} {INVERT} y = Mul(r, d)"),
    "negative power": Row(LAYER, f"{centered()} r = Pow(e, #-0.5) y = Mul(d, r)"),
    "gain in between": Row(f"{LAYER} Mul", f"{centered()} {INVERT} k = Mul(r, g) y = Mul(d, k)"),
    "two axes": Row(LAYER, f"{centered('1,2')} {DIVIDE}"),
    "channels first": Row(f"Transpose {LAYER} Transpose", f"{centered('1')} {DIVIDE}"),
    "pooled": Row(LAYER, f"{POOLED} {DIVIDE}", opset=17),
    "old opset": Row(KEEPS, f"{POOLED} {DIVIDE}", opset=16),
    "dynamic axis": Row(KEEPS, f"{centered('0')} {DIVIDE}"),
    "cube": Row(KEEPS, f"{centered(square='Pow({}, #3.0)')} {DIVIDE}"),
    "negative epsilon": Row(KEEPS, f"{centered(epsilon='-0.1')} {DIVIDE}"),
    "axes differ": Row(KEEPS, f"m = ReduceMean(x, [1]) d = Sub(x, m) {radicand('d')} {DIVIDE}"),
    "another's mean": Row(KEEPS, f"m = ReduceMean(z, [2]) d = Sub(x, m) {radicand('d')} {DIVIDE}"),
    "not centered": Row(KEEPS, f"{centered()} s = Sqrt(e) y = Div(x, s)"),
    "two over": Row(KEEPS, f"{centered()} s = Sqrt(e) r = Div(#2.0, s) y = Mul(d, r)"),
}


@table(MODEL, FUSE_LAYER_NORM_ROWS, opset=18)
def test_fuse_layer_norm(row):
    row.check("fuse-layer-norm")


def tensorflow(factor="Mul(r, g)", x="x", mean="m"):
    return f"{POOLED} {INVERT} k = {factor} a = Mul({x}, k) c = Mul({mean}, k) t = Sub(b, c) y = Add(a, t)"


FUSE_DISTRIBUTED_LAYER_NORM_ROWS = {
    "with a gain": Row(f"{LAYER} Mul Add", tensorflow()),
    "scales another": Row(KEEPS, tensorflow(x="z")),
    "another shift": Row(KEEPS, tensorflow(mean="z")),
    "gain varies": Row(KEEPS, tensorflow("Mul(r, z)")),
}


@table(MODEL, FUSE_DISTRIBUTED_LAYER_NORM_ROWS)
def test_fuse_distributed_layer_norm(row):
    row.check("fuse-distributed-layer-norm")


FUSE_RMS_NORM_ROWS = {
    "llama": Row(RMS, f"{radicand('x')} s = Sqrt(e) r = Div(#1.0, s) y = Mul(x, r)"),
    "quotient": Row(RMS, f"{radicand('x')} s = Sqrt(e) y = Div(x, s)"),
    "no epsilon": Row(RMS, "q = Mul(x, x) v = ReduceMean(q, [2]) s = Sqrt(v) y = Div(x, s)"),
    "old opset": Row(KEEPS, f"{radicand('x')} s = Sqrt(e) y = Div(x, s)", opset=22),
    "divides another": Row(KEEPS, f"{radicand('x')} s = Sqrt(e) y = Div(z, s)"),
    "drops the axis": Row(KEEPS, "q = Mul(x, x) v = ReduceMean<keepdims=0>(q, [0,1]) s = Sqrt(v) y = Div(x, s)"),
    "root is shared": Row(KEEPS, f"{radicand('x')} s = Sqrt(e) n = Div(x, s) y = Add(n, s)"),
    "large ones that a gain will replace": Row(
        "RMSNormalization Mul",
        "q = Mul(x, x)  v = ReduceMean(q, [1])  s = Sqrt(v)  n = Div(x, s)  y = Mul(n, g)",
        inputs="float[N,20000] x",
        constants="float[20000] g = {...}",
        opset=23,
    ),
    "large ones before one factor": Row(
        KEEPS,
        "q = Mul(x, x)  v = ReduceMean(q, [1])  s = Sqrt(v)  n = Div(x, s)  y = Mul(n, #2.0)",
        inputs="float[N,20000] x",
        constants="",
        opset=23,
    ),
    "large ones before a bias": Row(
        KEEPS,
        "q = Mul(x, x)  v = ReduceMean(q, [1])  s = Sqrt(v)  n = Div(x, s)  y = Add(n, g)",
        inputs="float[N,20000] x",
        constants="float[20000] g = {...}",
        opset=23,
    ),
}


@table(MODEL, FUSE_RMS_NORM_ROWS, opset=23)
def test_fuse_rms_norm(row):
    row.check("fuse-rms-norm")


TYPES_AND_SIZES_ROWS = {
    "small": Row(RMS),
    "float64": Row(KEEPS, inputs="double[N,8] x", dtype="double"),
    "large ones": Row(KEEPS, inputs="float[N,50000] x"),
}


@table(Graph("float[N,8] x", ops=f"{radicand('x')} s = Sqrt(e) y = Div(x, s)"), TYPES_AND_SIZES_ROWS, opset=23)
def test_types_and_sizes(row):
    row.check("norms")


ABSORB_NORM_GAIN_ROWS = {
    "gain and bias": Row(LAYER, f"n = {LAYER}(x, ones) m = Mul(g, n) y = Add(m, b)"),
    "scalar gain": Row(RMS, f"n = {RMS}(x, ones) y = Mul(n, #2.0)", opset=23),
    "has a gain": Row(KEEPS, f"n = {LAYER}(x, g) y = Mul(n, b)"),
    "has a bias": Row(KEEPS, f"n = {LAYER}(x, ones, b) y = Mul(n, g)"),
    "takes no bias": Row(KEEPS, f"n = {RMS}(x, g) y = Add(n, b)", opset=23),
    "other axis": Row(KEEPS, f"n = {LAYER}(x, ones) y = Mul(n, column)"),
    "adds an axis": Row(KEEPS, f"n = {LAYER}(x, ones) y = Mul(n, wide)"),
    "not a constant": Row(KEEPS, f"n = {LAYER}(x, ones) y = Add(n, z)"),
    "norm is shared": Row(KEEPS, f"n = {LAYER}(x, ones) m = Mul(n, g) y = Add(m, n)"),
    "ones is fed": Row(KEEPS, like="gain and bias", fed="ones"),
    "the shape of x is unknown": Row(KEEPS, like="gain and bias", shapeless="x"),
    "the gain has two axes": Row(KEEPS, {"[4] ones": "[1,4] ones"}, like="scalar gain"),
    "the mean is read": Row(
        KEEPS,
        "n, y2 = LayerNormalization(x, o)  y = Mul(n, g)",
        inputs="float[N,2] x",
        constants="float[2] o = {1, 1}, float[2] g = {...}",
    ),
    "a computed gain": Row(
        "LayerNormalization",
        "a = LayerNormalization(x, s) y = Add(a, b)",
        inputs="float[N,4] x, float[4] s",
        constants="float[4] b = {...}",
    ),
    "a gain of any length": Row(
        KEEPS, {"N,4]": "N,W]", "[4] s": "[W] s", "float[4] b": "float[1] b"}, like="a computed gain"
    ),
}


@table(MODEL, ABSORB_NORM_GAIN_ROWS)
def test_absorb_norm_gain(row):
    row.check("absorb-norm-gain")


WHOLE_FAMILY_ROWS = {
    "channels first": Row(
        f"Transpose {LAYER} Transpose",
        f"{centered('1')} s = Sqrt(e) n = Div(d, s) k = Mul(n, column) y = Add(k, column)",
    ),
    "gain elsewhere": Row(
        f"Transpose {LAYER} Transpose Mul", f"{centered('1')} s = Sqrt(e) n = Div(d, s) y = Mul(n, g)"
    ),
    "tensorflow": Row(LAYER, tensorflow(), opset=17),
    "length": Row("ReduceL2", "q = Mul(x, x) s = ReduceSum(q, [1]) y = Sqrt(s)"),
    "k is an output": Row(KEEPS, like="tensorflow", output="k"),
    "the shape of x is unknown": Row(KEEPS, like="tensorflow", shapeless="x"),
    "channels first, the shape of x is unknown": Row(KEEPS, like="channels first", shapeless="x"),
    "the variance drops its axis": Row(KEEPS, {"v = ReduceMean": "v = ReduceMean<keepdims=0>"}, like="gain elsewhere"),
    "an empty axis": Row(KEEPS, {"[N,3,4] x": "[N,0,4] x"}, like="gain elsewhere"),
}


@table(MODEL, WHOLE_FAMILY_ROWS, opset=18)
def test_whole_family(row):
    row.check("norms")


ABSORB_NORM_CASTS = Graph(
    "float16[N,4] x",
    "float[4] ones = {1, 1, 1, 1}, float[4] g = {...}",
    f"w = Cast<to=1>(x) n = {RMS}(w, ones) y = Cast<to=10>(n)",
    "float16",
)
ABSORB_NORM_CASTS_ROWS = {
    "ones": Row(RMS),
    "layer": Row(LAYER, {RMS: LAYER}),
    "float32 gain": Row(KEEPS, {"w, ones": "w, g"}),
    "bias": Row(KEEPS, {RMS: LAYER, "w, ones": "w, ones, g"}),
    "from float64": Row(KEEPS, inputs="double[N,4] x"),
    "computed in float64": Row(KEEPS, {"LayerNormalization": "LayerNormalization<stash_type=11>"}, like="layer"),
    "the mean is read": Row(
        KEEPS,
        "w = Cast<to=1>(x)  n, m = LayerNormalization(w, o)  y = Cast<to=10>(n)  y2 = Cast<to=10>(m)",
        inputs="float16[N,2] x",
        constants="float[2] o = {1, 1}",
        opset=23,
    ),
}


@table(ABSORB_NORM_CASTS, ABSORB_NORM_CASTS_ROWS, opset=23)
def test_absorb_norm_casts(row):
    row.check("absorb-norm-casts")


FUSE_SUMMED_TERMS_ROWS = {
    "squares": Row("ReduceSumSquare", "q = Pow(x, #2.0) y = ReduceSum<keepdims=0>(q, [0,2])", opset=13),
    "magnitudes": Row("ReduceL1", "q = Abs(x) y = ReduceSum(q)"),
    "product": Row(KEEPS, "q = Mul(x, z) y = ReduceSum(q)"),
    "no axes": Row(KEEPS, "q = Abs(x) y = ReduceSum<noop_with_empty_axes=1>(q)"),
}


@table(MODEL, FUSE_SUMMED_TERMS_ROWS, opset=18)
def test_fuse_summed_terms(row):
    row.check("fuse-summed-terms")


FUSE_FINISHED_SUM_ROWS = {
    "root": Row("ReduceL2", "s = ReduceSumSquare(x, [0]) y = Sqrt(s)", opset=18),
    "logarithm": Row("ReduceLogSum", "s = ReduceSum(x, [1]) y = Log(s)"),
    "mean": Row("ReduceMean", "s = ReduceSum(x, [1,2]) y = Div(s, #12.0)"),
    "other count": Row(KEEPS, "s = ReduceSum(x, [1,2]) y = Div(s, #11.0)"),
    "dynamic axis": Row(KEEPS, "s = ReduceSum(x, [0]) y = Div(s, #2.0)"),
    "root of sum": Row(KEEPS, "s = ReduceSum(x, [1]) y = Sqrt(s)"),
    "the shape of x is unknown": Row(KEEPS, like="mean", shapeless="x"),
    "float16": Row(KEEPS, like="mean", half=True),
}


@table(MODEL, FUSE_FINISHED_SUM_ROWS, opset=13)
def test_fuse_finished_sum(row):
    row.check("fuse-finished-sum")
