"""What `--quantize` asks of a model and of its target, before any work is done."""

from __future__ import annotations

from progopt.optimizers.errors import UsageError
from progopt.optimizers.ir import Op, Program
from progopt.optimizers.onnx.model.semantics import onnx_dialect
from progopt.optimizers.targets import Target
from progopt.optimizers.targets.quantized import Reads

_PER_CHANNEL_OPSET, _INTEGER_OPSET, _BLOCKS_OPSET = 13, 11, 21
_MARKS = ("Quantize", "QLinear", "Integer", "NBits", "Bnb4", "QGemm", "QAttention", "QOrdered", "QMoE", "QEmbed")
_FEWEST_CODES = 256
_HOLD_A_WEIGHT = ("Attention", "EmbedLayerNormalization", "FusedGemm", "FusedConv", "GemmFastGelu")


def refuse_unfit(program: Program, bits: int, target: Target) -> None:
    if program.dialect.name != "onnx":
        raise UsageError(
            f"--quantize takes only ONNX models, and this is {program.dialect.describe(program)}",
            "Convert it to ONNX first, as paddle2onnx does for Paddle models, or leave out --quantize.",
        )
    if op := next(filter(is_quantized, program.walk()), None):
        raise UsageError(
            f"the model is already quantized: it has {op.label}",
            "Rounding it again would only add error. Start from the float model, or leave out --quantize.",
        )
    if not target.quantized or (bits == 4 and not target.quantized & (Reads.BLOCKS | Reads.FUSED_OPS)):
        raise UsageError(
            f"the target {target.name} reads no int{bits} form of an ONNX model",
            "Use --quantize int8." if target.quantized else "Leave out --quantize, and use its own quantizer.",
        )


def is_quantized(op: Op) -> bool:
    if op.kind in ("Cast", "Gather") and (data := op.inputs[0].data):  # As progopt's own int8 weights are read.
        return data.dtype == "int8" and len(data.shape) > 1 and data.size >= _FEWEST_CODES and _is_scaled(op)
    name = op.type.rpartition("::")[2]
    return any(mark.lower() in name.lower() for mark in _MARKS) and op.type.startswith((name, "com.microsoft::"))


def _is_scaled(op: Op) -> bool:
    return any(user.kind == "Mul" or (user.kind == "Cast" and _is_scaled(user)) for user in op.output.users)


def opset_for(program: Program, bits: int, target: Target, asked: int | None) -> int | None:
    """The opset to convert to: the one that was asked for, or else the least that has the quantized ops."""
    if bits == 4 and Reads.FUSED_OPS not in target.quantized:
        least = _BLOCKS_OPSET
    elif Reads.INTEGER_OPS in target.quantized and not any(op.type == "Conv" for op in program.walk()):
        least = _INTEGER_OPSET
    else:
        least = _PER_CHANNEL_OPSET
    if least >= target.opsets.stop:
        raise UsageError(
            f"--quantize int{bits} needs opset {least}, but the target {target.name} reads up to {target.opsets[-1]}",
            "Try --quantize int8, or --fp16." if bits == 4 else "Try --fp16.",
        )
    if asked is not None and asked < least:
        raise UsageError(
            f"--quantize int{bits} needs opset {least} for this model and target, but --opset is {asked}",
            f"Give --opset {least} or leave it out." + " --target onnxruntime needs less." * (least == _BLOCKS_OPSET),
        )
    return least if asked is None and onnx_dialect(program).opset < least else asked


def with_weights_in_reach(target: Target) -> Target:
    """The target for the rules that run first: they must not fuse a weight into an op that has no quantized form."""
    return target._replace(avoids=target.avoids | {f"com.microsoft::{name}" for name in _HOLD_A_WEIGHT})
