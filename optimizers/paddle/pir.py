"""The PIR dialect: positional operands, values that are known by their id, and ops that load the weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np

from progopt.optimizers.errors import UsageError
from progopt.optimizers.ir import Array, DType, Op, Program, Value
from progopt.optimizers.paddle.dialect import PaddleDialect

if TYPE_CHECKING:
    from progopt.optimizers.rewriter import Rewriter

PARAMETER = "p"
SOURCES = (PARAMETER, "1.data", "1.feed")  # The ops whose result has a name.
_OPTIMIZERS = (
    "adadelta", "adagrad", "adam", "adamax", "adamw", "asgd", "lamb", "lars_momentum", "merged_adam",
    "merged_momentum", "momentum", "nadam", "radam", "rmsprop", "rprop", "sgd",
)  # fmt: skip
_ON_CPU, _ANYWHERE = (1, 0, ""), (0, 0, "")


@dataclass(slots=True)
class Result:
    """How the file knows a value."""

    id: int
    node: dict[str, Any] | None = None
    shared_name: str | None = None  # Its name in the file, if another value has that name too.


def external_name(source: Op) -> str:
    result = source.output.record
    return source.output.name if result is None or result.shared_name is None else str(result.shared_name)


class PirDialect(PaddleDialect):
    name = "pir"
    feed_types = ("1.data", "1.feed")
    fetch_type = "1.fetch"
    names_outputs_by_variable = False

    def __init__(self, document: dict[str, Any]) -> None:
        super().__init__()
        self.document = document
        self.last_id = 0
        self.is_edited = False

    def describe(self, program: Program) -> str:
        return f"Paddle PIR, version {self.document['base_code'].get('version')}"

    def outputs(self, program: Program) -> list[tuple[str, Value]]:
        return [(str(op.attrs.get("name")), op.inputs[0]) for op in self.fetches(program)]

    def names(self, program: Program) -> dict[str, Value]:
        by_id = {f"%{self.result(value).id}": value for value in program.main.vars.values()}
        fetched = {result.name: op.inputs[0] for op in self.fetches(program) for result in op.outputs}
        return super().names(program) | by_id | fetched

    def result(self, value: Value) -> Result:
        if value.record is None:
            self.last_id += 1
            value.record = Result(self.last_id)
        result: Result = value.record
        return result

    def is_pure(self, op: Op) -> bool:
        if op.type in SOURCES:
            return op.output.persistable and op.output not in self.pinned
        return super().is_pure(op)

    def admit(self, op: Op) -> None:
        for value in op.outputs:
            op.block.rename(value, f"%{self.result(value).id}")
        super().admit(op)

    def declare_constant(self, value: Value, before: Op) -> None:
        super().declare_constant(value, before)
        self.writes.add(self._load(value))

    def _load(self, weight: Value) -> Op:
        op = weight.block.insert(Op(PARAMETER, (), [weight]), weight.block.exit.next)
        self.classify(op)
        return op

    def check_rename(self, value: Value, name: str) -> None:
        if value in self.pinned or not any(op.type in SOURCES for op in value.writers):
            raise UsageError(f"cannot rename '{value.name}': in PIR, only inputs and weights have a name of their own")

    def finish(self, program: Program) -> None:
        self.is_edited = True
        for op in program.main.ops:
            if op.type == "1.data" and op.output.shape not in (None, op.attrs.get("shape")):
                op.attrs["shape"] = op.output.shape

    def is_training_op(self, op: Op) -> bool:
        return op.type.endswith("_grad") or op.type.removeprefix("1.").removesuffix("_") in _OPTIMIZERS

    def set_interface(self, program: Program, inputs: Sequence[Value], outputs: Sequence[tuple[str, Value]]) -> None:
        main = program.main
        for op in main.ops:
            if op.type == "1.data":  # Stored state, which the loaders of inference models would take for an input.
                main.remove_op(op)
                self._load(op.output)
        for column, value in reversed(list(enumerate(inputs))):
            assert value.dtype is not None
            if value.name.startswith("%"):
                main.rename(value, _free_name("feed_name", column, program.names))
            attrs = {"name": value.name, "shape": value.shape, "dtype": value.dtype.name, "place": _ANYWHERE}
            main.insert(Op("1.data", (), [value], attrs), main.exit.next)
        taken = {name for name, _ in outputs}
        for column, (old_name, value) in enumerate(outputs):
            taken.add(name := old_name or _free_name("fetch_name", column, taken))
            result = main.declare(Value(program.fresh_name("fetch"), value.dtype, value.shape))
            main.rename(result, f"%{self.result(result).id}")
            main.insert(Op(self.fetch_type, [value], [result], {"name": name, "col": column}))

    def build(self, rw: Rewriter, kind: str, *operands: Value, **attrs: Any) -> Value:
        result = rw.op(f"1.{kind}", *operands, **attrs)
        result.dtype = operands[0].dtype
        return result

    def _literal(self, rw: Rewriter, kind: str, dtype: DType, **attrs: Any) -> Value:
        result = rw.op(f"1.{kind}", **attrs, dtype=dtype.name, place=_ON_CPU)
        result.dtype = dtype
        return result

    def build_scale(self, rw: Rewriter, x: Value, factor: float, shift: float) -> Value:
        multiplier = self._literal(rw, "full", np.dtype(np.float32), shape=(1,), value=factor)
        return self.build(rw, "scale", x, multiplier, bias=shift, bias_after_scale=True)

    def build_elementwise(self, rw: Rewriter, kind: str, x: Value, constant: Array) -> Value:
        is_vector = constant.size == constant.shape[-1]
        shape = (-1,) if is_vector else (1,) * (len(x.dims or ()) - constant.ndim) + constant.shape
        return self.build(rw, kind, x, rw.constant(constant.reshape(shape)))

    def build_reshape(self, rw: Rewriter, x: Value, target: Sequence[int]) -> Value:
        return self.build(
            rw, "reshape", x, self._literal(rw, "full_int_array", np.dtype(np.int64), value=tuple(target))
        )

    def build_unstack(self, rw: Rewriter, x: Value, axis: int, count: int) -> list[Value]:
        parts = rw.ops("0.split", [rw.op("1.unstack", x, axis=axis, num=count)], count, {})
        for part in parts:
            part.dtype, part.shape = x.dtype, x.shape and x.shape[:axis] + x.shape[axis + 1 :]
        return parts

    def build_full(self, rw: Rewriter, like: Value, shape: tuple[int, ...], number: int) -> Value:
        assert like.dtype is not None
        return self._literal(rw, "full", like.dtype, shape=shape, value=float(number))


def _free_name(stem: str, first: int, taken: set[str]) -> str:
    return next(name for number in count(first) if (name := f"{stem}_{number}") not in taken)
