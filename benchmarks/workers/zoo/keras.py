"""A Keras model as a converter leaves it: NHWC, with Transposes around each channels-first op."""

# mypy: disable-error-code="import-not-found, misc"

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from benchmarks.workers.cases import Feeds
from benchmarks.workers.zoo.tracing import floats, images


class Keras:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def op(self, kind: str, *operands: str | NDArray[Any] | float, **attributes: Any) -> str:
        names = [operand if isinstance(operand, str) else self.weight(operand) for operand in operands]
        self.nodes.append(helper.make_node(kind, names, [f"{kind}_{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def weight(self, value: NDArray[Any] | float) -> str:
        array = np.array(value, np.float32) if isinstance(value, float) else value
        self.weights.append(numpy_helper.from_array(array, f"const_{len(self.weights)}"))
        return self.weights[-1].name

    def channels_first(self, kind: str, x: str, *operands: NDArray[Any], **attributes: Any) -> str:
        inner = self.op(kind, self.op("Transpose", x, perm=[0, 3, 1, 2]), *operands, **attributes)
        return self.op("Transpose", inner, perm=[0, 2, 3, 1])

    def conv(self, x: str, c1: int, c2: int, k: int = 1, stride: int = 1, groups: int = 1) -> str:
        pad = k // 2
        if stride == 2:
            x, pad = self.op("Pad", x, np.array([0, pad - 1, pad - 1, 0, 0, pad, pad, 0])), 0
        kernel = floats(c2, c1 // groups, k, k) * (c1 // groups * k * k) ** -0.5
        shape = {"kernel_shape": [k, k], "strides": [stride] * 2, "pads": [pad] * 4, "group": groups}
        return self.channels_first("Conv", x, kernel, **shape)

    def conv_norm(self, x: str, c1: int, c2: int, k: int = 1, stride: int = 1, groups: int = 1) -> str:
        gain, variance = torch.empty(2, c2).uniform_(0.6, 1.4).numpy()
        statistics = gain, floats(c2) / 10, floats(c2) / 10, variance
        x = self.conv(x, c1, c2, k, stride, groups)
        return self.channels_first("BatchNormalization", x, *statistics, epsilon=1e-3)

    def relu6(self, x: str) -> str:
        return self.op("Clip", x, 0.0, 6.0)

    def save(self, path: Path, scores: str) -> list[Feeds]:
        self.nodes.append(helper.make_node("Identity", [self.op("Softmax", scores)], ["predictions"]))
        image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["unk__0", "unk__1", "unk__2", 3])
        result = helper.make_tensor_value_info("predictions", onnx.TensorProto.FLOAT, ["unk__3", 10])
        graph = helper.make_graph(self.nodes, "keras", [image], [result], self.weights)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 15)], ir_version=8), path)
        return images("image", (1, 32, 48, 3), (2, 64, 64, 3))


def mobilenet_v2(path: Path) -> list[Feeds]:
    net, c = Keras(), 16
    x = net.relu6(net.conv_norm("image", 3, c, 3, 2))
    for out, stride in [(16, 1), (24, 2), (24, 1), (32, 2), (32, 1)]:
        h = net.relu6(net.conv_norm(x, c, 4 * c))
        h = net.conv_norm(net.relu6(net.conv_norm(h, 4 * c, 4 * c, 3, stride, 4 * c)), 4 * c, out)
        x, c = net.op("Add", x, h) if stride == 1 else h, out
    x = net.op("ReduceMean", net.relu6(net.conv_norm(x, c, 64)), axes=[1, 2], keepdims=0)
    return net.save(path, net.op("Add", net.op("MatMul", x, floats(64, 10) / 8), floats(10) / 10))
