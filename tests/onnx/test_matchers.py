"""What several rules ask of an op. Each row gives the answer for the last one."""

import numpy as np
import pytest

from progopt.optimizers.ir import ArrayTensor, Value
from progopt.optimizers.onnx.emit.masks import extremes
from progopt.optimizers.onnx.match.affine import affine_of, on_filter, vector_along_axis
from progopt.optimizers.onnx.match.formulas import is_rounded, polynomial_in
from progopt.optimizers.onnx.match.no_ops import passed_through
from progopt.optimizers.onnx.match.parts import fixed_sizes
from progopt.optimizers.onnx.match.rows import works_on_rows
from tests.onnx.tables import Graph, Row, table

AFFINE_ROWS = {
    "a quotient": Row(True, "y = Div(x, #2.0)"),
    "by zero": Row(False, "y = Div(x, #0.0)"),
    "a power": Row(False, "y = Pow(x, #2.0)"),
    "a batch norm": Row(True, "y = BatchNormalization(x, p, p, p, p)"),
    "of a vector": Row(False, {"[N,3]": "[N]"}, like="a batch norm"),
}


@table(Graph("float[N,3] x", "float[3] p = {+...}"), AFFINE_ROWS)
def test_affine_of(row):
    assert (affine_of(row.last_op()) is not None) is row.expected


def test_a_value_of_unknown_rank_has_no_channels():
    assert vector_along_axis(np.ones(1), 1, Value("x")) is None


def test_an_empty_mask_has_no_extremes():
    mask = Value("mask")
    mask.store(ArrayTensor(np.zeros((2, 0), np.float32)))
    assert extremes(mask) is None


CHANNELS = {
    "one for each": ([1, 2], 1, (1, 2, 1)),
    "all equal": ([2, 2], 1, ()),
    "too many": ([1, 2, 3], 1, None),
    "no groups": ([], 0, None),
}


@pytest.mark.parametrize(("channels", "groups", "shape"), CHANNELS.values(), ids=list(CHANNELS))
def test_on_filter(channels, groups, shape):
    assert getattr(on_filter(np.array(channels), ArrayTensor(np.ones((4, 2, 3))), 1, groups), "shape", None) == shape


ROWS = {
    "pointwise": Row(True, "y = Relu(x)"),
    "rows of any length": Row(False, {"S,4]": "S,W]"}, like="pointwise"),
    "empty rows": Row(False, {"S,4]": "S,0]"}, like="pointwise"),
    "one row alone": Row(False, "y = Add(one, one)"),
    "a norm without a shift": Row(True, 'y = LayerNormalization(x, g, "")'),
    "a norm with its statistics": Row(False, "y, y2 = LayerNormalization(x, g)"),
    "a Split of the batch": Row(False, "y = Split(x)"),
}


@table(Graph("float[B,S,4] x", "float[4] g = {...}, float[1,1,4] one = {...}"), ROWS)
def test_works_on_rows(row):
    assert works_on_rows(row.last_op()) is row.expected


POLYNOMIAL_ROWS = {
    "a cube": Row({3: 1.0}, "y = Pow(x, #3.0)"),
    "of another value": Row(None, "y = Pow(z, #3.0)"),
    "two sums": Row(None, "t = Add(x, #1.0) y = Mul(t, t)"),
    "an infinite term": Row(None, "y = Add(x, #inf)"),
    "integers": Row(None, "y = Add(x, #1)", inputs="int64[N] x", dtype="int64"),
}


@table(Graph("float[N] x, float[N] z"), POLYNOMIAL_ROWS)
def test_polynomial_in(row):
    op = row.last_op()
    assert polynomial_in(op.block.var("x"), op.output) == row.expected


@pytest.mark.parametrize(("dtype", "expected"), [(np.dtype("f4"), True), (np.dtype("i8"), False), (None, False)])
def test_only_floats_are_rounded(dtype, expected):
    assert is_rounded(1, 1, Value("x", dtype)) is expected


@table(Graph("float[N] x"), {"two": Row(True, "y = Max(x, #-inf)"), "three": Row(False, "y = Max(x, #-inf, #1.0)")})
def test_passed_through(row):
    assert (passed_through(row.last_op()) is not None) is row.expected


SIZE_ROWS = {"known": Row((2, 3)), "a part of any rank": Row(None, shapeless="z")}


@table(Graph("float[2] x, float[3] z", ops="y = Concat<axis = 0>(x, z)"), SIZE_ROWS)
def test_fixed_sizes(row):
    assert fixed_sizes(row.last_op().inputs, 0) == row.expected
