"""The child process of `RuntimeFolder`. It does without onnx, which would add a third to its memory and start-up.

It answers each model with one message: a line of JSON that describes the outputs, then their raw data. An empty
message means that the model could not be run.
"""

import contextlib
import ctypes
import json
import resource
import signal
import sys
from multiprocessing.connection import Connection

import onnxruntime

from progopt.optimizers import limits


def evaluate(model: bytes) -> bytes:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    described, data = {}, []
    for output, value in zip(session.get_outputs(), session.run_with_ort_values(None, {}), strict=True):
        if not output.type.startswith("tensor") or not value.is_tensor():
            return b""
        texts = list(value.numpy().flat) if output.type == "tensor(string)" else []
        size = 0 if output.type == "tensor(string)" else value.tensor_size_in_bytes()
        if size > limits.FOLD_BYTES:
            return b""
        described[output.name] = value.element_type(), value.shape(), size, texts
        data.append(ctypes.string_at(value.data_ptr(), size) if size else b"")  # numpy lacks some of the types.
    return b"".join([json.dumps(described).encode(), b"\n", *data])


def serve(connection: Connection) -> None:
    with contextlib.suppress(ValueError):  # The limit may be lower already.
        resource.setrlimit(resource.RLIMIT_DATA, (limits.FOLD_PROCESS_BYTES, limits.FOLD_PROCESS_BYTES))
    while True:
        model = connection.recv_bytes()
        signal.alarm(limits.FOLD_SECONDS)  # Ends this process even if its parent was killed.
        try:
            answer = evaluate(model)
        except Exception:  # onnxruntime's errors have no closer base class.
            answer = b""
        signal.alarm(0)
        connection.send_bytes(answer)


if __name__ == "__main__":
    with contextlib.suppress(EOFError):
        serve(Connection(int(sys.argv[1])))
