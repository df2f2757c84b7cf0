"""Each form that `portable` avoids: fewest-ops makes it, and portable spells it otherwise or leaves the source's."""

import numpy as np
import pytest
from onnx import numpy_helper

from progopt.optimizers.rewriter import Settings
from progopt.optimizers.targets import FEWEST_OPS, PORTABLE, Form
from tests.onnx.harness import assert_same_outputs, assert_valid, op_types, optimize, parse
from tests.onnx.tables import Graph, Row, model_text, table

HEADS = "  ".join(
    f"{name}0 = MatMul(x, w{name})  {name}1 = Add({name}0, b{name})  {name}2 = Reshape({name}1, [0, 0, 2, 2])  "
    f"{name} = Transpose<perm = {perm}>({name}2)"
    for name, perm in (("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3]))
)
RECTIFIER = "r = Relu(x)  n = Min(x, #0.0)  p = Mul(n, s)  y = Add(r, p)"
PIXEL_SHUFFLE = (
    "a = Reshape(c, [1, 2, 2, 2, 3, 3])  t = Transpose<perm = [0, 1, 4, 2, 5, 3]>(a)  r = Reshape(t, [1, 2, 6, 6])"
)
# Inputs, constants, ops; then the op types that fewest-ops leaves, and those that portable does (None: the source's).
CASES = {
    "Gemm": (
        "float[N,3] x", "float[3,2] w = {...}, float[2] b = {...}", "p = MatMul(x, w)  y = Add(p, b)", "Gemm", None,
    ),
    "a Gemm stays one": (
        "float[N,3] x", "float[3,2] w = {...}, float[2] b = {...}", "p = Gemm(x, w)  y = Add(p, b)", "Gemm", "Gemm",
    ),
    "hard sigmoid gate": (
        "float[N,3] x, float[N,3] z", "", "a = Add(x, #3.0)  c = Clip(a, #0.0, #6.0)  g = Div(c, #6.0)  y = Mul(z, g)",
        "HardSigmoid Mul", None,
    ),
    "bool table": (
        "float[N,3] x", "float[3] k = {1, -1, 1}", "g = Greater(k, #0.0)  r = Relu(x)  y = Where(g, x, r)",
        "Relu Where", None,
    ),
    "several axes": ("float[N,4] x", "", "u = Unsqueeze(x, [2])  y = Unsqueeze(u, [3])", "Unsqueeze", None),
    "a Reshape stays one": (
        "float[N,4] x", "", "u = Unsqueeze(x, [2])  y = Reshape(u, [0, 4, 1, 1])", "Unsqueeze", "Reshape",
    ),
    "Gather for Slice": ("float[N,4] x", "", "s = Slice(x, [1], [2], [1])  y = Squeeze(s, [1])", "Gather", None),
    "wide bias": (
        "float[N,2,3] x", "float[3,2] w = {...}, float[2] b = {...}, float[1,2,2] c = {...}",
        "p = MatMul(x, w)  a = Add(b, p)  y = Add(a, c)", "MatMul Add", None,
    ),
    "wide bias behind zeros": (
        "float[N,2,3] x", "float[3,2] w = {...}, float[2] b = {0, 0}, float[1,2,2] c = {...}",
        "p = MatMul(x, w)  a = Add(b, p)  y = Add(a, c)", "MatMul Add", None,
    ),
    "recurrence": (
        "float[5,1,3] x", "float[2,6,3] w = {...}, float[2,6,2] r = {...}",
        'h = GRU<hidden_size = 2, direction = "bidirectional">(x, w, r)  t = Transpose<perm = [0, 2, 1, 3]>(h)  '
        "y = Reshape(t, [0, 0, -1])", "GRU Reshape", None,
    ),
    "recurrence, batch first": (
        "float[5,1,3] x", "float[2,6,3] w = {...}, float[2,6,2] r = {...}",
        'h = GRU<hidden_size = 2, direction = "bidirectional">(x, w, r)  t = Transpose<perm = [0, 2, 1, 3]>(h)  '
        "v = Reshape(t, [0, 0, -1])  y = Transpose<perm = [1, 0, 2]>(v)", "GRU Reshape", None,
    ),
    "a scale in front of a wide bias": (
        "float[N,2,3] x, float[N,3,2] z", "float[3,3] w = {...}, float[1,2,2] c = {...}",
        "q = MatMul(x, w)  p = MatMul(q, z)  d = Div(p, #4.0)  y = Add(d, c)", "MatMul MatMul Add", None,
    ),
    "slopes on the last axis": ("float[N,2,3] x", "float[3] s = {...}", RECTIFIER, "PRelu", None),
    "slopes on the channels": ("float[N,2,3] x", "float[2,1] s = {...}", RECTIFIER, "PRelu", "PRelu"),
    "padded average": (
        "float[N,2,4] x", "", "p = Pad(x, [0, 0, 1, 0, 0, 1])  y = AveragePool<kernel_shape = [3]>(p)",
        "AveragePool", None,
    ),
    "a view after a pixel shuffle": (
        "float[1,8,3,3] c", "", f"{PIXEL_SHUFFLE}  y = Reshape(r, [1, 2, 36])", "Reshape Transpose Reshape", None,
    ),
    "a view before a pixel shuffle": (
        "float[1,8,9] x", "", f"c = Reshape(x, [1, 8, 3, 3])  {PIXEL_SHUFFLE}  y = Relu(r)",
        "Reshape Transpose Reshape Relu", None,
    ),
    "causal padding": (
        "float[N,2,4] x", "float[2,2,3] w = {...}", "p = Pad(x, [0, 0, 2, 0, 0, 0])  y = Conv(p, w)", "Conv", None,
    ),
    "even padding": (
        "float[N,2,4] x", "float[2,2,3] w = {...}", "p = Pad(x, [0, 0, 1, 0, 0, 1])  y = Conv(p, w)", "Conv", "Conv",
    ),
    "less padding than dilation": (
        "float[N,2,4,4] x", "float[2,1,3,3] w = {...}",
        "p = Pad(x, [0, 0, 1, 1, 0, 0, 1, 1])  y = Conv<group = 2, dilations = [2, 2]>(p, w)", "Conv", None,
    ),
    "a residual in a Gemm": ("float[N,3] x", "float[3,3] w = {...}", "p = Gemm(x, w)  y = Add(p, x)", "Gemm", None),
    "group norm": (
        "float[2,4,2,3] x", "float[2] s = {...}, float[2] b = {...}",
        "f = Reshape(x, [2, 4, 6])  g = Reshape(f, [2, 2, 12])  n = InstanceNormalization(g, s, b)  "
        "y = Reshape(n, [2, 4, 6])", "Reshape InstanceNormalization Reshape", None,
    ),
    "repeated heads": (
        "float[1,2,3,4] x", "", "u = Unsqueeze(x, [2])  e = Expand(u, [1, 2, 2, 3, 4])  y = Reshape(e, [1, 4, 3, 4])",
        "Gather", None,
    ),
    "rotation": (
        "float[N,4] x, float[N,4] sin", "",
        "a = Slice(x, [0], [2], [1])  b = Slice(x, [2], [4], [1])  n = Neg(b)  c = Concat<axis = 1>(n, a)  "
        "y = Mul(c, sin)", "Split Neg Concat Mul", None,
    ),
    "RMS norm": (
        "float[N,3] x", "float[3] g = {...}, float[3,2] w = {...}",
        "p = Pow(x, #2.0)  m = ReduceMean<axes = [-1]>(p)  e = Add(m, #0.001)  s = Sqrt(e)  i = Div(#1.0, s)  "
        "n = Mul(x, i)  t = Mul(g, n)  y = MatMul(t, w)", "Pow ReduceMean Add Sqrt Div MatMul", None,
    ),
    "BERT": (
        "float[N,3,4] x", ", ".join(f"float[4,4] w{name} = {{...}}, float[4] b{name} = {{...}}" for name in "qkv"),
        f"{HEADS}  p = MatMul(q, k)  d = Div(p, #1.5)  s = Softmax<axis = -1>(d)  y = MatMul(s, v)",
        "MatMul Add Reshape Transpose Split Transpose MatMul Softmax MatMul", None,
    ),
    "a length": ("float[N,3] x", "", "p = Mul(x, x)  s = ReduceSum(p, [1])  y = Sqrt(s)", "ReduceL2", None),
}  # fmt: skip


def exported(source, target):
    result = optimize(source, settings=Settings(target=target))[0]
    assert_valid(result)
    assert_same_outputs(source, result)
    return result


@pytest.mark.parametrize(("inputs", "constants", "ops", "fewest", "portable"), CASES.values(), ids=list(CASES))
def test_portable_avoids_the_form_and_undoes_none(inputs, constants, ops, fewest, portable):
    source = parse(model_text(inputs, constants, ops))
    smallest = exported(source, FEWEST_OPS)
    assert sorted(op_types(smallest)) == sorted(fewest.split())
    assert sorted(op_types(exported(source, PORTABLE))) == sorted(portable.split() if portable else op_types(source))
    assert not optimize(smallest, settings=Settings(target=PORTABLE))[1]


FORM_ROWS = {
    "a wide bias": Row(Form.WIDE_BIAS, "p = MatMul(x, w) y = Add(p, wide)"),
    "a computed bias": Row(None, {"(p, wide)": "(p, x)"}, like="a wide bias"),
    "a matrix with a wide bias": Row(None, {"[1,2,2,2] x": "[2,2] x"}, like="a wide bias"),
    "a Gemm with a wide bias": Row(Form.WIDE_GEMM_BIAS, "y = Gemm(w, w, wide)"),
    "two new axes": Row(Form.MULTI_AXIS_UNSQUEEZE, "y = Unsqueeze(x, [0, 1])"),
    "a whole pixel shuffle": Row(None, PIXEL_SHUFFLE.replace("r =", "y ="), inputs="float[1,8,3,3] c"),
    "its Transpose alone": Row(None, "y = Transpose<perm = [0, 1, 4, 2, 5, 3]>(x)", inputs="float[1,2,2,2,3,3] x"),
    "a recurrence of any rank": Row(
        None,
        "h = RNN<hidden_size = 2>(x, u, u) y = Squeeze(h, [1])",
        inputs="float[3,1,2] x, float[1,2,2] u",
        shapeless="x",
    ),
    "slopes of any rank": Row(Form.SLOPES_OFF_CHANNELS, "y = PRelu(x, w)", shapeless="w"),
    "slopes for any rank": Row(Form.SLOPES_OFF_CHANNELS, "y = PRelu(x, w)", shapeless="x"),
    "padding that is not counted": Row(None, "y = AveragePool<kernel_shape = [2, 2], pads = [1, 1, 1, 1]>(x)"),
    "no padding to count": Row(None, "y = AveragePool<kernel_shape = [2, 2], count_include_pad = 1>(x)"),
    "a dilated Conv of one group": Row(None, "y = Conv<dilations = [2, 2], pads = [1, 1, 1, 1]>(x, x)"),
}


@table(Graph("float[1,2,2,2] x", "float[2,2] w = {...}, float[2,2] wide = {...}"), FORM_ROWS)
def test_the_form_of_the_last_op(row):
    op = row.last_op()
    assert op.block.program.dialect.form_of(op) is row.expected


@pytest.mark.parametrize(
    ("opset", "expected"),
    [(17, "Gather Reshape Gemm Shape Concat Reshape"), (13, "Gather MatMul")],
)
def test_tied_weights_are_stored_once_in_a_form_that_quantizers_shrink(opset, expected):
    source = parse("g (int64[B,S] ids) => (float[] y) { e = Gather(table, ids)  y = MatMul(e, head) }", opset)
    weights = np.random.default_rng(0).standard_normal((512, 32), np.float32)
    source.graph.initializer.extend(
        [numpy_helper.from_array(weights, "table"), numpy_helper.from_array(weights.T, "head")]
    )
    result = exported(source, PORTABLE)
    assert sorted(op_types(result)) == sorted(expected.split())
    assert (result.ByteSize() < 1.1 * weights.nbytes) == ("Gemm" in expected)


def test_each_quantizer_keeps_its_own_scale():
    ops = """a = QuantizeLinear(x, #0.1)  y = DequantizeLinear(a, #0.2)
    b = QuantizeLinear(z, #0.1)  y2 = DequantizeLinear(b, #0.3)"""
    source = parse(model_text("float[2] x, float[2] z", "", ops))
    assert [len(exported(source, target).graph.initializer) for target in (FEWEST_OPS, PORTABLE)] == [3, 4]


def test_merged_pads_keep_their_mode():
    ops = 'p = Pad<mode = "constant">(x, [0, 1, 0, 1])  y = Pad<mode = "constant">(p, [0, 2, 0, 0])'
    [pad] = optimize(parse(model_text("float[N,3] x", "", ops)))[0].graph.node
    assert [(each.name, each.s) for each in pad.attribute] == [("mode", b"constant")]
