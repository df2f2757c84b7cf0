from tests.onnx.harness import KEEPS, check_rule
from tests.onnx.rules.spelling import graph, table

WEIGHTS = "float[4] g = {...}, float[4] b = {...}, float[3,1] column = {...}, float[1,1,1,4] wide = {...}"
LAYER, RMS = "LayerNormalization", "RMSNormalization"


def model(body):
    return graph("float[N,3,4] x, float[N,3,4] z", body, f"{WEIGHTS}, float[4] ones = {{1, 1, 1, 1}}")


def radicand(x, axes="-1", square="Pow({}, #2)", epsilon="0.001"):
    return f"q = {square.format(x, x)} v = ReduceMean(q, @[{axes}]) e = Add(v, #{epsilon})"


def centered(axes="-1", **options):
    return f"m = ReduceMean(x, @[{axes}]) d = Sub(x, m) {radicand('d', axes, **options)}"


DIVIDE = "s = Sqrt(e) y = Div(d, s)"
INVERT = "s = Sqrt(e) r = Reciprocal(s)"
POOLED = "m = GlobalAveragePool(x) d = Sub(x, m) q = Mul(d, d) v = GlobalAveragePool(q) e = Add(v, #0.001)"


@table({
    "pytorch":          (LAYER,          18, f"{centered()} {DIVIDE}"),
    "reciprocal":       (LAYER,          18, f"{centered(square='Mul({}, {})')} {INVERT} y = Mul(r, d)"),
    "negative power":   (LAYER,          18, f"{centered()} r = Pow(e, #-0.5) y = Mul(d, r)"),
    "gain in between":  (f"{LAYER} Mul", 18, f"{centered()} {INVERT} k = Mul(r, g) y = Mul(d, k)"),
    "two axes":         (LAYER,          18, f"{centered('1,2')} {DIVIDE}"),
    "channels first":   (f"Transpose {LAYER} Transpose", 18, f"{centered('1')} {DIVIDE}"),
    "pooled":           (LAYER,          17, f"{POOLED} {DIVIDE}"),
    "old opset":        (KEEPS,          16, f"{POOLED} {DIVIDE}"),
    "dynamic axis":     (KEEPS,          18, f"{centered('0')} {DIVIDE}"),
    "cube":             (KEEPS,          18, f"{centered(square='Pow({}, #3)')} {DIVIDE}"),
    "negative epsilon": (KEEPS,          18, f"{centered(epsilon='-0.1')} {DIVIDE}"),
    "axes differ":      (KEEPS,          18, f"m = ReduceMean(x, @[1]) d = Sub(x, m) {radicand('d')} {DIVIDE}"),
    "another's mean":   (KEEPS,          18, f"m = ReduceMean(z, @[2]) d = Sub(x, m) {radicand('d')} {DIVIDE}"),
    "not centered":     (KEEPS,          18, f"{centered()} s = Sqrt(e) y = Div(x, s)"),
    "two over":         (KEEPS,          18, f"{centered()} s = Sqrt(e) r = Div(#2, s) y = Mul(d, r)"),
})  # fmt: skip
def test_fuse_layer_norm(expected, opset, body):
    check_rule("fuse-layer-norm", model(body), expected, opset=opset)


def tensorflow(factor="Mul(r, g)", x="x", mean="m"):
    return f"{POOLED} {INVERT} k = {factor} a = Mul({x}, k) c = Mul({mean}, k) t = Sub(b, c) y = Add(a, t)"


@table({
    "with a gain":    (f"{LAYER} Mul Add", 17, tensorflow()),
    "scales another": (KEEPS,              17, tensorflow(x="z")),
    "another shift":  (KEEPS,              17, tensorflow(mean="z")),
    "gain varies":    (KEEPS,              17, tensorflow("Mul(r, z)")),
})  # fmt: skip
def test_fuse_distributed_layer_norm(expected, opset, body):
    check_rule("fuse-distributed-layer-norm", model(body), expected, opset=opset)


@table({
    "llama":           (RMS,   23, f"{radicand('x')} s = Sqrt(e) r = Div(#1, s) y = Mul(x, r)"),
    "quotient":        (RMS,   23, f"{radicand('x')} s = Sqrt(e) y = Div(x, s)"),
    "no epsilon":      (RMS,   23, "q = Mul(x, x) v = ReduceMean(q, @[2]) s = Sqrt(v) y = Div(x, s)"),
    "old opset":       (KEEPS, 22, f"{radicand('x')} s = Sqrt(e) y = Div(x, s)"),
    "divides another": (KEEPS, 23, f"{radicand('x')} s = Sqrt(e) y = Div(z, s)"),
    "drops the axis":  (KEEPS, 23, "q = Mul(x, x) v = ReduceMean<keepdims=0>(q, @[0,1]) s = Sqrt(v) y = Div(x, s)"),
    "root is shared":  (KEEPS, 23, f"{radicand('x')} s = Sqrt(e) n = Div(x, s) y = Add(n, s)"),
})  # fmt: skip
def test_fuse_rms_norm(expected, opset, body):
    check_rule("fuse-rms-norm", model(body), expected, opset=opset)


@table({
    "small":      (RMS,   "float",  "N,8"),
    "float64":    (KEEPS, "double", "N,8"),
    "large ones": (KEEPS, "float",  "N,50000"),
}, ("expected", "dtype", "shape"))  # fmt: skip
def test_types_and_sizes(expected, dtype, shape):
    body = f"{radicand('x')} s = Sqrt(e) y = Div(x, s)"
    check_rule("norms", graph(f"{dtype}[{shape}] x", body, dtype=dtype), expected, opset=23)


@table({
    "gain and bias":   (LAYER, 17, f"n = {LAYER}(x, ones) m = Mul(g, n) y = Add(m, b)"),
    "scalar gain":     (RMS,   23, f"n = {RMS}(x, ones) y = Mul(n, #2)"),
    "has a gain":      (KEEPS, 17, f"n = {LAYER}(x, g) y = Mul(n, b)"),
    "has a bias":      (KEEPS, 17, f"n = {LAYER}(x, ones, b) y = Mul(n, g)"),
    "takes no bias":   (KEEPS, 23, f"n = {RMS}(x, g) y = Add(n, b)"),
    "other axis":      (KEEPS, 17, f"n = {LAYER}(x, ones) y = Mul(n, column)"),
    "adds an axis":    (KEEPS, 17, f"n = {LAYER}(x, ones) y = Mul(n, wide)"),
    "not a constant":  (KEEPS, 17, f"n = {LAYER}(x, ones) y = Add(n, z)"),
    "norm is shared":  (KEEPS, 17, f"n = {LAYER}(x, ones) m = Mul(n, g) y = Add(m, n)"),
})  # fmt: skip
def test_absorb_norm_gain(expected, opset, body):
    check_rule("absorb-norm-gain", model(body), expected, opset=opset)


@table({
    "channels first": (f"Transpose {LAYER} Transpose", 18,
                       f"{centered('1')} s = Sqrt(e) n = Div(d, s) k = Mul(n, column) y = Add(k, column)"),
    "gain elsewhere": (f"Transpose {LAYER} Transpose Mul", 18,
                       f"{centered('1')} s = Sqrt(e) n = Div(d, s) y = Mul(n, g)"),
    "tensorflow":     (LAYER, 17, tensorflow()),
    "length":         ("ReduceL2", 18, "q = Mul(x, x) s = ReduceSum(q, @[1]) y = Sqrt(s)"),
})  # fmt: skip
def test_whole_family(expected, opset, body):
    check_rule("norms", model(body), expected, opset=opset)


@table({
    "ones":         (RMS,   "float16", f"{RMS}(w, ones)"),
    "layer":        (LAYER, "float16", f"{LAYER}(w, ones)"),
    "float32 gain": (KEEPS, "float16", f"{RMS}(w, g)"),
    "bias":         (KEEPS, "float16", f"{LAYER}(w, ones, g)"),
    "from float64": (KEEPS, "double",  f"{RMS}(w, ones)"),
}, ("expected", "dtype", "norm"))  # fmt: skip
def test_absorb_norm_casts(expected, dtype, norm):
    body = f"w = Cast<to=1>(x) n = {norm} y = Cast<to=10>(n)"
    text = graph(f"{dtype}[N,4] x", body, "float[4] ones = {1, 1, 1, 1}, float[4] g = {...}", "float16")
    check_rule("absorb-norm-casts", text, expected, opset=23)


@table({
    "squares":    ("ReduceSumSquare", 13, "q = Pow(x, #2) y = ReduceSum<keepdims=0>(q, @[0,2])"),
    "magnitudes": ("ReduceL1",        18, "q = Abs(x) y = ReduceSum(q)"),
    "product":    (KEEPS,             18, "q = Mul(x, z) y = ReduceSum(q)"),
    "no axes":    (KEEPS,             18, "q = Abs(x) y = ReduceSum<noop_with_empty_axes=1>(q)"),
})  # fmt: skip
def test_fuse_summed_terms(expected, opset, body):
    check_rule("fuse-summed-terms", model(body), expected, opset=opset)


@table({
    "root":         ("ReduceL2",     18, "s = ReduceSumSquare(x, @[0]) y = Sqrt(s)"),
    "logarithm":    ("ReduceLogSum", 13, "s = ReduceSum(x, @[1]) y = Log(s)"),
    "mean":         ("ReduceMean",   13, "s = ReduceSum(x, @[1,2]) y = Div(s, #12)"),
    "other count":  (KEEPS,          13, "s = ReduceSum(x, @[1,2]) y = Div(s, #11)"),
    "dynamic axis": (KEEPS,          13, "s = ReduceSum(x, @[0]) y = Div(s, #2)"),
    "root of sum":  (KEEPS,          13, "s = ReduceSum(x, @[1]) y = Sqrt(s)"),
})  # fmt: skip
def test_fuse_finished_sum(expected, opset, body):
    check_rule("fuse-finished-sum", model(body), expected, opset=opset)
