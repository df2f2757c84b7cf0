"""Where a change in the last place of a float can become a visible one. Only exact rules fire there.

An operand is safe if its op is known not to magnify a small change. Any other, such as that of a Floor, a tree or an
unknown op, has a step that matters when a value sits exactly on it. That reaches upstream as far as the result of a
learned layer, which makes such ties implausible. What magnifies without a tie reaches through layers too.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from progopt.optimizers.common.affine import MOST_ELEMENTS, may_carry
from progopt.optimizers.common.rounding import Handovers, is_whole, looks_learned, ops_upstream
from progopt.optimizers.ir import ABSENT, Array, Op, Program, Value
from progopt.optimizers.ir.dialect import Sensitivity
from progopt.optimizers.onnx.model.contrib import acts_as
from progopt.optimizers.onnx.model.op_sets import CALL, MOVES, NORMS, RANDOM_OPS
from progopt.optimizers.onnx.model.operands import clip_bounds, known_data, made_by, scalar
from progopt.optimizers.onnx.model.semantics import onnx_dialect
from progopt.optimizers.onnx.model.types import BOOL, FLOAT32

QUANTIZERS = frozenset([
    "QuantizeLinear", "DynamicQuantizeLinear", "com.microsoft::QuantizeLinear", "com.microsoft::DynamicQuantizeMatMul",
    "com.microsoft::DynamicQuantizeLSTM", "com.microsoft::MatMulNBits",
])  # fmt: skip
TAKE_AN_ANGLE = ("Sin", "Cos", "Tan")

_PRODUCTS = ("Conv", "ConvTranspose", "MatMul", "Gemm")
_LAYERS = frozenset([*_PRODUCTS, "Einsum", "LSTM", "GRU", "RNN", "Attention"])
# They map different values to different ones, so they make no ties.
_KEEP_APART = frozenset([
    *MOVES, *NORMS, "Split", "Cast", "Dropout", "BatchNormalization", "InstanceNormalization", "GroupNormalization",
    "Softmax", "LogSoftmax", "Sigmoid", "Tanh", "Erf", "Exp", "Softplus", "Softsign", "Gelu", "Mish", "Swish", "Elu",
    "Selu", "Celu", "LeakyRelu", "PRelu", "Neg", "ReduceMean", "ReduceSum", "AveragePool", "GlobalAveragePool",
    "DepthToSpace", "SpaceToDepth", "RotaryEmbedding",
])  # fmt: skip
_KEEP_SIZES_APART = ("Abs", "Pow", "Sqrt", "Log", "Reciprocal", "ReduceL1", "ReduceL2", "ReduceSumSquare")
# A small change of any operand is a small change of the results.
_CONTINUOUS = frozenset([
    *_LAYERS, *_KEEP_APART, *RANDOM_OPS - {"Bernoulli", "Multinomial"}, "Mul", "Mean", "Min", "Max", "Abs",
    "Relu", "Clip", "HardSigmoid", "HardSwish", "Atan", "Sinh", "Cosh", "Asinh", "Where", "Concat", "Pad",
    "Trilu", "CumSum", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL1", "ReduceL2", "ReduceSumSquare",
    "ReduceLogSumExp", "GlobalMaxPool", "LpPool", "GlobalLpPool", "LRN", "GatherElements", "GatherND", "Scatter",
    "ScatterElements", "ScatterND", "Compress", "ReverseSequence", "CenterCropPad", "Col2Im", "MaxUnpool", "DFT",
    "STFT", "Det", "DeformConv", "AffineGrid", "DequantizeLinear", "IsNaN", "IsInf", "Shape", "Size", "EyeLike",
    "SequenceConstruct", "SequenceInsert", "SequenceErase", "SequenceAt", "SequenceLength", "SplitToSequence",
    "ConcatFromSequence", "Optional", "OptionalGetElement", "OptionalHasElement", "If", "Loop", "Scan", CALL,
    "ai.onnx.ml::Scaler", "ai.onnx.ml::LinearRegressor", "ai.onnx.ml::ArrayFeatureExtractor",
]) - {"Cast"}  # fmt: skip
_ONLY_MOVE = frozenset([*MOVES, "Constant", "Concat", "Shape"])  # Most of a graph, and nothing here concerns them.
_CONTINUOUS_IN_DATA = ("Resize", "Upsample", "RoiAlign", "MaxRoiPool")  # Their other operands pick elements.
_WITH_INDICES = ("MaxPool", "TopK")
_SUMS = ("Add", "Sub", "Sum")
_FACTOR_NAMES = dict.fromkeys(["HardSigmoid", "LeakyRelu", "Elu", "Swish", "Gemm"], "alpha") | {
    "ai.onnx.ml::Scaler": "scale"
}
_LOOK_BACK = 12
_LARGEST_POWER = 256  # It multiplies a relative error by as much.
_CLEAR_OF_ZERO = 2.0**-10  # A root, logarithm or quotient of a number this large magnifies by at most a thousand.


def sensitivity(program: Program) -> Sensitivity:
    every_op = list(program.walk())
    ops = [op for op in every_op if op.kind not in _ONLY_MOVE]
    steps = [value for op in ops for value in stepped_operands(op)]
    steps += filter(None, map(_amplified, ops))
    handovers = handovers_of(program, every_op)
    magnifiers = [op for op in ops if magnifies_without_a_tie(op, handovers)]
    magnified = [value for op in magnifiers for value in (op.outputs if op.kind in _SUMS else op.inputs)]
    divisors = [op.inputs[op.kind == "Div"] for op in ops if op.kind in ("Div", "Reciprocal", "Pow") and _has_pole(op)]
    divisors += [op.inputs[0] for op in ops if op.kind in ("Cast", "CastLike") and op.output.dtype == object]  # "-0"
    ties = Ties()
    return Sensitivity(
        ops_upstream(steps, ties.are_implausible, handovers) | ops_upstream(magnified, lambda _: False, handovers),
        ops_upstream(divisors, lambda value: _floor(value) > 0 or ties.are_implausible(value), handovers),
    )


def stepped_operands(op: Op) -> Sequence[Value]:
    """The operands of which a small change is not known to stay small."""
    if acts_as(op) in _CONTINUOUS:
        return ()
    match op.kind:
        case "Add" | "Sub" | "Sum":
            return op.inputs if any(map(_is_large_offset, op.inputs)) else ()
        case "Cast" | "CastLike":
            return op.inputs[:1] if op.output.dtype is None or is_whole(op.output) else ()
        case "Div" | "Reciprocal" | "Log":
            return () if _is_clear_of_zero(op.inputs[-1]) else op.inputs[-1:]
        case "Sqrt":
            return () if _is_clear_of_zero(op.inputs[0]) or _is_sum_of_squares(op.inputs[0]) else op.inputs
        case "Pow":
            exponent = scalar(op.inputs[1])
            is_polynomial = exponent is not None and exponent % 1 == 0 and 0 <= exponent <= _LARGEST_POWER
            is_length = exponent == 0.5 and _is_sum_of_squares(op.inputs[0])
            return () if is_polynomial or is_length or _is_clear_of_zero(op.inputs[0]) else op.inputs
        case "GridSample" if op.attrs.get("mode") != "nearest":
            return ()
    if op.kind in _CONTINUOUS_IN_DATA:
        return op.inputs[1:]
    if op.kind in _WITH_INDICES and not any(result.uses for result in op.outputs[1:]):
        return ()
    return [*op.inputs, *(result for block in op.blocks for result in block.outputs)]


def magnifies_without_a_tie(op: Op, handovers: Handovers) -> bool:
    """A quantizer, spelled out or not; the sine of a running sum, as in a vocoder; or an angle, which wraps around."""
    if op.kind in TAKE_AN_ANGLE:
        return any(map(_is_running_sum, ops_upstream(op.inputs, _is_of_learned_layer, handovers)))
    match op.kind:
        case "Atan":
            return made_by(op.inputs[0], "Div") is not None
        case "Mod":
            return not is_whole(op.output)
        case "Round" | "Floor" | "Ceil":
            return _is_scaled_back(op)
        case "Add" | "Sub" | "Sum":
            return _is_taken_back(op)
        case "Cast" | "CastLike" if is_whole(op.output):
            return op.output.dtype != BOOL and not is_whole(op.inputs[0]) and _is_scaled_back(op)
        case "Cast" | "CastLike":
            return _quantizes_to_a_short_float(op)
    return op.type in QUANTIZERS


def _quantizes_to_a_short_float(cast: Op) -> bool:
    """A Cast to a float of 8 bits, or one to a float of 16 bits that is only cast back."""
    source, dtype = cast.inputs[0].dtype, cast.output.dtype
    if dtype is None or "float" not in dtype.name:
        return False
    if dtype.itemsize != 2 or source is None or source.itemsize <= 2:
        return dtype.itemsize == 1
    return all(user.kind in ("Cast", "CastLike") for user in cast.output.users)


def _is_running_sum(op: Op) -> bool:
    is_in_loop = op.block.parent is not None and op.block.parent.kind in ("Loop", "Scan")
    is_step = is_in_loop and op.kind in _SUMS and any(value in op.block.inputs for value in op.inputs)
    return is_step or op.kind == "CumSum"


def _is_of_learned_layer(value: Value) -> bool:
    op = value.producer
    return op is not None and acts_as(op) in _LAYERS and any(map(_is_learned, op.inputs[:2]))


def _is_scaled_back(rounding: Op) -> bool:
    """Whether its levels become fractions again, or come off the number to leave a rest, and so are no index."""
    levels = rounding.output
    for _ in range(_LOOK_BACK):
        reader = levels.only_user
        if reader is None or reader.kind not in ("Clip", "Min", "Max", "Add", "Sub", "Cast", "Mul", "Div"):
            return False
        if not is_whole(levels):
            factors = [numbers for value in reader.inputs if (numbers := _numbers(value)) is not None]
            is_fraction = rounding.kind == "Round" or any((numbers % 1).any() for numbers in factors)
            is_rest = reader.kind == "Sub" and not factors
            if is_rest or reader.kind == "Div" or (reader.kind == "Mul" and is_fraction):
                return True
        levels = reader.output
    return False


def _is_taken_back(op: Op) -> bool:
    """Whether it adds a large number that a reader takes away, which is a way to round."""
    added = _offset(op) if any(map(_holds_large_number, op.inputs)) else None
    if added is None or may_carry(added, FLOAT32):
        return False
    for reader in op.output.users:
        if (taken := _offset(reader)) is not None:
            kept = -added if reader.kind == "Sub" and reader.inputs[1] is op.output else added
            if np.abs(np.array([kept.max() + taken.min(), kept.min() + taken.max()])).min() < np.abs(added).max() / 2:
                return True
    return False


def _offset(op: Op) -> Array | None:
    for index, value in enumerate(op.inputs if op.kind in _SUMS else ()):
        if (numbers := _numbers(value)) is not None:
            return -numbers if op.kind == "Sub" and index else numbers
    return None


def _numbers(value: Value) -> Array | None:
    data = value.constant
    if data is None or is_whole(value) or not 0 < data.size <= MOST_ELEMENTS:
        return None
    numbers = data.array().astype(np.float64)
    return numbers if np.isfinite(numbers).all() else None


def _amplified(op: Op) -> Value | None:
    """What a large factor multiplies. Terms may have cancelled in it, and the factor brings their error to light."""
    if (name := _FACTOR_NAMES.get(op.kind)) in op.attrs:
        return None if may_carry(np.hstack([op.attrs[name], 0]), FLOAT32) else op.inputs[0]
    if op.kind not in ("Mul", "Div"):
        return None
    value, factor = op.inputs[::-1] if op.kind == "Mul" and op.inputs[0].constant else op.inputs
    if op.kind == "Mul" and not _holds_large_number(factor):
        return None
    if (factors := _numbers(factor)) is None or (op.kind == "Div" and not factors.all()):
        return None
    if may_carry(1 / factors if op.kind == "Div" else factors, FLOAT32):
        return None
    for _ in range(_LOOK_BACK):  # Nothing cancels in a product.
        if not (earlier := made_by(value, "Mul", "Div")) or not earlier.inputs[1].constant:
            break
        value = earlier.inputs[0]
    return value


def _is_large_offset(value: Value) -> bool:
    """Adding it rounds the other operand, and taking it away leaves the error of a far larger number."""
    if not _holds_large_number(value):
        return False
    sizes = (np.abs(piece.astype(np.float64)).min() for piece in known_data(value).pieces())
    return not any(may_carry(size, FLOAT32) for size in sizes)


def _holds_large_number(value: Value) -> bool:
    data = value.constant
    if data is None or is_whole(value) or not 0 < data.size <= MOST_ELEMENTS:
        return False
    return not may_carry(data.peak, FLOAT32)


def _has_pole(op: Op) -> bool:
    return op.kind != "Pow" or (exponent := scalar(op.inputs[1])) is None or exponent < 0


def _is_clear_of_zero(value: Value, reach: int = _LOOK_BACK) -> bool:
    """Whether a small change upstream is small beside the value itself."""
    if value.constant or _floor(value) >= _CLEAR_OF_ZERO or made_by(value, "Exp", "Sigmoid", "Softplus", "Softmax"):
        return True
    if _is_sum_of_squares(value):  # With an epsilon, as in every norm. One square alone may well be 0.
        terms = value.writers[0].inputs
        return _floor(value) > 0 and not (len(terms) == 2 and all(_is_one_term(term) for term in terms))
    op = made_by(value, *MOVES, "Sqrt", "ReduceSum", "ReduceMean")
    if op is None or not reach or (op.kind.startswith("Reduce") and _floor(op.inputs[0]) < 0):
        return False
    return _is_clear_of_zero(op.inputs[0], reach - 1)


def _is_one_term(value: Value) -> bool:
    return bool(value.constant or made_by(value, "Mul", "Pow"))


def _is_sum_of_squares(value: Value, reach: int = _LOOK_BACK) -> bool:
    op = value.producer
    if op is None or not reach:
        return False
    if op.kind in ("Mul", "Pow"):
        return op.inputs[0] is op.inputs[1] if op.kind == "Mul" else scalar(op.inputs[1]) == 2
    if op.kind == "Add":
        return all(_floor(term) >= 0 if term.constant else _is_sum_of_squares(term, reach // 2) for term in op.inputs)
    is_sum = op.kind in (*MOVES, "ReduceSum", "ReduceMean", "GlobalAveragePool")
    return op.kind == "ReduceSumSquare" or (is_sum and _is_sum_of_squares(op.inputs[0], reach - 1))


def _floor(value: Value, reach: int = _LOOK_BACK) -> float:
    """A number that no element is below, whatever the rounding upstream."""
    if (number := scalar(value)) is not None:
        return float(number)
    op = value.producer
    if op is None or not reach:
        return -math.inf
    if op.kind in ("Add", "Max"):
        floors = [_floor(term, reach // 2) for term in op.inputs[:2]]
        return max(floors) if op.kind == "Max" else sum(floors)
    if op.kind in ("Clip", "Relu"):
        return min(clip_bounds(op) or [-math.inf])
    if op.kind in (*MOVES, "ReduceMean", "Sqrt"):
        inner = _floor(op.inputs[0], reach - 1)
        return math.sqrt(max(inner, 0)) if op.kind == "Sqrt" else inner
    is_positive = op.kind in ("Abs", "Exp", "Sigmoid", "Softplus", "Softmax", "ReduceL1", "ReduceL2")
    return 0.0 if is_positive or _is_sum_of_squares(value, reach - 1) else -math.inf


class Ties:
    """Which values carry the result of a learned layer."""

    def __init__(self) -> None:
        self._known: dict[Value, bool] = {}

    def are_implausible(self, value: Value, reach: int = _LOOK_BACK) -> bool:
        if value not in self._known:
            op = value.producer
            self._known[value] = bool(op and reach and self._carries_layer(op, reach - 1))
        return self._known[value]

    def _carries_layer(self, op: Op, reach: int) -> bool:
        if acts_as(op) in _LAYERS:
            weights = op.inputs[:2]
            is_learned = any(map(_is_learned, weights)) and not _is_zero_at_centre(op)
            return is_learned or any(self.are_implausible(value, reach) for value in weights)
        if op.kind in _KEEP_APART or op.kind in _KEEP_SIZES_APART:
            return not is_whole(op.inputs[0]) and self.are_implausible(op.inputs[0], reach)
        if op.kind not in ("Add", "Sub", "Mul", "Div", "Concat"):
            return False
        data = [value for value in op.inputs if not value.constant]
        constants = [value for value in op.inputs if value.constant]
        if op.kind in ("Add", "Sub") and not constants:
            return any(self.are_implausible(value, reach) for value in reversed(data))
        # Arithmetic with single numbers may be meant to hit a step, for a layer's result of 0 or its bias.
        is_bias = op.kind == "Add" and any(made_by(value, *_PRODUCTS) for value in data)
        if any(_is_large_offset(value) or not (is_bias or _is_learned(value)) for value in constants):
            return False
        return bool(data) and all(self.are_implausible(value, reach) for value in data)


def _is_zero_at_centre(layer: Op) -> bool:
    """Whether a layer with no bias reads `x - mean`. Whatever its weights, all its results tie where x is the mean."""
    if layer.kind not in ("Conv", "Gemm") or layer.optional(2):
        return False
    if any(reader.kind in ("Add", "BatchNormalization") for reader in layer.output.users):
        return False
    scaling = made_by(layer.inputs[0], "Mul", "Div")
    shift = made_by((scaling or layer).inputs[0], "Add", "Sub")
    return shift is not None and _offset(shift) is not None


def _is_learned(value: Value) -> bool:
    for _ in range(_LOOK_BACK):
        if value.constant or not (op := made_by(value, *MOVES, "Cast")):
            break
        value = op.inputs[0]
    return value.constant is not None and looks_learned(value.constant)


def handovers_of(program: Program, ops: list[Op]) -> dict[Value, list[Value]]:
    """Where the inputs of bodies and functions, and the results of their ops and calls, come from."""
    dialect = onnx_dialect(program)
    sources: dict[Value, list[Value]] = defaultdict(list)
    for op in ops:
        for body in op.blocks:
            for value in (*body.inputs, *op.outputs):
                sources[value] += [*op.inputs, *body.outputs]
        if callee := dialect.callee(op):
            for parameter, argument in zip(callee.inputs, op.inputs, strict=False):
                sources[parameter].append(argument)
            for result, returned in zip(op.outputs, callee.outputs, strict=False):
                sources[result].append(returned)
    sources.pop(ABSENT, None)
    return sources
