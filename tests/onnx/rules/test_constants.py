import pytest

from tests.onnx.harness import KEEPS, assert_same_outputs, assert_valid, op_types, optimize, parse
from tests.onnx.tables import Row, table

FOLD_CONSTANTS = "g (float[N,1] x) => (float[] y) <float[40] a = {...}, float b = {2}> { t = Mul(a, b)  y = Add(x, t) }"
FOLD_CONSTANTS_ROWS = {
    "in numpy": Row("Add"),
    "in the runtime": Row("Add", {"Mul(a, b)": "Softmax(a)"}),
    "a chain": Row("Add", {"t = Mul(a, b)": "u = Mul(a, b)  t = Neg(u)"}),
    "one result is unread": Row("Add", {"t = Mul(a, b)": "u, t = Split(a)"}),
    "an omitted operand": Row("Add", {"Mul(a, b)": 'Clip(a, "", b)'}),
    "an output": Row("Add", output="t"),
    "outer constants in a branch": Row("If Add", nested=2),
    "the whole branch": Row("If", {"y = Add(x, t)": "y = Neg(t)"}, nested=2),
    "float16": Row("Add", half=True),
    "IR 3": Row("Add", opset=9, ir_version=3),
    "overridable": Row(KEEPS, {"x) =>": "x, float b) =>"}),
    "random": Row(KEEPS, {"Mul(a, b)": "RandomUniformLike(a)"}),
    "the operand stays, so the file would grow": Row(KEEPS, output="a"),
    "widened": Row(
        KEEPS, {"float[40] a = {...}": "int8[40] a = {" + "1, " * 39 + "1}", "Mul(a, b)": "Cast<to = 1>(a)"}
    ),
    "a quantization pair": Row(KEEPS, {"t = Mul(a, b)": "q = QuantizeLinear(a, b)  t = DequantizeLinear(q, b)"}),
    "it turns out larger": Row(
        KEEPS,
        "t = NonZero(a)  c = Cast<to=1>(t)  y = Add(x, c)",
        inputs="float[N] x",
        constants="float[2,2,2,2] a = {...}",
    ),
    "a table of truth values for portable": Row(
        KEEPS,
        "t = Greater(a, #0.0)  y = Where(t, x, #0.0)",
        inputs="float[N,2] x",
        constants="float[2] a = {1, -1}",
        target="portable",
    ),
    "a table of truth values": Row(
        "Where", "t = Greater(a, #0.0)  y = Where(t, x, #0.0)", inputs="float[N,2] x", constants="float[2] a = {1, -1}"
    ),
    "one truth value for portable": Row(
        "Where",
        "t = Greater(a, #0.0)  y = Where(t, x, #0.0)",
        inputs="float[N,2] x",
        constants="float[2] a = {1, 2}",
        target="portable",
    ),
    "no truth values for portable": Row(
        "Where",
        "t = Greater(a, #0.0)  y = Where(t, x, #0.0)",
        inputs="float[N,0] x",
        constants="float[0] a = {}",
        target="portable",
    ),
    "truth values from truth values for portable": Row(
        "Where",
        "t = Not(a)  y = Where(t, x, #0.0)",
        inputs="float[N,2] x",
        constants="bool[2] a = {1, 0}",
        target="portable",
    ),
    "a large unread result": Row(
        "Add Add",
        "t, u = Split<axis=1>(a, [1, 199])  y = Add(x, t)  y2 = Add(x, a)",
        inputs="float[N,1] x",
        constants="float[1,200] a = {...}",
    ),
    "an integer is divided by zero": Row(
        KEEPS, "t = Div(#1, #0)  c = Cast<to=1>(t)  y = Add(x, c)", inputs="float[N] x", broken=True
    ),
}


@table(FOLD_CONSTANTS, FOLD_CONSTANTS_ROWS)
def test_fold_constants(row):
    row.check("fold-constants")


FOLD_CONSTANT_GROUPS = """
g (float[N,1] x) => (float[] y) <float a = {2}, int64[1] size = {500}> {
    t = Expand(a, size)  u = Neg(t)  y = Add(x, u)
}
"""
FOLD_CONSTANT_GROUPS_ROWS = {
    "grows a little": Row("Add"),
    "grows more": Row("Add", {"500": "4000"}),
    "large on the way only": Row("Add", {"500": "100000", "Neg": "ReduceMax"}),
    "both are read": Row("Add", output="t"),
    "in a branch": Row("If Add", nested=2),
    "IR 3": Row("Add", opset=9, ir_version=3),
    "outgrows the budget": Row(KEEPS, {"500": "8000"}),
    "together they outgrow it": Row(
        KEEPS, {"500": "3000", "u = Neg(t)": "u = Expand(b, size)", "float a": "float b = {3}, float a"}, output="t"
    ),
    "portable": Row("Add", target="portable"),
    "the result is unread": Row("Neg Add", {"Add(x, u)": "Add(x, x)"}),
    "a table of truth values for portable": Row(
        KEEPS,
        "t = Greater(a, #0.0)  u = Not(t)  y = Where(u, x, #0.0)",
        inputs="float[N,2] x",
        constants="float[2] a = {1, -1}",
        target="portable",
    ),
    "an omitted operand": Row(
        "Add", "t = Clip(a, , #0.0)  y = Add(x, t)", inputs="float[N,2] x", constants="float[2] a = {...}"
    ),
    "the Transpose of a large weight": Row(
        "MatMul", "t = Transpose(w)  y = MatMul(x, t)", inputs="float[N,64] x", constants="float[128,64] w = {...}"
    ),
    "the Transpose of a small shared weight": Row(
        "MatMul MatMul",
        "h = MatMul(x, w)  t = Transpose(w)  y = MatMul(h, t)",
        inputs="float[N,4] x",
        constants="float[4,2] w = {...}",
    ),
    "the Transpose of a shared result": Row(
        "MatMul MatMul",
        "n = Neg(w)  h = MatMul(x, n)  t = Transpose(n)  y = MatMul(h, t)",
        inputs="float[N,4] x",
        constants="float[4,2] w = {...}",
    ),
    "the sum of a large shared weight": Row(
        "MatMul Add",
        "h = MatMul(x, w)  t = ReduceMax(w)  y = Add(h, t)",
        inputs="float[N,128] x",
        constants="float[128,64] w = {...}",
    ),
    "a large operand that stays": Row(
        KEEPS, "t = Neg(w)  y = Add(x, t)  y2 = Mul(x, w)", inputs="float[N,9000] x", constants="float[9000] w = {...}"
    ),
    "an integer is divided by zero": Row(
        KEEPS, "t = Div(#1, #0)  c = Cast<to=1>(t)  y = Add(x, c)", inputs="float[N] x", broken=True
    ),
    "each tier has its own share": Row(
        "Add Add", {"y = Add(x, u)": "v = Expand(a, [4400]) y = Add(x, u) z = Add(x, v)"}, output="z"
    ),
}


@table(FOLD_CONSTANT_GROUPS, FOLD_CONSTANT_GROUPS_ROWS)
def test_fold_constant_groups(row):
    row.check("fold-constant-groups")


WHOLE = {
    "a sum": ("g () => (float[2] y) <float[2] a = {1, 2}> { t = Add(a, a)  y = Neg(t) }", ["Constant"]),
    "a weight": ("g () => (float[2] y) <float[2] a = {1, 2}> { y = Identity(a) }", ["Constant"]),
    "twins": ("g () => (float y, float z) <float a = {1}> { y = Neg(a)  z = Neg(a) }", ["Constant", "Identity"]),
    "a shape": ("g (float[2,3] x) => (int64[2] y) { y = Shape(x) }", ["Constant"]),
    "the input": ("g (float[N] x) => (float[N] y) { t = Neg(x)  y = Neg(t) }", ["Identity"]),
}


@pytest.mark.parametrize(("text", "nodes"), WHOLE.values(), ids=list(WHOLE))
@pytest.mark.parametrize(("opset", "ir_version"), [(9, 3), (17, 10)])
def test_a_model_that_folds_away_is_not_empty(text, nodes, opset, ir_version):
    source = Row("", opset=opset, ir_version=ir_version, base=text).model()
    result, _ = optimize(source)
    assert [node.op_type for node in result.graph.node] == nodes
    assert_valid(result)
    assert_same_outputs(source, result)
    assert optimize(result) == (result, [])


@pytest.mark.parametrize("count", [3, 200])
def test_many_small_growths_stay_within_the_budget_and_settle(count):
    constants = ", ".join(f"float[1] c{n} = {{{n + 2}}}" for n in range(count))
    steps = "  ".join(f"t{n} = Tile(c{n}, times)  x{n + 1} = Max(x{n}, t{n})" for n in range(count))
    source = parse(f"g (float[400] x0) => (float[400] x{count}) <{constants}, int64[1] times = {{400}}> {{ {steps} }}")
    result, _ = optimize(source)
    assert ("Tile" in op_types(result)) == (count > 3)
    assert result.ByteSize() <= source.ByteSize() * 1.01 + 32_000
    assert optimize(result) == (result, [])
