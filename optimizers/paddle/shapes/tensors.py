"""Shape rules of the ops that compute on, or rearrange, tensors of any rank."""

from __future__ import annotations

from progopt.optimizers.ir import Op
from progopt.optimizers.ir.dims import Dim, Dims, broadcast_dim, divide_exactly, product, static, unknown_size
from progopt.optimizers.paddle import constants, signatures
from progopt.optimizers.paddle.shapes.base import Conflict, axis_of, require_equal, shape_of, show
from progopt.optimizers.paddle.signatures import attribute, operand, operand_list


@shape_of(*signatures.UNARY, "assign", "cast", "clip", "prelu", "scale", "dropout", "affine_channel", "pow")
@shape_of("batch_norm", "layer_norm", "instance_norm", "group_norm")
def _same(op: Op, x: Dims) -> Dims:
    return x


def aligned(op: Op, dims: Dims, rank: int) -> Dims | None:
    """An elementwise operand's dims as numpy would need them. ProgramDesc can align the shorter one at `axis`."""
    axis = attribute(op, "axis")
    if axis == -1 or (len(dims) == rank and axis == 0):
        return dims
    if axis < 0 or (len(dims) < rank < axis + len(dims)):
        return None
    return (*dims, *[1] * (rank - axis - len(dims)))


def broadcast(x: Dims, y: Dims) -> Dims:
    if x[len(x) - len(y) :] == y:
        return x
    rank = max(len(x), len(y))
    result = []
    for first, second in zip((1,) * (rank - len(x)) + x, (1,) * (rank - len(y)) + y, strict=True):
        if (size := broadcast_dim(first, second)) is None:
            raise Conflict(f"the shapes {show(x)} and {show(y)} do not broadcast")
        result.append(size)
    return tuple(result)


@shape_of(*signatures.BINARY)
def _elementwise(op: Op, x: Dims) -> Dims | None:
    if (y := operand(op, "Y").dims) is None:
        return None
    rank = max(len(x), len(y))
    first, second = aligned(op, x, rank), aligned(op, y, rank)
    return None if first is None or second is None else broadcast(first, second)


@shape_of("matmul", "old_matmul", "bmm")
def _matmul(op: Op, x: Dims) -> Dims | None:
    y = operand(op, "Y").dims
    if y is not None and len(y) == 1 and len(x) > 1 and not attribute(op, "transpose_x"):
        return x[:-1]
    if y is None or min(len(x), len(y)) < 2:
        return None
    rows, inner = x[:-3:-1] if attribute(op, "transpose_x") else x[-2:]
    depth, columns = y[:-3:-1] if attribute(op, "transpose_y") else y[-2:]
    if inner != depth:
        require_equal(inner, depth, f"the inner sizes of {show(x)} and {show(y)}")
    return (*broadcast(x[:-2], y[:-2]), rows, columns)


@shape_of("mul")
def _flat_matmul(op: Op, x: Dims) -> Dims | None:
    if (y := operand(op, "Y").dims) is None:
        return None
    rows, depth = attribute(op, "x_num_col_dims"), attribute(op, "y_num_col_dims")
    require_equal(product(x[rows:]), product(y[:depth]), f"the inner sizes of {show(x)} and {show(y)}")
    return x[:rows] + y[depth:]


@shape_of("embedding")
def _embedding(op: Op, ids: Dims) -> Dims | None:
    table = operand(op, "W").dims
    return None if table is None else ids + table[1:]


@shape_of(*signatures.REDUCTIONS)
def _reduction(op: Op, x: Dims) -> Dims | None:
    if (listed := constants.integers(op, "Axis", "axis")) is None or not x:
        return None
    axes = set(range(len(x))) if attribute(op, "reduce_all") or not listed else {axis_of(a, len(x)) for a in listed}
    if attribute(op, "keepdim"):
        return tuple(1 if axis in axes else size for axis, size in enumerate(x))
    return without(op, x, axes)


def without(op: Op, x: Dims, axes: set[int]) -> Dims | None:
    """Where no axis is left, a program from before Paddle 2.5 gets rank 0 or 1, as the release that runs it has it."""
    rest = tuple(size for axis, size in enumerate(x) if axis not in axes)
    return rest if rest or op.output.shape == () else None


def reshape_target(op: Op) -> Dims | None:
    return constants.sizes(op, "Shape", "shape", "ShapeTensor")


@shape_of("reshape")
def _reshape(op: Op, x: Dims) -> Dims | None:
    target = reshape_target(op)
    if not target or target.count(-1) > 1 or 0 in target[len(x) :]:
        return None
    result: list[Dim] = []
    for axis, size in enumerate(target):
        if size == 0 or (axis < len(x) and size == x[axis]):
            result.append(x[axis])
        else:  # A computed size can be 0 or -1, which mean something else here.
            result.append(size if isinstance(size, int) else unknown_size())
    total, given = product(x), product(size for size in result if size != -1)
    rest = divide_exactly(total, given) if -1 in result else 1 if total == given else None
    if rest is None and isinstance(total, int) and isinstance(given, int) and total:
        raise Conflict(f"it cannot reshape {show(x)} to {show(target)}")
    return tuple((unknown_size() if rest is None else rest) if size == -1 else size for size in result)


def permutation(op: Op) -> list[int] | None:
    perm = attribute(op, "perm")
    axes = [axis + len(perm) if axis < 0 else axis for axis in perm]
    return axes if sorted(axes) == list(range(len(perm))) else None


@shape_of("transpose")
def _transpose(op: Op, x: Dims) -> Dims | None:
    if (perm := permutation(op)) is None:
        return None
    require_equal(len(x), len(perm), "the ranks of its operand and of its permutation")
    return tuple(x[axis] for axis in perm)


@shape_of("flatten")
def _flatten(op: Op, x: Dims) -> Dims | None:
    if not x:
        return None
    start, stop = (axis_of(attribute(op, name), len(x)) for name in ("start_axis", "stop_axis"))
    return (*x[:start], product(x[start : stop + 1]), *x[stop + 1 :])


@shape_of("squeeze")
def _squeeze(op: Op, x: Dims) -> Dims | None:
    if (listed := constants.integers(op, "AxesTensor", "axes")) is None or not x:
        return None
    axes = [axis_of(axis, len(x)) for axis in listed] or range(len(x))
    if static(x[axis] for axis in axes) is None:  # An axis that is not 1 stays, without an error.
        return None
    return without(op, x, {axis for axis in axes if x[axis] == 1})


@shape_of("unsqueeze")
def _unsqueeze(op: Op, x: Dims) -> Dims | None:
    axes = constants.integers(op, "AxesTensor", "axes")
    if not axes:
        return None
    result = list(x)
    for axis in axes:
        result.insert(axis_of(axis, len(result) + 1), 1)
    return tuple(result)


def listed_dims(op: Op) -> list[Dims]:
    parts = operand_list(op, "X") or []
    known = [part.dims for part in parts if part.dims is not None]
    return known if len(known) == len(parts) and len(set(map(len, known))) == 1 else []


@shape_of("concat")
def _concat(op: Op, _: Dims) -> Dims | None:
    parts, axes = listed_dims(op), constants.integers(op, "AxisTensor", "axis")
    if not parts or not parts[0] or not axes or any(0 in part for part in parts):
        return None
    joined = axis_of(axes[0], len(parts[0]))
    result: list[Dim] = []
    for axis, sizes in enumerate(zip(*parts, strict=True)):
        size = sum(sizes) if axis == joined else next((size for size in sizes if isinstance(size, int)), sizes[0])
        for other in sizes if axis != joined else ():
            require_equal(size, other, f"the sizes of its operands on axis {axis}")
        result.append(size)
    return tuple(result)


@shape_of("stack")
def _stack(op: Op, _: Dims) -> Dims | None:
    if not (parts := listed_dims(op)):
        return None
    axis = axis_of(attribute(op, "axis"), len(parts[0]) + 1)
    return (*parts[0][:axis], len(parts), *parts[0][axis:])


def slice_bounds(op: Op) -> list[tuple[int, int, int]] | None:
    """Each sliced axis with its start and end."""
    axes = attribute(op, "axes")
    starts = constants.integers(op, "StartsTensor", "starts", "StartsTensorList")
    ends = constants.integers(op, "EndsTensor", "ends", "EndsTensorList")
    if starts is None or ends is None or not len(axes) == len(starts) == len(ends):
        return None
    bounds = list(zip(axes, starts, ends, strict=True))
    return None if any((start, end) == (-1, 0) for _, start, end in bounds) else bounds  # That may mean the last one.


@shape_of("slice")
def _slice(op: Op, x: Dims) -> Dims | None:
    result = list(x)
    for axis in attribute(op, "axes"):
        result[axis_of(axis, len(x))] = unknown_size()
    for axis, start, end in slice_bounds(op) or ():
        if isinstance(size := x[axis], int) and size >= 0:
            result[axis] = len(range(size)[start:end])
    return without(op, tuple(result), {axis_of(axis, len(x)) for axis in attribute(op, "decrease_axis")})


@shape_of("shape")
def _shape(op: Op, x: Dims) -> Dims:
    return (len(x),)


@shape_of("assign_value")
def _listed(op: Op, _: Dims) -> Dims:
    return tuple(attribute(op, "shape"))


@shape_of("full_int_array")
def _integers(op: Op, _: Dims) -> Dims:
    return (len(attribute(op, "value")),)
