"""The rules that make onnxruntime's own ops, and the two targets that want them."""

import numpy as np
import onnx
import pytest

import progopt
from progopt.optimizers.rewriter import Settings
from progopt.optimizers.targets import Form
from progopt.optimizers.targets.onnxruntime import ONNXRUNTIME_GPU
from tests.onnx.attention_graphs import (
    ADDED,
    BOOLS,
    CAPPED,
    FLOATS,
    GROUPED,
    LOW,
    NAN_TO_ZERO,
    QKV,
    TOKENS,
    WEIGHTS,
    attend,
    hard_feeds,
    masked,
    projected,
    repeated,
)
from tests.onnx.harness import KEEPS, assert_same_outputs, op_types, optimize, parse, session
from tests.onnx.rules.test_rotary import halves, whole
from tests.onnx.tables import Graph, Row, model_text, table

GPU = "onnxruntime-gpu"
MERGED = "Transpose Reshape " * 4 + "MultiHeadAttention"
CACHED = "Transpose Reshape " * 2 + "MultiHeadAttention"
EVEN = QKV.replace("T,3", "T,2")
PATCH = "ReduceMean Sub IsNaN Where"
SINGLE = "float[B,S,2] q, float[B,T,2] k, float[B,T,3] v"
TURNED = "kt = Transpose<perm=[0,2,1]>(k)"
PADDING = f"{QKV}, bool[B,1,1,T] keep"


FUSE_MULTI_HEAD_ATTENTION_ROWS = {
    "plain": Row(MERGED),
    "as from a cache": Row(CACHED, inputs=EVEN),
    "scaled queries": Row(MERGED, "a = Mul(q, #0.3) " + attend(q="a")),
    "negated queries": Row(f"{MERGED} Mul", "a = Mul(q, #-0.3) " + attend(q="a")),
    "tiny factor": Row(f"{MERGED} Mul", "a = Mul(q, #2e-38) " + attend(q="a")),
    "other axis": Row(KEEPS, {"Softmax": "Softmax<axis=2>"}),
    "one head, free": Row(KEEPS, attend(keys=TURNED), inputs=SINGLE.replace(",2]", ",D]")),
    "one head": Row("MultiHeadAttention", attend(keys=TURNED), inputs=SINGLE),
    "one key head": Row(f"{CACHED} Expand Expand", inputs=EVEN.replace("4,T", "1,T")),
    "grouped heads": Row(MERGED + " Unsqueeze Expand Reshape" * 2, f"{repeated()} {attend()}", inputs=GROUPED),
    "lowest": Row(f"{MERGED} Where", masked(LOW), inputs=BOOLS),
    "minus infinity": Row(f"{MERGED} Where", masked("#-inf"), inputs=BOOLS),
    "any floats": Row(MERGED, ADDED, inputs=FLOATS),
    "padding only": Row(f"{MERGED} Where Shape Concat Expand", masked(LOW), inputs=PADDING),
    "at opset 13": Row(f"{MERGED} Where Shape Gather Concat Expand", masked(LOW), inputs=PADDING, opset=13),
    "a matrix": Row(f"{MERGED} Unsqueeze", ADDED, inputs=f"{QKV}, float[S,T] m"),
    "one head, mask": Row(
        "MultiHeadAttention Unsqueeze", attend("s = Add(m, qk)", keys=TURNED), inputs=f"{SINGLE}, float[B,S,T] m"
    ),
    "zeroed rows": Row(f"{MERGED} Where {PATCH}", masked("#-inf", weights=NAN_TO_ZERO), inputs=BOOLS),
    "zeroed, cached": Row(f"{CACHED} {PATCH} Reshape", attend(weights=NAN_TO_ZERO), inputs=EVEN),
    "float16": Row(MERGED, half=True),
    "for the CPU": Row(MERGED, target="onnxruntime"),
    "float16, masked": Row(KEEPS, ADDED, inputs=FLOATS, half=True),
    "at opset 11": Row(MERGED, {"Softmax": "Softmax<axis=3>"}, opset=11),
    "old default": Row(KEEPS, opset=11),  # Softmax then takes all axes from 1 on.
    "float64": Row(KEEPS, inputs=QKV.replace("float", "double"), dtype="double"),
    "soft cap": Row(KEEPS, attend(CAPPED)),
    "hides a NaN": Row(KEEPS, attend(f"s = Where(keep, qk, {LOW})"), inputs=BOOLS),
    "free heads": Row(KEEPS, inputs=QKV.replace("B,4", "B,H")),
    "free head size": Row(KEEPS, inputs=QKV.replace(",2]", ",D]")),
    "not wanted": Row(KEEPS, target="fewest-ops"),
    "only the heads are free": Row(KEEPS, inputs="float[2,H,3,2] q, float[2,H,5,2] k, float[2,H,5,2] v"),
}


@table(Graph(QKV, ops=attend()), FUSE_MULTI_HEAD_ATTENTION_ROWS, target=GPU)
def test_fuse_multi_head_attention(row):
    row.check("fuse-multi-head-attention", hard_feeds)


BATCHED = Graph(
    "float[2,4,S,2] q, float[2,4,5,2] k, float[2,4,5,2] v, float[2,1,S,5] m, float[2,4,5] slopes",
    ops="""q3 = Reshape(q, [8,-1,2]) k3 = Reshape(k, [8,5,2]) v3 = Reshape(v, [8,5,2])
        kt = Transpose<perm=[0,2,1]>(k3) qk = MatMul(q3, kt) s4 = Reshape(qk, [2,4,-1,5]) s = Add(s4, m)
        s3 = Reshape(s, [8,-1,5]) p = Softmax(s3) o = MatMul(p, v3) y = Reshape(o, [2,4,-1,2])""",
)
ALIBI = "a = Reshape(slopes, [8,1,5]) t = Add(qk, a) s4 = Reshape(t,"


FUSE_BATCHED_HEAD_ATTENTION_ROWS = {
    "masked by batch": Row(CACHED),
    "softmax by head": Row(CACHED, {"p = Softmax(s3)": "", "s3 = Reshape(s,": "w = Softmax(s) p = Reshape(w,"}),
    "bias by head": Row(f"{CACHED} Unsqueeze Add", {"s4 = Reshape(qk,": ALIBI}),
    "other grouping": Row(KEEPS, {"(qk, [2,4,": "(qk, [4,2,", "[2,1,S,5] m": "[4,1,S,5] m"}),
    "shorter rows": Row(KEEPS, {"5]) p = Softmax(s3)": "1]) w = Softmax(s3) p = Reshape(w, [8,-1,5])"}),
    "result shared": Row(KEEPS, output="o"),
    "parted inside": Row(KEEPS, nested=1),
    "not parted": Row(KEEPS, {"(o, [2,4,-1,2])": "(o, [2,-1,2])"}),
    "soft cap": Row(KEEPS, {"s4 = Reshape(qk,": "t = Tanh(qk) s4 = Reshape(t,"}),
    "other result": Row(KEEPS, {"(o, [2,4,-1,2])": "(o, [2,2,-1,4])"}),
    "[8,-1,2] is fed": Row(KEEPS, like="bias by head", fed="[8,-1,2]"),
    "qk is an output": Row(KEEPS, like="bias by head", output="qk"),
    "the shape of m is unknown": Row(KEEPS, like="bias by head", shapeless="m"),
    "a flat result": Row(KEEPS, {"(o, [2,4,-1,2])": "(o, [-1])"}),
    "a result of other rows": Row(KEEPS, {"(o, [2,4,-1,2])": "(o, [2,4,2,-1])"}),
    "one bias for all": Row(
        "Transpose Reshape Add MultiHeadAttention Reshape Transpose",
        {"s4 = Reshape(qk,": "t = Add(qk, a) s4 = Reshape(t,", "[2,4,5] slopes": "[5] a"},
    ),
    "one bias on three axes": Row(
        "Transpose Reshape Add MultiHeadAttention Reshape Transpose", {"[5] a": "[1,1,5] a"}, like="one bias for all"
    ),
    "a bias for one head or all": Row(KEEPS, {"[5] a": "[H,1,5] a"}, like="one bias for all"),
    "reshaped twice": Row(KEEPS, {"s3 = Reshape(s,": "s2 = Reshape(s, [8,-1,5]) s3 = Reshape(s2,"}),
}


@table(BATCHED, FUSE_BATCHED_HEAD_ATTENTION_ROWS, target=GPU)
def test_fuse_batched_head_attention(row):
    row.check("fuse-batched-head-attention", hard_feeds)


SELF = "RMSNormalization Where Shape Concat Expand MultiHeadAttention Reshape Transpose" + " MatMul Reshape Reshape" * 3


ZERO_WEIGHTS_FOR_NAN_ROWS = {
    "open rows": Row(f"{SELF}"),
    "closed rows": Row(f"{SELF} {PATCH}", {LOW: "#-inf"}),
    "any floats": Row(f"{SELF} {PATCH}", {LOW: "fill"}, inputs=f"{TOKENS}, float[B,1,1,S] fill"),
    "other tokens": Row(f"{SELF} {PATCH}", {"(h, wq)": "(z, wq)"}),
    "[0,0,4,2] is fed": Row(KEEPS, like="other tokens", fed="[0,0,4,2]"),
    "the shape of k is unknown": Row(KEEPS, like="other tokens", shapeless="k"),
}


@table(
    Graph(TOKENS, WEIGHTS, f"{projected()} {masked(LOW, weights=NAN_TO_ZERO)}"),
    ZERO_WEIGHTS_FOR_NAN_ROWS,
    opset=23,
    target=GPU,
)
def test_zero_weights_for_nan(row):
    row.check("fuse-multi-head-attention", hard_feeds)


NARROWING = f"{MERGED} ReduceMax Abs Less Cast Sub Clip Mul"


MASKS_FOR_FLOAT16_ROWS = {
    "any floats": Row(f"{NARROWING} Squeeze"),
    "per head": Row(f"{NARROWING} Reshape Transpose Reshape", inputs=FLOATS.replace("B,1,S", "B,4,S")),
    "lowest": Row(f"{NARROWING} Squeeze Where", masked(LOW), inputs=BOOLS),
    "minus 10000": Row(f"{MERGED} Where", masked("#-10000.0"), inputs=BOOLS),
}


@table(Graph(FLOATS, ops=ADDED), MASKS_FOR_FLOAT16_ROWS, target=ONNXRUNTIME_GPU.wanting(Form.HALF_MASK))
def test_masks_for_float16(row):
    row.check("fuse-multi-head-attention", hard_feeds)


LOOKED_UP = (
    "Cos Sin RotaryEmbedding Shape Shape Gather Gather Range Range Mul Unsqueeze Add" + " Squeeze Pad Flatten" * 2
)


FUSE_INDEXED_ROTARY_EMBEDDING_ROWS = {
    "per batch": Row(LOOKED_UP),
    "by halves": Row(LOOKED_UP, halves()),
    "shared angles": Row("Cos Sin Squeeze Squeeze RotaryEmbedding", inputs="float[B,2,S,4] x, float[1,S,2] f"),
    "heads last": Row(f"{LOOKED_UP} Reshape Reshape", inputs="float[B,S,3,4] x, float[B,S,1,2] f"),
    "per head": Row(KEEPS, inputs="float[B,2,S,4] x, float[B,2,S,2] f"),
    "not wanted": Row(KEEPS, target="fewest-ops"),
}


@table(
    Graph("float[B,2,S,4] x, float[B,1,S,2] f", ops=whole()), FUSE_INDEXED_ROTARY_EMBEDDING_ROWS, opset=18, target=GPU
)
def test_fuse_indexed_rotary_embedding(row):
    row.check("fuse-indexed-rotary-embedding")


PARTIAL_ROTATION_ROWS = {
    "front": Row(
        "Cos Sin Squeeze Squeeze RotaryEmbedding",
        f"x, rest = Split<axis=3>(z, [4,4]) {whole().replace('y =', 'o =')} y = Concat<axis=3>(o, rest)",
    ),
    "[0] is fed": Row(KEEPS, like="front", fed="[0]"),
    "the shape of z is unknown": Row(KEEPS, like="front", shapeless="z"),
    "any number of heads": Row(
        "Split Cos Squeeze Sin Squeeze RotaryEmbedding Concat", {"B,2,S": "B,H,S"}, like="front"
    ),
}


@table(Graph("float[B,2,S,8] z, float[1,S,2] f"), PARTIAL_ROTATION_ROWS, target=GPU)
def test_partial_rotation(row):
    row.check(["fuse-indexed-rotary-embedding", "absorb-unrotated-part"])


TERMS = "float[B,S,4] a, float[B,S,4] b"
VECTORS = "float[4] g = {...}, float[4] h = {...}, float[4] c = {...}"
SKIP, SIMPLIFIED = "SkipLayerNormalization", "SkipSimplifiedLayerNormalization"
NORM = Graph(TERMS, VECTORS, "x = Add(a, b) y = LayerNormalization<epsilon=0.01>(x, g, h)")
BIASED = {"x = Add(a, b)": "t = Add(a, c) x = Add(b, t)"}
RMS = {"LayerNormalization": "RMSNormalization", "g, h)": "g)"}


FUSE_SKIP_NORM_ROWS = {
    "plain": Row(SKIP),
    "the sum is read": Row(SKIP, output="x"),
    "with a bias": Row(SKIP, BIASED, output="x"),
    "bias, no shift": Row(SKIP, BIASED | {"g, h)": "g)"}),
    "bias shared": Row(f"Add {SKIP}", BIASED, output="t"),
    "RMS": Row(SIMPLIFIED, RMS | BIASED, opset=23, output="x"),
    "a matrix": Row(SKIP, {"B,S,4": "B,4"}),
    "float16": Row(SKIP, half=True),
    "shift left out": Row(SKIP, {"g, h)": 'g, "")'}),
    "a wide bias": Row(SKIP, BIASED | {"[4] c": "[1,1,4] c"}),
    "a late gain": Row(SKIP, {"y =": "k = Constant<value = float[4] {1, 2, 3, 4}>() y =", "(x, g": "(x, k"}),
    "two sums": Row(f"Add {SKIP}", {"x = Add(a, b)": "t = Add(a, a) x = Add(b, t)"}),
    "stored term": Row(KEEPS, {"B,S,4": "1,1,4", "[4] c": "[1,1,4] c", "(a, b)": "(a, c)"}),
    "unknown rank": Row(KEEPS, shapeless="a"),
    "below zero": Row(KEEPS, {"0.01": "-0.01"}),
    "rank 4": Row(KEEPS, {"B,S,4": "B,S,2,4"}),
    "broadcast": Row(KEEPS, {"[B,S,4] b": "[B,1,4] b"}),
    "two axes": Row(KEEPS, {"<epsilon": "<axis=1, epsilon"}),
    "computed gain": Row(KEEPS, {"(x, g": "(x, k"}, inputs=f"{TERMS}, float[4] k"),
    "statistics": Row(KEEPS, {"y =": "y, y2 ="}),
    "summed outside": Row(KEEPS, nested=1),
    "for the CPU": Row(KEEPS, target="onnxruntime"),
    "summed in bfloat16": Row(KEEPS, {"epsilon=0.01": "stash_type=16"}, broken=True),
    "a gain of another type": Row(KEEPS, RMS | {"float[B": "float16[B"}, opset=23, broken=True),
    "the sum is annotated": Row(KEEPS, annotated="x"),
}


@table(NORM, FUSE_SKIP_NORM_ROWS, target=GPU)
def test_fuse_skip_norm(row):
    row.check("fuse-skip-norm")


CENTER = "m = ReduceMean<axes=[2]>(x) d = Sub(x, m)"
SPREAD = "p = Mul(d, d) v = ReduceMean<axes=[2]>(p) e = Add(v, #0.01) r = Sqrt(e)"
SPELLED = Graph(TERMS, VECTORS, f"x = Add(a, b) {CENTER} {SPREAD} n = Div(d, r) o = Mul(n, g) y = Add(o, h)")
UNCENTERED = {CENTER: "", "(d, d)": "(x, x)", "(d, r)": "(x, r)"}
DISTRIBUTED = "i = Reciprocal(r) k = Mul(i, g) u = Mul(x, k) w = Mul(m, k) z = Sub(h, w) y = Add(u, z)"


FUSE_SPELLED_SKIP_NORM_ROWS = {
    "layer norm": Row(SKIP, BIASED, output="x"),
    "no gain": Row(SKIP, {"n = Div(d, r) o = Mul(n, g) y = Add(o, h)": "y = Div(d, r)"}),
    "gain is shared": Row(f"{SKIP} Mul Add", output="n"),
    "one gain": Row(f"{SKIP} Mul Add", {"(n, g)": "(n, #2.0)"}),
    "distributed": Row(SKIP, f"x = Add(a, b) {CENTER} {SPREAD} {DISTRIBUTED}"),
    "RMS": Row(f"{SIMPLIFIED} Add", UNCENTERED),
    "gain inside": Row(
        f"{SKIP} Mul",
        {"Div(d, r) o = Mul(n, g)": "Reciprocal(r) k = Mul(n, c) o = Mul(d, k)", "y = Add(o, h)": "y = Mul(o, g)"},
    ),
    "shift in an If": Row(f"{SKIP} If Add", nested=1),
    "unknown rank": Row(KEEPS, shapeless="a"),
    "free width": Row(KEEPS, {"S,4]": "S,W]"}),
    "other axis": Row(KEEPS, {"axes=[2]": "axes=[1]"}),
    "axes differ": Row(KEEPS, {"axes=[2]>(x)": "axes=[1]>(x)"}),
    "no sum": Row(KEEPS, {"x = Add": "x = Sub"}),
    "float16": Row(KEEPS, half=True),
    "no room for a gain": Row(KEEPS, like="no gain", frugal=True),
    "a gain needs no room": Row(SKIP, frugal=True),
    "a gain after the shift": Row(
        "SkipLayerNormalization Mul",
        f"x = Add(a, b) {CENTER} {SPREAD} i = Reciprocal(r) u = Mul(x, i) w = Mul(m, i) "
        "z = Sub(h, w) o = Add(u, z) y = Mul(o, g)",
    ),
}


@table(SPELLED, FUSE_SPELLED_SKIP_NORM_ROWS, opset=11, target=GPU)
def test_fuse_spelled_skip_norm(row):
    row.check("fuse-spelled-skip-norm")


SUM_BEFORE_NORM_ROWS = {
    "one op": Row("Sum LayerNormalization", output="x"),
    "spelled out": Row("Sum ReduceMean Sub Mul ReduceMean Add Sqrt Div Mul Add", SPELLED.ops),
    "a mean": Row(KEEPS, "x = Add(a, b) y = ReduceMean<axes=[2]>(x)"),
    "a bias": Row(KEEPS, {"(a, b)": "(a, c)", "[4] c": "[1,1,4] c"}),
    "one row": Row(KEEPS, {"[B,S,4] b": "[4] b"}),
    "no sum": Row(KEEPS, {"x = Add(a, b)": "x = Neg(a) k = Add(g, c)", "(x, g": "(x, k"}),
    "float16": Row(KEEPS, half=True),
    "in an If": Row(KEEPS, nested=1),
    "for the GPU": Row(KEEPS, target=GPU),
}


@table(NORM, SUM_BEFORE_NORM_ROWS, target="onnxruntime")
def test_sum_before_norm(row):
    row.check("sum-before-norm")


ERF = "d = Div(x, #1.41421356) e = Erf(d) f = Add(e, #1.0) u = Mul(x, f) y = Mul(u, #0.5)"
ADD_BIAS = "x = Add(a, c) "


GELUS_ROWS = {
    "spelled out": Row("Gelu Neg", f"x = Neg(a) {ERF}", opset=11),
    "with a bias": Row("BiasGelu", ADD_BIAS + ERF, opset=11),
    "one op": Row("BiasGelu", ADD_BIAS + "y = Gelu(x)"),
    "approximated": Row("FastGelu", ADD_BIAS + 'y = Gelu<approximate="tanh">(x)'),
    "two biases": Row("Add FastGelu", 't = Add(a, g) x = Add(t, c) y = Gelu<approximate="tanh">(x)'),
    "adds an axis": Row("Add Gelu", ADD_BIAS + "y = Gelu(x)", constants="float[1,1,1,4] c = {...}"),
    "one number": Row("Add Gelu", "x = Add(a, #1.0) y = Gelu(x)"),
    "sum is shared": Row("Add Gelu", ADD_BIAS + "y = Gelu(x)", output="x"),
    "another curve": Row(KEEPS, ADD_BIAS + ERF.replace("1.41421356", "1.5")),
    "for the CPU": Row(KEEPS, ADD_BIAS + ERF, target="onnxruntime"),
    "the shape of a is unknown": Row("Opaque Cast Add Gelu", like="with a bias", shapeless="a"),
}


@table(Graph("float[B,S,4] a", VECTORS), GELUS_ROWS, opset=20, target=GPU)
def test_gelus(row):
    row.check(["fuse-vendor-gelu", "absorb-gelu-bias"])


FUSE_QUICK_GELU_ROWS = {
    "scaled": Row("QuickGelu"),
    "SiLU": Row("QuickGelu", "s = Sigmoid(a) y = Mul(s, a)"),
    "tiny factor": Row(KEEPS, {"#1.702": "#1e-40"}),
    "another input": Row(KEEPS, {"(a, s)": "(b, s)"}),
}


@table(Graph(TERMS, ops="t = Mul(a, #1.702) s = Sigmoid(t) y = Mul(a, s)"), FUSE_QUICK_GELU_ROWS, target=GPU)
def test_fuse_quick_gelu(row):
    row.check("fuse-quick-gelu")


def encoder_layer():
    """As BERT's, at an opset that has no op for any part of it."""
    weights = ", ".join(f"float[4,4] w{name} = {{...}}" for name in "qkvf")
    perms = {"q": "0,2,1,3", "k": "0,2,3,1", "v": "0,2,1,3"}
    ops = "".join(
        f"{x}1 = MatMul(a, w{x}) {x}2 = Reshape({x}1, [0,0,2,2]) {x}3 = Transpose<perm=[{perm}]>({x}2) "
        for x, perm in perms.items()
    )
    ops += f"""
        mask = Where(keep, #0.0, {LOW}) qk = MatMul(q3, k3) scaled = Div(qk, #8.0) s = Add(scaled, mask)
        weights = Softmax<axis=3>(s) mixed = MatMul(weights, v3) back = Transpose<perm=[0,2,1,3]>(mixed)
        b = Reshape(back, [0,0,4]) {SPELLED.ops.replace("y =", "normed =")} f1 = MatMul(normed, wf) f2 = Add(f1, c)
        f3 = Div(f2, #1.41421356) f4 = Erf(f3) f5 = Add(f4, #1.0) f6 = Mul(f2, f5) y = Mul(f6, #0.5)"""
    text = model_text("float[B,S,4] a, bool[B,1,1,S] keep", f"{weights}, {VECTORS}", ops)
    return parse(text.replace("float[] y", "float[B,S,4] y"), 11)


def padded_feeds():
    """One sequence is padded on the left, and the other is all padding."""
    for length in (3, 6):
        keep = np.arange(length) >= np.array([2, length]).reshape(2, 1, 1, 1)
        yield {"a": np.random.default_rng(0).standard_normal((2, length, 4), np.float32), "keep": keep}


def test_scores_may_be_overwritten_after_a_spelled_out_norm():
    norm = f"{CENTER} square = Mul(d, d) e = ReduceMean<axes=[2]>(square) r = Sqrt(e) n = Div(d, r) h = Mul(n, g)"
    layer = attend(f"s = Where(keep, qk, {LOW})")
    ops = f"{projected()} {layer}".replace("h = RMSNormalization(x, g)", norm)
    source = parse(model_text(TOKENS, WEIGHTS, ops), 13)
    result, _ = optimize(source, settings=Settings(target=ONNXRUNTIME_GPU))
    assert "MultiHeadAttention" in op_types(result)
    assert_same_outputs(source, result, list(hard_feeds(source)))


@pytest.mark.parametrize(
    ("target", "made"),
    [(GPU, {"MultiHeadAttention", SKIP, "BiasGelu"}), ("onnxruntime", {"MultiHeadAttention", "Sum"})],
)
def test_a_whole_layer(target, made):
    source = encoder_layer()
    result, report = progopt.optimize(source, target=target, verify=True)
    assert made <= set(op_types(result))
    assert not {"Softmax", "Transpose", "Reshape"} & set(op_types(result))
    assert any("empty" in warning for warning in report.warnings)
    assert_same_outputs(source, result, list(padded_feeds()))


def test_attention_runs_in_float16_and_is_right_on_closed_rows():
    source = encoder_layer()
    result, _ = progopt.optimize(source, target=GPU, fp16=True, verify=False)
    [attention] = [node for node in result.graph.node if node.op_type == "MultiHeadAttention"]
    [mask] = [
        each for each in onnx.shape_inference.infer_shapes(result).graph.value_info if each.name == attention.input[5]
    ]
    assert mask.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16
    for feed in padded_feeds():
        np.testing.assert_allclose(session(result).run(None, feed), session(source).run(None, feed), atol=0.03)
