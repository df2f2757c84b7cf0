from tests.onnx.harness import KEEPS
from tests.onnx.tables import Graph, Row, table

LAYER = Graph(
    "float[4,2,3] x",
    "float[1,8,3] w = {...}, float[1,8,2] r = {...}, float[1,2,2] ones = {1, 1, 1, 1}",
    'z = ConstantOfShape([2, 2, 2])  h, c = Split(z)  y = LSTM<hidden_size = 2>(x, w, r, "", "", h, c)',
)


@table(LAYER, {
    "both states":     Row("LSTM"),
    "only the hidden": Row("LSTM", {", h, c)": ", h)"}),
    "with peepholes":  Row("LSTM", {", h, c)": ", h, c, p)", "<float": "<float[1,6] p = {...}, float"}),
    "GRU":             Row("GRU", {"LSTM": "GRU", ", h, c)": ", h)", "[1,8,": "[1,6,"}),
    "a cell of ones":  Row(KEEPS, {", h, c)": ", h, ones)"}),
    "portable":        Row(KEEPS, target="portable"),
    "no state":        Row(KEEPS, {', "", "", h, c)': ")"}),
})  # fmt: skip
def test_drop_zero_state(row):
    row.check("drop-zero-state")
