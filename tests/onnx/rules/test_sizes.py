from tests.onnx.harness import KEEPS, constants_of
from tests.onnx.tables import Graph, Row, repeat, table

X, PAIR = "float[N,M,4] x", "float[N,4] x, float[N,4] z"
FILL = "y = ConstantOfShape(t)"
SIZES = "s = Shape(x)  n = Gather(s, [0])  m = Gather(s, [1])"
PADS = f"{SIZES}  c = Concat<axis=0>(m, [0], [0], [1], [0], [0])  r = Reshape(c, [-1, 2])  u = Transpose(r)"

FOLD_KNOWN_SIZES_ROWS = {
    "fixed dim": Row("ConstantOfShape", f"s = Shape(x)  t = Gather(s, [2])  {FILL}"),
    "start and end": Row("ConstantOfShape", f"t = Shape<start=-1>(x)  {FILL}"),
    "sizes cancel": Row("ConstantOfShape", f"s = Shape(x)  n = Gather(s, [0])  a = Add(n, [3])  t = Sub(a, n)  {FILL}"),
    "dynamic dim": Row(KEEPS, f"s = Shape(x)  t = Gather(s, [1])  {FILL}"),
    "declared as -1": Row(KEEPS, f"t = Shape(x)  {FILL}", inputs="float[-1] x"),
    "an Identity": Row(KEEPS, "a = Identity([2])  y = ConstantOfShape(a)", inputs="float[2] x"),
    "many sizes": Row(
        KEEPS, "a = Concat<axis=0>([1, 1, 1, 1, 1], [1, 1, 1, 1, 2])  y = ConstantOfShape(a)", inputs="float[2] x"
    ),
    "a Constant": Row(KEEPS, "a = Constant<value = int64[1] {2}>()  y = ConstantOfShape(a)", inputs="float[2] x"),
    "one part of a Split": Row(KEEPS, f"s = Shape(x) t, rest = Split(s) {FILL}", inputs="float[4,N] x"),
}


@table(Graph(X), FOLD_KNOWN_SIZES_ROWS)
def test_fold_known_sizes(row):
    row.check("fold-known-sizes")


SHARE_EQUAL_SIZES_ROWS = {
    "one dim name": Row("Shape Add ConstantOfShape", f"a = Shape(x)  b = Shape(z)  t = Add(a, b)  {FILL}"),
    "two dim names": Row(KEEPS, f"a = Shape(x)  b = Shape(z)  t = Add(a, b)  {FILL}", inputs="float[N] x, float[M] z"),
    "no dim names": Row(KEEPS, f"a = Shape(x)  b = Shape(z)  t = Add(a, b)  {FILL}", inputs="float[?] x, float[?] z"),
    "placeholder": Row(
        KEEPS, f"a = Shape(x)  b = Shape(z)  t = Add(a, b)  {FILL}", inputs="float[None] x, float[None] z"
    ),
    "one name twice in an input": Row(KEEPS, f"{SIZES}  t = Add(n, m)  {FILL}", inputs="float[N,N] x"),
    "the twin is unread": Row(KEEPS, {"Add(a, b)": "Add(b, b)"}, like="one dim name"),
    "known numbers": Row(
        KEEPS, "a = Shape(x)  b = Shape(z)  t = Add(a, b)  y = ConstantOfShape(t)", inputs="float[2] x, float[2] z"
    ),
    "an input": Row("ConstantOfShape", f"t = Cast<to=7>(k) {FILL}", inputs="int64[2] k"),
    "the first has died": Row(
        "Shape Shape Concat ConstantOfShape",
        f"n = Shape(z) a = Shape(x) g = Gather(a, [0]) b = Shape(x) t = Concat<axis=0>(n, g, b) {FILL}",
        inputs="float[N] z, float[N,M] x",
    ),
}


@table(Graph(PAIR), SHARE_EQUAL_SIZES_ROWS)
def test_share_equal_sizes(row):
    row.check("share-equal-sizes")


MAKE_RESHAPE_TARGET_CONSTANT_ROWS = {
    "heads": Row("Reshape", f"{SIZES}  t = Concat<axis=0>(n, m, [-1], [2])  y = Reshape(x, t)"),
    "allowzero": Row("Reshape", f"{SIZES}  t = Concat<axis=0>(n, m, [2, 2])  y = Reshape<allowzero=1>(x, t)"),
    "rows": Row("Reshape", f"{SIZES}  p = Mul(n, m)  t = Concat<axis=0>(p, [4])  y = Reshape(x, t)"),
    "swapped dims": Row(KEEPS, f"{SIZES}  t = Concat<axis=0>(m, n, [4])  y = Reshape(x, t)"),
    "-1 beside a dim that may be empty": Row(
        KEEPS, f"{SIZES}  p = Mul(m, [4])  t = Concat<axis=0>(n, p)  y = Reshape(x, t)"
    ),
}


@table(Graph(X), MAKE_RESHAPE_TARGET_CONSTANT_ROWS)
def test_make_reshape_target_constant(row):
    row.check("make-reshape-target-constant")


MAKE_EXPAND_TARGET_CONSTANT_ROWS = {
    "own sizes": Row("Expand", f"{SIZES}  t = Concat<axis=0>(n, m, [3])  y = Expand(x, t)"),
    "a dynamic size": Row(KEEPS, f"{SIZES}  t = Concat<axis=0>(n, m, m)  y = Expand(x, t)"),
    "the shape of s is unknown": Row(KEEPS, like="own sizes", shapeless="s"),
}


@table(Graph("float[N,M,1] x"), MAKE_EXPAND_TARGET_CONSTANT_ROWS)
def test_make_expand_target_constant(row):
    row.check("make-expand-target-constant")


MAKE_SLICE_BOUNDS_CONSTANT_ROWS = {
    "to the end": Row("Slice", "m = Shape<start=1,end=2>(x)  y = Slice(x, [1], m, [1])"),
    "another axis's size": Row(KEEPS, f"{SIZES}  y = Slice(x, [1], n, [1])"),
    "start may be negative": Row(KEEPS, f"{SIZES}  a = Sub(m, [2])  y = Slice(x, a, [END], [1])"),
    "backwards": Row(KEEPS, f"{SIZES}  y = Slice(x, m, [0], [1], [-1])"),
    "[1] is fed": Row(KEEPS, like="to the end", fed="[1]"),
    "x has any shape": Row(KEEPS, "s = Shape(z)  y = Slice(x, [0], s)", inputs="float[N] x, float[N] z", shapeless="x"),
    "no axes": Row("Relu", "t = Slice(x, e, e)  y = Relu(t)", inputs="float[N] x, int64[0] e"),
    "any bound on a fixed axis": Row(KEEPS, f"{SIZES} y = Slice(x, [1], n, [2])"),
}


@table(Graph(X), MAKE_SLICE_BOUNDS_CONSTANT_ROWS)
def test_make_slice_bounds_constant(row):
    row.check("make-slice-bounds-constant")


READ_SIZES_DIRECTLY_ROWS = {
    "opset 15": Row("Shape ConstantOfShape", f"s = Shape(x)  g = Gather(s, #1)  t = Unsqueeze(g, [0])  {FILL}"),
    "opset 13": Row("Shape Gather ConstantOfShape", f"{SIZES}  t = Concat<axis=0>(m, n)  {FILL}", opset=13),
    "nothing to save": Row(KEEPS, f"s = Shape(x)  t = Gather(s, [1])  {FILL}", opset=13),
    "not a dim of x": Row(KEEPS, f"s = Shape(x)  g = Gather(s, #1)  a = Add(g, #1)  t = Unsqueeze(a, [0])  {FILL}"),
    "g is an output": Row(KEEPS, like="opset 15", output="g"),
    "opset 15, opset 13": Row("Shape Gather ConstantOfShape", like="opset 15", opset=13),
    "sizes in int32": Row(
        KEEPS,
        "s = Shape(x)  c = Cast<to=6>(s)  g = Gather(c, #1)  u = Unsqueeze(g, [0])  y = Cast<to=1>(u)",
        inputs="float[N,M] x",
    ),
    "one part of a Split": Row(
        KEEPS,
        "s = Shape(x)  a, b = Split(s)  u = Reshape(a, [1])  y = ConstantOfShape(u)  y2 = ConstantOfShape(b)",
        inputs="float[N,M] x",
    ),
    "a Constant is no saving": Row(
        KEEPS, f"s = Shape(x) i = Constant<value_ints=[1]>() t = Gather(s, i) {FILL}", opset=13
    ),
    "from far away": Row(KEEPS, f"s0 = Shape(x) {repeat(20, 's{m} = Identity(s{n})')} t = Gather(s20, [1]) {FILL}"),
}


@table(Graph(X), READ_SIZES_DIRECTLY_ROWS)
def test_read_sizes_directly(row):
    row.check("read-sizes-directly")


CHOSEN = """If(c) <
    then_branch = a () => (int64[1] p) { p = Abs(k) }, else_branch = b () => (int64[1] q) { q = Neg(k) }
>"""
CONCAT_SIZES_IN_ORDER_ROWS = {
    "pads": Row("Shape Gather Gather Concat Pad", f"{PADS}  t = Reshape(u, [-1])  y = Pad(x, t)"),
    "computed on the way": Row(KEEPS, f"{PADS}  d = Add(u, u)  t = Reshape(d, [-1])  y = Pad(x, t)"),
    "[0] is fed": Row(KEEPS, like="pads", fed="[0]"),
    "s is an output": Row("Shape Gather Gather Concat Pad", like="pads", output="s"),
    "u is an output": Row(KEEPS, like="pads", output="u"),
    "a size from a branch": Row(
        KEEPS, f"m = {CHOSEN} u = Identity(m) t = Reshape(u, [-1]) {FILL}", inputs="bool c, int64[1] k"
    ),
}


@table(Graph(X), CONCAT_SIZES_IN_ORDER_ROWS)
def test_concat_sizes_in_order(row):
    row.check("concat-sizes-in-order")


SINGLES = "s = Shape(x) y2 = ConstantOfShape(s) n = Shape<end=1>(x) m = Shape<start=1>(x)"
GATHER_SIZES_OF_INPUTS_ROWS = {
    "two sizes": Row("Shape ConstantOfShape Gather ConstantOfShape", f"{SINGLES} t = Concat<axis=0>(m, n) {FILL}"),
    "no Concat": Row(KEEPS, f"{SINGLES} t = Identity(m) {FILL}"),
    "the Shape has died": Row(
        "Shape Gather ConstantOfShape Shape Concat ConstantOfShape",
        "r = Shape(x) s = Shape(z) m = Gather(r, [1]) k = Gather(s, [1]) c = Concat<axis=0>(m, k) "
        f"y2 = ConstantOfShape(c) n = Shape<end=1>(x) t = Concat<axis=0>(n, n) {FILL}",
    ),
}


@table(Graph("float[N,M] x, float[M,K] z"), GATHER_SIZES_OF_INPUTS_ROWS)
def test_gather_sizes_of_inputs(row):
    row.check("gather-known-sizes")


def test_a_bound_that_is_a_number_stays_as_it_is():
    result = Row("Slice", "c = Shape<start=2>(x) y = Slice(x, [1], c, [2])", inputs=X).check(
        "make-slice-bounds-constant"
    )
    assert constants_of(result)[:2] == [[1], [4]]
