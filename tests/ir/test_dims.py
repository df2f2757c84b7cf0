import itertools
import random

import pytest

from progopt.optimizers.ir import dims as algebra
from tests.onnx.inferred import evaluate

GRID = list(itertools.product([0, 1, 2, 3, 7, 12], repeat=2))


def random_expression(rng, sizes, depth):
    """A dim, and the same expression as a function of numbers."""
    if not depth:
        index, number = rng.randrange(3), rng.randint(-3, 6)
        return (sizes[index], lambda at: at[index]) if index < 2 else (number, lambda at: number)
    (a, f), (b, g), divisor = *(random_expression(rng, sizes, rng.randrange(depth)) for _ in "ab"), rng.randint(1, 4)
    return rng.choice(
        [
            (a + b, lambda at: f(at) + g(at)),
            (a - b, lambda at: f(at) - g(at)),
            (a * b, lambda at: f(at) * g(at)),
            (algebra.minimum(a, b), lambda at: min(f(at), g(at))),
            (algebra.maximum(a, b), lambda at: max(f(at), g(at))),
            (algebra.floor_divide(a, divisor), lambda at: f(at) // divisor),
        ]
    )


@pytest.mark.parametrize("seed", range(8))
def test_what_the_algebra_claims_holds_for_numbers(seed):
    rng = random.Random(seed)
    for _ in range(120):
        lows = rng.randrange(2), 0
        sizes = [algebra.input_size(name, low) for name, low in zip("nm", lows, strict=True)]
        (a, f), (b, g) = (random_expression(rng, sizes, 3) for _ in "ab")
        is_at_least, differs, quotient = algebra.at_least(a, b), algebra.differ(a, b), algebra.divide_exactly(a, b)
        low, high = algebra.bounds(a)
        for at in (at for at in GRID if at[0] >= lows[0]):
            known = {size.atom: number for size, number in zip(sizes, at, strict=True)}
            assert evaluate(a, known) == f(at)
            assert low <= f(at) <= high
            assert not is_at_least or f(at) >= g(at)
            assert not differs or f(at) != g(at)
            assert quotient is None or evaluate(quotient, known) * g(at) == f(at)


def test_equal_sizes_have_one_form():
    n = algebra.input_size("n")
    assert algebra.floor_divide(algebra.floor_divide(n + 1, 2) + 1, 2) == algebra.floor_divide(n + 3, 4)
    assert algebra.divide_exactly(2 * n * n + n - 1, n + 1) == 2 * n - 1
    assert algebra.broadcast_dim(n, algebra.minimum(n, 512)) == n


def test_unknown_sizes_are_not_equal():
    n, m = algebra.input_size("n"), algebra.input_size("n")
    assert n != m
    assert not algebra.differ(n, m)
    assert algebra.broadcast_dim(n, m) not in (n, m)
    assert algebra.broadcast_dim(2, 3) is None


def test_an_assumption_reaches_the_input_size():
    n = algebra.input_size("n")
    algebra.assume_at_least(algebra.floor_divide(n + 1, 2), 2)
    assert algebra.bounds(n)[0] == 3
