"""What an adapter uses to take one op from one of its versions to the next, or to the one before."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
from onnx import AttributeProto

from progopt.optimizers.ir import ABSENT, ArrayTensor, DType, Op, Value
from progopt.optimizers.onnx.model.records import set_op_type
from progopt.optimizers.onnx.model.semantics import onnx_dialect
from progopt.optimizers.onnx.model.types import INT64

REDUCTIONS = [f"Reduce{name}" for name in "L1 L2 LogSum LogSumExp Max Mean Min Prod SumSquare".split()]  # noqa: SIM905
SOFTMAXES = ["Softmax", "LogSoftmax", "Hardmax"]


class Inconvertible(Exception):
    """The op has no equal at the other opset. The message says why."""


@dataclass
class Edit:
    op: Op
    opset: int  # The one in which the op and new ops are to be spelled, once this step is done.
    target: int
    made: list[tuple[Op, int]] = field(default_factory=list)  # New ops, each with the opset that it is spelled in.

    def attribute(self, name: str, default: Any = None) -> Any:
        value = self.op.attrs.get(name, default)
        if isinstance(value, AttributeProto):
            raise Inconvertible(f"its attribute '{name}' is left to the callers of its function")
        return value

    def take(self, name: str, default: Any = None) -> Any:
        value = self.attribute(name, default)
        self.op.attrs.pop(name, None)
        return value

    def rank(self, index: int = 0) -> int:
        if (dims := self.op.inputs[index].dims) is None:
            raise Inconvertible(f"the rank of '{self.op.inputs[index].name}' is not known")
        return len(dims)

    def dtype(self) -> DType:
        if (dtype := self.op.inputs[0].dtype) is None:
            raise Inconvertible(f"the type of '{self.op.inputs[0].name}' is not known")
        return dtype

    def constant(self, data: npt.ArrayLike, dtype: DType = INT64) -> Value:
        return self.op.block.program.dialect.make_constant(ArrayTensor(np.asarray(data, dtype)), self.op)

    def set_input(self, index: int, value: Value) -> None:
        inputs = self.op.inputs + [ABSENT] * (index + 1 - len(self.op.inputs))
        inputs[index] = value
        while inputs and inputs[-1] is ABSENT:
            inputs.pop()
        self.op.set_inputs(inputs)

    def rename(self, op_type: str) -> None:
        self.op.type = op_type
        if self.op.record:
            set_op_type(self.op.record.node, op_type)

    def before(self, op_type: str, *inputs: Value, opset: int = 0, **attrs: Any) -> Value:
        """Add an op in front, spelled as at `opset` if that is given."""
        result = self._fresh(op_type)
        self.made.append((self.op.block.insert(Op(op_type, inputs, [result], attrs), self.op), opset or self.opset))
        return result

    def after(self, op_type: str, *operands: Value, opset: int = 0, **attrs: Any) -> None:
        """Pass the op's result through one more op, which takes over its name."""
        op, result, inner = self.op, self.op.output, self._fresh(self.op.type)
        inner.dtype = result.dtype
        op.set_output(0, inner)
        follower = op.block.insert(Op(op_type, [inner, *operands], [result], attrs), op.next)
        self.made.append((follower, opset or self.opset))

    def reference_as_constant(self, name: str) -> Value | None:
        """A list attribute that every call of the function gives, as a value. None for a plain attribute."""
        reference = self.op.attrs.get(name)
        if not isinstance(reference, AttributeProto) or reference.type != AttributeProto.INTS or self.target < 12:
            return None
        body, wanted = self.op.block.root, reference.ref_attr_name
        dialect = onnx_dialect(body.program)
        calls = (call for call in body.program.walk() if dialect.callee(call) is body)
        has_default = any(default.name == wanted for default in body.record.attribute_proto)
        if not has_default and not all(isinstance(call.attrs.get(wanted), tuple) for call in calls):
            return None
        return self.before("Constant", opset=self.target, value_ints=self.op.attrs.pop(name))

    def _fresh(self, stem: str) -> Value:
        block = self.op.block
        return block.declare(Value(block.program.fresh_name(stem.lower())))


Adapter: TypeAlias = Callable[[Edit], None]


class Adapters(dict[tuple[str, int], Adapter]):
    """By op type and the opset at which the op changed."""

    def at(self, version: int, op_types: str | Iterable[str]) -> Callable[[Adapter], Adapter]:
        def decorate(adapter: Adapter) -> Adapter:
            for op_type in op_types.split() if isinstance(op_types, str) else op_types:
                self[op_type, version] = adapter
            return adapter

        return decorate


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Inconvertible(reason)
