"""onnxruntime's own ops, as its optimizers, its quantizers and its GenAI builder write them.

Rules still take them for unknown ops. Only the types and shapes of their results are known.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from onnx import AttributeProto

from progopt.optimizers.ir import DType, Op, Value
from progopt.optimizers.ir.dims import Dim, Dims, divide_exactly, floor_divide, unknown_size
from progopt.optimizers.onnx.facts.shapes.inference import (
    INFERENCES,
    Fact,
    Function,
    Impossible,
    Inference,
    broadcast,
    checked_axes,
    unknown_dims,
)
from progopt.optimizers.onnx.model.types import FLOAT32, INT32, UINT8

if TYPE_CHECKING:
    from progopt.optimizers.onnx.facts.shapes.analysis import Analysis

DOMAIN = "com.microsoft"
_INFERENCES: dict[str, Inference] = {}


def infer_contrib(op: Op, analysis: Analysis) -> Fact | list[Fact] | None:
    """None for other ops. No op is ever said to fail: there is no standard that says what these refuse."""
    inference = None if analysis.dialect.signature(op.type) else _INFERENCES.get(op.type)
    if inference is None or analysis.dialect.opsets.get(DOMAIN, 1) != 1 or analysis.dialect.callee(op):
        return None
    if any(isinstance(value, AttributeProto) for value in op.attrs.values()):
        return None
    try:
        return inference(op, analysis)
    except (Impossible, KeyError, ZeroDivisionError):
        return []


def _infers(*names: str) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        _INFERENCES.update({f"{DOMAIN}::{name}": function for name in names})
        return function

    return decorate


def _dims_as(kind: str, shapes: list[Dims | None], attrs: dict[str, Any], analysis: Analysis) -> Dims | None:
    """What a standard op gives for operands of these shapes."""
    operands = [Value("") for _ in shapes]
    for value, dims in zip(operands, shapes, strict=True):
        value.dims = dims
    with analysis.uncertain():
        facts = INFERENCES[kind](Op(kind, operands, (), attrs), analysis)
    return facts.dims if isinstance(facts, Fact) else facts[0].dims


def _dtype(op: Op, index: int, default: DType | None) -> DType | None:
    return default if (value := op.optional(index)) is None else value.dtype


def _share(size: Dim, parts: int) -> Dim:
    return unknown_size() if (quotient := divide_exactly(size, parts)) is None else quotient


def _with_last(dims: Dims | None, size: Dim) -> Dims | None:
    return (*dims[:-1], size) if dims else None


@_infers("Gelu", "FastGelu", "QuickGelu", "BiasGelu", "BiasAdd", "BiasSoftmax", "GroupNorm", "RotaryEmbedding")
@_infers("MRotaryEmbedding", "GatedRMSNorm", "MoE", "QMoE", "Inverse", "Trilu", "LongformerAttention")
@_infers("QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax")
def same_as_first_input(op: Op, analysis: Analysis) -> Fact:
    return Fact(op.inputs[0].dtype, op.inputs[0].dims)


@_infers("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", "SkipGroupNorm")
def skip_norm(op: Op, analysis: Analysis) -> list[Fact]:
    whole = Fact(op.inputs[0].dtype, op.inputs[0].dims)
    return [whole, whole] if op.type.endswith("GroupNorm") else [whole, Fact(FLOAT32), Fact(FLOAT32), whole]


def early_norm(op: Op, analysis: Analysis) -> Fact:
    """onnxruntime defines these in the standard's domain, at every opset."""
    return Fact(op.inputs[1].dtype, op.inputs[0].dims)


_INFERENCES.update(LayerNormalization=early_norm, SimplifiedLayerNormalization=early_norm)


@_infers("BiasSplitGelu")
def split_gelu(op: Op, analysis: Analysis) -> Fact:
    x = op.inputs[0]
    return Fact(x.dtype, x.dims and _with_last(x.dims, floor_divide(x.dims[-1], 2)))


@_infers("EmbedLayerNormalization", "QEmbedLayerNormalization")
def embed(op: Op, analysis: Analysis) -> list[Fact]:
    ids, words = op.inputs[0].dims or unknown_dims(2) or (), op.inputs[2]
    dtype = FLOAT32 if "::Q" in op.type else words.dtype
    rows = Fact(dtype, (*ids, words.dims[-1] if words.dims else unknown_size()))
    return [rows, Fact(INT32, ids[:1] if op.attrs.get("mask_index_type", 1) == 1 else None), rows]


@_infers("QuantizeLinear", "DequantizeLinear")
def quantization(op: Op, analysis: Analysis) -> Fact:
    return Fact(op.inputs[1].dtype if "::De" in op.type else _dtype(op, 2, UINT8), op.inputs[0].dims)


@_infers("QLinearAdd", "QLinearMul")
def quantized_arithmetic(op: Op, analysis: Analysis) -> Fact:
    return Fact(op.inputs[0].dtype, broadcast(op.inputs[0].dims, op.inputs[3].dims))


@_infers("QLinearWhere")
def quantized_where(op: Op, analysis: Analysis) -> Fact:
    return Fact(op.inputs[1].dtype, broadcast(*(op.inputs[index].dims for index in (0, 1, 4))))


@_infers("QLinearConcat")
def quantized_concat(op: Op, analysis: Analysis) -> Fact:
    return Fact(op.inputs[1].dtype, _dims_as("Concat", [value.dims for value in op.inputs[2::3]], op.attrs, analysis))


# The standard op, and where the filter and an operand of the result's type stand.
_WINDOWED = {
    "FusedConv": ("Conv", 1, 0),
    "NhwcConv": ("Conv", 1, 0),
    "NhwcFusedConv": ("Conv", 1, 0),
    "QLinearConv": ("Conv", 3, 7),
    "NhwcMaxPool": ("MaxPool", None, 0),
    "QLinearAveragePool": ("AveragePool", None, 0),
    "QLinearGlobalAveragePool": ("GlobalAveragePool", None, 0),
}


@_infers(*_WINDOWED)
def windowed(op: Op, analysis: Analysis) -> Fact:
    name = op.type.rpartition("::")[2]
    kind, filter_place, typed_place = _WINDOWED[name]
    is_nhwc = name.startswith("Nhwc")
    is_last = is_nhwc or bool(op.attrs.get("channels_last"))
    shapes = [_channels_first(op.inputs[0].dims, is_last)]
    if filter_place:
        shapes.append(_channels_first(op.inputs[filter_place].dims, is_nhwc))
    dims = _dims_as(kind, shapes, op.attrs, analysis)
    return Fact(op.inputs[typed_place].dtype, (dims[0], *dims[2:], dims[1]) if dims and is_last else dims)


def _channels_first(dims: Dims | None, is_last: bool) -> Dims | None:
    return (dims[0], dims[-1], *dims[1:-1]) if dims and is_last else dims


@_infers("FusedGemm", "QGemm")
def gemm(op: Op, analysis: Analysis) -> Fact:
    is_quantized = op.type.endswith("QGemm")
    a, b = op.inputs[0], op.inputs[3 if is_quantized else 1]
    dtype = _dtype(op, 8, FLOAT32) if is_quantized else a.dtype
    return Fact(dtype, _dims_as("Gemm", [a.dims, b.dims], op.attrs, analysis))


@_infers("FusedMatMul", "TransposeMatMul", "GemmFastGelu", "DynamicQuantizeMatMul", "MatMulIntegerToFloat")
def matmul(op: Op, analysis: Analysis) -> Fact:
    dtype, shapes = op.inputs[2 if op.type.endswith("ToFloat") else 0].dtype, []
    for value, side in zip(op.inputs, "AB", strict=False):
        dims = value.dims
        if dims and op.attrs.get(f"transBatch{side}"):
            dims = (*dims[1:-1], dims[0], dims[-1]) if len(dims) > 2 else None
        if dims and op.attrs.get(f"trans{side}"):
            dims = (*dims[:-2], dims[-1], dims[-2]) if len(dims) > 1 else None
        shapes.append(dims)
    return Fact(dtype, _dims_as("MatMul", shapes, {}, analysis))


@_infers("MatMulNBits", "MatMulBnb4")
def packed_matmul(op: Op, analysis: Analysis) -> Fact:
    a = op.inputs[0]
    return Fact(a.dtype, _with_last(a.dims, op.attrs["N" if op.attrs.get("transB", 1) else "K"]))


@_infers("GatherBlockQuantized")
def packed_gather(op: Op, analysis: Analysis) -> Fact:
    table, indices, scales = op.inputs[:3]
    if not table.dims or indices.dims is None or table.dtype is None:
        return Fact(scales.dtype)
    [axis] = checked_axes([op.attrs.get("gather_axis", 0)], len(table.dims))
    per_byte = 8 // op.attrs.get("bits", 4) if table.dtype == UINT8 else 1
    dims = (*table.dims[:-1], table.dims[-1] * per_byte)
    return Fact(scales.dtype, (*dims[:axis], *indices.dims, *dims[axis + 1 :]))


@_infers("DynamicQuantizeLSTM")
def quantized_lstm(op: Op, analysis: Analysis) -> Fact | list[Fact]:
    return INFERENCES["LSTM"](op, analysis)


@_infers("Attention", "QAttention")
def attention(op: Op, analysis: Analysis) -> list[Fact]:
    """With its projections. The cache holds keys and values together: [2, batch, heads, length, width]."""
    x, weights = op.inputs[:2]
    is_quantized = op.type.endswith("QAttention")
    dtype, past = op.inputs[3 if is_quantized else 0].dtype, op.optional(8 if is_quantized else 4)
    batch, length, _ = x.dims or unknown_dims(3) or ()
    widths = op.attrs.get("qkv_hidden_sizes") or [_share(weights.dims[-1], 3) if weights.dims else unknown_size()]
    cache = past.dims if past else None
    if cache and not op.attrs.get("past_present_share_buffer"):
        cache = (2, batch, op.attrs["num_heads"], cache[3] + length, cache[4])
    return [Fact(dtype, (batch, length, widths[-1])), Fact(dtype, cache)]


@_infers("MultiHeadAttention")
def multi_head_attention(op: Op, analysis: Analysis) -> list[Fact]:
    query, key, value = op.inputs[0], op.optional(1), op.optional(2)
    dtype, heads = query.dtype, op.attrs["num_heads"]
    if not query.dims:
        return [Fact(dtype, unknown_dims(3)), *[Fact(dtype)] * 2]
    width: Dim = unknown_size()
    if len(query.dims) == 5:  # All three are packed in it.
        width = heads * query.dims[-1]
    elif value and value.dims:
        width = value.dims[-1] * (heads if len(value.dims) == 4 else 1)
    elif key and not value:
        width = query.dims[-1]
    facts = [Fact(dtype, (*query.dims[:2], width))]
    for new, past in ((key, op.optional(6)), (value, op.optional(7))):
        before = 0 if past is None else past.dims[2] if past.dims else unknown_size()
        if new and new.dims and len(new.dims) == 3 and not op.optional(8):  # That one makes the cache a fixed buffer.
            facts.append(Fact(dtype, (query.dims[0], heads, before + new.dims[1], _share(new.dims[2], heads))))
        else:
            facts.append(Fact(dtype))
    return facts


@_infers("GroupQueryAttention", "SparseAttention", "PagedAttention")
def grouped_attention(op: Op, analysis: Analysis) -> list[Fact]:
    query, heads, groups = op.inputs[0], op.attrs["num_heads"], op.attrs["kv_num_heads"]
    caches = [Fact(_dtype(op, index, query.dtype)) for index in (3, 4)]
    if not query.dims or "v_head_size" in op.attrs:
        return [Fact(query.dtype), *caches]
    head = _share(query.dims[-1], heads if op.optional(1) else heads + 2 * groups)
    if len(query.dims) == 3 and not op.attrs.get("kv_cache_bit_width"):
        # Their length follows the value of total_sequence_length, unless they are fixed buffers.
        caches = [cache._replace(dims=(query.dims[0], groups, unknown_size(), head)) for cache in caches]
    return [Fact(query.dtype, query.dims if op.optional(1) else _with_last(query.dims, head * heads)), *caches]


@_infers("DecoderMaskedMultiHeadAttention", "DecoderMaskedSelfAttention", "PackedAttention", "PackedMultiHeadAttention")
@_infers("CausalConvWithState", "LinearAttention", "RelativePositionBias", "GatedRelativePositionBias", "GridSample")
def typed_as_first_input(op: Op, analysis: Analysis) -> Fact:
    return Fact(op.inputs[0].dtype)
