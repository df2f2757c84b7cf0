"""Shape rules of the ops that split, repeat, pick or make elements."""

from __future__ import annotations

from progopt.optimizers.ir import Op
from progopt.optimizers.ir.dims import Dim, Dims, divide_exactly, product, static, unknown_size
from progopt.optimizers.paddle import constants
from progopt.optimizers.paddle.shapes.base import Conflict, axis_of, parts_of, require_equal, shape_of
from progopt.optimizers.paddle.shapes.tensors import broadcast, listed_dims, without
from progopt.optimizers.paddle.signatures import attribute, operand, operand_list, plain_name


def _with(x: Dims, axis: int, *sizes: Dim) -> Dims:
    return (*x[:axis], *sizes, *x[axis + 1 :])


def _axis(op: Op, role: str, rank: int) -> int | None:
    axes = constants.integers(op, role, "axis")
    return axis_of(axes[0], rank) if axes else None


def _as_sizes(numbers: Dims) -> Dims:
    """A computed number can be negative, which means something else."""
    return tuple(size if isinstance(size, int) and size >= 0 else unknown_size() for size in numbers)


@parts_of("split", "split_with_num")
def _split(op: Op, x: Dims, count: int) -> list[Dims] | None:
    if (axis := _axis(op, "AxisTensor", len(x))) is None:
        return None
    if attribute(op, "num") > 0:
        size = divide_exactly(x[axis], count)
        if size is None and isinstance(x[axis], int):
            raise Conflict(f"it cannot split a size of {x[axis]} into {count} equal parts")
        return [_with(x, axis, unknown_size() if size is None else size)] * count
    is_listed = plain_name(op) == "split"
    sections = constants.integers(op, "Sections", "sections", "SectionsTensorList") if is_listed else None
    if not sections or sections.count(-1) > 1:
        return [_with(x, axis, unknown_size()) for _ in range(count)]
    given = sum(size for size in sections if size != -1)
    if -1 not in sections or (isinstance(whole := x[axis], int) and whole < given):
        require_equal(x[axis], given, "the size of its operand and the sum of its sections")
    return [_with(x, axis, x[axis] - given if size == -1 else size) for size in sections]


@parts_of("unstack", "unbind")
def _unstack(op: Op, x: Dims, count: int) -> list[Dims] | None:
    axis = axis_of(attribute(op, "axis"), len(x))
    require_equal(x[axis], count, "the size of its operand and the number of its results")
    return None if (rest := without(op, x, {axis})) is None else [rest] * count


@parts_of("topk")
def _top(op: Op, x: Dims, count: int) -> list[Dims] | None:
    if not x:
        return None
    axis, (kept,) = axis_of(attribute(op, "axis"), len(x)), (constants.integers(op, "K", "k") or (unknown_size(),))[:1]
    if isinstance(kept, int) and isinstance(size := x[axis], int) and 0 < size < kept:
        raise Conflict(f"it cannot take {kept} of {size} elements")
    return [_with(x, axis, kept)] * count


@parts_of("argsort")
def _sorted(op: Op, x: Dims, count: int) -> list[Dims]:
    return [x] * count


@parts_of("meshgrid")
def _grid(op: Op, _: Dims, count: int) -> list[Dims] | None:
    parts = listed_dims(op)
    return [tuple(part[0] for part in parts)] * count if parts and len(parts[0]) == 1 else None


@shape_of("argmax", "argmin")
def _position(op: Op, x: Dims) -> Dims | None:
    if not x or attribute(op, "flatten") or (axis := _axis(op, "Axis", len(x))) is None:
        return None
    return _with(x, axis, 1) if attribute(op, "keepdims") else without(op, x, {axis})


@shape_of("p_norm")
def _norm(op: Op, x: Dims) -> Dims | None:
    if not x or attribute(op, "asvector"):
        return None
    axis = axis_of(attribute(op, "axis"), len(x))
    return _with(x, axis, 1) if attribute(op, "keepdim") else without(op, x, {axis})


@shape_of("expand")
def _expand(op: Op, x: Dims) -> Dims | None:
    target = constants.sizes(op, "Shape", "shape", "expand_shapes_tensor")
    if not target or len(target) < len(x) or 0 in target:  # Releases differ on a 0.
        return None
    padded = (1,) * (len(target) - len(x)) + x
    return broadcast(_as_sizes(tuple(1 if size == -1 else size for size in target)), padded)


@shape_of("expand_as")
def _expand_as(op: Op, x: Dims) -> Dims | None:
    return operand(op, "Y").dims


@shape_of("tile")
def _tile(op: Op, x: Dims) -> Dims | None:
    if not (times := constants.sizes(op, "RepeatTimes", "repeat_times", "repeat_times_tensor")):
        return None
    rank = max(len(x), len(times))
    pairs = zip((1,) * (rank - len(x)) + x, (1,) * (rank - len(times)) + _as_sizes(times), strict=True)
    return tuple(size * repeats for size, repeats in pairs)


@shape_of("gather", "index_select")
def _gather(op: Op, x: Dims) -> Dims | None:
    index, axis = operand(op, "Index").dims, _axis(op, "Axis", len(x))
    if not index or axis is None or index[1:] not in ((), (1,)):
        return None
    return _with(x, axis, index[0])


@shape_of("gather_nd")
def _gather_nd(op: Op, x: Dims) -> Dims | None:
    index = operand(op, "Index").dims
    return (index[:-1] + x[depth:] or None) if index and isinstance(depth := index[-1], int) else None


@shape_of("take_along_axis")
def _take(op: Op, x: Dims) -> Dims | None:
    return operand(op, "Index").dims


@shape_of("one_hot")
def _one_hot(op: Op, x: Dims) -> Dims | None:
    depth = constants.integers(op, "depth_tensor", "depth")
    return (*x, depth[0]) if depth else None


@shape_of("where")
def _where(op: Op, condition: Dims) -> Dims | None:
    x, y = operand(op, "X").dims, operand(op, "Y").dims
    return None if x is None or y is None else broadcast(condition, broadcast(x, y))


@shape_of("add_n")
def _sum(op: Op, _: Dims) -> Dims | None:
    parts = listed_dims(op)
    return parts[0] if len(set(parts)) == 1 else None


@shape_of("strided_slice")
def _strided_slice(op: Op, x: Dims) -> Dims | None:
    axes, result = [axis_of(axis, len(x)) for axis in attribute(op, "axes")], list(x)
    starts, ends, strides = (
        constants.integers(op, f"{name.title()}Tensor", name, f"{name.title()}TensorList") or ()
        for name in ("starts", "ends", "strides")
    )
    for axis in axes:
        result[axis] = unknown_size()
    if len(axes) == len(starts) == len(ends) == len(strides):
        for axis, start, end, stride in zip(axes, starts, ends, strides, strict=True):
            # Releases differ on the bounds of a slice that runs backwards.
            if isinstance(size := x[axis], int) and stride > 0 and (start, end) != (-1, 0):
                result[axis] = len(range(size)[start:end:stride])
    return without(op, tuple(result), {axis_of(axis, len(x)) for axis in attribute(op, "decrease_axis")})


@shape_of("pad")
def _pad(op: Op, x: Dims) -> Dims | None:
    pads = attribute(op, "paddings")
    return tuple(size + sum(pads[2 * i : 2 * i + 2]) for i, size in enumerate(x)) if len(pads) == 2 * len(x) else None


@shape_of("arange")
def _range(op: Op, _: Dims) -> Dims:
    numbers = [static(constants.elements(operand(op, role))) for role in ("Start", "End", "Step")]
    bounds = [each[0] for each in numbers if each]
    is_known = len(bounds) == 3 and bounds[2] and max(map(abs, bounds)) <= constants.EXACT_INTEGERS
    return (len(range(*bounds)) if is_known else unknown_size(),)


@shape_of("full", "full_with_tensor")
def _filled(op: Op, _: Dims) -> Dims | None:
    shape = constants.sizes(op, "ShapeTensor", "shape", "ShapeTensorList")
    return None if shape is None else _as_sizes(shape)


@shape_of("full_batch_size_like")
def _filled_like(op: Op, x: Dims) -> Dims | None:
    shape = _as_sizes(attribute(op, "shape"))
    size = x[axis_of(attribute(op, "input_dim_idx"), len(x))]
    return _with(shape, axis_of(attribute(op, "output_dim_idx"), len(shape)), size)


@shape_of("einsum")
def _einsum(op: Op, _: Dims) -> Dims | None:
    terms, arrow, result = attribute(op, "equation").partition("->")
    operands = operand_list(op, "Operands") or []
    if not arrow or "." in terms or len(terms.split(",")) != len(operands):
        return None
    sizes: dict[str, Dims] = {}
    for term, value in zip(terms.split(","), operands, strict=True):
        if value.dims is None or len(value.dims) != len(term):
            return None
        for label, size in zip(term, value.dims, strict=True):
            sizes[label] = broadcast(sizes.get(label, ()), (size,))
    return tuple(sizes[label][0] for label in result) if result and set(result) <= set(sizes) else None


@shape_of("rnn")
def _recurrent(op: Op, x: Dims) -> Dims | None:
    return (*x[:2], attribute(op, "hidden_size") * (1 + attribute(op, "is_bidirec"))) if len(x) == 3 else None


@shape_of("flatten2")
def _as_matrix(op: Op, x: Dims) -> Dims:
    return product(x[: attribute(op, "axis")]), product(x[attribute(op, "axis") :])


@shape_of("cumsum")
def _running_sum(op: Op, x: Dims) -> Dims:
    return (product(x),) if attribute(op, "flatten") else x
