"""Evening out the channels between two convolutions, at no cost in ops: Relu(x / s) * s is Relu(x) for s > 0."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from progopt.optimizers.ir import Array, ArrayTensor, Op, Tensor, Value, lazy
from progopt.optimizers.onnx.quantize.layers import Layer
from progopt.optimizers.onnx.quantize.smoothing import balancing_scale

_PASS_SCALES = ("Relu", "LeakyRelu", "MaxPool")
_STRENGTH, _FLOOR = 0.6, 0.2


def balanced_weights(peaks: Mapping[Layer, Array]) -> dict[Value, Tensor]:
    """New data for weights and biases. `peaks` are the largest magnitudes in each input channel of a convolution."""
    convs = {layer.conv: layer for layer in peaks if layer.conv and not layer.weight.writers}
    changed: dict[Value, Tensor] = {}

    def scale(value: Value, factors: Array) -> None:
        data = changed.get(value, value.constant)
        assert data
        spread = factors.reshape(*factors.shape, *[1] * (len(data.shape) - factors.ndim))
        changed[value] = lazy.elementwise(np.multiply, data.dtype, data, ArrayTensor(spread))

    for conv, layer in convs.items():
        bias, readers = conv.optional(2), _readers(conv.output)
        if (bias and (bias.writers or not bias.only_user)) or not readers or not convs.keys() >= set(readers):
            continue
        reach = np.max([peaks[convs[reader]] for reader in readers], axis=0)
        sizes = np.sqrt(sum(_input_energy(convs[reader], layer.channels) for reader in readers))
        factors = balancing_scale(reach, sizes, _STRENGTH, _FLOOR)
        for value in filter(None, (layer.weight, bias)):
            scale(value, 1 / factors)
        for follower in map(convs.__getitem__, readers):
            by_group = factors.reshape(-1, follower.data.shape[1])
            scale(follower.weight, np.repeat(by_group, follower.channels // len(by_group), axis=0))
    return changed


def _readers(value: Value) -> list[Op]:
    """The ops that see a scale of its channels, behind those that only pass it on."""
    passers = [op for op in value.users if op.kind in _PASS_SCALES and len(op.outputs) == 1]
    return [op for op in value.users if op not in passers] + [op for each in passers for op in _readers(each.output)]


def _input_energy(layer: Layer, count: int) -> Array:
    """The summed squares of the weights that read each of the `count` input channels."""
    width = layer.data.shape[1]
    squares = np.square(layer.data.array()).reshape(count // width, layer.channels * width // count, width, -1)
    return np.asarray(squares.sum(axis=(1, 3))).reshape(count)
