"""Ops on constants are computed now, as far as the growth budget allows."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from progopt.optimizers.ir import ABSENT, Op, Tensor, Value
from progopt.optimizers.ir.dims import static
from progopt.optimizers.onnx.emit.growth import OP_BYTES
from progopt.optimizers.onnx.folding.evaluate import evaluate, is_foldable, most_result_bytes, planned_bytes
from progopt.optimizers.onnx.rules.weights import is_tied_transpose
from progopt.optimizers.registry import Family, Phase, only_constants
from progopt.optimizers.rewriter import Rewriter
from progopt.optimizers.targets import Form

family = Family("constants", "onnx")

_SMALL_GROWTH = 2048


@family.rule("*", reading=only_constants)
def fold_constants(op: Op, rw: Rewriter) -> list[Value] | None:
    """f(constants) -> constant, where the file does not grow"""
    if not is_foldable(op, rw):
        return None
    data = {value: value.constant for value in op.inputs if value.constant}
    if static(op.output.dims) is None:  # Its operands may have become constants since the analysis.
        rw.dialect.annotate(op)
    room = OP_BYTES + sum(tensor.nbytes for value, tensor in data.items() if _is_read_only_by(value, {op}))
    if sum(planned_bytes(value) or 0 for value in op.outputs if value.uses) > room:
        return None
    results = evaluate(op, data, rw)
    if results is None or sum(tensor.nbytes for tensor in results.values()) > room:
        return None
    if _makes_bool_table(data.values(), results.values(), rw):
        return None
    return [rw.constant(results[value]) if value in results else value for value in op.outputs]


def _makes_bool_table(sources: Iterable[Tensor], results: Iterable[Tensor], rw: Rewriter) -> bool:
    """Where the target avoids those. One truth value throughout does not count, since other rules then drop it."""

    def has_table(tensors: Iterable[Tensor]) -> bool:
        return any(tensor.dtype.kind == "b" and tensor.size > 1 and tensor.uniform() is None for tensor in tensors)

    return not rw.target.allows(Form.BOOL_TABLE) and has_table(results) and not has_table(sources)


def _is_read_only_by(value: Value, ops: set[Op]) -> bool:
    return all(user in ops for user, _ in value.uses)


class _Group:
    """Connected ops that depend on constants alone."""

    def __init__(self) -> None:
        self.ops: list[Op] = []
        self.data: dict[Value, Tensor] = {}

    def results(self) -> list[Value]:
        members = set(self.ops)
        return [value for op in self.ops for value in op.outputs if not _is_read_only_by(value, members)]

    def growth(self, size_of: Callable[[Value], int | None]) -> int:
        members = set(self.ops)
        sources = {value: value.constant for op in self.ops for value in op.inputs}
        freed = sum(tensor.nbytes for value, tensor in sources.items() if tensor and _is_read_only_by(value, members))
        return sum(size_of(value) or 0 for value in self.results()) - freed - OP_BYTES * len(self.ops) // 2

    def actual_growth(self) -> int:
        return self.growth(lambda value: self.data[value].nbytes)

    def fold(self, rw: Rewriter) -> int:
        folded = 0
        for value in reversed(self.results()):
            folded += rw.replace(value, rw.constant(self.data[value]))
        return folded

    def evaluate(self, rw: Rewriter) -> bool:
        held = 0
        for op in self.ops:
            self.data.update({value: value.constant for value in op.inputs if value.constant})
            results = evaluate(op, self.data, rw)
            held += sum(tensor.nbytes for tensor in (results or {}).values() if not tensor.depth)
            if results is None or held > 4 * most_result_bytes(rw):
                return False
            self.data.update(results)
        sources = (tensor for value, tensor in self.data.items() if value.constant)
        return not _makes_bool_table(sources, (self.data[value] for value in self.results()), rw)


@family.whole_pass(Phase.FUSE)
def fold_constant_groups(rw: Rewriter) -> int:
    """Fold whole groups of ops on constants, some of which grow, within the growth budget."""
    share = rw.growth_allowance // 3
    groups = [group for group in _groups(rw) if group.growth(planned_bytes) <= 2 * share and group.evaluate(rw)]
    growths = [(group, group.actual_growth()) for group in groups]
    folded = sum(group.fold(rw) for group, growth in growths if growth <= 0)
    # A tier folds whole or not at all. Else a second export, with a fresh budget, would go on where this one stopped.
    for least, most, allowance in ((0, _SMALL_GROWTH, share), (_SMALL_GROWTH, 2 * share, 2 * share)):
        tier = [(group, growth) for group, growth in growths if least < growth <= most]
        total = sum(growth for _, growth in tier)
        if total <= allowance and rw.spend(total):
            folded += sum(group.fold(rw) for group, _ in tier)
    return folded


def _groups(rw: Rewriter) -> Iterable[_Group]:
    leaders: dict[Op | Value, Op | Value] = {}

    def leader(item: Op | Value) -> Op | Value:
        while (above := leaders.setdefault(item, item)) is not item:
            leaders[item] = leaders[above]
            item = above
        return item

    known: dict[Op, None] = {}
    for op in rw.program.walk():
        operands = [value for value in op.inputs if value is not ABSENT]
        if not all(value.constant or value.producer in known for value in operands):
            continue
        if not is_foldable(op, rw) or is_tied_transpose(op) or not any(value.uses for value in op.outputs):
            continue
        known[op] = None
        for value in operands:
            if value.constant is None:
                leaders[leader(value.writers[0])] = leader(op)
            elif value.constant.nbytes > OP_BYTES:  # It is freed only if all its readers fold.
                leaders[leader(value)] = leader(op)
    groups: dict[Op | Value, _Group] = {}
    for op in known:
        groups.setdefault(leader(op), _Group()).ops.append(op)
    return groups.values()
