# ruff: noqa: E501  Each row of a table is one case.
"""Every fact, and every claim that an op must fail, against onnxruntime at sizes from 0 up."""

import itertools
import random

import numpy as np
import onnx
import pytest

from progopt.optimizers.onnx.facts.shapes.fallback import TRUSTED_SHAPES
from tests.onnx.harness import assert_same_outputs, load, op_types, optimize, parse, session
from tests.onnx.inferred import assert_claim
from tests.onnx.tables import model_text

SIZES = (0, 1, 2, 4, 67)
MOST_TRIES = 400
MOST_CHECKED = 15  # Of those that the runtime accepts.
Q = "float s = {0.5}, uint8 p = {3}"

# Inputs, where `_` is a size that varies alone; constants; ops; and the opset, if not 18.
CASES = [
    ("float[_,_] a, float[_,_] b", "", "y = Add(a, b)"),
    ("float[_] a, float[_] b, float[_] c", "", "y = Sum(a, b, c)"),
    ("float[_] a, float[_] b, float[_] c", "", "y = Max(a, b, c)"),
    ("bool[_] a, float[_] b, float[_] c", "", "y = Where(a, b, c)"),
    ("float[_] a, float[_,_] b", "", "y = PRelu(a, b)"),
    ("float[_,_] a, float[_] b", "", "y = PRelu(a, b)"),
    ("float[_,_] a, float[_] b", "", "y = LayerNormalization(a, b)"),
    ("float[_,_] a, float[_,_] b", "", "y = Concat<axis=0>(a, b)"),
    ("float[_,_] a, float[_] b", "", "y = Concat<axis=0>(a, b)"),
    ("float[_] a, float[_,_] b", "", "y = Concat<axis=0>(a, b)"),
    ("float[_,2] a, float[_,_] b, float[_,4] c", "", "y = Concat<axis=0>(a, b, c)"),
    ("float[_,_,_] a, float[_,_,2] b", "", "y = Concat<axis=1>(a, b)"),
    ("float[_,_] a, float[_,_] b", "", "y = MatMul(a, b)"),
    ("float[_,_,2] a, float[_,2,_] b", "", "y = MatMul(a, b)"),
    ("float[_,_,_] a, float[_,_] b", "", "y = MatMul(a, b)"),
    ("float[_,_] a, float[_,_,_] b", "", "y = MatMul(a, b)"),
    ("float[_,_,_] a, float[_] b", "", "y = MatMul(a, b)"),
    ("float[_] a, float[_,_,_] b", "", "y = MatMul(a, b)"),
    ("float[_,_] a, float[_,_] b", "", "y = Gemm(a, b)"),
    ("float[_] a, float[_,_] b", "", "y = Gemm(a, b)"),
    ("float[_,2,_] a, float[_,_,3] b", "", 'y = Einsum<equation="bij,bjk->bik">(a, b)'),
    ("float[_,_] a, float[_,_] b", "", 'y = Einsum<equation="...i, ...i -> ...i">(a, b)'),
    ("float[_,_] a, float[_,_] b", "", 'y = Einsum<equation="ka,ab">(a, b)'),
    ("float[_,_,_] a", "", 'y = Einsum<equation="...ii->...i">(a)'),
    ("float[2,3,4] a", "", 'y = Einsum<equation="b...a">(a)'),
    ("float[_,_] a", "", "y = Reshape(a, [-1, 0])"),
    ("float[_,_] a", "", "y = Reshape(a, [0, -1])"),
    ("float[_,_] a", "", "y = Reshape(a, [0, 2, -1])"),
    ("float[_,_] a", "", "y = Reshape(a, [-1, 2])"),
    ("float[_,_] a", "", "y = Reshape<allowzero=1>(a, [0, 2])"),
    ("float[_,_] a, float[_,_] b", "", "s = Shape(b)  y = Reshape(a, s)"),
    ("float[_,_] a, float[_] b", "", "s = Shape(b)  t = Concat<axis=0>(s, [-1])  y = Reshape(a, t)"),
    ("float[_,_] a, float[_,_] b", "", "s = Shape(b)  y = Expand(a, s)"),
    ("float[_,_] a, float[_,_] b", "", "s = Shape(b)  y = Tile(a, s)"),
    ("float[_,_] a", "", "y = Flatten<axis=-1>(a)"),
    ("float[_,_] a", "", "y = Squeeze(a)"),
    ("float[_,_] a", "", "y = Squeeze(a, [0, -2])"),
    ("float[_,_] a", "", "y = Squeeze(a, [-1])"),
    ("float[_,_] a", "", "y, y1, y2 = Split<num_outputs=3>(a)"),
    ("float[_,_] a", "", "y, y1 = Split(a)", 13),
    ("float[_,_] a", "", "y, y1 = Split(a, [1, 1])"),
    ("float[_,_] a", "", "y = Slice(a, [-3], [-END], [0], [-2])"),
    ("float[_,_] a", "", "y = Slice(a, [-1], [END], [0], [-1])"),
    ("float[_,_] a", "", "y = Slice(a, [-3], [3], [0], [2])"),
    ("float[_,_] a", "", "y = Gather(a, [1, -2])"),
    ("float[_,_] a", "", "y = Gather<axis=1>(a, #2)"),
    ("float[_,_] a, int64[_,_] b", "", "y = GatherElements(a, b)"),
    ("float[_,_,_] a, int64[_,1] b", "", "y = GatherND<batch_dims=1>(a, b)"),
    ("float[_,_] a", "", "y = Pad(a, [-1, 1, -1, 0])"),
    ("float[_,_] a", "", "y = Pad(a, [-2, 0, 3, 0])"),
    ("float[_,_] a", "", 'y = Pad<mode="edge">(a, [1, 0, 1, 0])'),
    ("float[_,_] a, float[_,_] b", "", "y = Concat<axis=-1>(a, b, a)"),
    ("float[_,_] a", "", "y = Softmax(a)  y1 = CumSum(a, #0)  y2 = Trilu(a)  y3 = EyeLike(a)  y4, y5 = Dropout(a)"),
    ("float[_,_] a, float[_,_] b", "", "y = Pow(a, b)"),
    ("float[_,_] a, float[_,_] b", "", "y = Mean(a, b)"),
    ("float[_,_] a, float[_] b", "", "y = Clip(a, b)"),
    ("float[_,_] a, float[_,_] b", "", "y = RMSNormalization(a, b)", 23),
    ("float[_,_] a, float[_] b", "", "y = ai.onnx.ml.Scaler<offset=[1.0],scale=[2.0]>(a)  y1 = ai.onnx.ml.Normalizer(b)"),
    ("float[_,_] a", "", "y = NonZero(a)"),
    *(("float[_,_,_] a", "", f"y = Reduce{name}<keepdims={keeps}>(a, {axes})") for name in ("Sum", "Max") for keeps in (0, 1) for axes in ("[1]", "[-1]", "[0, -3]")),
    ("float[_,_] a", "", "y = ReduceMean<axes=[-1]>(a)", 13),
    ("float[_,_] a", "", "y = ReduceL2(a)"),
    ("float[_,_] a", "", "y = ReduceSum<noop_with_empty_axes=1>(a)"),
    *(("float[_,_] a", "", f"y = ArgMax<axis={axis},keepdims={keeps}>(a)") for axis in (1, -1) for keeps in (0, 1)),
    ("float[_,_,_] a", "float[3,2,3] w = {...}", "y = Conv<strides=[2]>(a, w)"),
    ("float[_,2,_] a", "float[3,2,3] w = {...}", 'y = Conv<strides=[3],auto_pad="SAME_LOWER">(a, w)'),
    ("float[_,2,_] a", "float[3,2,3] w = {...}", 'y = Conv<auto_pad="VALID">(a, w)'),
    ("float[_,2,_] a", "float[3,2,3] w = {...}", "y = Conv<pads=[2,2]>(a, w)"),
    ("float[_,_,_] a", "float[2,3,3] w = {...}", "y = ConvTranspose<strides=[2],pads=[1,1],output_padding=[1]>(a, w)"),
    *(
        ("float[_,1,_] a", "", f"y = {kind}<kernel_shape=[3],{settings}>(a)")
        for kind in ("MaxPool", "AveragePool")
        for settings in ("strides=[1]", "strides=[2],pads=[1,1]", "strides=[2],ceil_mode=1", "strides=[3],pads=[0,2],ceil_mode=1", 'strides=[2],auto_pad="SAME_UPPER"', 'strides=[2],auto_pad="VALID",ceil_mode=1')
    ),
    ("float[_,_,_] a", "", "y = GlobalAveragePool(a)"),
    ("float[_,_,_] a", "float[3] f = {1, 1, 0.75}", "y = Resize(a, , f)"),
    ("float[_,_,_] a", "float[1] f = {2}", "y = Resize<axes=[-1]>(a, , f)"),
    ("float[_,_,_] a", "", "y = Resize<axes=[2]>(a, , , [3])"),
    ("float[_,3,2] a", "float[1,8,2] w = {...}", "y, y1 = LSTM<hidden_size=2>(a, w, w)"),
    ("float[_,_] a", "", "y, y1, y2 = DynamicQuantizeLinear(a)"),
    ("float[_,_] a", Q, "y = QuantizeLinear(a, s, p)  y1 = DequantizeLinear(y, s, p)"),
    ("uint8[_,1,_] a", f"{Q}, uint8[1,1,3] w = {{1, 2, 3}}", "y = QLinearConv<strides=[2]>(a, s, p, w, s, p, s, p)"),
    ("uint8[_,2,_] a, uint8[_,_,3] b", Q, "y = QLinearMatMul(a, s, p, b, s, p, s, p)"),
    ("float[_,_,_,1] a", "", "y = DepthToSpace<blocksize=2>(a)"),
    ("float[_,_,_,2] a", "", "y = SpaceToDepth<blocksize=2>(a)"),
    ("float[_,_] a", "", "y, y1 = TopK(a, [2])"),
    ("float[_,_] a", "", "y, y1 = TopK<axis=0>(a, [0])"),
    ("int64[_,_] a", "float[2] v = {0, 1}", "y = OneHot<axis=1>(a, #3, v)"),
    ("int64[_] a", "float[2] v = {0, 1}, float d = {2.7}", "y = OneHot(a, d, v)"),
    ("float[_,_,2,2] a, float[_,_,1,2] b", "", "y = GridSample(a, b)"),
    ("float[_,_] a, int64[_] b", "", "y = ReverseSequence(a, b)"),
    ("float[_,_,_,1] a", "", "y = MeanVarianceNormalization(a)"),
    ("float[_] a", "", "y = RandomNormal<shape=[0,2]>()  y1 = RandomUniform<shape=[1]>()"),
    ("float[_,_,_] a", "", "y = Det(a)"),
    ("float[_,_] a", "", "y = Det(a)"),
    ("float[_,_,4] a, float[_,1,_] b", "", "y = NonMaxSuppression(a, b, [2])"),
    ("float[1,_,2,2] a, float[_,4] b, int64[_] c", "", "y = RoiAlign<output_height=2>(a, b, c)"),
    ("float[_,_] a, bool[_] b", "", "y = Compress<axis=1>(a, b)  y1 = Compress(a, b)"),
    ("int64[_,_] a", "", "y = ai.onnx.ml.LabelEncoder<keys_int64s=[0],values_floats=[1.0]>(a)"),
    ("int64[_,_] a", "", 'y = ai.onnx.ml.CategoryMapper<cats_int64s=[0],cats_strings=["a"]>(a)'),
    ("float[_,_] a, int64[_] b", "", "y = ai.onnx.ml.ArrayFeatureExtractor(a, b)"),
]  # fmt: skip


def model_of(inputs, constants, ops, opset=18):
    text = model_text(inputs.replace("_", "?"), constants, ops)
    model = parse(f'<ir_version: 10, opset_import: ["" : {opset}, "ai.onnx.ml" : 3]> {text}')
    for output in model.graph.output:
        output.ClearField("type")
    return model


def runs(model, rng):
    """Inputs and results. The runtime is told no shapes, so that its kernels decide and not its inference."""
    blind = onnx.ModelProto.FromString(model.SerializeToString())
    declared = {entry.name: entry.type.tensor_type for entry in model.graph.input}
    for entry in blind.graph.input:
        entry.type.tensor_type.ClearField("shape")
    runtime = session(blind)
    choices = [[dim.dim_value] if dim.dim_value else SIZES for each in declared.values() for dim in each.shape.dim]
    combinations = list(itertools.product(*choices))
    for sizes in map(iter, rng.sample(combinations, min(MOST_TRIES, len(combinations)))):
        feed = {
            name: np.zeros([next(sizes) for _ in each.shape.dim], onnx.helper.tensor_dtype_to_np_dtype(each.elem_type))
            for name, each in declared.items()
        }
        try:
            yield feed, runtime.run(None, feed)
        except Exception:  # onnxruntime's errors have no closer base class.
            continue


def check(model, feed, results, is_fixed):
    program = load(model)
    for value in program.main.inputs:
        value.shape = tuple(size if is_fixed() else None for size in feed[value.name].shape)
    program.dialect.analyze(program)
    where = f"fed {[data.shape for data in feed.values()]} as {[value.shape for value in program.main.inputs]}"
    assert not program.dialect.analysis.failure, f"{where}: it runs, though {program.dialect.analysis.failure[1]}"
    known = {}
    for value, actual in zip([*program.main.inputs, *program.main.outputs], [*feed.values(), *results], strict=True):
        assert value.dtype is None or value.dtype == actual.dtype
        if value.dims is not None:
            assert len(value.dims) == actual.ndim, f"{where}: {value.dims} is {actual.shape}"
            for dim, size in zip(value.dims, actual.shape, strict=True):
                assert_claim(dim, size, known, where)


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0]}: {case[2][:70]}")
def test_facts_hold_in_the_runtime(case):
    model, rng = model_of(*case), random.Random(0)
    for feed, results in itertools.islice(runs(model, rng), MOST_CHECKED):
        for is_fixed in (lambda: True, lambda: False, lambda: rng.random() < 0.5):
            check(model, feed, results, is_fixed)


def test_every_shape_that_is_left_to_onnx_is_tried():
    tried = {
        f"{node.domain}::{node.op_type}".removeprefix("::") for case in CASES for node in model_of(*case).graph.node
    }
    assert tried >= TRUSTED_SHAPES


LONG = {
    "resize": (131_073, "float[3] f = {1, 1, 0.99609375}", "y = Resize(a, , f)"),
    "resize by a power of two": (2**24 + 3, "float[3] f = {1, 1, 0.5}", "y = Resize(a, , f)"),
    "conv": (2**24 + 3, "float[1,1,1] w = {1}", "y = Conv<strides=[2]>(a, w)"),
    "pool": (2**24 + 3, "", "y = MaxPool<kernel_shape=[1],strides=[2]>(a)"),
    "pool that rounds up": (2**24 + 3, "", "y = MaxPool<kernel_shape=[2],strides=[2],ceil_mode=1>(a)"),
}


@pytest.mark.parametrize(("length", "constants", "ops"), LONG.values(), ids=list(LONG))
def test_facts_hold_on_a_long_axis(length, constants, ops):
    model, feed = model_of("float[_,_,_] a", constants, ops), {"a": np.zeros((1, 1, length), np.float32)}
    results = session(model).run(None, feed)
    for is_fixed in (lambda: True, lambda: False):
        check(model, feed, results, is_fixed)


# From n, the 70,000 elements of one input, and m, the 2 of another.
ARITHMETIC = {
    "a large quotient": "t = Mul(n, [1000000])  q = Div(t, m)  y = Greater(q, [2000000000])",
    "a cast that wraps": "t = Mul(n, [16777619])  u = Cast<to=6>(t)  v = Cast<to=7>(u)  y = Sub(t, v)",
    "a square in int32": "u = Cast<to=6>(n)  t = Mul(u, u)  v = Cast<to=7>(t)  w = Mul(n, n)  y = Equal(v, w)",
    "a power in int64": "t = Mul(n, n)  u = Mul(t, t)  y = Less(u, [0])",
    "a product of a vector": "u = Cast<to=6>(n)  t = Concat<axis=0>(u, u)  p = ReduceProd(t)  v = Cast<to=7>(p)  w = Mul(n, n)  y = Equal(v, w)",
}


@pytest.mark.parametrize("ops", ARITHMETIC.values(), ids=list(ARITHMETIC))
def test_size_arithmetic_that_grows_large(ops):
    model = model_of("float[_] a, float[_] b", "", f"n = Shape(a)  m = Shape(b)  {ops}")
    feed = {"a": np.zeros(70_000, np.float32), "b": np.zeros(2, np.float32)}
    assert_same_outputs(model, optimize(model)[0], [feed])


def test_the_count_of_a_tensors_elements_fits_int32():
    ops = "s = Shape(a)  t = Cast<to=6>(s)  h = Gather(t, [0])  w = Gather(t, [1])  p = Mul(h, w)  n = Cast<to=7>(p)  y = Reshape(a, n)"
    assert op_types(optimize(model_of("float[_,_] a", "", ops))[0]) == ["Reshape"]


@pytest.mark.parametrize(
    ("outside", "inside"),
    [
        ("", "s = Shape(x)  t = Max(s, [1])  row = Reshape(x, t)"),
        ("", "t = Add([1, 2], [1, 1])  e = Expand(x, t)  row = Neg(e)"),
        ("s = Shape(x)  t = Max(s, [1])  r = Reshape(x, t)  e = Relu(r)", "row = Neg(e)"),
        ("t = Add([1], [1])", "row = Slice(x, [0], t)"),
    ],
)
def test_a_loop_of_no_trips_keeps_the_shape_of_its_rows(outside, inside):
    body = f"b (int64 i, bool c) => (bool d, float[?,?] row) {{ d = Identity(c)  {inside} }}"
    model = model_of("int64 n, float[2,3] x", "", f'{outside}  y = Loop(n, "") <body = {body}>')
    fed = [{"n": np.array(trips), "x": np.ones((2, 3), np.float32)} for trips in (0, 2)]
    assert_same_outputs(model, optimize(model)[0], fed)
