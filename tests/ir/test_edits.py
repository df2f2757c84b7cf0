import pytest

from progopt.optimizers.errors import UsageError
from tests.onnx.harness import load, parse

MISTAKES = {
    "an index for an op": (lambda block: block.remove_op(0), "takes an op"),
    "a value for a name": (lambda block: block.remove_var(block.vars["t"]), "by its name"),
    "another case": (lambda block: block.remove_var("T"), "Did you mean 't'"),
    "a variable in use": (lambda block: block.remove_var("t"), "still used by Relu that writes 'y', Neg"),
    "an empty name": (lambda block: block.rename_var("t", ""), "is empty"),
    "a taken name": (lambda block: block.rename_var("t", "x"), "is taken"),
}


@pytest.mark.parametrize(("edit", "message"), MISTAKES.values(), ids=list(MISTAKES))
def test_a_wrong_edit_is_refused_and_changes_nothing(edit, message):
    block = load(parse("g (float[N] x) => (float[N] y) { t = Neg(x)  y = Relu(t) }")).main
    with pytest.raises(UsageError, match=message):
        edit(block)
    assert (list(block.vars), len(block.ops)) == (["x", "t", "y"], 2)
