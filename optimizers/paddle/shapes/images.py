"""Shape rules of convolutions, pooling and resizing."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from progopt.optimizers.ir import Op
from progopt.optimizers.ir.dims import Dim, Dims, divide_exactly, static, unknown_size
from progopt.optimizers.paddle import constants, signatures
from progopt.optimizers.paddle.shapes.base import Conflict, require_equal, shape_of, show
from progopt.optimizers.paddle.signatures import attribute, operand, operand_list, optional_operand, plain_name


def is_channels_last(op: Op) -> bool:
    layout = attribute(op, "data_layout" if plain_name(op) == "affine_channel" else "data_format")
    return bool(layout.upper() in ("NHWC", "NLC", "NDHWC"))


def _image(op: Op, x: Dims) -> tuple[Dim, Dims]:
    """The channels, and the height and width."""
    if len(x) != 4:
        raise Conflict(f"it needs an operand of rank 4, not {show(x)}")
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


@shape_of(*signatures.CONVOLUTIONS)
def _convolution(op: Op, x: Dims) -> Dims | None:
    channels, extent = _image(op, x)
    if (weight := operand(op, "Filter").dims) is None or len(weight) != 4:
        return None
    require_equal(channels, weight[1] * attribute(op, "groups"), "the channels of its input and of its filter")
    return _as_image(op, x, weight[0], _slide(op, extent, _spans(op, weight[2:])))


@shape_of(*signatures.TRANSPOSED_CONVOLUTIONS)
def _transposed_convolution(op: Op, x: Dims) -> Dims | None:
    channels, extent = _image(op, x)
    if (weight := operand(op, "Filter").dims) is None or len(weight) != 4:
        return None
    require_equal(channels, weight[0], "the channels of its input and of its filter")
    strides, pads, spans = attribute(op, "strides"), _padding(op), _spans(op, weight[2:])
    extra, result = attribute(op, "output_padding") or (0, 0), None
    if pads and spans and len(strides) == len(extra) == 2 and constants.sizes(op, "OutputSize", "output_size") == ():
        result = [(extent[i] - 1) * strides[i] + spans[i] - pads[i] + extra[i] for i in range(2)]
    return _as_image(op, x, weight[1] * attribute(op, "groups"), result)


@shape_of("pool2d")
def _pool(op: Op, x: Dims) -> Dims:
    channels, extent = _image(op, x)
    kernel = constants.integers(op, "Kernel", "ksize")
    if attribute(op, "adaptive"):
        is_plain = kernel and len(kernel) == 2 and not attribute(op, "global_pooling")
        return _as_image(op, x, channels, kernel if is_plain else None)
    return _as_image(op, x, channels, (1, 1) if attribute(op, "global_pooling") else _slide(op, extent, kernel))


@shape_of(*signatures.RESIZES)
def _resize(op: Op, x: Dims) -> Dims:
    channels, extent = _image(op, x)
    factors, target = attribute(op, "scale"), (attribute(op, "out_h"), attribute(op, "out_w"))
    result: Sequence[Dim] | None = None
    given = [role for role in ("OutSize", "SizeTensor", "Scale") if optional_operand(op, role)]
    if given in (["OutSize"], ["SizeTensor"]):
        parts = operand_list(op, "SizeTensor") if given == ["SizeTensor"] else [operand(op, "OutSize")]
        sizes = static(size for part in parts or () for size in constants.elements(part) or [unknown_size()])
        result = sizes if sizes and len(sizes) == 2 and min(sizes) > 0 else None
    elif not given:
        if len(factors) == 2 and all(0 < factor < 1024 and factor % 1 == 0 for factor in factors):
            result = [size * int(factor) for size, factor in zip(extent, factors, strict=True)]
        elif len(factors) == 2 and all(0 < factor < 1024 for factor in factors):
            result = [_resized(size, factor) for size, factor in zip(extent, factors, strict=True)]
        elif min(target) > 0 and not any(factor > 0 for factor in factors):
            result = target
    return _as_image(op, x, channels, result)


def _resized(size: Dim, factor: float) -> Dim:
    """Known only where the product gives the same in float32 and in float64."""
    if isinstance(size, int) and size < 1 << 24 and int(size * factor) == int(np.float32(size) * np.float32(factor)):
        return int(size * factor)
    return unknown_size()


@shape_of("pad3d")
def _pad(op: Op, x: Dims) -> Dims | None:
    pads = constants.integers(op, "Paddings", "paddings")
    if len(x) != 5 or not pads or len(pads) != 6:
        return None
    added = [sum(pads[4:]), sum(pads[2:4]), sum(pads[:2])]
    added = [0, *added, 0] if is_channels_last(op) else [0, 0, *added]
    return tuple(size + more for size, more in zip(x, added, strict=True))


@shape_of("pixel_shuffle", "pixel_unshuffle")
def _shuffle_pixels(op: Op, x: Dims) -> Dims | None:
    channels, extent = _image(op, x)
    up, down = attribute(op, "upscale_factor"), attribute(op, "downscale_factor")
    if min(up, down) < 1:
        return None
    shares = [divide_exactly(channels * down * down, up * up), *(divide_exactly(size * up, down) for size in extent)]
    sizes = [unknown_size() if size is None else size for size in shares]
    return _as_image(op, x, sizes[0], sizes[1:])


@shape_of("unfold")
def _unfold(op: Op, x: Dims) -> Dims | None:
    channels, extent = _image(op, x)
    kernel, pads, strides = (attribute(op, name) for name in ("kernel_sizes", "paddings", "strides"))
    sizes, spans = static(extent), _spans(op, kernel) if len(kernel) == 2 else None
    if not spans or len(pads) != 4 or len(strides) != 2 or min(strides) < 1:
        return None
    rooms = [size + pads[i] + pads[i + 2] - spans[i] for i, size in enumerate(sizes or ())]
    is_known = rooms and min(rooms) >= 0
    count = (rooms[0] // strides[0] + 1) * (rooms[1] // strides[1] + 1) if is_known else unknown_size()
    return x[0], channels * kernel[0] * kernel[1], count


@shape_of("grid_sample")
def _sample(op: Op, x: Dims) -> Dims | None:
    grid = operand(op, "Grid").dims
    return (*x[:2], *grid[1:-1]) if grid and len(grid) == len(x) else None


@shape_of("roi_align")
def _regions(op: Op, x: Dims) -> Dims | None:
    boxes = operand(op, "ROIs").dims or (unknown_size(),)
    return (boxes[0], x[1], attribute(op, "pooled_height"), attribute(op, "pooled_width")) if len(x) == 4 else None
