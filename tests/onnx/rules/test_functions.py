import pytest
from onnx import helper, parser

import progopt
from tests.onnx.harness import KEEPS, assert_same_outputs, check_rule, load, op_types, optimize, parse
from tests.onnx.tables import Row, repeat, table

INLINE_FUNCTIONS = """
g (float[N,3] x) => (float[] y) { t = Neg(x)  y = local.f<slope = 0.5>(t) }
<domain: "local", opset_import: ["" : 17]>
f <slope: float = 0.25> (x) => (y) { t = LeakyRelu<alpha: float = @slope>(x)  y = Exp(t) }
"""
INLINE_FUNCTIONS_ROWS = {
    "one call": Row("Neg LeakyRelu Exp"),
    "the default": Row("Neg LeakyRelu Exp", {"<slope = 0.5>": ""}),
    "no value at all": Row("Neg LeakyRelu Exp", {"<slope = 0.5>": "", "<slope: float = 0.25>": "<slope>"}),
    "two calls": Row("LeakyRelu Exp LeakyRelu Exp", {"Neg(x)": "local.f<slope = 2.0>(x)"}),
    "a constant from the call": Row(
        "Neg Mul Exp",
        {"t = LeakyRelu<alpha: float = @slope>(x)": "c = Constant<value_float: float = @slope>()  t = Mul(x, c)"},
    ),
    "a tensor from the call": Row(
        "Neg Mul Exp",
        {
            "slope = 0.5": "slope = float[3] {1, 2, 3}",
            "slope: float = 0.25": "slope",
            "t = LeakyRelu<alpha: float = @slope>(x)": "c = Constant<value: tensor = @slope>()  t = Mul(x, c)",
        },
    ),
    "an omitted argument": Row("Neg LeakyRelu Clip", {"(x) => (y)": "(x, low) => (y)", "Exp(t)": "Clip(t, low)"}),
    "an unread result": Row("Neg LeakyRelu Exp", {"=> (y)": "=> (y, t)", "y = local": "y, unread = local"}),
    "in a branch": Row("Neg If LeakyRelu Exp", nested=1),
    "never called": Row("Neg Abs", {"local.f<slope = 0.5>": "Abs"}),
    "three calls": Row(KEEPS, {"t = Neg(x)": "s = local.f(x)  t = local.f(s)"}),
    "two calls would copy a weight": Row(
        KEEPS,
        {
            "Neg(x)": "local.f(x)",
            "y = Exp(t)": "c = Constant<value = float[100,1,3] {" + "1, " * 299 + "1}>()  y = Add(t, c)",
        },
    ),
    "another opset": Row(KEEPS, {'"" : 17': '"" : 16'}),
    "a Constant is no op": Row(
        "LeakyRelu Add LeakyRelu Add",
        {"y = Exp(t)": "c = Constant<value = float {1}>()  y = Add(t, c)"},
        like="two calls",
    ),
    "an omitted argument is a result": Row(KEEPS, {"(x) => (y)": "(x, low) => (y, low)"}, broken=True),
    "too many arguments": Row(KEEPS, {"0.5>(t)": "0.5>(t, t)"}, broken=True),
    "too many results": Row(KEEPS, {"y = local": "y, more = local"}, broken=True),
    "the call holds a graph": Row(KEEPS, {"slope = 0.5": "body = b () => (float[] u) { u = Abs(x) }"}, broken=True),
    "a hundred calls of one op": Row(
        "LeakyRelu " * 101,
        {
            "  y = Exp(t)": "",
            "t = LeakyRelu": "y = LeakyRelu",
            "t = Neg(x)": "s0 = local.f(x) " + repeat(99, "s{m} = local.f(s{n})"),
            ">(t)": ">(s99)",
        },
    ),
    "it has the name of a standard op": Row(
        KEEPS, {'domain: "local"': 'domain: ""', "local.f<slope = 0.5>": "Relu", "f <slope": "Relu <slope"}, broken=True
    ),
    "the call holds a type": Row(KEEPS, {"<slope = 0.5>": "<slope = 0.5, kind: type_proto = float[2]>"}, broken=True),
    "it holds text": Row(
        "Neg LeakyRelu Cast", {"y = Exp(t)": 's = Constant<value_string = "2">() y = Cast<to = 1>(s)'}
    ),
    "an empty list": Row(
        "Neg LeakyRelu Transpose",
        {"Exp(t)": "Transpose<perm: ints = []>(z)", "{ t = Leaky": "{ z = Constant<value_float = 2.0>() t = Leaky"},
    ),
    "a branch holds packed data": Row(
        KEEPS,
        {
            "Exp(t)": "If(t) <then_branch = a () => (int4[2] w) <int4[2] w = {1}> {}, "
            "else_branch = b () => (int4[2] w) <int4[2] w = {1}> {}>"
        },
        broken=True,
    ),
}


@table(INLINE_FUNCTIONS, INLINE_FUNCTIONS_ROWS)
def test_inline_functions(row):
    row.check("inline-functions")


INLINE_NESTED_CALLS = """
g (float[N,3] x) => (float[] y) { y = local.outer<a = 0.5>(x) }
<domain: "local", opset_import: ["" : 17, "local" : 1]>
outer <a> (x) => (y) { t = local.inner<b: float = @a>(x)  y = Neg(t) }
<domain: "local", opset_import: ["" : 17]>
inner <b> (x) => (y) { y = LeakyRelu<alpha: float = @b>(x) }
"""
INLINE_NESTED_CALLS_ROWS = {
    "an attribute is handed on": Row("LeakyRelu Neg"),
    "it is absent": Row("LeakyRelu Neg", {"<a = 0.5>": ""}),
    "the inner function has a default": Row("LeakyRelu Neg", {"inner <b>": "inner <b: float = 0.25>"}),
    "the outer function stays": Row(
        "outer outer outer LeakyRelu Neg",
        {"y = local.outer<a = 0.5>(x)": "s = local.outer<a = 0.5>(x)  t = local.outer<a = 2.0>(s)  y = local.outer(t)"},
    ),
    "the caller has another opset": Row(
        KEEPS, {'opset_import: ["" : 17, "local': 'opset_import: ["" : 18, "local'}, like="it is absent"
    ),
    "the result is unread": Row("inner Neg LeakyRelu", {"Neg(t)": "Neg(x)"}, like="it is absent"),
    "the inner function makes the outer one too long": Row(
        "outer outer Abs Exp LeakyRelu Neg",
        {
            "y = local.outer<a = 0.5>(x)": "s = local.outer(x) y = local.outer(s)",
            "y = LeakyRelu": "p = Abs(x) q = Exp(p) y = LeakyRelu",
            "@b>(x)": "@b>(q)",
        },
    ),
}


@table(INLINE_NESTED_CALLS, INLINE_NESTED_CALLS_ROWS)
def test_inline_nested_calls(row):
    row.check("inline-functions")


def test_an_absent_attribute_still_gets_the_inner_default():
    model = Row("", {"<a = 0.5>": "", "inner <b>": "inner <b: float = 0.25>"}, base=INLINE_NESTED_CALLS).model()
    result, _ = optimize(model, "inline-functions")
    assert [attribute.f for node in result.graph.node for attribute in node.attribute] == [0.25]


def test_inline_a_body_with_subgraphs():
    model = """g (float[N,3] x, bool c) => (float[] y) { t = local.f<slope = 0.5>(x, c)  y = Add(t, x) }
    <domain: "local", opset_import: ["" : 17]>
    f <slope> (v, c) => (y) {
        n = Constant<value = int64 {3}>()
        y = Loop(n, "", v) <body = step (int64 i, bool go, float[] x) => (bool again, float[] t) {
            again = Identity(go)
            t = If(c) <
                then_branch = a () => (float[] p) <float w = {2}> { s = Mul(x, w)  p = Add(s, v) },
                else_branch = b () => (float[] q) { q = LeakyRelu<alpha: float = @slope>(x) }
            >
        }>
    }"""
    check_rule("inline-functions", model, "Loop Identity If Mul Add LeakyRelu Add")


def test_a_function_that_stays_is_not_fitted_to_the_call_that_was_inlined_last():
    source = parse("""g (float[2] x, float[3] z) => (float[] a, float[] b, float[] c) {
        a = local.scale(x)  b = local.scale(x)  c = local.wrapper(z)
    }
    <domain: "local", opset_import: ["" : 17, "local" : 1]>
    wrapper (x) => (y) { y = local.scale(x) }
    <domain: "local", opset_import: ["" : 17]>
    scale (x) => (y) { s = Shape(x)  t = Cast<to = 1>(s)  y = Mul(x, t) }""")
    result, _ = optimize(source, "inline-functions", "sizes", "constants")
    assert_same_outputs(source, result)


def test_inlined_ops_stay_exact_before_a_quantizer():
    source = Row(
        "",
        quantized=True,
        base="""g (float[2,S,4] x, float[4,4] w) => (float[] y) { y = local.f(x, w) }
    <domain: "local", opset_import: ["" : 17]>
    f (x, w) => (y) {
        flat = Constant<value_ints = [-1, 4]>()  back = Constant<value_ints = [2, -1, 4]>()
        m = Reshape(x, flat)  p = Gemm(m, w)  y = Reshape(p, back)
    }""",
    ).model()
    result, _ = optimize(source)
    assert not result.functions
    assert "Gemm" in op_types(result)


HEADER = '<domain: "local", opset_import: ["" : 21]>'
WITH_ALL_RULES = {
    "a call dies with its reader": (
        "s = local.f(x, x) t = local.g(s) y = local.f(s, t)",
        f"f (a, b) => (c) {{ c = Exp(a) }} {HEADER} g (a) => (c) {{ c = Neg(a) }}",
        "Exp Exp",
    ),
    "a rule shortens the body": (
        "s = local.f(x) t = local.f(s) y = local.f(t)",
        "f (a) => (c) { k = Constant<value_float = 0.0>() m = Constant<value_float = 6.0>() "
        "b = Max(a, k) c = Min(b, m) }",
        "Clip",
    ),
    "a fill is no constant": (
        "y = local.f(x)",
        "f (a) => (c) { s = Shape(a) c = ConstantOfShape<value = float[1] {2}>(s) }",
        "Shape ConstantOfShape",
    ),
    "packed data is not read as bytes": (
        "y = local.f(x)",
        "f (a) => (c) { k = Constant<value = int4[2] {33}>() c = Cast<to = 1>(k) }",
        "Cast",
    ),
    "a step in the body keeps it exact": (
        "y = local.f(x)",
        "f (a) => (c) { k = Constant<value_float = 0.1>() s = Mul(a, k) t = Mul(s, k) c = Floor(t) }",
        "Mul Mul Floor",
    ),
}


@pytest.mark.parametrize(("ops", "functions", "expected"), WITH_ALL_RULES.values(), ids=list(WITH_ALL_RULES))
def test_inlining_among_the_other_rules(ops, functions, expected):
    source = parse(f"g (float[N,3] x) => (float[] y) {{ {ops} }} {HEADER} {functions}", 21)
    result, _ = optimize(source)
    assert op_types(result) == expected.split()
    assert_same_outputs(source, result)


def test_a_model_for_training_keeps_its_functions():
    source = parse(INLINE_FUNCTIONS)
    source.training_info.add()
    assert optimize(source, "inline-functions") == (source, [])


def test_each_call_gets_its_own_copy_of_a_list_of_graphs():
    source = parse(INLINE_FUNCTIONS)
    branch = parser.parse_graph("branch () => (float[] r) { r = Abs(t) }")
    source.functions[0].node[1].CopyFrom(helper.make_node("Switch", ["t"], ["y"], domain="other", cases=[branch]))
    *_, rectifier, switch = optimize(source, "inline-functions")[0].graph.node
    assert switch.attribute[0].graphs[0].node[0].input == rectifier.output


def test_an_argument_may_be_a_result():
    source = parse(f"g (float[3] x) => (float[] y) {{ t = local.f(x) y = Neg(t) }} {HEADER} f (a) => (a) {{}}", 21)
    assert op_types(optimize(source, "inline-functions")[0]) == ["Neg"]


def test_nothing_is_left_of_an_inlined_function():
    branches = "then_branch = a () => (float[] p) { p = Neg(x) }, else_branch = b () => (float[] q) { q = Abs(x) }"
    function = f"{HEADER} f (x, c) => (y) {{ y = If(c) <{branches}> }}"
    program = load(parse(f"g (float[3] x, bool c) => (float[] y) {{ y = local.f(x, c) }} {function}", 21))
    assert progopt.apply_pass(program, "inline-functions") == 2  # The call, and then the function.
    assert not program.dialect.functions
    assert [len(block.vars) for block in program.blocks[1:]] == [1, 1]
