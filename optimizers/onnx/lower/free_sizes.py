"""Spellings for a runtime that works out each size as a formula of the free ones, before it runs."""

from __future__ import annotations

import itertools

import numpy as np

from progopt.optimizers.ir import ABSENT, ArrayTensor, Op, Value, lazy
from progopt.optimizers.ir.declared import is_dim_name
from progopt.optimizers.ir.dims import Dim, at_least, atoms_of, divide_exactly, static
from progopt.optimizers.onnx.emit import build, views
from progopt.optimizers.onnx.facts.indices import linear
from progopt.optimizers.onnx.lower.resize import lower_resize
from progopt.optimizers.onnx.lower.words import (
    assume,
    calc,
    cast,
    concat,
    cut,
    dtype_of,
    family,
    lowers,
    rank_of,
    shape_of,
    size_of,
)
from progopt.optimizers.onnx.model.op_sets import MOVES, VIEWS
from progopt.optimizers.onnx.model.operands import axis_of, elements, ints, made_by, windows_of
from progopt.optimizers.onnx.model.records import declarations
from progopt.optimizers.onnx.model.types import FLOAT32, FLOAT64, INT64, declared_type, is_float
from progopt.optimizers.rewriter import Rewriter
from progopt.optimizers.targets.spellings import Spelling

_LOOK_BACK = 4


def _sizes(rw: Rewriter, x: Value, axes: list[int]) -> Value:
    return rw.op("Gather", rw.op("Shape", x), rw.ints(axes))


def _is_cropped(value: Value) -> bool:
    op = made_by(value, "Slice")
    return bool(op and len(op.inputs) > 2 and op.inputs[1].constant and not op.inputs[2].constant)


def _is_enlarged(value: Value, reach: int = _LOOK_BACK) -> bool:
    op = value.producer
    if op is None or not op.inputs or not reach:
        return False
    return op.kind in ("Resize", "Upsample", "ConvTranspose", "DepthToSpace") or _is_enlarged(op.inputs[0], reach - 1)


def _is_rounded(dim: Dim) -> bool:
    return any(atom.kind in ("floor", "scaled", "broadcast") for atom in atoms_of(dim))


@lowers("Concat", form=Spelling.UNPROVED_CONCAT)
def crop_before_concat(op: Op, rw: Rewriter) -> None:
    """Concat(upsampled, x) -> Concat(upsampled cut to the sizes of x, x), which cuts nothing where the source runs"""
    if any(value.dims is None or _is_cropped(value) for value in op.inputs):
        return
    model = next((value for value in reversed(op.inputs) if not _is_enlarged(value)), op.inputs[-1])
    axes = [
        axis
        for axis, sizes in enumerate(zip(*(value.dims or () for value in op.inputs), strict=True))
        if axis != axis_of(op, rank_of(model)) and len(set(sizes)) > 1 and any(map(_is_rounded, sizes))
    ]
    if axes:
        window = rw.ints([0] * len(axes)), _sizes(rw, model, axes), rw.ints(axes)
        rw.set_inputs([(op, index, rw.op("Slice", x, *window)) for index, x in enumerate(op.inputs) if x is not model])


@lowers("Gather", form=Spelling.FLATTENED_FREE_SIZES)
def look_up_mask_by_column(op: Op, rw: Rewriter) -> None:
    """Gather(Flatten(m), b * S + j) -> Gather(m, j, axis=1)"""
    flat, summed = made_by(op.inputs[0], *VIEWS), made_by(op.inputs[1], "Add")
    if not flat or not summed or op.attrs.get("axis", 0) or len(dims := flat.inputs[0].dims or ()) != 2 or static(dims):
        return
    if (flat.output.dims or ())[:1] != (dims[0] * dims[1],):
        return
    for columns, rows in (summed.inputs, summed.inputs[::-1]):
        formula, shape = linear(rows), rows.dims or ()
        is_each_row = formula and formula.offset == 0 and formula.strides[:1] == dims[1:] and shape[0] == dims[0]
        spans_one_row = columns.dims and (len(columns.dims) < len(shape) or columns.dims[0] == 1)
        if is_each_row and set(shape[1:]) <= {1} and spans_one_row and len(columns.dims or ()) <= len(shape):
            taken = rw.op("Gather", flat.inputs[0], columns, axis=1)
            if result := views.view(rw, taken, op.output.dims):
                assume(rw, op, result, "its attention mask covers every position that is looked up in it")
            return


@lowers("Flatten", form=Spelling.FLATTENED_FREE_SIZES)
def reshape_instead_of_flatten(op: Op, rw: Rewriter) -> Value | None:
    """Flatten(x) -> Reshape, where it merges several free sizes"""
    dims, axis = op.inputs[0].dims or (), op.attrs.get("axis", 1)
    is_product = any(sum(not isinstance(dim, int) for dim in part) > 1 for part in (dims[:axis], dims[axis:]))
    return views.reshape(rw, op.inputs[0], op.output.dims) if is_product else None


@lowers("Reshape", form=Spelling.UNPROVED_RESHAPE)
def state_inferred_size(op: Op, rw: Rewriter) -> Value | None:
    """Reshape(x, [0, -1, n]) -> Reshape(x, [0, k * Shape(x)[1], n]), where -1 would take a division of formulas"""
    x, target = op.inputs[0], ints(op.inputs[1])
    if not target or -1 not in target or not x.dims or not op.output.dims:
        return None
    place, free = target.index(-1), [dim for dim in x.dims if not isinstance(dim, int)]
    if len(free) < 2 or not any(map(_is_rounded, free)):
        return None
    for axis, dim in enumerate(x.dims):
        if not isinstance(dim, int) and isinstance(factor := divide_exactly(op.output.dims[place], dim), int):
            parts = [
                rw.ints(target[:place]),
                calc(rw, "Mul", _sizes(rw, x, [axis]), factor),
                rw.ints(target[place + 1 :]),
            ]
            return rw.rebuild(op, x, concat(rw, [part for part in parts if part.dims != (0,)], 0))
    return None


@lowers("Reshape", form=Spelling.UNPROVED_RESHAPE)
def infer_pooled_batch(op: Op, rw: Rewriter) -> Value | None:
    """Reshape(x, [0, c]) -> Reshape(x, [-1, c]), where the free sizes of x behind c can only be 1"""
    x, target = op.inputs[0], ints(op.inputs[1])
    if not target or len(target) != 2 or target[0] or target[1] < 1 or op.attrs.get("allowzero") or not x.dims:
        return None
    return (
        rw.op("Reshape", x, rw.ints([-1, target[1]])) if static(x.dims[1:]) is None and x.dims[1] == target[1] else None
    )


@lowers("Reshape", form=Spelling.UNPROVED_RESHAPE)
def infer_exchanged_size(op: Op, rw: Rewriter) -> None:
    """Reshape(x, [b, m, n]) -> Reshape(x, [0, -1, n]), where the last two sizes are free and both change"""
    (x, target), new = op.inputs, op.output.dims or ()
    old, given = x.dims or (), elements(target) or [-1]
    if (
        len(old) != len(new)
        or old[:-2] != new[:-2]
        or static(old[:-2]) is not None
        or -1 in given
        or old[-1] == new[-1]
    ):
        return
    if not any(isinstance(dim, int) for dim in (*old[-2:], *new[-2:])):
        last = cut(rw, target, 0, len(new) - 1, len(new))
        result = rw.op("Reshape", x, concat(rw, [rw.ints([0] * (len(new) - 2) + [-1]), last], 0))
        assume(rw, op, result, "no input is empty")


@lowers("And", form=Spelling.BROADCASTING_AND)
def lower_broadcasting_and(op: Op, rw: Rewriter) -> Value | None:
    """And(a, b) -> Not(Or(Not(a), Not(b))), where it broadcasts to free sizes"""
    a, b = op.inputs
    if a.dims == b.dims or static(op.output.dims) is not None:
        return None
    return rw.op("Not", rw.op("Or", rw.op("Not", a), rw.op("Not", b)))


@lowers("ConstantOfShape", "Expand", "Tile", form=Spelling.CONSTANT_OF_FREE_SIZE)
def gather_instead_of_repeating(op: Op, rw: Rewriter) -> Value | None:
    """Expand(constant, free sizes) -> Gather(constant, as many zeros), along each free axis"""
    dims, sizes = op.output.dims, op.inputs[-1]
    if dims is None or static(dims) is not None or not is_float(op.output.dtype) or sizes.dims != (len(dims),):
        return None
    data = (
        op.attrs.get("value", ArrayTensor(np.zeros(1, FLOAT32)))
        if op.kind == "ConstantOfShape"
        else op.inputs[0].constant
    )
    if data is None or len(data.shape) > len(dims):
        return None
    own = (1,) * (len(dims) - len(data.shape)) + data.shape
    if any(size not in (1, dim) for size, dim in zip(own, dims, strict=True)):
        return None
    x = rw.constant(lazy.reshaped(data, own))
    for axis in sorted(
        (axis for axis, dim in enumerate(dims) if dim != own[axis]), key=lambda axis: not isinstance(dims[axis], int)
    ):
        x = _repeated(rw, x, axis, rw.op("Gather", sizes, rw.ints(axis)))
    return x


def _repeated(rw: Rewriter, x: Value, axis: int, count: Value) -> Value:
    return rw.op("Gather", x, calc(rw, "Min", rw.op("Range", rw.ints(0), count, rw.ints(1)), 0), axis=axis)


@lowers("Slice", form=Spelling.CONSTANT_OF_FREE_SIZE)
def gather_instead_of_computed_slice(op: Op, rw: Rewriter) -> None:
    """constant[a:b] -> Gather(constant, Range(a, b)), where a is computed"""
    table, windows = op.inputs[0], windows_of(op)
    if table.constant is None or not windows or len(windows) > 1:
        return
    [(axis, (start, end, step))] = windows.items()
    if isinstance(start, int) or isinstance(end, int) or step != 1 or not at_least(end, 0):
        return
    # As in a table of relative positions, `middle - length` is negative only for an input that is too long.
    counts_down = start.terms.get((), 0) > 0 and at_least(start.terms[()], start)
    if not (at_least(start, 0) or counts_down):
        return
    first, last = (build.squeeze(rw, cast(rw, bound, INT64), [0]) for bound in op.inputs[1:3])
    result = rw.op("Gather", table, rw.op("Range", first, last, rw.ints(1)), axis=axis)
    entries = f"{table.constant.shape[axis]} entries of '{table.name}'"
    assume(rw, op, result, f"no input is so long that it runs off either end of the {entries}")


@lowers("Resize", form=Spelling.RESIZE_TO_FREE_SIZE, exact=False)
def lower_resize_to_free_size(op: Op, rw: Rewriter) -> Value | None:
    """Resize(x, free sizes) -> Gathers"""
    return lower_resize(op, rw) if (sizes := op.optional(3)) and not sizes.constant else None


@lowers("GRU", "LSTM", "RNN", form=Spelling.BARE_RECURRENT_OPERANDS)
def complete_recurrent_operands(op: Op, rw: Rewriter) -> list[Value] | None:
    """Give a recurrent layer its bias and initial states, and an LSTM with a free batch its peepholes, all as zeros"""
    x = op.inputs[0]
    if op.attrs.get("layout") or not x.dims:
        return None
    (directions, gates, width), batch = shape_of(op.inputs[2]), x.dims[1]
    shapes = {3: (directions, 2 * gates), 5: (directions, batch if isinstance(batch, int) else 1, width)}
    if op.kind == "LSTM":
        shapes |= {6: shapes[5]} | ({} if isinstance(batch, int) else {7: (directions, 3 * width)})
    zeros = {
        index: rw.constant(np.zeros(shape), dtype_of(x)) for index, shape in shapes.items() if not op.optional(index)
    }
    if not zeros:
        return None
    for index in zeros.keys() & {5, 6} if not isinstance(batch, int) else ():
        zeros[index] = _repeated(rw, zeros[index], 1, size_of(rw, x, 1))
    operands = [op.optional(index) or zeros.get(index, ABSENT) for index in range(max(len(op.inputs), max(shapes) + 1))]
    return rw.ops(op.type, operands, len(op.outputs), dict(op.attrs))


@lowers("CumSum", form=Spelling.INTEGER_CUMSUM)
def count_in_floats(op: Op, rw: Rewriter) -> None:
    """CumSum(Cast(x) to int64) -> the same in float64"""
    x, axis = op.inputs
    source = x
    while mover := made_by(source, *MOVES):
        source = mover.inputs[0]
    if dtype_of(x) == INT64 and made_by(source, "Cast"):
        result = cast(rw, rw.rebuild(op, cast(rw, x, FLOAT64), axis), INT64)
        assume(rw, op, result, "its running sums of integers stay within ±2^53")


@family.whole_pass()
def name_free_sizes(rw: Rewriter) -> int:
    """Give each free size of an input that has no name one of its own"""
    main = rw.program.main
    if Spelling.UNNAMED_SIZE not in rw.target.lacks:
        return 0
    taken = {dim for value in main.vars.values() for dim in value.shape or ()}
    names = (name for number in itertools.count() if (name := f"size_{number}") not in taken)
    for role, value, entry in declarations(main):
        for dim in entry.type.tensor_type.shape.dim if role == "input" else ():
            if not is_dim_name(dim.dim_param) and not (dim.HasField("dim_value") and dim.dim_value >= 0):
                rw.log_edit()
                dim.dim_param = next(names)
                value.shape = declared_type(entry.type)[1]
    return rw.edit_count
