"""Which ops compute in float16, and why the others do not."""

from __future__ import annotations

import enum
from collections.abc import Collection

import numpy as np

from progopt.optimizers.ir import ABSENT, Op, Program, Value
from progopt.optimizers.onnx.convert.exactness import SIZE_READERS, Exactness
from progopt.optimizers.onnx.convert.magnitudes import LARGEST, NORMS, PRODUCTS, Magnitudes, Seen
from progopt.optimizers.onnx.convert.signatures import type_name, typed_operands
from progopt.optimizers.onnx.model.contrib import RELATIVE, acts_as
from progopt.optimizers.onnx.model.op_sets import QUANTIZATION_PAIR, RANDOM_OPS
from progopt.optimizers.onnx.model.operands import made_by, rank
from progopt.optimizers.onnx.model.semantics import onnx_dialect
from progopt.optimizers.onnx.model.types import FLOAT16, FLOAT32, is_float, is_integer, same_dtype

_SMALLEST = float(np.finfo(np.float16).smallest_normal)
_LAST_WHOLE = 2048  # Up to here, float16 holds every whole number.
_WEIGHT_ELEMENTS = 1 << 10  # An op that reads a constant of this size is worth a Cast.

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


class Reason(enum.Enum):
    ASKED = "as asked"
    UNSUPPORTED = "no float16 form"
    QUANTIZED = "quantization and wrapped angles magnify rounding"
    SIZES = "size arithmetic"
    POSITIONS = "positions and rounding"
    STEM = "small first layers, whose rounding does not average out"
    CONSTANT = "constants beyond float16's range"
    STATISTICS = "norm statistics, sums and quotients"
    STEEP = "powers, logarithms and angles"
    OVERFLOW = "values that may overflow"
    UNDERFLOW = "values too small for float16"
    BATCH_TRANSPOSE = "a transposed batch, on which onnxruntime crashes in float16"


# Under these an op also keeps its weights as they are. Under the others, they may still be stored in float16.
_EXACT_REASONS = frozenset(
    [Reason.ASKED, Reason.UNSUPPORTED, Reason.QUANTIZED, Reason.SIZES, Reason.POSITIONS, Reason.STEM]
)


class Plan:
    def __init__(self, program: Program, keep: Collection[Op], seen: Seen) -> None:
        self._keep = keep
        self._dialect = onnx_dialect(program)
        self._magnitudes = Magnitudes(program, seen)
        self._exact = Exactness(program, self._magnitudes)
        ops = [op for op in program.main.walk() if op.kind not in ("Constant", *SIZE_READERS) and _touches_float32(op)]
        self.kept = {op: reason for op in ops if not op.blocks and (reason := self._reason(op))}
        self.narrow: dict[Op, list[Value]] = {}  # With the operands and results that change their type.
        self._choose([op for op in ops if not op.blocks and op not in self.kept])

    def is_exact(self, op: Op) -> bool:
        """Whether the op's weights must keep every bit."""
        return self.kept.get(op) in _EXACT_REASONS or op in self._exact.before_steps

    def fits(self, weight: Value) -> bool:
        typical, peak = self._magnitudes[weight]
        return peak <= LARGEST and not 0 < typical < _SMALLEST and not (peak > _LAST_WHOLE and _is_table_of_ids(weight))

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
            op in self._exact.magnified
            or op.kind in QUANTIZATION_PAIR
            or any(made_by(v, "DequantizeLinear") for v in op.inputs)
        ):
            return Reason.QUANTIZED
        if op in self._exact.sizes:
            return Reason.SIZES
        if op in self._exact.stem:
            return Reason.STEM
        if op.kind in _POSITIONS or (op.kind == "Cast" and is_integer(op.output.dtype)):
            return Reason.POSITIONS
        if op.kind in ("Cast", "ConstantOfShape"):
            return Reason.POSITIONS if op in self._exact.before_steps else None
        if not (floats := self._convertible(op)):
            return Reason.UNSUPPORTED
        if self.misfits(op):
            return Reason.CONSTANT
        is_quotient = op.kind == "Div" and not op.inputs[1].constant
        is_square = op.kind == "Mul" and op.inputs[0] is op.inputs[1]
        is_scattered_sum = op.kind.startswith("Scatter") and op.attrs.get("reduction", "none") != "none"
        if op.kind in _STATISTICS or is_square or is_scattered_sum or is_quotient:
            return Reason.STATISTICS
        if op.kind in _STEEP:
            return Reason.STEEP
        if any(self._magnitudes[value].peak > LARGEST for value in floats):
            return Reason.OVERFLOW
        if any(0 < self._magnitudes.seen_peak(value) < _SMALLEST for value in floats):
            return Reason.UNDERFLOW
        if op in self._exact.before_steps:
            return Reason.POSITIONS
        pairs = [(op, user) for user in op.output.users] if op.kind == "Transpose" else []
        pairs += [(value.producer, op) for value in op.inputs if value.producer]
        return Reason.BATCH_TRANSPOSE if any(_crashes_across_a_cast(*pair) for pair in pairs) else None

    def _convertible(self, op: Op) -> list[Value]:
        expected = self._dialect.signature(op.kind) if op.kind else None
        if op.kind == "Cast":
            return [value for value in op.inputs if same_dtype(value.dtype, FLOAT32)]
        if expected is None and op.type in RELATIVE and acts_as(op) == RELATIVE[op.type]:
            return _contrib_floats(op)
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


def _crashes_across_a_cast(transpose: Op, product: Op) -> bool:
    """onnxruntime's CPU provider puts a Cast before a float16 MatMul, and then fuses a Transpose across that Cast.

    If the Transpose moves the first axis behind the other batch axes and the operands differ in rank, loading crashes.
    """
    if (transpose.kind, product.kind) != ("Transpose", "MatMul"):
        return False
    perm = list(transpose.attrs.get("perm", ()))
    last = len(perm) - 1
    if last < 2 or perm not in ([*range(1, last), 0, last], [*range(1, last), last, 0]):
        return False
    return any(rank(value) != len(perm) for value in product.inputs)


def _contrib_floats(op: Op) -> list[Value]:
    """All floats of these ops have one type, except the statistics of a norm and the scales of a quantized cache."""
    results = op.outputs[::3] if op.type.endswith("LayerNormalization") and "Embed" not in op.type else op.outputs
    values = [value for value in (*op.inputs, *results) if value is not ABSENT]
    has_scales = op.type.endswith("GroupQueryAttention") and (op.optional(12) or op.optional(13))
    if has_scales or not same_dtype(op.output.dtype, FLOAT32) or any(value.dtype is None for value in values):
        return []
    return [value for value in values if same_dtype(value.dtype, FLOAT32)]


def _is_table_of_ids(weight: Value) -> bool:
    """Whether it holds only whole numbers, of which float16 would round some to their neighbours."""
    assert weight.constant
    if weight.constant.size < 2 or not all((piece == np.rint(piece)).all() for piece in weight.constant.pieces()):
        return False
    return any((piece != piece.astype(FLOAT16)).any() for piece in weight.constant.pieces())


def _touches_float32(op: Op) -> bool:
    return any(same_dtype(value.dtype, FLOAT32) for value in (*op.inputs, *op.outputs))


def _is_heavy(op: Op) -> bool:
    weights = (value.constant for value in op.inputs if same_dtype(value.dtype, FLOAT32))
    return (
        acts_as(op) in _HEAVY
        or "GatherBlock" in op.type
        or any(weight and weight.size >= _WEIGHT_ELEMENTS for weight in weights)
    )
