# ruff: noqa: E501  Each row of a table is one case.
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from progopt.exporter import formats
from progopt.exporter.formats.base import Layout
from progopt.optimizers.onnx.model.types import FLOAT16, same_dtype
from tests.onnx.convert.support import convert, declared
from tests.onnx.harness import assert_valid, feeds, load, onnxruntime, op_types, optimize, parse, session

CONSTANTS = "float two = {2}, float tiny = {1e-12}, float huge = {-3e38}, float big = {30000}, int64[1] last = {-1}"

# What stands between two products, from `h` to `t`; the ops that stay float32; and a word of the reason.
CASES = {
    "activation":      ("t = Tanh(h)", "", ""),
    "residual":        ("r = Relu(h) t = Add(r, h)", "", ""),
    "fused norm":      ("t = LayerNormalization(h, g)", "", ""),
    "bool mask":       ("m = Cast<to=1>(c) t = Mul(h, m)", "", ""),
    "shape":           ("s = Shape(h) e = Expand(two, s) t = Concat<axis=0>(h, e)", "Expand", ""),
    "mask constant":   ("m = Where(c, huge, two) a = Add(h, m) t = Softmax(a)", "Where Add Softmax", "beyond"),
    "epsilon":         ("r = Relu(h) a = Add(r, tiny) t = Log(a)", "Relu Add Log", "beyond"),
    "spelled norm":    ("p = Pow(h, two) m = ReduceMean<axes=[-1]>(p) s = Sqrt(m) t = Div(h, s)", "Pow ReduceMean Sqrt Div", "statistics"),
    "overflow":        ("b = Mul(h, big) u = MatMul(b, v) t = LayerNormalization(u, g)", "Mul MatMul LayerNormalization", "overflow"),
    "count":           ("n = Size(h) f = Cast<to=1>(n) t = Div(h, f)", "Div", "quotients"),
    "angle":           ("t = Sin(h)", "Sin", "angles"),
    "no float16 form": ("t = Celu(h)", "Celu", "no float16"),
}  # fmt: skip


def model_of(text, opset=17, **shapes):
    model, rng = parse(text, opset), np.random.default_rng(0)
    for name, shape in shapes.items():
        data = rng.standard_normal(shape) / np.sqrt(shape[0] if len(shape) < 3 else np.prod(shape[1:]))
        model.graph.initializer.append(numpy_helper.from_array(data.astype(np.float32), name))
    return optimize(model, "dead-code")[0]


def between_products(nodes, width=16):
    text = f"g (float[N,{width}] x, bool[N,1] c) => (float[M,{width}] y) <{CONSTANTS}, float[N,{width}] h>"
    square = (width, width)
    return model_of(f"{text} {{ h = MatMul(x, w) {nodes} y = MatMul(t, z) }}", w=square, v=square, z=square, g=(width,))


def to_fp16(source):
    """The result must be valid, load with the runtime's optimizations, compute nearly the same, and be settled."""
    result, program = convert(source, "convert_to_fp16")
    assert_valid(result)
    assert (result.graph.input, result.graph.output) == (source.graph.input, source.graph.output)
    onnxruntime.InferenceSession(result.SerializeToString())
    for feed in list(feeds(source))[:2]:
        for want, got in zip(session(source).run(None, feed), session(result).run(None, feed), strict=True):
            np.testing.assert_allclose(got, want, atol=2e-2 * np.abs(want).max(), strict=True)
    again, second = convert(result, "convert_to_fp16")
    assert again == result
    assert not second.notes
    casts = [op for op in program.walk() if op.type == "Cast"]
    assert not any(user.type == "Cast" for op in casts for user in op.output.users)
    return result, program


def wide_ops(program):
    ops = (op for op in program.walk() if op.type not in ("Cast", "Constant", "Shape", "Size", "If", "Loop"))
    return [op.type for op in ops if not any(same_dtype(value.dtype, FLOAT16) for value in op.inputs)]


@pytest.mark.parametrize(("nodes", "wide", "reason"), CASES.values(), ids=list(CASES))
def test_what_stays_float32(nodes, wide, reason):
    result, program = to_fp16(between_products(nodes))
    assert wide_ops(program) == wide.split()
    listed = " ".join(note.message for note in program.notes[1:])
    assert reason in listed if reason else not listed
    assert declared(result.graph.value_info) == {"h": "float16[N,16]"} or wide


def test_weight_of_a_float32_op_is_still_stored_in_float16():
    source = between_products(CASES["overflow"][0], width=256)
    result, program = to_fp16(source)
    assert "MatMul" in wide_ops(program)
    assert result.ByteSize() < 0.51 * source.ByteSize()
    assert not optimize(result, "constants")[1]


@pytest.mark.parametrize("scale", [1e6, 1e-7])
def test_weight_out_of_range_keeps_its_bits(scale):
    source = between_products("u = MatMul(h, v) t = LayerNormalization<epsilon=1e-30>(u, g)", width=256)
    [weight] = [each for each in source.graph.initializer if each.name == "v"]
    weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight) * np.float32(scale), "v"))
    result, program = to_fp16(source)
    assert weight in result.graph.initializer
    assert any(note.subject == "v" for note in program.notes)


def test_what_decides_a_size_is_exact():
    text = """g (float[4,16] x) => (float[4,16] y, int64[K] steps) <float ten = {10}, int64 zero = {0}, int64 one = {1}> {
        y = MatMul(x, w)  d = MatMul(x, v)  m = ReduceMax<keepdims=0>(d)  s = Mul(m, ten)  n = Cast<to=7>(s)
        steps = Range(zero, n, one) }"""
    result, program = to_fp16(model_of(text, w=(16, 16), v=(16, 16)))
    assert {each.name for each in result.graph.initializer if each.data_type == onnx.TensorProto.FLOAT16} == {"w"}
    assert "size arithmetic" in program.notes[1].message


def test_small_first_layer_of_a_large_network_is_exact():
    text = "g (float[1,3,8,8] x) => (float[1,512,4,4] y) { t = Conv(x, w)  y = Conv(t, v) }"
    _, program = to_fp16(model_of(text, w=(8, 3, 3, 3), v=(512, 8, 3, 3)))
    assert wide_ops(program) == ["Conv"]


def test_resize_keeps_its_scales():
    text = """g (float[1,2,4,4] x) => (float[1,2,8,8] y) <float[4] s = {1, 1, 2, 2}> {
        t = Conv(x, w)  u = Resize(t, , s)  y = Conv(u, w) }"""
    result, _ = to_fp16(model_of(text, w=(2, 2, 1, 1)))
    assert op_types(result) == ["Cast", "Conv", "Resize", "Conv", "Cast"]


def test_subgraphs_are_converted_behind_float32_interfaces():
    text = """g (float[N,16] x, bool c) => (float[N,16] y) { h = MatMul(x, w)  y = If(c) <
        then_branch = a () => (float[N,16] t) { t = MatMul(h, w) },
        else_branch = b () => (float[N,16] e) { e = Exp(h) }> }"""
    _, program = to_fp16(model_of(text, w=(16, 16)))
    assert wide_ops(program) == ["Exp"]


def test_default_stays_float32():
    text = "g (float[N,2] x, float[2,2] d) => (float[N,2] y) <float[2,2] d = {...}> { y = MatMul(x, d) }"
    source = model_of(text)
    assert to_fp16(source)[0].graph.initializer == source.graph.initializer


def test_quantized_model_is_left_alone():
    text = """g (float[N,16] x) => (float[N,16] y) <float s = {0.1}, int8 zero = {0}> {
        h = MatMul(x, w)  q = QuantizeLinear(h, s, zero)  d = DequantizeLinear(q, s, zero)  y = MatMul(d, w) }"""
    source = model_of(text, w=(16, 16))
    result, program = convert(source, "convert_to_fp16")
    assert result == source
    assert "quantization" in program.warnings[0]


def test_weights_convert_as_they_stream():
    program = load(model_of("g (float[N,2048] x) => (float[N,4096] y) { y = MatMul(x, w) }", w=(2048, 4096)))
    program.dialect.analyze(program)
    tracemalloc.start()
    program.dialect.convert_to_fp16(program)
    [file] = formats.get("onnx").plan(program, Layout("model.onnx", external_data=False))
    written = sum(len(piece) for piece in file.stream())
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert written // 2**20 == 16
    assert peak < written / 2


def halves(result):
    return {each.name for each in result.graph.initializer if each.data_type == onnx.TensorProto.FLOAT16}


IDS = np.arange(4096, dtype=np.float32)
# The table that `t` is gathered from, and the ops from there to `y`.
TABLES = {
    "ids to an output": (IDS, "y = Identity(t)"),
    "edges before a step": (IDS / 3, "u = Neg(t)  y = Floor(u)"),
    "angles": (np.outer(IDS, np.geomspace(1, 1e-3, 8)), "y = Cos(t)"),
    "positions times frequencies": (IDS[:, None] / 3, "u = MatMul(t, w)  y = Sin(u)"),
}


@pytest.mark.parametrize(("table", "nodes"), TABLES.values(), ids=list(TABLES))
def test_a_table_of_ids_or_positions_is_exact(table, nodes):
    source = parse(f"g (int64[N] i) => (float[] y) <float[1,8] w = {{...}}> {{ t = Gather(table, i)  {nodes} }}")
    source.graph.initializer.append(numpy_helper.from_array(table.astype(np.float32), "table"))
    assert not halves(convert(source, "convert_to_fp16")[0])


def test_a_learned_table_before_a_quotient_is_halved():
    text = "g (int64[N] i) => (float[N,64] y) { t = Gather(w, i)  n = ReduceL2<axes=[1]>(t)  y = Div(t, n) }"
    assert halves(to_fp16(model_of(text, w=(64, 64)))[0]) == {"w"}


# The rows of `x`; what makes `u`, of 32 by 32, from `h`; and whether the product that reads `u` stays float32.
SUMS = {
    "open axis": ("N", "t = Transpose(h)  u = MatMul(t, h)", True),
    "open axis of an Einsum": ("N", 'u = Einsum<equation="ni,nj->ij">(h, h)', True),
    "long axis": ("100000", "t = Transpose(h)  u = MatMul(t, h)", True),
    "short axis": ("8", "t = Transpose(h)  u = MatMul(t, h)", False),
    "mean by a softmax": ("N", "t = Transpose(h)  p = Softmax(t)  u = MatMul(p, h)", False),
    "softmax over the other axis": ("N", "p = Softmax(h)  t = Transpose(p)  u = MatMul(t, h)", True),
}


@pytest.mark.parametrize(("rows", "nodes", "is_wide"), SUMS.values(), ids=list(SUMS))
def test_a_sum_over_many_rows_stays_float32_and_its_weights_still_shrink(rows, nodes, is_wide):
    text = f"g (float[{rows},32] x) => (float[32,32] y) {{ h = MatMul(x, w)  {nodes}  y = MatMul(u, v) }}"
    _, program = convert(model_of(text, w=(32, 32), v=(32, 32)), "convert_to_fp16")
    assert ("MatMul" in wide_ops(program)) == is_wide
    assert all(value.data.dtype == FLOAT16 for value in program.main.vars.values() if value.data)


def test_onnxruntimes_own_ops_are_converted():
    text = """<ir_version: 8, opset_import: ["" : 17, "com.microsoft" : 1]> g (float[N,4,16] x) => (float[N,4,16] y) {
        a = com.microsoft.Attention<num_heads=2>(x, w, b)  n, , , s = com.microsoft.SkipLayerNormalization(a, x, g, g)
        m = com.microsoft.MultiHeadAttention<num_heads=2>(n, s, s)  t = com.microsoft.BiasGelu(m, g)
        r = SimplifiedLayerNormalization(t, g)  y = com.microsoft.FusedMatMul<transB=1>(r, v) }"""
    source = model_of(text, w=(16, 48), b=(48,), g=(16,), v=(16, 16))
    result, program = convert(source, "convert_to_fp16")
    assert not wide_ops(program)
    feed = next(feeds(source))
    np.testing.assert_allclose(session(result).run(None, feed), session(source).run(None, feed), atol=5e-3)


def test_a_model_with_packed_weights_is_converted():
    text = f"""<ir_version: 8, opset_import: ["" : 17, "com.microsoft" : 1]> g (int64[N] i) => (float[N,2] y)
        <uint8[2,1,8] q = {{{"37," * 15}9}}> {{
        t = Gather(w, i)  y = com.microsoft.MatMulNBits<K=16,N=2,bits=4,block_size=16>(t, q, s) }}"""
    source = model_of(text, w=(64, 16), s=(2,))
    result, _ = convert(source, "convert_to_fp16")
    assert halves(result) == {"w", "s"}
    feed = next(feeds(source))
    np.testing.assert_allclose(session(result).run(None, feed), session(source).run(None, feed), atol=5e-3)
