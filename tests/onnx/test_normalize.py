from pathlib import Path

import onnx
import pytest
from onnx import TensorProto, helper

from progopt.optimizers import driver, registry
from progopt.optimizers.errors import ModelError
from progopt.optimizers.ir.history import History
from progopt.optimizers.rewriter import Settings
from tests.onnx.harness import (
    KEEPS,
    assert_same_outputs,
    assert_valid,
    load,
    op_types,
    optimize,
    parse,
    serialize,
)
from tests.onnx.tables import Graph, Row, table


def normalized(model, **settings):
    program = load(model)
    driver.normalize(program, registry.select("onnx"), Settings(**settings), History())
    return onnx.ModelProto.FromString(serialize(program)), [note.message for note in program.notes]


DROP_FETCH_SHIMS = """
g (float[N,3] x) => (float[] y) <float one = {1}, float[1] zero = {0}> {
    t = Relu(x)
    a = Identity(t)  b = Mul(a, one)  c = Add(b, zero)  d = Cast<to = 1>(c)  y = Identity(d)
}
"""
DROP_FETCH_SHIMS_ROWS = {
    "the whole chain": Row("Relu"),
    "float16": Row("Relu", {"d = Cast<to = 1>(c)": "d = Identity(c)"}, half=True),
    "IR 3": Row("Relu", opset=9, ir_version=3),
    "an input needs one Identity": Row("Relu Identity", {"Identity(t)": "Identity(x)"}),
    "another output needs one Identity": Row("Relu Identity", output="t"),
    "a link is an output": Row("Relu Identity", output="b"),
    "a real scale stays": Row("Relu Identity Mul", {"one = {1}": "one = {1.0000001}"}),
    "a real shift stays": Row("Relu Identity Mul Add", {"zero = {0}": "zero = {1e-30}"}),
    "zeros that add an axis stay": Row("Relu Identity Mul Add", {"float[1]": "float[1,1,1]"}),
    "an overridable scale stays": Row("Relu Identity Mul", {"x) =>": "x, float one) =>"}),
    "not at an output": Row(KEEPS, {"Identity(d)": "Neg(d)"}),
    "only the Identity that is needed": Row(KEEPS, {"Identity(d)": "Identity(x)"}),
    "the shape of c is unknown": Row(
        "Relu Identity Mul Add Opaque Cast", like="an input needs one Identity", shapeless="c"
    ),
    "an annotated output": Row(KEEPS, {"y = Identity(d)": "y = Mul(d, one)"}, annotated="y"),
}


@table(DROP_FETCH_SHIMS, DROP_FETCH_SHIMS_ROWS)
def test_drop_fetch_shims(row):
    row.check("drop-fetch-shims")


DROP_SHIMS_THROUGH_FLOATS = """
g (float[2,3] x) => (int64[] y) <float one = {1}, float zero = {0}> {
    t = ArgMax<axis = 1>(x)
    a = Cast<to = 1>(t)  b = Mul(a, one)  c = Add(b, zero)  y = Cast<to = 7>(c)
}
"""
DROP_SHIMS_THROUGH_FLOATS_ROWS = {
    "indices are small": Row("ArgMax"),
    "bools fit": Row("IsNaN", {"ArgMax<axis = 1>": "IsNaN", "int64": "bool", "to = 7": "to = 9"}),
    "float32 rounds large integers": Row(KEEPS, {"ArgMax<axis = 1>": "Cast<to = 7>"}),
    "the axis may be long": Row(KEEPS, {"[2,3]": "[2,N]"}),
    "another type comes back": Row(KEEPS, {"int64": "int32", "to = 7": "to = 6"}),
}


@table(DROP_SHIMS_THROUGH_FLOATS, DROP_SHIMS_THROUGH_FLOATS_ROWS)
def test_drop_shims_through_floats(row):
    row.check("drop-fetch-shims")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("multi_bool", "Gemm Sigmoid Greater ArgMax"),
        ("twin_outputs", "Gemm Relu Identity"),
        ("real_scale", "Gemm Mul Add"),
    ],
)
def test_paddle2onnx_shims(name, expected):
    source = onnx.load(Path(__file__).parent / "paddle2onnx" / f"{name}.onnx")
    result, _ = optimize(source)
    assert sorted(op_types(result)) == sorted(expected.split())
    assert result.graph.output == source.graph.output
    assert_same_outputs(source, result)
    assert len(normalized(source)[1]) == 2


def test_a_dropped_shim_is_reported_and_the_output_keeps_its_declaration():
    source = parse("g (float[N] x) => (float[N] y) <float c = {1}> { t = Relu(x)  u = Mul(t, c)  y = Identity(u) }")
    result, notes = normalized(source)
    assert notes == ["dropped the fetch shim of 'y' (Mul -> Identity)"]
    assert result.graph.output == source.graph.output


DECLARATIONS = {
    "stale shape":       ("value_info", TensorProto.FLOAT, [7],      "float32[7]"),
    "stale size":        ("value_info", TensorProto.FLOAT, [3, 2],   "float32[3,2]"),
    "stale type":        ("value_info", TensorProto.INT64, [2, 3],   "int64[2,3]"),
    "empty":             ("value_info", 0,                 None,     "?"),
    "no shape":          ("value_info", TensorProto.FLOAT, None,     "float32"),
    "stale input":       ("input",      TensorProto.FLOAT, [],       "float32[]"),
    "right":             ("value_info", TensorProto.FLOAT, [2, 3],   None),
    "a named size":      ("input",      TensorProto.FLOAT, ["N", 3], None),
    "any shape may come": ("input",     TensorProto.FLOAT, None,     None),
}  # fmt: skip


@pytest.mark.parametrize(("role", "dtype", "shape", "before"), DECLARATIONS.values(), ids=list(DECLARATIONS))
def test_repair_weights(role, dtype, shape, before):
    source = parse("g (float[2,3] x) => (float[2,3] y) <float[2,3] w = {...}> { y = Add(x, w) }")
    getattr(source.graph, role).append(helper.make_tensor_value_info("w", dtype, shape))
    result, notes = normalized(source)
    if before is None:
        assert (result, notes) == (source, [])
    else:
        assert notes == [f"repaired weight 'w': {before} -> float32[2,3]"]
        assert getattr(result.graph, role)[-1] == helper.make_tensor_value_info("w", TensorProto.FLOAT, [2, 3])
        assert_valid(result)


IN_A_LOOP = 'Loop(n, "", x) <body = g (int64 i, bool c, float[3] v) => (bool c, float[] r) <WEIGHT> { r = Add(v, x) }>'
OTHER_DECLARATIONS = {
    "an output of no shape": ("=> (float[] y, float[] w) <float[3] w = {...}> { y = Neg(x) }", 1),
    "a weight of a body": (f"=> (float[] y) {{ y = {IN_A_LOOP} }}".replace("WEIGHT", "float w = {2}, float[7] w"), 1),
    "a default of a body's input": (f"=> (float[] y) {{ y = {IN_A_LOOP} }}".replace("WEIGHT", "float v = {2}"), 0),
}


@pytest.mark.parametrize(("text", "repairs"), OTHER_DECLARATIONS.values(), ids=list(OTHER_DECLARATIONS))
def test_repair_weights_in_other_places(text, repairs):
    assert len(normalized(parse(f"g (float[3] x, int64 n) {text}"))[1]) == repairs


def test_only_the_input_entry_of_a_default_may_lack_a_shape():
    source = parse("g (float[] w) => (float[] y) <float[3] w = {...}> { y = Neg(w) }")
    source.graph.value_info.append(source.graph.input[0])
    assert normalized(source)[1] == ["repaired weight 'w': float32 -> float32[3]"]


def test_a_weight_of_an_unknown_type_is_not_repaired():
    source = parse("g (float[3] x) => (float[] y) <float[3] w = {...}, float[7] w> { y = local.Opaque(x, w) }")
    source.graph.initializer[0].data_type = 99
    assert normalized(source) == (source, [])


def test_sort_nodes():
    result, notes = normalized(parse("g (float[N] x) => (float[N] y) { y = Neg(t)  t = Relu(x) }"))
    assert (op_types(result), notes) == (["Relu", "Neg"], ["put the nodes in topological order"])
    assert normalized(result) == (result, [])


def test_strip_stack_traces():
    source = parse("g (float[N] x) => (float[N] y) { a = Relu(x)  b = Neg(a)  y = Abs(b) }")
    dynamo, torchscript, documented = source.graph.node
    helper.set_metadata_props(dynamo, {"pkg.torch.onnx.stack_trace": "/home/me/net.py", "namespace": "net"})
    torchscript.doc_string = "/home/me/net.py(12): forward"
    documented.doc_string = "See net.py."
    result, notes = normalized(source)
    assert notes == ["stripped the stack traces of 2 nodes"]
    assert b"/home/me" not in result.SerializeToString()
    assert [entry.key for entry in result.graph.node[0].metadata_props] == ["namespace"]
    assert result.graph.node[2] == documented
    assert normalized(source, keep_stack_traces=True) == (source, [])


def test_a_program_without_ops_is_refused():
    with pytest.raises(ModelError, match="program must not be empty"):
        normalized(parse("g (float[N] x) => (float[N] x) {}"))


@pytest.mark.parametrize(
    "ops",
    ["k = Constant<value_float=2.0>()  y = Relu(x)", "k = ReduceMax(x)  y = Relu(x)", "k = Neg(x)  y = Neg(k)"],
    ids=["a constant", "unread", "its reader is rewritten"],
)
def test_a_scale_that_an_annotation_names_stays(ops):
    result, _ = optimize(Row("", base=Graph("float[2] x", ops=ops), annotated="k").model())
    graph = result.graph
    assert "k" in [weight.name for weight in graph.initializer] + [name for node in graph.node for name in node.output]
    assert optimize(result) == (result, [])
