"""Fills in `dtype`, `dims` and `content` of every value, from the inputs' declarations alone.

The facts hold for every input that the program accepts. Stored `value_info` gives a dtype where nothing else does,
and never a shape.
"""

from __future__ import annotations

import graphlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from onnx import AttributeProto, TensorProto

from progopt.optimizers import limits
from progopt.optimizers.ir import ABSENT, Block, Op, Program, Tensor, Value
from progopt.optimizers.ir import dims as algebra
from progopt.optimizers.ir.declared import is_dim_name
from progopt.optimizers.ir.dims import Dim, Dims, Sym
from progopt.optimizers.onnx.facts.shapes import classical, concat, control, elementwise, layout, network  # noqa: F401  They fill INFERENCES.
from progopt.optimizers.onnx.facts.shapes.inference import INFERENCES, Fact, Impossible, fact_of
from progopt.optimizers.onnx.model.op_sets import CALL
from progopt.optimizers.onnx.model.operands import content
from progopt.optimizers.onnx.model.records import decode_plain
from progopt.optimizers.onnx.model.semantics import OnnxSemantics
from progopt.optimizers.onnx.model.types import DTYPES, PACKED_BITS

_NOTHING = Fact()
Failure = tuple[Op, str]


class Analysis:
    def __init__(self, program: Program, dialect: OnnxSemantics, earlier: Analysis | None) -> None:
        self.program, self.dialect = program, dialect
        self.failure: Failure | None = None  # The first op that must run and cannot, and why.
        self.forced: dict[Op, Block] = {}  # Branches that are supposed to be taken.
        self.doomed: set[Block] = set()  # Blocks that cannot run to their end.
        self.sizes: dict[str, Sym] = {}  # Of the inputs.
        self.measured: dict[Dims, None] = {}  # The shapes that ops read. They bound the arithmetic on their sizes.
        self._earlier_sizes = earlier.sizes if earlier else {}
        self._is_certain = False  # Whether the op at hand runs on every input.
        self._is_trial = False
        self._bound: dict[str, Any] | None = None  # The attributes of the call at hand.
        self._arguments: dict[Block, list[list[Fact]]] = defaultdict(list)
        self._steps_left = 20_000 + 20 * len(program.names)

    @property
    def is_exhausted(self) -> bool:
        """Nested loops and calls can take exponential time, so past a budget they are not looked into."""
        return self._steps_left < 0

    def run(self) -> None:
        main = self.program.main
        self.failure = self.infer_block(main, [self._input_fact(value) for value in main.inputs], is_certain=True)
        for body in self._functions_after_callers():
            self.infer_block(body, self._common_arguments(body))

    def assume(self, dim: Dim, at_least: int) -> None:
        if self._is_certain:
            algebra.assume_at_least(dim, at_least)

    def leave_alone(self, op: Op) -> None:
        """From now on rules take the op for an unknown one, and know only the types of its results."""
        if not self._is_trial:
            op.kind = ""
            for value in op.outputs:
                value.dims = value.content = None

    @contextmanager
    def uncertain(self) -> Iterator[None]:
        """Within it, nothing is concluded about the inputs from what an op needs."""
        before, self._is_certain = self._is_certain, False
        try:
            yield
        finally:
            self._is_certain = before

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Within it, an op that fails is not marked, for it fails only under the suppositions at hand."""
        before, self._is_trial = self._is_trial, True
        try:
            yield
        finally:
            self._is_trial = before

    def infer_block(self, block: Block, inputs: Sequence[Fact], *, is_certain: bool = False) -> Failure | None:
        for index, value in enumerate(block.inputs):
            _assign(value, inputs[index] if index < len(inputs) else _NOTHING)
        before, self._is_certain = self._is_certain, is_certain
        failure = None
        for op in block.ops:
            if op.kind != "Constant" and (reason := self.infer(op)) and not failure:
                failure = op, reason
        self._is_certain = before
        if failure and not self._is_trial and any(value.uses for value in failure[0].outputs):
            self.doomed.add(block)
        return failure

    def infer(self, op: Op) -> str | None:
        """Set the facts of the op's results. If it fails on every input, say why."""
        self._steps_left -= 1
        facts: Fact | list[Fact] = _NOTHING
        reason = self.dialect.failing.get(op)
        try:
            facts = inference(op, self) if (inference := INFERENCES.get(op.kind)) else self._other_facts(op)
        except Impossible as error:
            reason = str(error)
        except (ValueError, IndexError, TypeError, OverflowError):  # Attributes or operands that make no sense.
            reason = ""
        if reason is not None:
            if not self._is_trial and not op.blocks:
                op.kind = ""  # No rule may build on it.
                self.dialect.failing[op] = reason
            if op.kind != "If" or not reason:
                self._infer_opaque_blocks(op)
        listed = [facts] if isinstance(facts, Fact) else facts
        for index, value in enumerate(op.outputs):
            if value is not ABSENT and not value.data:
                _assign(value, listed[index] if index < len(listed) else _NOTHING)
        return reason

    def _other_facts(self, op: Op) -> Fact | list[Fact]:
        from progopt.optimizers.onnx.facts.shapes.contrib import infer_contrib
        from progopt.optimizers.onnx.facts.shapes.fallback import infer_with_onnx

        if op.kind == CALL:
            return self._call(op)
        if op.blocks:
            self._infer_opaque_blocks(op)
        elif (facts := infer_contrib(op, self)) is not None:
            return facts
        elif op.kind:
            return infer_with_onnx(op, self.dialect)
        elif self._bound is not None and (bound := self._with_bound_attributes(op)):
            return INFERENCES[bound.kind](bound, self)
        return []

    def _infer_opaque_blocks(self, op: Op) -> None:
        for block in op.blocks:
            self.infer_block(block, [])

    @staticmethod
    def holder_of(tensor: Tensor) -> Value:
        """A tensor attribute as a value."""
        value = Value("")
        value.store(tensor)
        if isinstance(tensor.record, TensorProto) and tensor.record.data_type in PACKED_BITS:
            value.dtype, value.is_mutable = DTYPES.get(tensor.record.data_type), True
        return value

    def _input_fact(self, value: Value) -> Fact:
        if value.shape is None or len(value.shape) > limits.RANK:
            return Fact(value.dtype)
        dims: list[Dim] = []
        for axis, size in enumerate(value.shape):
            if isinstance(size, int) and size >= 0:
                dims.append(size)
                continue
            is_name = is_dim_name(size) and value.shape.count(size) == 1
            label = str(size) if is_name else f"{value.name}[{axis}]"
            if label not in self.sizes:
                low = algebra.bounds(self._earlier_sizes.get(label, 0))[0]
                self.sizes[label] = algebra.input_size(label, low)
            dims.append(self.sizes[label])
        return Fact(value.dtype, tuple(dims))

    def _call(self, op: Op) -> list[Fact]:
        body = self.dialect.callee(op)
        assert body
        for value in op.inputs:
            content(value)
        arguments = [fact_of(value) for value in op.inputs]
        if not self._is_trial:
            self._arguments[body].append(arguments)
        if self.is_exhausted:
            return []
        before = self._bound
        defaults = {attribute.name: decode_plain(attribute) for attribute in body.record.attribute_proto}
        self._bound = defaults | bind_attributes(op.attrs, before or {})
        _forget_dtypes(body)
        with self.trial():
            self.infer_block(body, arguments)
        self._bound = before
        # With an argument left out, an op of the body may mean something else than it seems to.
        is_complete = len(op.inputs) == len(body.inputs) and ABSENT not in op.inputs
        return [fact_of(value) if is_complete else Fact(value.dtype) for value in body.outputs]

    def _with_bound_attributes(self, op: Op) -> Op | None:
        attrs = bind_attributes(op.attrs, self._bound or {})
        is_plain = not any(isinstance(value, AttributeProto) for value in attrs.values())
        has_references = any(isinstance(value, AttributeProto) for value in op.attrs.values())
        if not (is_plain and has_references and op.type in INFERENCES and self.dialect.shares_opsets(op)):
            return None
        expected = self.dialect.signature(op.type)
        if expected is None or not attrs.keys() >= set(expected.required_attributes):
            return None
        return Op(op.type, op.inputs, op.outputs, attrs)

    def _functions_after_callers(self) -> list[Block]:
        roots = self.program.roots
        if len(roots) == 1:
            return []
        callees = {root: [body for op in root.walk() if (body := self.dialect.callee(op))] for root in roots}
        return [body for body in graphlib.TopologicalSorter(callees).static_order() if body is not roots[0]][::-1]

    def _common_arguments(self, body: Block) -> list[Fact]:
        """What all calls have in common. Two sizes are equal if they are equal in each call."""
        _forget_dtypes(body)
        calls = self._arguments[body]
        symbols: dict[Dims, Dim] = defaultdict(algebra.unknown_size)
        facts = []
        for index in range(len(body.inputs) if calls else 0):
            given = [call[index] if index < len(call) else _NOTHING for call in calls]
            dtypes = {fact.dtype.str + fact.dtype.name if fact.dtype is not None else "" for fact in given}
            shapes = [fact.dims for fact in given if fact.dims is not None]
            dims = None
            if len(shapes) == len(calls) and len(set(map(len, shapes))) == 1:
                columns = zip(*shapes, strict=True)
                dims = tuple(c[0] if isinstance(c[0], int) and len(set(c)) == 1 else symbols[c] for c in columns)
            facts.append(Fact(given[0].dtype if len(dtypes) == 1 else None, dims))
        return facts


def bind_attributes(attrs: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """The attributes of an op in a function, with each reference replaced by what the call gives, or dropped."""
    bound = {}
    for name, value in attrs.items():
        if not (isinstance(value, AttributeProto) and value.ref_attr_name):
            bound[name] = value
        elif value.ref_attr_name in given:
            bound[name] = given[value.ref_attr_name]
    return bound


def _assign(value: Value, fact: Fact) -> None:
    dtype, value.dims, value.content = fact
    if dtype is not None:
        value.dtype = dtype
    if value.dims is None or len(value.dims) > limits.RANK:
        value.dims = value.content = None


def _forget_dtypes(body: Block) -> None:
    """Each call may give a function other types."""
    for value in (*body.inputs, *(value for op in body.walk() for value in op.outputs)):
        if not value.data:
            value.dtype = None
