# ruff: noqa: E501  Each row of a table is one case.
"""Each spelling is held to its source in onnxruntime, and then run in the runtime that needs it, if that is installed."""

import onnx
import pytest

from progopt.exporter.options.fields import Options
from progopt.exporter.verify.on_target.catalog import RUNTIMES
from progopt.exporter.verify.on_target.trial import Trial
from progopt.optimizers import registry, targets
from tests.onnx.lower import test_ops
from tests.onnx.lower.support import Case, check, finite_feeds
from tests.targets.conftest import use_runtime  # noqa: F401

X, IDS, MASKED = "float[1,4,6] x", "int64[1,6] i", "float[1,4,6] x, int64[1,6] i"
TABLE = "float[20,3] w = {...}"
RANGE, FINITE, NO_NAN = "within", "finite", "NaN"
GUARDED = "s = MatMul(x, w) a = Add(s, m) p = Softmax(a) n = IsNaN(p) y = Where(n, #0.0, p)"
SCORES = "float[6,6] w = {...}, bool[4,1] rows = {1, 0, 1, 1}"
OPEN = "b = Cast<to=9>(i) c = And(b, rows) "
HIGH = "r = Reshape(x, [1,2,2,3,2,2,2]) "
BIG = "float[1,8,12] x"
PAIR = "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)"
GRU = "float[2,6,3] w = {...}, float[2,6,2] r = {...}"
LSTM = "float[1,8,3] w = {...}, float[1,8,2] r = {...}"


def in_floats(ops, condition=RANGE):
    return Case("compute-in-floats", IDS, f"j = Sub(i, #1) {ops} y = Cast<to=1>(k)", condition=condition)


NCNN = {
    "integer input":    Case("compute-in-floats", IDS, "y = Cast<to=1>(i)", condition="'i' stays within 0 to 4,095"),
    "token ids":        Case("compute-in-floats", IDS, "y2 = Gather(w, i) y = Cast<to=1>(i)", "float[5000,2] w = {...}", condition="4,999"),
    **{name: in_floats(f"k = {name}(j, #0)") for name in ("Equal", "Greater", "Less", "GreaterOrEqual", "LessOrEqual")},
    **{name: in_floats(f"a = Cast<to=9>(i) b = Cast<to=9>(j) c = {name}(a, b) k = Not(c)") for name in ("And", "Or", "Xor")},
    **{f"{name} {by}": in_floats(f"m = Mul(j, #7) k = {name}(m, #{by})") for name in ("Div", "Mod", "Mod<fmod=1>") for by in (3, -7)},
    "choice":           in_floats("c = Less(j, #0) k = Where(c, #5, j)"),
    "positions":        in_floats("k = CumSum(j, #1)"),
    "length":           in_floats("k = ReduceSum(j, [1])"),
    "clamped":          in_floats("c = Clip(j, #0, #1) k = Sign(c)"),
    **{name: in_floats(f"k = {name}(j)") for name in ("ArgMax<axis=1>", "ArgMin<axis=1, select_last_index=1>")},
    "truncated":        Case("compute-in-floats", X, "k = Cast<to=7>(x) y = Cast<to=1>(k)", condition=RANGE),
    "wraps around":     Case("compute-in-floats", IDS, "k = Cast<to=2>(i) y = Cast<to=1>(k)", keeps=True),
    "sum wraps around": Case("compute-in-floats", "uint8[1,6] i", "k = Sub(i, c) y = Cast<to=1>(k)", "uint8 c = {200}", keeps=True),
    "likeliest":        Case("compute-in-floats", X, "k = ArgMax<axis=2, keepdims=0>(x) y = Cast<to=1>(k)", condition=FINITE),
    "outer product":    Case("broadcast-behind-a-batch", "float[1,6] x", "a = Mul(x, c) y = Reshape(a, [1,4,6])", "float[4,1] c = {...}"),
    "behind a batch":   Case("broadcast-behind-a-batch", "float[1,1,6] x", "y = Mul(x, c)", "float[4,1] c = {...}", keeps=True),
    "masked":           Case("select-in-floats", MASKED, "c = Cast<to=9>(i) y = Where(c, x, #-1e9)", condition=NO_NAN),
    "additive mask":    Case("select-in-floats", X, "c = Greater(x, #0.0) y = Where(c, #0.0, #-1e4)", condition=NO_NAN),
    "infinite branch":  Case("select-in-floats", X, "c = Less(x, #1.0) m = Where(c, x, #-inf) y = Exp(m)", condition=NO_NAN),
    "closed rows":      Case("lower-nan-guards", MASKED, OPEN + "m = Where(c, #0.0, #-inf) " + GUARDED, SCORES, condition=FINITE),
    "finite mask":      Case("lower-nan-guards", MASKED, OPEN + "m = Where(c, #0.0, #-1e30) " + GUARDED, SCORES, condition=FINITE),
    "two kinds of mask": Case("lower-nan-guards", X, GUARDED, "float[6,6] w = {...}, float[4,6] m = {" + ", ".join(["-3.4028235e38", *["-inf"] * 11, *["0"] * 12]) + "}", condition=FINITE),
    "other fill":       Case("lower-nan-guards", "float[1,4,6] x, float[1,4,6] m", GUARDED.replace("#0.0", "#1.0"), SCORES, keeps=True),
    "computed rows":    Case("compute-indices-in-floats", IDS, "j = Sub(i, #1) y = Gather(w, j)", TABLE, condition=RANGE),
    "short table":      Case("compute-indices-in-floats", IDS, "y = Gather(w, i)", "float[3,2] w = {...}", condition=RANGE),
    "lookup":           Case("compute-indices-in-floats", IDS, "y = Gather(w, i)", TABLE, keeps=True),
    "computed columns": Case("compute-indices-in-floats", MASKED, "y = Gather<axis=1>(x, i)", condition=FINITE),
    "elements":         Case("compute-indices-in-floats", X, "y = GatherElements<axis=1>(x, i)", "int64[1,2,2] i = {3, -1, 0, 2}", condition=FINITE),
    "coordinates":      Case("compute-indices-in-floats", X + ", int64[1,1] i", "z = Constant<value=int64[1,1] {0}>() j = Concat<axis=1>(z, i) y = GatherND(x, j)", condition=FINITE),
    "index list":       Case("lower-index-list", X, "y = Gather<axis=1>(x, [0,0,1,-1])"),
    "long index list":  Case("lower-index-list", X, f"y = Gather<axis=2>(x, {[3, 1] * 40})", condition=FINITE),
    "odd places":       Case("lower-strided-slice", X, "y = Slice(x, [1], [END], [2], [2])"),
    "uneven steps":     Case("lower-strided-slice", X, "y = Slice(x, [1,0], [4,6], [1,2], [2,4])"),
    "backwards":        Case("lower-strided-slice", X, "y = Slice(x, [-1], [-9], [1], [-1])"),
    "no step":          Case("lower-strided-slice", X, "y = Slice(x, [1], [3], [2])", keeps=True),
    "windows":          Case("transpose-on-fewer-axes", BIG, HIGH + "t = Transpose<perm=[0,1,3,2,4,5,6]>(r) y = Reshape(t, [1,-1])"),
    "shuffled":         Case("transpose-on-fewer-axes", BIG, HIGH + "t = Transpose<perm=[0,6,4,2,5,3,1]>(r) y = Reshape(t, [1,-1])"),
    "four axes":        Case("transpose-on-fewer-axes", "float[1,2,3,4] x", "y = Transpose<perm=[0,3,2,1]>(x)", keeps=True),
    "views":            Case("merge-fixed-views", BIG, HIGH + "y = Flatten(r)"),
    "pooled":           Case("squeeze-behind-the-batch", "float[1,1,6] x", "y = Reshape(x, [1,6])"),
    "flattened":        Case("squeeze-behind-the-batch", X, "y = Reshape(x, [1,24])", keeps=True),
    "repeated heads":   Case("broadcast-on-fewer-axes", X, "r = Reshape(x, [1,1,1,4,6]) e = Expand(r, [1,1,3,4,6]) y = Reshape(e, [1,3,4,6])"),
    "bias":             Case("broadcast-on-fewer-axes", BIG, HIGH + "a = Add(r, b) y = Reshape(a, [1,-1])", "float[3,1,1,1] b = {...}"),
    "scattered bias":   Case("broadcast-on-fewer-axes", BIG, HIGH + "a = Add(r, b) y = Reshape(a, [1,-1])", "float[2,1,3,1,2,1] b = {...}"),
    "one weight":       Case("spell-number-as-scalar", "float[1,4,1] x", "y = MatMul(x, c)", "float[1,1] c = {0.5}"),
    "large window":     Case("pool-globally", "float[1,2,3,4] x", "y = AveragePool<kernel_shape=[8,8], strides=[8,8], ceil_mode=1, count_include_pad=1>(x)"),
    "small window":     Case("pool-globally", "float[1,2,3,4] x", "y = AveragePool<kernel_shape=[3,3], strides=[8,8]>(x)", keeps=True),
    "parts":            Case("work-along-one-of-three-axes", BIG, HIGH + "a, b = Split<axis=3>(r, [1,2]) c = Concat<axis=3>(b, a) d = Softmax<axis=2>(c) e = Slice(d, [1], [2], [5]) y = Reshape(e, [1,-1])"),
    "mean":             Case("reduce-on-fewer-axes", BIG, HIGH + "m = ReduceMean<axes=[3,4]>(r) y = Reshape(m, [1,-1])"),
    "pad":              Case("spell-out-attributes", X, "y = Pad(x, [0,0,1,0,0,2])"),
    "leading axes":     Case("spell-out-attributes", X, "y = Slice(x, [0,1], [1,3])"),
    "halves":           Case("spell-out-attributes", X, "y, y2 = Split<axis=2>(x)"),
    "stated axis":      Case("spell-out-attributes", IDS, "y = Gather<axis=0>(w, i)", TABLE),
    "shaped number":    Case("spell-number-as-scalar", X, "y = Min(c, x)", "float[1,1] c = {0.5}"),
    "slopes":           Case("lower-slopes-across-channels", X, "y = PRelu(x, s)", "float[6] s = {...}"),
    "channel slopes":   Case("lower-slopes-across-channels", X, "y = PRelu(x, s)", "float[4,1] s = {...}", keeps=True),
    "shuffle":          Case("lower-depth-first-shuffle", "float[1,8,2,3] x", "y = DepthToSpace<blocksize=2>(x)"),
    "pixel shuffle":    Case("lower-depth-first-shuffle", "float[1,8,2,3] x", 'y = DepthToSpace<blocksize=2, mode="CRD">(x)', keeps=True),
    "triangle":         Case("lower-trilu", X, "y = Trilu(x)", condition=NO_NAN),
    "cube":             Case("multiply-out-power", X, "y = Pow(x, #3.0)"),
    "square":           Case("multiply-out-power", X, "y = Pow(x, #2.0)", keeps=True),
    "similarity":       Case("lower-gemm-of-activations", "float[2,4] a, float[3,4] b", "y = Gemm<transB=1>(a, b)"),
    "layer":            Case("lower-gemm-of-activations", "float[2,20] a", "y = Gemm(a, w)", TABLE, keeps=True),
    "directions":       Case("join-directions", "float[4,1,3] x", 'h = GRU<direction="bidirectional", hidden_size=2, linear_before_reset=1>(x, w, r) y = Reshape(h, [1,4,4])', GRU),
    "one direction":    Case("join-directions", "float[4,1,3] x", "h = LSTM<hidden_size=2>(x, w, r) y = Reshape(h, [1,4,2])", LSTM),
    "joined":           Case("join-directions", "float[4,1,3] x", "h = LSTM<hidden_size=2>(x, w, r) y = Squeeze(h, [1])", LSTM, keeps=True),
}  # fmt: skip

OPENCV4 = {
    "bool constant":    Case("select-in-floats", X, "y = Where(c, x, #2.0)", "bool[6] c = {1, 0, 1, 1, 0, 0}", condition=NO_NAN),
    "own comparison":   Case("select-in-floats", X, "c = Less(x, #1.0) y = Where(c, x, #2.0)", keeps=True),
    "computed rows":    Case("compute-indices-in-floats", IDS, "j = Add(i, #1) y = Gather(w, j)", TABLE, condition=RANGE),
    "elements":         Case("compute-indices-in-floats", X, "y = GatherElements<axis=1>(x, i)", "int64[1,2,2] i = {3, -1, 0, 2}", condition=RANGE),
    "compared ids":     Case("compute-in-floats", IDS + ", int64[1,6] j", "k = Equal(i, j) y = Cast<to=1>(k)", condition=RANGE),
    "new axes":         Case("reshape-instead-of-unsqueeze", "float[2,3] x", "y = Unsqueeze(x, [1,2])"),
    "one new axis":     Case("reshape-instead-of-unsqueeze", "float[2,3] x", "y = Unsqueeze(x, [1])", keeps=True),
    "padded average":   Case("pad-before-averaging", "float[1,2,5,4] x", "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,0], strides=[2,1]>(x)"),
    "counted zeros":    Case("pad-before-averaging", "float[1,2,5,4] x", "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(x)"),
    "plain average":    Case("pad-before-averaging", "float[1,2,5,4] x", "y = AveragePool<kernel_shape=[3,3]>(x)", keeps=True),
    "causal":           Case("pad-before-convolving", X, "y = Conv<kernel_shape=[3], pads=[2,0]>(x, w)", "float[2,4,3] w = {...}"),
    "centred":          Case("pad-before-convolving", X, "y = Conv<kernel_shape=[3], pads=[1,1]>(x, w)", "float[2,4,3] w = {...}", keeps=True),
    "unread":           Case("read-every-input", MASKED, "y = Relu(x)"),
    "all read":         Case("read-every-input", X, "y = Relu(x)", keeps=True),
    "mirrored":         Case("lower-mirrored-sequence", X, 'y = Pad<mode="reflect">(x, [0,0,2,0,0,1])'),
    "mirrored image":   Case("lower-mirrored-sequence", "float[1,1,4,4] x", 'y = Pad<mode="reflect">(x, [0,0,1,1,0,0,1,1])', keeps=True),
    "no state":         Case("complete-recurrent-operands", "float[4,1,3] x", 'y = GRU<direction="bidirectional", hidden_size=2, linear_before_reset=1>(x, w, r)', GRU),
}  # fmt: skip

OPENCV = {
    "gate":             Case("lower-hard-sigmoid-gate", "float[1,4,3,3] x, float[1,4,1,1] g", "h = HardSigmoid<alpha=0.16666667>(g) y = Mul(x, h)"),
    "hard swish":       Case("lower-hard-sigmoid-gate", X, "h = HardSigmoid(x) y = Mul(x, h)", keeps=True),
    "table":            Case("subtract-wide-bias", X, "p = MatMul(x, w) y = Add(p, t)", "float[6,3] w = {...}, float[1,4,3] t = {...}"),
    "bias":             Case("subtract-wide-bias", X, "p = MatMul(x, w) y = Add(p, t)", "float[6,3] w = {...}, float[1,1,3] t = {...}", keeps=True),
    "sequence norm":    Case("normalize-as-image", X, "y = InstanceNormalization(x, s, s)", "float[4] s = {...}"),
    "image norm":       Case("normalize-as-image", "float[1,4,3,3] x", "y = InstanceNormalization(x, s, s)", "float[4] s = {...}", keeps=True),
    "pair":             Case("lower-quantized-activation", "int64[1,4,6] i", "f = Cast<to=1>(i) x = Sub(f, #0.875) " + PAIR, "float s = {0.25}, uint8 z = {252}"),
    "pair by channel":  Case("lower-quantized-activation", "int64[1,2,6] i", "x = Cast<to=1>(i) " + PAIR, "float[2] s = {0.3, 0.01}, int8[2] z = {-3, 5}"),
    "weight":           Case("lower-quantized-weight", "float[2,2] x", "d = DequantizeLinear<axis=0>(w, s, z) y = MatMul(x, d)", "int8[2,2] w = {-128, 3, 127, 0}, float[2] s = {0.5, 0.1}, int8[2] z = {100, -9}"),
}  # fmt: skip

IMAGES = "float[N,1,H,W] x"
POOLED = "k = Constant<value=float[1,1,3,3] {1,2,3,4,5,6,7,8,9}>() p = Conv<pads=[1,1,1,1], strides=[2,2]>(x, k) "
ROWS = "s = Shape(x) n = Gather(s, #0) m = Gather(s, #1) "
TRACT = {
    "skip connection":  Case("crop-before-concat", "float[1,1,H,4] x", POOLED + "u = Resize(p, , s) y = Concat<axis=1>(u, x)", "float[4] s = {1,1,2,2}"),
    "unnamed sizes":    Case("name-free-sizes", "float[?,size_0,?] x", "y = Relu(x)"),
    "named sizes":      Case("name-free-sizes", IMAGES, "y = Relu(x)", keeps=True),
    "equal sizes":      Case("crop-before-concat", IMAGES, POOLED + "y = Concat<axis=1>(p, p)", keeps=True),
    "mask lookup":      Case("look-up-mask-by-column", "float[N,M] x", ROWS + "b = Range(#0, n, #1) u = Unsqueeze(b, [1]) o = Mul(u, m) j = Range(#0, #1, #1) k = Add(j, o) f = Flatten<axis=2>(x) y = Gather(f, k)", condition="mask"),
    "other stride":     Case("look-up-mask-by-column", "float[N,M] x", ROWS + "b = Range(#0, n, #1) u = Unsqueeze(b, [1]) k = Add(u, [0]) f = Flatten<axis=2>(x) y = Gather(f, k)", keeps=True),
    "flatten":          Case("reshape-instead-of-flatten", "float[N,M,3] x", "y = Flatten<axis=2>(x)"),
    "one free size":    Case("reshape-instead-of-flatten", "float[N,2,3] x", "y = Flatten<axis=2>(x)", keeps=True),
    "heads":            Case("state-inferred-size", "float[N,4,L] x", "p = Conv<pads=[1,1], strides=[2]>(x, w) t = Transpose<perm=[2,0,1]>(p) y = Reshape(t, [0,-1,2])", "float[4,4,3] w = {...}"),
    "pooled":           Case("infer-pooled-batch", "float[?,3,L] x", "p = MaxPool<kernel_shape=[1], strides=[9]>(x) y = Reshape(p, [0,3])"),
    "fixed image":      Case("infer-pooled-batch", "float[N,3,1] x", "y = Reshape(x, [0,3])", keeps=True),
    "exchanged":        Case("infer-exchanged-size", "float[N,M,K] x", "s = Shape(x) t = Gather(s, [0,2,1]) y = Reshape(x, t)", condition="empty"),
    "and":              Case("lower-broadcasting-and", "bool[N,1] a, bool[1,M] b", "y = And(a, b)"),
    "and of equals":    Case("lower-broadcasting-and", "bool[N] a, bool[N] b", "y = And(a, b)", keeps=True),
    "zeros":            Case("gather-instead-of-repeating", "float[N,3] x", "s = Shape(x) z = ConstantOfShape(s) y = Concat<axis=1>(x, z)"),
    "queries":          Case("gather-instead-of-repeating", "float[N,3] x", "s = Shape<end=1>(x) r = Concat<axis=0>(s, [1]) q = Tile(w, r) y = Add(x, q)", "float[1,3] w = {...}"),
    "whole tiles":      Case("gather-instead-of-repeating", "float[N,3] x", "s = Shape(x) y = Tile(w, s)", "float[2,3] w = {...}", keeps=True),
    "window":           Case("gather-instead-of-computed-slice", "float[N] x", "n = Shape(x) a = Sub([10], n) b = Add(n, [9]) y = Slice(w, a, b, [0])", TABLE, condition="20 entries"),
    "last entries":     Case("gather-instead-of-computed-slice", "float[N] x", "n = Shape(x) a = Neg(n) y = Slice(w, a, n, [0])", TABLE, keeps=True),
    "start wraps":      Case("gather-instead-of-computed-slice", "float[N] x", "n = Shape(x) a = Sub(n, [6]) y = Slice(w, a, n, [0])", TABLE, keeps=True),
    "prefix":           Case("gather-instead-of-computed-slice", "float[N] x", "n = Shape(x) y = Slice(w, [0], n, [0])", TABLE, keeps=True),
    "resize":           Case("lower-resize-to-free-size", IMAGES, POOLED + "s = Shape(x) y = Resize(p, , , s)"),
    "free batch":       Case("complete-recurrent-operands", "float[4,N,3] x", "y = LSTM<hidden_size=2>(x, w, r)", LSTM),
    "positions":        Case("count-in-floats", "float[N,M] x", "b = Less(x, #0.0) i = Cast<to=7>(b) k = CumSum(i, #1) y = Cast<to=1>(k)", condition=RANGE),
    "sum of an input":  Case("count-in-floats", "int64[N,M] i", "y = CumSum(i, #1)", keeps=True),
}  # fmt: skip

TABLES = {"ncnn": NCNN, "opencv4": OPENCV4, "opencv": OPENCV, "tract": TRACT}
ROWS = {f"{name}: {label}": (name, case) for name, table in TABLES.items() for label, case in table.items()}
FIRING = {label: row for label, row in ROWS.items() if not row[1].keeps}


@pytest.mark.parametrize(("target", "case"), ROWS.values(), ids=list(ROWS))
def test_spelling_computes_the_same(target, case):
    check(case, targets.find(target))


@pytest.mark.parametrize(("target", "case"), FIRING.values(), ids=list(FIRING))
def test_spelling_runs_in_its_runtime(target, case, use_runtime, tmp_path):  # noqa: F811
    use_runtime(target)
    result = check(case, targets.find(target))
    onnx.save(result, tmp_path / "model.onnx")
    feeds = finite_feeds(result)
    verdict = Trial(RUNTIMES[target], feeds[:1] if case.rule == "crop-before-concat" else feeds[:2], Options()).check(
        tmp_path / "model.onnx"
    )
    assert verdict.status == "passed", verdict


def test_narrowing_float64_is_a_stated_condition():
    ops = "k = Greater(x, c) y = Cast<to=1>(k)"
    case = Case("compute-in-floats", "double[1,6] x", ops, "double c = {0.5}", condition="float64")
    check(case, targets.find("ncnn"))


def test_every_lowering_has_a_row_where_it_fires():
    tables = [
        *TABLES.values(),
        *(getattr(test_ops, name) for name in ("NORMS", "ARITHMETIC", "EINSUMS", "INDEXING", "BODIES")),
    ]
    tested = {case.rule for table in tables for case in table.values() if not case.keeps}
    assert tested == {step.name for step in registry.find("onnx", "lower")}
