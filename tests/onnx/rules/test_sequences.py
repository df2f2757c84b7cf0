from tests.onnx.harness import KEEPS
from tests.onnx.tables import Graph, Row, table

X, PAIR = "float[N,5] x", "float[N,2] x, float[N,2] z"
LISTED = "s = SequenceConstruct(x, z)"

PICK_FROM_SEQUENCE_ROWS = {
    "from the end": Row("Relu", f"{LISTED}  t = SequenceAt(s, #-1)  y = Relu(t)"),
    "appended": Row("Relu", f"{LISTED}  u = SequenceInsert(s, x)  t = SequenceAt(u, #2)  y = Relu(t)"),
    "inserted in front": Row(KEEPS, f"{LISTED}  u = SequenceInsert(s, z, #0)  y = SequenceAt(u, #0)"),
    "fed position": Row(KEEPS, f"{LISTED}  y = SequenceAt(s, i)", inputs=f"{PAIR}, int64 i"),
}


@table(Graph(PAIR), PICK_FROM_SEQUENCE_ROWS)
def test_pick_from_sequence(row):
    row.check("pick-from-sequence")


CONCAT_LISTED_ITEMS_ROWS = {
    "concat": Row("Concat", f"{LISTED}  y = ConcatFromSequence<axis=1>(s)"),
    "stack": Row(KEEPS, f"{LISTED}  y = ConcatFromSequence<axis=1,new_axis=1>(s)"),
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
}


@table(Graph(X), SPLIT_WITHOUT_SEQUENCE_ROWS)
def test_split_without_sequence(row):
    row.check("split-without-sequence")
