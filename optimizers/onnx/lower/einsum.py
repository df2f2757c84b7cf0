"""Einsum, as Transpose, MatMul and ReduceSum. No Reshape is needed, so sizes may be free."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from progopt.optimizers.ir import Op, Value
from progopt.optimizers.onnx.emit import build
from progopt.optimizers.onnx.lower.words import lowers, rank_of, total
from progopt.optimizers.onnx.model.types import is_plain_number
from progopt.optimizers.rewriter import Rewriter


class _Term(NamedTuple):
    value: Value
    letters: str


@lowers("Einsum", exact=False)
def lower_einsum(op: Op, rw: Rewriter) -> Value | None:
    """Einsum -> Transpose, MatMul, ReduceSum"""
    left, arrow, result = op.attrs["equation"].replace(" ", "").partition("->")
    given = left.split(",")
    if len(given) != len(op.inputs) or not is_plain_number(op.output.dtype):
        return None
    dots = [
        rank_of(value) - len(text) + 3 if "..." in text else 0 for value, text in zip(op.inputs, given, strict=True)
    ]
    unnamed = "".join(map(chr, range(0x100, 0x100 + max(dots))))
    terms = [
        _Term(value, text.replace("...", unnamed[len(unnamed) - count :]))
        for value, text, count in zip(op.inputs, given, dots, strict=True)
    ]
    if any(not len(set(term.letters)) == len(term.letters) == rank_of(term.value) for term in terms):  # A diagonal.
        return None
    once = sorted(letter for letter, count in Counter(left).items() if count == 1 and letter.isalpha())
    result = (result if arrow else "..." + "".join(once)).replace("...", unnamed)
    done = terms[0]
    for index, term in enumerate(terms[1:], 2):
        done = _product(rw, done, term, result + "".join(later.letters for later in terms[index:]))
    return _arranged(rw, _summed(rw, done, result), result)


def _summed(rw: Rewriter, term: _Term, kept: str) -> _Term:
    axes = [axis for axis, letter in enumerate(term.letters) if letter not in kept]
    value = total(rw, term.value, axes, keepdims=0) if axes else term.value
    return _Term(value, "".join(letter for letter in term.letters if letter in kept))


def _arranged(rw: Rewriter, term: _Term, order: str) -> Value:
    """With an axis of size 1 for each letter that it does not have."""
    moved = build.transpose(rw, term.value, [term.letters.index(letter) for letter in order if letter in term.letters])
    return build.unsqueeze(rw, moved, [axis for axis, letter in enumerate(order) if letter not in term.letters])


def _product(rw: Rewriter, a: _Term, b: _Term, kept: str) -> _Term:
    a, b = _summed(rw, a, kept + b.letters), _summed(rw, b, kept + a.letters)
    letters = "".join(dict.fromkeys(a.letters + b.letters))
    sizes = [dict(zip(term.letters, term.value.dims or (), strict=False)) for term in (a, b)]
    # MatMul does not broadcast the axis that it sums over.
    summed = [each for each in letters if each not in kept and sizes[0].get(each, -1) == sizes[1].get(each)]
    if not summed:
        return _Term(rw.op("Mul", _arranged(rw, a, letters), _arranged(rw, b, letters)), letters)
    inner = summed[-1]
    row = next((each for each in reversed(a.letters) if each not in b.letters), "<")
    column = next((each for each in reversed(b.letters) if each not in a.letters), ">")
    batch = "".join(each for each in letters if each not in (inner, row, column))
    y = rw.op("MatMul", _arranged(rw, a, batch + row + inner), _arranged(rw, b, batch + inner + column))
    order = batch + row + column
    unit_axes = [axis for axis, letter in enumerate(order) if letter in "<>"]
    return _Term(build.squeeze(rw, y, unit_axes), order.replace("<", "").replace(">", ""))
