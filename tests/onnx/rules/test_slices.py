from tests.onnx.harness import KEEPS
from tests.onnx.tables import Graph, Row, table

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
}


@table(Graph(X), SPLIT_INSTEAD_OF_SLICES_ROWS)
def test_split_instead_of_slices(row):
    row.check("split-instead-of-slices")


PICK_FROM_CONCAT_ROWS = {
    "slice": Row("Relu", f"{JOINED}  t = Slice(c, [2], [END], [1])  y = Relu(t)"),
    "gather": Row("Squeeze", f"{JOINED}  y = Gather<axis=1>(c, #0)", inputs="float[N,1] x, float[N,4] z"),
    "across the seam": Row(KEEPS, f"{JOINED}  y = Slice(c, [1], [3], [1])"),
    "another axis": Row(KEEPS, f"{JOINED}  y = Slice(c, [0], [2], [0])", inputs="float[4,2] x, float[4,2] z"),
}


@table(Graph(PARTS), PICK_FROM_CONCAT_ROWS)
def test_pick_from_concat(row):
    row.check("pick-from-concat")


UNDO_CONCAT_ROWS = {
    "same seam": Row("Relu Neg", f"{JOINED}  a, b = Split<axis=1>(c, [2, 4])  y = Relu(a)  y2 = Neg(b)"),
    "another seam": Row(KEEPS, f"{JOINED}  y, y2 = Split<axis=1>(c, [4, 2])"),
    "another axis": Row(KEEPS, f"{JOINED}  y, y2 = Split<axis=0>(c)", inputs="float[2,2] x, float[2,2] z"),
}


@table(Graph(PARTS), UNDO_CONCAT_ROWS)
def test_undo_concat(row):
    row.check("undo-concat")


UNDO_SPLIT_ROWS = {
    "in order": Row("Relu", "a, b = Split<axis=1>(x)  c = Concat<axis=-1>(a, b)  y = Relu(c)"),
    "swapped": Row(KEEPS, "a, b = Split<axis=1>(x)  y = Concat<axis=1>(b, a)"),
    "another axis": Row(KEEPS, "a, b = Split<axis=1>(x)  y = Concat<axis=0>(a, b)"),
}


@table(Graph(X), UNDO_SPLIT_ROWS)
def test_undo_split(row):
    row.check("undo-split")


MERGE_CONCATS_ROWS = {
    "nested": Row("Concat", f"{JOINED}  d = Concat<axis=1>(z, c)  y = Concat<axis=-1>(d, x)"),
    "empty operand": Row("Concat", "y = Concat<axis=1>(x, e, z)", inputs=f"{PARTS}, float[N,0] e"),
    "another axis": Row(KEEPS, f"{JOINED}  y = Concat<axis=0>(c, w)", inputs=f"{PARTS}, float[M,6] w"),
    "shared": Row(KEEPS, f"{JOINED}  y = Concat<axis=1>(c, x)  y2 = Relu(c)"),
}


@table(Graph(PARTS), MERGE_CONCATS_ROWS)
def test_merge_concats(row):
    row.check("merge-concats")
