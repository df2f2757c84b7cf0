"""The forms that a layer can take, which of them a target reads, and what each costs."""

from __future__ import annotations

from enum import Enum

from progopt.optimizers.onnx.model.types import FLOAT32
from progopt.optimizers.onnx.quantize.layers import Layer
from progopt.optimizers.targets.quantized import Reads

BLOCK = 32
_SCALE_BYTES = 4
# Times, in integer multiply-adds.
_FLOAT_TIME = 2.5  # Of a float multiply-add.
_PASS_TIME = 30  # Of one elementwise op on one element.


class Form(Enum):
    INT4 = "int4 in blocks"
    PAIRS = "int8, with calibrated ranges"
    TENSOR = "int8"
    ROWS = "int8, with a scale for each row of the input"
    WEIGHTS = "int8 weights, computed in float"
    HALF = "float16 weights"
    EXACT = "exact"

    @property
    def is_integer(self) -> bool:
        return self not in (Form.HALF, Form.EXACT)

    @property
    def rounds_input(self) -> bool:
        return self in (Form.PAIRS, Form.TENSOR, Form.ROWS)


def ladder(layer: Layer, bits: int, reads: Reads, *, is_calibrated: bool) -> list[Form]:
    """The layer's forms from the cheapest to the most exact."""
    forms = []
    is_wide = layer.data.dtype == FLOAT32
    if layer.products:
        # A table is read without a sum that would average its error out, so it never has four bits.
        is_alone = not layer.lookups and not layer.others
        if bits == 4 and is_alone and layer.depth >= BLOCK and layer.data.size % 2 == 0:
            forms.append(Form.INT4)
        if Reads.INTEGER_OPS in reads:
            forms += [Form.TENSOR, Form.ROWS] if is_calibrated and bits == 8 else [Form.ROWS]
        elif is_calibrated and bits == 8 and Reads.PAIRS in reads:
            forms.append(Form.PAIRS)
    elif layer.conv and is_calibrated and is_wide and bits == 8 and Reads.PAIRS in reads:
        forms.append(Form.PAIRS)
    return [*forms, Form.WEIGHTS, *[Form.HALF] * is_wide, Form.EXACT]


def stored_bytes(layer: Layer, form: Form) -> float:
    if form is Form.INT4:
        return layer.data.size * (1 / 2 + _SCALE_BYTES / BLOCK)
    if form.is_integer:
        return layer.data.size + _SCALE_BYTES * layer.channels
    return layer.data.nbytes / (2 if form is Form.HALF else 1)


def time_per_row(layer: Layer, form: Form) -> float:
    """An estimate, since a measured time would make the result differ from run to run."""
    if not layer.products and not layer.others:
        return 0
    if form is Form.ROWS:
        return layer.data.size + _PASS_TIME * (3 * layer.depth + 2 * layer.channels)
    if layer.conv and not form.rounds_input:  # Among integer ones, it changes the type and the layout on both sides.
        return layer.data.size * _FLOAT_TIME + 2 * _PASS_TIME * (layer.data.shape[1] + layer.channels)
    # Four bits are slower than eight. Counting that would make the search give them up for speed.
    return layer.data.size * (1 if form.rounds_input or form is Form.INT4 else _FLOAT_TIME)
