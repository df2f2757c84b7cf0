from dataclasses import replace

import numpy as np
import pytest
from onnx import helper, numpy_helper

from progopt.optimizers import targets
from progopt.optimizers.ir import ArrayTensor
from progopt.optimizers.onnx.rules import weights as weight_rules
from progopt.optimizers.rewriter import Settings
from tests.onnx.harness import KEEPS, check_rule, optimize, parse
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
    "fixed rows at opset 13 for portable": (Row(KEEPS, {"[N]": "[2,3]"}, target="portable", opset=13), {}),
    "a scaled Gemm for portable": (Row("Gather Gemm", {"MatMul": "Gemm<alpha = 2.0>"}, target="portable"), {}),
    "the table is unread": (Row(KEEPS, {"int64[N] x": "float[N,64] e", "e = Gather(table, x)": ""}), {}),
}


@pytest.mark.parametrize(("row", "options"), CASES.values(), ids=list(CASES))
def test_share_transposed_weights(row, options):
    settings = Settings(target=targets.find(row.target or "fewest-ops"))
    check_rule("share-transposed-weights", tied(row, **options), row.expected, settings=settings)


WIDE = np.random.default_rng(0).integers(-9, 9, (96, 128)).astype(np.float32)
SQUARE = WIDE[:, :96]
IN_A_BRANCH = (
    "If(c) <then_branch = p () => (float[] u) { u = Neg(b) }, else_branch = q () => (float[] v) { v = Neg(x) }>"
)
PAIRS = {
    "symmetric": ("y = MatMul(x, a)", [SQUARE + SQUARE.T]),
    "equal, not transposed": ("y = MatMul(x, a) z = MatMul(x, b)", [WIDE, WIDE]),
    "three axes": ("y = MatMul(x, a) z = Neg(b)", [WIDE[None], WIDE.T[None]]),
    "text": ("y = Neg(x) z = Identity(a)", [WIDE.astype(str).astype(object)]),
    "times itself": ("y = MatMul(a, a) z = Neg(b)", [SQUARE, SQUARE.T]),
    "integers, which Gemm lacks": ("y = MatMul(i, a) z = Neg(b)", [WIDE.astype(np.int32), WIDE.T.astype(np.int32)]),
    "the original is in a branch": (f"y = MatMul(x, a) z = {IN_A_BRANCH}", [WIDE, WIDE.T]),
}


@pytest.mark.parametrize(("ops", "weights"), PAIRS.values(), ids=list(PAIRS))
def test_weights_that_stay_for_portable(ops, weights):
    model = parse(f"g (float[2,96] x, int32[2,96] i, bool c) => (float[] y) {{ {ops} }}")
    model.graph.initializer.extend(map(numpy_helper.from_array, weights, "ab"))
    if (last := model.graph.node[-1]).op_type == "If":
        last.attribute[0].g.initializer.append(model.graph.initializer.pop())
    assert optimize(model, "share-transposed-weights", settings=Settings(target=targets.PORTABLE)) == (model, [])


@pytest.mark.parametrize(
    ("ops", "weight"),
    [("p = MatMul(x, a) q = Floor(p)", WIDE + 1), ("q = MatMul(i, a)", WIDE.astype(np.int32))],
    ids=["before a step", "integers"],
)
def test_a_pair_that_must_stay_does_not_keep_a_later_one(ops, weight):
    body = f"{ops} z = Neg(b) y = MatMul(x, c) w = Neg(d)"
    model = parse(f"g (float[2,96] x, int32[2,96] i) => (float[] y) {{ {body} }}")
    model.graph.initializer.extend(map(numpy_helper.from_array, [weight, weight.T, WIDE, WIDE.T], "abcd"))
    result, _ = optimize(model, "share-transposed-weights", settings=Settings(target=targets.PORTABLE))
    assert [weight.name for weight in result.graph.initializer] == ["a", "b", "d"]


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


def test_a_shared_transpose_is_not_folded_though_there_is_room():
    source = tied(Row("", {"y = MatMul(e, head)": "t = Transpose(table) y = MatMul(e, t)"}))
    source.graph.initializer.append(numpy_helper.from_array(np.zeros(1 << 21, np.float32), "room_to_grow"))
    check_rule("fold-constant-groups", source, KEEPS)


@pytest.mark.parametrize("order", ["abcdef", "afbcde", "fedcba"])
def test_a_pair_is_found_among_weights_that_begin_alike(order):
    others = [np.hstack([WIDE[:, :1], WIDE[:, 1:] + shift]) for shift in (1, 2, 3, 4)]
    weights = dict(zip("abcdef", [*others, WIDE.T, WIDE], strict=True))
    model = parse("g (float[2,96] x) => (float[] y) { y = MatMul(x, f) z = Sum(a, b, c, d) w = Neg(e) }")
    model.graph.initializer.extend(numpy_helper.from_array(weights[name], name) for name in order)
    result, _ = optimize(model, "share-transposed-weights")
    assert [weight.name for weight in result.graph.initializer] == list(order.replace("f", ""))


def test_of_two_weights_of_products_one_stays():
    model = parse("g (float[2,96] x) => (float[] y) { t = MatMul(x, a) y = MatMul(t, b) }")
    model.graph.initializer.extend(map(numpy_helper.from_array, [WIDE, WIDE.T], "ab"))
    result = check_rule("share-transposed-weights", model, "MatMul Gemm", settings=Settings(target=targets.PORTABLE))
    assert [weight.name for weight in result.graph.initializer] == ["a"]


@pytest.mark.parametrize("place", [None, (0, 0), (9, 1), (17, 10), (36, 10)], ids=str)
def test_every_piece_and_strip_of_a_pair_is_compared(place, monkeypatch):
    monkeypatch.setattr(weight_rules, "_COMPARED_BYTES", 400)
    monkeypatch.setattr(weight_rules, "_CACHED_BYTES", 100)
    tall = np.arange(37 * 11, dtype=np.float32).reshape(37, 11)
    wide = tall.T.copy()
    if place:
        tall[place] = -1
    assert weight_rules._is_transpose(ArrayTensor(tall), ArrayTensor(wide)) == (place is None)
