"""Estimates of how large each float value gets, from the weights alone.

Strict bounds overflow after a few layers of any network, so these are statistical: inputs are taken to be of unit
size, and the terms of a product to be independent. The margin is for the inputs and channels that are not.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from progopt.optimizers.ir import Op, Program, Tensor, Value
from progopt.optimizers.ir.dims import Dim, product
from progopt.optimizers.onnx.model.op_sets import VIEWS
from progopt.optimizers.onnx.model.operands import clip_bounds, made_by, scalar
from progopt.optimizers.onnx.model.types import is_float

_MARGIN = 32
_OPEN_LENGTH = 64  # Stands for a size that is not known.
_HUGE = 1e60

PRODUCTS = ("MatMul", "Gemm", "Conv", "ConvTranspose", "Einsum")
NORMS = ("LayerNormalization", "RMSNormalization", "InstanceNormalization", "GroupNormalization", "BatchNormalization")
_BOUNDED = (
    "Sigmoid",
    "HardSigmoid",
    "Tanh",
    "Erf",
    "Sin",
    "Cos",
    "Sign",
    "Softsign",
    "LpNormalization",
    "RNN",
    "GRU",
    "LSTM",
)
_RECTIFIERS = ("Relu", "LeakyRelu", "PRelu", "Gelu", "HardSwish", "Mish", "Elu", "Swish")


class Magnitude(NamedTuple):
    typical: float  # The root mean square.
    peak: float  # Of the finite elements.


_UNIT = Magnitude(1, _MARGIN)
_UNBOUNDED = Magnitude(1, 1e9)  # A count, or what a loop has summed up.


class Magnitudes(dict[Value, Magnitude]):
    def __init__(self, program: Program) -> None:
        self._estimate(program.main.ops)

    def __missing__(self, value: Value) -> Magnitude:
        self[value] = _measure(value.data) if value.data and is_float(value.data.dtype) else _UNIT
        return self[value]

    def _estimate(self, ops: Sequence[Op]) -> None:
        for op in ops:
            for block in op.blocks:
                self.update(dict.fromkeys(block.inputs, _UNBOUNDED))
                self._estimate(block.ops)
            if op.kind == "If":
                for value, *results in zip(op.outputs, *(block.outputs for block in op.blocks), strict=False):
                    self[value] = _largest([self[result] for result in results])
            elif floats := [value for value in op.outputs if is_float(value.dtype) and not value.data]:
                typical, peak = self._result(op)
                self.update(dict.fromkeys(floats, Magnitude(min(typical, peak, _HUGE), min(peak, _HUGE))))

    def _result(self, op: Op) -> Magnitude:
        given = [self[value] for value in op.inputs if is_float(value.dtype)]
        if not given:
            return _source(op)
        x, kind = given[0], op.kind
        if kind in PRODUCTS and len(given) > 1:
            return _sum([_contraction(op, x, given[1]), *given[2:]])
        if kind in NORMS:
            return _sum([_product(_UNIT, given[1]), *given[2:3]]) if len(given) > 1 else _UNIT
        if kind == "Attention" and len(op.outputs) > 3:  # Its scores hold the lowest number where they are masked.
            return Magnitude(x.typical, _HUGE)
        if kind in ("Add", "Sub", "Sum"):
            return _sum(given)
        if (kind in ("Mul", "Div", "Pow", "Reciprocal") and len(given) == len(op.inputs)) or kind == "Pow":
            return _multiplicative(op, given)
        if kind in ("Clip", "Relu") and (limits := clip_bounds(op)) and (most := max(map(abs, limits))) < x.peak:
            return Magnitude(min(x.typical, most / 2), most)
        return _unary(op, x) or _largest(
            given[2:3] if kind == "Attention" else given[:1] if kind == "Resize" else given
        )


def _measure(tensor: Tensor) -> Magnitude:
    squares, peak = 0.0, 0.0
    for piece in tensor.pieces():
        flat = piece.reshape(-1).astype(np.float32, copy=False)
        most = max(float(flat.max(initial=0)), -float(flat.min(initial=0)))
        if not most < 1e15:  # It has elements that are not finite, or whose squares are not.
            flat = flat[np.isfinite(flat)].astype(np.float64)
            most = float(np.abs(flat).max(initial=0))
        squares, peak = squares + float(np.square(flat).sum()), max(peak, most)
    return Magnitude(math.sqrt(squares / max(tensor.size, 1)), peak)


def _source(op: Op) -> Magnitude:
    """Of an op that makes floats from none."""
    if isinstance(fill := op.attrs.get("value"), Tensor):
        return _measure(fill)
    dtype = op.inputs[0].dtype if op.kind == "Cast" else None
    if dtype is None:
        return _UNIT
    return Magnitude(1, 1) if dtype.kind == "b" else Magnitude(128, 255) if dtype.itemsize == 1 else _UNBOUNDED


def _unary(op: Op, x: Magnitude) -> Magnitude | None:
    if op.kind in _BOUNDED:
        return Magnitude(0.5, 1)
    if op.kind in _RECTIFIERS:
        return Magnitude(x.typical / 2, x.peak)  # Trained layers pass less than half of their inputs on.
    if op.kind == "Softmax":  # So that a product with it is a mean.
        return Magnitude(1 / math.sqrt(_length((op.output.dims or ())[-1:])), 1)
    if op.kind == "Sqrt":
        return Magnitude(math.sqrt(x.typical), math.sqrt(x.peak))
    if op.kind == "Exp":
        return Magnitude(math.exp(min(x.typical, 4)), math.exp(min(x.peak, 12 * x.typical, 100)))
    if op.kind == "Log":
        return Magnitude(4, 100)
    if op.kind in ("ReduceSum", "ReduceL1", "CumSum", "ReduceProd", "ReduceSumSquare", "Range"):
        return Magnitude(x.typical, max(x.peak, _UNBOUNDED.peak))
    return None


def _multiplicative(op: Op, given: list[Magnitude]) -> Magnitude:
    x, other = given[0], given[-1]
    if op.kind == "Pow" or op.inputs[0] is op.inputs[-1]:
        power = scalar(op.inputs[1]) if op.kind == "Pow" else 2 if op.kind == "Mul" else -1
        if power is None or not 0 < power <= 4:
            return _inverse(x) if power is None or power < 0 else Magnitude(1, _HUGE)
        return Magnitude(x.typical**power, x.peak**power)
    if op.kind == "Mul":
        is_normalized = any(_is_inverse_root(value) for value in op.inputs)
        return _UNIT if is_normalized else _product(x, other)
    if divisor := op.inputs[1].constant:
        smallest = min(float(np.abs(piece).min(initial=np.inf)) for piece in divisor.pieces()) if divisor.size else 1
        return _product(x, Magnitude(1 / (other.typical or 1), 1 / (smallest or 1 / _HUGE)))
    if x.peak > 1 and (_is_root(op.inputs[1]) or other.peak >= _UNBOUNDED.peak):  # By a norm, a sum or a count.
        return Magnitude(x.typical / (other.typical or 1), _MARGIN * max(x.typical / (other.typical or 1), 1))
    return _product(x, _inverse(other))


def _is_root(value: Value) -> bool:
    while op := made_by(value, *VIEWS, "Cast", "Clip", "Max", "Add", "Expand"):
        value = op.inputs[0]
    return made_by(value, "Sqrt", "ReduceL2") is not None


def _is_inverse_root(value: Value) -> bool:
    op = made_by(value, "Reciprocal", "Div")
    return op is not None and (op.kind == "Reciprocal" or scalar(op.inputs[0]) == 1) and _is_root(op.inputs[-1])


def _inverse(x: Magnitude) -> Magnitude:
    typical = 1 / (x.typical or 1)
    return Magnitude(typical, typical * _MARGIN)


def _contraction(op: Op, a: Magnitude, b: Magnitude) -> Magnitude:
    dims = op.inputs[1].dims or ()
    if op.kind == "Conv":
        terms = _length(dims[1:])
    elif op.kind == "ConvTranspose":
        terms = _length(dims[:1] + dims[2:]) / math.prod(op.attrs.get("strides", ())) / op.attrs.get("group", 1)
    else:
        terms = _length(dims[-1:] if op.attrs.get("transB") or op.kind == "Einsum" else dims[-2:][:1])
    scale = abs(op.attrs.get("alpha", 1))
    typical = scale * a.typical * b.typical * math.sqrt(terms)
    outlier = scale * max(a.peak * b.typical, a.typical * b.peak)
    return Magnitude(typical, max(typical * _MARGIN, outlier))


def _length(dims: Sequence[Dim]) -> float:
    length = product(dims)
    return max(length, 1) if dims and isinstance(length, int) else _OPEN_LENGTH


def _product(a: Magnitude, b: Magnitude) -> Magnitude:
    is_hard = a.peak <= 1 or b.peak <= 1  # A mask or a gate passes the other's peak on as it is.
    peak = a.peak * b.peak if is_hard else max(a.peak * b.typical, a.typical * b.peak)
    return Magnitude(a.typical * b.typical, peak)


def _sum(terms: Sequence[Magnitude]) -> Magnitude:
    return Magnitude(math.hypot(*(term.typical for term in terms)), math.hypot(*(term.peak for term in terms)))


def _largest(choices: Sequence[Magnitude]) -> Magnitude:
    return Magnitude(max(choice.typical for choice in choices), max(choice.peak for choice in choices))
