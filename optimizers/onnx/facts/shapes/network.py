"""Matrix products, convolutions, pools, reductions and recurrent layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from progopt.optimizers.ir import Op, Value
from progopt.optimizers.ir import dims as algebra
from progopt.optimizers.ir.dims import Dim, Dims, at_least, floor_divide, product, static, unknown_size
from progopt.optimizers.onnx.facts.shapes.elementwise import fitted, is_bounded
from progopt.optimizers.onnx.facts.shapes.inference import (
    Fact,
    Impossible,
    agreed,
    broadcast,
    checked_axes,
    checked_axis,
    infers,
    show,
    unknown_dims,
)
from progopt.optimizers.onnx.model import operands
from progopt.optimizers.onnx.model.op_sets import REDUCTIONS
from progopt.optimizers.onnx.model.operands import as_content, elements, rank
from progopt.optimizers.onnx.model.types import DTYPES, FLOAT32, INT32, INT64, UINT8

if TYPE_CHECKING:
    from progopt.optimizers.onnx.facts.shapes.analysis import Analysis

_EXACT_IN_FLOAT32 = 1 << 24


@infers("MatMul", "MatMulInteger")
def matmul(op: Op, analysis: Analysis) -> Fact:
    a, b = op.inputs[:2]
    dtype = INT32 if op.kind == "MatMulInteger" else b.dtype if a.dtype is None else a.dtype
    if not a.dims or not b.dims:
        return Fact(dtype)
    if (inner := a.dims[-1]) != (other := b.dims[-2:][0]):
        agreed(inner, other, f"the inner sizes of {show(a.dims)} and {show(b.dims)}")
    batch = broadcast(a.dims[:-2], b.dims[:-2]) or ()
    return Fact(dtype, batch + a.dims[-2:-1] + (b.dims[-1:] if len(b.dims) > 1 else ()))


@infers("Gemm")
def gemm(op: Op, analysis: Analysis) -> Fact:
    a, b = (value.dims or (unknown_size(), unknown_size()) for value in op.inputs[:2])
    if len(a) != 2 or len(b) != 2:
        return Fact(op.inputs[0].dtype)
    (rows, inner), (other, columns) = (
        a[:: -1 if op.attrs.get("transA") else 1],
        b[:: -1 if op.attrs.get("transB") else 1],
    )
    if inner != other:
        agreed(inner, other, f"the inner sizes of {show(a)} and {show(b)}")
    return Fact(op.inputs[0].dtype, (rows, columns))


@infers("Einsum")
def einsum(op: Op, analysis: Analysis) -> Fact:
    """A size of 1 gives way to another under the same label."""
    dtype = op.inputs[0].dtype
    terms, arrow, result = op.attrs["equation"].replace(" ", "").replace("...", ".").partition("->")
    sizes: dict[str, Dims | None] = {}
    for term, value in zip(terms.split(","), op.inputs, strict=True):
        spare = len(value.dims or ()) - len(term.replace(".", ""))
        if value.dims is None or spare < 0 or term.count(".") > 1 or (spare and "." not in term):
            return Fact(dtype)
        rest = value.dims
        for label in term:
            count = spare if label == "." else 1
            sizes[label], rest = broadcast(sizes.get(label, ()), rest[:count]), rest[count:]
    if not arrow:
        if terms != terms.lower():  # Runtimes sort capitals in different ways.
            return Fact(dtype)
        result = sorted(label for label in sizes if label == "." or terms.count(label) == 1)
    if not set(result) <= set(sizes) | {"."} or (sizes.get(".") and "." not in result):
        return Fact(dtype)
    return Fact(dtype, tuple(size for label in result for size in sizes.get(label) or ()))


def _geometry(op: Op, kernel: Sequence[int]) -> list[tuple[int, int, int]]:
    """For each spatial axis: the span of the window, its stride, and the padding of both sides together."""
    count = len(kernel)
    dilations, strides = op.attrs.get("dilations") or (1,) * count, op.attrs.get("strides") or (1,) * count
    pads = op.attrs.get("pads") if op.attrs.get("auto_pad", "NOTSET") == "NOTSET" else None
    pads = pads or (0,) * 2 * count
    if not len(dilations) == len(strides) == len(pads) / 2 == count or min((*strides, *dilations), default=1) < 1:
        raise Impossible("its strides, dilations or pads do not fit its kernel")
    return [((kernel[i] - 1) * dilations[i] + 1, strides[i], pads[i] + pads[i + count]) for i in range(count)]


def _is_same(op: Op) -> bool:
    return op.attrs.get("auto_pad") in ("SAME_UPPER", "SAME_LOWER")


@infers("Conv", "ConvInteger")
def conv(op: Op, analysis: Analysis) -> Fact:
    x, w = op.inputs[:2]
    dtype = INT32 if op.kind == "ConvInteger" else w.dtype if x.dtype is None else x.dtype
    if w.dims is None or len(w.dims) < 3 or (kernel := static(w.dims[2:])) is None:
        return Fact(dtype, unknown_dims(rank(x)))
    source = x.dims if x.dims is not None else tuple(unknown_size() for _ in w.dims)
    agreed(len(source), len(w.dims), "the ranks of its input and its filter")
    agreed(source[1], w.dims[1] * op.attrs.get("group", 1), "the channels of its input and its filter")
    dims = [source[0], w.dims[0]]
    is_same = _is_same(op)
    for size, (span, stride, padding) in zip(source[2:], _geometry(op, kernel), strict=True):
        if is_same:
            dims.append(floor_divide(size + (stride - 1), stride))
            continue
        if algebra.bounds(size)[0] < (least := span - padding):
            if at_least(least - 1, size):
                raise Impossible(f"its input {show(source)} is smaller than its kernel {list(kernel)}")
            analysis.assume(size, least)
        dims.append(floor_divide(size - least, stride) + 1)
    return Fact(dtype, tuple(dims))


@infers("ConvTranspose")
def conv_transpose(op: Op, analysis: Analysis) -> Fact:
    x, w = op.inputs[:2]
    if x.dims is None or w.dims is None or len(w.dims) < 3 or (kernel := static(w.dims[2:])) is None:
        return Fact(x.dtype, unknown_dims(rank(x)))
    agreed(len(x.dims), len(w.dims), "the ranks of its input and its filter")
    agreed(x.dims[1], w.dims[0], "the channels of its input and its filter")
    dims = [x.dims[0], w.dims[1] * op.attrs.get("group", 1)]
    extras = op.attrs.get("output_padding") or (0,) * len(kernel)
    for size, extra, (span, stride, padding) in zip(x.dims[2:], extras, _geometry(op, kernel), strict=True):
        is_plain = not _is_same(op) and "output_shape" not in op.attrs
        dims.append((size - 1) * stride + (extra + span - padding) if is_plain else unknown_size())
    return Fact(x.dtype, tuple(dims))


@infers("MaxPool", "AveragePool", "LpPool")
def pool(op: Op, analysis: Analysis) -> list[Fact]:
    x, kernel = op.inputs[0], op.attrs["kernel_shape"]
    if x.dims is None:
        return [Fact(x.dtype), Fact(INT64)]
    agreed(len(x.dims), len(kernel) + 2, "the rank of its input and that of its kernel plus 2")
    dims = list(x.dims[:2])
    pads = op.attrs.get("pads") or (0,) * len(kernel)
    for size, before, (span, stride, padding) in zip(x.dims[2:], pads, _geometry(op, kernel), strict=False):
        room = size + (padding - span)
        if _is_same(op) and set(op.attrs.get("dilations", ())) <= {1} and not op.attrs.get("ceil_mode"):
            dims.append(floor_divide(size + (stride - 1), stride))
        elif not _is_same(op) and (stride == 1 or (at_least(room, 0) and not op.attrs.get("ceil_mode"))):
            dims.append(floor_divide(room, stride) + 1 if padding < 2 * span else unknown_size())
        elif not _is_same(op) and isinstance(room, int) and isinstance(size, int) and 0 <= room <= _EXACT_IN_FLOAT32:
            count = -(-room // stride) + 1
            dims.append(count if (count - 1) * stride < size + before else unknown_size())
        else:  # Runtimes round a window that does not fit in different ways.
            dims.append(algebra.derived("pool", size, span, stride, before, padding, repr(sorted(op.attrs.items()))))
    return [Fact(x.dtype, tuple(dims)), Fact(INT64, tuple(dims))]


@infers("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def global_pool(op: Op, analysis: Analysis) -> Fact:
    x = op.inputs[0]
    return Fact(x.dtype, None if x.dims is None else x.dims[:2] + (1,) * (len(x.dims) - 2))


def _reduced(op: Op, dims: Dims, axes: Sequence[int]) -> Dims:
    if op.attrs.get("keepdims", 1):
        return tuple(1 if axis in axes else dim for axis, dim in enumerate(dims))
    return tuple(dim for axis, dim in enumerate(dims) if axis not in axes)


@infers(*REDUCTIONS)
def reduce(op: Op, analysis: Analysis) -> Fact:
    x, axes = op.inputs[0], operands.reduced_axes(op)
    if x.dims is None or axes is None:
        return Fact(x.dtype, unknown_dims(rank(x)) if op.attrs.get("keepdims", 1) else None)
    dims = _reduced(op, x.dims, axes)
    if op.kind == "ReduceProd" and axes == (0,) and len(x.dims) == 1 and (sizes := elements(x)):
        total = product(sizes)
        # onnxruntime may multiply integers as floats, so the product must fit the narrowest type.
        if is_bounded(total) and fitted(total, INT32, analysis) == total:
            return Fact(x.dtype, dims, as_content([total]).reshape((1,) * len(dims)))
    return Fact(x.dtype, dims)


@infers("ArgMax", "ArgMin")
def arg_extreme(op: Op, analysis: Analysis) -> Fact:
    dims = op.inputs[0].dims
    return Fact(INT64, _reduced(op, dims, [checked_axis(op, len(dims))]) if dims else None)


@infers("Resize", "Upsample")
def resize(op: Op, analysis: Analysis) -> Fact:
    x = op.inputs[0]
    if x.dims is None:
        return Fact(x.dtype)
    axes = checked_axes(op.attrs.get("axes") or range(len(x.dims)), len(x.dims))
    dims = [unknown_size() if axis in axes else dim for axis, dim in enumerate(x.dims)]
    sizes = elements(op.optional(3))
    given = op.optional(1 if analysis.dialect.opset < 11 else 2)
    scales = given.constant.array().tolist() if given and given.constant and given.dims == (len(axes),) else None
    if sizes and len(sizes) == len(axes) and op.attrs.get("keep_aspect_ratio_policy", "stretch") == "stretch":
        for axis, size in zip(axes, sizes, strict=True):
            dims[axis] = size if is_bounded(size) else dims[axis]
    elif scales and op.attrs.get("coordinate_transformation_mode") != "tf_crop_and_resize":
        for axis, scale in zip(axes, scales, strict=True):
            dims[axis] = _scaled(x.dims, axis, scale)
    return Fact(x.dtype, tuple(dims))


def _scaled(dims: Dims, axis: int, scale: float) -> Dim:
    """onnxruntime multiplies in float32, and the standard exactly. They agree where the product needs no rounding."""
    size = dims[axis]
    if scale == 1:
        return size
    top, bottom = float(scale).as_integer_ratio()
    if top > 0 and algebra.largest(size, [dims]) * (top // (top & -top)) <= _EXACT_IN_FLOAT32:
        return floor_divide(size * top, bottom)
    return algebra.derived("scaled", size, scale, low=int(scale > 1 and at_least(size, 1)))


@infers("LSTM", "GRU", "RNN")
def recurrent(op: Op, analysis: Analysis) -> list[Fact]:
    x = op.inputs[0]
    for value in (x, op.optional(5)):
        if value and value.dims is not None and len(value.dims) != 3:
            raise Impossible(f"it needs inputs of rank 3, not {show(value.dims)}")
    if "hidden_size" not in op.attrs or op.attrs.get("layout"):
        return [Fact(x.dtype)] * 3
    steps, batch, _ = x.dims or (unknown_size(), unknown_size(), 0)
    state = (2 if op.attrs.get("direction") == "bidirectional" else 1, batch, op.attrs["hidden_size"])
    return [Fact(x.dtype, (steps, *state)), Fact(x.dtype, state), Fact(x.dtype, state)]


@infers("QuantizeLinear")
def quantize(op: Op, analysis: Analysis) -> Fact:
    zero, code = op.optional(2), op.attrs.get("output_dtype")
    return Fact(zero.dtype if zero else DTYPES.get(code) if code else UINT8, op.inputs[0].dims)


@infers("DequantizeLinear")
def dequantize(op: Op, analysis: Analysis) -> Fact:
    code = op.attrs.get("output_dtype")
    return Fact(DTYPES.get(code) if code else op.inputs[1].dtype, op.inputs[0].dims)


@infers("DynamicQuantizeLinear")
def dynamic_quantize(op: Op, analysis: Analysis) -> list[Fact]:
    return [Fact(UINT8, op.inputs[0].dims), Fact(FLOAT32, ()), Fact(UINT8, ())]


@infers("RMSNormalization", "RotaryEmbedding")
def typed_by_second_input(op: Op, analysis: Analysis) -> Fact:
    return Fact(op.inputs[1].dtype, op.inputs[0].dims)


@infers("Attention")
def attention(op: Op, analysis: Analysis) -> list[Fact]:
    query, key, value = op.inputs[:3]
    if not query.dims or not value.dims:
        return [Fact(query.dtype), Fact(key.dtype), Fact(value.dtype)]
    width = value.dims[-1]
    if len(query.dims) == 3:
        head = algebra.divide_exactly(width, op.attrs.get("kv_num_heads", 0))
        width = unknown_size() if head is None else head * op.attrs.get("q_num_heads", 0)
    return [Fact(query.dtype, (*query.dims[:-1], width)), _cache(key, op.optional(4)), _cache(value, op.optional(5))]


def _cache(new: Value, past: Value | None) -> Fact:
    if not new.dims or not past or not past.dims:
        return Fact(new.dtype)
    batch, heads, length, width = past.dims
    return Fact(new.dtype, (batch, heads, length + new.dims[-2], width))
