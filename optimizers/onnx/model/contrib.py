"""onnxruntime's own float ops, each with the standard op that it is most like. All have a float16 form."""

from __future__ import annotations

from progopt.optimizers.ir import Op

_RELATIVES = {
    "MatMul": "FusedMatMul TransposeMatMul GemmFastGelu MatMulNBits MatMulBnb4",
    "Gemm": "FusedGemm",
    "Conv": "FusedConv NhwcConv NhwcFusedConv",
    "Attention": "Attention MultiHeadAttention GroupQueryAttention",
    "LayerNormalization": "SkipLayerNormalization EmbedLayerNormalization",
    "RMSNormalization": "SkipSimplifiedLayerNormalization",
    "GroupNormalization": "GroupNorm SkipGroupNorm",
    "Gelu": "Gelu FastGelu QuickGelu BiasGelu",
    "RotaryEmbedding": "RotaryEmbedding",
    "Gather": "GatherBlockQuantized",
    "Sum": "BiasAdd",
}
RELATIVE = {f"com.microsoft::{name}": kind for kind, names in _RELATIVES.items() for name in names.split()} | {
    "SimplifiedLayerNormalization": "RMSNormalization",
    "LayerNormalization": "LayerNormalization",  # Before opset 17 it is onnxruntime's.
}


def acts_as(op: Op) -> str:
    """Its kind, or that of its relative, whose operands may stand in other places."""
    return RELATIVE.get(op.type, op.kind) if op.kind in ("", op.type) else op.kind
