"""The child process of `RuntimeFolder`. It does without onnx, which would add a third to its memory and start-up.

Large operands and results travel in pieces, so that neither process holds a second copy of them.
"""

import ctypes
import math
from typing import Any, TypeAlias

import numpy as np
import onnxruntime

from progopt.optimizers import limits
from progopt.optimizers.host import child, system

Output: TypeAlias = tuple[
    int, list[int], bytes, list[str]
]  # Element type, shape, the first piece of raw data, and texts.


class Evaluator:
    def __init__(self, piece_bytes: int) -> None:
        system.limit_memory(limits.FOLD_PROCESS_BYTES)
        self._piece_bytes = piece_bytes
        self._operands: dict[str, bytearray] = {}
        self._results: dict[str, Any] = {}

    def extend(self, name: str, piece: bytes) -> None:
        """Add to the raw data of an input of the next model."""
        self._results = {}
        self._operands.setdefault(name, bytearray()).extend(piece)

    def evaluate(self, model: bytes, inputs: dict[str, tuple[int, tuple[int, ...]]]) -> dict[str, Output]:
        """`inputs` has the element type and shape of each. Nothing, if the model cannot be run."""
        operands, self._operands, self._results = self._operands, {}, {}
        try:
            with child.time_limit(limits.FOLD_SECONDS):
                self._results = _run(model, {name: _value(operands[name], *inputs[name]) for name in inputs})
                return {
                    name: (value.element_type(), value.shape(), self.piece(name, 0), _texts(value))
                    for name, value in self._results.items()
                }
        except Exception:  # onnxruntime's errors have no closer base class.
            return {}

    def piece(self, name: str, start: int) -> bytes:
        value = self._results[name]
        size = min(_size(value) - start, self._piece_bytes)
        return ctypes.string_at(value.data_ptr() + start, size) if size else b""  # numpy lacks some of the types.


def _value(data: bytearray, code: int, shape: tuple[int, ...]) -> Any:
    bits = np.ndarray(shape, f"u{len(data) // math.prod(shape)}", data)
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, code)


def _run(model: bytes, feed: dict[str, Any]) -> dict[str, Any]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    results = {}
    for output, value in zip(session.get_outputs(), session.run_with_ort_values(None, feed), strict=True):
        if not output.type.startswith("tensor") or not value.is_tensor() or _size(value) > limits.FOLD_BYTES:
            return {}
        results[output.name] = value
    return results


def _size(value: Any) -> int:
    return 0 if value.data_type() == "tensor(string)" else int(value.tensor_size_in_bytes())


def _texts(value: Any) -> list[str]:
    return list(value.numpy().flat) if value.data_type() == "tensor(string)" else []
