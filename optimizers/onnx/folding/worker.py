"""The child process of `RuntimeFolder`. It answers each model with a graph of its outputs, or with nothing."""

import contextlib
import ctypes
import resource
import signal
import sys
from multiprocessing.connection import Connection

import onnxruntime
from onnx import GraphProto, TensorProto

from progopt.optimizers import limits


def evaluate(model: bytes) -> bytes:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    graph = GraphProto()
    for output, value in zip(session.get_outputs(), session.run_with_ort_values(None, {}), strict=True):
        if not output.type.startswith("tensor") or not value.is_tensor():
            return b""
        proto = graph.initializer.add(name=output.name, dims=value.shape(), data_type=value.element_type())
        if proto.data_type == TensorProto.STRING:
            proto.string_data[:] = [text.encode() for text in value.numpy().flat]
        elif value.tensor_size_in_bytes() > limits.FOLD_BYTES:
            return b""
        else:  # numpy has no type for some of these.
            size = value.tensor_size_in_bytes()
            proto.raw_data = ctypes.string_at(value.data_ptr(), size) if size else b""
    return graph.SerializeToString()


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
