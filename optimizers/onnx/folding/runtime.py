"""Runs single ops in onnxruntime, in a child process that cannot take the export down with it."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from collections.abc import Mapping
from multiprocessing.connection import Connection, Pipe

import numpy as np
from onnx import ModelProto, TensorProto, helper

from progopt.optimizers import limits
from progopt.optimizers.ir import ABSENT, ArrayTensor, Op, Tensor, Value
from progopt.optimizers.onnx.model.records import encode_plain, set_op_type
from progopt.optimizers.onnx.model.types import DTYPES, PACKED_BITS, code_of

_IR_VERSION = 10


class RuntimeFolder:
    def __init__(self, opsets: Mapping[str, int]) -> None:
        self._opsets = opsets
        self._child: tuple[subprocess.Popen[bytes], Connection] | None = None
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
            (process, connection), self._child = self._child, None
            process.kill()
            process.wait()
            connection.close()

    def _ask(self, request: bytes) -> bytes:
        try:
            connection = self._connect()
            connection.send_bytes(request)
            if connection.poll(self._seconds_left):
                return connection.recv_bytes()
        except (EOFError, OSError):
            pass
        self.close()
        return b""

    def _connect(self) -> Connection:
        if not self._child:
            ours, theirs = Pipe()
            with theirs:
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", f"{__package__}.worker", str(theirs.fileno())],
                    pass_fds=[theirs.fileno()],
                    env=os.environ | {"ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"},
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                )
            self._child = process, ours
        return self._child[1]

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


def _decoded(answer: bytes) -> dict[str, Tensor] | None:
    header, _, data = answer.partition(b"\n")
    results: dict[str, Tensor] = {}
    for name, (code, shape, size, texts) in json.loads(header).items():
        if code in PACKED_BITS:
            return None
        dtype, raw, data = DTYPES[code], data[:size], data[size:]
        flat = np.array([text.encode() for text in texts], object) if dtype.hasobject else np.frombuffer(raw, dtype)
        results[name] = ArrayTensor(flat.reshape(shape))
    return results
