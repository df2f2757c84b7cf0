from tests.onnx.harness import KEEPS
from tests.onnx.tables import Graph, Row, repeat, table

X, PAIR = "float[N,5] x", "float[N,2] x, float[N,2] z"
LISTED = "s = SequenceConstruct(x, z)"

PICK_FROM_SEQUENCE_ROWS = {
    "from the end": Row("Relu", f"{LISTED}  t = SequenceAt(s, #-1)  y = Relu(t)"),
    "appended": Row("Relu", f"{LISTED}  u = SequenceInsert(s, x)  t = SequenceAt(u, #2)  y = Relu(t)"),
    "inserted in front": Row(KEEPS, f"{LISTED}  u = SequenceInsert(s, z, #0)  y = SequenceAt(u, #0)"),
    "fed position": Row(KEEPS, f"{LISTED}  y = SequenceAt(s, i)", inputs=f"{PAIR}, int64 i"),
    "out of range": Row(KEEPS, "s = SequenceConstruct(x)  y = SequenceAt(s, #1)", inputs="float[N] x"),
    "too long": Row(
        KEEPS,
        "s0 = SequenceConstruct(x)  "
        + repeat(257, "s{m} = SequenceInsert(s{n}, x)")
        + "  t = SequenceAt(s257, #0)  y = Relu(t)",
        inputs="float[N] x",
    ),
}


@table(Graph(PAIR), PICK_FROM_SEQUENCE_ROWS)
def test_pick_from_sequence(row):
    row.check("pick-from-sequence")


CONCAT_LISTED_ITEMS_ROWS = {
    "concat": Row("Concat", f"{LISTED}  y = ConcatFromSequence<axis=1>(s)"),
    "stack": Row(KEEPS, f"{LISTED}  y = ConcatFromSequence<axis=1,new_axis=1>(s)"),
    "not a list": Row(KEEPS, "s = SplitToSequence(x)  y = ConcatFromSequence<axis=0>(s)", inputs="float[N] x"),
}


@table(Graph(PAIR), CONCAT_LISTED_ITEMS_ROWS)
def test_concat_listed_items(row):
    row.check("concat-listed-items")


SPLIT_WITHOUT_SEQUENCE_ROWS = {
    "chunks": Row("Split SequenceConstruct SequenceAt", "s = SplitToSequence<axis=1>(x, #2)  y = SequenceAt(s, #2)"),
    "sizes": Row("Split SequenceConstruct SequenceAt", "s = SplitToSequence<axis=1>(x, [1, 4])  y = SequenceAt(s, #1)"),
    "dynamic axis": Row(KEEPS, "s = SplitToSequence(x, #2)  y = SequenceAt(s, #0)"),
    "drops the axis": Row(KEEPS, "s = SplitToSequence<axis=1,keepdims=0>(x)  y = SequenceAt(s, #0)"),
    "read whole": Row(KEEPS, "s = SplitToSequence<axis=1>(x, #2)  y = ConcatFromSequence<axis=1>(s)"),
    "2 is fed": Row(KEEPS, like="chunks", fed="#2"),
    "the shape of x is unknown": Row(KEEPS, like="chunks", shapeless="x"),
    "one by one": Row("Split SequenceConstruct SequenceAt", {"(x, #2)": "(x)"}, like="chunks"),
    "an empty item": Row(KEEPS, {"[1, 4]": "[0, 1, 4]"}, like="sizes"),
    "too many items": Row(KEEPS, "s = SplitToSequence(x)  y = SequenceAt(s, #0)", inputs="float[300] x"),
    "out of range": Row(KEEPS, "s = SplitToSequence(x)  y = SequenceAt(s, #2)", inputs="float[2] x"),
    "no such axis": Row(
        KEEPS, "s = SplitToSequence<axis=3>(x)  y = SequenceAt(s, #0)", inputs="float[2] x", broken=True
    ),
    "the sizes leave a rest": Row(
        KEEPS, "s = SplitToSequence(x, [1, 2])  y = SequenceAt(s, #0)", inputs="float[5] x", broken=True
    ),
}


@table(Graph(X), SPLIT_WITHOUT_SEQUENCE_ROWS)
def test_split_without_sequence(row):
    row.check("split-without-sequence")
