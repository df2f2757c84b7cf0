import pytest

from progopt.exporter.options.names import comma_parts, rejoin_names

KNOWN = {"a", "b", "a,b", "x[1,2,2]", "f(a, b)"}


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        (["a,b"], ["a", "b"]),
        (["b, a,", "b"], ["b", "a"]),
        (["x[1,2,2]"], ["x[1,2,2]"]),
        (["a, f(a, b),x[1,2,2]"], ["a", "f(a, b)", "x[1,2,2]"]),
        (["a,typo"], ["a", "typo"]),
    ],
)
def test_a_list_is_read_by_the_names_that_exist(typed, expected):
    assert rejoin_names([part for item in typed for part in comma_parts(item)], KNOWN) == expected
