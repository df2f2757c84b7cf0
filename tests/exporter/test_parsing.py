"""Option values as people type them."""

import dataclasses

import numpy as np
import pytest

from progopt import UsageError
from progopt.exporter.options.fields import Options
from progopt.exporter.options.parsing import PARSERS, parse_options, parse_value

IMAGE = {"x": (1, 3, 224, 224)}


@pytest.mark.parametrize(
    ("name", "typed", "expected"),
    [
        ("input_shape", "x:1,3,224,224", IMAGE),
        ("input_shape", "x:[1,3,224,224]", IMAGE),
        ("input_shape", "x:1x3x224x224", IMAGE),
        ("input_shape", "x: (1, 3, 224, 224)", IMAGE),
        ("input_shape", {"x": np.array([1, 3, 224, 224])}, IMAGE),
        ("input_shape", {"x": "1x3x224x224"}, IMAGE),
        ("input_shape", "input:0:1,3", {"input:0": (1, 3)}),
        ("input_shape", "onnx::Conv_0:[4]", {"onnx::Conv_0": (4,)}),
        ("input_shape", "a:1,2 b:0:3", {"a": (1, 2), "b:0": (3,)}),
        ("input_shape", "a:1x2,b:3x4", {"a": (1, 2), "b": (3, 4)}),
        ("input_shape", "a:[1,2],b:[3]", {"a": (1, 2), "b": (3,)}),
        ("input_shape", "layer 1 in:2", {"layer 1 in": (2,)}),
        ("input_shape", "input_1 x:2", {"input_1 x": (2,)}),
        ("input_shape", "scalar:[]", {"scalar": ()}),
        ("dim", ["batch=1", "length = 8", "batch=1"], {"batch": 1, "length": 8}),
        ("dim", "batch=1,length=8", {"batch": 1, "length": 8}),
        ("dim", "past_length + 1=9", {"past_length + 1": 9}),
        ("dim", "Min(s0, 512)=9", {"Min(s0, 512)": 9}),
        ("dim", {"p2o": {"DynamicDimension": {"0": 1}}}, {"p2o.DynamicDimension.0": 1}),
        ("max_size", "50MB", 50_000_000),
        ("max_size", "1.1 gb", 1_100_000_000),
        ("max_size", "2MiB", 2 << 20),
        ("max_size", "7k", 7000),
        ("max_size", 123, 123),
        ("max_size", 5e7, 50_000_000),
        ("max_ops", "0", 0),
        ("atol", "1e-3", 0.001),
        ("outputs", ["a, b", "c,"], ("a", "b", "c")),
        ("skip", "weights", ("weights",)),
        ("output", "dist/", "dist/"),
    ],
)
def test_value(name, typed, expected):
    assert parse_value(name, typed) == expected


@pytest.mark.parametrize(
    ("name", "typed"),
    [
        *(("input_shape", text) for text in ("1,3,224,224", "x:", "x:1,,3", "x:-1,3", "x:0,3", "x:N,3", "x:1.5")),
        *(("dim", text) for text in ("batch", "=1", "batch=", "batch=-1", "batch=one", ["a=1", "a=2"], {"a": True})),
        *(("max_size", text) for text in ("1,5MB", "-1", "MB", "50 parsecs", True)),
        *(("atol", text) for text in ("nan", "inf", "-1", "0,1", True)),
        *(("max_ops", text) for text in ("1.5", 1.5, "-1", "9" * 5000, [1])),
        ("verify", "false"),
        ("outputs", ""),
        ("skip", 3),
        ("baseline", ""),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_value_names_its_flag(name, typed):
    with pytest.raises(UsageError, match=f"for --{name.replace('_', '-')}\n"):
        parse_value(name, typed)


def test_pins_merge_by_name():
    assert parse_options({"dim": "a=3"}, {"dim": {"a": 1, "b": 2}}).dim == {"a": 3, "b": 2}


def test_every_option_has_a_parser():
    assert set(PARSERS) == {field.name for field in dataclasses.fields(Options)} - {"avoid_op"}
