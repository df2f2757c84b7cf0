"""A terse way to write ONNX graphs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

Shape = Sequence[int | str]


class Builder:
    """A graph from the float input `x` to the float output `y`."""

    def __init__(self) -> None:
        self.graph = onnx.GraphProto(name="generated")
        self.random = np.random.default_rng(0)

    def op(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = f"v{len(self.graph.node)}"
        self.graph.node.append(helper.make_node(op_type, inputs, [name], **attributes))
        return name

    def constant(self, value: ArrayLike) -> str:
        name = f"c{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def weight(self, *shape: int) -> str:
        return self.constant(self.random.uniform(-0.5, 0.5, shape).astype(np.float32))

    def gain(self, size: int) -> str:
        return self.constant(self.random.uniform(0.5, 1.5, size).astype(np.float32))

    def save(self, path: str, x: Shape, y: Shape) -> None:
        """The last op's result is the output."""
        self.graph.node[-1].output[0] = "y"
        self.graph.input.append(helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, x))
        self.graph.output.append(helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, y))
        onnx.save(helper.make_model(self.graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)
