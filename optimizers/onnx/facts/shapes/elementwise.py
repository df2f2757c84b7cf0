"""Ops that work element by element, and their arithmetic on sizes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from progopt.optimizers.ir import Array, DType, Op
from progopt.optimizers.ir import dims as algebra
from progopt.optimizers.ir.dims import Dim, Sym, at_least, differ, unknown_number
from progopt.optimizers.onnx.facts.shapes.inference import Fact, Impossible, broadcast, infers
from progopt.optimizers.onnx.model.op_sets import ARITHMETIC, POINTWISE, PREDICATES
from progopt.optimizers.onnx.model.operands import content
from progopt.optimizers.onnx.model.types import BOOL, DTYPES, INT64

if TYPE_CHECKING:
    from progopt.optimizers.onnx.facts.shapes.analysis import Analysis


def _truth(is_true: bool, is_false: bool, *question: object) -> Dim:
    return 1 if is_true else 0 if is_false else algebra.derived("truth", *question, high=1)


def _equal(a: Dim, b: Dim) -> Dim:
    return _truth(a == b, differ(a, b), "==", a, b)


def _less(a: Dim, b: Dim) -> Dim:
    return _truth(at_least(b, a + 1), at_least(a, b), "<", a, b)


def _divide(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int) and b:
        return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
    if (quotient := algebra.divide_exactly(a, b)) is not None:
        return quotient
    if isinstance(b, int) and b > 0 and at_least(a, 0):
        return algebra.floor_divide(a, b)
    if at_least(a, 0) and at_least(b, 0):
        return algebra.derived("div", a, b, high=algebra.bounds(a)[1])
    return unknown_number()


def _remainder(a: Dim, b: Dim) -> Dim:
    """Only where both conventions for the sign agree."""
    if not (isinstance(b, int) and b > 0 and at_least(a, 0)):
        return unknown_number()
    return a - algebra.floor_divide(a, b) * b


_SYMBOLIC: dict[str, Callable[..., Dim]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _divide,
    "Mod": _remainder,
    "Neg": operator.neg,
    "Abs": lambda a: algebra.maximum(a, -a),
    "Min": lambda *dims: functools.reduce(algebra.minimum, dims),
    "Max": lambda *dims: functools.reduce(algebra.maximum, dims),
    "Equal": _equal,
    "Less": _less,
    "Greater": lambda a, b: _less(b, a),
    "LessOrEqual": lambda a, b: 1 - _less(b, a),
    "GreaterOrEqual": lambda a, b: 1 - _less(a, b),
    "Not": lambda a: 1 - a,
    "And": algebra.minimum,
    "Or": algebra.maximum,
}


def is_bounded(dim: Dim) -> bool:
    """Whether it derives from sizes alone. Arithmetic on other integers may wrap around."""
    return isinstance(dim, int) or all(atom.kind != "number" for monomial in dim.terms for atom in monomial)


def fitted(dim: Dim, dtype: DType, analysis: Analysis) -> Dim:
    """What an integer type holds of a number: the number itself, unless it may wrap around."""
    limit = 1 << (8 * dtype.itemsize - 1)
    low, high = algebra.bounds(dim)
    if -limit <= low and high < limit:
        return dim
    is_safe = isinstance(dim, Sym) and is_bounded(dim) and algebra.largest(dim, analysis.measured) < limit
    return dim if is_safe else unknown_number()


def _computed(op: Op, dtype: DType | None, function: Callable[..., Dim] | None, analysis: Analysis) -> Array | None:
    if function is None or dtype is None or dtype.char not in "lqi?" or len(op.inputs) > 8:
        return None
    operands = [known for value in op.inputs if (known := content(value)) is not None]
    if len(operands) < len(op.inputs) or np.broadcast(*operands).size > 64:
        return None

    def element(*dims: Dim) -> Dim:
        if op.kind == "Where":
            return function(*dims)
        if op.attrs.get("fmod") and algebra.bounds(dims[0])[1] > 1 << 53:  # onnxruntime computes it in float64.
            return unknown_number()
        return fitted(function(*dims), dtype, analysis) if all(map(is_bounded, dims)) else unknown_number()

    return np.asarray(np.frompyfunc(element, len(operands), 1)(*operands), object)


@infers(*POINTWISE)
def pointwise(op: Op, analysis: Analysis) -> Fact:
    x = op.inputs[0]
    return Fact(x.dtype, x.dims, _computed(op, x.dtype, _SYMBOLIC.get(op.kind), analysis))


@infers(*ARITHMETIC, *PREDICATES)
def broadcasting(op: Op, analysis: Analysis) -> Fact:
    dtype = None
    for value in op.inputs[:1] if op.kind == "Pow" else op.inputs:
        if dtype is None:
            dtype = value.dtype
        elif value.dtype is not None and value.dtype != dtype:
            raise Impossible(f"its inputs have the different types {dtype} and {value.dtype}")
    dtype = BOOL if op.kind in PREDICATES else dtype
    dims = broadcast(*[value.dims for value in op.inputs])
    return Fact(dtype, dims, _computed(op, dtype, _SYMBOLIC.get(op.kind), analysis))


@infers("Where")
def where(op: Op, analysis: Analysis) -> Fact:
    def choose(condition: Dim, a: Dim, b: Dim) -> Dim:
        return a if condition == 1 or a == b else b if condition == 0 else unknown_number()

    dtype = op.inputs[2].dtype if op.inputs[1].dtype is None else op.inputs[1].dtype
    return Fact(dtype, broadcast(*(value.dims for value in op.inputs)), _computed(op, dtype, choose, analysis))


@infers("PRelu")
def prelu(op: Op, analysis: Analysis) -> Fact:
    """onnxruntime lets the slope enlarge the data."""
    return Fact(op.inputs[0].dtype, broadcast(*(value.dims for value in op.inputs)))


@infers("Cast", "CastLike")
def cast(op: Op, analysis: Analysis) -> Fact:
    x = op.inputs[0]
    dtype = DTYPES.get(op.attrs["to"]) if op.kind == "Cast" else op.inputs[1].dtype
    known = content(x) if dtype is not None and dtype.char in "lqi?" else None
    if dtype is None or known is None:
        return Fact(dtype, x.dims)

    def convert(dim: Dim) -> Dim:
        if dtype in (x.dtype, INT64):
            return dim
        if not is_bounded(dim):
            return unknown_number()
        return 1 - _equal(dim, 0) if dtype == BOOL else fitted(dim, dtype, analysis)

    return Fact(dtype, x.dims, np.asarray(np.frompyfunc(convert, 1, 1)(known), object))


@infers("Identity")
def identity(op: Op, analysis: Analysis) -> Fact:
    return Fact(op.inputs[0].dtype, op.inputs[0].dims, content(op.inputs[0]))


@infers("IsNaN", "IsInf")
def test_elements(op: Op, analysis: Analysis) -> Fact:
    return Fact(BOOL, op.inputs[0].dims)


@infers("Dropout")
def dropout(op: Op, analysis: Analysis) -> list[Fact]:
    x = op.inputs[0]
    return [Fact(x.dtype, x.dims), Fact(BOOL if analysis.dialect.opset >= 10 else x.dtype, x.dims)]


@infers("Softmax", "LogSoftmax", "Hardmax", "CumSum", "Trilu", "ScatterND", "ScatterElements", "LpNormalization", "LRN")
@infers("InstanceNormalization", "GroupNormalization", "BatchNormalization", "LayerNormalization")
def same_as_first_input(op: Op, analysis: Analysis) -> Fact:
    return Fact(op.inputs[0].dtype, op.inputs[0].dims)


@infers("RandomNormalLike", "RandomUniformLike", "Bernoulli", "EyeLike")
def like(op: Op, analysis: Analysis) -> Fact:
    x = op.inputs[0]
    return Fact(DTYPES.get(op.attrs["dtype"]) if "dtype" in op.attrs else x.dtype, x.dims)
