import pytest

from tests.onnx.harness import KEEPS, assert_same_outputs, check_rule, optimize, parse
from tests.onnx.tables import Row, repeat, table

INLINE_DECIDED_IF = """
g (float[N,3] x) => (float[] y, float[] z) <bool c = {1}> {
    y, z = If(c) <
        then_branch = a () => (float[] t, float[] u) <float w = {2}> { t = Mul(x, w)  u = Neg(t) },
        else_branch = b () => (float[] t, float[] u) { t = Relu(x)  u = Abs(x) }
    >
}
"""
INLINE_DECIDED_IF_ROWS = {
    "true": Row("Mul Neg"),
    "false": Row("Relu Abs", {"c = {1}": "c = {0}"}),
    "opset 11": Row("Mul Neg", opset=11),
    "a result is unread": Row("Mul", {", float[] z": ""}),
    "a result is a weight": Row("Mul", {"float[] u) <": "float[] w) <", "  u = Neg(t)": ""}),
    "a later value has an inner name": Row("Mul Neg Exp", {"    >\n": "    >  t = Exp(y)\n"}, output="t"),
    "the caller decides": Row(KEEPS, {"x) =>": "x, bool c) =>"}),
    "nothing is read": Row(KEEPS, {"(float[] y, float[] z)": "(float[] r)", "    >\n": "    >  r = Relu(x)\n"}),
    "the branch takes an input": Row(KEEPS, {"a ()": "a (float v)"}, broken=True),
    "the branch lacks a result": Row(KEEPS, {", float[] u) <": ") <"}, broken=True),
}


@table(INLINE_DECIDED_IF, INLINE_DECIDED_IF_ROWS)
def test_inline_decided_if(row):
    row.check("inline-decided-if")


def test_an_inlined_name_does_not_clash_with_another_branch():
    model = """g (float[N] x, bool d) => (float[] y) <bool c = {1}> {
        h = If(c) <
            then_branch = a () => (float[] u) { t = Exp(x)  u = Neg(t) },
            else_branch = b () => (float[] u) { u = Abs(x) }
        >
        y = If(d) <then_branch = a () => (float[] t) { t = Relu(h) }, else_branch = b () => (float[] u) { u = Abs(h) }>
    }"""
    check_rule("inline-decided-if", model, "Exp Neg If Relu Abs")


def test_the_weights_of_a_branch_become_constants_in_a_function():
    model = """g (float[N] x) => (float[] y) { y = local.f(x) }
    <domain: "local", opset_import: ["" : 17]>
    f (x) => (y) {
        c = Constant<value = bool {1}>()
        y = If(c) <
            then_branch = a () => (float[] t) <float w = {2}> { t = Mul(x, w) },
            else_branch = b () => (float[] u) { u = Abs(x) }
        >
    }"""
    check_rule("inline-decided-if", model, "f Mul")


SWAP_IF_BRANCHES = """
g (float[N] x, bool c) => (float[] y) {
    n = Not(c)
    y = If(n) <then_branch = a () => (float[] t) { t = Neg(x) }, else_branch = b () => (float[] u) { u = Abs(x) }>
}
"""
SWAP_IF_BRANCHES_ROWS = {
    "negated": Row("If Neg Abs"),
    "not negated": Row(KEEPS, {"Not(c)": "And(c, c)"}),
}


@table(SWAP_IF_BRANCHES, SWAP_IF_BRANCHES_ROWS)
def test_swap_if_branches(row):
    row.check("swap-if-branches")


INLINE_ONLY_VIABLE_BRANCH = """
g (float[N,3] x, bool c) => (float[] y) <int64[1] axes = {0}> {
    h = If(c) <
        then_branch = a () => (float[] t) { t = Neg(x) },
        else_branch = b () => (float[] u) { u = Unsqueeze(x, axes) }
    >
    r = Relu(h)  y = Transpose<perm = [1, 0]>(r)
}
"""
UNDECIDED = """i{n} = If(c) <
    then_branch = a () => (float[] t) {{ t = Neg(x) }}, else_branch = b () => (float[] u) {{ u = Unsqueeze(x, axes) }}
>"""
INLINE_ONLY_VIABLE_BRANCH_ROWS = {
    "the Transpose takes only a matrix": Row("Neg Relu Transpose"),
    "both ranks work": Row(KEEPS, {"<perm = [1, 0]>": ""}),
    "equal ranks": Row(KEEPS, {"Unsqueeze(x, axes)": "Abs(x)"}),
    "the Transpose may not run": Row(KEEPS, nested=1),
    "the condition is known": Row(KEEPS, {", bool c": "", "<int64": "<bool c = {1}, int64"}),
    "the Transpose is unread": Row(KEEPS, {"y = Transpose": "y = Neg(r)  unread = Transpose"}),
    "the Transpose is far away": Row(
        KEEPS, {"r = Relu(h)": f"r0 = Relu(h)  {repeat(200, 'r{m} = Relu(r{n})')}", "(r)": "(r200)"}
    ),
    "the branch takes an input": Row(KEEPS, {"a ()": "a (float v)"}, broken=True),
    "only the sizes differ": Row(
        KEEPS, {"Unsqueeze(x, axes)": "Concat<axis = 1>(x, x)", "Transpose<perm = [1, 0]>(r)": "Add(r, x)"}
    ),
    "the first rank is unknown": Row(KEEPS, {"t = Neg(x)": "t = local.Opaque(x)"}),
    "the second rank is unknown": Row(
        KEEPS, {"u = Unsqueeze(x, axes)": "u = local.Opaque(x)", "Neg(x)": "Unsqueeze(x, axes)"}
    ),
    "the result is annotated": Row(KEEPS, annotated="h"),
    "the search has used up its steps": Row(KEEPS, {"h = If": repeat(150, UNDECIDED) + " h = If"}),
}


@table(INLINE_ONLY_VIABLE_BRANCH, INLINE_ONLY_VIABLE_BRANCH_ROWS)
def test_inline_only_viable_branch(row):
    row.check("inline-only-viable-branch")


NESTED_CALL = """If(c) <
    then_branch = a () => (int64[] p) { p = local.size(h) }, else_branch = b () => (int64[] q) { q = Shape(h) }
>"""


@pytest.mark.parametrize("call", ["local.size(h)", NESTED_CALL], ids=["plain", "in a branch"])
def test_trying_a_branch_does_not_fit_a_function_to_it(call):
    source = parse(
        """g (float[2,3] x, bool c) => (int64[] y) <int64[1] axes = {0}> {
        h = If(c) <
            then_branch = a () => (float[] t) { t = Neg(x) },
            else_branch = b () => (float[] u) { u = Unsqueeze(x, axes) }
        >
        y = local.size(h)
    }
    <domain: "local", opset_import: ["" : 17]>
    size (x) => (y) { s = Shape(x)  y = Mul(s, s) }""".replace("local.size(h)", call)
    )
    result, _ = optimize(source, "inline-only-viable-branch", "sizes", "constants")
    assert_same_outputs(source, result)


DROP_UNREAD_IF_RESULTS_ROWS = {
    "the first": Row("If Mul Neg Abs", {"float[] y, ": ""}),
    "the last": Row("If Mul Relu", {", float[] z": ""}),
    "all are read": Row(KEEPS),
    "a branch lacks a result": Row(KEEPS, {", float[] u) <": ") <"}, like="the first", broken=True),
}


@table(INLINE_DECIDED_IF, DROP_UNREAD_IF_RESULTS_ROWS)
def test_drop_unread_if_results(row):
    row.check("drop-unread-if-results")
