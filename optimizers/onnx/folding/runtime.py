"""Runs single ops in onnxruntime, in a child process that cannot take the export down with it."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import ModelProto, TensorProto, helper

from progopt.optimizers import limits
from progopt.optimizers.host.child import Child, ChildDied, ChildRaised
from progopt.optimizers.ir import ABSENT, ArrayTensor, Op, Tensor, Value
from progopt.optimizers.ir.tensor import as_bytes
from progopt.optimizers.onnx.folding.pieces import PIECE_BYTES
from progopt.optimizers.onnx.model.records import encode_plain, set_op_type
from progopt.optimizers.onnx.model.types import DTYPES, PACKED_BITS, code_of

if TYPE_CHECKING:
    from progopt.optimizers.onnx.folding.worker import Output

_IR_VERSION = 10


class RuntimeFolder:
    def __init__(self, opsets: Mapping[str, int], weight_bytes: float = 0) -> None:
        self._opsets = opsets
        self._child: Child | None = None
        self._seconds_left = limits.FOLD_SECONDS * (1 + weight_bytes / limits.FOLD_SECONDS_AGAIN_EVERY_BYTES)

    def run(self, op: Op, data: Mapping[Value, Tensor]) -> list[Tensor | None] | None:
        """The op's results, or None if the runtime cannot give them within the limits."""
        if self._seconds_left <= 0 or sum(tensor.nbytes for tensor in data.values()) > limits.FOLD_BYTES:
            return None
        try:
            results = self._evaluate(op, data)
        except (ChildDied, ChildRaised, MemoryError):
            self.close()
            return None
        return [results.get(f"y{index}") for index in range(len(op.outputs))] if results else None

    def start(self) -> Child:
        self._child = self._child or Child(f"{__package__}.worker:Evaluator", PIECE_BYTES)
        return self._child

    def close(self) -> None:
        if self._child:
            self._child.close()
            self._child = None

    def _evaluate(self, op: Op, data: Mapping[Value, Tensor]) -> dict[str, Tensor]:
        model, inputs = self._model(op), {}
        for name, value in zip(model.graph.node[0].input, op.inputs, strict=True):
            if value is ABSENT:
                continue
            if (tensor := data[value]).nbytes <= PIECE_BYTES or tensor.dtype.hasobject:
                model.graph.initializer.append(_proto(tensor, name))
                continue
            inputs[name] = code_of(tensor.dtype), tensor.shape
            model.graph.input.append(helper.make_tensor_value_info(name, *inputs[name]))
            for box in tensor.boxes(PIECE_BYTES):
                self._ask("extend", name, tensor.read(box).tobytes())
        outputs: dict[str, Output] = self._ask("evaluate", model.SerializeToString(), inputs)
        if any(code in PACKED_BITS for code, *_ in outputs.values()):
            return {}
        return {name: self._fetch(name, output) for name, output in outputs.items()}

    def _fetch(self, name: str, output: Output) -> Tensor:
        code, shape, head, texts = output
        if DTYPES[code].hasobject:
            return ArrayTensor(np.array([text.encode() for text in texts], object).reshape(shape))
        result = np.empty(shape, DTYPES[code])
        raw = as_bytes(result).data
        for start in range(0, result.nbytes, PIECE_BYTES):
            raw[start : start + PIECE_BYTES] = self._ask("piece", name, start) if start else head
        return ArrayTensor(result)

    def _ask(self, method: str, *arguments: object) -> Any:
        began = time.monotonic()
        try:
            return self.start().call(method, *arguments, seconds=self._seconds_left)
        finally:
            self._seconds_left -= time.monotonic() - began

    def _model(self, op: Op) -> ModelProto:
        """The op alone, without its operands."""
        imports = [
            helper.make_opsetid(domain, self._opsets[domain]) for domain in self._opsets.keys() & {"", "ai.onnx.ml"}
        ]
        model = ModelProto(ir_version=_IR_VERSION, opset_import=imports)
        node = model.graph.node.add()
        set_op_type(node, op.type)
        for name, value in op.attrs.items():
            node.attribute.append(encode_plain(name, _proto(value, "") if isinstance(value, Tensor) else value))
        for index, value in enumerate(op.inputs):
            node.input.append("" if value is ABSENT else f"x{index}")
        for index, value in enumerate(op.outputs):
            node.output.append("" if value is ABSENT else f"y{index}")
            if value.uses:
                model.graph.output.add(name=f"y{index}")
        return model


def _proto(tensor: Tensor, name: str) -> TensorProto:
    proto = TensorProto(name=name, dims=tensor.shape, data_type=code_of(tensor.dtype))
    if tensor.dtype.hasobject:
        proto.string_data[:] = tensor.array().flat
    else:
        proto.raw_data = tensor.array().tobytes()
    return proto
