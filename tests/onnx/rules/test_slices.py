from tests.onnx.harness import KEEPS, constants_of, optimize
from tests.onnx.tables import Graph, Row, repeat, table

X = "float[N,6] x"
PARTS = "float[N,2] x, float[N,4] z"
LEFT, JOINED = "a = Slice(x, [0], [2], [1])", "c = Concat<axis=1>(x, z)"

MERGE_SLICES_ROWS = {
    "two axes": Row("Slice", "t = Slice(x, [1], [END], [0])  y = Slice(t, [0], [3], [1])"),
    "steps": Row("Slice", "t = Slice(x, [1], [END], [1], [2])  y = Slice(t, [-1], [-END], [1], [-1])"),
    "down to the front": Row("Slice", "t = Slice(x, [0], [4], [1])  y = Slice(t, [2], [-9], [1], [-2])"),
    "dynamic axis": Row("Slice", "t = Slice(x, [1], [END], [0])  y = Slice(t, [1], [END], [0])"),
    "attributes": Row(
        "Slice", "t = Slice<starts=[1],ends=[5],axes=[1]>(x)  y = Slice<starts=[1],ends=[9],axes=[1]>(t)", opset=9
    ),
    "from the end of a dynamic axis": Row(KEEPS, "t = Slice(x, [0], [-1], [0])  y = Slice(t, [-1], [END], [0])"),
    "the first is needed": Row(KEEPS, "y2 = Slice(x, [1], [END], [0])  y = Slice(y2, [0], [3], [1])"),
    "the shape of x is unknown": Row("Opaque Cast Slice", like="attributes", shapeless="x"),
    "[1] is fed": Row(KEEPS, like="dynamic axis", fed="[1]"),
    "[END] is fed": Row(KEEPS, like="steps", fed="[END]"),
    "[2] is fed": Row(KEEPS, like="steps", fed="[2]"),
    "[-1] is fed": Row(KEEPS, like="steps", fed="[-1]"),
    "[-END] is fed": Row(KEEPS, like="steps", fed="[-END]"),
    "the bounds are sliced": Row(
        KEEPS, "b = Slice(e, [0], [1])  y = Slice(x, [0], b)", inputs="float[N] x, int64[2] e"
    ),
    "steps on a dynamic axis": Row(
        KEEPS, "t = Slice(x, [0], [END], [0], [2])  y = Slice(t, [1], [END], [0])", inputs="float[N] x"
    ),
    "backwards on a dynamic axis": Row(
        KEEPS, "t = Slice(x, [1], [END], [0])  y = Slice(t, [5], [0], [0], [-1])", inputs="float[N] x"
    ),
    "a start that would overflow": Row(
        KEEPS, "t = Slice(x, [END], [END], [0])  y = Slice(t, [1], [END], [0])", inputs="float[N] x"
    ),
    "too many readers": Row(
        KEEPS,
        "t = Slice(x, [1], [END])  " + repeat(64, "u{n} = Slice(t, [1], [END])") + "  y = Slice(t, [2], [END])",
        inputs="float[N] x",
    ),
}


@table(Graph(X), MERGE_SLICES_ROWS)
def test_merge_slices(row):
    row.check("merge-slices")


MERGE_RESHAPE_INTO_PICK_ROWS = {
    "slice": Row("Gather", "t = Slice(x, [-1], [END], [1])  y = Squeeze(t, [1])"),
    "gather": Row("Gather", "t = Gather<axis=1>(x, #2)  y = Unsqueeze(t, [1])"),
    "dynamic axis": Row(KEEPS, "t = Slice(x, [1], [2], [0])  y = Squeeze(t, [0])"),
    "another axis": Row(KEEPS, "t = Gather<axis=1>(x, #2)  y = Unsqueeze(t, [0])"),
    "two indices": Row(KEEPS, "t = Slice(x, [0], [2], [1])  y = Unsqueeze(t, [1])"),
    "t is an output": Row(KEEPS, like="slice", output="t"),
    "portable": Row(KEEPS, like="slice", target="portable"),
    "2 is fed": Row(KEEPS, like="gather", fed="#2"),
    "[1] is fed": Row(KEEPS, like="gather", fed="[1]"),
    "gather, portable": Row("Gather", like="gather", target="portable"),
    "x has any shape": Row(KEEPS, "t = Gather(x, [0])  y = Reshape(t, [3])", inputs="float[2,3] x", shapeless="x"),
    "a size for portable": Row(
        "Shape Gather Cast",
        "s = Shape(x)  t = Slice(s, [1], [2])  u = Squeeze(t, [0])  y = Cast<to=1>(u)",
        inputs="float[N,M] x",
        target="portable",
    ),
    "two indices of empty rows": Row(
        KEEPS, "t = Gather(x, [0, 1])  y = Reshape<allowzero=1>(t, [1, 0])", inputs="float[3,0] x"
    ),
}


@table(Graph(X), MERGE_RESHAPE_INTO_PICK_ROWS)
def test_merge_reshape_into_pick(row):
    row.check("merge-reshape-into-pick")


SPLIT_INSTEAD_OF_SLICES_ROWS = {
    "halves": Row("Split Relu Neg", f"b = Slice(x, [2], [END], [1])  y = Relu(b)  {LEFT}  y2 = Neg(a)"),
    "with a gather": Row("Split", "y = Gather<axis=1>(x, [0])  y2 = Slice(x, [1], [6], [-1])", opset=11),
    "gap": Row(KEEPS, f"{LEFT}  y = Neg(a)  y2 = Slice(x, [3], [END], [1])"),
    "overlap": Row(KEEPS, f"{LEFT}  y = Neg(a)  y2 = Slice(x, [1], [END], [1])"),
    "step": Row(KEEPS, f"{LEFT}  y = Neg(a)  y2 = Slice(x, [2], [END], [1], [2])"),
    "dynamic axis": Row(KEEPS, "y = Slice(x, [0], [1], [0])  y2 = Slice(x, [1], [END], [0])"),
    "[0] is fed": Row(KEEPS, like="with a gather", fed="[0]"),
    "portable": Row("Split", like="with a gather", target="portable"),
    "[2] is fed": Row(KEEPS, like="halves", fed="[2]"),
    "[1] is fed": Row(KEEPS, like="halves", fed="[1]"),
    "halves, portable": Row("Split Relu Neg", like="halves", target="portable"),
    "the axis is dynamic": Row(KEEPS, {"[N,6] x": "[1,N,6] x"}, like="with a gather"),
    "only one part": Row(KEEPS, {"[N,6] x": "[1,1,N,6] x"}, like="with a gather"),
    "the parts leave a rest": Row(KEEPS, {"[N,6] x": "[N,12] x"}, like="with a gather"),
    "the Gather drops the axis": Row(KEEPS, {"[0]": "#0"}, like="with a gather"),
    "a part is unread": Row(KEEPS, {"Relu(b)": "Relu(x)"}, like="halves"),
    "indices that skip": Row(
        KEEPS, "y = Gather<axis=1>(x, [0, 2])  y2 = Gather<axis=1>(x, [2, 3])", inputs="float[N,4] x"
    ),
    "another axis is taken whole": Row(
        "Split", "y = Slice(x, [0, 0], [END, 2])  y2 = Slice(x, [0, 2], [END, 4])", inputs="float[N,4] x"
    ),
    "another axis is taken up to its size": Row(
        "Split", "y = Slice(x, [0, 0], [3, 2])  y2 = Slice(x, [0, 2], [3, 4])", inputs="float[3,4] x"
    ),
    "another axis is taken in steps": Row(
        KEEPS,
        "y = Slice(x, [0, 0], [END, 2], [0, 1], [2, 1])  y2 = Slice(x, [0, 2], [END, 4], [0, 1], [2, 1])",
        inputs="float[N,4] x",
    ),
    "a constant": Row(
        KEEPS, "y = Slice(w, [0], [2])  y2 = Slice(w, [2], [4])", inputs="float[N] x", constants="float[4] w = {...}"
    ),
    "too many readers": Row(
        KEEPS, "y = Slice(x, [0], [2])  y2 = Slice(x, [2], [4])  " + repeat(63, "t{n} = Relu(x)"), inputs="float[4] x"
    ),
    "one part is cut in a branch": Row(
        KEEPS, "a = Slice(x, [0], [2])  y = Slice(x, [2], [4])", inputs="float[4] x", nested=1, output="a"
    ),
    "a rotation": Row(
        "Split Neg Concat",
        "a = Slice(x, [0], [2], [1])  b = Slice(x, [2], [4], [1])  n = Neg(b)  y = Concat<axis=1>(n, a)",
        inputs="float[N,4] x",
    ),
    "a rotation for portable": Row(
        KEEPS,
        "a = Slice(x, [0], [2], [1])  b = Slice(x, [2], [4], [1])  n = Neg(b)  y = Concat<axis=1>(n, a)",
        inputs="float[N,4] x",
        target="portable",
    ),
    "a rotation by products for portable": Row(
        KEEPS,
        "a = Slice(x, [0], [2], [1])  y3 = Slice(x, [2], [4], [1])  y = Mul(a, z)  y2 = Mul(z, a)",
        inputs="float[N,4] x, float[N,2] z",
        target="portable",
    ),
    "one product for portable": Row(
        "Split Mul",
        "a = Slice(x, [0], [2], [1])  y2 = Slice(x, [2], [4], [1])  y = Mul(a, z)",
        inputs="float[N,4] x, float[N,2] z",
        target="portable",
    ),
    "a product and a sum for portable": Row(
        "Split Mul Add",
        "a = Slice(x, [0], [2], [1])  y3 = Slice(x, [2], [4], [1])  y = Mul(a, z)  y2 = Add(z, a)",
        inputs="float[N,4] x, float[N,2] z",
        target="portable",
    ),
    "a shared negation for portable": Row(
        "Split Neg Concat",
        "a = Slice(x, [0], [2], [1])  b = Slice(x, [2], [4], [1])  y2 = Neg(b)  y = Concat<axis=1>(y2, a)",
        inputs="float[N,4] x",
        target="portable",
    ),
    "three parts for portable": Row(
        "Split Neg Concat",
        "a = Slice(x, [0], [1], [1])  b = Slice(x, [1], [2], [1])  y2 = Slice(x, [2], [3], [1])  "
        "n = Neg(b)  y = Concat<axis=1>(n, a)",
        inputs="float[N,3] x",
        target="portable",
    ),
}


@table(Graph(X), SPLIT_INSTEAD_OF_SLICES_ROWS)
def test_split_instead_of_slices(row):
    row.check("split-instead-of-slices")


PICK_FROM_CONCAT_ROWS = {
    "slice": Row("Relu", f"{JOINED}  t = Slice(c, [2], [END], [1])  y = Relu(t)"),
    "gather": Row("Squeeze", f"{JOINED}  y = Gather<axis=1>(c, #0)", inputs="float[N,1] x, float[N,4] z"),
    "across the seam": Row(KEEPS, f"{JOINED}  y = Slice(c, [1], [3], [1])"),
    "another axis": Row(KEEPS, f"{JOINED}  y = Slice(c, [0], [2], [0])", inputs="float[4,2] x, float[4,2] z"),
    "0 is fed": Row(KEEPS, like="gather", fed="#0"),
    "the shape of x is unknown": Row(KEEPS, like="gather", shapeless="x"),
    "a dynamic axis": Row(KEEPS, {"[N,1] x": "[1,N] x"}, like="gather"),
    "the indices are joined": Row(KEEPS, "j = Concat<axis=0>(a, a)  y = Gather(x, j)", inputs="float[4] x, int64[1] a"),
    "on another axis": Row(
        KEEPS, "c = Concat<axis=0>(x, z)  t = Gather<axis=1>(c, [0])  y = Relu(t)", inputs="float[1,1] x, float[1,1] z"
    ),
    "two indices": Row(
        "Relu", "c = Concat<axis=0>(x, z)  t = Gather(c, [0, 1])  y = Relu(t)", inputs="float[2] x, float[1] z"
    ),
    "too many parts": Row(
        KEEPS,
        f"c = Concat<axis=0>({'x, ' * 64}x)  t = Gather(c, [0])  y = Relu(t)",
        inputs="float[1] x",
    ),
    "a part of any shape": Row(
        KEEPS,
        "c = Concat<axis=0>(x, z)  t = Slice(c, [0], [1], [1])  y = Relu(t)",
        inputs="float[1,2] x, float[1,2] z",
        shapeless="z",
    ),
    "parts of any size that add up": Row(
        KEEPS,
        "a = Slice(x, [0], k)  c = Concat<axis=0>(a, x)  t = Slice(c, [0], [1])  y = Relu(t)",
        inputs="float[4] x, int64[1] k",
    ),
    "attributes": Row("Relu", f"{JOINED} t = Slice<starts=[0], ends=[2], axes=[1]>(c) y = Relu(t)", opset=9),
}


@table(Graph(PARTS), PICK_FROM_CONCAT_ROWS)
def test_pick_from_concat(row):
    row.check("pick-from-concat")


UNDO_CONCAT_ROWS = {
    "same seam": Row("Relu Neg", f"{JOINED}  a, b = Split<axis=1>(c, [2, 4])  y = Relu(a)  y2 = Neg(b)"),
    "another seam": Row(KEEPS, f"{JOINED}  y, y2 = Split<axis=1>(c, [4, 2])"),
    "another axis": Row(KEEPS, f"{JOINED}  y, y2 = Split<axis=0>(c)", inputs="float[2,2] x, float[2,2] z"),
    "any shapes": Row(
        KEEPS,
        "c = Concat<axis=0>(x, x)  a, b = Split(c, [1, 3])  y = Relu(a)  y2 = Neg(b)",
        inputs="float[2] x",
        shapeless="x",
    ),
}


@table(Graph(PARTS), UNDO_CONCAT_ROWS)
def test_undo_concat(row):
    row.check("undo-concat")


UNDO_SPLIT_ROWS = {
    "in order": Row("Relu", "a, b = Split<axis=1>(x)  c = Concat<axis=-1>(a, b)  y = Relu(c)"),
    "swapped": Row(KEEPS, "a, b = Split<axis=1>(x)  y = Concat<axis=1>(b, a)"),
    "another axis": Row(KEEPS, "a, b = Split<axis=1>(x)  y = Concat<axis=0>(a, b)"),
    "one part is dropped": Row(KEEPS, {"(a, b)": "(a)"}, like="in order"),
    "two axes of any shape": Row(
        KEEPS, "a, b = Split<axis=-1>(x)  c = Concat<axis=-2>(a, b)  y = Relu(c)", inputs="float[2,2] x", shapeless="x"
    ),
}


@table(Graph(X), UNDO_SPLIT_ROWS)
def test_undo_split(row):
    row.check("undo-split")


MERGE_CONCATS_ROWS = {
    "nested": Row("Concat", f"{JOINED}  d = Concat<axis=1>(z, c)  y = Concat<axis=-1>(d, x)"),
    "empty operand": Row("Concat", "y = Concat<axis=1>(x, e, z)", inputs=f"{PARTS}, float[N,0] e"),
    "another axis": Row(KEEPS, f"{JOINED}  y = Concat<axis=0>(c, w)", inputs=f"{PARTS}, float[M,6] w"),
    "shared": Row(KEEPS, f"{JOINED}  y = Concat<axis=1>(c, x)  y2 = Relu(c)"),
    "the shape of x is unknown": Row("Opaque Cast Concat Concat", like="nested", shapeless="x"),
    "the shape of z is unknown": Row("Opaque Cast Concat Concat", like="nested", shapeless="z"),
    "partly in a branch": Row("Concat If Concat", like="nested", nested=1),
    "before another op with an axis": Row(
        "Concat Softmax",
        "c = Concat<axis=1>(x, x)  d = Concat<axis=1>(c, x)  y = Softmax<axis=1>(d)",
        inputs="float[N,2] x",
    ),
}


@table(Graph(PARTS), MERGE_CONCATS_ROWS)
def test_merge_concats(row):
    row.check("merge-concats")


def test_one_element_is_taken_forwards():
    ops = "t = Slice(x, [-1], [-9], [1], [-1]) y = Slice(t, [0], [1], [1])"
    assert constants_of(Row("Slice", ops, inputs=X).check("merge-slices")) == [[5], [6], [1], [1]]


def test_a_chain_of_concats_is_merged_in_one_edit():
    ops = f"c0 = Neg(x) {repeat(5, 'c{m} = Concat<axis=1>(c{n}, x)')} y = Neg(c5)"
    assert optimize(Row("", ops, inputs=X).model(), "merge-concats")[1] == ["merge-concats"]
