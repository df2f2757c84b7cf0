from dataclasses import replace

import numpy as np
import pytest
from onnx import helper, numpy_helper

from progopt.optimizers import targets
from progopt.optimizers.rewriter import Settings
from tests.onnx.harness import KEEPS, check_rule, optimize
from tests.onnx.tables import Row

TIED = "g (int64[N] x) => (float[] y) { e = Gather(table, x)  y = MatMul(e, head) }"


def tied(row, rows=128, change=0):
    table = np.random.default_rng(0).integers(-9, 9, (rows, 64)).astype(np.float32)  # Their sums are exact.
    head = table.T.copy()
    head[3, 100] += change
    model = replace(row, base=TIED).model()
    model.graph.initializer.extend([numpy_helper.from_array(table, "table"), numpy_helper.from_array(head, "head")])
    return model


CASES = {
    "an output matrix": (Row("Gather Transpose MatMul"), {}),
    "in a branch": (Row("Gather If Transpose MatMul", nested=1), {}),
    "before a quantizer": (Row(KEEPS, quantized=True), {}),
    "one element differs": (Row(KEEPS), {"change": 1}),
    "not worth an op": (Row(KEEPS), {"rows": 127}),
    "the copy is an output": (Row(KEEPS, output="head"), {}),
    "the table is overridable": (Row(KEEPS, {"x) =>": "x, float[128,64] table) =>"}), {}),
    "a Gemm for portable": (Row("Gather Gemm", target="portable"), {}),
    "a Gemm already, for portable": (Row("Gather Gemm", {"MatMul": "Gemm"}, target="portable", opset=13), {}),
    "fixed rows for portable": (Row("Gather Reshape Gemm Reshape", {"[N]": "[2,3]"}, target="portable"), {}),
    "sequences for portable": (
        Row("Gather Reshape Gemm Shape Slice Concat Reshape", {"[N]": "[B,S]"}, target="portable"),
        {},
    ),
    "sequences at opset 13": (Row("Gather Transpose MatMul", {"[N]": "[B,S]"}, opset=13), {}),
    "sequences at opset 13 for portable": (Row(KEEPS, {"[N]": "[B,S]"}, target="portable", opset=13), {}),
    "any rank for portable": (Row(KEEPS, shapeless="x", target="portable"), {}),
    "on the left for portable": (
        Row(KEEPS, {"x) =>": "x, float[128,2] z) =>", "(e, head)": "(head, z)"}, target="portable"),
        {},
    ),
    "the table is unread": (Row(KEEPS, {"int64[N] x": "float[N,64] e", "e = Gather(table, x)": ""}), {}),
}


@pytest.mark.parametrize(("row", "options"), CASES.values(), ids=list(CASES))
def test_share_transposed_weights(row, options):
    settings = Settings(target=targets.find(row.target or "fewest-ops"))
    check_rule("share-transposed-weights", tied(row, **options), row.expected, settings=settings)


def test_a_table_that_a_later_node_holds_moves_to_the_front():
    first = {"e = Gather(table, x)": "i = Gather(ones, x)", "head) }": "head)  z = Gather(table, x) }", "(e, ": "(i, "}
    model = tied(Row("", first, output="z"))
    model.graph.initializer.append(numpy_helper.from_array(np.ones((3, 64), np.float32), "ones"))
    model.graph.node.insert(2, helper.make_node("Constant", [], ["table"], value=model.graph.initializer.pop(0)))
    check_rule("share-transposed-weights", model, "Gather Transpose MatMul Gather")


def test_folding_does_not_store_the_copy_again():
    source = tied(Row("", {"[N]": "[B,S]"}))
    result, _ = optimize(source)
    assert result.ByteSize() < 0.6 * source.ByteSize()
    assert optimize(result) == (result, [])
