# ruff: noqa: E501  Each row of a table is one case.
import pytest

from progopt.optimizers import targets
from tests.onnx.harness import op_types
from tests.onnx.lower.support import Case, cases, check, lowered

X, TWO, IMAGE, FIXED = "float[N,M,4] x", "float[N,4] a, float[N,4] b", "float[N,4,3,5] x", "float[2,4,6] x"
GAINS = "float[4] s = {+...}, float[4] t = {...}"
INTS = "int64[2,3] i"
SIGNED = "j = Sub(i, #1) "  # Of 0, 1 and 2.
HEADS = "float[2,4,3,8] q, float[2,2,5,8] k, float[2,2,5,8] v"

NORMS = {
    "layer":            Case("lower-layer-norm", X, "y = LayerNormalization(x, s, t)", GAINS),
    "layer statistics": Case("lower-layer-norm", X, "y, y2, y3 = LayerNormalization<axis=1>(x, s)", GAINS),
    "layer in halves":  Case("lower-layer-norm", "float16[N,4] x", "h = Cast<to=10>(s) y = LayerNormalization(x, h)", GAINS),
    "layer, no mean":   Case("lower-layer-norm", X, "y = LayerNormalization(x, s)", GAINS, lacks="LayerNormalization ReduceMean Pow"),
    "layer, no root":   Case("lower-layer-norm", X, "y = LayerNormalization(x, s)", GAINS, lacks="LayerNormalization Sqrt", keeps=True),
    "layer is there":   Case("lower-layer-norm", X, "y = LayerNormalization(x, s)", GAINS, lacks="Conv", keeps=True),
    "rms":              Case("lower-rms-norm", X, "y = RMSNormalization(x, s)", GAINS, 23),
    "instance":         Case("lower-instance-norm", IMAGE, "y = InstanceNormalization(x, s, t)", GAINS),
    "group":            Case("lower-group-norm", "float[2,4,M] x", "y = GroupNormalization<num_groups=2>(x, s, t)", GAINS, 21),
    "batch":            Case("lower-batch-norm", IMAGE, "y = BatchNormalization(x, t, s, t, s)", GAINS),
    "batch, training":  Case("lower-batch-norm", IMAGE, "y, y2, y3 = BatchNormalization<training_mode=1>(x, t, s, t, s)", GAINS, keeps=True),
    "l2":               Case("lower-lp-norm", X, "y = LpNormalization(x)"),
    "l1":               Case("lower-lp-norm", X, "y = LpNormalization<p=1, axis=1>(x)"),
}  # fmt: skip

ARITHMETIC = {
    **{name: Case("lower-unary-arithmetic", X, f"y = {name}(x)") for name in ("Neg", "Reciprocal", "Abs")},
    **{name: Case("lower-sum", TWO, f"y = {name}(a, b, a)") for name in ("Sum", "Mean")},
    **{name: Case("lower-inverse-arithmetic", TWO, f"y = {name}(a, b)") for name in ("Sub", "Div")},
    **{name: Case("lower-rectifier", X, f"y = {name}(x)") for name in ("Relu", "LeakyRelu")},
    **{name: Case("lower-sigmoid", X, f"y = {name}(x)") for name in ("Sigmoid", "Tanh")},
    **{name: Case("lower-hard-sigmoid", X, f"y = {name}(x)") for name in ("HardSigmoid", "HardSwish")},
    **{name: Case("lower-or-equal", TWO, f"c = Round(a) d = Round(b) y = {name}(c, d)") for name in ("GreaterOrEqual", "LessOrEqual")},
    **{name: Case("lower-float-tests", X, f"y = {name}(x)") for name in ("IsNaN", "IsInf", "IsInf<detect_negative=0>", "IsInf<detect_positive=0>")},
    **{name: Case("lower-reduction", FIXED, f"y = {name}<axes=[1], keepdims=0>(x)", opset=12) for name in ("ReduceMean", "ReduceSum", "ReduceSumSquare", "ReduceL1", "ReduceL2")},
    "least":            Case("lower-reduction", INTS, "x = Cast<to=1>(i) y = ReduceMin<axes=[1]>(x)"),
    "mean of an image": Case("lower-reduction", IMAGE, "y = ReduceMean<axes=[2,3], keepdims=0>(x)", lacks="ReduceMean ReduceSum"),
    "mean of integers": Case("lower-reduction", INTS, "y = ReduceMean(i)", keeps=True),
    "pool":             Case("lower-global-pool", IMAGE, "y = GlobalAveragePool(x)"),
    "by a number":      Case("lower-inverse-arithmetic", X, "y = Div(x, #3.0)", lacks="Div Reciprocal"),
    "by zero":          Case("lower-inverse-arithmetic", X, "y = Div(x, #0.0)", keeps=True),
    "integer quotient": Case("lower-inverse-arithmetic", INTS, "y = Div(i, #2)", keeps=True),
    "cube":             Case("lower-pow", X, "y = Pow(x, #3.0)"),
    "broken power":     Case("lower-pow", X, "y = Pow(x, #2.5)", keeps=True),
    "slopes":           Case("lower-rectifier", X, "y = PRelu(x, t)", GAINS),
    "min":              Case("lower-min", TWO, "y = Min(a, b)"),
    "integer min":      Case("lower-min", INTS, "y = Min(i, #1)", keeps=True),
    "large softplus":   Case("lower-softplus", X, "z = Mul(x, #100.0) y = Softplus(z)"),
    "clip":             Case("lower-clip", X, "y = Clip(x, #-1.0, #2.0)"),
    "one bound":        Case("lower-clip", X, "y = Clip(x, #0.0)"),
    "old clip":         Case("lower-clip", X, "y = Clip<max=0.5>(x)", opset=9),
    "integer order":    Case("lower-or-equal", INTS, "y = GreaterOrEqual(i, #1)"),
    "halves":           Case("lower-round", X, "a = Floor(x) b = Mul(a, #0.5) c = Concat<axis=0>(x, b) y = Round(c)"),
    "remainder":        Case("lower-mod", INTS, SIGNED + "y = Mod(j, #3)"),
    "negative divisor": Case("lower-mod", INTS, SIGNED + "y = Mod(j, #-3)"),
    "as in C":          Case("lower-mod", INTS, SIGNED + "y = Mod<fmod=1>(j, #3)"),
    "float remainder":  Case("lower-mod", X, "y = Mod<fmod=1>(x, #3.0)", keeps=True),
    "gemm":             Case("lower-gemm", "float[4,N] x", "y = Gemm<transA=1, transB=1, alpha=2.0, beta=0.5>(x, w, t)", GAINS + ", float[4,4] w = {...}"),
    "matmul":           Case("lower-matmul", FIXED, "y = MatMul(x, w)", "float[6,3] w = {...}"),
    "batched matmul":   Case("lower-matmul", FIXED, "y = MatMul(x, w)", "float[2,6,3] w = {...}", keeps=True),
    "folds":            Case("fold-for-the-target", X, "e = Expand(s, [300,1,1,4]) u = Erf(e) y = Add(x, u)", GAINS, lacks="Erf"),
}  # fmt: skip

EINSUMS = {
    equation: Case("lower-einsum", inputs, f'y = Einsum<equation="{equation}">({", ".join("abc"[: inputs.count("float")])})', keeps="ii" in equation)
    for equation, inputs in {
        "bhqd,bhkd->bhqk": "float[N,2,M,4] a, float[N,2,K,4] b",
        "bqc,bchw->bqhw": "float[N,3,4] a, float[N,4,M,K] b",
        "ijk,kjl": "float[N,3,4] a, float[4,3,M] b",
        "...i,...i->...": "float[N,M,4] a, float[1,M,4] b",
        "i,j->ji": "float[N] a, float[M] b",
        "ab,bc->ac": "float[2,1] a, float[3,4] b",
        "ij,jk,kl->li": "float[N,2] a, float[2,3] b, float[3,M] c",
        "ijk->ki": "float[N,M,K] a",
        "ii->i": "float[3,3] a",
    }.items()
}  # fmt: skip

GRID = "float[2,3,4,5] x, float[2,3,2,2] g"
INDEXING = {
    "flatten":          Case("lower-view", IMAGE, "y = Flatten(x)"),
    "free flatten":     Case("lower-view", "float[N,M,K,L] x", "y = Flatten<axis=2>(x)", keeps=True),
    "split":            Case("lower-split", X, "y, y2 = Split<axis=-1>(x, [1,3])"),
    "free split":       Case("lower-split", X, "y, y2 = Split(x)", keeps=True),
    "expand":           Case("lower-expand", "float[3,1] x", "y = Expand(x, [2,1,4])"),
    "tile":             Case("lower-tile", X, "y = Tile(x, [1,2,3])"),
    "tile of ones":     Case("lower-tile", "float[3,1] x", "y = Tile(x, [1,3])"),
    "no repeat":        Case("lower-tile", X, "y = Tile(x, [1,0,3])", keeps=True),
    "pad":              Case("lower-pad", FIXED, "y = Pad(x, [0,1,0,0,2,1], #1.5)"),
    "reflect":          Case("lower-pad", FIXED, 'y = Pad<mode="reflect">(x, [0,1,0,0,2,1])'),
    "crop":             Case("lower-pad", FIXED, "y = Pad(x, [0,-1,0,0,2,1])", keeps=True),
    "upper":            Case("lower-trilu", "float[N,M,K] x", "y = Trilu(x, #1)"),
    "lower":            Case("lower-trilu", "bool[3,4] x", "y = Trilu<upper=0>(x)"),
    "count":            Case("lower-cumsum", INTS, "y = CumSum<exclusive=1>(i, #1)"),
    "count back":       Case("lower-cumsum", INTS, "y = CumSum<reverse=1>(i, #0)"),
    "float sum":        Case("lower-cumsum", FIXED, "y = CumSum(x, #1)", condition="finite"),
    "free sum":         Case("lower-cumsum", X, "y = CumSum(x, #1)", keeps=True),
    "range":            Case("lower-range", X, "n = Size(x) y = Range(#5, n, #3)"),
    "float range":      Case("lower-range", X, "n = Size(x) f = Cast<to=1>(n) y = Range(#1.0, f, #3.0)"),
    "broken steps":     Case("lower-range", X, "n = Size(x) f = Cast<to=1>(n) y = Range(#1.0, f, #0.1)", keeps=True),
    "range down":       Case("lower-range", X, "n = Size(x) y = Range(n, #5, #-2)"),
    "elements":         Case("lower-gather-elements", "float[3,4] x, " + INTS, SIGNED + "y = GatherElements<axis=1>(x, j)"),
    "coordinates":      Case("lower-gather-nd", "float[N,3,2] x, int64[4,2] i", SIGNED + "y = GatherND(x, j)"),
    "batched":          Case("lower-gather-nd", "float[2,3] x, int64[2,1] i", "y = GatherND<batch_dims=1>(x, i)", keeps=True),
    "scatter slices":   Case("lower-scatter-nd", "float[2,3] x, float[2,1] u", "y = ScatterND(x, i, u)", "int64[2,1,2] i = {0,1, 1,1}"),
    "scatter points":   Case("lower-scatter-nd", "float[2,3] x, float[2] u", "y = ScatterND(x, i, u)", "int64[2,2] i = {0,-1, 1,0}"),
    "scatter and add":  Case("lower-scatter-nd", "float[2,3] x, float[1] u", 'y = ScatterND<reduction="add">(x, i, u)', "int64[1,2] i = {0,1}", keeps=True),
    **{name: Case("lower-space-and-depth", "float[N,8,2,4] x", f"y = {name}(x)") for name in ("SpaceToDepth<blocksize=2>", "DepthToSpace<blocksize=2>", 'DepthToSpace<blocksize=2, mode="CRD">')},
    "rotary":           Case("lower-rotary-embedding", "float[N,3,M,6] x, float[N,M,2] c, float[N,M,2] s", "y = RotaryEmbedding<rotary_embedding_dim=4>(x, c, s)", "", 23),
    "interleaved":      Case("lower-rotary-embedding", "float[2,3,8] x, " + INTS, "y = RotaryEmbedding<interleaved=1, num_heads=2>(x, c, s, i)", "float[3,2] c = {...}, float[3,2] s = {...}", 23),
    "fixed upper":      Case("lower-trilu", FIXED, "y = Trilu(x, #-1)"),
    "top k":            Case("lower-top-k", FIXED, "r = Round(x) y, y2 = TopK<axis=1>(r, [3])", condition="finite"),
    "bottom k":         Case("lower-top-k", FIXED, "y, y2 = TopK<largest=0>(x, [2])", condition="finite"),
    "top of free size": Case("lower-top-k", X, "y, y2 = TopK(x, [2])", keeps=True),
    "sample":           Case("lower-grid-sample", GRID, "y = GridSample(x, g)", condition="finite"),
    "sample borders":   Case("lower-grid-sample", GRID, 'y = GridSample<padding_mode="border", align_corners=1>(x, g)', condition="finite"),
    "sample cubically": Case("lower-grid-sample", GRID, 'y = GridSample<mode="bicubic">(x, g)', keeps=True),
    "cubic":            Case("lower-resize", IMAGE, 'y = Resize<mode="cubic">(x, , s)', "float[4] s = {1,1,2,2}", keeps=True),
    "scales":           Case("lower-resize", "float[1,1,N,M] x", "y = Resize(x, , s)", "float[4] s = {1,1,1.5,2}"),
    **{f"{mode} {places}": Case("lower-resize", "int64[1,2,3,5] i", f'x = Cast<to=1>(i) y = Resize<{mode}, coordinate_transformation_mode="{places}">(x, , , [1,2,7,1])')
       for mode in ('mode="linear"', 'nearest_mode="floor"', 'nearest_mode="round_prefer_ceil"')
       for places in ("asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners")},
}  # fmt: skip

BODIES = {
    name: Case("expand-standard-function", *parts)
    for name, parts in {
        **{f"{name} {opset}": (X, f"y = {name}(x)", "", opset) for name in ("Celu", "Elu", "Selu", "Shrink", "Softsign", "ThresholdedRelu", "Softmax", "LogSoftmax") for opset in (13, 21)},
        **{name: (X, f"y = {name}(x)", "", 24) for name in ("Gelu", 'Gelu<approximate="tanh">', "Mish", "Swish")},
        "cast like": (X + ", " + INTS, "y = CastLike(i, x)"),
        "log sum": (X, "a = Abs(x) y = ReduceLogSum(a, [1])", "", 18),
        "crop": (FIXED, "y = CenterCropPad(x, [3,2,7])", "", 18),
        "quantize": (INTS, "x = Cast<to=1>(i) y, y2, y3 = DynamicQuantizeLinear(x)"),
        "attention": (HEADS, "y = Attention<is_causal=1>(q, k, v)", "", 23),
        "closed rows": (HEADS + ", bool[3,1] c", "m = Expand(c, [3,5]) y = Attention(q, k, v, m)", "", 23),
    }.items()
}  # fmt: skip


@cases(NORMS | ARITHMETIC | EINSUMS | INDEXING | BODIES)
def test_lowering(case):
    check(case)


def test_a_condition_needs_a_named_target():
    source = INDEXING["sample"].model()
    result, _, _ = lowered(source, targets.PORTABLE._replace(lacks=frozenset(["GridSample"])))
    assert result == source


@pytest.mark.parametrize(("falls_back", "left"), [(True, "Mish"), (False, "Tanh")])
def test_a_target_that_falls_back_keeps_an_op_whose_parts_it_lacks(falls_back, left):
    target = targets.FEWEST_OPS._replace(ops=frozenset(["Softplus", "Mul"]), falls_back=falls_back)
    result, program, _ = lowered(BODIES["Mish"].model(), target)
    assert left in op_types(result)
    assert [gap.op_type for gap in program.dialect.gaps(program, target)] == [left]


def test_gaps_name_ops_types_and_opsets():
    model = Case(
        "", X + ", " + INTS, "a = Gelu(x) b = Erf(a) y = Erf(b) y2 = Neg(i) y3 = Reshape(x, [-1])", opset=20
    ).model()
    target = targets.FEWEST_OPS._replace(lacks=frozenset(["Erf"]), dtypes=frozenset(["float32"]), opsets=range(18))
    program = lowered(model, targets.FEWEST_OPS)[1]
    assert list(map(str, program.dialect.gaps(program, target))) == [
        "Erf (2)",
        "Gelu from opset 20 (1)",
        "Neg on int64 (1)",
    ]
