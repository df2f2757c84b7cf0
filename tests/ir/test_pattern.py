import pytest

from progopt.optimizers.onnx.match.ops import Abs, Exp, X, Y
from progopt.optimizers.pattern import CONSTANT, Constant, Number, Ops
from tests.onnx.harness import load, parse
from tests.onnx.tables import model_text

CASES = {
    "commutes":             (Abs(X) + Y,            "a = Abs(x)  y = Add(z, a)",              {"x": "x", "y": "z"}),
    "Sub does not":         (Abs(X) - Y,            "a = Abs(x)  y = Sub(z, a)",              None),
    "a name twice":         (X * Abs(X),            "a = Abs(x)  y = Mul(x, a)",              {"x": "x"}),
    "two values":           (X * Abs(X),            "a = Abs(z)  y = Mul(x, a)",              None),
    "another reader":       (Exp(Abs(X)),           "y2 = Abs(x)  y = Exp(y2)",               None),
    "shared":               (Exp(Abs(X).shared),    "y2 = Abs(x)  y = Exp(y2)",               {"x": "x"}),
    "second alternative":   (Exp(X) | Abs(X),       "y = Abs(x)",                             {"x": "x"}),
    "a number":             (X * Number("n"),       "y = Mul(#2.5, x)",                       {"x": "x", "n": 2.5}),
    "nearly the number":    (X + 1,                 "y = Add(x, #1.000001)",                  None),
    "a number adds an axis": (X + 1,                "y = Add(x, wide)",                       None),
    "a constant":           (X + Constant("c"),     "y = Add(wide, x)",                       {"x": "x", "c": "wide"}),
    "more operands":        (Ops("Max")(X, Y),      "y = Max(x, z, z)",                       None),
    "any more operands":    (Ops("Max")(X, ...),    "y = Max(x, z, z)",                       {"x": "x"}),
    "a test":               (Abs(X.where(lambda value: value.constant)), "y = Abs(x)",        None),
}  # fmt: skip


@pytest.mark.parametrize(("pattern", "ops", "expected"), CASES.values(), ids=list(CASES))
def test_match(pattern, ops, expected):
    program = load(parse(model_text("float[3] x, float[3] z", "float[1,1] wide = {1}", ops)))
    program.dialect.analyze(program)
    found = pattern.match(program.main.vars["y"])
    assert (found and {name: getattr(thing, "name", thing) for name, thing in found.items()}) == expected


def test_the_kinds_of_the_operands_rule_a_match_out():
    pattern = Abs(X) + 1 | X * Exp(Y)
    assert pattern.admits("Add", frozenset(["Abs", CONSTANT]))
    assert not pattern.admits("Add", frozenset(["Exp", CONSTANT]))
    assert not pattern.admits("Mul", frozenset(["Abs", CONSTANT]))
