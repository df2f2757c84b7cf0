"""The spellings of a quantized model that a target may read."""

from enum import Flag, auto


class Reads(Flag):
    NOTHING = 0
    INTEGER_OPS = auto()  # DynamicQuantizeLinear and MatMulInteger.
    PAIRS = auto()  # QuantizeLinear and DequantizeLinear around float ops.
    BLOCKS = auto()  # DequantizeLinear of int4 in blocks.
    FUSED_OPS = auto()  # com.microsoft's MatMulNBits and MatMulIntegerToFloat.
    SYMMETRIC_ONLY = auto()  # Pairs are int8 with a zero point of 0, and stand in front of an op but not behind it.

    STANDARD = INTEGER_OPS | PAIRS | BLOCKS
