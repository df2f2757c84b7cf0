import pytest

from progopt.optimizers.errors import UsageError
from tests.onnx.convert.support import convert, declared
from tests.onnx.harness import assert_same_outputs, assert_valid, op_types, optimize, parse

PAIR = "g (float[N,T] a, float[N,T] b) => (float[N,twice] y) { y = Concat<axis=1>(a, b) }"
CONV = """g (float[N,C,side,side] x) => (float[N,4,side,side] y) <float[4,3,3,3] w = {...}> {
    [stem] y = Conv(x, w) }"""
POSITIONS = """g (float[T] x) => (float[T,2] y) <float[99,2] table = {...}, int64 zero = {0}, int64 one = {1}> {
    n = Size(x)  r = Range(zero, n, one)  [lookup] y = Gather(table, r) }"""
OPEN = "g (float[N] x) => (int64[N,found] y) { y = NonZero(x) }"
DEFAULT = "g (float[N] x, float[M] d) => (float[N] y) <float[2] d = {1, 2}> { y = Add(x, d) }"
STEP = """g (float[past] cache, float[length] x, float["past + length"] mask) => (float["past + length"] y) {
    all = Concat<axis=0>(cache, x)  y = Mul(all, mask) }"""

# The model, --dim, --input-shape, and the shapes of its inputs and outputs afterwards.
PINS = {
    "one dim":               (PAIR, {"N": 2}, {}, "[2,T] [2,T] [2,twice]"),
    "all dims":              (PAIR, {"N": 2, "T": 3}, {}, "[2,3] [2,3] [2,6]"),
    "shape with shared dims": (PAIR, {}, {"a": (2, 3)}, "[2,3] [2,3] [2,6]"),
    "both, agreeing":        (PAIR, {"N": 2, "twice": 6}, {"b": (2, 3)}, "[2,3] [2,3] [2,6]"),
    "one name for two dims": (CONV, {}, {"x": (1, 3, 5, 8)}, "[1,3,5,8] [1,4,3,6]"),
    "misleading output name": (CONV, {"side": 5}, {}, "[N,C,5,5] [N,4,3,3]"),
    "last position":         (POSITIONS, {"T": 99}, {}, "[99] [99,2]"),
    "size that data decides": (OPEN, {"N": 3}, {}, "[3] [1,found]"),
    "stale output":          ("g (float[N] x) => (float[7,7] y) { y = Relu(x) }", {"N": 3}, {}, "[3] [3]"),
    "no declared rank":      ("g (float[] x) => (float[] y) { y = Relu(x) }", {}, {"x": (2, 3)}, "[2,3] [2,3]"),
    "formula":               (STEP, {"past": 2, "length": 3}, {}, "[2] [3] [5] [5]"),
    "formula, by shapes":    (STEP, {}, {"cache": (2,), "x": (3,)}, "[2] [3] [5] [5]"),
    "first step":            (STEP, {"past": 0}, {}, "[0] [length] [length] [length]"),
    "part of a formula":     (STEP, {"past": 2}, {}, "[2] [length] [2 + length] [2 + length]"),
    "formula overruled":     (STEP, {"past": 2, "length": 3, "past + length": 1}, {}, "[2] [3] [1] [5]"),
    "formula that is untrue": (STEP.replace("+ length", "+ 1"), {"past": 2, "length": 3}, {}, "[2] [3] [past + 1] [5]"),
    "unknown op":            ("g (float[N] x) => (float[N,K] y) { y = local.Op(x) }", {"N": 3}, {}, "[3] [3,K]"),
}  # fmt: skip

REFUSALS = {
    "unknown dim":         (PAIR, {"twise": 1}, {}, "Did you mean 'twice'"),
    "unknown input":       (PAIR, {}, {"aa": (1, 1)}, "Did you mean 'a'"),
    "no named dims":       ("g (float[?] x) => (float[?] y) { y = Relu(x) }", {"N": 1}, {}, "--input-shape"),
    "dim against shape":   (PAIR, {"N": 1}, {"a": (2, 3)}, "'N' cannot be both 1 .* and 2"),
    "shape against shape": (PAIR, {}, {"a": (2, 3), "b": (2, 4)}, "'T' cannot be both 3 .* and 4"),
    "output against input": (PAIR, {"T": 3, "twice": 5}, {}, "inputs make that size of 'y' 6"),
    "wrong rank":          (CONV, {}, {"x": (1, 3, 5)}, "Conv 'stem' cannot take it(.|\n)*rank 4, not 3"),
    "rank that ops take":  (OPEN, {}, {"x": (1, 3)}, "for NonZero .*rank 1, not 2"),
    "wrong channels":      (CONV, {"C": 4}, {}, "Conv 'stem' cannot take it\n.*4 and 3"),
    "too small":           (CONV, {"side": 2}, {}, "Conv 'stem' cannot take it\n.*smaller than its kernel"),
    "too long":            (POSITIONS, {"T": 100}, {}, "Gather 'lookup' cannot take it\n.*row 99 of 'table'"),
    "fixed size":          ("g (float[1,N] x) => (float[] y) { y = Relu(x) }", {}, {"x": (2, 3)}, "already fixed"),
    "against a default":   (DEFAULT, {"M": 1}, {}, r"default has the shape \[2\]"),
    "sequence":            ("g (seq(float[N]) s) => (int64 y) { y = SequenceLength(s) }", {}, {"s": (1,)}, "a tensor"),
}  # fmt: skip


@pytest.mark.parametrize(("model", "dims", "shapes", "expected"), PINS.values(), ids=list(PINS))
def test_inputs_and_outputs_get_true_shapes(model, dims, shapes, expected):
    result, program = convert(parse(model), "pin", dims, shapes)
    types = declared([*result.graph.input, *result.graph.output]).values()
    assert " ".join(text[text.index("[") :] for text in types) == expected
    assert {note.kind for note in program.notes} == {"pin"}
    assert_valid(result)


@pytest.mark.parametrize(("model", "dims", "shapes", "message"), REFUSALS.values(), ids=list(REFUSALS))
def test_refusal(model, dims, shapes, message):
    with pytest.raises(UsageError, match=message):
        convert(parse(model), "pin", dims, shapes)


def test_what_became_constant_is_folded():
    model = """g (float[N,T] x) => (float[T,N] y) <int64[2] swap = {1, 0}, float[N,T] t> {
        t = Relu(x)  s = Shape(t)  r = Gather(s, swap)  y = Reshape(t, r) }"""
    pinned, _ = convert(parse(model), "pin", {"N": 2, "T": 3}, {})
    assert declared(pinned.graph.value_info) == {"t": "float32[2,3]"}
    result, _ = optimize(pinned)
    assert sorted(op_types(result)) == ["Relu", "Reshape"]
    assert_same_outputs(pinned, result)


def test_earlier_failure_is_not_blamed_on_the_pin():
    model = parse("g (float[N,2] x, float[3] z) => (float[N,2] y) { y = Add(x, z) }")
    assert declared(convert(model, "pin", {"N": 1}, {})[0].graph.input)["x"] == "float32[1,2]"


def test_shape_that_the_input_has_changes_nothing():
    source = parse("g (float[2] x) => (float[2] y) { y = Relu(x) }")
    result, program = convert(source, "pin", {}, {"x": (2,)})
    assert result == source
    assert not program.notes
