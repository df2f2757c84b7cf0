"""Dim names that are formulas of others, as `past + length` is."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Mapping

_LONGEST = 200  # Characters. A name comes from the model, and must not exhaust the parser.
_OPERATORS: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


def names_in(name: object) -> list[str]:
    """The names that a formula is made of. Empty, if it is no formula."""
    formula = _parse(name)
    return [node.id for node in ast.walk(formula) if isinstance(node, ast.Name)] if formula else []


def with_sizes(name: str, sizes: Mapping[str, int]) -> int | str:
    """What a formula comes to with these sizes: a size, another name, or a shorter formula."""
    if (formula := _parse(name)) is None or sizes.keys().isdisjoint(names_in(name)):
        return name
    result = _simplified(formula, sizes)
    if isinstance(result, int):
        return result if 0 <= result < 1 << 63 else name
    return ast.unparse(result)


def _parse(name: object) -> ast.BinOp | None:
    if not isinstance(name, str) or len(name) > _LONGEST or not all(c.isalnum() or c in "_ +-*/()" for c in name):
        return None
    try:
        formula = ast.parse(name.strip(), mode="eval").body
    except SyntaxError:
        return None
    return formula if isinstance(formula, ast.BinOp) and _is_arithmetic(formula) else None


def _is_arithmetic(node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp):
        return type(node.op) in _OPERATORS and _is_arithmetic(node.left) and _is_arithmetic(node.right)
    return isinstance(node, ast.Name) or (isinstance(node, ast.Constant) and type(node.value) is int)


def _simplified(node: ast.expr, sizes: Mapping[str, int]) -> int | ast.expr:
    if isinstance(node, ast.Name):
        return sizes.get(node.id, node)
    if not isinstance(node, ast.BinOp):
        return int(ast.literal_eval(node))
    left, right, kind = _simplified(node.left, sizes), _simplified(node.right, sizes), type(node.op)
    if isinstance(left, int) and isinstance(right, int) and (right or kind is not ast.FloorDiv):
        return _OPERATORS[kind](left, right)
    neutral = 0 if kind in (ast.Add, ast.Sub) else 1
    if right == neutral or (left == neutral and kind in (ast.Add, ast.Mult)):
        return left if right == neutral else right
    first, second = (ast.Constant(side) if isinstance(side, int) else side for side in (left, right))
    return ast.BinOp(first, node.op, second)
