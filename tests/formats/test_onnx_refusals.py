import tracemalloc

import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node

from progopt.exporter import formats
from progopt.exporter.formats.onnx import reader
from progopt.exporter.formats.onnx.tensors import set_external_data
from progopt.optimizers import limits
from progopt.optimizers.errors import ModelError
from tests.files.helpers import copy, linear, matrix, model_of, put, seed_of, weight
from tests.formats.models import OPSETS, in_function, in_subgraphs, with_sparse_weight


def refusal(path):
    with pytest.raises(ModelError) as caught:
        formats.load(path)
    assert caught.value.hints
    return str(caught.value)


def with_weight(**fields):
    return model_of(linear().graph.node, [TensorProto(**{"name": "w", "data_type": 1, "dims": [32, 32], **fields})])


def with_external(folder, **entries):
    listed = [{"key": key, "value": value} for key, value in entries.items()]
    folder.mkdir(exist_ok=True)
    (folder / "m.onnx").write_bytes(with_weight(data_location=1, external_data=listed).SerializeToString())
    return folder / "m.onnx"


def with_input_of_rank(rank):
    model = model_of([make_node("Relu", ["x"], ["y"])])
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", TensorProto.FLOAT, [1] * rank))
    return model


def with_sparse(dims):
    model = with_sparse_weight()
    model.graph.sparse_initializer[0].dims[:] = dims
    return model


def nested(depth):
    model = model_of([])
    graph = model.graph
    for _ in range(depth):
        node = graph.node.add(op_type="Repeat", domain="local", output=["y"])
        graph = node.attribute.add(name="body", type=5).g
        graph.output.append(matrix("y"))
    graph.node.append(make_node("Relu", ["x"], ["y"]))
    return model


def calling(*callees):
    def call(index):
        return (
            make_node("Relu", ["x"], ["y"]) if index is None else make_node(f"F{index}", ["x"], ["y"], domain="local")
        )

    functions = [helper.make_function("local", f"F{i}", "x", "y", [call(to)], OPSETS) for i, to in enumerate(callees)]
    return model_of([call(0)], functions=functions, opset_imports=OPSETS)


INVALID = {
    "cycle": (model_of([make_node("Add", ["x", "y"], ["t"]), make_node("Relu", ["t"], ["y"])]), "has a cycle"),
    "own input": (model_of([make_node("Relu", ["y"], ["y"])]), "has a cycle"),
    "no producer": (model_of([make_node("Relu", ["ghost"], ["y"])]), "nothing produces the value 'ghost'"),
    "no output": (model_of([make_node("Relu", ["x"], ["t"])]), "nothing produces the value 'y'"),
    "written twice": (model_of([make_node("Relu", ["x"], ["y"])] * 2), "defines the value 'y' twice"),
    "missing operand": (model_of([make_node("Add", ["x"], ["y"])]), "cannot take 1 inputs"),
    "short raw data": (with_weight(raw_data=bytes(2048)), "needs 4,096 bytes, but 2,048"),
    "short typed data": (with_weight(float_data=[1.0]), "needs 1,024 elements"),
    "no data for gigabytes": (with_weight(dims=[1 << 30]), "needs 1,073,741,824 elements"),
    "vast": (with_weight(dims=[1 << 40, 1 << 40]), "past the limit"),
    "vast but empty": (with_weight(dims=[0, 1 << 62, 1 << 62], raw_data=b""), "past the limit"),
    "negative size": (with_weight(dims=[-1], raw_data=b""), "negative"),
    "weight of rank 33": (with_weight(dims=[1] * 33, raw_data=bytes(4)), "Its rank is 33"),
    "input of rank 65": (with_input_of_rank(65), "the input 'x' of m.onnx has rank 65"),
    "vast sparse weight": (with_sparse([1 << 21, 1 << 21]), "past the limit"),
    "sparse weight of rank 33": (with_sparse([2] * 33), "Its rank is 33"),
    "negative opset": (model_of([], opset_imports=[helper.make_opsetid("", -1)]), "names the opset -1"),
    "no type": (with_weight(data_type=0), "no element type"),
    "two kinds of data": (with_weight(raw_data=bytes(4096), float_data=[0.0] * 1024), "stored twice"),
    "too deep": (nested(limits.NESTING_DEPTH + 1), "deeper than the limit"),
    "recursion": (calling(1, 0), "calls itself"),
    "calls too deep": (calling(*range(1, 2000), None), "deeper than the limit"),
}


@pytest.mark.parametrize(("model", "message"), INVALID.values(), ids=list(INVALID))
def test_an_invalid_model_is_refused(tmp_path, model, message):
    assert message in refusal(put(tmp_path / "m.onnx", model))


def test_the_deepest_allowed_nesting_is_read_and_written(tmp_path):
    source = put(tmp_path / "m.onnx", nested(limits.NESTING_DEPTH))
    assert copy(source, tmp_path / "n.onnx")[0].read_bytes() == source.read_bytes()


@pytest.mark.parametrize("depth", [40, 500])
def test_nesting_past_what_protobuf_parses(tmp_path, depth):
    def field(key, body):
        return bytes([key, len(body) & 0x7F | 0x80, len(body) >> 7]) + body

    graph = b""
    for _ in range(depth):
        graph = field(0x0A, field(0x2A, field(0x32, graph)))
    (tmp_path / "m.onnx").write_bytes(b"\x08\x08" + field(0x3A, graph))
    assert "deeper than the limit" in refusal(tmp_path / "m.onnx")


def test_too_many_ops_counts_subgraphs(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "OPS", 2)
    assert "more ops than the limit" in refusal(put(tmp_path / "m.onnx", in_subgraphs()))


@pytest.mark.parametrize(("make", "count"), [(linear, 1), (in_subgraphs, 3), (in_function, 3), (lambda: nested(3), 4)])
def test_ops_are_counted_before_the_file_is_parsed(tmp_path, monkeypatch, make, count):
    path = put(tmp_path / "m.onnx", make())
    monkeypatch.setattr(limits, "OPS", count)
    formats.load(path)
    monkeypatch.setattr(limits, "OPS", count - 1)
    monkeypatch.setattr(reader, "ModelProto", None)
    assert "more ops than the limit" in refusal(path)


def test_sparse_weights_past_the_limit_are_not_read(tmp_path):
    model = with_sparse([1 << 30])
    values = model.graph.sparse_initializer[0].values
    values.dims[:] = [1 << 29]
    set_external_data(values, "w.bin", 0, 1 << 31)
    with (tmp_path / "w.bin").open("wb") as file:
        file.truncate(1 << 31)
    tracemalloc.start()
    try:
        assert "sparse weights" in refusal(put(tmp_path / "m.onnx", model))
        assert tracemalloc.get_traced_memory()[1] < 1 << 24
    finally:
        tracemalloc.stop()


def test_a_file_cut_anywhere_is_called_truncated(tmp_path):
    whole = linear().SerializeToString()
    for length in [*range(1, 80), *range(len(whole) - 80, len(whole))]:
        (tmp_path / "m.onnx").write_bytes(whole[:length])
        assert "truncated" in refusal(tmp_path / "m.onnx")


@pytest.mark.parametrize(
    ("data", "entries", "message"),
    [
        (None, {}, "the external data file"),
        (b"", {}, "too short"),
        (bytes(4095), {}, "ends after 4,095"),
        (bytes(4096), {"offset": "4"}, "too short"),
        (bytes(4096), {"offset": "-4"}, "not a valid number"),
        (bytes(4096), {"length": "many"}, "not a valid number"),
        (bytes(4096), {"length": "2048"}, "needs 4,096 bytes"),
        (b"version https://git-lfs.github.com".ljust(4096), {}, "Git LFS pointer"),
    ],
    ids=range(8),
)
def test_bad_external_data_is_refused(tmp_path, data, entries, message):
    if data is not None:
        (tmp_path / "w.bin").write_bytes(data)
    assert message in refusal(with_external(tmp_path, location="w.bin", **entries))


@pytest.mark.parametrize(
    "location", ["../w.bin", "sub/../../w.bin", "..\\w.bin", "{root}/w.bin", "C:w", "link", "up/w.bin"]
)
def test_no_location_leads_out_of_the_folder(tmp_path, location):
    (tmp_path / "w.bin").write_bytes(weight().raw_data)
    model = with_external(tmp_path / "model", location=location.format(root=tmp_path))
    (model.parent / "sub").mkdir()
    (model.parent / "link").symlink_to("../w.bin")
    (model.parent / "up").symlink_to("..")
    assert "leads out of its folder" in refusal(model)


def test_a_link_within_the_folder_is_followed(tmp_path):
    (tmp_path / "w.bin").write_bytes(weight().raw_data)
    (tmp_path / "link").symlink_to("w.bin")
    assert seed_of(copy(with_external(tmp_path, location="link"), tmp_path / "n.onnx")[0]) == 0


def test_replacing_a_model_deletes_nothing_outside_its_folder(tmp_path):
    (tmp_path / "w.bin").touch()
    copy(put(tmp_path / "new.onnx"), with_external(tmp_path / "out", location="../w.bin"))
    assert (tmp_path / "w.bin").exists()
