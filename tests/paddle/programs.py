"""Random programs, as expressions that the worker builds."""

import random

SHAPE = [-1, 4, 4, 4]
# Each keeps the shape. `X` is its operand, and `Y` any earlier value.
LAYERS = [
    "F.conv2d(X, w(4, 4, 1, 1))",
    "F.conv2d(X, w(4, 4, 1, 1), data_format='NHWC')",
    "F.conv2d(X, w(4, 4, 1, 1)) + w(1, 4, 1, 1)",
    "F.conv2d(X, w(4, 1, 3, 3), padding=1, groups=4)",
    "F.conv2d_transpose(X, w(4, 4, 3, 3), padding=1)",
    "X @ w(4, 4)",
    "X @ w(4, 4) + w(4)",
    "X @ w(4, 4).transpose([1, 0])",
    "matmul(X, w(4, 4), transpose_x=True)",
    "matmul(X, w(4, 4), transpose_y=True)",
    "X @ tanh(Y)",
    "tanh(Y) @ X",
    "X.transpose([0, 1, 3, 2]) @ tanh(Y)",
    "tanh(Y) @ X.transpose([0, 1, 3, 2])",
]
REMOVABLE = [
    "assign(X)",
    "X + zeros([1])",
    "X.reshape([0, 4, 4, 4])",
    "X.reshape([shape(Y)[0], 4, shape(X)[2], 2, 2]).reshape([0, 4, shape(Y)[2], 4])",
    "X.transpose([0, 2, 3, 1]).transpose([0, 3, 1, 2])",
    "scale(X, 1.0)",
    "F.dropout(X, 0.5, training=False)",
    "F.dropout(X, 0.5, training=False, mode='downscale_in_infer')",
]
OTHERS = [
    "tanh(X)",
    "F.relu(X)",
    "F.softmax(X)",
    "F.max_pool2d(X, 3, 1, 1)",
    "X + Y",
    "X + Y[:, :, :1]",
    "X + Y.mean(1, keepdim=True)",
    "X * tanh(Y)",
    "w(1) * X",
    "X * w(4)",
    "X * w(4, 1, 1)",
    "X + w(1)",
    "X + w(4)",
    "w(4) + X",
    "X + w(1, 4, 1, 1)",
    "X + shape(Y)[1].astype('float32')",
    "w(4, 1, 1) - X",
    "X / w(1, 4, 1, 1)",
    "scale(X, 0.5)",
    "scale(X, -1.5, 0.25, bias_after_scale=False)",
    "bn(X, 4)",
    "bn(X, 4, data_format='NHWC')",
    "X.transpose([0, 2, 1, 3])",
    "X.transpose([0, 2, 3, 1])",
    "X.reshape([0, 16, 4]).transpose([0, 2, 1]).reshape([0, 4, 4, 4])",
    "stack([X[:, 1], scale(X[:, 2], 0.5), X[:, 0], X[:, 3]], 1)",
]


def random_expression(seed, length=7):
    rng, names, steps = random.Random(seed), ["x"], []
    for index in range(length):
        step = rng.choice(rng.choice([LAYERS, REMOVABLE, OTHERS]))
        steps.append(f"v{index} := " + step.replace("X", names[-1]).replace("Y", rng.choice(names)))
        names.append(f"v{index}")
    outputs = dict.fromkeys([names[-1], rng.choice(names[-3:])])
    return f"({', '.join(steps)}) and ({', '.join(outputs)},)"
