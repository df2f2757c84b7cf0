"""Finds the guards in a module's source, and compiles it so that each of them can be switched off.

A guard is the condition of an early return, of a `continue` or `break`, of `result if ... else None`, of the last `if`
before a function gives up, of a comprehension or of a pattern's `.where`; and each operand of an `and` or an `or`.
"""

import ast
import hashlib
from dataclasses import dataclass
from pathlib import Path
from types import CodeType

SWITCH = "__guard__"  # The compiled module calls this with a guard's key and its value, and goes on with the answer.


@dataclass(frozen=True)
class Guard:
    key: str  # Stays the same until the function around the guard changes.
    path: Path
    line: int
    function: str
    text: str
    without: bool  # What the condition is once the guard has been removed.


def instrument(path: Path) -> tuple[CodeType, list[Guard]]:
    module, guards = ast.parse(path.read_bytes()), []
    for statement in module.body:
        sites = _sites(statement)
        digest = hashlib.sha256(f"{path.name}{ast.dump(statement)}".encode()).hexdigest()[:12]
        name, keys = getattr(statement, "name", "(module)"), dict[ast.expr, str]()
        for node in sorted(sites, key=lambda node: (node.lineno, node.col_offset)):
            keys[node] = f"{digest}.{len(keys)}"
            guards.append(Guard(keys[node], path, node.lineno, name, ast.unparse(node), sites[node]))
        _Switches(keys).visit(statement)
    return compile(ast.fix_missing_locations(module), path, "exec"), guards


class _Switches(ast.NodeTransformer):
    def __init__(self, keys: dict[ast.expr, str]) -> None:
        self._keys = keys

    def visit(self, node: ast.AST) -> ast.AST:
        self.generic_visit(node)
        if not (isinstance(node, ast.expr) and node in self._keys):
            return node
        call = ast.Call(ast.Name(SWITCH, ast.Load()), [ast.Constant(self._keys[node]), node], [])
        return ast.copy_location(call, node)


def _sites(statement: ast.stmt) -> dict[ast.expr, bool]:
    """Each guard, and the value that it has once it is removed."""
    sites: dict[ast.expr, bool] = {}

    def add(condition: ast.expr, without: bool) -> None:
        if isinstance(condition, ast.UnaryOp) and isinstance(condition.operand, ast.BoolOp):
            add(condition.operand, not without)
        # `a or b` is lost with its operands, which count themselves. `a and b` can be lost as a whole too.
        elif not (isinstance(condition, ast.BoolOp) and isinstance(condition.op, ast.And) == without):
            sites.setdefault(condition, without)

    functions = [node for node in ast.walk(statement) if isinstance(node, ast.FunctionDef | ast.Lambda)]
    results = [result for function in functions for result in _results(function)]
    for node in (node for function in functions for node in ast.walk(function)):
        match node:
            case ast.BoolOp() if not _is_literal(node.values[-1]):  # `axes or ()` is a default.
                for operand in node.values[: -1 if node in results else None]:
                    add(operand, isinstance(node.op, ast.And))
            case ast.IfExp() if _gives_up(node.body) != _gives_up(node.orelse):
                add(node.test, _gives_up(node.orelse))
            case ast.comprehension():
                for condition in node.ifs:
                    add(condition, True)
            case ast.FunctionDef() | ast.For() | ast.While() | ast.If() | ast.With():
                for condition, without in _exits(node.body):
                    add(condition, without)
    for node in ast.walk(statement):
        # numpy's `where` is called with three arguments.
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "where" and len(node.args) == 1:
            test = node.args[0] = _as_lambda(node.args[0])
            add(test.body, True)
    return sites


def _results(function: ast.FunctionDef | ast.Lambda) -> list[ast.expr | None]:
    """What a function that is no test returns. In `return found and build(found)`, only `found` is a guard."""
    if isinstance(function, ast.Lambda) or (function.returns and ast.unparse(function.returns) == "bool"):
        return []
    return [node.value for node in ast.walk(function) if isinstance(node, ast.Return)]


def _exits(block: list[ast.stmt]) -> list[tuple[ast.expr, bool]]:
    found = []
    for index, statement in enumerate(block):
        if not isinstance(statement, ast.If) or statement.orelse:
            continue
        last = statement.body[-1]
        if not _gives_up(last) and all(map(_gives_up, block[index + 1 :])):
            found.append((statement.test, True))
        elif isinstance(last, ast.Return | ast.Continue | ast.Break | ast.Raise):
            found.append((statement.test, False))
    return found


def _gives_up(node: ast.AST | None) -> bool:
    match node:
        case ast.Return(value):
            return _gives_up(value)
        case ast.Constant(value):
            return value is None or value is False
        case ast.List(items) | ast.Tuple(items):
            return not items
    return node is None or isinstance(node, ast.Continue | ast.Break | ast.Raise)


def _is_literal(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant | ast.List | ast.Tuple | ast.Dict | ast.Set)


def _as_lambda(test: ast.expr) -> ast.Lambda:
    if isinstance(test, ast.Lambda):
        return test
    [statement] = ast.parse(f"lambda value: ({ast.unparse(test)})(value)").body
    assert isinstance(statement, ast.Expr)
    assert isinstance(statement.value, ast.Lambda)
    return ast.increment_lineno(statement.value, test.lineno - 1)
