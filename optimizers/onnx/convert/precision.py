"""Which ops compute in float16, and why the others do not."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Collection, Iterable

import numpy as np

from progopt.optimizers.ir import ABSENT, Op, Program, Value
from progopt.optimizers.onnx.convert.magnitudes import NORMS, PRODUCTS, Magnitudes
from progopt.optimizers.onnx.convert.signatures import type_name, typed_operands
from progopt.optimizers.onnx.model.op_sets import QUANTIZATION_PAIR, RANDOM_OPS
from progopt.optimizers.onnx.model.operands import made_by
from progopt.optimizers.onnx.model.semantics import onnx_dialect
from progopt.optimizers.onnx.model.types import FLOAT16, FLOAT32, is_float, is_integer, same_dtype

_LARGEST = float(np.finfo(np.float16).max)
_SMALLEST = float(np.finfo(np.float16).smallest_normal)
_WEIGHT_ELEMENTS = 1 << 10  # An op that reads a constant of this size is worth a Cast.
_FEW_TERMS = 32
_STEM_SHARE = 0.08

SIZE_READERS = ("Shape", "Size")
_HEAVY = frozenset([*PRODUCTS, "LSTM", "GRU", "RNN", "Attention", "DeformConv"])
_STATISTICS = frozenset(
    "Sqrt Reciprocal ReduceSum ReduceProd ReduceL1 ReduceL2 ReduceSumSquare CumSum CumProd InstanceNormalization "  # noqa: SIM905
    "GroupNormalization LpNormalization MeanVarianceNormalization LRN LpPool GlobalLpPool".split()
)
_STEEP = frozenset(
    "Exp Expm1 Log Log1p Pow Sin Cos Tan Sinh Cosh Atanh Softplus ReduceLogSum ReduceLogSumExp Det DFT STFT "  # noqa: SIM905
    "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss".split()
)
_POSITIONS = frozenset(["Floor", "Ceil", "Round", "Mod", "Range", "GridSample", "AffineGrid", "RoiAlign", "MaxRoiPool"])
_SELECTORS = frozenset(["NonZero", "NonMaxSuppression", "ArgMax", "ArgMin", "TopK", "Unique", *SIZE_READERS])
# For each op whose operands decide the shape of its result, the first of them.
_SIZE_OPERANDS = {"Range": 0, "ConstantOfShape": 0} | dict.fromkeys(
    ["Reshape", "Expand", "Tile", "Slice", "Split", "Resize", "Upsample", "TopK"], 1
)


class Reason(enum.Enum):
    ASKED = "as asked"
    UNSUPPORTED = "no float16 form"
    QUANTIZED = "quantization magnifies rounding"
    SIZES = "size arithmetic"
    POSITIONS = "positions and rounding"
    STEM = "small first layers, whose rounding does not average out"
    CONSTANT = "constants beyond float16's range"
    STATISTICS = "norm statistics, sums and quotients"
    STEEP = "powers, logarithms and angles"
    OVERFLOW = "values that may overflow"


# Under these an op also keeps its weights as they are. Under the others, they may still be stored in float16.
EXACT_REASONS = frozenset(
    [Reason.ASKED, Reason.UNSUPPORTED, Reason.QUANTIZED, Reason.SIZES, Reason.POSITIONS, Reason.STEM]
)


class Plan:
    def __init__(self, program: Program, keep: Collection[Op]) -> None:
        self._keep = keep
        self._dialect = onnx_dialect(program)
        self._magnitudes = Magnitudes(program)
        everything = list(program.main.walk())
        ops = [op for op in everything if op.kind not in ("Constant", *SIZE_READERS) and _touches_float32(op)]
        self._quantized = _upstream((op for op in everything if op.type in self._dialect.quantizers), _decides_values)
        self._sizes = _upstream(_writers(value for op in everything for value in _size_operands(op)), _is_continuous)
        self._stem = _stem(program)
        self.kept = {op: reason for op in ops if not op.blocks and (reason := self._reason(op))}
        self.narrow: dict[Op, list[Value]] = {}  # With the operands and results that change their type.
        self._choose([op for op in ops if not op.blocks and op not in self.kept])

    def fits(self, weight: Value) -> bool:
        typical, peak = self._magnitudes[weight]
        return peak <= _LARGEST and not 0 < typical < _SMALLEST

    def misfits(self, op: Op) -> list[Value]:
        """The op's constants that float16 cannot hold. A bias may vanish, but an epsilon or a factor may not."""
        addends = op.inputs if op.kind in ("Add", "Sub") else op.inputs[2:] if op.kind in (*PRODUCTS, *NORMS) else []
        return [
            value
            for value in self._convertible(op)
            if value.constant
            and not self.fits(value)
            and not (value in addends and value.constant.size > 1 and self._magnitudes[value].peak < 1)
        ]

    def _choose(self, free: list[Op]) -> None:
        """Products and the readers of weights go to float16. The ops between follow, where that saves a Cast."""
        narrowed: set[Value] = set()
        for op in free:
            if _is_heavy(op) or not narrowed.isdisjoint(op.inputs):
                self.narrow[op] = self._convertible(op)
                narrowed.update(value for value in op.outputs if value in self.narrow[op])
        for op in reversed(free):
            results = [value for value in op.outputs if same_dtype(value.dtype, FLOAT32)]
            if results and not _is_heavy(op) and not any(user in self.narrow for v in results for user in v.users):
                self.narrow.pop(op, None)

    def _reason(self, op: Op) -> Reason | None:
        floats = [value for value in (*op.inputs, *op.outputs) if same_dtype(value.dtype, FLOAT32)]
        if op in self._keep:
            return Reason.ASKED
        if (
            op in self._quantized
            or op.kind in QUANTIZATION_PAIR
            or any(made_by(v, "DequantizeLinear") for v in op.inputs)
        ):
            return Reason.QUANTIZED
        if op in self._sizes:
            return Reason.SIZES
        if op in self._stem:
            return Reason.STEM
        if op.kind in _POSITIONS or (op.kind == "Cast" and is_integer(op.output.dtype)):
            return Reason.POSITIONS
        if op.kind in ("Cast", "ConstantOfShape"):
            return None
        if not (floats := self._convertible(op)):
            return Reason.UNSUPPORTED
        if self.misfits(op):
            return Reason.CONSTANT
        is_square = op.kind == "Mul" and op.inputs[0] is op.inputs[1]
        if op.kind in _STATISTICS or is_square or (op.kind == "Div" and not op.inputs[1].constant):
            return Reason.STATISTICS
        if op.kind in _STEEP:
            return Reason.STEEP
        return Reason.OVERFLOW if any(self._magnitudes[value].peak > _LARGEST for value in floats) else None

    def _convertible(self, op: Op) -> list[Value]:
        expected = self._dialect.signature(op.kind) if op.kind else None
        if op.kind == "Cast":
            return [value for value in op.inputs if same_dtype(value.dtype, FLOAT32)]
        if (
            expected is None
            or "::" in op.kind
            or op.kind in RANDOM_OPS
            or op.kind in ("CastLike", "EyeLike", "BitCast")
        ):
            return []
        if any(value.dtype is None for value in (*op.inputs, *op.outputs) if value is not ABSENT):
            return []
        half = type_name(FLOAT16)
        found = [
            v for v, _, types in typed_operands(op, expected.schema) if same_dtype(v.dtype, FLOAT32) and half in types
        ]
        if op.kind in ("Resize", "Upsample", "Dropout"):  # Their other operands are parameters.
            return [value for value in found if value in (op.inputs[0], op.output)]
        return found if not is_float(op.output.dtype) or op.output in found else []


def _stem(program: Program) -> set[Op]:
    """The leading convolutions whose weights hardly count, up to the last that sums only a few terms."""
    weights = (value.data for block in program.blocks for value in block.vars.values() if value.data)
    room = _STEM_SHARE * sum(weight.size for weight in weights)
    leading: list[Op] = []
    length = 0
    for op in program.main.ops:
        if op.kind in _HEAVY:
            weight = op.inputs[1].constant if op.kind == "Conv" else None
            if weight is None or weight.size > room:
                break
            room -= weight.size
            leading.append(op)
            length = len(leading) if math.prod(weight.shape[1:]) <= _FEW_TERMS else length
    return set(leading[:length])


def _touches_float32(op: Op) -> bool:
    return any(same_dtype(value.dtype, FLOAT32) for value in (*op.inputs, *op.outputs))


def _is_heavy(op: Op) -> bool:
    weights = (value.constant for value in op.inputs if same_dtype(value.dtype, FLOAT32))
    return op.kind in _HEAVY or any(weight and weight.size >= _WEIGHT_ELEMENTS for weight in weights)


def _size_operands(op: Op) -> list[Value]:
    return op.inputs[1:2] if op.kind == "Pad" else op.inputs[_SIZE_OPERANDS.get(op.kind, len(op.inputs)) :]


def _decides_values(op: Op) -> bool:
    return op.kind not in SIZE_READERS


def _is_continuous(op: Op) -> bool:
    """A choice among scores is the model's answer, not arithmetic that it relies on."""
    return op.kind not in _SELECTORS and not (op.outputs and same_dtype(op.output.dtype, np.dtype(bool)))


def _writers(values: Iterable[Value]) -> list[Op]:
    return [op for value in values for op in value.writers]


def _upstream(ops: Iterable[Op], is_followed: Callable[[Op], bool]) -> set[Op]:
    found: set[Op] = set()
    pending = list(ops)
    while pending:
        op = pending.pop()
        if op not in found and is_followed(op):
            found.add(op)
            pending += _writers([*op.inputs, *(value for block in op.blocks for value in block.outputs)])
            if op.block.parent and any(value.is_input and value.block.parent for value in op.inputs):
                pending.append(op.block.parent)
    return found
