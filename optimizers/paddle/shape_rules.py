"""For each kind of op, the dims of its main result, and the elements of a result that holds sizes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from progopt.optimizers.ir import Op
from progopt.optimizers.ir.dims import (
    Dim,
    Dims,
    broadcast_dim,
    divide_exactly,
    product,
    static,
    unknown_size,
)
from progopt.optimizers.paddle import constants, signatures
from progopt.optimizers.paddle.signatures import attribute, operand, operand_list, optional_operand

ShapeRule: TypeAlias = Callable[[Op, Dims], "Dims | None"]  # Takes the op and the dims of its first operand.
SHAPES: dict[str, ShapeRule] = {}


class Conflict(Exception):
    """The op cannot take its operands."""


def _shape_of(*kinds: str) -> Callable[[ShapeRule], ShapeRule]:
    def register(rule: ShapeRule) -> ShapeRule:
        SHAPES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


def _show(dims: Sequence[Dim]) -> str:
    return f"[{','.join(str(size) if isinstance(size, int) else '?' for size in dims)}]"


def _require_equal(first: Dim, second: Dim, what: str) -> None:
    if isinstance(first, int) and isinstance(second, int) and first != second:
        raise Conflict(f"{what} are {first} and {second}, but must be equal")


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Conflict(f"it works on axis {axis}, but its operand has rank {rank}")
    return axis % rank


def is_channels_last(op: Op) -> bool:
    layout = attribute(op, "data_layout" if op.kind == "affine_channel" else "data_format")
    return bool(layout.upper() in ("NHWC", "NLC", "NDHWC"))


@_shape_of(*signatures.UNARY, "assign", "cast", "clip", "prelu", "scale", "dropout", "affine_channel")
@_shape_of("batch_norm", "layer_norm", "instance_norm", "group_norm")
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


def _broadcast(x: Dims, y: Dims) -> Dims:
    rank = max(len(x), len(y))
    result = []
    for first, second in zip((1,) * (rank - len(x)) + x, (1,) * (rank - len(y)) + y, strict=True):
        if (size := broadcast_dim(first, second)) is None:
            raise Conflict(f"the shapes {_show(x)} and {_show(y)} do not broadcast")
        result.append(size)
    return tuple(result)


@_shape_of(*signatures.BINARY)
def _elementwise(op: Op, x: Dims) -> Dims | None:
    if (y := operand(op, "Y").dims) is None:
        return None
    first, second = (aligned(op, dims, max(len(x), len(y))) for dims in (x, y))
    return None if first is None or second is None else _broadcast(first, second)


@_shape_of("matmul")
def _matmul(op: Op, x: Dims) -> Dims | None:
    y = operand(op, "Y").dims
    if y is None or min(len(x), len(y)) < 2:
        return None
    rows, inner = x[:-3:-1] if attribute(op, "transpose_x") else x[-2:]
    depth, columns = y[:-3:-1] if attribute(op, "transpose_y") else y[-2:]
    _require_equal(inner, depth, f"the inner sizes of {_show(x)} and {_show(y)}")
    return (*_broadcast(x[:-2], y[:-2]), rows, columns)


@_shape_of("mul")
def _flat_matmul(op: Op, x: Dims) -> Dims | None:
    if (y := operand(op, "Y").dims) is None:
        return None
    rows, depth = attribute(op, "x_num_col_dims"), attribute(op, "y_num_col_dims")
    _require_equal(product(x[rows:]), product(y[:depth]), f"the inner sizes of {_show(x)} and {_show(y)}")
    return x[:rows] + y[depth:]


@_shape_of("embedding")
def _embedding(op: Op, ids: Dims) -> Dims | None:
    table = operand(op, "W").dims
    return None if table is None else ids + table[1:]


def _image(op: Op, x: Dims) -> tuple[Dim, Dims]:
    """The channels, and the height and width."""
    if len(x) != 4:
        raise Conflict(f"it needs an operand of rank 4, not {_show(x)}")
    return (x[3], x[1:3]) if is_channels_last(op) else (x[1], x[2:])


def _as_image(op: Op, x: Dims, channels: Dim, extent: Sequence[Dim] | None) -> Dims:
    extent = extent or (unknown_size(), unknown_size())
    return (x[0], *extent, channels) if is_channels_last(op) else (x[0], channels, *extent)


def _padding(op: Op) -> Sequence[int] | None:
    """The total on each of the two axes. None where it depends on the size."""
    pads, algorithm = attribute(op, "paddings"), attribute(op, "padding_algorithm")
    if algorithm != "EXPLICIT":
        return (0, 0) if algorithm == "VALID" else None
    return [2 * pad for pad in pads] if len(pads) == 2 else [sum(pads[:2]), sum(pads[2:])] if len(pads) == 4 else None


def _spans(op: Op, kernel: Dims) -> list[int] | None:
    sizes, dilations = static(kernel), attribute(op, "dilations")
    if sizes is None or len(dilations) != 2:
        return None
    return [(size - 1) * dilation + 1 for size, dilation in zip(sizes, dilations, strict=True)]


def _slide(op: Op, extent: Dims, spans: Sequence[int] | None) -> list[Dim] | None:
    strides, pads = attribute(op, "strides"), _padding(op)
    if spans is None or len(spans) != 2 or len(strides) != 2 or min(strides) < 1:
        return None
    result: list[Dim] = []
    for axis, (size, span, stride) in enumerate(zip(extent, spans, strides, strict=True)):
        if not isinstance(size, int):
            result.append(size if stride == 1 and pads and pads[axis] == span - 1 else unknown_size())
        elif pads is None:
            result.append(-(-size // stride) if attribute(op, "padding_algorithm") == "SAME" else unknown_size())
        elif (room := size + pads[axis] - span + (stride - 1) * bool(op.attrs.get("ceil_mode"))) <= -stride:
            raise Conflict(f"its window of {span} does not fit into a size of {size}")
        else:
            result.append(max(room, 0) // stride + 1)  # Paddle's division rounds towards zero.
    return result


@_shape_of(*signatures.CONVOLUTIONS)
def _convolution(op: Op, x: Dims) -> Dims | None:
    channels, extent = _image(op, x)
    if (weight := operand(op, "Filter").dims) is None or len(weight) != 4:
        return None
    _require_equal(channels, weight[1] * attribute(op, "groups"), "the channels of its input and of its filter")
    return _as_image(op, x, weight[0], _slide(op, extent, _spans(op, weight[2:])))


@_shape_of(*signatures.TRANSPOSED_CONVOLUTIONS)
def _transposed_convolution(op: Op, x: Dims) -> Dims | None:
    channels, extent = _image(op, x)
    if (weight := operand(op, "Filter").dims) is None or len(weight) != 4:
        return None
    _require_equal(channels, weight[0], "the channels of its input and of its filter")
    strides, pads, spans = attribute(op, "strides"), _padding(op), _spans(op, weight[2:])
    extra, result = attribute(op, "output_padding") or (0, 0), None
    if pads and spans and len(strides) == len(extra) == 2 and constants.sizes(op, "OutputSize", "output_size") == ():
        result = [(extent[i] - 1) * strides[i] + spans[i] - pads[i] + extra[i] for i in range(2)]
    return _as_image(op, x, weight[1] * attribute(op, "groups"), result)


@_shape_of("pool2d")
def _pool(op: Op, x: Dims) -> Dims:
    channels, extent = _image(op, x)
    kernel = constants.integers(op, "Kernel", "ksize")
    if attribute(op, "adaptive"):
        is_plain = kernel and len(kernel) == 2 and not attribute(op, "global_pooling")
        return _as_image(op, x, channels, kernel if is_plain else None)
    return _as_image(op, x, channels, (1, 1) if attribute(op, "global_pooling") else _slide(op, extent, kernel))


@_shape_of(*signatures.RESIZES)
def _resize(op: Op, x: Dims) -> Dims:
    channels, extent = _image(op, x)
    factors, target = attribute(op, "scale"), (attribute(op, "out_h"), attribute(op, "out_w"))
    result: Sequence[Dim] | None = None
    if not any(optional_operand(op, role) for role in ("OutSize", "SizeTensor", "Scale")):
        if len(factors) == 2 and all(0 < factor < 1024 and factor % 1 == 0 for factor in factors):
            result = [size * int(factor) for size, factor in zip(extent, factors, strict=True)]
        elif min(target) > 0 and not any(factor > 0 for factor in factors):
            result = target
    return _as_image(op, x, channels, result)


@_shape_of(*signatures.REDUCTIONS)
def _reduction(op: Op, x: Dims) -> Dims | None:
    if (listed := constants.integers(op, "Axis", "axis")) is None or not x:
        return None
    axes = set(range(len(x))) if attribute(op, "reduce_all") or not listed else {axis_of(a, len(x)) for a in listed}
    if attribute(op, "keepdim"):
        return tuple(1 if axis in axes else size for axis, size in enumerate(x))
    return _without(op, x, axes)


def _without(op: Op, x: Dims, axes: set[int]) -> Dims | None:
    """Where no axis is left, a program from before Paddle 2.5 gets rank 0 or 1, as the release that runs it has it."""
    rest = tuple(size for axis, size in enumerate(x) if axis not in axes)
    return rest if rest or op.output.shape == () else None


def reshape_target(op: Op) -> Dims | None:
    return constants.sizes(op, "Shape", "shape", "ShapeTensor")


@_shape_of("reshape")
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
        raise Conflict(f"it cannot reshape {_show(x)} to {_show(target)}")
    return tuple((unknown_size() if rest is None else rest) if size == -1 else size for size in result)


def permutation(op: Op) -> list[int] | None:
    perm = attribute(op, "perm")
    axes = [axis + len(perm) if axis < 0 else axis for axis in perm]
    return axes if sorted(axes) == list(range(len(perm))) else None


@_shape_of("transpose")
def _transpose(op: Op, x: Dims) -> Dims | None:
    if (perm := permutation(op)) is None:
        return None
    _require_equal(len(x), len(perm), "the ranks of its operand and of its permutation")
    return tuple(x[axis] for axis in perm)


@_shape_of("flatten")
def _flatten(op: Op, x: Dims) -> Dims | None:
    if not x:
        return None
    start, stop = (axis_of(attribute(op, name), len(x)) for name in ("start_axis", "stop_axis"))
    return (*x[:start], product(x[start : stop + 1]), *x[stop + 1 :])


@_shape_of("squeeze")
def _squeeze(op: Op, x: Dims) -> Dims | None:
    if (listed := constants.integers(op, "AxesTensor", "axes")) is None or not x:
        return None
    axes = [axis_of(axis, len(x)) for axis in listed] or range(len(x))
    if static(x[axis] for axis in axes) is None:  # An axis that is not 1 stays, without an error.
        return None
    return _without(op, x, {axis for axis in axes if x[axis] == 1})


@_shape_of("unsqueeze")
def _unsqueeze(op: Op, x: Dims) -> Dims | None:
    axes = constants.integers(op, "AxesTensor", "axes")
    if not axes or (len(axes) > 1 and (min(axes) < 0 or list(axes) != sorted(set(axes)))):
        return None
    result = list(x)
    for axis in axes:
        result.insert(axis_of(axis, len(result) + 1), 1)
    return tuple(result)


def _listed_dims(op: Op) -> list[Dims]:
    parts = operand_list(op, "X") or []
    known = [part.dims for part in parts if part.dims is not None]
    return known if len(known) == len(parts) and len(set(map(len, known))) == 1 else []


@_shape_of("concat")
def _concat(op: Op, _: Dims) -> Dims | None:
    parts, axes = _listed_dims(op), constants.integers(op, "AxisTensor", "axis")
    if not parts or not parts[0] or not axes or any(0 in part for part in parts):
        return None
    joined = axis_of(axes[0], len(parts[0]))
    result: list[Dim] = []
    for axis, sizes in enumerate(zip(*parts, strict=True)):
        size = sum(sizes) if axis == joined else next((size for size in sizes if isinstance(size, int)), sizes[0])
        for other in sizes if axis != joined else ():
            _require_equal(size, other, f"the sizes of its operands on axis {axis}")
        result.append(size)
    return tuple(result)


@_shape_of("stack")
def _stack(op: Op, _: Dims) -> Dims | None:
    if not (parts := _listed_dims(op)):
        return None
    axis = axis_of(attribute(op, "axis"), len(parts[0]) + 1)
    return (*parts[0][:axis], len(parts), *parts[0][axis:])


@_shape_of("unstack")
def _unstack(op: Op, x: Dims) -> Dims | None:
    return _without(op, x, {axis_of(attribute(op, "axis"), len(x))})


def slice_bounds(op: Op) -> list[tuple[int, int, int]] | None:
    """Each sliced axis with its start and end."""
    axes = attribute(op, "axes")
    starts = constants.integers(op, "StartsTensor", "starts", "StartsTensorList")
    ends = constants.integers(op, "EndsTensor", "ends", "EndsTensorList")
    if starts is None or ends is None or not len(axes) == len(starts) == len(ends):
        return None
    bounds = list(zip(axes, starts, ends, strict=True))
    return None if any((start, end) == (-1, 0) for _, start, end in bounds) else bounds  # That may mean the last one.


@_shape_of("slice")
def _slice(op: Op, x: Dims) -> Dims | None:
    result = list(x)
    for axis in attribute(op, "axes"):
        result[axis_of(axis, len(x))] = unknown_size()
    for axis, start, end in slice_bounds(op) or ():
        if isinstance(size := x[axis], int) and size >= 0:
            result[axis] = len(range(size)[start:end])
    return _without(op, tuple(result), {axis_of(axis, len(x)) for axis in attribute(op, "decrease_axis")})


@_shape_of("shape")
def _shape(op: Op, x: Dims) -> Dims:
    return (len(x),)


@_shape_of("full", "full_int_array")
def _full(op: Op, _: Dims) -> Dims | None:
    shape = attribute(op, "shape") if op.kind == "full" else (len(attribute(op, "value")),)
    return shape if min(shape, default=0) >= 0 else None


def _filled_content(op: Op) -> Dims | None:
    tensor = constants.constant(op.output) if op.output.dtype is not None and op.output.dtype.kind == "i" else None
    return tuple(tensor.array().reshape(-1).tolist()) if tensor and len(tensor.shape) <= 1 else None


def _sliced_content(op: Op) -> Dims | None:
    content, bounds = constants.elements(operand(op)), slice_bounds(op)
    return content[bounds[0][1] : bounds[0][2]] if content and bounds and len(bounds) == 1 else None


def _joined_content(op: Op) -> Dims | None:
    parts = [constants.elements(part) for part in operand_list(op, "X") or ()]
    if not parts or not all(parts) or len(op.output.dims or ()) != 1:
        return None
    return tuple(size for part in parts for size in part or ())


def _cast_content(op: Op) -> Dims | None:
    content, dtype = constants.elements(operand(op)), op.output.dtype
    if content is None or dtype is None or dtype.name not in ("int32", "int64"):
        return None
    return content if all(abs(size) < 1 << 31 for size in content if isinstance(size, int)) else None


def _reshaped_content(op: Op) -> Dims | None:
    return constants.elements(operand(op)) if op.output.dims is not None and len(op.output.dims) <= 1 else None


CONTENTS: dict[str, Callable[[Op], Dims | None]] = {
    "shape": lambda op: operand(op).dims,
    "full": _filled_content,
    "full_int_array": lambda op: attribute(op, "value"),
    "slice": _sliced_content,
    "cast": _cast_content,
    **dict.fromkeys(["concat", "stack"], _joined_content),
    **dict.fromkeys(["assign", "reshape", "squeeze", "unsqueeze"], _reshaped_content),
}
