"""Shapes through branches and loops."""

from __future__ import annotations

from typing import TYPE_CHECKING

from progopt.optimizers.ir import ABSENT, Block, Op, Value
from progopt.optimizers.ir.dims import at_least, unknown_size
from progopt.optimizers.onnx.facts.shapes.inference import Fact, Impossible, fact_of, infers, join
from progopt.optimizers.onnx.model.op_sets import REDUCTIONS, VIEWS
from progopt.optimizers.onnx.model.operands import elements, ints, rank
from progopt.optimizers.onnx.model.semantics import onnx_dialect
from progopt.optimizers.onnx.model.types import BOOL, INT64

if TYPE_CHECKING:
    from progopt.optimizers.onnx.facts.shapes.analysis import Analysis

_SHAPED_BY_ALL = ("Range", "ConstantOfShape", "If")
_SHAPED_BY_VALUES = frozenset(
    [*_SHAPED_BY_ALL, *REDUCTIONS, *VIEWS, "Expand", "Tile", "Slice", "Split", "Pad", "Resize", "TopK", "OneHot"]
)


def branches_of(op: Op) -> tuple[Block, Block]:
    return op.attrs["then_branch"], op.attrs["else_branch"]


def taken_branch(op: Op) -> Block | None:
    """The branch that runs on every accepted input: by the condition, or because the other one fails."""
    condition = ints(op.inputs[0])
    if condition and len(condition) == 1:
        return branches_of(op)[0 if condition[0] else 1]
    analysis = onnx_dialect(op.block.program).analysis
    viable = [body for body in branches_of(op) if not analysis or body not in analysis.doomed]
    return viable[0] if len(viable) == 1 else None


@infers("If")
def branch(op: Op, analysis: Analysis) -> list[Fact]:
    taken = analysis.forced.get(op) or taken_branch(op)
    results, failure = [], None
    for body in branches_of(op):
        if body.inputs or len(body.outputs) != len(op.outputs):
            raise Impossible("its branches do not fit its outputs")
        fault = analysis.infer_block(body, [])
        if taken in (None, body):
            failure = failure or fault
            results += [] if fault else [[fact_of(value) for value in body.outputs]]
    if not results:
        raise Impossible(f"{failure[0].label} in its branch fails: {failure[1]}" if failure else "")
    return results[0] if len(results) == 1 else list(map(join, *results))


@infers("Loop")
def loop(op: Op, analysis: Analysis) -> list[Fact]:
    body: Block = op.attrs["body"]
    initial = op.inputs[2:]
    if len(body.inputs) != len(op.inputs) or len(body.outputs) != len(op.outputs) + 1 or len(initial) > len(op.outputs):
        raise Impossible("its body does not fit its inputs and outputs")
    counters = [Fact(INT64, () if body.inputs[0].shape == () else None), Fact(BOOL)]
    carried = [Fact(value.dtype, value.dims) for value in initial]
    starts = [value.dims for value in initial]
    while not analysis.is_exhausted:  # Start from the first iteration's shapes, and give up each that the body changes.
        with analysis.trial():
            analysis.infer_block(body, counters + carried)
        widened = list(map(_widened, starts, carried, map(fact_of, body.outputs[1:])))
        if all(new.dims == old.dims for new, old in zip(widened, carried, strict=True)):
            break
        carried = widened
    else:
        carried = [Fact(fact.dtype) for fact in carried]
    analysis.infer_block(body, counters + carried)
    if not _runs_at_least_once(op):
        for rows, row in zip(op.outputs[len(initial) :], body.outputs[1 + len(initial) :], strict=True):
            if rows.uses and not _is_fully_declared(row):
                _keep_as_obscure(row, analysis)
    # A size that varies must not be mistaken for the one that the body saw.
    final = [join(fact_of(value), fact) for value, fact in zip(initial, carried, strict=True)]
    return final + [Fact(value.dtype) for value in body.outputs[1 + len(initial) :]]


def _runs_at_least_once(loop: Op) -> bool:
    known = (elements(value) for value in loop.inputs[:2] if value is not ABSENT)
    return all(numbers and at_least(numbers[0], 1) for numbers in known)


def _is_fully_declared(row: Value) -> bool:
    """Whether its declaration has every size that could come to be known."""
    if row.dims is None or row.shape is None:
        return row.dims is None
    return all(
        isinstance(said, int) or not isinstance(dim, int) for said, dim in zip(row.shape, row.dims, strict=False)
    )


def _keep_as_obscure(row: Value, analysis: Analysis) -> None:
    """After no trip, onnxruntime shapes a scan output by what it can infer of a row, with 0 for each other size.

    It could infer more once sizes are folded, so the ops that compute or read them on the way there are left alone.
    """
    pending, seen, obscuring = [row], {row}, []
    while pending:
        value = pending.pop()
        if (op := value.producer) is None or _is_fully_declared(value):
            continue
        sizes = [size for size in op.inputs[0 if op.kind in _SHAPED_BY_ALL else 1 :] if _is_computed_size(size)]
        if op.blocks or (sizes and op.kind in _SHAPED_BY_VALUES):
            obscuring += [op, *(writer for size in sizes for writer in size.writers)]
        # Outside the body only as far as the shape is the same, or a whole model would be left alone for one loop.
        earlier = [
            each for each in op.inputs if each not in seen and (op.block is row.block or each.dims == value.dims)
        ]
        pending += earlier
        seen.update(earlier)
    for op in obscuring:
        analysis.leave_alone(op)


def _is_computed_size(value: Value) -> bool:
    return value is not ABSENT and not value.constant


def _widened(start: tuple[object, ...] | None, assumed: Fact, result: Fact) -> Fact:
    if start is None or assumed.dims is None or result.dims is None or len(result.dims) != len(start):
        return Fact(assumed.dtype)
    sizes = zip(start, assumed.dims, result.dims, strict=True)
    return Fact(assumed.dtype, tuple(unknown_size() if first == now != then else now for first, now, then in sizes))


@infers("Scan")
def scan(op: Op, analysis: Analysis) -> list[Fact]:
    body: Block = op.attrs["body"]
    states = len(op.inputs) - op.attrs["num_scan_inputs"]
    if analysis.dialect.opset < 9 or len(body.inputs) != len(op.inputs) or not 0 <= states <= len(op.outputs):
        analysis.infer_block(body, [])
        return []
    given = [Fact(value.dtype, value.dims) for value in op.inputs[:states]]  # A state must keep its shape.
    axes = op.attrs.get("scan_input_axes") or (0,) * (len(op.inputs) - states)
    for value, axis in zip(op.inputs[states:], axes, strict=True):
        place = axis % (rank(value) or 1)
        given.append(Fact(value.dtype, value.dims[:place] + value.dims[place + 1 :] if value.dims else None))
    analysis.infer_block(body, given)
    return given[:states] + [Fact(value.dtype) for value in body.outputs[states:]]
