"""How large each float value gets: as seen on real inputs where there are any, and else estimated from the weights.

Strict bounds overflow after a few layers of any network, so estimates are statistical: inputs are taken to be of unit
size, and the terms of a product with a weight to be independent.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from progopt.optimizers.ir import Op, Program, Tensor, Value
from progopt.optimizers.ir.dims import MAX_SIZE
from progopt.optimizers.onnx.convert.contractions import count_terms, fixed_length, sums_to_one
from progopt.optimizers.onnx.model.contrib import acts_as
from progopt.optimizers.onnx.model.op_sets import VIEWS
from progopt.optimizers.onnx.model.operands import clip_bounds, made_by, scalar
from progopt.optimizers.onnx.model.types import is_float

LARGEST = float(np.finfo(np.float16).max)
# By Chebyshev's inequality, at most this share of any tensor's elements lies beyond the margin times its typical size.
_SHARE_BEYOND = 2.0**-10
_MARGIN = _SHARE_BEYOND**-0.5
_HEADROOM = 4  # How much larger than on the samples a value may get.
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
_SUMS = ("ReduceSum", "ReduceL1", "ReduceL2", "CumSum", "ReduceProd", "ReduceSumSquare", "Range", "DFT", "STFT")
_RECTIFIERS = ("Relu", "LeakyRelu", "PRelu", "Gelu", "HardSwish", "Mish", "Elu", "Swish")


class Magnitude(NamedTuple):
    typical: float  # The root mean square.
    peak: float  # Of the finite elements.


Seen: TypeAlias = Mapping[str, tuple[float, float]]  # By name, the magnitudes of values of the main block.

_UNIT = Magnitude(1, _MARGIN)
_UNBOUNDED = Magnitude(1, MAX_SIZE)  # A count, or what a loop has summed up.


class Magnitudes(dict[Value, Magnitude]):
    def __init__(self, program: Program, seen: Seen) -> None:
        self._seen = {value: Magnitude(*seen[name]) for name, value in program.main.vars.items() if name in seen}
        self._growing: set[Value] = set()  # They grow with a count, so a short sample does not show their range.
        for value in program.main.inputs:
            self._set(value, self[value], is_growing=False)
        self._estimate(program.main.ops)

    def seen_peak(self, value: Value) -> float:
        return self._seen[value].peak if value in self._seen else math.inf

    def _set(self, value: Value, estimate: Magnitude, *, is_growing: bool) -> None:
        typical, peak = min(estimate.typical, estimate.peak, _HUGE), min(estimate.peak, _HUGE)
        if is_growing and peak > LARGEST:
            self._growing.add(value)
        if seen := self._seen.get(value):
            typical, peak = seen.typical, max(seen.peak * _HEADROOM, peak if value in self._growing else 0)
        self[value] = Magnitude(typical, peak)

    def __missing__(self, value: Value) -> Magnitude:
        self[value] = measure(value.data) if value.data and is_float(value.data.dtype) else _UNIT
        return self[value]

    def _estimate(self, ops: Sequence[Op]) -> None:
        for op in ops:
            for block in op.blocks:
                self.update(dict.fromkeys(block.inputs, _UNBOUNDED))
                self._estimate(block.ops)
            if op.kind == "If":
                for value, *results in zip(op.outputs, *(block.outputs for block in op.blocks), strict=False):
                    is_growing = not self._growing.isdisjoint(results)
                    self._set(value, _largest([self[result] for result in results]), is_growing=is_growing)
            elif floats := [value for value in op.outputs if is_float(value.dtype) and not value.data]:
                estimate = self._result(op)
                is_growing = not self._growing.isdisjoint(op.inputs) or _counts(op)
                for value in floats:
                    is_skip_sum = "::Skip" in op.type and value is not op.output
                    skip_sum = _sum([self[term] for term in op.inputs[:2]]) if is_skip_sum else None
                    self._set(value, skip_sum or estimate, is_growing=is_growing)

    def _result(self, op: Op) -> Magnitude:
        given = [self[value] for value in op.inputs if is_float(value.dtype)]
        if not given:
            return _source(op)
        x, kind = given[0], acts_as(op)
        if kind != op.kind and (fused := _fused(op, given)):
            return fused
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


def _fused(op: Op, given: list[Magnitude]) -> Magnitude | None:
    """Of those of onnxruntime's ops whose operands differ from their relative's."""
    name, x = op.type.rpartition("::")[2], given[0]
    if name.startswith(("Skip", "Embed")):
        return _product(_UNIT, _largest(given[1 if "Group" in name else 2 :] or given))
    if name == "Attention" and len(given) > 1:
        return _sum([_contraction(op, x, given[1]), *given[2:3]])
    if name.endswith("Attention"):
        return _largest(given[:3])
    if name in ("MatMulNBits", "GatherBlockQuantized"):  # Their floats are steps, of which a weight has several.
        step, count = given[:2][-1] if "MatMul" in name else x, 2 ** min(op.attrs.get("bits", 4), 8)
        weight = Magnitude(step.typical * count / 4, step.peak * count)
        return _contraction(op, x, weight) if "MatMul" in name else weight
    return Magnitude(x.typical / 2, _sum(given).peak) if acts_as(op) == "Gelu" else None


def _counts(op: Op) -> bool:
    """Whether its result can grow with a size or an integer."""
    if op.blocks or op.kind in _SUMS or (op.kind == "Cast" and not is_float(op.inputs[0].dtype)):
        return True
    return acts_as(op) in PRODUCTS and len(op.inputs) > 1 and count_terms(op) is None


def measure(tensor: Tensor) -> Magnitude:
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
        return measure(fill)
    dtype = op.inputs[0].dtype if op.kind == "Cast" else None
    if dtype is None:
        return _UNIT
    return Magnitude(1, 1) if dtype.kind == "b" else Magnitude(128, 255) if dtype.itemsize == 1 else _UNBOUNDED


def _unary(op: Op, x: Magnitude) -> Magnitude | None:
    if op.kind in _BOUNDED:
        return Magnitude(0.5, 1)
    if op.kind in _RECTIFIERS:
        return Magnitude(x.typical / 2, x.peak)  # Trained layers pass less than half of their inputs on.
    if op.kind == "Softmax":
        return Magnitude(1 / math.sqrt(fixed_length((op.output.dims or ())[-1:]) or 1), 1)
    if op.kind == "Sqrt":
        return Magnitude(math.sqrt(x.typical), math.sqrt(x.peak))
    if op.kind == "Exp":
        return Magnitude(math.exp(min(x.typical, 4)), math.exp(min(x.peak, 12 * x.typical, 100)))
    if op.kind == "Log":
        return Magnitude(4, 100)
    if op.kind in _SUMS:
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
    scale = abs(op.attrs.get("alpha", 1))
    for weights, data in zip(op.inputs[:2], (b, a), strict=True):
        if sums_to_one(weights, op):
            return Magnitude(scale * data.typical, scale * data.peak)
    terms = count_terms(op)
    typical = scale * a.typical * b.typical * math.sqrt(terms or 1)
    peak = max(typical * _MARGIN, scale * a.peak * b.typical, scale * a.typical * b.peak)
    if terms is None or not any(value.constant for value in op.inputs[:2]):
        # Two computed factors may be one and the same, so no term need cancel another. 4 undoes their rectifiers.
        peak = max(peak, 4 * scale * a.typical * b.typical * (terms or MAX_SIZE))
    return Magnitude(typical, peak)


def _product(a: Magnitude, b: Magnitude) -> Magnitude:
    is_hard = a.peak <= 1 or b.peak <= 1  # A mask or a gate passes the other's peak on as it is.
    peak = a.peak * b.peak if is_hard else max(a.peak * b.typical, a.typical * b.peak)
    return Magnitude(a.typical * b.typical, peak)


def _sum(terms: Sequence[Magnitude]) -> Magnitude:
    return Magnitude(math.hypot(*(term.typical for term in terms)), math.hypot(*(term.peak for term in terms)))


def _largest(choices: Sequence[Magnitude]) -> Magnitude:
    return Magnitude(max(choice.typical for choice in choices), max(choice.peak for choice in choices))
