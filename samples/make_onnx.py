"""Write the ONNX samples: python samples/make_onnx.py [FOLDER]"""

import math
import sys
import zlib
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper, parser


def model(text, **weights):
    """A model from ONNX's own text syntax, plus weights."""
    parsed = parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17], producer_name: "progopt samples"> {text}')
    parsed.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return parsed


def noise(label, *shape):
    """Numbers from -0.5 to 0.5 that are the same on every machine."""
    numbers = [zlib.crc32(f"{label}{index * index}".encode()) % 1021 for index in range(math.prod(shape))]
    return (np.array(numbers, np.float32).reshape(shape) - 510) / 1024


def conv_weights(layer, channels, inputs):
    """Of a 3x3 convolution and its batch normalization."""
    parts = {"w": noise(f"w{layer}", channels, inputs, 3, 3)}
    for part, middle in {"scale": 1, "bias": 0, "mean": 0, "var": 1}.items():
        parts[part] = noise(f"{part}{layer}", channels) + middle
    return {f"{part}{layer}": array for part, array in parts.items()}


def declare(target, name, shape):
    target.graph.value_info.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
    return target


def classifier():
    """All of it at once: a fetch shim, a stale declaration, batch normalization, twin weights and size arithmetic."""
    text = """classifier (float[batch,3,16,16] image) => (float[batch,10] scores)
    <int64 first = {0}, int64[1] axes = {0}, int64[1] rest = {-1}, float one = {1}, float zero = {0}> {
        conv1 = Conv <pads = [1, 1, 1, 1]> (image, w1)
        norm1 = BatchNormalization(conv1, scale1, bias1, mean1, var1)
        relu1 = Relu(norm1)
        conv2 = Conv <strides = [2, 2]> (relu1, w2)
        norm2 = BatchNormalization(conv2, scale2, bias2, mean2, var2)
        relu2 = Relu(norm2)
        pooled = GlobalAveragePool(relu2)
        sizes = Shape(pooled)
        count = Gather(sizes, first)
        counts = Unsqueeze(count, axes)
        target = Concat <axis = 0> (counts, rest)
        features = Reshape(pooled, target)
        mix1 = MatMul(features, mixer)
        tanh1 = Tanh(mix1)
        mix2 = MatMul(tanh1, mixer_copy)
        tanh2 = Tanh(mix2)
        logits = Gemm(tanh2, head, head_bias)
        probabilities = Softmax(logits)
        copied = Identity(probabilities)
        scaled = Mul(copied, one)
        shifted = Add(scaled, zero)
        scores = Identity(shifted)
    }"""
    mixer = noise("mixer", 32, 32) / 2
    dense = {"mixer": mixer, "mixer_copy": mixer, "head": noise("head", 32, 10), "head_bias": noise("head_bias", 10)}
    return declare(model(text, **conv_weights(1, 8, 3), **conv_weights(2, 32, 8), **dense), "head", [])


def fetch_shim():
    """The four ops that stand for Paddle's scale by 1 in front of an output."""
    return model("""fetch_shim (float[batch,4] x) => (float[batch,4] y) <float one = {1}, float zero = {0}> {
        result = Sigmoid(x)
        copied = Identity(result)
        scaled = Mul(copied, one)
        shifted = Add(scaled, zero)
        y = Identity(shifted)
    }""")


def stale_weight():
    """A weight of shape [4,2] that is declared with shape []."""
    text = "stale_weight (float[batch,4] x) => (float[batch,2] y) { y = MatMul(x, w) }"
    return declare(model(text, w=noise("w", 4, 2)), "w", [])


def conv_batch_norm():
    """A batch normalization that fits into the weights of the convolution before it."""
    text = """conv_batch_norm (float[batch,3,8,8] x) => (float[batch,4,6,6] y) {
        conv = Conv(x, w1)
        y = BatchNormalization(conv, scale1, bias1, mean1, var1)
    }"""
    return model(text, **conv_weights(1, 4, 3))


def branches():
    """Waste inside the branches of an If: an op that is computed twice, and one that nothing reads."""
    return model("""branches (float[batch,4] x, bool flag) => (float[batch,4] y) {
        y = If(flag) <
            then_branch = twice () => (float[batch,4] product) { a = Sin(x)  b = Sin(x)  product = Mul(a, b) },
            else_branch = unread () => (float[batch,4] negated) { c = Exp(x)  negated = Neg(x) }
        >
    }""")


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
    for make in (classifier, fetch_shim, stale_weight, conv_batch_norm, branches):
        onnx.save(make(), folder / f"{make.__name__}.onnx")
