# ruff: noqa: E501  Each row of a table is one case.
import re

import numpy as np
import onnx
import pytest

from tests.onnx.harness import feeds, load, parse
from tests.onnx.inferred import assert_inferred_as_run
from tests.onnx.tables import model_text
from tests.onnx.test_shapes import shown

X, BYTES, IMAGE = "float[N,M,8] x", "uint8[N,M,8] x", "uint8[N,2,M,4] x"
G = "float[8] g = {...}"
Q = "float s = {0.5}, uint8 z = {3}"
QKV = "float[N,M,8] x, float[N,K,8] k, float[N,K,4] v"
ONES = {count: "{" + ",".join("1" * count) + "}" for count in (6, 24, 32, 48, 64, 192)}

# The shapes of the results that are named y...; then inputs, constants, and ops in which `@` is the domain.
CASES = {
    "Gelu": ("N,M,8", X, G, "a = @Gelu(x)  b = @FastGelu(a, g)  c = @QuickGelu(b)  y = @BiasGelu(c, g)"),
    "SkipLayerNormalization": ("N,M,8 N,M,8", X, G, "y, , , y1 = @SkipLayerNormalization(x, x, g, g)"),
    "SkipSimplifiedLayerNormalization": ("N,M,8 N,M,8", X, G, "y, , , y1 = @SkipSimplifiedLayerNormalization(x, x, g)"),
    "SimplifiedLayerNormalization": ("N,M,8", X, G, "t = SimplifiedLayerNormalization(x, g)  y = LayerNormalization(t, g)"),
    "EmbedLayerNormalization": ("N,M,8 N", "int32[N,M] x", f"{G}, float[9,8] w = {{...}}", "y, y1 = @EmbedLayerNormalization(x, x, w, w, w, g, g)"),
    "RotaryEmbedding": ("N,M,8", f"{X}, int64[N,M] p", "float[9,2] c = {...}", "y = @RotaryEmbedding<num_heads=2>(x, p, c, c)"),
    "QuantizeLinear": ("N,M,8 N,M,8", X, Q, "y = @QuantizeLinear(x, s, z)  y1 = @DequantizeLinear(y, s, z)"),
    "QLinearAdd": ("N,M,8", "uint8[N,1,8] x, uint8[M,1] b", Q, "t = @QLinearAdd(x, s, z, b, s, z, s, z)  y = @QLinearMul(b, s, z, t, s, z, s, z)"),
    "QLinearSigmoid": ("N,M,8", BYTES, Q, "a = @QLinearSigmoid(x, s, z, s, z)  b = @QLinearLeakyRelu(a, s, z, s, z)  y = @QLinearSoftmax<opset=13>(b, s, z, s, z)"),
    "QLinearWhere": ("N,M,8", "bool[N,1,1] c, uint8[M,1] a, uint8[8] b", Q, "y = @QLinearWhere(c, a, s, z, b, s, z, s, z)"),
    "QLinearConcat": ("N,2*M,8", BYTES, Q, "y = @QLinearConcat<axis=1>(s, z, x, s, z, x, s, z)"),
    "QLinearAveragePool": ("N,2,M,3", IMAGE, Q, "y = @QLinearAveragePool<kernel_shape=[1,2]>(x, s, z, s, z)"),
    "QLinearGlobalAveragePool": ("N,2,1,1 N,1,1,4", IMAGE, Q, "y = @QLinearGlobalAveragePool(x, s, z, s, z)  y1 = @QLinearGlobalAveragePool<channels_last=1>(x, s, z, s, z)"),
    "QLinearConv": ("N,1,M,3", IMAGE, f"{Q}, uint8[3,4,2,1] w = {ONES[24]}", "y = @QLinearConv<channels_last=1>(x, s, z, w, s, z, s, z)"),
    "NhwcMaxPool": ("N,1,M,4", IMAGE, "", "y = @NhwcMaxPool<kernel_shape=[2,1]>(x)"),
    "FusedConv": ("N,3,M,3", "float[N,2,M,4] x", "float[3,2,1,2] w = {...}", 'y = @FusedConv<activation="Relu">(x, w)'),
    "FusedGemm": ("N,3", "float[N,8] x", "float[3,8] w = {...}", 'y = @FusedGemm<activation="Relu",transB=1>(x, w)'),
    "QGemm": ("N,3 N,3", "uint8[N,8] x", f"{Q}, uint8[3,8] w = {ONES[24]}", "y = @QGemm<transB=1>(x, s, z, w, s, z)  y1 = @QGemm<transB=1>(x, s, z, w, s, z, , s, z)"),
    "FusedMatMul": ("N,M,M M,8,8", X, "", "y = @FusedMatMul<transB=1>(x, x)  y1 = @FusedMatMul<transA=1,transBatchA=1,transBatchB=1>(x, x)"),
    "DynamicQuantizeMatMul": ("N,M,3", X, f"{Q}, uint8[8,3] w = {ONES[24]}", "y = @DynamicQuantizeMatMul(x, w, s, z)"),
    "MatMulIntegerToFloat": ("N,M,3", BYTES, f"{Q}, uint8[8,3] w = {ONES[24]}", "y = @MatMulIntegerToFloat(x, w, s, s)"),
    "MatMulNBits": ("N,M,3", "float[N,M,16] x", f"uint8[3,1,8] w = {ONES[24]}, float[3] s = {{...}}", "y = @MatMulNBits<K=16,N=3,bits=4,block_size=16>(x, w, s)"),
    "GatherBlockQuantized": ("N,M,16", "int64[N,M] x", f"uint8[3,8] w = {ONES[24]}, float[3,1] s = {{...}}", "y = @GatherBlockQuantized<block_size=16>(w, x, s)"),
    "DynamicQuantizeLSTM": ("N,1,M,2", X, f"uint8[1,8,8] w = {ONES[64]}, uint8[1,2,8] r = {{{'1,' * 15}1}}, float[1] s = {{1}}, uint8[1] z = {{0}}", "y = @DynamicQuantizeLSTM<hidden_size=2>(x, w, r, , , , , , s, z, s, z)"),
    "Attention": ("N,M,4 2,N,2,K+M,2", f"{X}, float[2,N,2,K,2] p", "float[8,12] w = {...}, float[12] b = {...}", "y, y1 = @Attention<num_heads=2>(x, w, b, , p)"),
    "Attention with its own widths": ("N,M,8", X, "float[8,12] w = {...}, float[12] b = {...}", "y = @Attention<num_heads=2,qkv_hidden_sizes=[2,2,8]>(x, w, b)"),
    "QAttention": ("N,M,2", BYTES, f"{Q}, uint8[8,6] w = {ONES[48]}, float[6] b = {{...}}", "y = @QAttention<num_heads=2>(x, w, b, s, s)"),
    "MultiHeadAttention": ("N,M,4", QKV, "", "y = @MultiHeadAttention<num_heads=2>(x, k, v)"),
    "MultiHeadAttention with heads apart": ("N,M,8", f"{X}, float[N,2,K,4] k", "", "y = @MultiHeadAttention<num_heads=2>(x, k, k)"),
    "MultiHeadAttention with a cache": ("N,M,8 N,2,K+M,4 N,2,K+M,4", f"{X}, float[N,2,K,4] p", "", "y, y1, y2 = @MultiHeadAttention<num_heads=2>(x, x, x, , , , p, p)"),
    "MoE": ("N,8", "float[N,8] x, float[N,2] r", "float[2,8,8] w = {...}", 'y = @MoE<k=1,activation_type="relu">(x, r, w, , w)'),
}  # fmt: skip


def contrib_model(inputs, constants, ops):
    text = model_text(inputs, constants, ops).replace("@", "com.microsoft.")
    model = parse(f'<ir_version: 8, opset_import: ["" : 16, "com.microsoft" : 1]> {text}')
    for output in model.graph.output:
        output.CopyFrom(onnx.ValueInfoProto(name=output.name))
    return model


def assert_shapes(program, expected):
    found = " ".join(shown(value.dims) for value in program.main.outputs)
    assert [sorted(dim.split("+")) for dim in re.split("[ ,]", found)] == [
        sorted(dim.split("+")) for dim in re.split("[ ,]", expected)
    ]


@pytest.mark.parametrize(("expected", "inputs", "constants", "ops"), CASES.values(), ids=list(CASES))
def test_inferred_shape(expected, inputs, constants, ops):
    model = contrib_model(inputs, constants, ops)
    filled = [
        feed for feed in feeds(model) if all(data.size for data in feed.values())
    ]  # Some kernels crash on others.
    assert_shapes(assert_inferred_as_run(model, filled), expected)


@pytest.mark.parametrize(
    ("inputs", "operands"), [("float[N,M,16] x, float[N,M,8] k", "x, k, k"), ("float[N,M,32] x", "x, , ")]
)
def test_group_query_attention(inputs, operands):
    ops = f"y, y1, y2 = @GroupQueryAttention<num_heads=2,kv_num_heads=1>({operands}, p, p, last, total)"
    model = contrib_model(f"{inputs}, float[N,1,K,8] p, int32[N] last, int32 total", "", ops)
    fed = []
    for feed in list(feeds(model))[:3]:
        batch, length, _ = feed["x"].shape
        fed.append(feed | {"last": np.full(batch, length - 1, np.int32), "total": np.array(length, np.int32)})
    assert_shapes(assert_inferred_as_run(model, fed), "N,M,16 N,1,?,8 N,1,?,8")


@pytest.mark.parametrize("ops", ["y = @MatMulNBits(x)", "y = @FusedMatMul(x, g, g)", "y = @QLinearAdd(x)"])
def test_an_op_that_makes_no_sense_has_no_facts(ops):
    program = load(contrib_model(X, "float[3] g = {...}", ops))
    program.dialect.analyze(program)
    assert program.main.outputs[0].dims is None
    assert not program.dialect.analysis.failure
