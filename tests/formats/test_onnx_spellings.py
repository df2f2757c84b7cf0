"""Valid files that onnx itself would have written otherwise, and what must not move to external data."""

import os

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node

from progopt.exporter import formats
from progopt.exporter.formats.onnx import layout
from progopt.exporter.formats.onnx.tensors import set_external_data
from tests.files.helpers import copy, linear, model_of, names, put, weight
from tests.formats.models import in_custom_op, in_function

NUMBERS = np.arange(1024, dtype=np.float32)
GROUP = b"\xc3\x3e" + b"\x0a\x02\xc4\x3e" + b"\x0b\x08\x01\x0c" + b"\xc4\x3e"  # Field 1000, with a text and a group.


def field(key, body):
    return bytes([key, len(body) & 0x7F | 0x80, len(body) >> 7]) + body


def packed(*cuts, key=0x22, numbers=NUMBERS):
    return b"".join(field(key, part.tobytes()) for part in np.split(numbers, cuts))


def with_data(data, data_type=TensorProto.FLOAT):
    """The weight comes in a second `graph` field, which protobuf merges into the first."""
    tensor = TensorProto(name="w", dims=[32, 32], data_type=data_type).SerializeToString() + data
    return model_of(linear().graph.node).SerializeToString() + field(0x3A, field(0x2A, tensor))


SPELLINGS = {
    "two large chunks": with_data(packed(512)),
    "a small chunk last": with_data(packed(1020)),
    "a small chunk between": with_data(packed(500, 508)),
    "an empty chunk": with_data(packed(0)),
    "one number not packed": with_data(b"\x25" + NUMBERS[:1].tobytes() + packed(numbers=NUMBERS[1:])),
    "doubles in chunks": with_data(packed(300, key=0x52, numbers=NUMBERS.astype(float)), TensorProto.DOUBLE),
    "raw data twice": with_data(field(0x4A, bytes(4096)) + field(0x4A, NUMBERS.tobytes())),
    "an unknown group": with_data(GROUP + packed()) + GROUP,
    "a function first": onnx.ModelProto(functions=in_function().functions).SerializeToString() + with_data(packed()),
}


@pytest.mark.parametrize("external_data", [None, True])
@pytest.mark.parametrize("content", SPELLINGS.values(), ids=list(SPELLINGS))
def test_any_valid_spelling_is_read(tmp_path, content, external_data):
    (tmp_path / "m.onnx").write_bytes(content)
    for path in (tmp_path / "m.onnx", copy(tmp_path / "m.onnx", tmp_path / "n.onnx", external_data)[0]):
        assert numpy_helper.to_array(onnx.load(path).graph.initializer[0]).ravel().tolist() == NUMBERS.tolist()


@pytest.mark.parametrize("location", ["w:0", "scope/w:0", "onnx::MatMul_1", "./w..bin"])
def test_a_data_file_may_have_any_plain_name(tmp_path, location):
    if os.name == "nt" and ":" in location:
        pytest.skip("Windows has no such names")
    model = linear()
    set_external_data(model.graph.initializer[0], location, 0, 4096)
    model.graph.initializer[0].raw_data = bytes(4096)  # Stale, and ignored.
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    (tmp_path / location).parent.mkdir(exist_ok=True)
    (tmp_path / location).write_bytes(weight().raw_data)
    written, _ = copy(tmp_path / "m.onnx", tmp_path / "out" / "n.onnx")
    assert onnx.load(written).graph.initializer[0].raw_data == weight().raw_data


def split():
    nodes = [make_node("Split", ["w", "sizes"], [f"p{i}" for i in range(128)]), make_node("Add", ["x", "p0"], ["y"])]
    weights = {"w": np.ones((128, 32), np.float32), "sizes": np.ones(128, np.int64)}
    return model_of(nodes, [*map(numpy_helper.from_array, weights.values(), weights)])


def one_hot():
    nodes = [make_node("OneHot", ["ids", "depth", "values"], ["t"]), make_node("Flatten", ["t"], ["u"])]
    weights = {"ids": np.ones((32, 8), np.int64), "depth": np.int64(4), "values": np.float32([0, 1])}
    return model_of(
        [*nodes, make_node("MatMul", ["u", "w"], ["y"])],
        [weight(), *map(numpy_helper.from_array, weights.values(), weights)],
        opset_imports=[helper.make_opsetid("", 10)],
    )


@pytest.mark.parametrize("make", [split, one_hot])
def test_what_shape_inference_reads_stays_inline(tmp_path, make):
    written, _ = copy(put(tmp_path / "m.onnx", make()), tmp_path / "n.onnx", external_data=True)
    graph = onnx.load(written, load_external_data=False).graph
    assert [tensor.name for tensor in graph.initializer if tensor.external_data] == ["w"]
    onnxruntime.InferenceSession(written)


def test_external_sizes_come_inline_once_the_graph_is_edited(tmp_path):
    program = formats.load(put(tmp_path / "m.onnx", split(), "m.data"))
    program.dialect.finish(program)
    assert layout.plan_files(program, layout.Layout("n.onnx"))[1].size == 128 * 32 * 4


def test_attributes_stay_inline_while_they_fit(tmp_path, monkeypatch):
    path = put(tmp_path / "m.onnx", in_custom_op())
    copy(path, path, external_data=True)
    assert names(tmp_path) == ["m.onnx"]
    monkeypatch.setattr(layout, "PROTOBUF_BYTES", 4096)
    copy(path, path, external_data=True)
    assert names(tmp_path) == ["m.onnx", "m.onnx.data"]
