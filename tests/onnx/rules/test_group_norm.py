import pytest

import progopt
from tests.onnx.harness import KEEPS, load
from tests.onnx.tables import Graph, Row, table

NORM = Graph(
    "float[2,6,4] x",
    "float[2] s = {...}, float[2] b = {...}",
    "g = Reshape(x, [0, 2, -1])  n = InstanceNormalization(g, s, b)  y = Reshape(n, [2, 6, 4])",
)
GAIN = {
    "y = Reshape(n, [2, 6, 4])": "r = Reshape(n, [2, 6, 4])  y = Mul(r, k)",
    "<float": "<float[6,1] k = {...}, float",
}


FUSE_GROUP_NORM_ROWS = {
    "fires": Row("GroupNormalization"),
    "with a gain": Row("GroupNormalization", GAIN),
    "a large epsilon": Row("GroupNormalization", {"Normalization": "Normalization<epsilon = 0.5>"}),
    "opset 20": Row(KEEPS, opset=20),
    "float16": Row(KEEPS, half=True),
    "another shape": Row(KEEPS, {"(n, [2, 6, 4])": "(n, [2, 4, 6])"}),
    "the batch is merged": Row(KEEPS, {"[0, 2, -1]": "[1, 2, -1]"}),
    "groups cut a channel": Row(KEEPS, {"[2,6,4]": "[2,3,8]", "[2, 6, 4]": "[2, 3, 8]"}),
    "a matrix": Row(KEEPS, {"[2,6,4]": "[2,24]", "[2, 6, 4]": "[2, 24]"}),
    "portable": Row(KEEPS, target="portable"),
    "[2, 6, 4] is fed": Row(KEEPS, like="with a gain", fed="[2, 6, 4]"),
    "k is an output": Row("GroupNormalization", like="with a gain", output="k"),
    "with a gain, float16": Row(KEEPS, like="with a gain", half=True),
    "a huge bias": Row("GroupNormalization Mul", {"b = {...}": "b = {1e30, 1e30}"}, like="with a gain"),
    "no channels": Row(
        KEEPS,
        "r = Reshape<allowzero=1>(x, [2, 2, 0])  n = InstanceNormalization(r, g, g)  "
        "y = Reshape<allowzero=1>(n, [2, 0, 3])",
        inputs="float[2,0,3] x",
        constants="float[2] g = {...}",
        opset=21,
    ),
    "any channels": Row(
        KEEPS,
        "r = Reshape(x, [2, 2, -1])  n = InstanceNormalization(r, g, g)  s = Shape(x)  y = Reshape<allowzero=1>(n, s)",
        inputs="float[2,C,2] x",
        constants="float[2] g = {...}",
        opset=21,
    ),
    "any groups": Row(
        KEEPS,
        "r = Reshape(x, [2, -1, 2])  n = InstanceNormalization(r, g, g)  s = Shape(x)  y = Reshape<allowzero=1>(n, s)",
        inputs="float[2,4,M] x",
        constants="float[2] g = {...}",
        opset=21,
    ),
    "no groups": Row(
        KEEPS,
        "r = Reshape<allowzero=1>(x, [2, 0, 2])  n = InstanceNormalization(r, g, g)  "
        "y = Reshape<allowzero=1>(n, [2, 4, 0])",
        inputs="float[2,4,0] x",
        constants="float[0] g = {}",
        opset=21,
    ),
    "groups without elements' axis": Row(
        KEEPS,
        "r = Reshape(x, [2, 2])  n = InstanceNormalization(r, g, g)  y = Reshape(n, [2, 2, 1])",
        inputs="float[2,2,1] x",
        constants="float[2] g = {...}",
        opset=21,
        broken=True,
    ),
    "long rows of gains": Row(
        KEEPS,
        "r = Reshape(x, [1, 2, -1])  n = InstanceNormalization(r, g, g)  y = Reshape(n, [1, 20000, 1])",
        inputs="float[1,20000,1] x",
        constants="float[2] g = {...}",
        opset=21,
    ),
}


@table(NORM, FUSE_GROUP_NORM_ROWS, opset=21)
def test_fuse_group_norm(row):
    row.check(["fuse-group-norm", "fold-into-layer-before"])


@pytest.mark.parametrize(("annotated", "warnings"), [("", 1), ("y", 0)])
def test_only_a_fusion_is_warned_of(annotated, warnings):
    program = load(Row("", base=NORM, opset=21, annotated=annotated).model())
    progopt.apply_pass(program, "fuse-group-norm")
    assert len(program.warnings) == warnings
