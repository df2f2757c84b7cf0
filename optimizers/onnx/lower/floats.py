"""Float twins of integer and bool tensors, for runtimes that compute in floats alone. True is 1, and false is 0."""

from __future__ import annotations

import math

import numpy as np

from progopt.optimizers.ir import Op, Value
from progopt.optimizers.onnx.emit import build
from progopt.optimizers.onnx.facts.elements import integer_range
from progopt.optimizers.onnx.lower.arithmetic import clip
from progopt.optimizers.onnx.lower.gaps import lacks_op
from progopt.optimizers.onnx.lower.indexing import running_sum
from progopt.optimizers.onnx.lower.words import assume, calc, cast, dtype_of, rank_of, reshape, shape_of, total
from progopt.optimizers.onnx.model.op_sets import MOVES, VIEWS
from progopt.optimizers.onnx.model.operands import axis_of, reduced_axes, scalar
from progopt.optimizers.onnx.model.types import BOOL, FLOAT32, INT32, INT64, is_float
from progopt.optimizers.rewriter import Declined, Rewriter
from progopt.optimizers.targets.spellings import Spelling

_EXACT_INTEGERS = 1 << 24
_LEAST_TABLE = 4096
_COMPARISONS = ("Equal", "Greater", "Less", "GreaterOrEqual", "LessOrEqual")
_GROWING = ("Add", "Sub", "Mul", "MatMul", "CumSum", "ReduceSum")
_SAME_ON_FLOATS = ("Add", "Sub", "Mul", "Neg", "Abs", "Min", "Max", "Concat", "MatMul")
_ON_THEIR_FIRST_OPERAND = (*MOVES, "ReduceMax", "ReduceMin", "Split", "GatherElements", "GatherND")

LEAST_ROWS = 16  # A converter tries a model on integers up to about this, and fails if a table is shorter.
NO_NAN = "no value that it compares or selects from is NaN"
SHORT_FLOATS = "the float64 values that it compares or converts need no more digits than float32 has"
SMALL_INTEGERS = f"the integers that it computes with stay within ±{_EXACT_INTEGERS:,}"


class Floats:
    """Makes the twins that one rewrite needs, and gathers the conditions under which they hold."""

    def __init__(self, rw: Rewriter) -> None:
        self.rw = rw
        self.conditions: dict[str, None] = {}
        self._twins: dict[Value, Value] = {}

    def replace(self, op: Op, result: Value) -> None:
        assume(self.rw, op, result, *self.conditions)

    def of(self, value: Value) -> Value:
        if is_float(value.dtype):
            if dtype_of(value).itemsize > FLOAT32.itemsize:
                self.conditions[SHORT_FLOATS] = None
            return cast(self.rw, value, FLOAT32)
        if value not in self._twins:
            self._twins[value] = self._twin(value)
        return self._twins[value]

    def is_plain(self, value: Value) -> bool:
        """Whether a Cast of it is its twin already."""
        op = value.producer
        if op is None or value.constant:
            return not value.constant and Spelling.CAST_INTEGER_INPUT not in self.rw.target.lacks
        is_native = op.kind in _COMPARISONS and not lacks_op(self.rw.target, op.kind)
        return is_native and is_float(op.inputs[0].dtype)

    def _twin(self, value: Value) -> Value:
        rw, op = self.rw, value.producer
        if value.constant:
            numbers = value.constant.array()
            if numbers.size and max(-int(numbers.min()), int(numbers.max())) > _EXACT_INTEGERS:
                self.conditions[SMALL_INTEGERS] = None
            return rw.constant(numbers, FLOAT32)
        if self.is_plain(value):
            return self._cast(value)
        if op is None:
            return self._looked_up(value)
        if op.kind in (*_GROWING, "Neg", "Abs") and dtype_of(value) not in (INT32, INT64):
            raise Declined("it may wrap around")
        if op.kind in (*_GROWING, "Div", "Mod"):
            self.conditions[SMALL_INTEGERS] = None
        if op.kind in _SAME_ON_FLOATS:
            return rw.op(op.type, *map(self.of, op.inputs), **op.attrs)
        if op.kind in _ON_THEIR_FIRST_OPERAND:
            twin = Op(op.type, [self.of(op.inputs[0]), *op.inputs[1:]], (), dict(op.attrs))
            return rw.add(twin, len(op.outputs))[op.outputs.index(value)]
        if op.kind in _COMPARISONS:
            return self._compared(op)
        return self._computed(op, value)

    def _computed(self, op: Op, value: Value) -> Value:
        rw, x = self.rw, op.inputs[0] if op.inputs else value
        match op.kind:
            case "Cast":
                return self._converted(x, op)
            case "Not":
                return calc(rw, "Sub", 1, self.of(x))
            case "And" | "Or":
                return rw.op("Mul" if op.kind == "And" else "Max", *map(self.of, op.inputs))
            case "Xor":
                return rw.op("Abs", rw.op("Sub", *map(self.of, op.inputs)))
            case "Where":
                chosen, a, b = map(self.of, op.inputs)
                return rw.op("Add", rw.op("Mul", chosen, a), rw.op("Mul", calc(rw, "Sub", 1, chosen), b))
            case "Sign":
                return clip(rw, self.of(x), -1, 1)
            case "Clip":
                bounds = [
                    (kind, bound) for kind, bound in zip(("Max", "Min"), map(op.optional, (1, 2)), strict=True) if bound
                ]
                x = self.of(x)
                for kind, bound in bounds:
                    x = rw.op(kind, x, self.of(bound))
                return x
            case "Div" | "Mod":
                return self._divided(op, *map(self.of, op.inputs))
            case "CumSum" if summed := running_sum(rw, op, self.of(x)):
                return summed
            case "ReduceSum" if axes := reduced_axes(op):  # It may be a mean times a count, which rounds.
                return rw.op("Floor", calc(rw, "Add", total(rw, self.of(x), axes, op.attrs.get("keepdims", 1)), 0.5))
            case "ArgMax" | "ArgMin":
                return self._place_of_extreme(op)
        if lacks_op(rw.target, op.type):
            raise Declined("it may yet be lowered")
        return self._cast(value)

    def _cast(self, value: Value) -> Value:
        if dtype_of(value).kind in "iu" and max(map(abs, integer_range(value))) > _EXACT_INTEGERS:
            self.conditions[SMALL_INTEGERS] = None
        return cast(self.rw, value, FLOAT32)

    def _looked_up(self, value: Value) -> Value:
        """Such a runtime reads an integer input only as the indices of a lookup."""
        rw = self.rw
        sizes = [size for each in rw.program.main.inputs for size in each.dims or () if isinstance(size, int)]
        limit = LEAST_ROWS if dtype_of(value) == BOOL else max(_LEAST_TABLE, *sizes, *_rows_looked_up(value))
        if dtype_of(value) != BOOL:
            self.conditions[f"its input '{value.name}' stays within 0 to {limit - 1:,}"] = None
        # In a runtime that counts negative indices from the end, those are right too.
        table = rw.constant(np.concatenate([np.arange(limit), np.arange(-limit, 0)])[:, None], FLOAT32)
        shape = shape_of(value)
        indices = value if dtype_of(value).kind == "i" and dtype_of(value).itemsize >= 4 else cast(rw, value, INT64)
        return reshape(rw, rw.op("Gather", table, indices), shape)

    def _converted(self, x: Value, op: Op) -> Value:
        rw, twin, wanted = self.rw, self.of(x), dtype_of(op.output)
        if dtype_of(x) == BOOL:
            return twin
        if wanted == BOOL:
            size = rw.op("Abs", twin)
            if is_float(x.dtype):
                self.conditions[NO_NAN] = None
            return calc(rw, "Min", rw.op("Ceil", size) if is_float(x.dtype) else size, 1)
        if wanted.kind != "i" or wanted.itemsize < 4:
            raise Declined("it may wrap around")
        if not is_float(x.dtype):
            return twin
        self.conditions[SMALL_INTEGERS] = None
        return rw.op("Add", rw.op("Floor", calc(rw, "Max", twin, 0)), rw.op("Ceil", calc(rw, "Min", twin, 0)))

    def _compared(self, op: Op) -> Value:
        rw, (a, b) = self.rw, map(self.of, op.inputs)
        is_whole = not is_float(op.inputs[0].dtype)
        if not lacks_op(rw.target, op.kind):
            return cast(rw, rw.op(op.kind, a, b), FLOAT32)
        if not is_whole:
            if any(each.constant and not np.isfinite(each.constant.array()).all() for each in (a, b)):
                raise Declined("infinity minus itself is NaN")
            self.conditions[NO_NAN] = None
        gap = rw.op("Sub", *((b, a) if op.kind in ("Less", "GreaterOrEqual") else (a, b)))
        gap = rw.op("Abs", gap) if op.kind == "Equal" else gap
        is_positive = clip(rw, gap if is_whole else rw.op("Ceil", gap), 0, 1)
        return is_positive if op.kind in ("Greater", "Less") else calc(rw, "Sub", 1, is_positive)

    def _divided(self, op: Op, a: Value, b: Value) -> Value:
        """Half a step is added, since a runtime may multiply with a rounded reciprocal."""
        rw = self.rw
        if op.kind == "Mod" and not op.attrs.get("fmod"):
            quotient = rw.op("Floor", rw.op("Div", rw.op("Add", a, calc(rw, "Mul", clip(rw, b, -1, 1), 0.5)), b))
        else:
            size = rw.op("Floor", rw.op("Div", calc(rw, "Add", rw.op("Abs", a), 0.5), rw.op("Abs", b)))
            quotient = rw.op("Mul", size, clip(rw, rw.op("Mul", a, b), -1, 1))
        return quotient if op.kind == "Div" else rw.op("Sub", a, rw.op("Mul", quotient, b))

    def _place_of_extreme(self, op: Op) -> Value:
        rw, x = self.rw, self.of(op.inputs[0])
        shape, axis = shape_of(x), axis_of(op, rank_of(x))
        if axis is None:
            raise Declined("it has no such axis")
        if is_float(op.inputs[0].dtype):
            self.conditions[f"the values that {op.kind} reads are finite"] = None
        x = calc(rw, "Mul", x, -1) if op.kind == "ArgMin" else x
        is_below = calc(rw, "Min", rw.op("Ceil", rw.op("Sub", build.with_axes(rw, "ReduceMax", x, [axis]), x)), 1)
        places = np.arange(shape[axis]).reshape([-1 if each == axis else 1 for each in range(len(shape))])
        is_last = op.attrs.get("select_last_index")
        scores = calc(rw, "Mul", calc(rw, "Sub", 1, is_below), places if is_last else shape[axis] - places)
        best = build.with_axes(rw, "ReduceMax", scores, [axis])
        return reshape(rw, best if is_last else calc(rw, "Sub", shape[axis], best), shape_of(op.output))

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        """Where, for floats. Min and Max pass an infinity on, which a product with 0 would turn into NaN."""
        rw, chosen = self.rw, cast(self.rw, self.of(condition), dtype_of(a))
        if all(each.constant and np.isfinite(each.constant.array()).all() for each in (a, b)):
            terms = [(chosen, a), (calc(rw, "Sub", 1, chosen), b)]
            if any(is_zero := [_is_number(x, 0, chosen) for x in (a, b)]):
                return rw.op("Mul", *terms[is_zero[0]])
            return rw.op("Add", *(rw.op("Mul", *term) for term in terms))
        if not (a.constant and b.constant):
            self.conditions[NO_NAN] = None
        # The infinities come of an overflow: a converter may fail to read one, and a quick division by 0 is NaN.
        huge = calc(rw, "Mul", calc(rw, "Sub", chosen, 0.5), np.finfo(dtype_of(a)).max / 2)
        gates = (calc(rw, "Mul", huge, factor) for factor in (8, -8))
        sides = [(gate, x) for gate, x in zip(gates, (a, b), strict=True) if not _is_number(x, -math.inf, chosen)]
        kept = [gate if _is_number(x, math.inf, chosen) else rw.op("Min", gate, x) for gate, x in sides]
        if not kept:
            raise Declined("both branches are alike")
        return rw.op("Max", *kept) if kept[1:] else kept[0]

    def from_the_front(self, indices: Value, size: int) -> Value:
        """Float indices, with `size` added to the negative ones."""
        return self.rw.op("Add", indices, calc(self.rw, "Mul", clip(self.rw, indices, -1, 0), -size))

    def one_hot(self, indices: Value, size: int) -> Value:
        """A matrix with a row for each index, given as a float."""
        rw = self.rw
        column = self.from_the_front(reshape(rw, indices, [math.prod(shape_of(indices)), 1]), size)
        return rw.op("Relu", calc(rw, "Sub", 1, rw.op("Abs", calc(rw, "Sub", column, np.arange(size)[None]))))


def _is_number(value: Value, number: float, beside: Value) -> bool:
    """Whether it is that one number, and adds no axis to what stands beside it."""
    return bool(scalar(value) == number and rank_of(value) <= rank_of(beside))


def _rows_looked_up(ids: Value) -> list[int]:
    """The lengths of the tables that an input indexes. It cannot go beyond them."""
    rows = []
    for user in ids.users:
        if user.kind in VIEWS and user.inputs[0] is ids:
            rows += _rows_looked_up(user.output)
        elif user.kind == "Gather" and (table := user.inputs[0].constant) and user.inputs[1] is ids:
            rows += table.shape[:1] if table.size > table.shape[0] and not user.attrs.get("axis") else ()
    return rows
