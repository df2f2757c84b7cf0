"""ONNX models of any number of ops. Each part has weights of its own, and something for the rules to do."""

import numpy as np
from onnx import TensorProto

from benchmarks.workers.builder import Builder

WIDTH, HEADS = 8, 2


def chain(folder: str, ops: int) -> None:
    g, x = Builder(), "x"
    while len(g.graph.node) < ops:
        x = g.op("Mul", _linear(g, x), g.gain(WIDTH))
        x = g.op("Transpose", g.op("Relu", g.op("Transpose", x, perm=[1, 0])), perm=[1, 0])
        x = g.op("Cast", g.op("Identity", x), to=TensorProto.FLOAT)
        x = g.op("Tanh", g.op("Sub", x, g.weight(WIDTH)))
    g.save(f"{folder}/model.onnx", ["batch", WIDTH], ["batch", WIDTH])


def fan_out(folder: str, ops: int) -> None:
    """Every branch reads the input twice, and one op reads every branch."""
    g = Builder()
    branches = []
    while len(g.graph.node) < ops:
        scaled = g.op("Mul", _linear(g, "x"), g.gain(WIDTH))
        branches.append(g.op("Add", scaled, g.op("Tanh", "x")))
    g.op("Concat", *branches, axis=1)
    g.save(f"{folder}/model.onnx", ["batch", WIDTH], ["batch", WIDTH * len(branches)])


def transformer(folder: str, ops: int) -> None:
    g, x = Builder(), "x"
    while len(g.graph.node) < ops:
        x = _norm(g, g.op("Add", x, _attention(g, x)))
        x = _norm(g, g.op("Add", x, _linear(g, g.op("Relu", _linear(g, x)))))
    g.save(f"{folder}/model.onnx", ["batch", "length", WIDTH], ["batch", "length", WIDTH])


def _linear(g: Builder, x: str) -> str:
    return g.op("Add", g.op("MatMul", x, g.weight(WIDTH, WIDTH)), g.weight(WIDTH))


def _norm(g: Builder, x: str) -> str:
    return g.op("LayerNormalization", x, g.gain(WIDTH), g.weight(WIDTH))


def _view(g: Builder, x: str, *last: int) -> str:
    """`x.view(x.size(0), x.size(1), *last)`, as a tracing exporter spells it."""
    sizes = [g.op("Gather", g.op("Shape", x), g.constant(axis)) for axis in (0, 1)]
    leading = [g.op("Unsqueeze", size, g.constant([0])) for size in sizes]
    return g.op("Reshape", x, g.op("Concat", *leading, g.constant(last), axis=0))


def _attention(g: Builder, x: str) -> str:
    query, key, value = (
        g.op("Transpose", _view(g, _linear(g, x), HEADS, WIDTH // HEADS), perm=perm)
        for perm in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    scores = g.op("Div", g.op("MatMul", query, key), g.constant(np.float32(2)))
    mixed = g.op("MatMul", g.op("Softmax", scores), value)
    return _linear(g, _view(g, g.op("Transpose", mixed, perm=[0, 2, 1, 3]), WIDTH))
