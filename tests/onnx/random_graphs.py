"""Random models, built from the ops that the rules know, in the spellings that exporters use."""

import math
import random
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from tests.onnx.harness import feeds

END = (1 << 63) - 1
# A size is a pair: what it is with the inputs' two dynamic dims at (2, 3), and at (3, 7). It is fixed if both agree.
N, M = (2, 3), (3, 7)
SHORT_NUMBERS = (0.1, 0.3, 0.5, 1, 2, 3, 7, 10, 49, 255, -1, -0.7)
LAYERS = ("MatMul", "Conv", "ConvTranspose", "BatchNormalization")


class Tensor(NamedTuple):
    name: str
    sizes: tuple


def fixed(number):
    return number, number


def is_fixed(size):
    return size[0] == size[1]


def times(*sizes):
    return tuple(math.prod(size[case] for size in sizes) for case in (0, 1))


class Builder:
    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.opset = self.random.choice([7, 8, 9, 10, 11, 12, 13, 15, 17, 18, 20, 23])
        self.nodes, self.weights, self.count = [], [], 0
        self.pool = [Tensor("x", (N, M, fixed(4))), Tensor("image", (N, fixed(4), fixed(5), fixed(4)))]

    def build(self, steps):
        makers = [getattr(self, name) for name in dir(self) if name.startswith("make_")]
        current = self.random.choice(self.pool)
        for _ in range(steps):
            made = self.random.choice(makers)(current)
            if made and 0 < len(made.sizes) <= 5 and 0 < min(times(*made.sizes)) <= max(times(*made.sizes)) < 5000:
                self.pool.append(current := made)
            if self.random.random() < 0.12:
                current = self.random.choice(self.pool)
        read = {name for node in self.nodes for name in node.input}
        results = [each for each in self.pool[2:] if each.name not in read or self.random.random() < 0.05]
        graph = helper.make_graph(
            self.nodes or [helper.make_node("Relu", ["x"], ["y"])],
            "random",
            [
                helper.make_tensor_value_info("x", TensorProto.FLOAT, ["N", "M", 4]),
                helper.make_tensor_value_info("image", TensorProto.FLOAT, ["N", 4, 5, 4]),
            ],
            [helper.make_tensor_value_info(each.name, TensorProto.FLOAT, None) for each in results or self.pool[-1:]],
            self.weights,
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=9)

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def op(self, op_type, *inputs, results=1, **attrs):
        names = [self.name() for _ in range(results)]
        self.nodes.append(helper.make_node(op_type, inputs, names, **attrs))
        return names[0] if results == 1 else names

    def constant(self, data, dtype=np.int64):
        self.weights.append(numpy_helper.from_array(np.asarray(data, dtype), self.name()))
        return self.weights[-1].name

    def weight(self, *shape):
        return self.constant(self.numbers.uniform(0.3, 1, shape) * self.numbers.choice([-1, 1], shape), np.float32)

    def with_axes(self, op_type, x, axes, since=13, **attrs):
        if self.opset < since:
            return self.op(op_type, x, axes=axes, **attrs)
        return self.op(op_type, x, self.constant(axes), **attrs)

    def axis(self, x, fixed_only=False):
        axes = [axis for axis, size in enumerate(x.sizes) if is_fixed(size) or not fixed_only]
        return self.random.choice(axes) if axes else None

    def spelled(self, axis, rank):
        return axis - rank * self.random.randrange(2) * (self.opset >= 11)

    def size_of(self, x, *axes):
        """The product of some sizes, as a vector of one element."""
        if all(is_fixed(x.sizes[axis]) for axis in axes) and self.random.random() < 0.6:
            return self.constant([times(*(x.sizes[axis] for axis in axes))[0]])
        size, *others = [self.op("Gather", self.op("Shape", x.name), self.constant(axis)) for axis in axes]
        for other in others:
            size = self.op("Mul", size, other)
        return self.with_axes("Unsqueeze", size, [0])

    def reshape(self, x, parts, sizes):
        if self.random.random() < 0.4:
            parts[self.random.randrange(len(parts))] = self.constant([-1])
            return Tensor(self.op("Reshape", x.name, self.op("Concat", *parts, axis=0)), tuple(sizes))
        attrs = {"allowzero": 1} if self.opset >= 14 and self.random.random() < 0.3 else {}
        return Tensor(self.op("Reshape", x.name, self.op("Concat", *parts, axis=0), **attrs), tuple(sizes))

    def make_pointwise(self, x):
        op_type = self.random.choice(["Relu", "Neg", "Abs", "Identity", "Tanh", "LeakyRelu", "Dropout"])
        return Tensor(self.op(op_type, x.name), x.sizes)

    def make_cast_pair(self, x):
        middle = self.op("Cast", x.name, to=self.random.choice([TensorProto.FLOAT, TensorProto.DOUBLE]))
        # onnxruntime loses a Cast pair whose result a subgraph reads directly.
        return Tensor(self.op("Identity", self.op("Cast", middle, to=TensorProto.FLOAT)), x.sizes)

    def make_affine(self, x):
        op_type, axis = self.random.choice(["Add", "Sub", "Mul", "Div"]), self.axis(x, fixed_only=True)
        if self.random.random() < 0.25:
            constant = self.constant(op_type in ("Mul", "Div"), np.float32)
        elif axis is None or self.random.random() < 0.5:
            constant = self.weight()
        else:
            constant = self.weight(x.sizes[axis][0], *[1] * (len(x.sizes) - axis - 1))
        operands = [x.name, constant][:: -1 if op_type != "Div" and self.random.random() < 0.3 else 1]
        return Tensor(self.op(op_type, *operands), x.sizes)

    make_another_affine = make_affine

    def make_step(self, x):
        """An affine chain, and an op that turns a change in its last bit into a whole step."""
        if any(node.op_type in LAYERS for node in self.nodes):  # Behind learned weights, a rule may round.
            x = self.random.choice(self.pool[:2])
        value = x.name
        for op_type in self.random.choices(["Add", "Sub", "Mul", "Div"], k=self.random.randint(1, 3)):
            value = self.op(op_type, value, self.constant(self.random.choice(SHORT_NUMBERS), np.float32))
        steps = {"Floor": 7, "Ceil": 7, "Greater": 7, "Less": 7, "Sign": 9, "Round": 11, "Equal": 11}
        step = self.random.choice([name for name, since in steps.items() if since <= self.opset])
        if step not in ("Greater", "Less", "Equal"):
            return Tensor(self.op(step, value), x.sizes)
        truth = self.op(step, value, self.constant(self.random.choice([0, *SHORT_NUMBERS]), np.float32))
        return Tensor(self.op("Cast", truth, to=TensorProto.FLOAT), x.sizes)

    def make_sum(self, x):
        other = self.random.choice([each for each in self.pool if each.sizes == x.sizes])
        return Tensor(self.op(self.random.choice(["Add", "Mul"]), x.name, other.name), x.sizes)

    def make_matmul(self, x):
        if not is_fixed(x.sizes[-1]):
            return None
        width = self.random.choice([2, 4, 6])
        product = self.op("MatMul", x.name, self.weight(x.sizes[-1][0], width))
        result = self.op("Add", product, self.weight(width)) if self.random.random() < 0.6 else product
        return Tensor(result, (*x.sizes[:-1], fixed(width)))

    def make_siblings(self, x):
        self.pool += filter(None, (self.make_matmul(x) for _ in range(2)))
        return self.make_matmul(x)

    def make_conv(self, x):
        if len(x.sizes) < 3 or not is_fixed(x.sizes[1]):
            return None
        channels, spatial = x.sizes[1][0], len(x.sizes) - 2
        groups, kernel = self.random.choice([1, channels]), self.random.choice([1, 3])
        pad = self.random.choice([0, kernel // 2])
        bias = [self.weight(channels)] * self.random.randrange(2)
        weight = self.weight(channels, channels // groups, *[kernel] * spatial)
        op_type = self.random.choice(["Conv", "Conv", "ConvTranspose"])
        change = (2 * pad - kernel + 1) * (1 if op_type == "Conv" else -1)
        if min(min(size) for size in x.sizes[2:]) + change < 1:
            return None
        result = self.op(op_type, x.name, weight, *bias, group=groups, pads=[pad] * 2 * spatial)
        return Tensor(result, (*x.sizes[:2], *((a + change, b + change) for a, b in x.sizes[2:])))

    def make_batch_norm(self, x):
        if len(x.sizes) < 2 or not is_fixed(x.sizes[1]):
            return None
        channels = x.sizes[1][0]
        variance = self.constant(self.numbers.uniform(0.5, 2, channels), np.float32)
        return Tensor(
            self.op("BatchNormalization", x.name, *(self.weight(channels) for _ in range(3)), variance), x.sizes
        )

    def make_transpose(self, x):
        perm = self.random.sample(range(len(x.sizes)), len(x.sizes))
        return Tensor(self.op("Transpose", x.name, perm=perm), tuple(x.sizes[axis] for axis in perm))

    def make_transposed_op(self, x):
        there = self.make_transpose(x)
        perm = list(self.nodes[-1].attribute[0].ints)
        middle = self.random.choice([self.make_affine, self.make_pointwise, self.make_reduce])(there)
        if len(middle.sizes) != len(perm):
            return middle
        back = [perm.index(axis) for axis in range(len(perm))]
        return Tensor(self.op("Transpose", middle.name, perm=back), tuple(middle.sizes[axis] for axis in back))

    def make_merged_axes(self, x):
        start = self.random.randrange(len(x.sizes))
        groups = [[axis] for axis in range(start)] + [list(range(start, len(x.sizes)))[:2]]
        groups += [[axis] for axis in range(start + 2, len(x.sizes))]
        if self.random.random() < 0.2:
            self.random.shuffle(groups)
        sizes = [times(*(x.sizes[axis] for axis in group)) for group in groups]
        return self.reshape(x, [self.size_of(x, *group) for group in groups], sizes)

    def make_split_axis(self, x):
        axis = self.axis(x, fixed_only=True)
        if axis is None or x.sizes[axis][0] % 2:
            return None
        parts = [self.size_of(x, each) for each in range(len(x.sizes))]
        parts[axis : axis + 1] = self.constant([2]), self.constant([x.sizes[axis][0] // 2])
        return self.reshape(x, parts, (*x.sizes[:axis], fixed(2), fixed(x.sizes[axis][0] // 2), *x.sizes[axis + 1 :]))

    def make_reshape_like_earlier(self, x):
        other = self.random.choice([each for each in self.pool if times(*each.sizes) == times(*x.sizes)])
        return self.reshape(x, [self.size_of(other, axis) for axis in range(len(other.sizes))], other.sizes)

    def make_unsqueeze(self, x):
        axis = self.random.randrange(len(x.sizes) + 1)
        result = self.with_axes("Unsqueeze", x.name, [self.spelled(axis, len(x.sizes) + 1)])
        return Tensor(result, (*x.sizes[:axis], fixed(1), *x.sizes[axis:]))

    def make_squeeze_or_expand(self, x):
        if fixed(1) not in x.sizes:
            return None
        axis = x.sizes.index(fixed(1))
        if self.random.random() < 0.5 or self.opset < 8:
            return Tensor(self.with_axes("Squeeze", x.name, [axis]), x.sizes[:axis] + x.sizes[axis + 1 :])
        parts, source = [self.size_of(x, each) for each in range(len(x.sizes))], self.random.randrange(3)
        parts[axis] = self.size_of(self.pool[0], source)
        sizes = (*x.sizes[:axis], self.pool[0].sizes[source], *x.sizes[axis + 1 :])
        return Tensor(self.op("Expand", x.name, self.op("Concat", *parts, axis=0)), sizes)

    def slice(self, x, axis, start, end, step=1):
        lengths = tuple(len(range(size)[start:end:step]) for size in x.sizes[axis])
        if self.opset >= 10:
            result = self.op("Slice", x.name, *(self.constant([each]) for each in (start, end, axis, step)))
        elif step == 1:
            result = self.op("Slice", x.name, starts=[start], ends=[end], axes=[axis])
        else:
            return None
        return Tensor(result, (*x.sizes[:axis], lengths, *x.sizes[axis + 1 :]))

    def make_slice(self, x):
        windows = [
            (0, END, 1),
            (1, END, 1),
            (0, -1, 1),
            (0, END, 2),
            (-1, -END, -1),
            (-2, END, 1),
            (0, 1, 1),
            (1, 3, 1),
        ]
        axis, window = self.axis(x), self.random.choice(windows)
        return (
            self.slice(x, axis, *window)
            if is_fixed(x.sizes[axis]) or (window[1] in (END, -END, -1) and window[0] > -2)
            else None
        )

    def make_halves(self, x):
        axis = self.axis(x, fixed_only=True)
        if axis is None or x.sizes[axis][0] < 2:
            return None
        halves = [self.slice(x, axis, 0, 1), self.slice(x, axis, 1, END)]
        self.pool.append(halves[0])
        parts = [self.make_pointwise(half).name for half in halves][:: self.random.choice([1, -1])]
        return Tensor(self.op("Concat", *parts, axis=self.spelled(axis, len(x.sizes))), x.sizes)

    def make_gather(self, x):
        axis = self.axis(x)
        if self.random.random() < 0.5 or self.opset < 11:
            index = self.constant(self.random.choice([0, -1]) * (self.opset >= 11))
            return Tensor(self.op("Gather", x.name, index, axis=axis), x.sizes[:axis] + x.sizes[axis + 1 :])
        size = self.op("Gather", self.op("Shape", x.name), self.constant(axis))
        return Tensor(
            self.op("Gather", x.name, self.op("Range", self.constant(0), size, self.constant(1)), axis=axis), x.sizes
        )

    def make_concat(self, x):
        axis, other = self.axis(x), self.random.choice([each for each in self.pool if each.sizes == x.sizes])
        sizes = (*x.sizes[:axis], times(x.sizes[axis], fixed(2)), *x.sizes[axis + 1 :])
        return Tensor(self.op("Concat", x.name, other.name, axis=axis), sizes)

    def make_pad(self, x):
        pads = [self.random.randrange(2) * (axis > 1) for _ in range(2) for axis in range(len(x.sizes))]
        added = [before + after for before, after in zip(pads, pads[len(x.sizes) :], strict=False)]
        sizes = tuple((a + more, b + more) for (a, b), more in zip(x.sizes, added, strict=True))
        if self.opset < 11:
            return Tensor(self.op("Pad", x.name, pads=pads), sizes)
        return Tensor(self.op("Pad", x.name, self.constant(pads)), sizes)

    def make_reduce(self, x):
        axis, keep = self.axis(x), self.random.randrange(2)
        result = self.with_axes("ReduceSum", x.name, [axis], keepdims=keep)
        return Tensor(result, x.sizes[:axis] + (fixed(1),) * keep + x.sizes[axis + 1 :])

    def make_filled(self, x):
        if self.opset < 9:
            return None
        fill = numpy_helper.from_array(np.array([self.random.choice([0, 1, 2])], np.float32))
        filled = self.op("ConstantOfShape", self.op("Shape", x.name), value=fill)
        return Tensor(self.op(self.random.choice(["Add", "Mul"]), x.name, filled), x.sizes)

    def make_branch(self, x):
        if self.opset < 9:  # Greater takes no integers yet.
            return None
        size = self.op("Gather", self.op("Shape", x.name), self.constant(self.axis(x)))
        condition, branches = self.op("Greater", size, self.constant(2)), []
        for _ in range(2):
            outer, self.nodes = self.nodes, []
            result = self.make_pointwise(self.make_affine(x))
            output = helper.make_tensor_value_info(result.name, TensorProto.FLOAT, None)
            branches.append(helper.make_graph(self.nodes, self.name(), [], [output]))
            self.nodes = outer
        return Tensor(self.op("If", condition, then_branch=branches[0], else_branch=branches[1]), x.sizes)


def random_model(seed, steps=14):
    return Builder(seed).build(steps)


def edge_feeds(model):
    """The harness's inputs, and those at which a rewrite is most likely to show: exact values, and one bad one."""
    rng, plain = np.random.default_rng(2), list(feeds(model))
    yield from plain
    arrays = [numpy_helper.to_array(tensor) for tensor in model.graph.initializer]
    own = np.float32([array for array in arrays if array.dtype.kind == "f" and not array.shape and array] or [1])
    pools = (np.arange(-20, 100), [0, -0.0], [0, 1], [*own, *-own, *np.nextafter(own, np.inf), *1 / own])
    for pool in pools:
        yield {name: rng.choice(np.float32(pool), array.shape) for name, array in plain[1].items()}
    for number in (np.nan, np.inf, -np.inf):
        yield {name: np.where(rng.random(array.shape) < 0.02, number, array) for name, array in plain[1].items()}
