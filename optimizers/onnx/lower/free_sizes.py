"""Spellings for a runtime that works out each size as a formula of the free ones, before it runs."""

from __future__ import annotations

from progopt.optimizers.ir import Op, Value
from progopt.optimizers.ir.dims import Dim, at_least, atoms_of, divide_exactly, static
from progopt.optimizers.onnx.emit import build, views
from progopt.optimizers.onnx.facts.indices import linear
from progopt.optimizers.onnx.lower.words import assume, calc, cast, concat, cut, dtype_of, lowers, rank_of, total
from progopt.optimizers.onnx.model.op_sets import VIEWS
from progopt.optimizers.onnx.model.operands import axis_of, ints, made_by, windows_of
from progopt.optimizers.onnx.model.types import FLOAT32, FLOAT64, INT64, is_float, is_plain_number
from progopt.optimizers.rewriter import Declined, Rewriter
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
    return any(atom.kind == "floor" for atom in atoms_of(dim))


@lowers("Concat", form=Spelling.UNPROVED_CONCAT)
def crop_before_concat(op: Op, rw: Rewriter) -> None:
    """Concat(upsampled, x) -> Concat(upsampled cut to the sizes of x, x), which cuts nothing where the source runs"""
    if any(value.dims is None or _is_cropped(value) for value in op.inputs):
        return
    model = next((value for value in reversed(op.inputs) if not _is_enlarged(value)), op.inputs[-1])
    joined, edits = axis_of(op, rank_of(model)), []
    for index, x in enumerate(op.inputs):
        pairs = enumerate(zip(x.dims or (), model.dims or (), strict=True))
        axes = [axis for axis, (a, b) in pairs if axis != joined and a != b and (_is_rounded(a) or _is_rounded(b))]
        if axes:
            edits.append(
                (op, index, rw.op("Slice", x, rw.ints([0] * len(axes)), _sizes(rw, model, axes), rw.ints(axes)))
            )
    if edits:
        rw.set_inputs(edits)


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


@lowers("And", form=Spelling.BROADCASTING_AND)
def lower_broadcasting_and(op: Op, rw: Rewriter) -> Value | None:
    """And(a, b) -> Not(Or(Not(a), Not(b))), where it broadcasts to free sizes"""
    a, b = op.inputs
    if a.dims == b.dims or static(op.output.dims) is not None:
        return None
    return rw.op("Not", rw.op("Or", rw.op("Not", a), rw.op("Not", b)))


def _zero_at_run_time(rw: Rewriter, like: Value) -> Value:
    """A scalar that depends on an input, so that nothing behind it is computed before the sizes are known."""
    inputs = [value for value in rw.program.main.inputs if is_plain_number(value.dtype) and not value.data]
    source = next((value for value in inputs if value.dims and rw.root and rw.root.block.root is value.block), None)
    if source is None:
        raise Declined("no input is a tensor of numbers")
    axes = range(rank_of(source))
    for axis in axes:
        source = cut(rw, source, axis, 0, 1)
    number = total(rw, cast(rw, source, FLOAT32), axes, keepdims=0)
    return cast(rw, cast(rw, rw.op("Less", number, number), FLOAT32), dtype_of(like))


@lowers("ConstantOfShape", "Expand", "Tile", form=Spelling.CONSTANT_OF_FREE_SIZE)
def repeat_at_run_time(op: Op, rw: Rewriter) -> Value | None:
    """Expand(constant, free sizes) -> Expand(constant - a zero made from an input, free sizes)"""
    if static(op.output.dims) is not None or not is_float(op.output.dtype):
        return None
    if op.kind == "ConstantOfShape":
        fill = op.attrs["value"].item() if "value" in op.attrs else 0
        return rw.op("Expand", calc(rw, "Sub", fill, _zero_at_run_time(rw, op.output)), op.inputs[0])
    x, sizes = op.inputs
    return rw.rebuild(op, rw.op("Sub", x, _zero_at_run_time(rw, x)), sizes) if x.constant else None


@lowers("Slice", form=Spelling.CONSTANT_OF_FREE_SIZE)
def gather_instead_of_computed_slice(op: Op, rw: Rewriter) -> None:
    """constant[a:b] -> Gather(constant, Range(a, b)), where a is computed"""
    table, windows = op.inputs[0], windows_of(op)
    if table.constant is None or not windows or len(windows) > 1:
        return
    [(axis, (start, end, step))] = windows.items()
    if isinstance(start, int) or isinstance(end, int) or step != 1 or not at_least(end, 0):
        return
    first, last = (build.squeeze(rw, cast(rw, bound, INT64), [0]) for bound in op.inputs[1:3])
    result = rw.op("Gather", table, rw.op("Range", first, last, rw.ints(1)), axis=axis)
    assume(
        rw,
        op,
        result,
        f"no input is so long that it needs more than the {table.constant.shape[axis]} entries of '{table.name}'",
    )


@lowers("Resize", form=Spelling.RESIZE_TO_FREE_SIZE)
def resize_at_run_time(op: Op, rw: Rewriter) -> Value | None:
    """Resize(x, free sizes) -> Resize(x, sizes + a zero made from an input), cut to those sizes"""
    sizes = op.optional(3)
    if (
        sizes is None
        or sizes.constant
        or made_by(sizes, "Add")
        or op.attrs.keys() & {"axes", "keep_aspect_ratio_policy"}
    ):
        return None
    resized = rw.rebuild(op, *op.inputs[:3], rw.op("Add", sizes, _zero_at_run_time(rw, sizes)))
    return rw.op("Slice", resized, rw.ints([0] * rank_of(op.output)), sizes)


@lowers("CumSum", form=Spelling.INTEGER_CUMSUM)
def count_in_floats(op: Op, rw: Rewriter) -> None:
    """CumSum(int64) -> Cast(CumSum(float64))"""
    x, axis = op.inputs
    if dtype_of(x) == INT64:
        result = cast(rw, rw.rebuild(op, cast(rw, x, FLOAT64), axis), INT64)
        assume(rw, op, result, "its running sums of integers stay within ±2^53")
