import pytest

from tests.onnx.harness import KEEPS
from tests.onnx.rules.tables import check_row, rows

X, PAIR = "float[N,5] x", "float[N,2] x, float[N,2] z"
LISTED = "s = SequenceConstruct(x, z)"

CASES = {
    "pick-from-sequence": {
        "from the end": ("Relu", PAIR, "", f"{LISTED}  t = SequenceAt(s, #-1)  y = Relu(t)"),
        "appended": ("Relu", PAIR, "", f"{LISTED}  u = SequenceInsert(s, x)  t = SequenceAt(u, #2)  y = Relu(t)"),
        "inserted in front": (KEEPS, PAIR, "", f"{LISTED}  u = SequenceInsert(s, z, #0)  y = SequenceAt(u, #0)"),
        "fed position": (KEEPS, f"{PAIR}, int64 i", "", f"{LISTED}  y = SequenceAt(s, i)"),
    },
    "concat-listed-items": {
        "concat": ("Concat", PAIR, "", f"{LISTED}  y = ConcatFromSequence<axis=1>(s)"),
        "stack": (KEEPS, PAIR, "", f"{LISTED}  y = ConcatFromSequence<axis=1,new_axis=1>(s)"),
    },
    "split-without-sequence": {
        "chunks": (
            "Split SequenceConstruct SequenceAt",
            X,
            "",
            "s = SplitToSequence<axis=1>(x, #2)  y = SequenceAt(s, #2)",
        ),
        "sizes": (
            "Split SequenceConstruct SequenceAt",
            X,
            "",
            "s = SplitToSequence<axis=1>(x, [1, 4])  y = SequenceAt(s, #1)",
        ),
        "dynamic axis": (KEEPS, X, "", "s = SplitToSequence(x, #2)  y = SequenceAt(s, #0)"),
        "drops the axis": (KEEPS, X, "", "s = SplitToSequence<axis=1,keepdims=0>(x)  y = SequenceAt(s, #0)"),
        "read whole": (KEEPS, X, "", "s = SplitToSequence<axis=1>(x, #2)  y = ConcatFromSequence<axis=1>(s)"),
    },
}


@pytest.mark.parametrize(("rule", "case"), rows(CASES))
def test_rule(rule, case):
    check_row(rule, case)
