"""Each rule, on models that Paddle builds in both formats. A KEEPS row breaks one guard.

In place of FIRES, a row may name the ops that are left.
"""

import pytest

from progopt.optimizers import limits, registry
from progopt.optimizers.registry import Phase
from tests.paddle.support import FORMATS, assert_close, assert_settled, contents, export, noise

FIRES, KEEPS = True, False
ROWS, CUBE, IMAGE, LAST = [-1, 4], [-1, -1, 6], [-1, 3, 5, -1], [-1, 5, -1, 3]
CONV = "F.conv2d(x, w(4, 3, 3, 3), padding=1)"
HEADS = "unstack((x @ w(6, 6) + w(6)).reshape([0, 0, 3, 2]).transpose([2, 0, 1, 3]))"
DOWNGRADE = "training=False, mode='downscale_in_infer'"

SQUARE = [-1, 3, 4, 4]
VALID = "F.conv2d(scale(x, 2.0, 3.0), w(4, 3, 3, 3), padding='VALID')"
OTHER_MODE = "with_attrs(F.dropout(x, 0.25, training=False), dropout_implementation='other', dropout_prob=0.0)"
DESC, PIR, FRUGAL = "programdesc", "pir", "frugal"  # For one format only, or with the growth budget used up.

# fmt: off
TABLES = {
    "drop-identity-scale": {
        "plain":             (FIRES, ROWS, "tanh(scale(x, 1.0))"),
        "nearly one":        (KEEPS, ROWS, "tanh(scale(x, 1.000001))"),
        "bias":              (KEEPS, ROWS, "tanh(scale(x, 1.0, 1e-9))"),
        "computed factor":   (KEEPS, ROWS, "tanh(scale(x, x[0, :1]))"),
        "fetched":           (KEEPS, ROWS, "scale(tanh(x), 1.0)"),
        "the sign of zero":  (KEEPS, ROWS, "w(4) / scale(x, 1.0)"),
    },
    "drop-assign": {
        "plain":             (FIRES, ROWS, "tanh(assign(x))"),
        "fetched":           (FIRES, ROWS, "assign(tanh(x))"),
        "fetched input":     (KEEPS, ROWS, "assign(x)"),
        "both are fetched":  (KEEPS, ROWS, "(t := tanh(x)), assign(t)"),
    },
    "drop-identity-dropout": {
        "upscale":           (FIRES, ROWS, "tanh(F.dropout(x, 0.25, training=False))"),
        "downgrade":         (KEEPS, ROWS, f"tanh(F.dropout(x, 0.25, {DOWNGRADE}))"),
        "an unknown mode":   (KEEPS, ROWS, f"tanh({OTHER_MODE})", DESC),
        "a computed rate":   (KEEPS, ROWS, f"tanh(F.dropout(x, x[0, :1], {DOWNGRADE}))", PIR),
    },
    "drop-cast-to-same-float": {
        "same":              (FIRES, ROWS, "exp(cast(tanh(x), 'float32'))"),
        "wider":             (KEEPS, ROWS, "exp(cast(tanh(x), 'float64'))"),
        "integers":          (KEEPS, ROWS, "cast(cast(x, 'int32'), 'int32').astype('float32')"),
        "of the input":      (KEEPS, ROWS, "exp(cast(x, 'float32'))"),
        "of an unknown op":  (KEEPS, ROWS, "exp(cast(atan(x), 'float32'))"),
        "of a weight":       (KEEPS, ROWS, "x * cast(w(4), 'float32')"),
    },
    "drop-reshape-to-same-shape": {
        "same":              (FIRES, ROWS, "tanh(x.reshape([-1, 4]))"),
        "other":             (KEEPS, ROWS, "tanh(x.reshape([-1, 2]))"),
        "two unknown sizes": (KEEPS, CUBE, "tanh(x.reshape([shape(x)[1], shape(x)[0], 6]))"),
        "any rank":          (KEEPS, CUBE, "tanh(x.squeeze(0).squeeze(0))"),
    },
    "drop-neutral-operand": {
        "zeros":             (FIRES, ROWS, "tanh(x + zeros([4]))"),
        "ones":              (FIRES, ROWS, "tanh(multiply(ones([1]), x))"),
        "adds an axis":      (KEEPS, ROWS, "tanh(x + zeros([1, 1, 4]))"),
        "negates":           (KEEPS, ROWS, "tanh(subtract(zeros([4]), x))"),
        "a weight":          (KEEPS, ROWS, "tanh(x + c([0, 0, 0, 0]))"),
        "a shift":           (KEEPS, ROWS, "tanh(x + ones([4]))"),
        "ones as a divisor": (FIRES, ROWS, "w(4) / multiply(x, ones([4]))"),
    },
    "store-rearranged-weight": {
        "transposed":        (FIRES, ROWS, "x @ w(4, 4).transpose([1, 0])"),
        "plain":             (FIRES, ROWS, "x @ w(8).reshape([4, 2])"),
        "shared":            (KEEPS, ROWS, "x @ (v := w(4)).reshape([4, 1]) + v"),
        "fetched":           (KEEPS, ROWS, "tanh(x), w(8).reshape([4, 2])"),
        "to a scalar":       (KEEPS, ROWS, "x * w(1).reshape([])"),
        "its shape is read": (KEEPS, ROWS, "x @ (t := w(8).reshape([4, 2])), second_result(t, 'XShape')", DESC),
    },
    "store-filled-constant": {
        "small":             (FIRES, ROWS, "maximum(x * w(4), full([4], 0.5))"),
        "no parameter file": (KEEPS, ROWS, "maximum(x, full([4], 0.5))"),
        "large":             (KEEPS, ROWS, "(x * w(4)) @ full([4, 64], 0.5)"),
        "huge":              (KEEPS, ROWS, "(x * w(4)) @ full([4, 640], 0.5)"),
        "a scalar":          (KEEPS, ROWS, "maximum(x * w(4), full([], 0.5))"),
        "an unknown reader": (KEEPS, ROWS, "x * w(4), atan(full([4], 0.5))"),
        "no room":           (KEEPS, ROWS, "maximum(x * w(4), full([4], 0.5))", FRUGAL),
    },
    "make-reshape-target-constant": {
        "copied sizes":      (FIRES, CUBE, "tanh(x).reshape([shape(x)[0], shape(x)[1], 2, 3])"),
        "one moved size":    (FIRES, ROWS, "x.reshape([2, shape(x)[0], 2])"),
        "beside a dynamic":  (KEEPS, CUBE, "x.reshape([shape(x)[0], 1, shape(x)[1], 6])"),
        "swapped sizes":     (KEEPS, CUBE, "x.reshape([shape(x)[1], shape(x)[0], 6])"),
        "any target":        (KEEPS, ROWS, "x.reshape(cast(x[0, :2], 'int32'))"),
        "a stored target":   (FIRES, ROWS, "x.reshape(c([-1, 2], 'int32')) * w(2)"),
        "beside a -1":       (KEEPS, ROWS, "x.reshape([-1, shape(x)[0]])"),
        "beside an empty":   (KEEPS, [-1, 0], "x.reshape([1, 0, shape(x)[0]]), x.reshape([shape(x)[0] * 2, 0])"),
        "a huge size":       (KEEPS, [-1, 2**16, 2**16], "x.reshape([shape(x)[0], 2**32])", PIR),
    },
    "fold-known-size": {
        "static":            (FIRES, ROWS, "x * shape(x)[1].astype('float32')"),
        "whole shape":       (FIRES, [2, 4], "x[0, :2] * w(2) * shape(x).astype('float32')"),
        "dynamic":           (KEEPS, ROWS, "x * shape(x)[0].astype('float32')"),
        "no parameter file": (KEEPS, [2, 4], "x[0, :2] * shape(x).astype('float32')"),
        "inexact as float":  (KEEPS, [-1, 2**25], "x * shape(x)[1].astype('float32')"),
        "a computed index":  (KEEPS, [2, 4], "x * w(4) * shape(x)[cast(x[0, 0], 'int32')].astype('float32')"),
    },
    "merge-transposes": {
        "inverse":           (FIRES, CUBE, "tanh(x.transpose([1, 2, 0]).transpose([2, 0, 1]))"),
        "other":             (FIRES, CUBE, "x.transpose([1, 2, 0]).transpose([0, 2, 1])"),
        "shared":            (KEEPS, CUBE, "(t := x.transpose([1, 2, 0])), t.transpose([0, 2, 1])"),
        "nothing is left":   ("tanh", CUBE, "tanh(x.transpose([0, 2, 1]).transpose([0, 2, 1]))"),
        "fetched input":     ("transpose", CUBE, "x.transpose([0, 2, 1]).transpose([0, 2, 1])"),
        "overwritten":       (KEEPS, CUBE, "overwritten(t := tanh(x), t.transpose([1, 2, 0]).transpose([0, 2, 1]))"),
        "in a branch":       (KEEPS, CUBE, "inside(lambda t=x.transpose([1, 2, 0]): t.transpose([0, 2, 1]))"),
        "no order":          (KEEPS, CUBE,
                              "with_attrs(x.transpose([1, 2, 0]).transpose([0, 2, 1]), axis=[0, 0, 1])", DESC),
        "no order before":   (KEEPS, CUBE,
                              "with_attrs(x.transpose([1, 2, 0]), axis=[0, 0, 1]).transpose([0, 2, 1])", DESC),
    },
    "merge-reshapes": {
        "plain":             (FIRES, CUBE, "x.flatten(1).reshape([-1, 3])"),
        "copies a size":     (KEEPS, CUBE, "x.flatten(0, 1).reshape([0, 2, 3])"),
        "shared":            (KEEPS, CUBE, "(t := x.flatten(1)), t.reshape([-1, 3])"),
        "computed target":   (KEEPS, CUBE, "x.flatten(1).reshape([shape(x)[0], -1])"),
        "in a branch":       (KEEPS, CUBE, "inside(lambda t=x.flatten(1): t.reshape([-1, 3]))"),
        "its shape is read": (KEEPS, CUBE, "(t := x.flatten(1).reshape([-1, 3])), second_result(t, 'XShape')", DESC),
    },
    "fold-transpose-into-matmul": {
        "right":             (FIRES, CUBE, "x @ tanh(x).transpose([0, 2, 1])"),
        "flag is set":       (FIRES, CUBE, "matmul(x.transpose([0, 2, 1]), w(1, 6, 2), transpose_x=True)"),
        "one matrix":        (KEEPS, [-1, 4, 4], "x.transpose([0, 2, 1]) @ w(4, 4) + w(4)"),
        "batch axes":        (KEEPS, CUBE, "x.transpose([1, 0, 2]) @ w(1, 6, 2)"),
        "shared":            (KEEPS, CUBE, "(t := x.transpose([0, 2, 1])), x @ t"),
        "in a branch":       (KEEPS, CUBE, "inside(lambda t=x.transpose([0, 2, 1]): x @ t)"),
        "after a conv":      (KEEPS, SQUARE, f"{CONV}.transpose([0, 1, 3, 2]) @ w(1, 4, 4, 4)"),
    },
    "merge-slices-into-unstack": {
        "every index":       (FIRES, IMAGE, "concat([x[:, 2], x[:, 0]]), x[:, 1]"),
        "one is missing":    (KEEPS, IMAGE, "x[:, 2] - x[:, 0]"),
        "keeps the axis":    (KEEPS, IMAGE, "x[:, 2:3] - x[:, 0:1] * x[:, 1:2]"),
        "dynamic axis":      (KEEPS, IMAGE, "x[0] - x[1]"),
        "a single index":    (KEEPS, [-1, 1, 4], "tanh(x[:, 0])"),
        "of a vector":       (KEEPS, [2], "x[0] - x[1]"),
        "integers":          (KEEPS, [-1, 2], "(t := x.astype('int32'))[:, 0] - t[:, 1]"),
        "a computed index":  (KEEPS, [-1, 2], "x[:, 0] - x[:, shape(x)[0]]"),
        "another axis too":  (KEEPS, [-1, 2, 4], "x[:, 0, 1:3] - x[:, 1, 1:3]"),
        "two indices":       (KEEPS, [-1, 2], "with_attrs(x[:, 0], ends=[2]) - x[:, 1]", DESC),
        "from the back":     (KEEPS, [-1, 1], "with_attrs(x[:, 0], axes=[-3], decrease_axis=[-3])", DESC),
    },
    "merge-affine-ops": {
        "multiply and add":  (FIRES, ROWS, "w(1) * x + w(1)"),
        "bias before scale": (FIRES, ROWS, "scale(scale(x, 3.0, 2.0, bias_after_scale=False), 0.5, 1.0)"),
        "subtract, divide":  (FIRES, ROWS, "(w(1) - x) / w(1)"),
        "two shifts":        (FIRES, IMAGE, "x + w(3, 1, 1) - w(1)"),
        "dropout":           (FIRES, ROWS, f"F.dropout(x, 0.25, {DOWNGRADE}) + w(1)"),
        "vectors":           (KEEPS, ROWS, "w(4) * x + w(4)"),
        "row and column":    (KEEPS, IMAGE, "x + w(3, 1, 1) + w(5, 1)"),
        "divisor":           (KEEPS, ROWS, "w(1) / x + w(1)"),
        "adds an axis":      (KEEPS, ROWS, "w(1, 1, 1) * x + w(1)"),
        "shared":            (KEEPS, ROWS, "(t := w(1) * x), t + w(1)"),
        "zero factor":       (KEEPS, ROWS, "c([0]) * x + w(1)"),
        "infinite shift":    (KEEPS, ROWS, "w(1) * x + c([1e38]) * c([1e38])"),
        "large offset":      (KEEPS, ROWS, "(x - c([1e6])) * w(1)"),
        "rounds":            (KEEPS, ROWS, "x + c([12582912]) - c([12582912])"),
        "float64":           (KEEPS, ROWS, "c([0.1], 'float64') * x.astype('float64') + c([0.3], 'float64')"),
        "factors cancel":    ("tanh", ROWS, "tanh(scale(scale(x, 2.0), 0.5))"),
        "two factors":       (FIRES, ROWS, "x * w(1) * w(1)"),
        "two rows":          (FIRES, ROWS, "x * w(4) * w(4)"),
        "a zero in a row":   (KEEPS, ROWS, "x * c([0, 1, 1, 1]) * w(4)"),
        "a row widens x":    (KEEPS, [-1, 1], "x + w(4) + w(4)"),
        "a very long row":   (KEEPS, [-1, 300000], "x + w(300000) + w(1)"),
        "no room":           (KEEPS, ROWS, "x + (v := w(4)) + v", FRUGAL),
        "infinite bias":     (KEEPS, ROWS, "scale(scale(x, 2.0), 3.0, 1e999)"),
        "computed factor":   (KEEPS, ROWS, "scale(scale(x, 2.0), x[0, :1])"),
        "scales of float64": (KEEPS, ROWS, "scale(scale(x.astype('float64'), 2.0), 0.1)"),
        "a fetch shim":      (KEEPS, ROWS, "scale(scale(x, 2.0), 1.0)"),
        "in a branch":       (KEEPS, ROWS, "inside(lambda t=scale(x, 2.0): scale(t, 3.0))"),
        "x is overwritten":  (KEEPS, ROWS, "overwritten(t := tanh(x), scale(scale(t, 2.0), 3.0))"),
        "y is overwritten":  (KEEPS, ROWS, "overwritten(tanh(scale(x, 2.0)))"),
        "the mask is read":  (KEEPS, ROWS,
                              f"(t := F.dropout(x, 0.25, {DOWNGRADE})) + w(1), second_result(t, 'Mask')", PIR),
        "an unknown mode":   (KEEPS, ROWS, f"{OTHER_MODE} + w(1)", DESC),
        "a norm, any rank":  (KEEPS, [-1, -1, 1], "bn(x.squeeze(0), 1) * w(1)"),
        "no such axis":      (KEEPS, ROWS, "with_attrs(x * w(4), axis=2) * w(1)", DESC),
    },
    "fold-affine-into-producer": {
        "batch norm":        (FIRES, IMAGE, f"bn({CONV}, 4)"),
        "after a bias":      (FIRES, IMAGE, "bn(F.conv2d(x, w(4, 3, 3, 3)) + w(1, 4, 1, 1), 4)"),
        "channels last":     (FIRES, LAST, "bn(F.conv2d(x, w(4, 3, 1, 1), data_format='NHWC'), 4, data_format='NHWC')"),
        "grouped":           (FIRES, IMAGE, "F.conv2d(x, w(6, 1, 3, 3), groups=3) * w(6, 1, 1)"),
        "transposed":        (FIRES, IMAGE, "bn(F.conv2d_transpose(x, w(3, 3, 2, 2), stride=2), 3)"),
        "depthwise transp.": (FIRES, IMAGE, "bn(F.conv2d_transpose(x, w(3, 1, 2, 2), groups=3), 3)"),
        "matmul":            (FIRES, ROWS, "bn(x @ w(4, 4) + w(4), 4)"),
        "transposed weight": (KEEPS, CUBE, "matmul(x, w(6, 6), transpose_y=True) * w(6)"),
        "grouped transp.":   (KEEPS, IMAGE, "bn(F.conv2d_transpose(x, w(3, 2, 2, 2), groups=3), 6)"),
        "along the height":  (KEEPS, IMAGE, "F.conv2d(x, w(5, 3, 1, 1)) * w(5, 1)"),
        "shared filter":     (KEEPS, IMAGE, "bn(F.conv2d(x, v := w(4, 3, 1, 1)), 4), F.conv2d(tanh(x), v)"),
        "shared result":     (KEEPS, IMAGE, f"(t := {CONV}), bn(t, 4)"),
        "the op would stay": (KEEPS, IMAGE, f"scale({CONV}, 2.0, 1.0)"),
        "one factor":        (FIRES, IMAGE, f"scale({CONV}, 2.0)"),
        "a bias is there":   (FIRES, IMAGE, f"scale({CONV} + w(1, 4, 1, 1), 2.0, 1.0)"),
        "affine_channel":    (FIRES, IMAGE, f"affine_channel({CONV}, w(4), w(4))", DESC),
        "a norm, no gain":   (FIRES, IMAGE, f"F.batch_norm({CONV}, w(4), c([1, 2, 3, 4]))", PIR),
        "a computed mean":   (KEEPS, IMAGE, f"F.batch_norm({CONV}, tanh(w(4)), c([1, 2, 3, 4]), w(4), w(4))"),
        "only a shift":      (KEEPS, IMAGE, f"{CONV} - w(4, 1, 1)"),
        "a huge factor":     (KEEPS, IMAGE, f"{CONV} * c([1e30])"),
        "a large bias":      (KEEPS, IMAGE, f"({CONV} - c([1e6])) * w(1)"),
        "height, 3 axes":    (KEEPS, IMAGE, "F.conv2d(x, w(5, 3, 1, 1)) * w(1, 5, 1)"),
        "a batched weight":  (KEEPS, CUBE, "x @ w(1, 6, 6) * w(1)"),
        "transposed input":  (KEEPS, [-1, 4, 4], "matmul(x, w(4, 4), transpose_x=True) * w(4)"),
        "an empty weight":   (KEEPS, ROWS, "x @ w(4, 0) * w(1)"),
        "any rank":          (KEEPS, ROWS, "scale(x.squeeze(0) @ w(4, 4), 2.0)"),
        "in a branch":       (KEEPS, IMAGE, f"inside(lambda t={CONV}: scale(t, 2.0))"),
        "all in a branch":   (KEEPS, IMAGE, f"inside(lambda: bn({CONV}, 4))", DESC),
        "no room":           (KEEPS, IMAGE, f"({CONV} + (v := w(4, 1, 1))) * w(1), tanh(v)", FRUGAL),
        "before a product":  (KEEPS, SQUARE, f"F.dropout({CONV}, 0.25, {DOWNGRADE}) @ w(4, 4)"),
        "of a weight":       (KEEPS, ROWS, "x + scale(scale(w(4), 2.0), 3.0)"),
        "read in a branch":  (KEEPS, IMAGE, f"inside(lambda t={CONV}: tanh(scale(t, 2.0)))"),
    },
    "fold-affine-into-consumer": {
        "no padding":        (FIRES, IMAGE, "F.conv2d(scale(x, 2.0, 3.0), w(4, 3, 3, 3)) + w(1, 4, 1, 1)"),
        "padded, no shift":  (FIRES, IMAGE, "F.conv2d(scale(x, 2.0), w(4, 3, 3, 3), padding=1)"),
        "matmul":            (FIRES, CUBE, "scale(x, 2.0, 3.0) @ w(6, 2) + w(2)"),
        "padded":            (KEEPS, IMAGE, "F.conv2d(scale(x, 2.0, 3.0), w(4, 3, 3, 3), padding=1) + w(4, 1, 1)"),
        "same padding":      (KEEPS, IMAGE, "F.conv2d(scale(x, 2.0, 3.0), w(4, 3, 3, 3), padding='SAME') + w(4, 1, 1)"),
        "transposed":        (KEEPS, IMAGE, "F.conv2d_transpose(scale(x, 2.0, 3.0), w(3, 4, 3, 3)) + w(4, 1, 1)"),
        "per channel":       (KEEPS, IMAGE, "F.conv2d(x * w(3, 1, 1), w(3, 3, 3, 3))"),
        "large offset":      (KEEPS, CUBE, "scale(x, 1.0, -1e6) @ w(6, 2) + w(2)"),
        "no bias follows":   (KEEPS, IMAGE, "F.conv2d(scale(x, 2.0, 3.0), w(4, 3, 3, 3))"),
        "shared":            (KEEPS, IMAGE, "(t := scale(x, 2.0)), F.conv2d(t, w(4, 3, 3, 3))"),
        "one number, 3 axes":(FIRES, CUBE, "(x * w(1, 1, 1)) @ w(6, 2)"),
        "no shift, a factor":("matmul multiply", CUBE, "scale(x, 2.0) @ w(6, 2) * w(1)"),
        "pads left over":    (FIRES, IMAGE, f"with_attrs({VALID}, paddings=[1, 1]) + w(4, 1, 1)", DESC),
        "nothing before":    (KEEPS, CUBE, "x @ w(6, 2)"),
        "a computed weight": (KEEPS, CUBE, "scale(x, 2.0) @ tanh(w(6, 2))"),
        "a row of shifts":   (KEEPS, CUBE, "(x + w(6)) @ w(6, 2) + w(2)"),
        "weight overflows":  (KEEPS, CUBE, "scale(x, 2.0) @ c([[3e38]] * 6)"),
        "after a conv":      (KEEPS, SQUARE, f"F.dropout({CONV}, 0.25, {DOWNGRADE}) @ w(4, 4)"),
        "two readers":       (KEEPS, CUBE, "(t := scale(x, 2.0, 3.0) @ w(6, 2)), t + w(2)"),
        "a factor follows":  (KEEPS, CUBE, "scale(x, 2.0, 3.0) @ w(6, 2) * w(1)"),
        "bias in a branch":  (KEEPS, CUBE, "inside(lambda t=scale(x, 1.0, 3.0) @ w(6, 1): scale(t, 1.0, 2.0))"),
        "two weights":       (KEEPS, ROWS, "x + w(1, 6) @ w(6, 4)"),
        "read in a branch":  (KEEPS, CUBE, "inside(lambda t=scale(x, 1.0, 3.0) @ w(6, 1): tanh(scale(t, 1.0, 2.0)))"),
    },
    "move-factor-into-weight": {
        "one head":          (FIRES, CUBE, f"tanh(scale((h := {HEADS})[1], 0.3)) + h[0] * h[2]"),
        "no bias":           (FIRES, CUBE, "tanh(scale((x @ w(6, 6)).transpose([2, 0, 1]), 0.3))"),
        "shift":             (KEEPS, CUBE, f"tanh(scale((h := {HEADS})[1], 0.3, 1.0)) + h[0] * h[2]"),
        "shared head":       (KEEPS, CUBE, f"tanh(scale((h := {HEADS})[1], 0.3)) + h[1] * h[2]"),
        "splits the rows":   (KEEPS, [-1, 2, 6], "tanh(scale(unstack(x @ w(6, 6), 1)[0], 0.3))"),
        "through a reshape": (FIRES, CUBE, "tanh(scale((x @ w(6, 6)).reshape([0, 0, 3, 2]), 0.3))"),
        "nothing between":   (KEEPS, CUBE, "tanh(scale(x @ w(6, 6), 0.3))"),
        "no weight":         (KEEPS, CUBE, "tanh(scale(x.transpose([2, 0, 1]), 0.3))"),
        "several factors":   (KEEPS, CUBE, "tanh((x @ w(6, 6)).transpose([2, 0, 1]) * w(6, 1, 1))"),
        "a large bias":      (KEEPS, CUBE, "tanh(scale((x @ w(6, 6) + c([1e6])).transpose([2, 0, 1]), 0.3))"),
        "no room":           (KEEPS, CUBE, "tanh(scale((h := unstack(x @ w(6, 3) + w(1), 2))[1], 0.3)) + h[0]", FRUGAL),
        "in a branch":       (KEEPS, CUBE, "inside(lambda t=(x @ w(6, 6)).transpose([2, 0, 1]): scale(t, 0.3))"),
        "to any rank":       (KEEPS, CUBE, "tanh(scale((x @ w(6, 6)).squeeze(0), 0.3))"),
        "from any rank":     (KEEPS, CUBE, "tanh(scale((x @ w(6, 6)).squeeze(0).reshape([-1, 6]), 0.3))"),
        "a dynamic tail":    (KEEPS, CUBE, "tanh(scale(unstack((x @ w(6, 6)).reshape([0, 2, -1, 6]), 1)[0], 0.3))"),
        "a longer tail":     (KEEPS, [-1, 2, 6], "tanh(scale(unstack((x @ w(6, 6)).reshape([0, 6, 2]), 1)[0], 0.3))"),
        "no order":          (KEEPS, CUBE,
                              "scale(with_attrs((x @ w(6, 6)).transpose([2, 0, 1]), axis=[0, 0, 1]), 0.3)", DESC),
        "before a step":     (KEEPS, CUBE, "tanh(scale((h := unstack(x @ c([[1, 2]] * 6), 2))[1], 0.3)), floor(h[0])"),
        "of a weight":       (KEEPS, ROWS, "x + scale(w(4), 0.3)"),
        "columns regrouped": (KEEPS, [-1, 2, 6],
                              "scale(unstack((x @ w(6, 6)).reshape([0, 3, 4]).reshape([0, 2, 6]), 2)[0], 0.3)"),
        "a very long tail":  (KEEPS, [-1, 1],
                              "scale(unstack((x @ w(1, 300000)).reshape([0, 2, 150000]), 1)[0], 0.3)"),
        "read in a branch":  (KEEPS, CUBE, "inside(lambda t=(x @ w(6, 6)).transpose([2, 0, 1]): tanh(scale(t, 0.3)))"),
        "all in a branch":   (KEEPS, CUBE, "inside(lambda: scale((x @ w(6, 6)).transpose([2, 0, 1]), 0.3))", DESC),
        "before a product":  (FIRES, SQUARE, f"scale({CONV}.reshape([0, 4, 2, 8]), 0.3) @ w(8, 4)"),
    },
}
# fmt: on
STEPS = {format: {step.name: step for step in registry.steps(format)} for format in FORMATS}
CASES = [
    pytest.param(format, rule, *row[:3], FRUGAL in row, id=f"{rule}-{name}-{format}")
    for rule, table in TABLES.items()
    for name, row in table.items()
    for format in FORMATS
    if rule in STEPS[format] and (format in row or not (DESC in row or PIR in row))
]


@pytest.mark.parametrize(("format", "rule", "fires", "shape", "expression", "is_frugal"), CASES)
def test_rule(format, rule, fires, shape, expression, is_frugal, paddle, tmp_path, monkeypatch):
    if is_frugal:
        monkeypatch.setattr(limits, "GROWTH_BYTES", 0)
        monkeypatch.setattr(limits, "GROWTH_SHARE", 0)
    source, result = paddle.build(format, tmp_path / "source", expression, shape), tmp_path / "result"
    options = {"only": [rule], "skip": ["normalize"]}
    program, fired = export(source, result, **options)
    assert set(fired) == ({rule} if fires else set())
    if isinstance(fires, str):
        assert [op.kind for op in program.walk() if op.kind and op.inputs] == fires.split()
    if fires:
        feeds = [noise(shape, 1), noise(shape, 4)]
        assert_close(paddle.run(result, feeds), paddle.run(source, feeds))
        assert_settled(result, **options)
    else:
        assert contents(result) == contents(source)


def test_every_rule_has_a_table():
    steps = [step for step in STEPS["programdesc"].values() if step.dialect != registry.EVERY_DIALECT]
    assert {step.name for step in steps if step.phase is not Phase.NORMALIZE} == set(TABLES)
