import pytest

from progopt.optimizers.ir.formulas import with_sizes

SAME = ["b + c", "a - 9", "a ** 2", "f(a)", "a +", "a.b + 1", "a / 2", "(" * 500 + "a + 1" + ")" * 500]
CASES = {"a+zero": 4, "2*(a + 1)//3": 3, "zero + b": "b", "zero - b": "0 - b", "b*a": "b * 4", "a//zero": "4 // 0"}


@pytest.mark.parametrize(("name", "expected"), [*CASES.items(), *zip(SAME, SAME, strict=True)])
def test_a_formula_follows_its_terms(name, expected):
    assert with_sizes(name, {"a": 4, "zero": 0}) == expected
