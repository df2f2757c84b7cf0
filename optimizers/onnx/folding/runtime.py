"""Runs single ops in onnxruntime, in a child process that cannot take the export down with it."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from onnx import ModelProto, TensorProto, helper

from progopt.optimizers import limits
from progopt.optimizers.host.child import Child, ChildDied, ChildRaised
from progopt.optimizers.ir import ABSENT, ArrayTensor, Op, Tensor, Value
from progopt.optimizers.onnx.model.records import encode_plain, set_op_type
from progopt.optimizers.onnx.model.types import DTYPES, PACKED_BITS, code_of

if TYPE_CHECKING:
    from progopt.optimizers.onnx.folding.worker import Outputs

_IR_VERSION = 10


class RuntimeFolder:
    def __init__(self, opsets: Mapping[str, int]) -> None:
        self._opsets = opsets
        self._child: Child | None = None
        self._seconds_left = float(limits.FOLD_SECONDS)

    def run(self, op: Op, data: Mapping[Value, Tensor]) -> list[Tensor | None] | None:
        """The op's results, or None if the runtime cannot give them within the limits."""
        if self._seconds_left <= 0 or sum(tensor.nbytes for tensor in data.values()) > limits.FOLD_BYTES:
            return None
        began = time.monotonic()
        answer = self._ask(self._model(op, data).SerializeToString())
        self._seconds_left -= time.monotonic() - began
        results = _decoded(answer) if answer else None
        return [results.get(f"y{index}") for index in range(len(op.outputs))] if results else None

    def close(self) -> None:
        if self._child:
            self._child.close()
            self._child = None

    def _ask(self, model: bytes) -> Outputs:
        self._child = self._child or Child(f"{__package__}.worker:Evaluator")
        try:
            outputs: Outputs = self._child.call("evaluate", model, seconds=self._seconds_left)
        except (ChildDied, ChildRaised, MemoryError):
            self.close()
            return {}
        return outputs

    def _model(self, op: Op, data: Mapping[Value, Tensor]) -> ModelProto:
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
            if value is not ABSENT:
                model.graph.initializer.append(_proto(data[value], f"x{index}"))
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


def _decoded(answer: Outputs) -> dict[str, Tensor] | None:
    results: dict[str, Tensor] = {}
    for name, (code, shape, raw, texts) in answer.items():
        if code in PACKED_BITS:
            return None
        dtype = DTYPES[code]
        flat = np.array([text.encode() for text in texts], object) if dtype.hasobject else np.frombuffer(raw, dtype)
        results[name] = ArrayTensor(flat.reshape(shape))
    return results
