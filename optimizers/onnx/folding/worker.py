"""The child process of `RuntimeFolder`. It does without onnx, which would add a third to its memory and start-up."""

import ctypes
from typing import TypeAlias

import onnxruntime

from progopt.optimizers import limits
from progopt.optimizers.host import child, system

Outputs: TypeAlias = dict[str, tuple[int, list[int], bytes, list[str]]]  # Element type, shape, raw data and texts.


class Evaluator:
    def __init__(self) -> None:
        system.limit_memory(limits.FOLD_PROCESS_BYTES)

    def evaluate(self, model: bytes) -> Outputs:
        """Nothing, if the model cannot be run."""
        try:
            with child.time_limit(limits.FOLD_SECONDS):
                return _run(model)
        except Exception:  # onnxruntime's errors have no closer base class.
            return {}


def _run(model: bytes) -> Outputs:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    outputs: Outputs = {}
    for output, value in zip(session.get_outputs(), session.run_with_ort_values(None, {}), strict=True):
        if not output.type.startswith("tensor") or not value.is_tensor():
            return {}
        texts = list(value.numpy().flat) if output.type == "tensor(string)" else []
        size = 0 if output.type == "tensor(string)" else value.tensor_size_in_bytes()
        if size > limits.FOLD_BYTES:
            return {}
        raw = ctypes.string_at(value.data_ptr(), size) if size else b""  # numpy lacks some of the types.
        outputs[output.name] = value.element_type(), value.shape(), raw, texts
    return outputs
