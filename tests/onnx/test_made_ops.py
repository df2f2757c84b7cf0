"""Edits that the opset or the runtime would not take, whichever rule makes them."""

from tests.onnx.harness import KEEPS
from tests.onnx.tables import Graph, Row, table

UNSQUEEZE = "u = Unsqueeze<axes = [0]>(a)"


@table(Graph("float[3] a, float[1,3] b", ops=f"{UNSQUEEZE}  y = Max(u, b)"), {
    "Max broadcasts":   Row("Max", opset=8),
    "but not at 7":     Row(KEEPS, opset=7),
    "nor does Sum":     Row(KEEPS, {"Max": "Sum"}, opset=7),
    "though Add does":  Row("Add", {"Max": "Add"}, opset=7),
})  # fmt: skip
def test_an_op_is_checked_against_its_schema(row):
    row.check("drop-broadcast-operand-expand")


@table(Graph("float[N] x", ops="n = Shape(x)  e = Expand(n, n)  y = Div(#100, e)", dtype="int64"), {
    "a divisor of 0 is expanded to nothing":  Row(KEEPS),
    "the same for Mod":                       Row(KEEPS, {"Div": "Mod"}),
    "the divisor is fixed": Row("Shape Div Expand", {"Div(#100, e)": "Div(e, #100)", "[N]": "[N,M]"}),
})  # fmt: skip
def test_an_expand_to_nothing_keeps_bad_numbers_from_an_op(row):
    row.check("expand-last")


@table(Graph("float[2,3] x", ops="s = SplitToSequence(x, #1)  y = SequenceAt(s, #1)"), {
    "keeps its axis":                  Row("Split SequenceConstruct SequenceAt"),
    "onnxruntime drops the axis":      Row(KEEPS, {"SplitToSequence": "SplitToSequence<keepdims = 0>"}),
})  # fmt: skip
def test_unbind(row):
    row.check("split-without-sequence")
